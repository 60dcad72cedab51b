import re
import signal
import socket
import subprocess
import sys

import psutil
import pytest
from confluent_kafka import Consumer, Producer, TopicPartition

from oddsmith.child_process import ChildProcess
from oddsmith.embedded import EmbeddedKafka
from oddsmith.embedded.node import format_properties
from oddsmith.errors import UserError
from tests.processes import ODDSMITH, descendants, started, survivors


def refusal(*command):
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout) == (2, "")
    assert "Traceback" not in done.stderr
    return done.stderr


@pytest.mark.kafka
def test_the_broker_keeps_its_records_and_ends_with_its_command(tmp_path):
    folder = tmp_path / "données à part"
    with started("broker", "--data-dir", folder) as broker:
        address = broker.stdout.readline().strip()
        assert re.fullmatch(r"127\.0\.0\.1:\d+", address)
        family = descendants(broker)
        sockets = [each for process in family for each in process.net_connections()]
        assert {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN} == {"127.0.0.1"}
        assert "Another embedded Kafka is using" in refusal(*ODDSMITH, "broker", "--data-dir", folder)

        producer = Producer({"bootstrap.servers": address})
        producer.produce("kept", b"still here")
        assert producer.flush(60) == 0
        del producer
        broker.terminate()
        assert broker.wait(60) == 128 + signal.SIGTERM
        assert not survivors(family, seconds=0)

    with started("broker", "--data-dir", folder) as broker:
        consumer = Consumer({"bootstrap.servers": broker.stdout.readline().strip(), "group.id": "kept"})
        consumer.assign([TopicPartition("kept", 0, 0)])
        assert consumer.poll(60).value() == b"still here"
        consumer.close()

        family = descendants(broker)
        assert "java" in [process.name() for process in family]
        broker.kill()
        assert not survivors(family)

    with pytest.raises(UserError, match=r"holds a Kafka of 1 node\(s\), not 3"):
        EmbeddedKafka(folder / "kafka", nodes=3).__enter__()


def test_a_taken_port_is_refused(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        message = refusal(*ODDSMITH, "broker", "--data-dir", tmp_path, "--port", port)
    assert f"Port {port} on 127.0.0.1 is taken" in message


def test_a_new_data_folder_is_closed_to_other_users(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(UserError, match="is taken"):
        EmbeddedKafka(tmp_path / "kafka", taken.getsockname()[1]).__enter__()
    assert (tmp_path / "kafka").stat().st_mode & 0o077 == 0


def test_without_the_extra_the_message_says_how_to_get_it(tmp_path):
    program = "import sys; sys.modules['jgo'] = None; from oddsmith.cli import main; main()"
    assert "[embedded]" in refusal(sys.executable, "-c", program, "broker", "--data-dir", tmp_path)


@pytest.mark.kafka
def test_a_property_that_kafka_rejects_is_named(tmp_path):
    with pytest.raises(UserError, match=r"num\.io\.threads"):
        EmbeddedKafka(tmp_path, overrides={"num.io.threads": "many"}).__enter__()


def test_properties_escape_what_java_would_misread():
    assert format_properties({"a": "C:\\é\n😀"}) == "a=C:\\u005c\\u00e9\\u000a\\ud83d\\ude00\n"


def test_a_child_that_ignores_sigterm_is_killed_after_its_grace(tmp_path):
    program = (
        "import signal, socket, sys; signal.signal(signal.SIGTERM, signal.SIG_IGN); "
        "socket.create_connection(('127.0.0.1', int(sys.argv[1]))); signal.pause()"
    )
    with socket.create_server(("127.0.0.1", 0)) as ready:
        ready.settimeout(60)
        child = ChildProcess([sys.executable, "-c", program, str(ready.getsockname()[1])], tmp_path / "log")
        ready.accept()[0].close()
    child.stop(grace=0.1)
    assert child.status == 128 + signal.SIGKILL
