"""One process's hold on one partition: fence the last owner, take up its checkpoint, then work in turns."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

from aiokafka import TopicPartition
from aiokafka.admin import RecordsToDelete
from aiokafka.errors import OffsetOutOfRangeError

from oddsmith.kafka.connection import DENIED
from oddsmith.kafka.group import INTERRUPTIONS
from oddsmith.kafka.log import Fetched, Log
from oddsmith.kafka.tasks import together
from oddsmith.kafka.topics import DEFAULT_MESSAGE_BYTES
from oddsmith.kafka.transactions import Outbox, Writer
from oddsmith.service.formats import Checkpoint
from oddsmith.service.layout import lost
from oddsmith.service.state import Reading
from oddsmith.service.worker import Worker
from oddsmith_core import wire

logger = logging.getLogger(__name__)

_FINISH_SECONDS = 3.0
_TRIM_SECONDS = 10.0


@dataclass
class Work:
    """What becomes true in one transaction."""

    outbox: Outbox = field(default_factory=Outbox)
    checkpoint: Checkpoint | None = None
    trims: dict[TopicPartition, int] = field(default_factory=dict)
    """Offsets before which no restart needs the records, once this is committed."""
    after: list[Callable[[], object]] = field(default_factory=list)
    """Called once it is committed, so that nothing is counted twice."""


class Lease:
    def __init__(self, worker: Worker, role: str, log: Log, writer: Writer) -> None:
        self.log = log
        self.checkpoint: Checkpoint | None = None
        self._worker, self._role, self._writer = worker, role, writer
        self._key = f"{role}.{log.partition.topic}.{log.partition.partition}".encode()
        self._committing: asyncio.Task[None] | None = None
        self._ahead: Fetched | None = None
        self._fetched_at: float | None = None

    @classmethod
    @asynccontextmanager
    async def acquire(cls, worker: Worker, role: str, partition: TopicPartition) -> AsyncIterator["Lease"]:
        settings = worker.settings
        transactional_id = f"{settings.name}.{role}.{partition.topic}.{partition.partition}"
        # Fence first. Only then is the checkpoint final.
        async with (
            Writer(settings, transactional_id, DEFAULT_MESSAGE_BYTES, worker.site.message_bytes) as writer,
            Log(settings, partition) as log,
        ):
            lease = cls(worker, role, log, writer)
            try:
                lease.checkpoint = await lease._read_checkpoint()
                await worker.catalog.catch_up()
                yield lease
            except OffsetOutOfRangeError as error:
                # A successor may have trimmed what this owner still wanted. Then this commit fails.
                await lease.commit(Work(checkpoint=lease.checkpoint or Checkpoint(0)))
                raise lost(error.args[0]) from None
            finally:
                worker.state.reading.pop(partition, None)
                await lease._finish()

    def seek(self, position: int) -> None:
        self.log.position, self._ahead, self._fetched_at = position, None, None

    async def turn(self, take: Callable[[Fetched], Work], interval: float, wait: float) -> None:
        """Fetches, has the role's agent `take` that, and commits the work."""
        fetched = await self.fetch(interval, wait)
        work = await self._worker.agents.run(self._role, lambda _: [take(fetched)], None, 0)
        await self.conclude(fetched, work)

    async def fetch(self, interval: float, wait: float) -> Fetched:
        """Fetches are `interval` seconds apart unless there is a backlog, and at most about `wait` more."""
        fetched, self._ahead = self._ahead, None
        if self._fetched_at is None:
            fetched = fetched or await self.log.fetch(0)
        else:
            # Partitions keep to one beat, so that they are fetched and scored together.
            beat = (self._fetched_at // interval + 1) * interval
            fetched = await self._worker.rounds.fetch(self.log, beat, wait)
        self._fetched_at = time.monotonic()
        return fetched

    async def conclude(self, fetched: Fetched, work: Work) -> None:
        """Commits the work on a fetch. In a backlog it fetches the next meanwhile."""
        reading = Reading(self._role, self.log.position, fetched.stable)
        if reading.lag:
            async with together() as tasks:
                tasks.create_task(self._fetch_ahead())
                await self.commit(work)
        else:
            await self.commit(work)
        self._worker.state.note_reading(self.log.partition, reading)

    async def commit(self, work: Work) -> None:
        if work.checkpoint or work.outbox.messages:
            # A transaction left open would hold up every reader until the next owner ends it.
            self._committing = asyncio.create_task(self._commit(work))
            await asyncio.shield(self._committing)
            await self._trim(work.trims)

    async def _fetch_ahead(self) -> None:
        self._fetched_at = None
        # A missing offset is left for the next turn to find, so that it cannot cut a commit short.
        with suppress(OffsetOutOfRangeError):
            self._ahead = await self.log.fetch(0)

    async def _commit(self, work: Work) -> None:
        layout, checkpoint = self._worker.layout, work.checkpoint
        # 1. The checkpoint goes with the output, so that both are kept or neither is.
        if checkpoint:
            work.outbox.add(layout.checkpoints, wire.encode(checkpoint), self._key)
        entries = work.outbox.split_off(layout.catalog)
        await self._writer.send(work.outbox)
        # 2. The catalog comes last: while a transaction is open there, no worker would see a pin.
        await self._writer.send(entries)
        # 3. This fails if another process has taken the partition since.
        await self._writer.commit()
        # 4. Only now has anything happened.
        if checkpoint:
            self.checkpoint = checkpoint
            self._worker.groups[self._role].show(self.log.partition, checkpoint.position)
        for action in work.after:
            action()

    async def _trim(self, trims: dict[TopicPartition, int]) -> None:
        untrimmed = self._worker.state.untrimmed
        for partition, offset in trims.items():
            try:
                async with asyncio.timeout(_TRIM_SECONDS):
                    await self._worker.admin.delete_records({partition: RecordsToDelete(offset)})
                untrimmed.discard(partition.topic)
            except DENIED:
                if partition.topic not in untrimmed:
                    logger.error("No permission to trim %s, which will grow: grant Delete.", partition.topic)
                untrimmed.add(partition.topic)
            except INTERRUPTIONS as error:
                logger.debug("Trimming is left to the next time: %r", error)

    async def _finish(self) -> None:
        if self._committing is not None:
            try:
                await asyncio.wait([self._committing], timeout=_FINISH_SECONDS)
            finally:
                self._committing.cancel()

    async def _read_checkpoint(self) -> Checkpoint | None:
        """Searches from the end, since the topic's head is long between compactions."""
        async with Log(self._worker.settings, self._worker.layout.checkpoints) as log:
            start, end = await log.start_offset(), await log.end_offset()
            span, found = 1024, None
            while found is None and end > start:
                async for records in log.read(max(start, end - span), end):
                    for index, key in enumerate(records.keys.to_bytes()):
                        if key == self._key:
                            found = records.values.row(index).data
                end, span = end - span, span * 8
        return None if found is None else wire.decode(found, Checkpoint)
