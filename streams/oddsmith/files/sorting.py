"""A stable sort of more rows than fit in memory.

Rows go to a temporary file in sorted *runs*, each cut into blocks. To read them back, blocks are loaded in
the order of their first rows: whatever lies before the first row of the next block is then complete. So
memory holds about one block of each run, and rows that came in order are never moved.
"""

import pickle
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from oddsmith.errors import UserError
from oddsmith_core.batches import Batch
from oddsmith_core.kernels.ragged import Ragged

B = TypeVar("B", bound=Batch)


class _Block(NamedTuple):
    key: float
    tiebreak: int
    offset: int
    size: int


class Sorter(Generic[B]):
    """`order` gives a batch's keys, and numbers that break ties between them."""

    def __init__(
        self, kind: type[B], order: Callable[[B], tuple[np.ndarray, np.ndarray]], run_bytes: int = 128 << 20
    ) -> None:
        self._kind, self._order, self._run_bytes = kind, order, run_bytes
        # It has no name, so nothing else can write what is unpickled from it.
        self._file = tempfile.TemporaryFile(prefix="oddsmith-")  # noqa: SIM115
        self._blocks: list[_Block] = []
        self._run: list[B] = []
        self._run_size = 0
        self._last = (-np.inf, -1)

    def close(self) -> None:
        with suppress(OSError):  # After a full disk, closing would try the same write again.
            self._file.close()

    def add(self, batch: B) -> None:
        if not len(batch):
            return
        keys, ties = self._order(batch)
        if (keys[0], ties[0]) >= self._last and _is_sorted(keys, ties):
            self._last = keys[-1], ties[-1]
            self._write(batch, self._run_bytes // 32)
            return
        self._run.append(batch)
        self._run_size += _size(batch)
        if self._run_size >= self._run_bytes:
            self._end_run()

    def __iter__(self) -> Iterator[B]:
        self._end_run()
        blocks = sorted(self._blocks)
        held: list[B] = []
        fresh, enough = 0, self._run_bytes // 128
        for index, block in enumerate(blocks, 1):
            self._file.seek(block.offset)
            held.append(pickle.load(self._file))
            fresh += block.size
            if fresh < enough and index < len(blocks):
                continue
            rows = self._sorted(held)
            complete = len(rows)
            if index < len(blocks):
                (keys, ties), following = self._order(rows), blocks[index]
                before = (keys < following.key) | (keys == following.key) & (ties < following.tiebreak)
                complete = int(np.count_nonzero(before))
            held = [rows[complete:]] if complete < len(rows) else []
            # Loading as much again as is held keeps the work of sorting it anew in proportion.
            fresh, enough = 0, max(self._run_bytes // 128, sum(map(_size, held)))
            yield from _pieces(rows[:complete], self._run_bytes // 16)

    def _sorted(self, batches: list[B]) -> B:
        rows = self._kind.concatenate(batches)
        keys, ties = self._order(rows)
        return rows if _is_sorted(keys, ties) else rows[np.lexsort((ties, keys))]

    def _end_run(self) -> None:
        if self._run:
            run, self._run, self._run_size = self._sorted(self._run), [], 0
            self._write(run, self._run_bytes // 512)

    def _write(self, rows: B, block_bytes: int) -> None:
        try:
            for piece in _pieces(rows, block_bytes):
                (keys, ties), offset = self._order(piece), self._file.tell()
                pickle.dump(piece, self._file, protocol=5)  # This one writes arrays from where they lie.
                self._blocks.append(_Block(keys[0], ties[0], offset, self._file.tell() - offset))
            self._file.flush()
        except OSError as error:
            raise UserError(
                f"Cannot keep a working copy of the rows in {tempfile.gettempdir()}: {error.strerror}. "
                "Free some space, or set TMPDIR to another folder."
            ) from None


def _is_sorted(keys: np.ndarray, ties: np.ndarray) -> bool:
    return bool(((keys[:-1] < keys[1:]) | (keys[:-1] == keys[1:]) & (ties[:-1] <= ties[1:])).all())


def _size(batch: Batch) -> int:
    return sum((each.values if isinstance(each, Ragged) else each).nbytes for each in vars(batch).values())


def _pieces(rows: B, size: int) -> Iterator[B]:
    """Equal slices, of about `size` bytes at most."""
    step = -(-len(rows) // (1 + _size(rows) // size))
    for first in range(0, len(rows), max(1, step)):
        yield rows[first : first + step]
