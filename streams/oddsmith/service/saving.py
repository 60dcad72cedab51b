"""Snapshots of the counts. Scorers hold a copy anyway, so their group shares out the shards to save."""

import asyncio

from aiokafka import TopicPartition

from oddsmith.kafka.tasks import heed_cancellation
from oddsmith.service import chunks
from oddsmith.service.formats import CountsSnapshot
from oddsmith.service.layout import LOG_PER_SNAPSHOT
from oddsmith.service.lease import Lease, Work
from oddsmith.service.worker import Worker
from oddsmith_core import wire

_LOOK_SECONDS = 2.0


async def save_shard(worker: Worker, partition: TopicPartition) -> None:
    assert worker.serving is not None
    replica, shard, layout = worker.serving.replica, partition.partition, worker.layout
    async with Lease.acquire(worker, "scorer", partition) as lease:
        await worker.serving.ready.wait()
        last = worker.catalog.counts.get(shard)
        while True:
            heed_cancellation()
            await asyncio.sleep(_LOOK_SECONDS)
            enough = max(worker.settings.snapshot_every, LOG_PER_SNAPSHOT * last.cells.size if last else 0)
            if replica.unsaved[shard] < enough or (last and replica.positions[shard] <= last.position):
                continue
            position, state = replica.positions[shard], replica.counts.snapshot(shard)
            replica.unsaved[shard] = 0
            work, home = Work(), TopicPartition(layout.snapshots, shard)
            cells = await chunks.store(worker.settings, work.outbox, home, f"counts.{position}", state)
            work.outbox.add(
                layout.catalog, wire.encode(CountsSnapshot(position, cells)), b"counts.%d" % shard
            )
            if last:
                # Others may still be loading the last snapshot, or reading the updates after it.
                work.trims = {partition: last.position, home: last.cells.offset}
            await lease.commit(work)
            last = CountsSnapshot(position, cells)
