"""Live calibration by the values of the fields in `--slices`.

A joiner sees only hashes, so scorers publish the text of those values in the catalog.
"""

import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from oddsmith.service.watch.quality import Outcomes
from oddsmith_core.batches import Events
from oddsmith_core.data.evidence import keys_of
from oddsmith_core.data.feature_keys import VALUE, VALUE_BITS, field_group
from oddsmith_core.features.reader import Reader
from oddsmith_core.judging.selection import in_groups
from oddsmith_core.judging.slices import Slices, figures_of, stretch_for
from oddsmith_core.kernels.ragged import Ragged

HALF_LIFE_SECONDS = 3600.0
SHOWN = 20
_DECAY_SECONDS = 10.0
_NAMED_VALUES = 2000
"""Of one field. Past it, the one that was named first is forgotten until it comes again."""
_NAMES_A_SECOND, _NAMES_AT_ONCE = 10, 500
_LONGEST_VALUE = 200


class LiveSlices:
    def __init__(self, fields: Sequence[str], kept_negatives: float, now: float) -> None:
        self._fields = {field_group(field, VALUE): field for field in fields}
        # It is asked all day long, so a false alarm must be far rarer than in a backtest.
        self._slices = Slices(tolerance=0.1, false_alarm=0.001, capacity=1 << 15)
        self._kept_negatives, self._decayed_at = kept_negatives, now
        self._stretches = 0.0

    def add(self, outcomes: Outcomes, now: float) -> None:
        self._decay(now)
        keys = keys_of(outcomes.evidence)
        places, stretch = np.arange(len(keys)), stretch_for(self._slices.rows * self._kept_negatives)
        stretches = np.floor(self._stretches + places / stretch)
        self._stretches += len(keys) / stretch
        self._slices.add(
            in_groups(keys, self._fields),
            *(outcomes.claimed, outcomes.true, outcomes.weights, places, stretches),
            sampling_weights=outcomes.sampling_weights,
            kept_negatives=self._kept_negatives,
        )

    def ranked(self, texts: Mapping[int, str], now: float) -> list[dict[str, Any]]:
        """The furthest off, ready for JSON. `texts` is `Catalog.values`."""
        self._decay(now)
        return [
            {
                "field": self._fields[each.key >> VALUE_BITS],
                "value": texts.get(each.key, f"#{each.key:016x}"),
                **figures_of(each),
            }
            for each in self._slices.ranked(SHOWN)[0]
        ]

    def _decay(self, now: float) -> None:
        if now - self._decayed_at >= _DECAY_SECONDS:
            self._slices.decay(0.5 ** ((now - self._decayed_at) / HALF_LIFE_SECONDS))
            self._decayed_at = now


class ValueNamer:
    """Finds the text of watched values at a bounded pace, the commonest of a batch first."""

    def __init__(self, fields: Sequence[str], reader: Reader) -> None:
        self._groups, self._reader = [field_group(field, VALUE) for field in fields], reader
        self._allowance, self._asked_at = float(_NAMES_AT_ONCE), time.monotonic()

    def changes(self, events: Events, records: Ragged, known: Mapping[int, str]) -> dict[int, str | None]:
        """What to write in the catalog, whose `values` are `known`. None forgets a value."""
        now = time.monotonic()
        self._allowance = min(self._allowance + (now - self._asked_at) * _NAMES_A_SECOND, _NAMES_AT_ONCE)
        self._asked_at = now
        watched = in_groups(events.features, self._groups)
        keys, firsts, counts = np.unique(watched.values, return_index=True, return_counts=True)
        order = np.argsort(-counts, kind="stable")
        pairs = zip(
            keys[order].tolist(), events.indices[watched.row_indices[firsts[order]]].tolist(), strict=True
        )
        new = [(key, row) for key, row in pairs if key not in known][: int(self._allowance)]
        self._allowance -= len(new)
        changes: dict[int, str | None] = {
            key: _short(self._reader.describe(records.row(row).tobytes())[key][1], key) for key, row in new
        }
        for group in {key >> VALUE_BITS for key in changes}:
            named = [key for key in (*known, *changes) if key >> VALUE_BITS == group]
            changes |= dict.fromkeys(named[:-_NAMED_VALUES])
        return changes


def _short(text: str, key: int) -> str:
    """Two long values must not become one label of a metric."""
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}…#{key:016x}"
