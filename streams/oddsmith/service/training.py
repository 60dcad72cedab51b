"""The trainer's role: keep the window, retrain off the event loop, and publish each verdict."""

import asyncio
import logging
import time

from aiokafka import TopicPartition
from aiokafka.errors import OffsetOutOfRangeError

from oddsmith.kafka.log import Fetched
from oddsmith.kafka.tasks import abandonable
from oddsmith.service import chunks, shelf
from oddsmith.service.formats import Checkpoint, Published
from oddsmith.service.lease import Lease, Work
from oddsmith.service.worker import Worker
from oddsmith_core import wire
from oddsmith_core.batches import Examples
from oddsmith_core.model import Model
from oddsmith_core.trainer import Trainer, Verdict

logger = logging.getLogger(__name__)

_READ_SECONDS, _POLL_SECONDS = 0.5, 2.0
_PATIENCE_SECONDS = 3600.0
_BACKLOG_SECONDS = 60.0
"""A retrain waits this long for a backlog of examples to be read."""
_PAUSE_SECONDS, _GATHER_SECONDS = 3.0, 15.0
_SAVE_SECONDS = 30.0
"""Between checkpoints. A restart reads the whole window again anyway."""


async def train(worker: Worker, partition: TopicPartition) -> None:
    async with Lease.acquire(worker, "trainer", partition) as lease:
        try:
            trainer = await asyncio.to_thread(Trainer, worker.config, await _newest_model(worker))
            await _Training(worker, lease, trainer).run()
        finally:
            worker.state.trainer = None


async def _newest_model(worker: Worker) -> Model | None:
    if (newest := worker.catalog.newest) and newest.model:
        try:
            return await chunks.load(worker.settings, newest.model, Model)
        except (OffsetOutOfRangeError, wire.WireError) as error:
            logger.error(
                "Cannot load model %d, so the next is not compared with it: %s", newest.number, error
            )
    return None


def first_retrain_at(trainable_at: float, added_at: float, gap: float) -> float:
    """At a pause in the examples, if one comes soon: a model of a burst's start would serve a whole gap."""
    return min(added_at + _PAUSE_SECONDS, trainable_at + min(_GATHER_SECONDS, gap / 4))


class _Training:
    def __init__(self, worker: Worker, lease: Lease, trainer: Trainer) -> None:
        self._worker, self._lease, self._trainer = worker, lease, trainer
        self._checkpoint = lease.checkpoint or Checkpoint(0)
        verdicts = worker.catalog.verdicts
        self._last = verdicts[max(verdicts)] if verdicts else None
        self._position, self._added, self._added_at = self._checkpoint.oldest, -1, 0.0
        self._trainable_at: float | None = None
        self._caught_up_at = self._saved_at = time.time()
        self._settled = False

    async def run(self) -> None:
        self._lease.seek(self._checkpoint.oldest)
        while True:
            await self._lease.turn(self._take, _READ_SECONDS, _POLL_SECONDS)
            now, last, gap = time.time(), self._last, self._worker.config.retrain_every
            # After a restart the whole window looks new to the trainer.
            rested = not last or (self._added > last.position and now - last.time >= gap)
            if self._settled and rested and self._trainer.due(now, _PATIENCE_SECONDS):
                self._trainable_at = self._trainable_at or now
                if last or now >= first_retrain_at(self._trainable_at, self._added_at, gap):
                    await self._retrain(now)
                    self._lease.seek(self._position)

    def _take(self, fetched: Fetched) -> Work:
        work, trainer, now = Work(), self._trainer, time.time()
        for offset, value in fetched.records.items():
            trainer.add(wire.decode(value, Examples), offset)
            self._added, self._added_at = offset, now
        restored = fetched.position >= self._checkpoint.position
        if not fetched.backlog:
            self._caught_up_at = now
        self._settled = restored and not 0 < now - self._caught_up_at < _BACKLOG_SECONDS
        if len(fetched.records) or self._worker.state.trainer is None:
            self._worker.state.trainer = trainer.status()
        self._position, partition = fetched.position, self._lease.log.partition
        if fetched.position > self._checkpoint.position:
            self._worker.groups["trainer"].show(partition, fetched.position)
            if now - self._saved_at > _SAVE_SECONDS:
                oldest = min(max(trainer.oldest, self._checkpoint.oldest), fetched.position)
                work.checkpoint = self._checkpoint = Checkpoint(fetched.position, oldest=oldest)
                work.trims, self._saved_at = {partition: oldest}, now
        return work

    async def _retrain(self, now: float) -> None:
        worker, work = self._worker, Work()
        number = self._last.number + 1 if self._last else 1
        try:
            verdict = await abandonable(self._trainer.retrain, number, now)
        except Exception as error:
            # A restart would meet the same window, and take this process's scoring down again and again.
            logger.exception("The retrain for model %d failed.", number)
            figures = {"examples": self._trainer.status()["examples"]}
            verdict = Verdict(False, f"The retrain failed with {error!r}.", figures, None)
        location, seconds = None, time.time() - now
        if verdict.passed:
            home, name = worker.layout.models, f"model.{number}"
            location = await chunks.store(worker.settings, work.outbox, home, name, verdict.model)
        self._last = Published(
            number, now, verdict.passed, verdict.reason, verdict.figures, seconds, self._added, location
        )
        await worker.catalog.catch_up()
        shelf.add(work.outbox, worker.layout, worker.catalog, self._last)
        await self._lease.commit(work)
        worker.state.retrained(self._last)
        worker.state.trainer = self._trainer.status()
        self._caught_up_at = time.time()
        outcome = "passed" if verdict.passed else "was refused"
        logger.info("Model %d %s after %.1f s: %s", number, outcome, seconds, verdict.reason)
