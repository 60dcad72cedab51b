"""`CountSketch`: approximate counts of any number of keys, in fixed memory."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from oddsmith_core import wire
from oddsmith_core.kernels.bytes import helper
from oddsmith_core.kernels.jit import kernel
from oddsmith_core.kernels.lanes import prefetch
from oddsmith_core.kernels.mixing import mix
from oddsmith_core.library.hashing import hashes
from oddsmith_core.sketch.count_min import (
    HALF_MOST,
    SHARED,
    conservative_update,
    place_of,
    read_counter,
    smallest,
    write_counter,
)

Keys = Iterable[str | bytes | int]
RULES = ("minimum", "all", "mean", "median", "single")
_MINIMUM, _ALL, _MEAN, _MEDIAN, _SINGLE = range(len(RULES))
_WHOLE = int | np.integer
_Rows = tuple[int, ...]
"""As long as the sketch is deep. Kernels are compiled for that length, which unrolls their loops."""
_DEEPEST = 32
_WIDEST = 1 << 32
_AHEAD = 8
_CACHED_BYTES = 1 << 20
"""A sketch this small stays in the cache, where fetching ahead only costs."""


@dataclass(frozen=True)
class SavedSketch:
    update: str
    seed: int
    total: float
    cells: np.ndarray
    halved: bool = False
    """Each cell holds two counters: see `count_min.SHARED`."""


class CountSketch:
    """A count-min sketch of strings, bytes or whole numbers. `7`, `"7"` and `b"7"` are one key.

    A key has one cell in each of `depth` rows. `update` says what adding does to them:

    - `minimum` raises each to the smallest plus the amount. It never undercounts, and errs least.
    - `all` adds to each. It never undercounts, and the order of the keys does not matter.
    - `mean`, `median` and `single` set each to their mean, their median or the first, plus the amount.

    Cells take four bytes while every amount is whole and the total is under 2**32. After that, neighbours
    pair up into cells of eight bytes, so `width` halves and the memory stays the same. Under
    `minimum`, a cell of four bytes counts two halves of its keys apart while their counts are small.

    >>> sketch = CountSketch(size_bytes=1 << 20, update="minimum")
    >>> sketch.add(["a", "b", "a"])
    >>> sketch.estimate(["a", "c"])
    array([2., 0.])
    >>> sketch.merge(CountSketch.from_bytes(sketch.to_bytes()))
    >>> sketch.decay(0.25)
    >>> sketch.estimate(["a", "b"]), sketch.total
    (array([1. , 0.5]), 1.5)
    """

    _halved = False
    """The default is for sketches that were pickled without it."""

    def __init__(
        self, size_bytes: int = 1 << 20, update: str = "minimum", *, depth: int = 3, seed: int = 0
    ) -> None:
        if update not in RULES:
            raise ValueError(f"update is {update!r}. Choose one of {', '.join(RULES)}.")
        _check_whole("depth", depth, 1, _DEEPEST)
        _check_whole("size_bytes", size_bytes, 8 * depth, 4 * depth * _WIDEST)
        _check_whole("seed", seed, 0, (1 << 32) - 1)
        self.update, self.seed = update, int(seed)
        self.total = 0.0
        """The sum of all amounts, decayed."""
        self._cells: np.ndarray = np.zeros((depth, size_bytes // (8 * depth) * 2, 1), np.uint32)
        self._halved = update == "minimum"
        if update == "mean" or (update == "median" and depth % 2 == 0):
            self._cells = _paired(self._cells)

    @property
    def depth(self) -> int:
        return self._cells.shape[0]

    @property
    def width(self) -> int:
        return self._cells.shape[1]

    @property
    def size_bytes(self) -> int:
        return self._cells.nbytes

    def add(self, keys: Keys, amounts: ArrayLike | None = None) -> None:
        """Count each key by its amount, or all by the same. If anything is refused, nothing is counted.

        With no amounts, a mapping such as a `Counter` gives its own, and any other key counts once.
        """
        if amounts is None:
            amounts = list(keys.values()) if isinstance(keys, Mapping) else 1.0
        keys = _listed(keys)
        given, added, whole = _checked(amounts, len(keys))
        if not math.isfinite(self.total + added):
            raise ValueError(
                f"Amounts run from {np.min(given)} to {np.max(given)}. Give finite ones, from 0."
            )
        hashed = hashes(keys, self.seed)
        self._widen_for(self.total + added, whole)
        _add(*self._layout(), hashed, given)

    def estimate(self, keys: Keys) -> np.ndarray:
        """Each key's count, as float64."""
        return _estimate(*self._layout(), hashes(_listed(keys), self.seed))

    def error_bound(self, confidence: float = 0.95) -> float:
        """With this chance, a key's estimate is no more than so much above its count. It is never below.

        A row's excess is `total / width` on average, and Markov's inequality does the rest. `mean` and
        `median` can err either way by any amount, so their bound is infinite.
        """
        if not 0 < confidence < 1:
            raise ValueError(f"confidence is {confidence}. Give a share between 0 and 1, such as 0.95.")
        if self.update in ("mean", "median"):
            return math.inf
        rows = 1 if self.update == "single" else self.depth
        return self.total / self.width * (1 - confidence) ** (-1 / rows)

    def merge(self, other: "CountSketch") -> None:
        """Add another sketch's counts to this one's. The error bound then holds for the joint total."""
        for name in ("seed", "update", "depth", "size_bytes"):
            if getattr(self, name) != getattr(other, name):
                raise ValueError(
                    f"A sketch with {name}={getattr(other, name)!r} cannot be merged into one with "
                    f"{name}={getattr(self, name)!r}. Create both with the same arguments."
                )
        self._widen_for(self.total + other.total, whole=other._cells.dtype == np.uint32)
        if self._halved and other._halved:
            self._cells = _joined(np.add(_halves(self._cells), _halves(other._cells)))
        else:
            self._cells, self._halved = self._plain(), False
            self._cells += other._plain() if other.width == self.width else _paired(other._plain())

    def decay(self, factor: float) -> None:
        """Multiply every count by a factor from 0 to 1, such as `0.5 ** (elapsed / half_life)`."""
        if not 0 <= factor <= 1:
            raise ValueError(f"The factor is {factor}. Give one from 0 to 1.")
        if factor < 1:
            self._widen_for(self.total * factor, whole=False)
            self._cells *= factor

    def to_bytes(self) -> bytes:
        """The whole sketch, with a format version and a checksum."""
        return wire.encode(SavedSketch(self.update, self.seed, self.total, self._cells, self._halved))

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Load what `to_bytes` gave. It runs no code from `data`, and damage raises a ValueError."""
        saved = wire.decode(data, SavedSketch)
        cells = saved.cells
        if cells.shape[2:] != (1,) or cells.dtype not in (
            np.uint32,
            np.uint32 if saved.halved else np.float64,
        ):
            raise wire.WireError(f"No sketch has {cells.dtype} cells of the shape {cells.shape}.")
        loaded = cls(cells.nbytes, saved.update, depth=len(cells), seed=saved.seed)
        loaded.total, loaded._cells, loaded._halved = saved.total, cells, saved.halved
        return loaded

    def __repr__(self) -> str:
        return f"CountSketch({self.size_bytes}, {self.update!r}, depth={self.depth}, seed={self.seed})"

    def _widen_for(self, total: float, whole: bool) -> None:
        """Take on a new total. No cell exceeds the total, so it tells when four bytes may be too few."""
        if not (whole and total < -SHARED):
            self._cells, self._halved = self._plain(), False
            if self._cells.dtype == np.uint32 and not (whole and total < 1 << 32):
                self._cells = _paired(self._cells)
        self.total = total

    def _plain(self) -> np.ndarray:
        return np.maximum(*_halves(self._cells)) if self._halved else self._cells

    def _layout(self) -> tuple[int, np.ndarray, _Rows, int]:
        """For the kernels: the rule, the flat cells, the rows, and how many counters a row has."""
        cells = self._cells.ravel().view(np.int32) if self._halved else self._cells.ravel()
        return RULES.index(self.update), cells, (0,) * self.depth, self.width << self._halved


def _halves(cells: np.ndarray) -> list[np.ndarray]:
    return [np.where(cells >= -SHARED, cells ^ -SHARED, cells >> shift & HALF_MOST) for shift in (0, 16)]


def _joined(halves: np.ndarray) -> np.ndarray:
    larger = halves.max(axis=0)
    return np.where(larger > HALF_MOST, larger | -SHARED, halves[0] | halves[1] << 16)


def _paired(cells: np.ndarray) -> np.ndarray:
    """At half the width a key's place is half its old one, and the larger neighbour covers both."""
    return np.maximum(cells[:, 0::2], cells[:, 1::2], dtype=np.float64)


def _listed(keys: Keys) -> list[Any]:
    if isinstance(keys, list):
        return keys
    if isinstance(keys, str | bytes):
        raise TypeError(f"{keys!r:.60} is one key, where a list of keys belongs. Put it in brackets.")
    return keys.tolist() if isinstance(keys, np.ndarray) else list(keys)


def _checked(amounts: ArrayLike, count: int) -> tuple[np.ndarray | tuple[float], float, bool]:
    """The amounts for a kernel, their sum over `count` keys (NaN if any is below 0), and if all are whole."""
    if isinstance(amounts, float):
        return (amounts,), amounts * count if amounts >= 0 else math.nan, amounts.is_integer()
    given = np.asarray(amounts, np.float64)
    if not given.ndim:
        return _checked(float(given), count)
    if given.shape != (count,):
        raise ValueError(f"{count} keys have amounts of the shape {given.shape}. Give one, or one each.")
    given = np.ascontiguousarray(given)
    return given, float(given.sum()) if (given >= 0).all() else math.nan, bool((given == given.round()).all())


def _check_whole(name: str, value: Any, least: int, most: int) -> None:
    if not (isinstance(value, _WHOLE) and least <= value <= most):
        raise ValueError(f"{name} is {value!r}. Give a whole number from {least:,} to {most:,}.")


@helper
def _locate(cells: np.ndarray, width: int, keys: np.ndarray, i: int, places: np.ndarray) -> None:
    """Set `places` for the `i`-th key. Meanwhile the cells of a later one are fetched."""
    if cells.size * cells.itemsize > _CACHED_BYTES:
        later, row_cells = mix(keys[min(i + _AHEAD, len(keys) - 1)]), len(cells) // len(places)
        for row in range(len(places)):
            prefetch(cells, row * row_cells + np.int64(place_of(later, row, row_cells)))
    bits = mix(keys[i])
    for row in range(len(places)):
        places[row] = row * width + np.int64(place_of(bits, row, width))


@helper
def _count(rule: int, cells: np.ndarray, places: np.ndarray, ordered: np.ndarray) -> float:
    """The smallest, the mean, the median or the first of a key's counters. `ordered` is to sort them in."""
    if rule not in (_MEAN, _MEDIAN):
        return smallest(cells, places[:1] if rule == _SINGLE else places, 0, 0)
    depth, total = len(places), 0.0
    for row in range(depth):
        count = read_counter(cells, places[row], 0)
        total += count
        for earlier in range(row):
            ordered[earlier], count = min(ordered[earlier], count), max(ordered[earlier], count)
        ordered[row] = count
    return total / depth if rule == _MEAN else (ordered[(depth - 1) // 2] + ordered[depth // 2]) / 2


@kernel
def _estimate(rule: int, cells: np.ndarray, rows: _Rows, width: int, keys: np.ndarray) -> np.ndarray:
    places, ordered, found = np.empty(len(rows), np.int64), np.empty(len(rows)), np.empty(len(keys))
    for i in range(len(keys)):
        _locate(cells, width, keys, i, places)
        found[i] = _count(rule, cells, places, ordered)
    return found


@kernel
def _add(
    rule: int,
    cells: np.ndarray,
    rows: _Rows,
    width: int,
    keys: np.ndarray,
    amounts: np.ndarray | tuple[float],
) -> None:
    """Count each key by its amount, or all by the only one."""
    places, ordered = np.empty(len(rows), np.int64), np.empty(len(rows))
    for i in range(len(keys)):
        _locate(cells, width, keys, i, places)
        amount = cells.dtype.type(amounts[min(i, len(amounts) - 1)])
        if rule == _MINIMUM:
            conservative_update(cells, places, 0, amount)
            continue
        shared = _count(rule, cells, places, ordered)
        for row in range(len(rows)):
            before = read_counter(cells, places[row], 0) if rule == _ALL else shared
            write_counter(cells, places[row], before + amount)
