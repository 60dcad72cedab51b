"""The newest examples, which training uses. They are kept in chunks, in the order in which they came."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from oddsmith_core.batches import NO_LABEL, Batch, Examples
from oddsmith_core.coded import Coded, compacted
from oddsmith_core.config import Config
from oddsmith_core.evidence import headers_of, keys_of, signals_of
from oddsmith_core.odds import outputs_for
from oddsmith_core.ragged import Ragged

FOLDS = 5
_SURENESS = np.array([0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98, 1.5])
STRATA = 2 * (len(_SURENESS) + 1)
_BLOCK_SHARE = 0.05
"""Folds take turns by blocks of time, each this share of the window. A burst then stays in one fold."""
_SMALLEST_BLOCK = 4
_CHUNK_BYTES = 3 << 20
_ROW_BYTES = 64
_SWEEP_BYTES = 160
"""What a sweep needs for each row and further output. With many classes that dwarfs the row, so it counts."""


@dataclass(frozen=True)
class Rows(Batch):
    ids: np.ndarray
    times: np.ndarray
    labels: np.ndarray
    weights: np.ndarray
    """The event's own weight, times how many examples it stands for."""
    boosts: np.ndarray
    audited: np.ndarray
    strata: np.ndarray
    """How sure the published probability was, and whether it was right (see `audits`)."""
    folds: np.ndarray
    positions: np.ndarray
    """Of the record that brought each row."""
    serials: np.ndarray
    """How many rows came before each."""
    folded: np.ndarray
    """Filled in by the first stage: the log-odds of the fold that left each row out."""
    forecasts: np.ndarray
    """Likewise: the log-odds just before it learned from each row, or NaN."""
    keys: Ragged
    signals: Ragged

    @property
    def sizes(self) -> np.ndarray:
        return 8 * (self.keys.lengths + self.signals.lengths + self.folded.shape[1]) + _ROW_BYTES

    @property
    def size(self) -> int:
        return (
            8 * int(self.keys.starts[-1])
            + self.signals.values.nbytes
            + 2 * self.folded.nbytes
            + _ROW_BYTES * len(self)
        )


def joined(chunks: Sequence[Rows], column: str) -> np.ndarray:
    return np.concatenate([getattr(chunk, column) for chunk in chunks])


def write(chunks: Sequence[Rows], column: str, values: np.ndarray) -> None:
    """Set a column in the last rows."""
    left = len(values)
    for chunk in reversed(chunks):
        taken = min(left, len(chunk))
        getattr(chunk, column)[len(chunk) - taken :] = values[left - taken : left]
        left -= taken


def picked(chunks: Sequence[Rows], indices: np.ndarray) -> Rows:
    """Some rows of all the chunks together. `indices` rise."""
    parts, first = [chunks[0][:0]], 0
    for chunk in chunks:
        low, high = indices.searchsorted([first, first + len(chunk)])
        if high > low:
            parts.append(chunk[_as_slice(indices[low:high] - first)])
        first += len(chunk)
    return Rows.concatenate(parts[1:] or parts)


def _as_slice(indices: np.ndarray) -> slice | np.ndarray:
    """Neighbouring rows need no copy."""
    return slice(indices[0], indices[-1] + 1) if indices[-1] - indices[0] == len(indices) - 1 else indices


def last(chunks: Sequence[Rows], count: int) -> list[Rows]:
    """The newest `count` rows, still in their chunks."""
    taken: list[Rows] = []
    for chunk in reversed(chunks):
        if count > 0:
            taken.append(chunk[-count:] if count < len(chunk) else chunk)
        count -= len(chunk)
    return taken[::-1]


def newest(chunks: Sequence[Rows], count: int) -> Rows:
    return Rows.concatenate(last(chunks, count) or [chunks[0][:0]])


def spread(chunks: Sequence[Rows], count: int) -> Rows:
    """At most `count` rows, evenly spaced and ending with the newest."""
    total = sum(map(len, chunks))
    return picked(chunks, np.arange(total - 1, -1, -(total // count + 1))[::-1])


def _thinned(chunk: Rows, kept: np.ndarray) -> Rows:
    """A few rows must not keep the vocabulary of many, which the window's size leaves out."""
    rows = chunk[kept]
    return replace(rows, keys=compacted(rows.keys)) if isinstance(rows.keys, Coded) else rows


class Window:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._chunks: deque[Rows] = deque()
        self._pending: list[tuple[Examples, int]] = []
        self._pending_rows = self._pending_bytes = self._rows = 0
        self._fold, self._block_left = 0, _SMALLEST_BLOCK
        self._latest_time = -np.inf
        self._class_counts = np.zeros(len(config.classes), np.int64)
        self._audited = self._bytes = 0
        self.arrived = 0
        self.revised = 0
        """Rows that were replaced or withdrawn since the learner last set this to 0."""
        self.position = -1
        """Of the last record that was added."""

    def add(self, examples: Examples, position: int) -> None:
        self._pending.append((examples, position))
        self._pending_rows += len(examples)
        self._pending_bytes += examples.evidence.values.nbytes
        self.position = position
        if self._pending_bytes > _CHUNK_BYTES or len(self._pending) > 1000:
            self._settle()

    @property
    def chunks(self) -> list[Rows]:
        self._settle()
        return list(self._chunks)

    def __len__(self) -> int:
        self._settle()
        return self._rows

    @property
    def rough_length(self) -> int:
        """The length, but for what the latest additions replace or push out. It costs nothing."""
        return min(self._rows + self._pending_rows, self._config.window_examples or 2**63)

    @property
    def class_counts(self) -> np.ndarray:
        """How many examples of each class have any weight."""
        self._settle()
        return self._class_counts.copy()

    @property
    def audited(self) -> int:
        self._settle()
        return self._audited

    @property
    def size(self) -> int:
        self._settle()
        return self._bytes

    def by_serial(self, serials: np.ndarray) -> Rows:
        """`serials` rise, and are all in the window."""
        first = serials[0] if len(serials) else self._chunks[-1].serials[-1]
        chunks = [chunk for chunk in self.chunks if chunk.serials[-1] >= first]
        return picked(chunks, joined(chunks, "serials").searchsorted(serials))

    def after(self, position: int) -> list[Rows]:
        """The rows that came after a position."""
        later = [chunk for chunk in self.chunks if chunk.positions[-1] > position]
        return [chunk[int(chunk.positions.searchsorted(position, "right")) :] for chunk in later]

    def _settle(self) -> None:
        if not self._pending_rows:
            self._pending.clear()
            return
        examples = Examples.concatenate([examples for examples, _ in self._pending])
        positions = np.repeat([at for _, at in self._pending], [len(each) for each, _ in self._pending])
        self._pending, self._pending_rows, self._pending_bytes = [], 0, 0
        if examples.revisions.any():
            kept = self._revise(examples)
            examples, positions = examples[kept], positions[kept]
        if len(examples):
            self._append(examples, positions)
            self._evict()

    def _revise(self, examples: Examples) -> np.ndarray:
        """Drop the rows that these examples replace, and say which of them stand."""
        revised = np.unique(examples.ids[examples.revisions > 0])
        ids = np.concatenate([*(chunk.ids for chunk in self._chunks), examples.ids])
        revisions = np.append(np.zeros(self._rows, np.uint8), examples.revisions)
        stands = np.append(np.ones(self._rows, np.bool_), examples.labels != NO_LABEL)
        # A revision replaces the example before it among those with its id.
        touched = np.flatnonzero(revised.take(revised.searchsorted(ids), mode="clip") == ids)
        touched = touched[ids[touched].argsort(kind="stable")]
        earlier, later = touched[:-1], touched[1:]
        stands[earlier[(ids[earlier] == ids[later]) & (revisions[later] > 0)]] = False
        *old, new = np.split(stands, np.cumsum([len(chunk) for chunk in self._chunks], dtype=np.int64))
        pairs, before = list(zip(self._chunks, old, strict=True)), self._rows
        for chunk, kept in pairs:
            if not kept.all():
                self._count(chunk[~kept], -1)
        self._chunks = deque(
            chunk if kept.all() else _thinned(chunk, kept) for chunk, kept in pairs if kept.any()
        )
        self.revised += before - self._rows
        return new

    def _append(self, examples: Examples, positions: np.ndarray) -> None:
        evidence = examples.evidence
        headers = headers_of(evidence)
        right = examples.labels == np.where(headers["model"], headers["choice"], 1)
        unknown = np.full((len(examples), outputs_for(len(self._config.classes))), np.nan, np.float32)
        rows = Rows(
            examples.ids.copy(),
            examples.times.copy(),
            examples.labels.astype(np.int16),
            headers["weight"] * examples.boosts.astype(np.float32),
            examples.boosts.astype(np.float32),
            examples.audited.copy(),
            (2 * _SURENESS.searchsorted(headers["probability"]) + right).astype(np.uint8),
            self._next_folds(len(examples)),
            positions,
            np.arange(self.arrived, self.arrived + len(examples)),
            unknown,
            unknown.copy(),
            keys_of(evidence),
            signals_of(evidence),
        )
        self._count(rows, 1)
        self.arrived += len(rows)
        self._latest_time = max(self._latest_time, rows.times.max())
        if self._chunks and self._chunks[-1].size + rows.size < _CHUNK_BYTES // 2:
            rows = Rows.concatenate([self._chunks.pop(), rows])
        self._chunks.append(replace(rows, keys=compacted(rows.keys)))

    def _count(self, rows: Rows, sign: int) -> None:
        """Keep the totals, as rows come (1) or go (-1)."""
        classes = np.bincount(rows.labels[rows.weights > 0], minlength=len(self._class_counts))
        self._class_counts += sign * classes
        self._rows += sign * len(rows)
        self._audited += sign * int(np.count_nonzero(rows.audited))
        self._bytes += sign * rows.size

    def _next_folds(self, count: int) -> np.ndarray:
        folds = np.empty(count, np.uint8)
        done = 0
        while done < count:
            taken = min(self._block_left, count - done)
            folds[done : done + taken] = self._fold
            done, self._block_left = done + taken, self._block_left - taken
            if not self._block_left:
                length = min(self._rows + done, self._config.window_examples or 2**63)
                self._block_left = max(int(length * _BLOCK_SHARE), _SMALLEST_BLOCK)
                self._fold = (self._fold + 1) % FOLDS
        return folds

    def _evict(self) -> None:
        config = self._config
        if (most := config.window_examples) is not None:
            self._drop(lambda _: self._rows - most)
        if config.window_seconds is not None:
            cutoff = self._latest_time - config.window_seconds
            self._drop(lambda rows: np.maximum.accumulate(rows.times).searchsorted(cutoff))

        for_sweeps = _SWEEP_BYTES * (outputs_for(len(config.classes)) - 1)

        def too_large(rows: Rows) -> int:
            excess = self._bytes + self._rows * for_sweeps - config.window_bytes
            return int((rows.sizes + for_sweeps).cumsum().searchsorted(excess)) + 1 if excess > 0 else 0

        self._drop(too_large)

    def _drop(self, leaving: Callable[[Rows], int | np.integer]) -> None:
        """Drop from the oldest chunk as many rows as `leaving` says, until it says none."""
        while self._chunks and (count := min(int(leaving(self._chunks[0])), len(self._chunks[0]))) > 0:
            oldest = self._chunks.popleft()
            self._count(oldest[:count], -1)
            if count < len(oldest):
                self._chunks.appendleft(oldest[count:])
