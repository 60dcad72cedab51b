"""Joins by id, by the service's rules (`docs/labels.md`), for more rows than fit in memory.

Events and labels are sorted into buckets by the hash of their ids, and each bucket is joined in memory. What
that changes is sorted back into the events' order, to be applied as the events go by.
"""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from oddsmith.files.repeats import hashes_of
from oddsmith.files.rows import Rows
from oddsmith.files.sorting import Sorter
from oddsmith_core.batches import NO_LABEL, Batch
from oddsmith_core.features.reader import Reader
from oddsmith_core.joining.copies import are_copies
from oddsmith_core.kernels.ragged import Ragged

_RUN_BYTES = 32 << 20
_MOST_REPEATS = 20


@dataclass(frozen=True)
class _Hashed(Batch):
    hashes: np.ndarray
    """Of the ids."""


_AnyHashed = TypeVar("_AnyHashed", bound=_Hashed)


@dataclass(frozen=True)
class _Entries(_Hashed):
    """Events and labels alike."""

    places: np.ndarray
    """The events in time order from 0, and after them the labels."""
    numbers: np.ndarray
    times: np.ndarray
    labels: np.ndarray
    audited: np.ndarray
    reporters: Ragged


@dataclass(frozen=True)
class _Sightings(_Hashed):
    numbers: np.ndarray
    times: np.ndarray
    labelled: np.ndarray
    features: Ragged


@dataclass(frozen=True)
class _Changes(Batch):
    """What the join says of an event."""

    places: np.ndarray
    successors: np.ndarray
    labels: np.ndarray
    label_times: np.ndarray
    audited: np.ndarray
    reporters: Ragged


class Join:
    """`labels` are rows with no event. Their time is infinite if it is not known."""

    def __init__(
        self, events: Iterable[Rows], labels: Iterable[Rows], wait: float, delay: float, stack: ExitStack
    ) -> None:
        self.matched = 0
        """How many labels found an event."""
        self.longest_delay = 0.0
        self.repeats: list[tuple[int, int]] = []
        """The numbers of a few rows with no label, each with that of a labelled row that repeats its id."""
        self._wait, self._delay = wait, delay
        self._changes = stack.enter_context(
            closing(Sorter(_Changes, lambda changes: (changes.places, changes.places), _RUN_BYTES))
        )
        with closing(Sorter(_Entries, lambda each: (_buckets(each), each.places), _RUN_BYTES)) as entries:
            self._events = _enter(events, entries, 0)
            _enter(labels, entries, self._events)
            for buckets in _whole_buckets(entries):
                self._join(buckets)

    def apply(self, events: Iterable[Rows]) -> Iterator[Rows]:
        """The same events as before, with what the join found."""
        following, end = iter(self._changes), 0
        held = next(following, None)
        for rows in events:
            start, end = end, end + len(rows)
            while held is not None and held.places[0] < end:
                count = int(held.places.searchsorted(end))
                rows = _changed(rows, held[:count], start)
                held = held[count:] if count < len(held) else next(following, None)
            yield rows

    def _join(self, entries: _Entries) -> None:
        ordered = np.sort(entries.hashes)
        shared = ordered[1:][ordered[1:] == ordered[:-1]]
        if not len(shared):
            return
        entries = entries[shared[shared.searchsorted(entries.hashes) % len(shared)] == entries.hashes]
        entries = entries[np.lexsort((entries.places, entries.times, entries.hashes))]
        is_event = entries.places < self._events
        if not is_event.any():
            return
        events, labels = entries[is_event], entries[~is_event]
        targets, labels = self._targets(events, labels, np.cumsum(is_event)[~is_event] - 1)
        targets, labels = self._final_labels(events, targets, labels)
        self.longest_delay = np.max(labels.times - events.times[targets], initial=self.longest_delay)

        final = events.labels.copy()
        final[targets] = labels.labels
        successors = self._successors(events, final)
        self._changes.add(
            _Changes(
                events.places[targets],
                successors[targets],
                *(labels.labels, labels.times, labels.audited, labels.reporters),
            )
        )
        successors[targets] = 0
        rest = events[successors > 0]
        self._changes.add(
            _Changes(
                rest.places, successors[successors > 0], rest.labels, rest.times, rest.audited, rest.reporters
            )
        )

    def _targets(self, events: _Entries, labels: _Entries, before: np.ndarray) -> tuple[np.ndarray, _Entries]:
        """The event of each label that has one, and those labels, timed as they become known.

        It is the latest before the label with its id, or else the next, within one wait. Failing that the
        label is late, and still says how that earlier event came out.
        """
        after = np.minimum(before + 1, len(events) - 1)
        timed = np.isfinite(labels.times)
        has_before = (before >= 0) & (events.hashes[before] == labels.hashes)
        near_before = has_before & (~timed | (labels.times - events.times[before] <= self._wait))
        near_after = (after > before) & (events.hashes[after] == labels.hashes)
        near_after &= events.times[after] - labels.times <= self._wait
        targets, matched = np.where(near_after & ~near_before, after, before), has_before | near_after
        starts = events.times[targets]
        known = np.where(timed, np.maximum(labels.times, starts), starts + self._delay)
        self.matched += int(np.count_nonzero(matched))
        return targets[matched], replace(labels, times=known)[matched]

    def _final_labels(
        self, events: _Entries, targets: np.ndarray, labels: _Entries
    ) -> tuple[np.ndarray, _Entries]:
        """One label for each event: the last within its wait, known since it was first said."""
        timely = labels.times - events.times[targets] <= self._wait
        answered = events.labels != NO_LABEL
        answered[targets[timely]] = True
        counted = timely | ~answered[targets]
        targets, labels = targets[counted], labels[counted]
        news = (np.diff(targets, prepend=-1) != 0) | (labels.labels != np.roll(labels.labels, 1))
        chosen = np.flatnonzero(news)
        chosen = chosen[np.diff(targets[chosen], append=-1) != 0]
        audited = np.bincount(targets, labels.audited, len(events)) > 0
        return targets[chosen], replace(labels[chosen], audited=audited[targets[chosen]])

    def _successors(self, events: _Entries, labels: np.ndarray) -> np.ndarray:
        repeated = np.append(events.hashes[:-1] == events.hashes[1:], False) & (labels == NO_LABEL)
        pairs = np.flatnonzero(repeated & (np.roll(events.labels, -1) != NO_LABEL))
        pairs = pairs[: _MOST_REPEATS - len(self.repeats)]
        self.repeats += zip(events.numbers[pairs].tolist(), events.numbers[pairs + 1].tolist(), strict=True)
        repeated[:-1] &= np.diff(events.times) <= self._wait
        waiting = np.flatnonzero(~repeated)
        return events.places[waiting[waiting.searchsorted(np.arange(len(events)))]] - events.places


def find_copies(events: Iterable[Rows], reader: Reader, wait: float) -> Iterator[np.ndarray]:
    """The numbers of the rows that only give a waiting row its label, in parts."""
    with closing(Sorter(_Sightings, lambda each: (_buckets(each), each.numbers), _RUN_BYTES)) as sightings:
        for rows in events:
            read, _ = reader.events(rows.events)
            rows = rows[read.indices]
            labelled = rows.labels != NO_LABEL
            sightings.add(_Sightings(hashes_of(rows.ids), rows.numbers, rows.times, labelled, read.features))
        for buckets in _whole_buckets(sightings):
            yield _copies_among(buckets[np.lexsort((buckets.numbers, buckets.times, buckets.hashes))], wait)


def _copies_among(rows: _Sightings, wait: float) -> np.ndarray:
    """The rows are in order of id and then of time."""
    indices = np.arange(len(rows))
    originals = np.maximum.accumulate(np.where(rows.labelled, -1, indices))
    copies = rows.labelled & (originals >= 0) & (rows.hashes[originals] == rows.hashes)
    copies &= rows.times - rows.times[originals] <= wait
    copies[copies] = are_copies(rows.features[copies], rows.features[originals[copies]])
    # Any other row takes the place of the one that waited.
    copies &= np.maximum.accumulate(np.where(copies, -1, indices)) == originals
    return rows.numbers[copies]


def _enter(batches: Iterable[Rows], entries: Sorter[_Entries], first: int) -> int:
    """Returns the place after the last."""
    for rows in batches:
        places = np.arange(first, first + len(rows))
        hashes = hashes_of(rows.ids)
        entries.add(
            _Entries(hashes, places, rows.numbers, rows.times, rows.labels, rows.audited, rows.reporters)
        )
        first += len(rows)
    return first


def _buckets(entries: _Hashed) -> np.ndarray:
    """16 bits, which NumPy sorts in linear time."""
    return entries.hashes.astype(np.uint16)


def _whole_buckets(batches: Iterable[_AnyHashed]) -> Iterator[_AnyHashed]:
    held: list[_AnyHashed] = []
    for entries in batches:
        buckets = _buckets(entries)
        if complete := int(buckets.searchsorted(buckets[-1])):
            yield entries.concatenate([*held, entries[:complete]])
            held = []
        held.append(entries[complete:])
    if held:
        yield held[0].concatenate(held)


def _changed(rows: Rows, changes: _Changes, first_place: int) -> Rows:
    at = changes.places - first_place
    labels, label_times, audited, successors = (
        each.copy() for each in (rows.labels, rows.label_times, rows.audited, rows.successors)
    )
    confirmed = (labels[at] == changes.labels) & (label_times[at] < changes.label_times)
    label_times[at] = np.where(confirmed, label_times[at], changes.label_times)
    labels[at], successors[at] = changes.labels, changes.successors
    audited[at] |= changes.audited
    reporters = rows.reporters
    if len(reporters.values) or len(changes.reporters.values):
        sources = np.arange(len(rows))
        sources[at[~confirmed]] = len(rows) + np.flatnonzero(~confirmed)
        reporters = Ragged.concatenate([reporters, changes.reporters])[sources]
    return replace(
        rows,
        labels=labels,
        label_times=label_times,
        audited=audited,
        reporters=reporters,
        successors=successors,
    )
