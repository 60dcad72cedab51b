"""A first-in, first-out queue in which the latest entry with an id can be found, at 40 bytes an entry.

Entries lie in a ring. Those whose ids share a bucket are chained through `next`. A link is an index plus one.
"""

import zlib
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import cramjam
import numpy as np

from oddsmith_core.kernels.jit import inline, kernel
from oddsmith_core.kernels.lanes import prefetch
from oddsmith_core.kernels.mixing import mix

ENTRY = np.dtype(
    [
        ("id", "<u8"),
        ("time", "<f8"),
        ("place", "<i8"),
        ("next", "<u4"),
        ("delay", "<f4"),  # how long after `time` its label was counted
        ("label", "<i2"),
        ("flags", "u1"),
        ("revision", "u1"),  # of its next example; 0 while the trainer holds none
    ]
)
UNLINKED = 1
"""The flag of an entry that can no longer be found by its id. The other bits are the caller's."""
NOWHERE = -1
HEAD, COUNT = 0, 1
_PAGE = 1 << 16
_AHEAD = 8
_TILE = 256
Codec = Literal["zlib", "zstd"]
CODEC: Codec = "zstd"
"""What `pack` uses."""


class IdQueue(NamedTuple):
    entries: np.ndarray
    buckets: np.ndarray
    extent: np.ndarray
    """The index of the oldest entry, and how many there are."""
    reporters: np.ndarray
    """Of each entry's label. It is empty until `with_reporters`, which must come before any is set."""


def new_queue(capacity: int) -> IdQueue:
    return IdQueue(
        np.empty(capacity, ENTRY),
        np.zeros(capacity, np.uint32),
        np.zeros(2, np.int64),
        np.zeros(0, np.uint64),
    )


def with_capacity(queue: IdQueue, more: int, limit: int, bounded: bool = False) -> IdQueue:
    """The queue, or a larger copy that can take `more`. If `bounded`, it will not grow past `limit` + 1."""
    count = int(queue.extent[COUNT])
    needed = min(count + more, max(count, limit) + 1) if bounded else count + more
    if needed <= len(queue.entries):
        return queue
    # Sizes are halvings of the largest, so that growing never takes more memory than a full queue does.
    capacity = limit + 1 if needed <= limit + 1 else needed + needed // 2
    while capacity // 2 >= max(needed, 1024):
        capacity //= 2
    larger = new_queue(capacity)
    for page in pages(queue):
        extend(larger, page)
    return with_reporters(larger, reporters_of(queue)) if len(queue.reporters) else larger


def reporters_of(queue: IdQueue) -> np.ndarray:
    """Two rows: how far behind the oldest each entry with a reporter is, and that reporter."""
    indices = np.flatnonzero(queue.reporters)
    behind = (indices - queue.extent[HEAD]) % len(queue.entries)
    return np.stack([behind.astype(np.uint64), queue.reporters[indices]])


def with_reporters(queue: IdQueue, found: np.ndarray) -> IdQueue:
    """The queue with a column for reporters, and with those that `reporters_of` has `found`."""
    reporters = np.zeros(len(queue.entries), np.uint64)
    reporters[(found[0].astype(np.int64) + queue.extent[HEAD]) % len(reporters)] = found[1]
    return queue._replace(reporters=reporters)


def pages(queue: IdQueue) -> Iterator[np.ndarray]:
    """Views of the entries, oldest first."""
    return (queue.entries[span] for span in spans(queue))


def spans(queue: IdQueue) -> Iterator[slice]:
    """Where in the ring each page lies."""
    (head, count), capacity = queue.extent, len(queue.entries)
    for start, stop in ((head, min(head + count, capacity)), (0, head + count - capacity)):
        for first in range(start, stop, _PAGE):
            yield slice(first, min(first + _PAGE, stop))


def pack(page: np.ndarray, names: Sequence[str]) -> bytes:
    """Some fields of a page. The same byte of every entry is stored together, which compresses well."""
    planes = _planes(page.view(np.uint8).reshape(len(page), -1), np.array(_bytes_of(names)))
    return bytes(cramjam.zstd.compress(planes.ravel().data, level=1))


def unpack(packed: bytes, names: Sequence[str], codec: Codec) -> np.ndarray:
    columns = _bytes_of(names)
    plain = zlib.decompress(packed) if codec == "zlib" else bytes(cramjam.zstd.decompress(packed))
    planes = np.frombuffer(plain, np.uint8).reshape(len(columns), -1)
    page = np.zeros(planes.shape[1], ENTRY)
    page.view(np.uint8).reshape(len(page), -1).T[columns] = planes
    return page


def _bytes_of(names: Sequence[str]) -> list[int]:
    fields: Any = ENTRY.fields
    return [fields[name][1] + byte for name in names for byte in range(ENTRY[name].itemsize)]


@kernel
def _planes(entries: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """`entries.T[columns]`, in tiles that stay in the cache."""
    planes = np.empty((len(columns), len(entries)), np.uint8)
    for first in range(0, len(entries), _TILE):
        for row, column in enumerate(columns):
            source, target = entries[first : first + _TILE, column], planes[row, first : first + _TILE]
            for i in range(len(target)):
                target[i] = source[i]
    return planes


@inline
def _bucket(queue: IdQueue, identity: np.uint64) -> np.uint64:
    return (mix(identity) >> np.uint64(32)) * np.uint64(len(queue.buckets)) >> np.uint64(32)


@inline
def nth(queue: IdQueue, n: int) -> Any:
    """The entry that is `n` behind the oldest."""
    return queue.entries[index_of(queue, n)]


@inline
def reporter_at(queue: IdQueue, index: int) -> np.uint64:
    return np.uint64(queue.reporters[index]) if len(queue.reporters) else np.uint64(0)


@inline
def set_reporter(queue: IdQueue, index: int, reporter: np.uint64) -> None:
    if len(queue.reporters):
        queue.reporters[index] = reporter


@inline
def index_of(queue: IdQueue, n: int) -> int:
    index = queue.extent[HEAD] + n
    return index if index < len(queue.entries) else index - len(queue.entries)


@inline
def prefetch_bucket(queue: IdQueue, identity: np.uint64) -> None:
    prefetch(queue.buckets, np.int64(_bucket(queue, identity)))


@inline
def prefetch_entry(queue: IdQueue, identity: np.uint64) -> None:
    """Ask for the first entry that `find` would look at. Best called some time after `prefetch_bucket`."""
    prefetch(queue.entries, np.int64(queue.buckets[_bucket(queue, identity)]) - 1)


@inline
def find(queue: IdQueue, identity: np.uint64) -> int:
    """The index of the linked entry with this id, or `NOWHERE`."""
    index = np.int64(queue.buckets[_bucket(queue, identity)]) - 1
    while index != NOWHERE and queue.entries[index].id != identity:
        index = np.int64(queue.entries[index].next) - 1
    return index  # type: ignore[return-value]


@inline
def unlink(queue: IdQueue, index: int) -> None:
    entry = queue.entries[index]
    entry.flags |= UNLINKED
    bucket = _bucket(queue, entry.id)
    link = queue.buckets[bucket]
    if link == index + 1:
        queue.buckets[bucket] = entry.next
    else:
        while queue.entries[link - 1].next != index + 1:
            link = queue.entries[link - 1].next
        queue.entries[link - 1].next = entry.next


@inline
def append(queue: IdQueue, identity: np.uint64, flags: int) -> Any:
    """A new last entry, for the caller to fill in. The queue must not be full nor have this id linked."""
    index = index_of(queue, queue.extent[COUNT])
    queue.extent[COUNT] += 1
    entry = queue.entries[index]
    entry.id, entry.flags = identity, flags
    if not flags & UNLINKED:
        bucket = _bucket(queue, identity)
        entry.next = queue.buckets[bucket]
        queue.buckets[bucket] = index + 1
    return entry


@inline
def remove_oldest(queue: IdQueue) -> None:
    if not nth(queue, 0).flags & UNLINKED:
        unlink(queue, queue.extent[HEAD])
    set_reporter(queue, queue.extent[HEAD], np.uint64(0))
    queue.extent[HEAD] = index_of(queue, 1)
    queue.extent[COUNT] -= 1


@kernel
def extend(queue: IdQueue, page: np.ndarray) -> None:
    for i, old in enumerate(page):
        prefetch_bucket(queue, page[min(i + _AHEAD, len(page) - 1)].id)
        new = append(queue, old.id, old.flags)
        new.time, new.place, new.delay = old.time, old.place, old.delay
        new.label, new.revision = old.label, old.revision
