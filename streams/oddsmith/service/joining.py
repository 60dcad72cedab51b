"""The joiner's role: match one partition of observations, and publish examples and count updates."""

import asyncio
import itertools
import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from aiokafka import TopicPartition
from aiokafka.errors import OffsetOutOfRangeError
from filelock import FileLock, Timeout

from oddsmith.disk_archive import DiskArchive
from oddsmith.kafka.consumer import Fetched
from oddsmith.service import chunks
from oddsmith.service.formats import Checkpoint, JoinerSnapshot, Report
from oddsmith.service.layout import LOG_PER_SNAPSHOT, replay_cost
from oddsmith.service.lease import LogLease, Work
from oddsmith.service.replica import REPORT_KEY, add_updates
from oddsmith.service.worker import Worker
from oddsmith_core import wire
from oddsmith_core.batches import Joined, Observations
from oddsmith_core.joining.joiner import Joiner

logger = logging.getLogger(__name__)

_COMMIT_SECONDS, _POLL_SECONDS = 1.0, 10.0
_OUTPUT_PER_INPUT = 4
"""Past this many times the budget, the rest of a record's output goes in the next transaction."""
_LOG_PER_WAITING = 64
"""Bytes of log between snapshots, for each waiting event: packing it takes time however small it gets."""


async def join_partition(worker: Worker, partition: TopicPartition) -> None:
    async with LogLease.of(worker, "joiner", partition) as lease:
        try:
            with _cache_folder(worker, partition) as folder:
                await _JoinLoop(worker, lease, DiskArchive(folder)).run()
        finally:
            worker.state.joiners.pop(partition.partition, None)


@contextmanager
def _cache_folder(worker: Worker, partition: TopicPartition) -> Iterator[Path]:
    """A folder that no other process uses, although several may share a data folder."""
    home = (
        worker.settings.data_dir / "cache" / f"{worker.settings.name}-{worker.deployment.definition.identity}"
    )
    home.mkdir(parents=True, exist_ok=True, mode=0o700)
    for attempt in itertools.count():
        folder = home / f"joiner-{partition.partition}-{attempt}"
        try:
            lock = FileLock(f"{folder}.lock").acquire(blocking=False)
            break
        except Timeout:
            continue
    with lock:
        try:
            yield folder
        finally:
            if partition not in (worker.groups["joiner"].assigned or ()):
                shutil.rmtree(folder, ignore_errors=True)


class _JoinLoop:
    def __init__(self, worker: Worker, lease: LogLease, archive: DiskArchive) -> None:
        self._worker, self._lease, self._archive = worker, lease, archive
        self._partition, self._number = lease.log.partition, lease.log.partition.partition
        share = max(1, worker.config.max_waiting // worker.deployment.definition.joiners)
        self._wanted = self._config = replace(worker.config, max_waiting=share)
        self._checkpoint = lease.checkpoint or Checkpoint(0)
        self._unsaved = 0

    async def run(self) -> None:
        await self._restore()
        while True:
            if not self._checkpoint.steps and self._snapshot_is_due():
                await self._save()
            await self._lease.turn(self._take, _COMMIT_SECONDS, _POLL_SECONDS, self._worker.budget.bytes)

    def _snapshot_is_due(self) -> bool:
        last = self._checkpoint.snapshot
        if last is None or self._config != self._wanted:
            return True
        costs = LOG_PER_SNAPSHOT * last.size, _LOG_PER_WAITING * self._joiner.waiting
        return self._unsaved >= max(self._worker.settings.snapshot_every, *costs)

    async def _restore(self) -> None:
        """The last snapshot, then what was joined after it, with the output muted."""
        checkpoint, log = self._checkpoint, self._lease.log
        if checkpoint.snapshot is None:
            self._joiner = Joiner(self._config, self._archive)
            return
        snapshot = await chunks.load(self._worker.settings, checkpoint.snapshot, JoinerSnapshot)
        self._config = snapshot.config
        self._joiner = joiner = await asyncio.to_thread(Joiner, self._config, self._archive, snapshot.state)
        while missing := joiner.missing():
            logger.debug("Joiner %d reads offsets %d to %d again.", self._number, missing[0], missing[-1])
            async for records in log.read(missing.start, missing.stop):
                for offset, value in records.items():
                    joiner.refill(wire.decode(value, Observations), offset)
            if joiner.missing() == missing:
                raise OffsetOutOfRangeError(log.partition.topic)
        async for records in log.read(snapshot.position, checkpoint.position + (checkpoint.steps > 0)):
            self._unsaved += replay_cost(records)
            for offset, value in records.items():
                joiner.muted = offset < checkpoint.position
                joiner.observe(wire.decode(value, Observations), offset)
        joiner.muted = False
        for _ in range(checkpoint.steps):
            joiner.drain()
            await asyncio.sleep(0)
        log.position = checkpoint.position

    async def _save(self) -> None:
        worker, position = self._worker, self._checkpoint.position
        work, state = Work(), await asyncio.to_thread(self._joiner.snapshot)
        home = TopicPartition(worker.layout.snapshots, worker.config.shards + self._number)
        snapshot = JoinerSnapshot(self._wanted, state, position)
        location = await chunks.store(self._lease, home, f"joiner.{position}", snapshot)
        work.checkpoints[self._partition] = self._checkpoint = replace(self._checkpoint, snapshot=location)
        needed = position if state.oldest is None else min(state.oldest, position)
        work.trims = {self._partition: needed, home: location.offset}
        await self._lease.commit(work)
        self._joiner.trim(needed)
        self._unsaved = 0
        if self._config != self._wanted:
            await self._restore()

    def _take(self, fetched: Fetched) -> Work:
        work, joiner, position, steps = Work(), self._joiner, fetched.position, self._checkpoint.steps
        if steps and not len(fetched.records):
            return work
        for index, (offset, value) in enumerate(fetched.records.items()):
            if not steps:
                observations = wire.decode(value, Observations)
                joiner.observe(observations, offset)
                self._unsaved += replay_cost(fetched.records[index : index + 1])
                if observations.sightings or observations.labels:
                    self._worker.state.note_traffic()
            while joiner.busy and work.outbox.size < _OUTPUT_PER_INPUT * self._worker.budget.bytes:
                self._publish(work, joiner.drain())
                steps += 1
            if joiner.busy:
                # The first step also hands over the output of the records before this one.
                if not steps:
                    self._publish(work, joiner.drain())
                    steps = 1
                self._lease.log.position = position = offset
                break
            steps = 0
        else:
            self._publish(work, joiner.drain())
            report = Report(self._number, joiner.clock, joiner.stalled, joiner.status())
            work.outbox.add(TopicPartition(self._worker.layout.counts, 0), wire.encode(report), REPORT_KEY)
            work.after.append(partial(self._worker.state.note_joiner, self._number, report.status))
        self._checkpoint = replace(self._checkpoint, position=position, steps=steps)
        work.checkpoints[self._partition] = self._checkpoint
        return work

    def _publish(self, work: Work, joined: Joined) -> None:
        worker = self._worker
        for examples in filter(None, (joined.previews, joined.examples)):
            for some in chunks.pieces(examples):
                work.outbox.add(worker.layout.examples, wire.encode(some))
        add_updates(work.outbox, worker.layout.counts, worker.config, joined.counts)
        work.after.append(partial(worker.state.joined, joined))
