"""Which features moved a score most. Their names come from the event in hand, never from the model."""

from collections import defaultdict
from typing import Any

import numpy as np

from oddsmith_core.data.feature_keys import VALUE_BITS
from oddsmith_core.features.expansion import CYCLES
from oddsmith_core.kernels.ragged import Ragged
from oddsmith_core.model.stage import EFFECT

_SPARE = 8
"""A number has several features, which are named as one. So more are kept than will be shown."""
_LONGEST_VALUE = 100


def strongest(effects: np.ndarray, events: int, count: int) -> Ragged:
    """For each event, enough of its largest `EFFECT`s to name `count` reasons."""
    effects = effects[np.lexsort((-np.abs(effects["effect"]), effects["row"]))]
    rows = effects["row"]
    kept = (np.arange(len(rows)) - rows.searchsorted(rows) < _SPARE * count + 32) & (effects["effect"] != 0)
    return Ragged.from_lengths(np.bincount(rows[kept], minlength=events), effects[kept])


def no_reasons(count: int) -> Ragged:
    return Ragged.blank(count, EFFECT)


def named(
    effects: np.ndarray, described: dict[int, tuple[str, str]], time: float, count: int
) -> list[dict[str, Any]]:
    """One event's reasons as a scored record has them. `described` is from `Reader.describe`."""
    for cycle in CYCLES:
        key = int(cycle.keys(np.array([time]))[0])
        described = described | {key: (cycle.name, cycle.values[key - (cycle.group << VALUE_BITS)])}
    texts: dict[int, list[tuple[str, str]]] = defaultdict(list)
    for key, description in described.items():
        texts[key >> VALUE_BITS].append(description)
    sums: dict[tuple[str, str], float] = defaultdict(float)
    keyed = effects["key"] != 0
    for key, effect in zip(effects["key"][keyed].tolist(), effects["effect"][keyed].tolist(), strict=True):
        sums[described[key]] += effect
    for _, effect, _, groups in effects[~keyed].tolist():
        if all(sides := [texts[group] for group in groups if group >= 0]):
            field = " & ".join(side[0][0] for side in sides)
            value = " & ".join(side[0][1] if len(side) == 1 else f"({len(side)} values)" for side in sides)
            sums[field, value] += effect
    names, totals = list(sums), np.fromiter(sums.values(), np.float64, len(sums))
    ranked = (-np.abs(totals)).argsort(kind="stable")[:count]
    return [
        {"field": names[at][0], "value": names[at][1][:_LONGEST_VALUE], "effect": effect}
        for at, effect in zip(ranked.tolist(), totals[ranked].round(4).tolist(), strict=True)
    ]
