"""The scorer's role: score a partition of events, or read one of labels, and tell the joiners."""

import logging
import time
from collections.abc import Sequence
from functools import partial

import numpy as np
from aiokafka import TopicPartition
from aiokafka.errors import OffsetOutOfRangeError

from oddsmith.kafka.log import Fetched
from oddsmith.kafka.packing import BATCH_OVERHEAD, Rows
from oddsmith.kafka.records import Records
from oddsmith.service import chunks, dead_letters
from oddsmith.service.avro import records as avro
from oddsmith.service.formats import Checkpoint
from oddsmith.service.lease import Lease, Work
from oddsmith.service.worker import Worker
from oddsmith_core import wire
from oddsmith_core.batches import Labels, Mark, Observations, Rejection, Sightings
from oddsmith_core.features.limits import NAMES
from oddsmith_core.progress import Progress
from oddsmith_core.routing import route

logger = logging.getLogger(__name__)

_EVENTS_SECONDS, _LABELS_SECONDS = 0.15, 1.0
"""Between commits."""
_MARK_SECONDS, _QUIET_MARK_SECONDS = 0.5, 2.0
"""How long an empty partition waits before it sends a mark: while the service has traffic, and after."""


async def score_partition(worker: Worker, partition: TopicPartition) -> None:
    assert worker.serving is not None
    async with Lease.acquire(worker, "scorer", partition) as lease:
        await worker.serving.ready.wait()
        # The last owner may have had a later model than this process has loaded yet.
        await worker.serving.load_live_model()
        await _Feed(worker, lease).run()


class _Feed:
    def __init__(self, worker: Worker, lease: Lease) -> None:
        assert worker.serving is not None
        self._worker, self._serving, self._lease = worker, worker.serving, lease
        self._partition = lease.log.partition
        self._events = self._partition.topic == worker.settings.events_topic
        self._progress = Progress(lease.checkpoint.time if lease.checkpoint else 0.0)

    async def run(self) -> None:
        lease, (topic, number) = self._lease, self._partition
        first = self._worker.site.definition.starts.get(topic, {}).get(number)
        if lease.checkpoint:
            lease.seek(lease.checkpoint.position)
        else:
            lease.seek(await lease.log.start_offset() if first is None else first)
        decode = partial(avro.decode, self._worker.registry) if self._worker.registry else None
        while True:
            active = self._worker.state.active
            interval = _EVENTS_SECONDS if self._events else _LABELS_SECONDS
            try:
                await lease.turn(
                    self._take, interval, _MARK_SECONDS if active else _QUIET_MARK_SECONDS, decode
                )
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

    def _take(self, fetched: Fetched) -> Work:
        work, records, now = Work(), fetched.records, time.time()
        batch: Sightings | Labels | None = None
        if len(records):
            self._worker.state.note_traffic()
            times = self._progress.stamp(records.timestamps / 1000, now)
            batch = self._score(work, records, times) if self._events else self._read(work, records, times)
        if fetched.position >= fetched.end:
            self._progress.caught_up(fetched.time)
        self._pass_on(work, batch)
        work.checkpoint = Checkpoint(fetched.position, self._progress.time)
        return work

    def _read(self, work: Work, records: Records, times: np.ndarray) -> Labels:
        labels, rejections = self._serving.reader.labels(avro.readable(records), records.keys, times)
        dead_letters.post(self._worker, work, self._partition, records, rejections)
        work.after.append(lambda: self._worker.state.read(labels=len(labels)))
        return labels

    def _score(self, work: Work, records: Records, times: np.ndarray) -> Sightings | None:
        worker, serving = self._worker, self._serving
        if tombstones := int(records.tombstones.sum()):
            times, records = times[~records.tombstones], records[~records.tombstones]
            work.after.append(lambda: worker.state.read(tombstones=tombstones))
        origin, read = "{}:{}".format(*self._partition), avro.readable(records)
        events, rejections = serving.reader.events(read, records.keys, origin, records.offsets)
        sightings = None
        if len(events):
            times = times[events.indices]
            # One wrong timestamp must not age the counts for all.
            now = float(np.partition(times, len(times) // 2)[len(times) // 2])
            stale = serving.stale(now, len(events))
            scored = serving.scorer.score(events, now, stale)
            values = serving.scorer.records(events, scored, read)
            rows = Rows(records.keys[events.indices], records.keyless[events.indices], values)

            topic = worker.settings.scored_topic
            fits = rows.sizes <= worker.site.message_bytes[topic] - BATCH_OVERHEAD
            if not fits.all():
                rejections = _with_oversized(rejections, events.indices[~fits].tolist(), topic)
                rows, events, scored, times = rows[fits], events[fits], scored[fits], times[fits]
            # Whatever the producers' partitioner, a key keeps its order and stays in one partition.
            target = TopicPartition(topic, self._partition.partition % worker.site.partitions[topic])
            work.outbox.rows[target] = rows
            sightings, timestamps = scored.sightings(events, times), records.timestamps[events.indices] / 1000
            work.after.append(lambda: worker.state.scored(scored, timestamps, stale))
            self._publish_names(work)
        dead_letters.post(worker, work, self._partition, records, rejections)
        return sightings

    def _publish_names(self, work: Work) -> None:
        catalog, names = self._worker.catalog, self._serving.reader.names
        if len(catalog.names) < NAMES and (new := {g: names[g] for g in names.keys() - catalog.names.keys()}):
            for group, name in new.items():
                work.outbox.add(
                    self._worker.layout.catalog, name.encode(errors="replace"), b"name.%d" % group
                )
            work.after.append(lambda: catalog.names.update(new))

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


def _with_oversized(rejections: Sequence[Rejection], indices: Sequence[int], topic: str) -> list[Rejection]:
    detail = f"its key and scored record pass the max.message.bytes of {topic}"
    by_index = {each.index: each for each in rejections} | {
        i: Rejection(i, "too_large", detail) for i in indices
    }
    return [by_index[index] for index in sorted(by_index)]
