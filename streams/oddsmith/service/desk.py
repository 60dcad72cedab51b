"""Reading and scoring what several partitions fetched on one beat as one batch.

A call of the core costs as much as a hundred events do. Each partition gets back its own part of the result,
to commit in its own transaction.
"""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, pairwise

import numpy as np
from aiokafka import TopicPartition

from oddsmith.kafka.packing import BATCH_OVERHEAD, Rows
from oddsmith.kafka.records import Records
from oddsmith.service import dead_letters
from oddsmith.service.avro import records as avro
from oddsmith.service.lease import Work
from oddsmith.service.worker import Worker
from oddsmith_core.batches import Labels, Rejection, Sightings
from oddsmith_core.features.limits import NAMES
from oddsmith_core.ragged import Ragged

_NEAR_SECONDS = 2.0
"""A batch reads the counts as of one moment, so partitions whose clocks differ by more are scored apart."""


@dataclass
class Share:
    """One partition's records, and what comes of them."""

    partition: TopicPartition
    records: Records
    times: np.ndarray
    clock: float
    work: Work
    observed: Sightings | Labels | None = None


class Desk:
    def __init__(self, worker: Worker) -> None:
        assert worker.serving is not None
        self._worker, self._serving = worker, worker.serving

    def read_labels(self, shares: list[Share]) -> list[Share]:
        labels, rejections = self._serving.reader.labels(*_joined(shares))
        first = 0
        for share, refused in zip(shares, _rejections_of(shares, rejections), strict=True):
            count = len(share.records) - len(refused)
            share.observed, first = labels[first : first + count], first + count
            share.work.after.append(partial(self._worker.state.read, labels=count))
            self._post(share, refused)
        return shares

    def score_events(self, shares: list[Share]) -> list[Share]:
        near: list[Share] = []
        for share in sorted(shares, key=lambda share: share.clock):
            if near and share.clock - near[0].clock > _NEAR_SECONDS:
                self._score(near)
                near = []
            near.append(share)
        self._score(near)
        self._publish_names(shares[0].work)
        return shares

    def _score(self, shares: list[Share]) -> None:
        worker, serving = self._worker, self._serving
        for share in shares:
            if tombstones := int(np.count_nonzero(share.records.tombstones)):
                kept = ~share.records.tombstones
                share.records, share.times = share.records[kept], share.times[kept]
                share.work.after.append(partial(worker.state.read, tombstones=tombstones))
        values, keys, times = _joined(shares)
        origins = np.empty((len(times), 2), np.int64)
        bounds = _bounds(shares)
        for share, (first, last) in zip(shares, pairwise(bounds), strict=True):
            origins[first:last, 0], origins[first:last, 1] = share.partition.partition, share.records.offsets
        events, rejections = serving.reader.events(values, keys, worker.settings.events_topic, origins)
        refusals = _rejections_of(shares, rejections)
        if len(events):
            times = times[events.indices]
            # One wrong timestamp must not age the counts for all.
            now = float(np.partition(times, len(times) // 2)[len(times) // 2])
            stale = serving.stale(now, len(events))
            scored = serving.scorer.score(events, now, stale, serving.scorer.next_is_sparing(len(events)))
            texts, sightings = serving.scorer.records(events, scored, values), scored.sightings(events, times)
            for index, (first, last) in enumerate(pairwise(events.indices.searchsorted(bounds).tolist())):
                places, own = events.indices[first:last] - bounds[index], slice(first, last)
                if oversized := self._hand_out(shares[index], places, texts[own], sightings[own], stale):
                    by_index = {each.index: each for each in (*refusals[index], *oversized)}
                    refusals[index] = [by_index[place] for place in sorted(by_index)]
        for share, refused in zip(shares, refusals, strict=True):
            self._post(share, refused)

    def _hand_out(
        self, share: Share, places: np.ndarray, texts: Ragged, sightings: Sightings, stale: bool
    ) -> list[Rejection]:
        """Gives a share the scored records of those at `places`, and refuses any that its topic would."""
        worker, topic = self._worker, self._worker.settings.scored_topic
        records = share.records if len(places) == len(share.records) else share.records[places]
        rows, timestamps, oversized = Rows(records.keys, records.keyless, texts), records.timestamps, []
        room = worker.site.message_bytes[topic] - BATCH_OVERHEAD
        if rows.size > room and not (fits := rows.sizes <= room).all():
            detail = f"its key and scored record pass the max.message.bytes of {topic}"
            oversized = [Rejection(place, "too_large", detail) for place in places[~fits].tolist()]
            rows, sightings, timestamps = rows[fits], sightings[fits], timestamps[fits]
        if len(rows):
            # Whatever the producers' partitioner, a key keeps its order and stays in one partition.
            target = TopicPartition(topic, share.partition.partition % worker.site.partitions[topic])
            share.work.outbox.rows[target], share.observed = rows, sightings
            share.work.after.append(partial(worker.state.scored, timestamps / 1000, stale))
        return oversized

    def _post(self, share: Share, rejections: Sequence[Rejection]) -> None:
        if rejections:
            dead_letters.post(self._worker, share.work, share.partition, share.records, rejections)

    def _publish_names(self, work: Work) -> None:
        catalog, names = self._worker.catalog, self._serving.reader.names
        if len(catalog.names) < NAMES and not names.keys() <= catalog.names.keys():
            new = {group: names[group] for group in names.keys() - catalog.names.keys()}
            for group, name in new.items():
                work.outbox.add(
                    self._worker.layout.catalog, name.encode(errors="replace"), b"name.%d" % group
                )
            work.after.append(lambda: catalog.names.update(new))


def _joined(shares: Sequence[Share]) -> tuple[Ragged, Ragged, np.ndarray]:
    """Values, keys and times."""
    return (
        Ragged.concatenate([avro.readable(share.records) for share in shares]),
        Ragged.concatenate([share.records.keys for share in shares]),
        np.concatenate([share.times for share in shares]),
    )


def _bounds(shares: Sequence[Share]) -> list[int]:
    return [0, *accumulate(len(share.times) for share in shares)]


def _rejections_of(shares: Sequence[Share], rejections: Sequence[Rejection]) -> list[list[Rejection]]:
    """By share, each with its place among that share's records."""
    bounds, refusals = _bounds(shares), [list[Rejection]() for _ in shares]
    for each in rejections:
        owner = bisect_right(bounds, each.index) - 1
        refusals[owner].append(replace(each, index=each.index - bounds[owner]))
    return refusals
