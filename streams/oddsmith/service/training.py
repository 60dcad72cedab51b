"""The trainer's role: keep the window, retrain off the event loop, and publish each verdict."""

import asyncio
import math
import time
from functools import cache

from aiokafka import TopicPartition

from oddsmith.kafka.consumer import Fetched
from oddsmith.kafka.tasks import abandonable
from oddsmith.service.forgetting import forget
from oddsmith.service.lease import LogLease, Work
from oddsmith.service.retraining import attempt
from oddsmith.service.seeding import store_seed
from oddsmith.service.trainer_store import TrainerStore
from oddsmith.service.worker import Worker
from oddsmith_core.training.schedule import Retrain
from oddsmith_core.training.state import State
from oddsmith_core.training.trainer import Trainer

_READ_SECONDS, _POLL_SECONDS = 0.5, 2.0
_PATIENCE_SECONDS = 3600.0
_BACKLOG_SECONDS = 60.0
"""A retrain waits this long for a backlog of examples to be read."""
_FEWEST_AFTER_SEED = 100
"""Examples outside the commonest class."""
_PAUSE_SECONDS, _GATHER_SECONDS = 3.0, 15.0
_SAVE_SECONDS = 30.0
"""Between checkpoints. A restart reads the whole window again anyway."""


async def train(worker: Worker, partition: TopicPartition) -> None:
    async with LogLease.of(worker, "trainer", partition) as lease:
        try:
            store = TrainerStore(worker, lease)
            if worker.settings.seed and not worker.catalog.newest:
                await store_seed(store)
            elif not store.states:
                await store.add_state(work := Work(), State(), 0, -1, 0)
                await lease.commit(work)
            while True:
                request = store.request_to_forget
                await _Training(store, await (forget(store, request) if request else _restored(store))).run()
        finally:
            worker.state.trainer = None


async def _restored(store: TrainerStore) -> Trainer:
    """A trainer with the newest state, and the log at the first record of its window."""
    saved = store.states[-1]
    live, state = await store.newest_model(), await store.load_state(saved)
    trainer = await asyncio.to_thread(Trainer, store.worker.config, live, state)
    if store.last:
        trainer.resume(store.last.time, store.last.position)
    store.lease.log.position = saved.oldest
    return trainer


def first_retrain_at(trainable_at: float, added_at: float, gap: float) -> float:
    """When to train the first model: at a pause in the examples, if one comes soon.

    A model of only the first examples of a burst would serve until the next retrain, a whole `gap` later.
    """
    return min(added_at + _PAUSE_SECONDS, trainable_at + min(_GATHER_SECONDS, gap / 4))


class _Training:
    def __init__(self, store: TrainerStore, trainer: Trainer) -> None:
        self._worker, self._lease, self._store, self._trainer = store.worker, store.lease, store, trainer
        self._added_at = 0.0
        self._trainable_at: float | None = None
        self._caught_up_at = self._saved_at = time.time()
        self._settled = False
        # Until its first sweep a trainer can neither update nor be surprised, so any change is worth one.
        self._patience = 0.0
        # It takes a pass over the window, so it is worked out only when someone asks.
        self._status = cache(trainer.status)

    async def run(self) -> None:
        """Until there are labels to forget."""
        while not self._store.request_to_forget:
            await self._lease.turn(self._take, _READ_SECONDS, _POLL_SECONDS)
            if plan := self._due(now := time.time()):
                await self._retrain(now, plan)

    def _due(self, now: float) -> Retrain | None:
        # Only a full window is due however little time has passed. It cannot wait for a backlog to be read.
        if full := self._trainer.due(-math.inf):
            return full
        if (
            not self._settled
            or not (plan := self._trainer.due(now, self._patience))
            or self._seed_is_better()
        ):
            return None
        self._trainable_at = self._trainable_at or now
        first_at = first_retrain_at(self._trainable_at, self._added_at, self._worker.config.retrain_every)
        return plan if self._store.last or now >= first_at else None

    def _seed_is_better(self) -> bool:
        """A seed with no examples leaves the calibration of the next model to the new ones alone."""
        seeded = self._store.seeded
        if not seeded or seeded.has_examples or self._store.next_number > seeded.number + 1:
            return False
        counts = self._trainer.status()["classes"].values()
        return sum(counts) - max(counts) < _FEWEST_AFTER_SEED

    def _take(self, fetched: Fetched) -> Work:
        work, trainer, checkpoint, now = Work(), self._trainer, self._store.checkpoint, time.time()
        for examples, position in self._store.examples.decode(fetched.records):
            trainer.add(examples, position)
            self._added_at = now
            self._status.cache_clear()
        if not fetched.backlog:
            self._caught_up_at = now
        restored = fetched.position >= checkpoint.position
        self._settled = restored and not 0 < now - self._caught_up_at < _BACKLOG_SECONDS
        self._worker.state.trainer = self._status
        if fetched.position > checkpoint.position:
            self._worker.groups["trainer"].note_position(self._lease.log.partition, fetched.position)
            if now - self._saved_at > _SAVE_SECONDS:
                self._store.set_checkpoint(work, position=fetched.position)
                self._saved_at = now
        return work

    async def _retrain(self, now: float, plan: Retrain) -> None:
        work, trainer, number = Work(), self._trainer, self._store.next_number
        left, position = trainer.state.left, trainer.window.position
        self._status()  # This answers while the retrain's thread has the trainer.
        verdict = await abandonable(attempt, trainer, number, now, plan)
        self._patience = _PATIENCE_SECONDS
        if (verdict.passed and verdict.figures["swept_whole_window"]) or trainer.state.left != left:
            await self._store.add_state(work, trainer.state, number, position, trainer.oldest)
        await self._store.publish(work, verdict, number, now, position)
        self._status.cache_clear()
        self._caught_up_at = time.time()
