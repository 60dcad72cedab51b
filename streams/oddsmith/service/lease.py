"""One process's hold on some partitions: fence the last owner, take up its checkpoints, then work."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Self

from aiokafka import TopicPartition
from aiokafka.errors import KafkaError, OffsetOutOfRangeError

from oddsmith.kafka.consumer import Fetched
from oddsmith.kafka.group import Partitions
from oddsmith.kafka.log import Log
from oddsmith.kafka.topics import DEFAULT_MESSAGE_BYTES
from oddsmith.kafka.transactions import Outbox, Writer, fence
from oddsmith.service.formats import Checkpoint
from oddsmith.service.layout import lost, shares_of, transactional_id
from oddsmith.service.worker import Worker
from oddsmith_core import wire

FIRST_WAIT_SECONDS = 0.1
"""A new owner is not ready until its first fetch has ended."""
_FINISH_SECONDS = 3.0


@dataclass
class Work:
    """What becomes true in one transaction."""

    outbox: Outbox = field(default_factory=Outbox)
    checkpoints: dict[TopicPartition, Checkpoint] = field(default_factory=dict)
    trims: dict[TopicPartition, int] = field(default_factory=dict)
    """Offsets before which no restart needs the records, once this is committed."""
    after: list[Callable[[], object]] = field(default_factory=list)
    """Called once it is committed, so that nothing is counted twice."""


class Lease:
    """Each share of the partitions has a transactional id, and commits by itself.

    A scorer that holds all of a topic makes one share of it, under a further id, which saves it transactions.
    It fences the ids of the shares, and their owners fence that one. Each takes up its own ids before it
    fences the others, so of two rivals at least one is fenced.
    """

    def __init__(self, worker: Worker, role: str, partitions: Partitions) -> None:
        self.checkpoints: dict[TopicPartition, Checkpoint] = {}
        """As the last owner left them."""
        self._worker, self._role = worker, role
        settings, (topic, first) = worker.settings, partitions[0]
        self.shares = shares_of(partitions, settings.scorers)
        self._share_ids = {share[0]: transactional_id(settings, role, *share[0]) for share in self.shares}
        self._ids = list(self._share_ids.values())
        self._rivals = [transactional_id(settings, role, topic, "all")] if role == "scorer" else []
        if self._rivals and first == 0 and len(partitions) >= worker.deployment.partitions[topic]:
            self.shares, self._ids, self._rivals = [list(partitions)], self._rivals, self._ids
        self._keys = {each: f"{role}.{each.topic}.{each.partition}".encode() for each in partitions}
        self._writers: list[Writer] = []
        self._committing: set[asyncio.Task[dict[TopicPartition, int]]] = set()

    @classmethod
    @asynccontextmanager
    async def acquire(cls, worker: Worker, role: str, partitions: Partitions) -> AsyncIterator[Self]:
        lease, limits = cls(worker, role, partitions), worker.deployment.message_bytes
        async with AsyncExitStack() as stack:
            # Fence first. Only then are the checkpoints final.
            for each in lease._ids:
                writer = Writer(worker.settings, each, DEFAULT_MESSAGE_BYTES, limits, worker.budget.seconds)
                lease._writers.append(await stack.enter_async_context(writer))
            for each in lease._rivals:
                await fence(worker.settings, each)
            try:
                await lease._load_checkpoints()
                yield lease
            except OffsetOutOfRangeError as error:
                # A successor may have trimmed what this owner still wanted. Then this commit fails.
                await lease._write_barrier()
                raise lost(error.args[0]) from None
            finally:
                for partition in partitions:
                    worker.state.reading.pop(partition, None)
                await lease._finish()

    def share_of(self, partition: TopicPartition) -> int:
        return next(index for index, share in enumerate(self.shares) if partition in share)

    async def commit(self, work: Work, share: int = 0) -> None:
        worker, outbox = self._worker, work.outbox
        # The checkpoints go with the output, so that both are kept or neither is.
        for partition, checkpoint in work.checkpoints.items():
            outbox.add(worker.layout.checkpoints, wire.encode(checkpoint), self._keys[partition])
            if (name := self._share_ids.get(partition)) and name not in worker.catalog.begun:
                outbox.add(worker.layout.catalog, b"", f"begun.{name}".encode())
                work.after.append(partial(worker.catalog.begun.add, name))
        if outbox.messages:
            await self.write(outbox, share, partial(self._committed, work))

    async def write(
        self, outbox: Outbox, share: int = 0, committed: Callable[[], None] = lambda: None
    ) -> dict[TopicPartition, int]:
        """One transaction. Returns the offset of its first record in each partition."""
        # If it were cancelled and left open, it would hold up every reader until the next owner ends it.
        self._committing.add(
            task := asyncio.create_task(self._write(outbox, self._writers[share], committed))
        )
        task.add_done_callback(self._committing.discard)
        return await asyncio.shield(task)

    async def _write(
        self, outbox: Outbox, writer: Writer, committed: Callable[[], None]
    ) -> dict[TopicPartition, int]:
        budget, started = self._worker.budget, time.monotonic()
        # The catalog comes last: while a transaction is open there, no worker would see a pin.
        entries = outbox.split_off(self._worker.layout.catalog)
        try:
            offsets = await writer.send(outbox) | await writer.send(entries)
            # This fails if another process has taken the partitions since.
            await writer.commit()
        except KafkaError:
            budget.failed(time.monotonic() - started, outbox.size)
            raise
        budget.committed(time.monotonic() - started)
        committed()
        return offsets

    def _committed(self, work: Work) -> None:
        group = self._worker.groups[self._role]
        for partition, checkpoint in work.checkpoints.items():
            group.note_position(partition, checkpoint.position)
        self._worker.trimmer.request(work.trims)
        for action in work.after:
            action()

    async def _load_checkpoints(self) -> None:
        """Reads up to a barrier that it writes, since a broker that is cut off reports a stale end."""
        worker, layout = self._worker, self._worker.layout
        barriers = await self._write_barrier()
        await worker.catalog.reach(barriers[layout.catalog] + 1)
        wanted = {key: partition for partition, key in self._keys.items()}
        if self.shares[0][0].topic == layout.counts:
            return  # Their snapshots are in the catalog.
        async with Log(worker.settings, layout.checkpoints) as log:
            async for records in log.read_backwards(barriers[layout.checkpoints] + 1):
                latest = dict(records.by_key())
                for key in latest.keys() & wanted.keys():
                    self.checkpoints[wanted.pop(key)] = wire.decode(latest[key], Checkpoint)
                if not wanted:
                    break
        for first, name in self._share_ids.items():
            if name in worker.catalog.begun and first not in self.checkpoints:
                await self._write_barrier()  # Fails if it is the next owner who began since we read.
                raise lost(layout.checkpoints.topic)

    async def _write_barrier(self) -> dict[TopicPartition, int]:
        outbox = Outbox()
        for partition in (self._worker.layout.checkpoints, self._worker.layout.catalog):
            outbox.add(partition, b"", b"barrier")
        return await self.write(outbox)

    async def _finish(self) -> None:
        if tasks := list(self._committing):
            try:
                await asyncio.wait(tasks, timeout=_FINISH_SECONDS)
            finally:
                for task in tasks:
                    task.cancel()


class LogLease(Lease):
    """A lease on one partition, with its reader."""

    log: Log
    _fetched_at: float | None = None
    _backlog = False

    @classmethod
    @asynccontextmanager
    async def of(cls, worker: Worker, role: str, partition: TopicPartition) -> AsyncIterator[Self]:
        async with cls.acquire(worker, role, (partition,)) as lease, Log(worker.settings, partition) as log:
            lease.log = log
            yield lease

    @property
    def checkpoint(self) -> Checkpoint | None:
        return self.checkpoints.get(self.log.partition)

    async def turn(
        self, take: Callable[[Fetched], Work], interval: float, wait: float, most: float = math.inf
    ) -> None:
        """Fetches, has the role's agent `take` that, and commits the work.

        Fetches are `interval` seconds apart unless there is a backlog, and at most about `wait` more.
        """
        if self._fetched_at is None:
            wait = FIRST_WAIT_SECONDS
        elif not self._backlog:
            await asyncio.sleep(self._fetched_at + interval - time.monotonic())
        fetched = await self.log.fetch(wait, most)
        self._fetched_at = time.monotonic()
        await self.commit(await self._worker.agents.run(self._role, partial(take, fetched)))
        # `take` may have gone back to a record that it has not finished.
        fetched = fetched._replace(position=self.log.position)
        self._backlog = fetched.backlog
        self._worker.state.note_reading(self._role, self.log.partition, fetched, time.time())
