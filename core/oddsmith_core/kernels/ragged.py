"""Rows of different lengths in one flat array."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numpy.typing import DTypeLike

from oddsmith_core.kernels.bytes import address
from oddsmith_core.kernels.jit import intrinsic, kernel


@dataclass(frozen=True)
class Ragged:
    """Row `i` is `values[starts[i]:starts[i + 1]]`. `starts` is int64, begins at 0 and ends at the end."""

    starts: np.ndarray
    values: np.ndarray

    @classmethod
    def from_lengths(cls, lengths: np.ndarray, values: np.ndarray) -> "Ragged":
        starts = np.zeros(len(lengths) + 1, np.int64)
        np.cumsum(lengths, out=starts[1:])
        return cls(starts, values)

    @classmethod
    def blank(cls, rows: int, dtype: DTypeLike) -> "Ragged":
        """So many rows, with nothing in them."""
        return cls(np.zeros(rows + 1, np.int64), np.zeros(0, dtype))

    @classmethod
    def from_bytes(cls, rows: Sequence[bytes]) -> "Ragged":
        lengths = np.fromiter(map(len, rows), np.int64, len(rows))
        # A bytearray keeps the array writable: kernels would be compiled again for a read-only one.
        return cls.from_lengths(lengths, np.frombuffer(bytearray().join(rows), np.uint8))

    @classmethod
    def concatenate(cls, parts: Sequence["Ragged"]) -> "Ragged":
        if len(parts) == 1:
            return parts[0]
        lengths = np.concatenate([part.lengths for part in parts])
        return cls.from_lengths(lengths, np.concatenate([part.values for part in parts]))

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, rows: slice | np.ndarray) -> "Ragged":
        """The rows of a slice (a view), of a mask or of an array of indices."""
        if isinstance(rows, slice):
            first, last, _ = rows.indices(len(self))
            starts = self.starts[first : max(first, last) + 1]
            return Ragged(starts - starts[0], self.values[starts[0] : starts[-1]])
        indices = np.flatnonzero(rows) if rows.dtype == np.bool_ else rows.astype(np.int64, copy=False)
        return Ragged(*_take(self.starts, np.ascontiguousarray(self.values), indices))

    @property
    def lengths(self) -> np.ndarray:
        return self.starts[1:] - self.starts[:-1]

    @property
    def row_indices(self) -> np.ndarray:
        """The row of each value."""
        return np.repeat(np.arange(len(self)), self.lengths)

    def row(self, index: int) -> np.ndarray:
        return self.values[self.starts[index] : self.starts[index + 1]]

    def to_bytes(self) -> list[bytes]:
        """The rows of a uint8 array."""
        flat = self.values.tobytes()
        return [flat[start:end] for start, end in pairwise(self.starts.tolist())]


@intrinsic
def copy_run(_: Any, source: Any, start: Any, target: Any, at: Any, count: Any) -> Any:
    """For kernels: `target[at : at + count] = source[start : start + count]`, by `memcpy`."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        given, taken = (
            address(context, builder, kind, arguments[i], arguments[i + 1], arguments[4])
            for i, kind in ((0, source), (2, target))
        )
        count, pointer = arguments[4], ir.IntType(8).as_pointer()
        size = builder.mul(count, count.type(context.get_abi_sizeof(context.get_data_type(source.dtype))))
        memcpy = builder.module.declare_intrinsic("llvm.memcpy", [pointer, pointer, count.type])
        builder.call(
            memcpy, [*(builder.bitcast(each, pointer) for each in (taken, given)), size, ir.IntType(1)(0)]
        )

    fits = source.dtype == target.dtype and source.layout == target.layout == "C"
    return (types.void(source, types.intp, target, types.intp, types.intp), build) if fits else None


@kernel
def _take(starts: np.ndarray, values: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    new_starts = np.zeros(len(rows) + 1, np.int64)
    for i, row in enumerate(rows):
        new_starts[i + 1] = new_starts[i] + starts[row + 1] - starts[row]
    taken = np.empty(new_starts[-1], values.dtype)
    for i, row in enumerate(rows):
        copy_run(values, starts[row], taken, new_starts[i], new_starts[i + 1] - new_starts[i])
    return new_starts, taken
