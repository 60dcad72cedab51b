"""The window: the newest examples, which every sweep trains on, in the order in which they first came.

A revision changes its row in place. Rows leave only when the trainer says so, once they are in its memory.
"""

import math
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from oddsmith_core.batches import NO_LABEL, Batch, Examples
from oddsmith_core.data.config import Config
from oddsmith_core.data.evidence import HEADER, count_features_of, headers_of, keys_of
from oddsmith_core.data.feature_keys import WORD, kinds_of
from oddsmith_core.data.logits import outputs_for
from oddsmith_core.features.mail.likeness import are_mail
from oddsmith_core.kernels.hash_table import KeyTable
from oddsmith_core.kernels.jit import kernel
from oddsmith_core.kernels.mixing import GOLDEN, mix
from oddsmith_core.kernels.ragged import Ragged
from oddsmith_core.training.tuning import FOLDS

_BLOCK_SHARE, _SMALLEST_BLOCK = 0.05, 4
"""Folds take turns by blocks of time, each this share of the window. Most bursts then stay in one fold."""
_MOST_BLOCKS = 100 * FOLDS
_ROW_BYTES, _KEY_BYTES, _OUTPUT_BYTES = 128, 32, 160
"""What a row, each of its keys and each output take, here and during a sweep."""
_MOST_EXAMPLES, _MOST_BYTES = 2.0, 1.3
"""Between sweeps, as multiples of the limits."""
_SURVEYED = 200
_QUEUED_BYTES = 4 << 20
_RESERVED_WORDS = 1 << 26


@dataclass(frozen=True)
class WindowRows(Batch):
    ids: np.ndarray
    times: np.ndarray
    labels: np.ndarray
    """`NO_LABEL` where the example was withdrawn. 0 where it is `waiting` and has had no label."""
    label_times: np.ndarray
    waiting: np.ndarray
    sampling_weights: np.ndarray
    audited: np.ndarray
    reporters: np.ndarray
    """Who gave each label: a `labels.reporter_hash`, or 0 for nobody."""
    positions: np.ndarray
    """Of the record that last changed each row."""
    folds: np.ndarray
    served: np.ndarray
    """`evidence.HEADER`: the event's weight, and what was published for it."""
    keys: Ragged
    count_features: Ragged

    @property
    def weights(self) -> np.ndarray:
        """The event's own weight, times how many examples it stands for."""
        return self.served["weight"] * self.sampling_weights * (self.labels != NO_LABEL)

    @property
    def are_texts(self) -> bool:
        """Whether most of the features are words."""
        kinds = kinds_of(self.keys[self.spaced(_SURVEYED)].values)
        return bool(2 * np.count_nonzero(kinds == WORD) > len(kinds))

    def spaced(self, most: int) -> np.ndarray:
        """The indices of at most so many rows, evenly spaced and ending with the newest."""
        return np.arange(len(self) - 1, -1, -(len(self) // most + 1))[::-1]

    def in_time_order(self, wanted: np.ndarray) -> np.ndarray:
        """The indices of the `wanted` rows. Labels' delays can make this far from the order of the rows."""
        indices = np.flatnonzero(wanted)
        return indices[self.times[indices].argsort(kind="stable")]

    def with_ties_shuffled(self, wanted: np.ndarray) -> np.ndarray:
        """Like `in_time_order`, but ties are shuffled, since they may have come sorted by class."""
        indices = self.in_time_order(wanted)
        _shuffle_ties(indices, self.times, self.ids)
        return indices

    def affordable(self, keys: int) -> int:
        """How many rows have about so many keys."""
        return max(keys * len(self) // (len(self.keys.values) + len(self) + 1), 1)


_REVISED = ("labels", "label_times", "waiting", "sampling_weights", "audited", "reporters", "positions")


@dataclass(frozen=True)
class Cutoff:
    """Which settled examples have left the window: of those logged by `position`, all up to an event time."""

    position: int = -1
    time: float = -math.inf
    last_position: int = -1
    """Among the examples of exactly that time."""

    def covers(self, times: np.ndarray, positions: np.ndarray) -> np.ndarray:
        earlier = (times < self.time) | ((times == self.time) & (positions <= self.last_position))
        return earlier & (positions <= self.position)


class _Buffer:
    """An array that grows at its end."""

    def __init__(self, values: np.ndarray) -> None:
        self._all, self.values = values, values

    def cut(self, size: int) -> "_Buffer":
        """Shorten it, and keep its memory to grow into."""
        self.values = self._all[:size]
        return self

    def extend(self, more: np.ndarray) -> None:
        size = len(self.values) + len(more)
        if size > len(self._all):
            # Pages that are never written take no memory.
            self._all = np.empty(2 * size, self._all.dtype)
            self._all[: len(self.values)] = self.values
        self._all[len(self.values) : size] = more
        self.values = self._all[:size]


class Window:
    def __init__(self, config: Config, left: Cutoff | None = None) -> None:
        """Examples that have `left` already are skipped, as when the log is read again after a restart."""
        self._config, self._left = config, left or Cutoff()
        self._queue: list[tuple[Examples, int]] = []
        self._queued_bytes = self._queued_rows = 0
        self._block_starts: list[float] = []
        self._block_sizes = np.zeros(1, np.int64)
        self._block_left, self._newest = _SMALLEST_BLOCK, -math.inf
        self._previews_from = math.inf
        self._has_reports = False
        self._length = self._settled = 0
        self.position = self._left.position
        """Of the last record that was added."""
        self.revised = 0
        """How many settled examples have ever been corrected or withdrawn."""
        kinds = (
            np.uint64,
            np.float64,
            np.int16,
            np.float64,
            np.bool_,
            np.float32,
            np.bool_,
            np.uint64,
            np.int64,
            np.uint8,
        )
        nothing, capacity = (
            Ragged.blank(0, np.uint64),
            min(config.window_bytes // _KEY_BYTES, _RESERVED_WORDS),
        )
        self._words = {name: _Buffer(np.empty(capacity, np.uint64)) for name in ("keys", "count_features")}
        """The values of these columns are most of the window. They stay in place, as new pages are costly."""
        self._store(WindowRows(*[np.empty(0, kind) for kind in (*kinds, HEADER)], nothing, nothing))  # type: ignore[call-arg, arg-type]

    def add(self, examples: Examples, position: int) -> None:
        self._queue.append((examples, position))
        self._queued_rows += len(examples)
        self._queued_bytes += examples.evidence.values.nbytes
        self.position = max(self.position, position)
        if self._queued_bytes > _QUEUED_BYTES or len(self._queue) > 1000:
            self._take_queue()

    @property
    def rows(self) -> WindowRows:
        """Views, which later additions and drops may change."""
        self._take_queue()
        return self._rows

    @property
    def rough_length(self) -> int:
        """The number of rows, if none of the latest additions is a revision. It costs nothing."""
        return self._length + self._queued_rows

    @property
    def size(self) -> int:
        """Bytes, with what a sweep needs."""
        rows = self._rows
        return self._bytes(len(rows), len(rows.keys.values), len(rows.count_features.values))

    @property
    def fullness(self) -> float:
        """The rows over the limit that they are nearest to. A count leaves out the waiting ones."""
        by_count = self._settled / (self._config.window_examples or math.inf)
        return max(by_count, self.size / self._config.window_bytes)

    @property
    def overfull(self) -> bool:
        """Whether rows must leave now. That takes a sweep, so it waits until many can."""
        by_count = self._settled >= _MOST_EXAMPLES * (self._config.window_examples or math.inf)
        return by_count or self.size >= _MOST_BYTES * self._config.window_bytes

    def leaving(self, mature: np.ndarray) -> tuple[np.ndarray, Cutoff]:
        """Which rows are past the limits: the oldest events. Only the `mature` count as examples."""
        rows, config = self.rows, self._config
        settled, present = ~rows.waiting, rows.labels != NO_LABEL
        order = np.flatnonzero(settled & present)
        order = order[np.lexsort((rows.positions[order], rows.times[order]))]
        sizes = self._bytes(1, rows.keys.lengths, rows.count_features.lengths) * present
        excess, counted = sizes.sum() - config.window_bytes, mature[order].cumsum()
        count = np.append(0, sizes[order].cumsum()).searchsorted(excess)
        if config.window_examples is not None and mature[order].sum() > config.window_examples:
            count = max(count, counted.searchsorted(counted[-1] - config.window_examples) + 1)
        if config.window_seconds is not None and mature[order].any():
            # A pause, such as the one after a seed's history, must not empty the window.
            pauses = np.diff(rows.times[order], prepend=rows.times[order[0]])
            clock = np.minimum(pauses, config.window_seconds / 2).cumsum()
            count = max(count, clock.searchsorted(clock[mature[order]][-1] - config.window_seconds))
        cutoff = self._left
        if count := min(count, len(order) - 1) * (len(order) > 0):
            # A record's examples of one time stay or leave together.
            first = order[count]
            cutoff = Cutoff(self.position, float(rows.times[first]), int(rows.positions[first]) - 1)
            if (cutoff.time, cutoff.last_position) < (self._left.time, self._left.last_position):
                cutoff = replace(self._left, position=self.position)
        # A preview whose example never came, as when a joiner lost its state, must not stay for ever.
        overdue = rows.times < rows.times[settled].max(initial=-math.inf) - config.wait
        return ~present | np.where(settled, cutoff.covers(rows.times, rows.positions), overdue), cutoff

    def thin(self, immature: np.ndarray, random: np.random.Generator) -> None:
        """Keep a sample of these rows in half the memory at most, or they would push out all the others."""
        rows = self.rows
        immature = np.flatnonzero(immature & (rows.labels != NO_LABEL))
        size = self._bytes(1, rows.keys.lengths, rows.count_features.lengths)[immature].sum()
        if (share := self._config.window_bytes / 2 / max(size, 1)) < 1:
            rows.sampling_weights[immature] /= share
            dropped = immature[random.random(len(immature)) >= share]
            rows.labels[dropped] = NO_LABEL
            self._latest.values[self._events.find(identities(rows.ids[dropped], rows.times[dropped]))] = -1

    def drop(self, leaving: np.ndarray, cutoff: Cutoff) -> None:
        rows, self._left = self._rows, cutoff
        if leaving.any():
            kept = np.flatnonzero(~leaving)
            self._store(WindowRows(*[_kept(column, kept) for column in vars(rows).values()]))
        self._settled = min(self._settled, self._config.window_examples or self._settled)

    def _bytes(self, rows: Any, keys: Any, count_features: Any) -> Any:
        outputs = outputs_for(len(self._config.classes))
        return rows * (_ROW_BYTES + _OUTPUT_BYTES * outputs) + keys * _KEY_BYTES + 8 * count_features

    def _store(self, rows: WindowRows) -> None:
        self._buffers: dict[str, Any] = {
            name: (_Buffer(column.starts), self._words[name].cut(len(column.values)))
            if isinstance(column, Ragged)
            else _Buffer(column)
            for name, column in vars(rows).items()
        }
        self._rows, self._length, self._settled = rows, len(rows), int(np.count_nonzero(~rows.waiting))
        # An event is known by its id and time. `_latest` gives its newest row, by its number in `_events`.
        self._events = KeyTable(len(rows))
        numbers = self._events.add(identities(rows.ids, rows.times))
        self._latest = _Buffer(np.empty(len(self._events), np.int64))
        self._latest.values[numbers] = np.arange(len(rows))

    def _take_queue(self) -> None:
        queue, self._queue, self._queued_bytes, self._queued_rows = self._queue, [], 0, 0
        if not queue:
            return
        examples = Examples.concatenate([examples for examples, _ in queue])
        positions = np.repeat([at for _, at in queue], [len(each) for each, _ in queue])
        # A label's preview without the previews of its neighbours would make labels look common.
        if self._previews_from == math.inf:
            silent = examples.waiting & (examples.labels == 0)
            self._previews_from = examples.times[silent].min(initial=math.inf)
        skipped = self._left.covers(examples.times, positions)
        skipped |= examples.waiting & (examples.times < self._previews_from)
        if skipped.any():
            examples, positions = examples[~skipped], positions[~skipped]

        numbers = self._events.add(identities(examples.ids, examples.times))
        self._latest.extend(np.full(len(self._events) - len(self._latest.values), -1))
        self._buffers["waiting"].extend(examples.waiting)
        waiting = self._buffers["waiting"]
        # Each reader of a message has a label of their own, so a report takes no other reader's place.
        reports = (examples.reporters != 0) & ~examples.waiting
        if reports.any():
            reports &= are_mail(keys_of(examples.evidence))
            self._has_reports |= bool(reports.any())
        # A reporter's withdrawal gets a row too, until the next sweep.
        terms = examples.labels * ~reports, examples.revisions * ~reports, examples.waiting, waiting.values
        targets, new, settled = _match(numbers, self._latest.values, self._length, *terms)
        waiting.values = waiting.values[: self._length + len(new)]
        self._append(examples if len(new) == len(examples) else examples[new], positions[new])
        self._settled += settled
        if len(new) < len(examples):
            changes = np.flatnonzero(targets >= 0)
            for name in _REVISED:
                given = positions if name == "positions" else getattr(examples, name)
                getattr(self._rows, name)[targets[changes]] = given[changes]
        self.revised += int(np.count_nonzero(examples.revisions * ~reports))
        if self._has_reports:
            self._withdraw_replaced(examples.ids[reports | (examples.revisions > 0)])

    def _withdraw_replaced(self, ids: np.ndarray) -> None:
        """A message keeps each reporter's latest label or withdrawal, even if it was published again for it.

        One with no reporter replaces all of its event's, and is replaced by any label.
        """
        rows = self._rows
        found = np.flatnonzero(np.isin(rows.ids, ids))
        found = found[np.lexsort((-found, -rows.positions[found], rows.ids[found]))]
        heard, events, closed = set[tuple[int, int]](), set[tuple[int, float]](), set[tuple[int, float]]()
        columns = (each[found].tolist() for each in (rows.ids, rows.times, rows.reporters))
        for row, identity, time, reporter in zip(found.tolist(), *columns, strict=True):
            event = identity, time
            replaced = ((identity, reporter) in heard or event in closed) if reporter else event in events
            labelled = rows.labels[row] != NO_LABEL
            if replaced and labelled:
                rows.labels[row], self.revised = NO_LABEL, self.revised + 1
            heard.add((identity, reporter))
            if labelled or not reporter:
                events.add(event)
            if not reporter:
                closed.add(event)

    def _append(self, examples: Examples, positions: np.ndarray) -> None:
        evidence = examples.evidence
        given: dict[str, Any] = {**vars(examples)}
        given |= {
            "positions": positions,
            "folds": self._folds_of(examples.times),
            "served": headers_of(evidence),
            "keys": keys_of(evidence),
            "count_features": count_features_of(evidence),
        }
        columns: list[Any] = []
        for name in (each.name for each in fields(WindowRows)):
            if isinstance(given[name], Ragged):
                starts, values = self._buffers[name]
                starts.extend(given[name].starts[1:] + len(values.values))
                values.extend(given[name].values)
                columns.append(Ragged(starts.values, values.values))
            else:
                if name != "waiting":
                    self._buffers[name].extend(given[name])
                columns.append(self._buffers[name].values)
        self._rows, self._length = WindowRows(*columns), self._length + len(examples)

    def _folds_of(self, times: np.ndarray) -> np.ndarray:
        """For new rows. One whose label was slow joins the block of its event's time."""
        blocks, done = np.empty(len(times), np.int64), 0
        while done < len(times):
            own = slice(done, done + self._block_left)
            blocks[own] = np.searchsorted(self._block_starts, times[own], "right")
            # One block must not swallow the window, as the first would when labels outlast a restart.
            crowded = self._block_sizes[blocks[own]] > 2 * _BLOCK_SHARE * (self._length + done)
            blocks[own][crowded] = len(self._block_starts)
            np.add.at(self._block_sizes, blocks[own], 1)
            self._newest = max(self._newest, times[own].max())
            done, self._block_left = done + len(times[own]), self._block_left - len(times[own])
            if not self._block_left:
                length = min(self._length + done, self._config.window_examples or 2**63)
                self._block_left = max(int(length * _BLOCK_SHARE), _SMALLEST_BLOCK)
                self._block_starts.append(self._newest)
                self._block_sizes = np.append(self._block_sizes, 0)
        if len(self._block_starts) > 2 * _MOST_BLOCKS:
            del self._block_starts[:_MOST_BLOCKS]
            self._block_sizes = self._block_sizes[_MOST_BLOCKS:]
        return (blocks % FOLDS).astype(np.uint8)


def identities(ids: np.ndarray, times: np.ndarray) -> np.ndarray:
    return ids * GOLDEN + times.view(np.uint64)


def _kept(column: Any, rows: np.ndarray) -> Any:
    """Those rows, which must rise. A `Ragged` gives up its own values for them."""
    if not isinstance(column, Ragged):
        return column[rows]
    starts = _close_up(column.starts, column.values, rows)
    return Ragged(starts, column.values[: starts[-1]])


@kernel
def _close_up(starts: np.ndarray, values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Moves the values of those rows to the front, and returns their new starts."""
    moved = np.zeros(len(rows) + 1, np.int64)
    for i, row in enumerate(rows):
        length = starts[row + 1] - starts[row]
        for k in range(length):
            values[np.uint64(moved[i] + k)] = values[np.uint64(starts[row] + k)]
        moved[i + 1] = moved[i] + length
    return moved


@kernel
def _match(
    events: np.ndarray,
    latest: np.ndarray,
    length: int,
    labels: np.ndarray,
    revisions: np.ndarray,
    previews: np.ndarray,
    waiting: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, int]:
    """Each example's row or -1, the examples that start a new row, and how many more rows are settled.

    This keeps `latest` and `waiting` up to date, so that one batch can hold an event several times.
    """
    targets, new, count, settled = np.full(len(events), -1), np.empty(len(events), np.int64), 0, 0
    for i, event in enumerate(events):
        row = latest[event]
        if row >= 0 and (waiting[row] or revisions[i] > 0):
            settled += waiting[row] and not previews[i]
        elif labels[i] == NO_LABEL:
            continue
        else:
            row, new[count] = length + count, i
            count, settled = count + 1, settled + (not previews[i])
        targets[i], waiting[row] = row, previews[i]
        latest[event] = -1 if labels[i] == NO_LABEL else row
    return targets, new[:count], settled


@kernel
def _shuffle_ties(order: np.ndarray, times: np.ndarray, ids: np.ndarray) -> None:
    """Fisher and Yates's shuffle within each run of equal times. The ids are its random numbers."""
    first = 0
    for at, row in enumerate(order):
        if times[row] != times[order[first]]:
            first = at
        other = first + np.int64(
            (mix(ids[row]) >> np.uint64(32)) * np.uint64(at - first + 1) >> np.uint64(32)
        )
        order[at], order[other] = order[other], row
