"""Notices a field that events have stopped carrying, as when a producer renames it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from oddsmith_core.data.feature_keys import VALUE, field_group, groups_of
from oddsmith_core.features.derived.fields import source_field
from oddsmith_core.features.limits import NAMES
from oddsmith_core.kernels.ragged import Ragged

_SAMPLED_ROWS = 128
"""Of each batch."""
_USUAL_SHARE = 0.5
_OVERDUE = 100
"""Sampled events that should have had a field, after which it counts as missing."""
_REMEMBERED_SECONDS = 6 * 3600.0


@dataclass
class _Run:
    """The sampled events from `first` to before `stop`, of which `count` had a group of features."""

    first: int
    stop: int = 0
    count: int = 0
    time: float = 0.0

    @property
    def share(self) -> float:
        return self.count / (self.stop - self.first)

    def is_over(self, sampled: int) -> bool:
        return min(self.count, (sampled - self.stop) * self.share) >= _OVERDUE


class FieldPresence:
    def __init__(self, names: Mapping[int, str]) -> None:
        """`names` is `Reader.names`, which grows."""
        self._names = names
        self._runs: dict[int, _Run] = {}
        self._sampled = 0

    def add(self, features: Ragged, now: float) -> None:
        rows = features[np.arange(0, len(features), -(-len(features) // _SAMPLED_ROWS))]
        groups = groups_of(rows.values)
        firsts = np.diff(groups, prepend=-1) != 0
        firsts[rows.starts[:-1][rows.lengths > 0]] = True
        before, self._sampled = self._sampled, self._sampled + len(rows)
        for group, count in zip(
            *(each.tolist() for each in np.unique(groups[firsts], return_counts=True)), strict=True
        ):
            if group in self._names:
                if group not in self._runs or self._runs[group].is_over(before):
                    self._runs[group] = _Run(before)
                run = self._runs[group]
                run.stop, run.count, run.time = self._sampled, run.count + count, now

    def never_seen(self, fields: Sequence[str]) -> list[str]:
        """Those of these fields that no event has had a whole value of, once enough events have come."""
        unseen = [field for field in fields if field_group(field, VALUE) not in self._names]
        return unseen if self._sampled >= _OVERDUE and len(self._names) < NAMES else []

    def missing(self, now: float) -> list[dict[str, Any]]:
        """Fields that most events had and none has had lately, each with those that began as it ended."""
        runs: dict[str, list[_Run]] = {}
        for group, run in self._runs.items():
            runs.setdefault(source_field(self._names[group]), []).append(run)
        spans = {
            field: _Run(
                min(r.first for r in own),
                max(r.stop for r in own),
                max(r.count for r in own),
                max(r.time for r in own),
            )
            for field, own in runs.items()
        }
        usual = {field: span for field, span in spans.items() if span.share >= _USUAL_SHARE}
        return [
            {
                "field": field,
                "share": span.share,
                "seconds": now - span.time,
                "successors": [
                    other
                    for other, later in usual.items()
                    if later.stop > span.stop
                    and later.first > span.first
                    and abs(later.first - span.stop) <= 2 * _SAMPLED_ROWS
                ],
            }
            for field, span in usual.items()
            if span.is_over(self._sampled) and now - span.time < _REMEMBERED_SECONDS
        ]
