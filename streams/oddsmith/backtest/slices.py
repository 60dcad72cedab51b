"""Slices by name. They are tallied under hashes, and one row of each gives the text back."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from oddsmith.files import Source
from oddsmith_core.data.feature_keys import SIZE, VALUE, VALUE_BITS, WORD, without_digits
from oddsmith_core.features.reader import Reader
from oddsmith_core.judging.comparison import SliceDifference
from oddsmith_core.judging.slices import Slice, figures_of

_KINDS = {VALUE: "value", SIZE: "size", WORD: "word"}


def named(slices: Sequence[Slice | SliceDifference], source: Source, reader: Reader) -> list[dict[str, Any]]:
    """Ready for JSON."""
    described: dict[int, tuple[str, str]] = {}
    for record in _records_at(source, np.unique([each.example for each in slices])):
        described |= reader.describe(record)
    return [name_of(each.key, described) | figures_of(each) for each in slices]


def name_of(key: int, described: Mapping[int, tuple[str, str]]) -> dict[str, Any]:
    """`described` is from `Reader.describe`."""
    steps = without_digits(np.fromiter(described, np.uint64)).tolist()
    (field, value), kind = [*described.values()][steps.index(key)], key >> VALUE_BITS & 3
    return {"field": field, "value": _roughly(value) if kind == SIZE else value, "kind": _KINDS[kind]}


def _roughly(number: str) -> str:
    try:
        return f"about {float(f'{float(number):.3g}'):.12g}"
    except ValueError:
        return f"about {number}"


def _records_at(source: Source, places: np.ndarray) -> list[bytes]:
    """`places` rise, in time order."""
    records: list[bytes] = []
    first = 0
    for rows in source:
        if len(records) == len(places):
            break
        inside = places[len(records) : places.searchsorted(first + len(rows))]
        records += rows.events[inside - first].to_bytes()
        first += len(rows)
    return records
