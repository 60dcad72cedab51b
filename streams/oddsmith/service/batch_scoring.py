"""Reading and scoring what several partitions fetched together as one batch.

A call of the core costs as much as a hundred events do. Each share of the partitions gets back its own part
of the result, to commit in its own transaction.
"""

import time
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate, groupby, pairwise
from typing import Any, Self

import numpy as np
import orjson
from aiokafka import TopicPartition

from oddsmith.kafka.packing import BATCH_OVERHEAD, RecordRows, size_of
from oddsmith.kafka.records import Records
from oddsmith.service import dead_letters
from oddsmith.service.avro import records as avro
from oddsmith.service.avro.schemas import Decode
from oddsmith.service.lease import Work
from oddsmith.service.worker import Worker
from oddsmith_core.batches import Events, Rejection, Sightings
from oddsmith_core.features.limits import NAMES
from oddsmith_core.kernels.ragged import Ragged

_NEAR_SECONDS = 2.0
"""A batch reads the counts as of one moment, so partitions whose clocks differ by more are scored apart."""


@dataclass
class ScorerWork(Work):
    observed: list[Any] = field(default_factory=list)
    """Batches of sightings or of labels, for the joiners."""


@dataclass
class PartitionBatch:
    """One partition's records, and the work of its share."""

    partition: TopicPartition
    records: Records
    times: np.ndarray
    clock: float
    work: ScorerWork

    def only(self, rows: slice | np.ndarray) -> Self:
        return replace(self, records=self.records[rows], times=self.times[rows])


def decoded(batches: list[PartitionBatch], decoders: dict[bytes, Decode]) -> list[PartitionBatch]:
    return [replace(batch, records=avro.decode(batch.records, decoders)) for batch in batches]


class BatchScorer:
    """The batches of one share are given side by side."""

    def __init__(self, worker: Worker) -> None:
        assert worker.serving is not None
        self._worker, self._serving = worker, worker.serving
        self._headers = (("service", worker.settings.name.encode()),)

    def read_labels(self, batches: list[PartitionBatch]) -> None:
        if not batches:
            return
        labels, rejections = self._serving.reader.labels(*_joined(batches))
        refusals = _rejections_of(batches, rejections)
        counts = (len(batch.records) - len(refused) for batch, refused in zip(batches, refusals, strict=True))
        for work, own in _by_share(batches, [0, *accumulate(counts)]):
            work.observed.append(labels[own])
            work.after.append(partial(self._worker.state.read, labels=own.stop - own.start))
        for batch, refused in zip(batches, refusals, strict=True):
            self._post(batch, refused)

    def score_events(self, batches: list[PartitionBatch]) -> None:
        rest = [self._without_tombstones(batch) for batch in batches]
        while rest:
            limit = min(batch.clock for batch in rest) + _NEAR_SECONDS
            self._score([batch for batch in rest if batch.clock <= limit])
            rest = [batch for batch in rest if batch.clock > limit]
        if batches:
            self._publish_names(batches[0].work)

    def _without_tombstones(self, batch: PartitionBatch) -> PartitionBatch:
        if tombstones := int(np.count_nonzero(batch.records.tombstones)):
            batch.work.after.append(partial(self._worker.state.read, tombstones=tombstones))
            return batch.only(~batch.records.tombstones)
        return batch

    def _score(self, batches: list[PartitionBatch]) -> None:
        worker, serving = self._worker, self._serving
        values, keys, times = _joined(batches)
        origins = np.empty((len(times), 2), np.int64)
        origins[:, 0] = np.repeat([batch.partition.partition for batch in batches], np.diff(_bounds(batches)))
        origins[:, 1] = np.concatenate([batch.records.offsets for batch in batches])
        events, rejections = serving.reader.events(values, keys, worker.settings.events_topic, origins)
        if len(events):
            self._watch(events, values, batches[0].work)
            times = times[events.indices]
            # One wrong timestamp must not age the counts for all.
            now = float(np.partition(times, len(times) // 2)[len(times) // 2])
            stale = serving.stale(now, len(events))
            scored = serving.scorer.score(events, now, stale, times)
            texts, sightings = serving.scorer.records(events, scored, values), scored.sightings(events, times)
            if oversized := self._hand_out(
                batches, events.indices, self._rows(batches, keys, events.indices, texts), sightings, stale
            ):
                by_index = {each.index: each for each in (*rejections, *oversized)}
                rejections = [by_index[place] for place in sorted(by_index)]
        if rejections:
            for batch, refused in zip(batches, _rejections_of(batches, rejections), strict=True):
                self._post(batch, refused)

    def _rows(
        self, batches: list[PartitionBatch], keys: Ragged, places: np.ndarray, texts: Ragged
    ) -> RecordRows:
        """The scored records of the events at `places`, under their keys."""
        keyless = np.concatenate([batch.records.keyless for batch in batches])[places]
        keys = keys if len(places) == len(keys) else keys[places]
        if self._worker.deployment.compacted[self._worker.settings.scored_topic] and keyless.any():
            rows = zip(keys.to_bytes(), keyless, texts.to_bytes(), strict=True)
            keys = Ragged.from_bytes([_id_of(text) if lacks else key for key, lacks, text in rows])
            keyless = np.zeros_like(keyless)
        return RecordRows(keys, keyless, texts)

    def _hand_out(
        self,
        batches: list[PartitionBatch],
        places: np.ndarray,
        rows: RecordRows,
        sightings: Sightings,
        stale: bool,
    ) -> list[Rejection]:
        """Gives each share its scored records, and refuses any that their topic would."""
        worker, topic, oversized = self._worker, self._worker.settings.scored_topic, []
        capacity = (
            worker.deployment.message_bytes[topic] - BATCH_OVERHEAD - size_of((None, None, self._headers))
        )
        if rows.size > capacity and not (fits := rows.sizes <= capacity).all():
            detail = f"its key and scored record pass the max.message.bytes of {topic}"
            oversized = [Rejection(place, "too_large", detail) for place in places[~fits].tolist()]
            places, rows, sightings = places[fits], rows[fits], sightings[fits]
        bounds = places.searchsorted(_bounds(batches)).tolist()
        for batch, (first, last) in zip(batches, pairwise(bounds), strict=True):
            if first < last:
                # Whatever the producers' partitioner, a key keeps its order and stays in one partition.
                target = TopicPartition(
                    topic, batch.partition.partition % worker.deployment.partitions[topic]
                )
                batch.work.outbox.add_rows(target, rows[first:last])
        timestamps = np.concatenate([batch.records.timestamps for batch in batches])[places] / 1000
        for work, own in _by_share(batches, bounds):
            work.outbox.row_headers = self._headers
            work.observed.append(sightings[own])
            work.after.append(partial(worker.state.scored, timestamps[own], stale))
        return oversized

    def _post(self, batch: PartitionBatch, rejections: Sequence[Rejection]) -> None:
        if rejections:
            dead_letters.post(self._worker, batch.work, batch.partition, batch.records, rejections)

    def _watch(self, events: Events, values: Ragged, work: Work) -> None:
        worker, catalog = self._worker, self._worker.catalog
        worker.presence.add(events.features, time.time())
        if worker.value_namer and (changes := worker.value_namer.changes(events, values, catalog.values)):
            for key, text in changes.items():
                value = None if text is None else text.encode(errors="replace")
                work.outbox.add(worker.layout.catalog, value, b"value.%d" % key)
            work.after.append(partial(catalog.note_values, changes))

    def _publish_names(self, work: Work) -> None:
        catalog, names = self._worker.catalog, self._serving.reader.names
        if len(catalog.names) < NAMES and not names.keys() <= catalog.names.keys():
            new = {group: names[group] for group in names.keys() - catalog.names.keys()}
            catalog.add_names(work.outbox, new)
            work.after.append(lambda: catalog.names.update(new))


def _id_of(scored: bytes) -> bytes:
    return str(orjson.loads(scored)["id"]).encode()


def _by_share(batches: Sequence[PartitionBatch], bounds: Sequence[int]) -> Iterator[tuple[ScorerWork, slice]]:
    """Each share's work with its rows, if it has any. Those of batch `i` are from `bounds[i]` to the next."""
    for _, run in groupby(range(len(batches)), lambda index: id(batches[index].work)):
        indices = list(run)
        if (first := bounds[indices[0]]) < (last := bounds[indices[-1] + 1]):
            yield batches[indices[0]].work, slice(first, last)


def _joined(batches: Sequence[PartitionBatch]) -> tuple[Ragged, Ragged, np.ndarray]:
    """Values, keys and times."""
    return (
        Ragged.concatenate([avro.readable(batch.records) for batch in batches]),
        Ragged.concatenate([batch.records.keys for batch in batches]),
        np.concatenate([batch.times for batch in batches]),
    )


def _bounds(batches: Sequence[PartitionBatch]) -> list[int]:
    return [0, *accumulate(len(batch.times) for batch in batches)]


def _rejections_of(
    batches: Sequence[PartitionBatch], rejections: Sequence[Rejection]
) -> list[list[Rejection]]:
    """By batch, each with its place among that batch's records."""
    bounds, refusals = _bounds(batches), [list[Rejection]() for _ in batches]
    for each in rejections:
        owner = bisect_right(bounds, each.index) - 1
        refusals[owner].append(replace(each, index=each.index - bounds[owner]))
    return refusals
