"""Starting a service from a file. The trainer stores all of it, and scorers wait for its model."""

import asyncio
import time
from dataclasses import replace

from oddsmith.exported import Export, open_export
from oddsmith.service import chunks
from oddsmith.service.formats import Seeded
from oddsmith.service.lease import Work
from oddsmith.service.saving import add_snapshot
from oddsmith.service.trainer_store import TrainerStore
from oddsmith_core import wire
from oddsmith_core.training.seed import Seed
from oddsmith_core.training.trainer import Verdict


async def store_seed(store: TrainerStore) -> None:
    """The examples go first. All else becomes true in one transaction, with the model."""
    worker, lease, path, began = store.worker, store.lease, store.worker.settings.seed, time.time()
    assert path is not None
    export = await asyncio.to_thread(open_export, path)
    seed = await asyncio.to_thread(_seed_of, export, began)
    for step, piece in enumerate(chunks.pieces(seed.examples) if seed.examples else (), 1):
        if step > store.checkpoint.steps:
            work = Work()
            work.outbox.add(worker.layout.examples, wire.encode(piece))
            store.set_checkpoint(work, steps=step)
            await lease.commit(work)

    # The examples name the models that served them, so the numbers go on from the file's.
    number, position = max(export.model.number, store.next_number), await lease.log.end_offset() - 1
    work = Work()
    store.seeded = Seeded(number, began, position, bool(seed.examples))
    work.outbox.add(worker.layout.catalog, wire.encode(store.seeded), b"seed")
    worker.catalog.add_names(work.outbox, export.names)
    await _store_counts(store, work, export, began)
    store.states = []
    await store.add_state(work, seed.state, number, position, 0)
    model = replace(export.model, number=number, position=position)
    verdict = Verdict(True, f"It is the seed, from {path.name}.", export.figures, model)
    await store.publish(work, verdict, number, began, position)


def _seed_of(export: Export, now: float) -> Seed:
    return (export.seed or Seed.from_model(export.model, export.counts(), export.time)).brought_up_to(now)


async def _store_counts(store: TrainerStore, work: Work, export: Export, now: float) -> None:
    """They stand now as they stood when the file was made."""
    worker, shift = store.worker, now - export.time
    for shard, cells in enumerate(export.shards):
        cells = replace(cells, landmark=cells.landmark + shift, time=cells.time + shift)
        position = last.position if (last := worker.catalog.counts.get(shard)) else 0
        await add_snapshot(work, store.lease, worker.layout, shard, position, cells)
