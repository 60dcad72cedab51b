"""The trainer's part in `oddsmith forget`: learn again without some labels, and take them out of the counts.

Only the joiners and the counts change before the last transaction, and each change is stored with how far
the work has come. So after a crash the next trainer starts over, and takes nothing out twice.
"""

import asyncio
import logging
import time
from dataclasses import replace

from aiokafka import TopicPartition

from oddsmith.kafka.tasks import abandonable
from oddsmith.service.formats import Forgetting
from oddsmith.service.lease import Work
from oddsmith.service.replica import add_updates
from oddsmith.service.retraining import Relearning
from oddsmith.service.trainer_store import TrainerStore
from oddsmith_core import wire
from oddsmith_core.batches import Observations
from oddsmith_core.training.forgetting import Forecasts, Recount
from oddsmith_core.training.trainer import Trainer

logger = logging.getLogger(__name__)


async def forget(store: TrainerStore, request: Forgetting) -> Trainer:
    """Returns the trainer that goes on, with the log at its next record."""
    config, log, number, began = store.worker.config, store.examples, store.next_number, time.time()
    if not request.end:
        request = await _begin(store, request)
    found = await log.search(request.selection, store.states[0].left, store.checkpoint.oldest, request.end)
    first = request.end if found.position is None else found.position
    # The oldest state may have seen them in its window, but they are not in its memory.
    store.states = [each for each in store.states if each.position < first] or store.states[:1]
    saved, done = store.states[-1], replace(request, model=number, misled_since=found.misled_since)
    logger.info("Forgetting %d labels, from the state after retrain %d on.", len(found.labels), saved.number)

    forecasts, positions = Forecasts(found.misled_since), range(min(saved.position + 1, first), request.end)
    relearning = Relearning(config, await store.load_state(saved), positions, forecasts)
    async for records in replace(log, forgotten=[*log.forgotten, done]).read(saved.oldest, request.end):
        await abandonable(relearning.add, records)
    verdict, trainer = await abandonable(relearning.finish, number), relearning.trainer

    await _recount(store, request, Recount(request.selection, found, config, forecasts), first)

    outcome = (
        "learned again without them." if verdict.passed else f"has no model without them. {verdict.reason}"
    )
    reason = f"It forgot {len(found.labels):,} labels {request.description}, and {outcome}"
    verdict = replace(verdict, reason=reason, figures=verdict.figures | {"forgotten": len(found.labels)})
    store.set_forgetting(work := Work(), done)
    await store.add_state(work, trainer.state, number, request.end - 1, max(trainer.oldest, saved.oldest))
    await store.publish(work, verdict, number, began, request.end - 1)
    log.log.position = request.end
    return trainer


async def _begin(store: TrainerStore, request: Forgetting) -> Forgetting:
    """Fixes the end of the log that the counts lose their labels from, and has the joiners drop them too."""
    worker, work = store.worker, Work()
    request = replace(request, end=await store.examples.log.end_offset(stable=True))
    record = wire.encode(Observations(forgotten=request.selection))
    for joiner in range(worker.deployment.definition.joiners):
        work.outbox.add(TopicPartition(worker.layout.observations, joiner), record)
    store.set_forgetting(work, request)
    await store.lease.commit(work)
    return request


async def _recount(store: TrainerStore, request: Forgetting, recount: Recount, first: int) -> None:
    worker = store.worker
    async for records in store.examples.read(max(first, request.recounted), request.end):
        work = Work()
        updates = await asyncio.to_thread(list, recount.updates(records))
        add_updates(work.outbox, worker.layout.counts, worker.config, updates)
        if work.outbox.size:
            store.set_forgetting(work, replace(request, recounted=records[-1][1] + 1))
            await store.lease.commit(work)
