"""Snapshots of the counts. Scorers hold a copy anyway, so their group shares out the shards to save."""

import asyncio

from aiokafka import TopicPartition

from oddsmith.kafka.group import Partitions
from oddsmith.kafka.tasks import heed_cancellation
from oddsmith.service import chunks
from oddsmith.service.formats import CountsSnapshot
from oddsmith.service.layout import LOG_PER_SNAPSHOT, Layout
from oddsmith.service.lease import Lease, Work
from oddsmith.service.worker import Worker
from oddsmith_core import wire
from oddsmith_core.sketch.decayed import ShardState

_LOOK_SECONDS = 2.0


async def save_shards(worker: Worker, partitions: Partitions) -> None:
    assert worker.serving is not None
    replica = worker.serving.replica
    async with Lease.acquire(worker, "scorer", partitions) as lease:
        await worker.serving.ready.wait()
        snapshots = dict(worker.catalog.counts)
        while True:
            heed_cancellation()
            await asyncio.sleep(_LOOK_SECONDS)
            for partition in partitions:
                last = snapshots.get(shard := partition.partition)
                enough = max(
                    worker.settings.snapshot_every, LOG_PER_SNAPSHOT * last.cells.size if last else 0
                )
                if replica.unsaved[shard] >= enough and (
                    not last or replica.positions[shard] > last.position
                ):
                    snapshots[shard] = await _save(worker, lease, partition, last)


async def _save(
    worker: Worker, lease: Lease, partition: TopicPartition, last: CountsSnapshot | None
) -> CountsSnapshot:
    assert worker.serving is not None
    replica, shard, share = worker.serving.replica, partition.partition, lease.share_of(partition)
    position, state = replica.positions[shard], replica.counts.snapshot(shard)
    replica.unsaved[shard] = 0
    snapshot = await add_snapshot(work := Work(), lease, worker.layout, shard, position, state, share)
    if last:
        # Others may still be loading the last snapshot, or reading the updates after it.
        home = TopicPartition(worker.layout.snapshots, shard)
        work.trims = {partition: last.position, home: last.cells.offset}
    await lease.commit(work, share)
    return snapshot


async def add_snapshot(
    work: Work, lease: Lease, layout: Layout, shard: int, position: int, state: ShardState, share: int = 0
) -> CountsSnapshot:
    """Stores a shard's cells. They become its latest snapshot when `work` is committed."""
    home = TopicPartition(layout.snapshots, shard)
    snapshot = CountsSnapshot(position, await chunks.store(lease, home, f"counts.{position}", state, share))
    work.outbox.add(layout.catalog, wire.encode(snapshot), b"counts.%d" % shard)
    return snapshot
