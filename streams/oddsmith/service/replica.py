"""A copy of the live counts: each shard's latest snapshot, and the updates since."""

import math
from collections.abc import Callable

from aiokafka import TopicPartition
from aiokafka.errors import OffsetOutOfRangeError

from oddsmith.kafka.log import Log
from oddsmith.kafka.records import Records
from oddsmith.kafka.tasks import together
from oddsmith.service import chunks
from oddsmith.service.catalog import Catalog
from oddsmith.service.formats import Report
from oddsmith.service.layout import Layout, lost, replay_cost
from oddsmith.settings import Settings
from oddsmith_core import wire
from oddsmith_core.batches import CountUpdates
from oddsmith_core.config import Config
from oddsmith_core.counts import LiveCounts, ShardState

REPORT_KEY = b"report"
_POLL_SECONDS = 10.0


class Replica:
    def __init__(self, settings: Settings, config: Config, catalog: Catalog) -> None:
        self.counts = LiveCounts(config)
        self.positions = [0] * config.shards
        self.unsaved = [0] * config.shards
        """By shard, what a restart would have to replay."""
        self.reports: dict[int, Report] = {}
        self.on_update: Callable[[], None] = lambda: None
        self._settings, self._catalog = settings, catalog
        self._topic = Layout.of(settings).counts

    @property
    def stalled(self) -> bool:
        return any(report.stalled for report in self.reports.values())

    async def read(self) -> None:
        """Reads all that has been committed so far."""
        await self._each_shard(follow=False)

    async def follow(self) -> None:
        await self._each_shard(follow=True)

    async def _each_shard(self, follow: bool) -> None:
        async with together() as tasks:
            for shard in range(len(self.positions)):
                tasks.create_task(self._read(shard, follow))

    async def _read(self, shard: int, follow: bool) -> None:
        async with Log(self._settings, TopicPartition(self._topic, shard)) as log:
            end = math.inf if follow else await log.end_offset(stable=True)
            restore = not follow
            while restore or self.positions[shard] < end:
                snapshot = self._catalog.counts.get(shard)
                try:
                    if restore and snapshot:
                        self.counts.restore(
                            shard, await chunks.load(self._settings, snapshot.cells, ShardState)
                        )
                        self.positions[shard], self.unsaved[shard] = snapshot.position, 0
                    log.position = self.positions[shard]
                    self._apply(shard, (await log.fetch(_POLL_SECONDS if follow else 0)).records)
                    self.positions[shard], restore = log.position, False
                except OffsetOutOfRangeError:
                    # The log is only trimmed behind a later snapshot.
                    await self._catalog.catch_up()
                    if restore and self._catalog.counts.get(shard) == snapshot:
                        raise lost(self._topic) from None
                    restore = True

    def _apply(self, shard: int, records: Records) -> None:
        self.unsaved[shard] += replay_cost(records)
        for key, (_, value) in zip(records.keys.to_bytes(), records.items(), strict=True):
            if key == REPORT_KEY:
                report = wire.decode(value, Report)
                self.reports[report.joiner] = report
            else:
                self.counts.apply(wire.decode(value, CountUpdates))
                self.on_update()
