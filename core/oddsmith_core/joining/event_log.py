"""The observations log, laid out so that any event's evidence can be found by one number, its *place*.

Each event or label is a row of words: its id, its time, a word of small fields, its evidence, and its
reporter if it has one. Rows fill the last *segment* in memory. A full one stays there while the next fills,
and then goes to the archive if it is still needed. Segments are a pure function of the log, so one that the
archive has lost is written again from the same records, and has the same digest.
"""

import math
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import mmh3
import numpy as np

from oddsmith_core.batches import Labels, Observations, Sightings
from oddsmith_core.data.evidence import end_of_keys
from oddsmith_core.joining.archive import Archive
from oddsmith_core.joining.coverage import band_of
from oddsmith_core.kernels.jit import inline, kernel
from oddsmith_core.kernels.lanes import prefetch
from oddsmith_core.kernels.ragged import Ragged, copy_run

SEGMENT_WORDS = 1 << 20
SEGMENT_RECORDS = 1 << 14
"""A segment also ends after this many records, or a quiet log could never be trimmed."""
OFFSET_BITS = 32
"""A place is a segment's number, followed by an offset of this many bits."""
OFFSET_MASK = (1 << OFFSET_BITS) - 1
_HEAD = 3
_AUDITED_BIT, _REPORTER_BIT, _BAND_SHIFT, _LENGTH_SHIFT = 16, 17, 24, 32
"""In the word of small fields, above the label."""
_ID, _UP_TO_KEYS, _EVIDENCE = range(3)
"""The parts of a row that can be gathered."""
_AHEAD = 8
_NO_WORDS = np.empty(0, np.uint64)


@dataclass
class Segment:
    first: int
    last: int
    """The positions in the log of its first and last records."""
    records: int = 0
    size: int = 0
    latest: float = -math.inf
    """It is needed until everything up to this time has left the joiner."""
    digest: int = 0


@dataclass(frozen=True)
class EventLogState:
    passed: int
    """How many segments came before these."""
    segments: list[Segment]


class EventLog:
    def __init__(self, archive: Archive, state: EventLogState) -> None:
        self._archive = archive
        self._passed = state.passed
        self._segments = [replace(segment) for segment in state.segments]
        self._words = np.empty(SEGMENT_WORDS, np.uint64)
        self._filled = 0
        self._earlier_words = np.empty(SEGMENT_WORDS, np.uint64)
        self._earlier: Segment | None = None
        """The segment in `_earlier_words`, which the archive does not have in full."""
        self._kept: dict[int, int] = {}
        """How many words the archive has of the segment that was stored last."""
        stored = set(archive.numbers())
        sound = {s.first for s in self._segments if s.first in stored and _matches(s, archive.get(s.first))}
        for number in stored - sound:
            archive.drop(number)
        self._lost = [segment for segment in self._segments if segment.size and segment.first not in sound]
        self._reopen()

    @property
    def missing(self) -> range:
        """The positions among which are all the records that `refill` still needs."""
        return range(self._lost[0].first, self._lost[-1].last + 1) if self._lost else range(0)

    @property
    def oldest(self) -> int | None:
        # The last segment may be empty now, but once it has rows it is refilled from its first record.
        return next((each.first for each in self._segments if each.size or each is self._segments[-1]), None)

    @property
    def bytes(self) -> int:
        return 8 * sum(segment.size for segment in self._segments)

    def begin(self, position: int) -> None:
        """Start on the log's next record."""
        if not self._segments:
            self._segments.append(Segment(position, position))
        elif self._filled >= SEGMENT_WORDS or self._segments[-1].records >= SEGMENT_RECORDS:
            self._store_earlier()
            self._words, self._earlier_words = self._earlier_words, self._words
            self._earlier, self._filled = self._segments[-1], 0
            self._segments.append(Segment(position, position))
        self._segments[-1].last = position
        self._segments[-1].records += 1

    def append(self, batch: Sightings | Labels, floor: float) -> tuple[int, float]:
        """Returns the first row's place and the earliest time. No time counts as earlier than `floor`."""
        segment = self._segments[-1]
        place = (self._passed + len(self._segments) - 1) << OFFSET_BITS | self._filled
        earliest, latest = self._write(batch)
        segment.size = self._filled
        # Labels are read all at once, when the first is due. Evidence is read until its event leaves.
        segment.latest = max(segment.latest, floor, earliest if isinstance(batch, Labels) else latest)
        return place, max(earliest, floor)

    def refill(self, observations: Observations, position: int) -> None:
        if position not in self.missing:
            return
        segment = self._lost[0]
        for batch in (observations.sightings, observations.labels):
            if batch:
                self._write(batch)
        if self._filled >= segment.size or position >= segment.last:
            if not _matches(segment, self._words[: self._filled]):
                raise ValueError(
                    f"The observations at {segment.first:,} to {segment.last:,} are not those that the "
                    "joiner's snapshot was taken from."
                )
            self._store(self._lost.pop(0), self._words)
            self._filled = 0
            self._reopen()

    def words(self, place: int) -> np.ndarray:
        """The segment that holds a place."""
        segment = self._segments[(place >> OFFSET_BITS) - self._passed]
        if segment is self._earlier:
            return self._earlier_words
        return self._words if segment is self._segments[-1] else self._archive.get(segment.first)

    def evidence(self, places: np.ndarray, count_features: bool = True) -> Ragged:
        return self._gather(places, _EVIDENCE if count_features else _UP_TO_KEYS)

    def ids(self, places: np.ndarray) -> np.ndarray:
        return self._gather(places, _ID).values

    def forget(self, time: float) -> None:
        """Nothing from before `time` will be asked for again."""
        while len(self._segments) > 1 and self._segments[0].latest < time:
            if self._segments.pop(0) is self._earlier:
                self._earlier = None
            self._passed += 1

    def trim(self, before: int | None) -> None:
        needed = self._segments[0].first if self._segments else 0
        for number in self._archive.numbers():
            if number < needed and (before is None or number < before):
                self._archive.drop(number)

    def snapshot(self) -> EventLogState:
        self._store_earlier()
        if self._segments:
            self._store(self._segments[-1], self._words)
        return EventLogState(self._passed, [replace(segment) for segment in self._segments])

    def _write(self, batch: Sightings | Labels) -> tuple[float, float]:
        if isinstance(batch, Sightings):
            starts, values = batch.evidence.starts, batch.evidence.values
        else:
            starts, values = np.zeros(len(batch) + 1, np.int64), _NO_WORDS
        named = int(np.count_nonzero(batch.reporters))
        words = self._take_words(_HEAD * len(batch.ids) + len(values) + named)
        return _write(
            words, batch.ids, batch.times, batch.labels, batch.audited, batch.reporters, starts, values
        )

    def _take_words(self, count: int) -> np.ndarray:
        at = self._filled
        self._filled += count
        if self._filled > len(self._words):
            words, self._words = self._words, np.empty(self._filled + SEGMENT_WORDS // 8, np.uint64)
            self._words[:at] = words[:at]
        return self._words[at : self._filled]

    def _store(self, segment: Segment, words: np.ndarray) -> None:
        if segment.size:
            segment.digest = _digest(words[: segment.size])
            self._archive.put(segment.first, words[: segment.size], self._kept.get(segment.first, 0))
            self._kept = {segment.first: segment.size}

    def _store_earlier(self) -> None:
        if self._earlier:
            self._store(self._earlier, self._earlier_words)
            self._earlier = None

    def _reopen(self) -> None:
        """Once nothing is lost, bring the last segment back into memory."""
        if not self._lost and self._segments and (size := self._segments[-1].size):
            self._take_words(size)[:] = self._archive.get(self._segments[-1].first)[:size]

    def _gather(self, places: np.ndarray, part: int) -> Ragged:
        low, high = _extremes(places)
        if (high >> OFFSET_BITS) - (low >> OFFSET_BITS) <= 1:
            lower = self.words(low)
            upper = lower if high >> OFFSET_BITS == low >> OFFSET_BITS else self.words(high)
            return Ragged(*_gather(lower, upper, high & ~OFFSET_MASK, places, part))
        order = np.argsort(places >> OFFSET_BITS, kind="stable")
        places = places[order]
        edges = [0, *np.flatnonzero(np.diff(places >> OFFSET_BITS)) + 1, len(places)]
        rows = Ragged.concatenate([self._gather(places[first:last], part) for first, last in pairwise(edges)])
        return rows if (order[1:] > order[:-1]).all() else rows[np.argsort(order)]


def _digest(words: np.ndarray) -> int:
    return mmh3.mmh3_x64_128_stupledigest(words.data)[0]


def _matches(segment: Segment, words: np.ndarray) -> bool:
    """Whether these words begin with the segment. The last one of a snapshot may have grown since."""
    return _digest(words[: segment.size]) == segment.digest


@inline
def read_row(words: np.ndarray, at: int, item: Any) -> int:
    """Give `item` the id, label, audit flag, band and reporter of a row. Returns the next row's offset."""
    small = np.int64(words[at + 2])
    end, has_reporter = at + _HEAD + (small >> _LENGTH_SHIFT), small >> _REPORTER_BIT & 1
    item.id, item.label = words[at], np.int16(small)
    item.audited, item.band = small >> _AUDITED_BIT & 1, np.uint8(small >> _BAND_SHIFT)
    item.reporter = words[end] if has_reporter else np.uint64(0)
    return int(end + has_reporter)


@inline
def time_of_row(words: np.ndarray, at: int) -> np.float64:
    return np.uint64(words[at + 1]).view(np.float64)


@kernel
def _write(
    words: np.ndarray,
    ids: np.ndarray,
    times: np.ndarray,
    labels: np.ndarray,
    audited: np.ndarray,
    reporters: np.ndarray,
    starts: np.ndarray,
    values: np.ndarray,
) -> tuple[float, float]:
    at, earliest, latest = 0, np.inf, -np.inf
    for i in range(len(ids)):
        evidence = values[starts[i] : starts[i + 1]]
        band = band_of(evidence) if len(evidence) else 0
        words[at] = ids[i]
        words[at + 1] = np.float64(times[i]).view(np.uint64)
        flags = np.int64(audited[i]) << _AUDITED_BIT | np.int64(reporters[i] != 0) << _REPORTER_BIT
        words[at + 2] = len(evidence) << _LENGTH_SHIFT | band << _BAND_SHIFT | flags | labels[i] & 0xFFFF
        copy_run(values, starts[i], words, at + _HEAD, len(evidence))
        at += _HEAD + len(evidence)
        if reporters[i]:
            words[at] = reporters[i]
            at += 1
        earliest, latest = min(earliest, times[i]), max(latest, times[i])
    return earliest, latest


@kernel
def _extremes(places: np.ndarray) -> tuple[int, int]:
    low = high = places[0]
    for i in range(len(places)):
        low, high = min(low, places[i]), max(high, places[i])
    return low, high


@kernel
def _gather(
    lower: np.ndarray, upper: np.ndarray, border: int, places: np.ndarray, part: int
) -> tuple[np.ndarray, np.ndarray]:
    """One part of some rows of two segments: `upper` has the places from `border` on."""
    starts, last = np.zeros(len(places) + 1, np.int64), len(places) - 1
    for i, place in enumerate(places):
        at = (place & OFFSET_MASK) + 2
        small, first = (lower[at], lower[at + 1]) if place < border else (upper[at], upper[at + 1])
        starts[i + 1] = starts[i] + (1, end_of_keys(first), np.int64(small) >> _LENGTH_SHIFT)[part]
    values = np.empty(starts[-1], np.uint64)
    for i, place in enumerate(places):
        later = places[min(i + _AHEAD, last)]
        count = starts[i + 1] - starts[i]
        for cache_line in range(_HEAD, _HEAD + min(count, 64), 8):
            prefetch(lower if later < border else upper, (later & OFFSET_MASK) + cache_line)
        at = (place & OFFSET_MASK) + (0 if part == _ID else _HEAD)
        copy_run(lower if place < border else upper, at, values, starts[i], count)
    return starts, values
