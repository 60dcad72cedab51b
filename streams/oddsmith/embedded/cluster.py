"""Starting and stopping the embedded Kafka."""

import base64
import subprocess
import time
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout

from oddsmith.child_process import ChildProcess
from oddsmith.embedded import jars, java
from oddsmith.embedded.node import HOST, KafkaNode, format_properties, free_ports, require_free
from oddsmith.errors import UserError

_START_SECONDS = 180.0
_STOP_SECONDS = 15.0


class EmbeddedKafka:
    """Apache Kafka in KRaft mode, on loopback. It ends with the `with` block, or with this process.

    `port` is the first node's, and 0 picks a free one. `overrides` are broker properties for every node.
    Clients use the listener named CLIENT, so TLS or SASL is an override of `listener.security.protocol.map`
    that leaves INTERNAL and CONTROLLER plain. Data in `data_dir` survives a restart, on any port.
    """

    def __init__(
        self,
        data_dir: Path | str,
        port: int = 0,
        nodes: int = 1,
        overrides: Mapping[str, object] | None = None,
        maven_mirror: str | None = None,
    ):
        self._folder = Path(data_dir).absolute()
        self._port = port
        self._size = nodes
        self._overrides = dict(overrides or {})
        self._mirror = maven_mirror
        self._lock = FileLock(self._folder / "kafka.lock", thread_local=False)
        self._jars: list[Path] = []
        self._nodes: list[KafkaNode] = []
        self._running: dict[int, ChildProcess] = {}

    @property
    def address(self) -> str:
        """`HOST:PORT` of every node, comma-separated."""
        return ",".join(f"{HOST}:{node.client_port}" for node in self._nodes)

    @property
    def internal_address(self) -> str:
        """The nodes' listener for one another: a plain way in when `address` is secured."""
        return ",".join(f"{HOST}:{node.internal_port}" for node in self._nodes)

    def __enter__(self) -> Self:
        try:
            self._claim_folder()
            if self._port:
                require_free(self._port)
            self._jars = jars.fetch(jars.read_lock(jars.BROKER_LOCK), self._mirror)
            self._configure()
            self.start_node(*range(self._size))
        except BaseException:
            self._close(grace=0)
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._close(_STOP_SECONDS)

    def start_node(self, *numbers: int, wait: bool = True) -> None:
        """Starts nodes, counted from 0. None is ready until a majority runs: start those together."""
        for number in numbers:
            if number not in self._running:
                folder = self._nodes[number].folder
                command = java.command(self._jars, "kafka.Kafka", str(folder / "server.properties"))
                self._running[number] = ChildProcess(command, folder / "server.log")
        deadline = time.monotonic() + _START_SECONDS
        while wait and not all("Kafka Server started" in self._running[n].output() for n in numbers):
            self.check()
            if time.monotonic() > deadline:
                raise _failure(f"was not ready after {_START_SECONDS:.0f} s", self._running[numbers[0]])
            time.sleep(0.05)

    def stop_node(self, number: int, kill: bool = False) -> None:
        """Stops a node in good order, or as a crash would. Without a majority, only `kill` is quick."""
        self._running.pop(number).stop(0 if kill else _STOP_SECONDS)

    def check(self) -> None:
        """Raises if a node that should be running has ended."""
        for process in self._running.values():
            if process.status is not None:
                raise _failure(f"ended with status {process.status}", process)

    def _claim_folder(self) -> None:
        if "," in str(self._folder):
            raise UserError(f"Kafka cannot use {self._folder}, which has a comma. Give another --data-dir.")
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._lock.acquire(blocking=False)
        except Timeout:
            raise UserError(
                f"Another embedded Kafka is using {self._folder}. Stop it, connect to it with --brokers, "
                "or give another --data-dir."
            ) from None
        except OSError as error:
            raise UserError(
                f"Cannot keep Kafka's data in {self._folder}: {error.strerror}. Give another --data-dir."
            ) from error

    def _configure(self) -> None:
        ports = free_ports(3 * self._size)
        if self._port:
            ports = [self._port, *(port for port in ports if port != self._port)]
        self._nodes = [
            KafkaNode(number, self._folder / f"node-{number}", *ports[3 * number : 3 * number + 3])
            for number in range(self._size)
        ]
        cluster_id = self._cluster_id()
        for node in self._nodes:
            node.folder.mkdir(exist_ok=True)
            properties = node.folder / "server.properties"
            properties.write_text(format_properties(self._properties(node)))
            if not (node.folder / "log" / "meta.properties").exists():
                self._format(properties, cluster_id)

    def _properties(self, node: KafkaNode) -> dict[str, object]:
        return node.properties(self._nodes) | self._overrides

    def _cluster_id(self) -> str:
        file = self._folder / "cluster"
        if not file.exists():
            file.write_text(f"{base64.urlsafe_b64encode(uuid.uuid4().bytes).decode()[:22]} {self._size}\n")
        cluster_id, size = file.read_text().split()
        if int(size) != self._size:
            raise UserError(
                f"{self._folder} holds a Kafka of {size} node(s), not {self._size}. Give another --data-dir."
            )
        return cluster_id

    def _format(self, properties: Path, cluster_id: str) -> None:
        arguments = ("format", f"--cluster-id={cluster_id}", f"--config={properties}")
        command = java.command(self._jars, "kafka.tools.StorageTool", *arguments)
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        if done.returncode:
            raise UserError(f"The embedded Kafka cannot prepare {properties.parent}: {_cause(done.stdout)}")

    def _close(self, grace: float) -> None:
        try:
            # A node of several waits for a quorum to let it go, and the last ones would wait in vain.
            while self._running:
                self._running.popitem()[1].stop(grace if self._size == 1 else 0)
        finally:
            self._lock.release()


def _failure(what: str, process: ChildProcess) -> UserError:
    return UserError(f"The embedded Kafka {what}: {_cause(process.output())} Its log is {process.log}.")


def _cause(log: str) -> str:
    """The line of a Java log that says most: the last exception, or else the last line."""
    lines = [line for line in log.splitlines() if line and not line[0].isspace()]
    exceptions = [line for line in lines if "Exception" in line or "Error" in line]
    return (exceptions or lines or ["it gave no reason"])[-1].rstrip(".") + "."
