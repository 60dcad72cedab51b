"""The scorer's role: score the events that this process holds, or read its labels, and tell the joiners."""

import asyncio
import logging
import math
import time
from dataclasses import dataclass, replace
from functools import partial

from aiokafka import TopicPartition

from oddsmith.kafka.consumer import Consumer, Fetched, OutOfRange
from oddsmith.kafka.group import Partitions
from oddsmith.kafka.tasks import together
from oddsmith.service import chunks, dead_letters
from oddsmith.service.avro import records as avro
from oddsmith.service.avro.schemas import Decode
from oddsmith.service.batch_scoring import BatchScorer, PartitionBatch, ScorerWork, decoded
from oddsmith.service.formats import Checkpoint
from oddsmith.service.input_clock import InputClock
from oddsmith.service.layout import shares_of
from oddsmith.service.lease import FIRST_WAIT_SECONDS, Lease
from oddsmith.service.log_identity import LogVerifier, after_reading
from oddsmith.service.screening import CrashScreen
from oddsmith.service.worker import Worker
from oddsmith_core import wire
from oddsmith_core.batches import Observations, Rejection, Watermark
from oddsmith_core.data.routing import route

logger = logging.getLogger(__name__)

_EVENTS_SECONDS, _LABELS_SECONDS = 0.15, 1.0
"""Between commits."""
_WATERMARK_SECONDS, _QUIET_WATERMARK_SECONDS = 0.5, 2.0
"""How long an empty share waits before it sends a watermark: while the service has traffic, and after."""
_LINGER_SECONDS = 0.004


async def score_partitions(worker: Worker, partitions: Partitions) -> None:
    assert worker.serving is not None
    async with (
        Lease.acquire(worker, "scorer", partitions) as lease,
        Consumer(worker.settings, partitions, _WATERMARK_SECONDS) as consumer,
        LogVerifier(worker.settings, partitions) as verifier,
    ):
        await worker.serving.ready.wait()
        # The last owner may have had a later model than this process has loaded yet.
        await worker.serving.load_live_model()
        await _ScoreLoop(worker, lease, consumer, verifier).run()


@dataclass
class _Input:
    """One partition."""

    checkpoint: Checkpoint
    """After the latest turn, whose commit may be under way."""
    clock: InputClock
    doubtful: bool = False
    """Its log may have been replaced since it was last verified."""
    verified: bool = False


class _ScoreLoop:
    """All the partitions share a fetch and a call of the core. Each share has its own transaction."""

    def __init__(self, worker: Worker, lease: Lease, consumer: Consumer, verifier: LogVerifier) -> None:
        self._worker, self._lease, self._consumer, self._verifier = worker, lease, consumer, verifier
        self._topic = lease.shares[0][0].topic
        self._events = self._topic == worker.settings.events_topic
        scorer = BatchScorer(worker)
        self._take = scorer.score_events if self._events else scorer.read_labels
        self._screen = CrashScreen(worker, self._take, lease.checkpoints)
        self._inputs: dict[TopicPartition, _Input] = {}
        self._watermarked_at = [-math.inf] * len(lease.shares)

    async def run(self) -> None:
        await self._begin()
        interval, wait = _EVENTS_SECONDS if self._events else _LABELS_SECONDS, FIRST_WAIT_SECONDS
        async with together() as tasks:
            committing: list[asyncio.Task[None]] = []
            while True:
                fetched = await self._fetch(wait)
                next_at, wait = time.monotonic() + interval - _LINGER_SECONDS, _WATERMARK_SECONDS
                works = await self._work_on(fetched)
                # In a backlog, the last turn's commits were under way during this one's work.
                await asyncio.gather(*committing)
                committing = [
                    tasks.create_task(self._commit(share, work, fetched)) for share, work in enumerate(works)
                ]
                if not any(each.backlog for each in fetched.values()):
                    await asyncio.sleep(next_at - time.monotonic())

    async def _begin(self) -> None:
        lease, starts = self._lease, self._worker.deployment.definition.starts.get(self._topic, {})
        for share, partitions in enumerate(lease.shares):
            work = ScorerWork()
            if new := [each for each in partitions if each not in lease.checkpoints]:
                earliest = await self._consumer.start_offsets()
                work.checkpoints = {
                    each: Checkpoint(starts.get(each.partition, earliest[each])) for each in new
                }
                # These tell the next owner that there was one before it.
                await lease.commit(work, share)
            for each in partitions:
                last = lease.checkpoints.get(each) or work.checkpoints[each]
                self._inputs[each] = _Input(last, InputClock(last.time, last.skew))
                self._consumer.seek(each, last.position)

    async def _fetch(self, wait: float) -> dict[TopicPartition, Fetched]:
        """Without any partition whose log turns out to have changed."""
        try:
            fetched = await self._consumer.fetch(wait, self._worker.budget.bytes, _LINGER_SECONDS)
        except OutOfRange as error:
            await self._resume(error.partition)
            return {}
        due = {}
        for partition, each in fetched.items():
            own = self._inputs[partition]
            own.doubtful |= each.after_gap
            if own.doubtful and (len(each.records) or not own.verified):
                due[partition], own.doubtful, own.verified = own.checkpoint, False, True
        for partition in await self._verifier.changed(due):
            await self._resume(partition)
            del fetched[partition]
        return fetched

    async def _resume(self, partition: TopicPartition) -> None:
        own, start = self._inputs[partition], (await self._consumer.start_offsets())[partition]
        if (position := own.checkpoint.position) < start:
            self._worker.state.offsets_lost += start - position
            logger.error(
                "Kafka deleted offsets %d to %d of %s[%d] before they were read. Raise its retention.",
                *(position, start - 1, *partition),
            )
            own.checkpoint = replace(own.checkpoint, position=start)
        else:
            own.checkpoint = await self._verifier.resume(partition, own.checkpoint)
        self._consumer.seek(partition, own.checkpoint.position)

    async def _work_on(self, fetched: dict[TopicPartition, Fetched]) -> list[ScorerWork]:
        worker, shares = self._worker, self._lease.shares
        works = [ScorerWork() for _ in shares]
        if batches := self._batches_of(fetched, works):
            worker.state.note_traffic()
            decoders: dict[bytes, Decode] = {}
            if worker.registry:
                for batch in batches:
                    decoders |= await avro.decoders_for(worker.registry, batch.records)
            batches = await self._screen.survivors(batches, decoders)
            batches = await asyncio.to_thread(decoded, batches, decoders) if decoders else batches
            await worker.agents.run("scorer", partial(self._take, batches))
        now, quiet = time.monotonic(), _WATERMARK_SECONDS if worker.state.active else _QUIET_WATERMARK_SECONDS
        busy = {partition for partition, each in fetched.items() if len(each.records)}
        self._screen.note_caught_up(p for p, each in fetched.items() if each.time > 0 and not each.backlog)
        for share, (partitions, work) in enumerate(zip(shares, works, strict=True)):
            for partition in partitions:
                self._advance(self._inputs[partition], fetched.get(partition))
            if not busy.isdisjoint(partitions) or now >= self._watermarked_at[share] + quiet:
                work.checkpoints = {each: self._inputs[each].checkpoint for each in partitions}
                self._pass_on(work, partitions)
                self._watermarked_at[share] = now
        return works

    def _batches_of(
        self, fetched: dict[TopicPartition, Fetched], works: list[ScorerWork]
    ) -> list[PartitionBatch]:
        batches, now = [], time.time()
        for partitions, work in zip(self._lease.shares, works, strict=True):
            for partition in partitions:
                if (each := fetched.get(partition)) is None or not len(records := each.records):
                    continue
                if each.refusal:
                    refusal = Rejection(0, "too_large", each.refusal)
                    dead_letters.post(self._worker, work, partition, records, [refusal])
                else:
                    clock = self._inputs[partition].clock
                    times = clock.stamp(records.timestamps / 1000, now)
                    batches.append(PartitionBatch(partition, records, times, clock.time, work))
        return batches

    def _advance(self, own: _Input, fetched: Fetched | None) -> None:
        if fetched:
            if fetched.position >= fetched.end:
                own.clock.caught_up(fetched.time)
            own.checkpoint = after_reading(
                own.checkpoint, fetched.records, fetched.position, own.clock.time, own.clock.skew
            )

    def _pass_on(self, work: ScorerWork, partitions: list[TopicPartition]) -> None:
        """Every joiner gets its part of what was read, and then the watermarks."""
        worker, scorers = self._worker, self._worker.settings.scorers
        count = self._consumer.partition_count(self._topic) or worker.deployment.partitions[self._topic]
        watermarks = tuple(
            Watermark(
                "events" if self._events else "labels",
                share[0].partition,
                max(min(count, scorers), share[0].partition + 1),
                min(work.checkpoints[each].time for each in share),
            )
            for share in shares_of(partitions, scorers)
        )
        joiners, field = worker.deployment.definition.joiners, "sightings" if self._events else "labels"
        batch = type(work.observed[0]).concatenate(work.observed) if work.observed else None
        for joiner, part in enumerate(route(batch, joiners) if batch else [None] * joiners):
            *pieces, last = chunks.pieces(part) if part else [None]
            for piece, own in [*((piece, ()) for piece in pieces), (last, watermarks)]:
                value = wire.encode(Observations(**{field: piece}, watermarks=own))
                work.outbox.add(TopicPartition(worker.layout.observations, joiner), value)

    async def _commit(self, share: int, work: ScorerWork, fetched: dict[TopicPartition, Fetched]) -> None:
        await self._lease.commit(work, share)
        now = time.time()
        for partition in self._lease.shares[share]:
            if partition in fetched:
                self._worker.state.note_reading("scorer", partition, fetched[partition], now)
