"""A user's matrix, laid out by feature for SCGIS: centred where that helps, with the intercept last."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from oddsmith_core.kernels.jit import kernel
from oddsmith_core.maxent.scgis import Matrix

_LARGEST_VALUE = 1e100
_FULL = 1 / np.e
"""A column that is fuller than this is centred. It is irrational, so that rounding never decides."""


@dataclass(frozen=True)
class CentredColumns:
    matrix: Matrix
    array: sparse.csc_array | np.ndarray
    """The same numbers, for products. They are dense, by column, if two in three are not zero."""
    centres: np.ndarray
    """What was subtracted from each of the user's columns."""
    fields: np.ndarray
    """The first column and the end of each run in which every example has exactly one 1."""

    @classmethod
    def of(cls, inputs: Any, weights: np.ndarray, intercept: bool) -> "CentredColumns":
        """`inputs` are float64, dense or sparse. With no intercept its column is empty."""
        count, width = inputs.shape
        if sparse.issparse(inputs):
            inputs = inputs.tocsc(copy=True)
            inputs.sum_duplicates()
            indices = inputs.indices.astype(np.int32, copy=False).view(np.uint32)
            given = inputs.indptr.astype(np.int64), indices, inputs.data
        else:
            every_row = np.tile(np.arange(count, dtype=np.uint32), width)
            given = np.arange(width + 1) * count, every_row, inputs.flatten("F")
        # A matrix of ones is swept much faster, which is worth more than centring.
        centred = intercept and not (given[2] == 1).all()
        centres = _centres(*given, weights / weights.sum()) if centred else np.zeros(width)
        starts, rows, values, peaks = _assemble(*given, centres, count, intercept)
        if peaks.max() > _LARGEST_VALUE:
            raise ValueError(f"Column {peaks.argmax()} of X reaches {peaks.max():.3g}. Scale it down.")
        pointers = starts.astype(np.int32) if len(rows) < 1 << 31 else starts
        array = sparse.csc_array((values, rows.view(np.int32), pointers), shape=(count, width + 1))
        if 3 * len(rows) >= 2 * count * (width + 1):
            array = array.toarray(order="F")
        matrix = Matrix(starts, rows, values[:0] if (values == 1).all() else values, peaks)
        return cls(
            matrix, array, centres, _fields(*given, count) if intercept else np.empty((0, 2), np.int64)
        )

    def recentre(self, weights: np.ndarray) -> None:
        """Make the changes that move no probability and lower the penalty, which sweeps find only slowly."""
        if len(weights) > 1:
            weights -= weights.mean(axis=0)
        _move_means(self.fields, self.centres, weights)


@kernel
def _centres(starts: np.ndarray, rows: np.ndarray, values: np.ndarray, shares: np.ndarray) -> np.ndarray:
    centres = np.zeros(len(starts) - 1)
    for column in range(len(centres)):
        filled = mean = 0.0
        for k in range(np.uint64(starts[column]), np.uint64(starts[column + 1])):
            filled += shares[rows[k]] * (values[k] != 0)
            mean += shares[rows[k]] * values[k]
        centres[column] = mean if filled > _FULL else 0.0
    return centres


@kernel
def _assemble(
    starts: np.ndarray, rows: np.ndarray, values: np.ndarray, centres: np.ndarray, count: int, intercept: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    capacity = len(rows) + count + (count - np.diff(starts))[centres != 0].sum()
    new_rows, new_values = np.empty(capacity, np.uint32), np.empty(capacity)
    new_starts, peaks = np.zeros(len(starts) + 1, np.int64), np.zeros(len(starts))
    at = 0
    for column, centre in enumerate(centres):
        first, last, peak = np.uint64(starts[column]), np.uint64(starts[column + 1]), abs(centre)
        if centre:
            full = new_values[at : at + count]
            new_rows[at : at + count], full[:] = np.arange(count), -centre
            for k in range(first, last):
                full[rows[k]] += values[k]
            at, peak = at + count, np.abs(full).max()
        else:
            for k in range(first, last):
                new_rows[np.uint64(at)], new_values[np.uint64(at)] = rows[k], values[k]
                at, peak = at + (values[k] != 0), max(peak, abs(values[k]))
        new_starts[column + 1], peaks[column] = at, peak
    if intercept:
        new_rows[at : at + count], new_values[at : at + count] = np.arange(count), 1.0
        at, peaks[-1] = at + count, 1.0
    new_starts[-1] = at
    return new_starts, new_rows[:at], new_values[:at], peaks


@kernel
def _fields(starts: np.ndarray, rows: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    found, runs = np.empty((len(starts), 2), np.int64), np.full(count, -1, np.int32)
    number = first = covered = 0
    for column in range(len(starts) - 1):
        span = range(np.uint64(starts[column]), np.uint64(starts[column + 1]))
        plain, clashes = True, False
        for k in span:
            if values[k] != 0:
                plain, clashes = values[k] == 1, clashes or runs[rows[k]] == first
                if not plain:
                    break
        if not plain:
            first, covered = column + 1, 0
            continue
        if clashes:
            first, covered = column, 0
        for k in span:
            if values[k] != 0:
                runs[rows[k]], covered = first, covered + 1
        if covered == count:
            found[number, 0], found[number, 1] = first, column + 1
            number, first, covered = number + 1, column + 1, 0
    return found[:number]


@kernel
def _move_means(fields: np.ndarray, centres: np.ndarray, weights: np.ndarray) -> None:
    """What a field's weights have in common goes to the intercept, which has no prior."""
    for own in weights:
        for first, end in fields:
            mean = own[first:end].mean()
            own[first:end] -= mean
            own[-1] += mean * (1 - centres[first:end].sum())
