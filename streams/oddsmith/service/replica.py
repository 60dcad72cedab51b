"""A copy of the live counts: each shard's latest snapshot, and the updates since."""

from collections.abc import Callable, Iterable

from aiokafka import TopicPartition
from aiokafka.errors import OffsetOutOfRangeError

from oddsmith.kafka.connection import BROKER_ATTEMPTS
from oddsmith.kafka.consumer import Consumer, OutOfRange, end_offsets
from oddsmith.kafka.records import Records
from oddsmith.kafka.transactions import Outbox
from oddsmith.service import chunks
from oddsmith.service.catalog import Catalog
from oddsmith.service.formats import Report
from oddsmith.service.layout import RECORD_BYTES, Layout, lost, replay_cost
from oddsmith.settings import Settings
from oddsmith_core import wire
from oddsmith_core.batches import CountUpdates
from oddsmith_core.data.config import Config
from oddsmith_core.sketch.decayed import LiveCounts, ShardState
from oddsmith_core.sketch.updates import split_counts

REPORT_KEY = b"report"
_POLL_SECONDS = 10.0


def add_updates(outbox: Outbox, topic: str, config: Config, updates: Iterable[CountUpdates]) -> None:
    """Each shard's part of the updates, for its partition of the counts."""
    for each in updates:
        for shard, piece in split_counts(each, config, RECORD_BYTES):
            outbox.add(TopicPartition(topic, shard), wire.encode(piece))


class Replica:
    def __init__(self, settings: Settings, config: Config, catalog: Catalog) -> None:
        self.counts = LiveCounts(config)
        self.positions = [0] * config.shards
        self.unsaved = [0] * config.shards
        """By shard, what a restart would have to replay."""
        self.reports: dict[int, Report] = {}
        self.on_update: Callable[[], None] = lambda: None
        self._settings, self._catalog = settings, catalog
        self._shards = [TopicPartition(Layout.of(settings).counts, shard) for shard in range(config.shards)]

    @property
    def stalled(self) -> bool:
        return any(report.stalled for report in self.reports.values())

    async def read(self) -> None:
        """Reads all that has been committed so far."""
        ends = await end_offsets(self._settings, self._shards, stable=True)
        for shard in range(len(self._shards)):
            await self._restore(shard)
        await self._read_until(lambda: all(self.positions[shard] >= end for (_, shard), end in ends.items()))

    async def follow(self) -> None:
        await self._read_until(lambda: False)

    async def _read_until(self, done: Callable[[], bool]) -> None:
        async with Consumer(self._settings, self._shards) as consumer:
            for partition, position in zip(self._shards, self.positions, strict=True):
                consumer.seek(partition, position)
            while not done():
                try:
                    for (_, shard), fetched in (await consumer.fetch(_POLL_SECONDS)).items():
                        self._apply(shard, fetched.records)
                        self.positions[shard] = fetched.position
                except OutOfRange as error:
                    # The log is only trimmed behind a later snapshot.
                    shard = error.partition.partition
                    await self._await_snapshot(shard, after=self.positions[shard])
                    await self._restore(shard)
                    consumer.seek(error.partition, self.positions[shard])

    async def _restore(self, shard: int) -> None:
        while snapshot := self._catalog.counts.get(shard):
            try:
                self.counts.restore(shard, await chunks.load(self._settings, snapshot.cells, ShardState))
            except OffsetOutOfRangeError:
                await self._await_snapshot(shard, after=snapshot.position)
            else:
                self.positions[shard], self.unsaved[shard] = snapshot.position, 0
                return

    async def _await_snapshot(self, shard: int, after: int) -> None:
        for _ in range(BROKER_ATTEMPTS):
            await self._catalog.catch_up()
            if (snapshot := self._catalog.counts.get(shard)) and snapshot.position > after:
                return
        raise lost(self._shards[shard].topic)

    def _apply(self, shard: int, records: Records) -> None:
        self.unsaved[shard] += replay_cost(records)
        for key, value in records.by_key():
            if key == REPORT_KEY:
                report = wire.decode(value, Report)
                self.reports[report.joiner] = report
            else:
                self.counts.apply(wire.decode(value, CountUpdates))
                self.on_update()
