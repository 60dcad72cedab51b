"""Reading one partition, forwards or backwards."""

import math
from collections.abc import AsyncIterator
from typing import Self

from aiokafka import TopicPartition

from oddsmith.kafka.consumer import Consumer, Fetched, end_offsets
from oddsmith.kafka.records import Records
from oddsmith.settings import Settings


class Log:
    """A consumer of its own, because a fetch that waits for records holds up all behind it."""

    def __init__(self, settings: Settings, partition: TopicPartition) -> None:
        self.partition = partition
        self._settings, self._consumer = settings, Consumer(settings, [partition])

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._consumer.__aexit__()

    @property
    def position(self) -> int:
        return self._consumer.position(self.partition)

    @position.setter
    def position(self, position: int) -> None:
        if position != self.position:
            self._consumer.seek(self.partition, position)

    async def start_offset(self) -> int:
        return (await self._consumer.start_offsets())[self.partition]

    async def end_offset(self, stable: bool = False) -> int:
        return (await end_offsets(self._settings, [self.partition], stable))[self.partition]

    async def fetch(self, wait: float, most: float = math.inf) -> Fetched:
        """The next records, as soon as there are any, or none after `wait` seconds."""
        return (await self._consumer.fetch(wait, most))[self.partition]

    async def read(self, start: int, end: int) -> AsyncIterator[Records]:
        """The records from offset `start` up to `end`. It waits for open transactions among them."""
        self.position = start
        while self.position < end:
            records = (await self.fetch(1.0)).records
            yield records[: int(records.offsets.searchsorted(end))]
        self.position = max(start, end)

    async def read_backwards(self, end: int) -> AsyncIterator[Records]:
        """The records before offset `end`: the newest stretch first, each in its own order."""
        start, span = await self.start_offset(), 1024
        while end > start:
            for records in reversed([each async for each in self.read(max(start, end - span), end)]):
                yield records
            end, span = end - span, min(4 * span, 1 << 16)
