"""Finding the broker that a request is for, and trying again when that has changed."""

import asyncio
import math
import random
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

from aiokafka import TopicPartition, errors
from aiokafka.conn import collect_hosts
from aiokafka.protocol.coordination import FindCoordinatorRequest
from aiokafka.protocol.metadata import MetadataRequest

from oddsmith.kafka.connection import client_options
from oddsmith.kafka.line import Address, Buffer, Line, Question
from oddsmith.settings import Settings

Result = TypeVar("Result")

_TRANSACTION = 1
_METADATA_SECONDS = 300.0
_FIRST_PAUSE, _LONGEST_PAUSE = 0.005, 0.2


class Brokers:
    """One client's connections, opened as they are needed. Each broker takes one request at a time."""

    def __init__(self, settings: Settings) -> None:
        self.partitions: dict[str, int] = {}
        """How many each topic had when the brokers last said."""
        self._options = client_options(settings)
        self._seeds = [
            (host, port) for host, port, _ in collect_hosts(self._options.pop("bootstrap_servers"))
        ]
        self._lines: dict[Address, Line] = {}
        self._nodes: dict[int, Address] = {}
        self._leaders: dict[tuple[str, int], Address] = {}
        self._coordinators: dict[str, Address] = {}
        self._fresh_until = -math.inf

    def close(self) -> None:
        while self._lines:
            self._lines.popitem()[1].close()

    def forget(self) -> None:
        """Leaders and coordinators are looked up anew."""
        self._fresh_until, self._coordinators = -math.inf, {}

    async def ask(self, address: Address, question: Question, ending: Sequence[Buffer] = ()) -> Any:
        line = self._lines.get(address)
        if line is None or not line.usable:
            if line:
                line.close()
            line = self._lines[address] = await Line.open(address, self._options)
        return await line.ask(question, ending)

    async def ask_any(self, question: Question) -> Any:
        """In a new order each time, since a broker that is cut off from the rest knows no news."""
        known = random.sample(list(self._nodes.values()), len(self._nodes))
        *others, last = dict.fromkeys([*known, *self._seeds])
        for address in others:
            try:
                return await self.ask(address, question)
            except errors.KafkaConnectionError:
                continue
        return await self.ask(last, question)

    def known_leader(self, partition: TopicPartition) -> Address | None:
        return self._leaders.get(partition) if time.monotonic() < self._fresh_until else None

    async def leader(self, partition: TopicPartition) -> Address:
        if leader := self.known_leader(partition):
            return leader
        await self._learn({partition.topic, *self.partitions})
        if partition not in self._leaders:
            raise errors.LeaderNotAvailableError(partition.topic)
        return self._leaders[partition]

    async def coordinator(self, transactional_id: str) -> Address:
        if transactional_id not in self._coordinators:
            found = await self.ask_any(Question(FindCoordinatorRequest(transactional_id, _TRANSACTION)))
            check(found.error_code, transactional_id)
            self._coordinators[transactional_id] = found.host, found.port
        return self._coordinators[transactional_id]

    async def insist(
        self, attempt: Callable[[], Awaitable[Result]], failed: Callable[[errors.KafkaError, float], None]
    ) -> Result:
        """Repeats `attempt` until it succeeds or `failed` raises, given the error and the time spent."""
        started, pause = time.monotonic(), _FIRST_PAUSE
        while True:
            try:
                return await attempt()
            except errors.KafkaError as error:
                failed(error, time.monotonic() - started)
                # That one only says that the last transaction's markers are still being written.
                if not isinstance(error, errors.ConcurrentTransactions):
                    self.forget()
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)

    async def _learn(self, topics: set[str]) -> None:
        metadata = await self.ask_any(Question(MetadataRequest(sorted(topics))))
        self._nodes = {node: (host, port) for node, host, port, *_ in metadata.brokers}
        self._leaders, self._fresh_until = {}, time.monotonic() + _METADATA_SECONDS
        for code, topic, *_, partitions in metadata.topics:
            if code == errors.TopicAuthorizationFailedError.errno:
                raise errors.TopicAuthorizationFailedError(topic)
            self.partitions[topic] = len(partitions)
            for _, number, node, *_ in partitions:
                if node in self._nodes:
                    self._leaders[topic, number] = self._nodes[node]


def check(code: int, subject: object) -> None:
    """Raises the error that a broker's code stands for."""
    if code:
        raise errors.for_code(code)(subject)
