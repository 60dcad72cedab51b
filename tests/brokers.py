"""Real Kafka for tests."""

import subprocess
from pathlib import Path

import pytest

from oddsmith.embedded import EmbeddedKafka, jars, java


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    """One broker for the whole run: give each test its own service name and topics."""
    with EmbeddedKafka(tmp_path_factory.mktemp("kafka")) as broker:
        yield broker


def console_producer(address, topic, lines, *options):
    """Sends lines with Kafka's own kafka-console-producer."""
    _run_tool("ConsoleProducer", address, topic, options, "".join(f"{line}\n" for line in lines))


def console_consumer(address, topic, count, *options):
    """The first `count` committed records, as Kafka's own kafka-console-consumer prints them."""
    options = ("--from-beginning", "--isolation-level=read_committed", f"--max-messages={count}", *options)
    return _run_tool("consumer.ConsoleConsumer", address, topic, options).splitlines()


def set_quota(address, client_id, bytes_a_second):
    """Limits what those clients may write to each broker, with Kafka's own kafka-configs. None lifts it."""
    change = (
        f"--add-config=producer_byte_rate={bytes_a_second}"
        if bytes_a_second
        else "--delete-config=producer_byte_rate"
    )
    _run("kafka.admin.ConfigCommand", address, ("--alter", f"--client={client_id}", change))


def _run_tool(name, address, topic, options, text=""):
    return _run(f"org.apache.kafka.tools.{name}", address, (f"--topic={topic}", *options), text)


def _run(main_class, address, options, text=""):
    pinned = jars.read_lock(jars.BROKER_LOCK) + jars.read_lock(Path(__file__).with_name("console-tools.lock"))
    command = java.command(jars.fetch(pinned), main_class, f"--bootstrap-server={address}", *options)
    done = subprocess.run(command, input=text, capture_output=True, encoding="utf-8", timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout
