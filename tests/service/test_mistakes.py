"""Each mistake in the surroundings ends the command with one line."""

import socket
import subprocess

import pytest

from oddsmith.embedded.node import free_ports
from tests.processes import ODDSMITH, descendants, started, survivors
from tests.service.clients import Client, until
from tests.service.workers import altered, clicks


def refusal(*arguments):
    done = subprocess.run([*ODDSMITH, *map(str, arguments)], capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stdout) == (2, "")
    (line,) = done.stderr.splitlines()
    return line


def test_a_wrong_address():
    (port,) = free_ports(1)
    line = refusal("run", "--brokers", f"127.0.0.1:{port}", "--http", "127.0.0.1:0")
    assert f"Cannot reach Kafka at 127.0.0.1:{port}" in line


def test_a_taken_port(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        assert f"{address}: the port is taken" in refusal("run", "--http", address, "--data-dir", tmp_path)


def test_one_role_with_no_brokers():
    assert "--role needs --brokers" in refusal("run", "--role", "scorer")


def test_a_feature_with_no_value():
    assert "FIELD=VALUE" in refusal("counts", "site")


def test_a_file_that_is_no_model():
    assert "is no exported model" in refusal("explain", __file__, "--model", __file__)


@pytest.mark.kafka
def test_a_service_that_does_not_exist_is_not_created(service):
    assert f"holds no service named '{service.name}'" in service.command("models", "list", status=2)
    assert not service.client.partitions(f"{service.name}.catalog")


@pytest.mark.kafka
def test_a_full_disk_loses_nothing(service):
    full = """
        from oddsmith.disk_archive import DiskArchive
        from oddsmith_core.joining import event_log
        event_log.SEGMENT_WORDS = 1024
        put = DiskArchive.put
        def put_on_full_disk(self, number, *words):
            self._file(number).symlink_to("/dev/full")
            put(self, number, *words)
        DiskArchive.put = put_on_full_disk
    """
    worker = service.start(program=altered(full)).ready()
    service.send(*clicks(0, 2000))
    assert worker.process.wait(120) == 2
    assert "No space left on device. Make room there" in worker.log.read_text().splitlines()[-1]
    assert "Traceback" not in worker.log.read_text()
    service.start().until(lambda status: status["trainer"] and status["trainer"]["examples"] == 2000)
    assert sorted(record["id"] for record in service.scores(2000)) == list(range(2000))


@pytest.mark.kafka
def test_with_no_brokers_it_brings_its_own_and_takes_it_away(tmp_path):
    with started("run", "--http", "127.0.0.1:0", "--data-dir", tmp_path) as process:
        client = Client(process.stdout.readline().strip())
        until(lambda: client.partitions("scored"))
        client.send("events", [{"id": "a81"}])
        assert b'"a81"' in until(lambda: client.read("scored"), 600)[0].value()
        children = descendants(process)
        process.terminate()
        assert process.wait(60) == 0
    assert children and not survivors(children)
