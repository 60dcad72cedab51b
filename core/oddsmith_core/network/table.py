"""Rows of feature keys, turned into one column for each field."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, Literal

import numpy as np
import orjson

from oddsmith_core.keys import SIZE, VALUE, VALUE_BITS, VALUE_MASK, kinds_of
from oddsmith_core.ragged import Ragged

MISSING, UNIQUE, COMMONEST = range(3)
"""Codes: no value, a value that only one row has, and then the others by falling frequency."""

MOST_FIELDS = 250
MOST_LEVELS = 12
MOST_CLASSES = 32

Kind = Literal["category", "number", "words", "label"]


@dataclass(frozen=True, eq=False)
class Column:
    name: str
    kind: Kind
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

    def rows_for(self, *columns: Column) -> np.ndarray:
        """The rows on which to judge these. Rows kept for their label would tie its causes to each other."""
        return self.labelled if self.label in columns else self.typical


def columns_of(features: Ragged, names: Mapping[int, str]) -> tuple[list[Column], int]:
    """The fullest fields, in the order of `names`, and how many others there are.

    Where there are too many, a field that only one row has is never kept: it could show nothing.
    """
    named = {group >> 2: name for group, name in names.items()}
    # Very long names were cut short, and may have become alike.
    uses = Counter(named.values())
    named = {field: name if uses[name] == 1 else f"{name}#{field:06x}" for field, name in named.items()}
    places = {field: place for place, field in enumerate(named)}
    found = sorted(_by_field(features), key=lambda each: -np.count_nonzero(np.diff(each[1])))
    kept = [each for each in found[:MOST_FIELDS] if len(found) <= MOST_FIELDS or each[1][0] < each[1][-1]]
    kept.sort(key=lambda each: places.get(each[0], len(places)))
    columns = [
        _column(named.get(field, f"#{field:06x}"), len(features), rows, keys) for field, rows, keys in kept
    ]
    return columns, len(found) - len(kept)


def with_exact_numbers(columns: Sequence[Column], records: Ragged) -> list[Column]:
    """Put the numbers of the rows' JSON in the place of their sizes."""
    exact = {column.name: np.full(len(records), np.nan) for column in columns if column.kind == "number"}

    def read(value: Any, name: str, row: int) -> None:
        if isinstance(value, dict):
            for key, inner in value.items():
                if (inside := f"{name}.{key}" if name else key) in exact or type(inner) in (dict, list):
                    read(inner, inside, row)
        elif isinstance(value, list):
            for inner in value:
                read(inner, name, row)
        elif name in exact and value is not None:
            try:  # noqa: SIM105
                exact[name][row] = float(value)
            except ValueError:
                pass

    for row, record in enumerate(records.to_bytes() if exact else ()):
        # The reader takes a little more than orjson does, such as 1e999. That row goes without numbers.
        with suppress(orjson.JSONDecodeError):
            read(orjson.loads(record), "", row)
    return [
        column
        if column.numbers is None or np.isnan(exact[column.name]).all()
        else replace(column, numbers=np.where(np.isnan(column.numbers), np.nan, exact[column.name]))
        for column in columns
    ]


def _by_field(features: Ragged) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Each field, with the rising rows and the keys of its features."""
    fields = (features.values >> np.uint64(VALUE_BITS + 2)).astype(np.uint32)
    # Two passes over 16 bits or fewer, for which NumPy's stable sort takes linear time.
    order = np.argsort(fields.astype(np.uint16), kind="stable")
    order = order[np.argsort((fields[order] >> 16).astype(np.uint8), kind="stable")]
    fields, keys = fields[order], features.values[order]
    rows = np.repeat(np.arange(len(features), dtype=np.int32), features.lengths)[order]
    for start, end in pairwise(np.flatnonzero(np.diff(fields, prepend=-1, append=-1))):
        yield int(fields[start]), rows[start:end], keys[start:end]


def _column(name: str, length: int, rows: np.ndarray, keys: np.ndarray) -> Column:
    kinds = kinds_of(keys)
    whole, sized = kinds == VALUE, kinds == SIZE
    filled = np.count_nonzero(np.diff(rows)) + 1
    codes = np.zeros(length, np.int64)
    if np.diff(rows[whole]).all() and np.diff(rows[sized]).all():
        codes[rows[whole]] = code(keys[whole])
        if 2 * sized.sum() > filled:
            numbers = np.full(length, np.nan)
            numbers[rows[sized]] = keys[sized] & VALUE_MASK
            codes[rows[sized]] = np.maximum(codes[rows[sized]], UNIQUE)
            return Column(name, "number", codes, numbers=numbers)
        # "New York" is a category, and a sentence that seldom comes twice is its words.
        if (whole | sized).all() or np.count_nonzero(codes >= COMMONEST) > 0.8 * filled:
            codes[rows] = np.maximum(codes[rows], UNIQUE)
            return Column(name, "category", codes)
    words = Ragged.from_lengths(np.bincount(rows, minlength=length), code(keys))
    unevenness = np.abs(np.bincount(words.values, minlength=COMMONEST) - length / 2)
    unevenness[UNIQUE] = length
    ranked = np.argsort(unevenness, kind="stable")
    holders = np.flatnonzero(words.lengths)
    codes[holders] = ranked[np.minimum.reduceat(np.argsort(ranked)[words.values], words.starts[holders])]
    return Column(name, "words", codes, words=words)


def code(values: np.ndarray) -> np.ndarray:
    """The codes of values of which none is missing."""
    _, which, counts = np.unique(values, return_inverse=True, return_counts=True)
    ranks = np.argsort(np.argsort(-counts, kind="stable"))
    return np.where(counts > 1, COMMONEST + ranks, UNIQUE)[which]
