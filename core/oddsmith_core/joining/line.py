"""A first-in, first-out line in which the latest entry with an id can be found, at 40 bytes an entry.

Entries lie in a ring. Those whose ids share a bucket are chained through `next`. A link is an index plus one.
"""

import zlib
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import cramjam
import numpy as np

from oddsmith_core.jit import inline, kernel
from oddsmith_core.keys import mix
from oddsmith_core.lanes import prefetch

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
"""The flag of an entry that can no longer be found by its id. The other bits are the user's."""
NOWHERE = -1
HEAD, COUNT = 0, 1
_PAGE = 1 << 16
_AHEAD = 8
_TILE = 256
Codec = Literal["zlib", "zstd"]
CODEC: Codec = "zstd"
"""What `pack` uses."""


class Line(NamedTuple):
    entries: np.ndarray
    buckets: np.ndarray
    extent: np.ndarray
    """The index of the oldest entry, and how many there are."""


def new_line(room: int) -> Line:
    return Line(np.empty(room, ENTRY), np.zeros(room, np.uint32), np.zeros(2, np.int64))


def with_room(line: Line, more: int, limit: int, bounded: bool = False) -> Line:
    """The line, or a larger copy that can take `more`. If `bounded`, it will not grow past `limit` + 1."""
    count = int(line.extent[COUNT])
    needed = min(count + more, max(count, limit) + 1) if bounded else count + more
    if needed <= len(line.entries):
        return line
    # Sizes are halvings of the largest, so that growing never takes more memory than a full line does.
    room = limit + 1 if needed <= limit + 1 else needed + needed // 2
    while room // 2 >= max(needed, 1024):
        room //= 2
    larger = new_line(room)
    for page in pages(line):
        extend(larger, page)
    return larger


def pages(line: Line) -> Iterator[np.ndarray]:
    """Views of the entries, oldest first."""
    head, count = line.extent
    for part in (line.entries[head : head + count], line.entries[: max(head + count - len(line.entries), 0)]):
        for first in range(0, len(part), _PAGE):
            yield part[first : first + _PAGE]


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
def _bucket(line: Line, identity: np.uint64) -> np.uint64:
    return (mix(identity) >> np.uint64(32)) * np.uint64(len(line.buckets)) >> np.uint64(32)


@inline
def nth(line: Line, n: int) -> Any:
    """The entry that is `n` behind the oldest."""
    return line.entries[_index(line, n)]


@inline
def _index(line: Line, n: int) -> int:
    index = line.extent[HEAD] + n
    return index if index < len(line.entries) else index - len(line.entries)


@inline
def warm(line: Line, identity: np.uint64) -> None:
    prefetch(line.buckets, np.int64(_bucket(line, identity)))


@inline
def warm_chain(line: Line, identity: np.uint64) -> None:
    """Ask for the first entry that `find` would look at. Best called some time after `warm`."""
    prefetch(line.entries, np.int64(line.buckets[_bucket(line, identity)]) - 1)


@inline
def find(line: Line, identity: np.uint64) -> int:
    """The index of the linked entry with this id, or `NOWHERE`."""
    index = np.int64(line.buckets[_bucket(line, identity)]) - 1
    while index != NOWHERE and line.entries[index].id != identity:
        index = np.int64(line.entries[index].next) - 1
    return index  # type: ignore[return-value]


@inline
def unlink(line: Line, index: int) -> None:
    entry = line.entries[index]
    entry.flags |= UNLINKED
    bucket = _bucket(line, entry.id)
    link = line.buckets[bucket]
    if link == index + 1:
        line.buckets[bucket] = entry.next
    else:
        while line.entries[link - 1].next != index + 1:
            link = line.entries[link - 1].next
        line.entries[link - 1].next = entry.next


@inline
def append(line: Line, identity: np.uint64, flags: int) -> Any:
    """A new last entry, for the caller to fill in. There must be room, and no linked entry with this id."""
    index = _index(line, line.extent[COUNT])
    line.extent[COUNT] += 1
    entry = line.entries[index]
    entry.id, entry.flags = identity, flags
    if not flags & UNLINKED:
        bucket = _bucket(line, identity)
        entry.next = line.buckets[bucket]
        line.buckets[bucket] = index + 1
    return entry


@inline
def remove_oldest(line: Line) -> None:
    if not nth(line, 0).flags & UNLINKED:
        unlink(line, line.extent[HEAD])
    line.extent[HEAD] = _index(line, 1)
    line.extent[COUNT] -= 1


@kernel
def extend(line: Line, page: np.ndarray) -> None:
    for i, old in enumerate(page):
        warm(line, page[min(i + _AHEAD, len(page) - 1)].id)
        new = append(line, old.id, old.flags)
        new.time, new.place, new.delay = old.time, old.place, old.delay
        new.label, new.revision = old.label, old.revision
