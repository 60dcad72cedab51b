"""All that the trainer keeps in Kafka: its checkpoint, the verdicts with their models, and its states."""

import logging
import time
from dataclasses import replace

from aiokafka.errors import OffsetOutOfRangeError

from oddsmith.service import model_retention
from oddsmith.service.example_log import ExampleLog
from oddsmith.service.formats import Checkpoint, Forgetting, Published, SavedState
from oddsmith.service.lease import LogLease, Work
from oddsmith.service.stored_models import ModelReader, ModelWriter
from oddsmith.service.stored_states import StateStore
from oddsmith.service.worker import Worker
from oddsmith_core import wire
from oddsmith_core.model.model import Model
from oddsmith_core.training.state import State
from oddsmith_core.training.trainer import Verdict

logger = logging.getLogger(__name__)


class TrainerStore:
    def __init__(self, worker: Worker, lease: LogLease) -> None:
        self.worker, self.lease = worker, lease
        self.checkpoint = lease.checkpoint or Checkpoint(0)
        verdicts, states = worker.catalog.verdicts, worker.catalog.states
        self.last = verdicts[max(verdicts)] if verdicts else None
        self.states = [states[number] for number in sorted(states)]
        """Those that are kept, the oldest first."""
        self.seeded = worker.catalog.seeded
        self._forgotten = {name: each for name, each in worker.catalog.forgettings.items() if each.model}
        self._models = ModelWriter(lease, worker.layout.models)
        self._states = StateStore(worker.settings, lease, worker.layout.models)

    @property
    def next_number(self) -> int:
        return self.last.number + 1 if self.last else 1

    @property
    def examples(self) -> ExampleLog:
        return ExampleLog(self.lease.log, self.worker.config, [*self._forgotten.values()], self.seeded)

    @property
    def request_to_forget(self) -> Forgetting | None:
        unfinished = self.worker.catalog.unfinished_forgettings
        return next((each for each in unfinished if each.identity not in self._forgotten), None)

    def set_forgetting(self, work: Work, forgetting: Forgetting) -> None:
        work.outbox.add(self.worker.layout.catalog, wire.encode(forgetting), forgetting.key.encode())
        if forgetting.model:
            self._forgotten[forgetting.identity] = forgetting

    async def newest_model(self) -> Model | None:
        """The one that the next is compared with. It must not have learned labels that are forgotten."""
        await self.worker.catalog.catch_up()
        newest = self.worker.catalog.newest
        if newest and all(each.model <= newest.number for each in self._forgotten.values()):
            try:
                return await ModelReader(self.worker.settings).load(newest)
            except (OffsetOutOfRangeError, wire.WireError) as error:
                logger.error(
                    "Cannot load model %d, so the next is not compared with it: %s", newest.number, error
                )
        return None

    async def load_state(self, saved: SavedState) -> State:
        return await self._states.load(saved)

    def set_checkpoint(self, work: Work, **changes: int) -> None:
        self.checkpoint = replace(self.checkpoint, **changes)  # type: ignore[arg-type]
        work.checkpoints[self.lease.log.partition] = self.checkpoint

    async def add_state(self, work: Work, state: State, number: int, position: int, oldest: int) -> None:
        """The log is trimmed only as far as the oldest state that is kept allows."""
        worker, oldest = self.worker, max(oldest, self.checkpoint.oldest)
        saved = await self._states.store(state, number, time.time(), position, oldest)
        self.states = model_retention.states_worth_keeping([*self.states, saved], worker.settings)
        await worker.catalog.catch_up()
        model_retention.set_states(work.outbox, worker.layout, worker.catalog, self.states)
        needed = min(each.oldest for each in self.states)
        self.set_checkpoint(work, position=max(self.checkpoint.position, position + 1), oldest=needed)
        work.trims[self.lease.log.partition] = needed

    async def publish(self, work: Work, verdict: Verdict, number: int, began: float, position: int) -> None:
        """Commits `work` with the verdict on a retrain that saw the log up to `position`."""
        worker, seconds = self.worker, time.time() - began
        whole, difference = await self._models.store(verdict.model) if verdict.model else (None, None)
        outcome = verdict.passed, verdict.reason, verdict.figures
        self.last = Published(number, began, *outcome, seconds, position, whole, difference=difference)
        await worker.catalog.catch_up()
        model_retention.add(work.outbox, worker.layout, worker.catalog, self.last)
        await self.lease.commit(work)
        worker.state.retrained(self.last)
        word = "passed" if verdict.passed else "was refused"
        logger.info("Model %d %s after %.1f s: %s", number, word, seconds, verdict.reason)
