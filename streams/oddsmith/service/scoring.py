"""The scorer's role: score a partition of events, or read one of labels, and tell the joiners."""

import logging
import math
import time

from aiokafka import TopicPartition
from aiokafka.errors import OffsetOutOfRangeError

from oddsmith.kafka.log import Fetched
from oddsmith.service import chunks
from oddsmith.service.avro import records as avro
from oddsmith.service.desk import Desk, Share
from oddsmith.service.formats import Checkpoint
from oddsmith.service.lease import Lease, Work
from oddsmith.service.worker import Worker
from oddsmith_core import wire
from oddsmith_core.batches import Labels, Mark, Observations, Sightings
from oddsmith_core.progress import Progress
from oddsmith_core.routing import route

logger = logging.getLogger(__name__)

_EVENTS_SECONDS, _LABELS_SECONDS = 0.15, 1.0
"""Between commits."""
_MARK_SECONDS, _QUIET_MARK_SECONDS = 0.5, 2.0
"""How long an empty partition waits before it sends a mark: while the service has traffic, and after."""


async def score_partition(desk: Desk, worker: Worker, partition: TopicPartition) -> None:
    assert worker.serving is not None
    async with Lease.acquire(worker, "scorer", partition) as lease:
        await worker.serving.ready.wait()
        # The last owner may have had a later model than this process has loaded yet.
        await worker.serving.load_live_model()
        await _Feed(desk, worker, lease).run()


class _Feed:
    def __init__(self, desk: Desk, worker: Worker, lease: Lease) -> None:
        self._worker, self._lease = worker, lease
        self._partition = lease.log.partition
        self._events = self._partition.topic == worker.settings.events_topic
        self._take = desk.score_events if self._events else desk.read_labels
        self._marked_at = -math.inf
        self._progress = Progress(lease.checkpoint.time if lease.checkpoint else 0.0)

    async def run(self) -> None:
        lease, (topic, number) = self._lease, self._partition
        first = self._worker.site.definition.starts.get(topic, {}).get(number)
        if lease.checkpoint:
            lease.seek(lease.checkpoint.position)
        else:
            lease.seek(await lease.log.start_offset() if first is None else first)
        interval = _EVENTS_SECONDS if self._events else _LABELS_SECONDS
        while True:
            wait = _MARK_SECONDS if self._worker.state.active else _QUIET_MARK_SECONDS
            try:
                fetched = await lease.fetch(interval, wait)
                # Another partition's records may have ended the wait.
                due = len(fetched.records) or time.monotonic() >= self._marked_at + wait
                await lease.conclude(fetched, await self._work_on(fetched) if due else Work())
            except OffsetOutOfRangeError:
                await self._skip_to_start()

    async def _skip_to_start(self) -> None:
        log = self._lease.log
        start = await log.start_offset()
        if start > log.position:
            self._worker.state.offsets_lost += start - log.position
            logger.error(
                "Kafka deleted offsets %d to %d of %s[%d] before they were read. Raise its retention.",
                *(log.position, start - 1, *self._partition),
            )
        elif await log.end_offset() < log.position:
            logger.warning("%s[%d] has been made anew, and is read from its start.", *self._partition)
        else:
            return
        self._lease.seek(start)

    async def _work_on(self, fetched: Fetched) -> Work:
        worker, progress, self._marked_at = self._worker, self._progress, time.monotonic()
        work, batch = Work(), None
        if len(fetched.records):
            worker.state.note_traffic()
            records = (await avro.decode(worker.registry, fetched) if worker.registry else fetched).records
            times = progress.stamp(records.timestamps / 1000, time.time())
            share = Share(self._partition, records, times, progress.time, work)
            company = 1 if fetched.backlog else worker.groups["scorer"].held[self._partition.topic]
            batch = (await worker.agents.run("scorer", self._take, share, records.cost, company)).observed
        if fetched.position >= fetched.end:
            progress.caught_up(fetched.time)
        self._pass_on(work, batch)
        work.checkpoint = Checkpoint(fetched.position, progress.time)
        return work

    def _pass_on(self, work: Work, batch: Sightings | Labels | None) -> None:
        """Every joiner gets its share of the batch, and then the mark."""
        worker, (topic, number) = self._worker, self._partition
        partitions = max(self._lease.log.partitions, worker.site.partitions[topic], number + 1)
        mark = Mark("events" if self._events else "labels", number, partitions, self._progress.time)
        joiners, field = worker.site.definition.joiners, "sightings" if self._events else "labels"
        shares = route(batch, joiners) if batch else [None] * joiners  # type: ignore[type-var]
        for joiner, share in enumerate(shares):
            *pieces, last = chunks.pieces(share) if share else [None]
            for piece, marks in [*((piece, ()) for piece in pieces), (last, (mark,))]:
                value = wire.encode(Observations(**{field: piece}, marks=marks))  # type: ignore[arg-type]
                work.outbox.add(TopicPartition(worker.layout.observations, joiner), value)
