"""Rows of feature keys, turned into one column for each field."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Literal

import numpy as np

from oddsmith_core.data.feature_keys import (
    CROSS,
    SIZE,
    VALUE,
    VALUE_BITS,
    VALUE_MASK,
    field_group,
    groups_of,
    kinds_of,
)
from oddsmith_core.features import marks
from oddsmith_core.features.derived.fields import source_field
from oddsmith_core.features.json_scanner import Scanner
from oddsmith_core.features.packed import Header
from oddsmith_core.kernels.ragged import Ragged

MISSING, UNIQUE, COMMONEST = range(3)
"""Codes: no value, a value that only one row has, and then the others by falling frequency."""

MOST_FIELDS = 250
MOST_LEVELS = 12
MOST_CLASSES = 32
_SCANNED_ROWS = 2000

ColumnKind = Literal["category", "number", "words", "label"]


@dataclass(frozen=True, eq=False)
class Column:
    name: str
    kind: ColumnKind
    codes: np.ndarray
    """One code a row. A row of words has that of the word which splits the rows most evenly."""
    numbers: np.ndarray | None = None
    """Of a number: anything in the same order, and NaN where there is none."""
    words: Ragged | None = None
    """Of a text or a list: the codes of all that each row holds."""

    @cached_property
    def values(self) -> int:
        """How many different values it has."""
        counts = np.bincount(self.codes if self.words is None else self.words.values, minlength=COMMONEST)
        return int(counts[UNIQUE] + np.count_nonzero(counts[COMMONEST:]))

    @cached_property
    def constant(self) -> bool:
        """Nothing tells its rows apart. That includes an id, whose values never repeat."""
        codes = self.codes[self.codes != MISSING] if self.kind == "label" else self.codes
        views = (
            codes,
            self.ranks if self.numbers is not None else codes,
            self.words.lengths if self.words else codes,
        )
        return not any(np.ptp(view) for view in views)

    @cached_property
    def ranks(self) -> np.ndarray:
        """Of a number: how many rows have a smaller one, and -1 where there is none."""
        assert self.numbers is not None
        return np.where(np.isnan(self.numbers), -1, np.sort(self.numbers).searchsorted(self.numbers))

    @cached_property
    def levels(self) -> np.ndarray:
        """What is predicted of it: a number's range, or one of the commonest values or "another"."""
        if self.kind == "label":
            commonest = np.argsort(-np.bincount(self.codes), kind="stable")
            levels = np.minimum(np.argsort(commonest), MOST_CLASSES)[self.codes]
        elif self.numbers is not None and self.values > MOST_LEVELS:
            known = ~np.isnan(self.numbers)
            edges = np.nanquantile(self.numbers, np.arange(1, 8) / 8, method="lower")
            # A value that fills a whole range, often 0, is set apart from both its neighbours.
            heavy = edges[1:][edges[1:] == edges[:-1]]
            ranges = np.searchsorted(edges, self.numbers) + np.searchsorted(heavy, self.numbers, "right")
            levels = np.where(known, ranges + 1, 0)
        else:
            levels = np.where(self.codes < COMMONEST + MOST_LEVELS, self.codes, UNIQUE)
        return (np.cumsum(np.bincount(levels) > 0) - 1)[levels]

    @cached_property
    def level_count(self) -> int:
        return int(self.levels.max()) + 1


@dataclass(frozen=True)
class Table:
    fields: tuple[Column, ...]
    label: Column | None
    typical: np.ndarray
    """The rows that are a fair sample. The others are there for their rare label."""
    weights: np.ndarray
    """How many rows of its class each row stands for."""
    rows: int
    """How many rows the sample was drawn from."""
    omitted: int = 0
    """Fields past `MOST_FIELDS`, the emptiest ones."""

    @property
    def columns(self) -> tuple[Column, ...]:
        return self.fields if self.label is None else (*self.fields, self.label)

    @cached_property
    def labelled(self) -> np.ndarray:
        return np.flatnonzero(self.label.codes if self.label else [])


def columns_of(features: Ragged, names: Mapping[int, str]) -> tuple[list[Column], int]:
    """The fullest fields, in the order of `names`, and how many others there are.

    Where there are too many, a field that only one row has is never kept: it could show nothing.
    """
    named, sources = {}, {}
    for group, name in names.items():
        source = source_field(name)
        sources[group >> 2] = group >> 2 if source == name else field_group(source, VALUE) >> 2
        named[sources[group >> 2]] = source
    # Very long names were cut short, and may have become alike.
    uses = Counter(named.values())
    named = {field: name if uses[name] == 1 else f"{name}#{field:06x}" for field, name in named.items()}
    places = {field: place for place, field in enumerate(named)}
    found = sorted(_by_field(features, sources), key=lambda each: -np.count_nonzero(np.diff(each[1])))
    kept = [each for each in found[:MOST_FIELDS] if len(found) <= MOST_FIELDS or each[1][0] < each[1][-1]]
    kept.sort(key=lambda each: places.get(each[0], len(places)))
    columns = [
        _column(named.get(field, f"#{field:06x}"), field, len(features), rows, keys)
        for field, rows, keys in kept
    ]
    return columns, len(found) - len(kept)


def with_exact_numbers(columns: Sequence[Column], records: Ragged, header: Header | None) -> list[Column]:
    """Put the rows' own numbers in the place of their sizes. With a `header`, `records` are packed rows."""
    names = [column.name for column in columns if column.kind == "number"]
    scanner, found = Scanner(names, only_marks=True), np.empty((len(names), len(records)))
    for first in range(0, len(records) if names else 0, _SCANNED_ROWS):
        scan = scanner.scan(records[first : first + _SCANNED_ROWS], header)
        found[:, first : first + _SCANNED_ROWS] = [marks.numbers(scan.text, each) for each in scan.marks]
    exact = dict(zip(names, found, strict=True))
    return [
        column
        if column.numbers is None or np.isnan(exact[column.name]).all()
        else replace(column, numbers=np.where(np.isnan(column.numbers), np.nan, exact[column.name]))
        for column in columns
    ]


def _by_field(features: Ragged, sources: Mapping[int, int]) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Each field, with the rising rows and the keys of its features and of those derived from it."""
    fields = (features.values >> np.uint64(VALUE_BITS + 2)).astype(np.uint32)
    if derived := sorted(field for field, source in sources.items() if field != source):
        moved = np.isin(fields, derived)
        fields[moved] = np.array([sources[field] for field in derived])[
            np.searchsorted(derived, fields[moved])
        ]
    # Two passes over 16 bits or fewer, for which NumPy's stable sort takes linear time.
    order = np.argsort(fields.astype(np.uint16), kind="stable")
    order = order[np.argsort((fields[order] >> 16).astype(np.uint8), kind="stable")]
    # A pair that the second stage has counted is no field.
    order = order[(kinds_of(features.values) != CROSS)[order]]
    fields, keys = fields[order], features.values[order]
    rows = np.repeat(np.arange(len(features), dtype=np.int32), features.lengths)[order]
    for start, end in pairwise(np.flatnonzero(np.diff(fields, prepend=-1, append=-1))):
        yield int(fields[start]), rows[start:end], keys[start:end]


def _column(name: str, field: int, length: int, rows: np.ndarray, keys: np.ndarray) -> Column:
    kinds, own = kinds_of(keys), groups_of(keys) >> 2 == field
    whole, sized = own & (kinds == VALUE), own & (kinds == SIZE)
    filled = np.count_nonzero(np.diff(rows)) + 1
    codes = np.zeros(length, np.int64)
    if np.diff(rows[whole]).all() and np.diff(rows[sized]).all():
        codes[rows[whole]] = code(keys[whole])
        if 2 * sized.sum() > filled:
            numbers = np.full(length, np.nan)
            numbers[rows[sized]] = keys[sized] & VALUE_MASK
            codes[rows[sized]] = np.maximum(codes[rows[sized]], UNIQUE)
            return Column(name, "number", codes, numbers=numbers)
        # "New York" is a category. A sentence or a URL that seldom comes twice is its words and parts.
        if (whole | sized).all() or np.count_nonzero(codes >= COMMONEST) > 0.8 * filled:
            codes[rows] = np.maximum(codes[rows], UNIQUE)
            return Column(name, "category", codes)
    words = Ragged.from_lengths(np.bincount(rows, minlength=length), code(keys))
    unevenness = np.abs(np.bincount(words.values, minlength=COMMONEST) - length / 2)
    unevenness[UNIQUE] = length
    ranked = np.argsort(unevenness, kind="stable")
    with_words = np.flatnonzero(words.lengths)
    codes[with_words] = ranked[
        np.minimum.reduceat(np.argsort(ranked)[words.values], words.starts[with_words])
    ]
    return Column(name, "words", codes, words=words)


def code(values: np.ndarray) -> np.ndarray:
    """The codes of values of which none is missing."""
    _, which, counts = np.unique(values, return_inverse=True, return_counts=True)
    ranks = np.argsort(np.argsort(-counts, kind="stable"))
    return np.where(counts > 1, COMMONEST + ranks, UNIQUE)[which]
