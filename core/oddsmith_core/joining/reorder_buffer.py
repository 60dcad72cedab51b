"""Records that the clock has not passed yet, to be taken in the order in which they happened.

At one time, events come before labels, and otherwise the log's order holds. A batch stays in the event log
until its first row is due, so a feed that is read far ahead of the other takes next to no memory.
"""

import heapq
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from oddsmith_core.batches import Labels, Sightings
from oddsmith_core.joining.event_log import OFFSET_MASK, EventLog, read_row, time_of_row
from oddsmith_core.joining.id_queue import NOWHERE
from oddsmith_core.kernels.jit import inline, kernel

IS_LABEL = 1 << 62
"""An item's `order` is its place in the event log, plus this if it is a label."""
_FIELDS = [
    ("time", "<f8"),
    ("order", "<i8"),
    ("id", "<u8"),
    ("label", "<i2"),
    ("audited", "u1"),
    ("band", "u1"),
]
_STORED_ITEM = np.dtype(_FIELDS, align=True)
_ITEM = np.dtype([*_FIELDS, ("is_copy", "?"), ("original", "<i8"), ("reporter", "<u8")], align=True)
"""`is_copy` holds of the event at the place `original`. Neither is stored, as both can be found again."""
_STORED = [name for name, _ in _FIELDS]


class _Unread(NamedTuple):
    time: float
    order: int
    rows: int
    floor: float


@dataclass(frozen=True)
class ReorderBufferState:
    items: np.ndarray
    """The heap without its reporters, as bytes."""
    unread: list[tuple[float, int, int, float]]
    reporters: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint64))
    """Of the heap's items, up to the last that has one."""

    def heap(self) -> np.ndarray:
        items = self.items.view(_STORED_ITEM)
        heap = np.zeros(len(items), _ITEM)
        heap[_STORED], heap["reporter"][: len(self.reporters)] = items, self.reporters
        heap["original"] = NOWHERE
        return heap


class ReorderBuffer:
    def __init__(self, log: EventLog, state: ReorderBufferState | None) -> None:
        self._log = log
        self.heap = np.zeros(1, _ITEM) if state is None else state.heap()
        """A binary heap from index 1. Index 0 holds the item that was taken last."""
        self.size = len(self.heap) - 1
        self._unread = [] if state is None else [_Unread(*batch) for batch in state.unread]

    def __len__(self) -> int:
        return self.size + sum(batch.rows for batch in self._unread)

    def add(self, batch: Sightings | Labels, floor: float) -> None:
        """A row stamped before `floor` counts as having come at that time."""
        place, time = self._log.append(batch, floor)
        order = place + IS_LABEL * isinstance(batch, Labels)
        heapq.heappush(self._unread, _Unread(time, order, len(batch.ids), floor))

    def read(self, clock: float, rows: int) -> tuple[float, int]:
        """Move about `rows` due rows to the heap. Returns the time and order before which it lacks none."""
        while self._unread and self._unread[0].time < clock:
            batch = self._unread[0]
            if rows <= 0 or (self.size >= rows and self.heap[1].item()[:2] < batch[:2]):
                return batch.time, batch.order
            heapq.heappop(self._unread)
            if self.size + batch.rows >= len(self.heap):
                heap, self.heap = self.heap, np.zeros(2 * (self.size + batch.rows), _ITEM)
                self.heap[: len(heap)] = heap
            words = self._log.words(batch.order % IS_LABEL)
            _push_rows(self.heap, self.size, words, batch.order, batch.rows, batch.floor)
            self.size += batch.rows
            rows -= batch.rows
        return clock, -1

    def snapshot(self) -> ReorderBufferState:
        items, heap = np.zeros(self.size + 1, _STORED_ITEM), self.heap[1 : self.size + 1]
        items[1:] = heap[_STORED]
        reporters = np.trim_zeros(np.insert(heap["reporter"], 0, 0), "b")
        return ReorderBufferState(items.view(np.uint8), list(self._unread), reporters)


@inline
def precedes(item: Any, time: float, order: int) -> bool:
    return (item.time < time) | ((item.time == time) & (item.order < order))


@inline
def pop(heap: np.ndarray, size: int) -> None:
    """Move the first of `size` items to index 0."""
    heap[0] = heap[1]
    # The last item nearly always belongs at the bottom, so the hole goes all the way down first.
    hole = 1
    while 2 * hole < size:
        left, right = heap[np.uint64(2 * hole)], heap[np.uint64(2 * hole + 1)]
        child = 2 * hole + (precedes(right, left.time, left.order) & (2 * hole + 1 < size))
        heap[np.uint64(hole)] = heap[np.uint64(child)]
        hole = child
    last = heap[size]
    heap[_rise(heap, hole, last.time, last.order)] = last


@inline
def _rise(heap: np.ndarray, hole: int, time: float, order: int) -> int:
    """Move a hole up to where an item with this time and order belongs."""
    while hole > 1 and not precedes(heap[hole >> 1], time, order):
        heap[hole] = heap[hole >> 1]
        hole >>= 1
    return hole


@kernel
def _push_rows(heap: np.ndarray, size: int, words: np.ndarray, order: int, rows: int, floor: float) -> None:
    at = order & OFFSET_MASK
    for hole in range(size + 1, size + rows + 1):
        time = max(time_of_row(words, at), floor)
        item = heap[_rise(heap, hole, time, order)]
        item.time, item.order, item.original = time, order, NOWHERE
        after = read_row(words, at, item)
        order, at = order + after - at, after
