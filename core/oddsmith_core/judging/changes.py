"""Why scores moved from one model to another.

Weights cannot be compared as they are: the same effect may sit in a value in one model, and in a cross or the
intercept in the next. So both score the same events, first as they are and then with one field made the same
in all. What that takes away from the difference between the models is that field's part in it.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from oddsmith_core.data.feature_keys import groups_of
from oddsmith_core.features.derived.fields import source_field
from oddsmith_core.features.rows import side_by_side
from oddsmith_core.judging.key_sums import KeySums
from oddsmith_core.judging.selection import in_groups
from oddsmith_core.kernels.ragged import Ragged

_MOST_FIELDS = 250
_VALUES_A_FIELD = 5


@dataclass(frozen=True)
class ValueChange:
    key: int
    example: int
    """An event that has it."""
    share: float
    """Of the events."""
    change: float
    """In log-odds, against the median event."""
    output: int
    """The class that changed most, where there are more than two."""


@dataclass(frozen=True)
class FieldChanges:
    fields: dict[str, float]
    """The root mean square of each field's change in log-odds, the largest first."""
    values: list[ValueChange]
    """Those that account for most of that first."""


def changes(
    shift: Callable[[Ragged], np.ndarray], features: Ragged, names: Mapping[int, str]
) -> FieldChanges:
    """`shift` gives the second model's log-odds less the first's, in the shape (events, outputs)."""
    whole, groups = shift(features), groups_of(features.values)
    members: dict[str, list[int]] = defaultdict(list)
    distinct, counts = np.unique(groups, return_counts=True)
    for group in distinct[np.argsort(-counts, kind="stable")].tolist():
        if group in names:
            members[source_field(names[group])].append(group)

    fields, values = {}, []
    for field in list(members)[:_MOST_FIELDS]:
        own = in_groups(features, members[field])
        same = own[np.full(len(own), np.argmax(own.lengths > 0))]
        moved = whole - shift(side_by_side(in_groups(features, members[field], invert=True), same))
        moved -= np.median(moved, axis=0)
        fields[field] = float(np.sqrt(np.square(moved).mean()))
        values += _values(own, moved)
    values.sort(key=lambda each: -each.share * each.change**2)
    return FieldChanges(dict(sorted(fields.items(), key=lambda item: -item[1])), values)


def _values(own: Ragged, moved: np.ndarray) -> list[ValueChange]:
    sums = KeySums(1 + moved.shape[1], len(own.values))
    sums.add(own, np.column_stack([np.ones(len(own)), moved]), np.arange(len(own)))
    kept = sums.distinct(sums.sums[0] > 0)
    counts, means = sums.sums[0, kept], sums.sums[1:, kept] / sums.sums[0, kept]
    outputs = np.abs(means).argmax(axis=0)
    largest = means[outputs, np.arange(len(kept))]
    order = np.argsort(-counts * largest**2, kind="stable")[:_VALUES_A_FIELD]
    columns = sums.keys[kept], sums.examples[kept], counts / len(own), largest, outputs
    return [*map(ValueChange, *(column[order].tolist() for column in columns))]
