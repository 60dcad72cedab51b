"""One Kafka process, which is both broker and controller: its ports and its properties."""

import errno
import random
import socket
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import cycle, islice
from pathlib import Path

from oddsmith.errors import UserError

HOST = "127.0.0.1"
PORTS = range(20000, 32000)
"""Below those that systems hand to outgoing connections, which could take one before Kafka does."""


@dataclass(frozen=True)
class KafkaNode:
    number: int
    folder: Path
    client_port: int
    internal_port: int
    controller_port: int

    def properties(self, cluster: Sequence["KafkaNode"]) -> dict[str, object]:
        size = len(cluster)
        majority = size // 2 + 1
        listeners = f"CLIENT://{HOST}:{self.client_port},INTERNAL://{HOST}:{self.internal_port}"
        return {
            "process.roles": "broker,controller",
            "node.id": self.number,
            "log.dirs": self.folder / "log",
            "controller.quorum.voters": ",".join(f"{n.number}@{HOST}:{n.controller_port}" for n in cluster),
            "listeners": f"{listeners},CONTROLLER://{HOST}:{self.controller_port}",
            "advertised.listeners": listeners,
            "listener.security.protocol.map": "CLIENT:PLAINTEXT,INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT",
            "inter.broker.listener.name": "INTERNAL",
            "controller.listener.names": "CONTROLLER",
            "default.replication.factor": size,
            "min.insync.replicas": majority,
            "offsets.topic.num.partitions": size,
            "offsets.topic.replication.factor": size,
            "transaction.state.log.num.partitions": size,
            "transaction.state.log.replication.factor": size,
            "transaction.state.log.min.isr": majority,
            "share.coordinator.state.topic.replication.factor": size,
            "share.coordinator.state.topic.min.isr": majority,
            "group.initial.rebalance.delay.ms": 0,
            "group.min.session.timeout.ms": 1000,
            "transaction.abort.timed.out.transaction.cleanup.interval.ms": 2000,
            # Starting and stopping each take a few heartbeats, and a start after a crash takes a session.
            "broker.heartbeat.interval.ms": 500,
            "broker.session.timeout.ms": 6000,
            "num.network.threads": 1,
            "num.io.threads": 3,
            "background.threads": 2,
            "group.coordinator.threads": 1,
            "log.cleaner.dedupe.buffer.size": 8 << 20,
            # Disk is freed a segment at a time, and a laptop should not need gigabytes for a trimmed topic.
            "log.segment.bytes": 128 << 20,
        }


def format_properties(properties: dict[str, object]) -> str:
    """Java's properties format, in which a backslash escapes and all beyond ASCII is spelled in UTF-16."""

    def escape(character: str) -> str:
        if " " <= character <= "~" and character != "\\":
            return character
        return "\\u" + character.encode("utf-16-be").hex(" ", 2).replace(" ", "\\u")

    return "".join(f"{name}={''.join(map(escape, str(value)))}\n" for name, value in properties.items())


def require_free(port: int) -> None:
    try:
        _bind(port)
    except OSError as error:
        reason = "is taken" if error.errno == errno.EADDRINUSE else f"cannot be used ({error.strerror})"
        raise UserError(
            f"Port {port} on {HOST} {reason}, so the embedded Kafka cannot listen there. "
            "Choose another with --port, or 0 for any free one."
        ) from error


def free_ports(count: int) -> list[int]:
    ports = []
    for port in islice(_candidates(), len(PORTS)):
        try:
            _bind(port)
        except OSError:
            continue
        ports.append(port)
        if len(ports) == count:
            return ports
    raise UserError(f"Found no free port on {HOST} from {PORTS[0]} to {PORTS[-1]}. Is loopback up?")


@cache
def _candidates() -> Iterator[int]:
    """One fixed cycle, so that a port which was given out but is not bound yet is not given out again."""
    return cycle(random.SystemRandom().sample(PORTS, len(PORTS)))


def _bind(port: int) -> None:
    socket.create_server((HOST, port)).close()
