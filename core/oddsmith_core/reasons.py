"""Which features moved a score most. Their names come from the event in hand, never from the model."""

from collections import defaultdict
from typing import Any

import numpy as np

from oddsmith_core.keys import CROSS, VALUE_BITS, groups_of
from oddsmith_core.predictor import Predictor
from oddsmith_core.ragged import Ragged
from oddsmith_core.rules import ALONE
from oddsmith_core.signals import STEP, SURPRISE, statistics_of
from oddsmith_core.table import ABSENT

REASON = np.dtype([("effect", "<f8"), ("key", "<u8"), ("groups", "<i8", 2)])
"""An effect on the log-odds, of one key or, where that is 0, of up to two whole groups."""
_SPARE = 4
"""A number has several features, which are named as one. So more are kept than will be shown."""
_LONGEST_VALUE = 100


def strongest(
    predictor: Predictor, features: Ragged, signals: Ragged | None, choices: np.ndarray, count: int
) -> Ragged:
    """For each event, its largest effects on the chosen output, as `REASON`."""
    if not count:
        return no_reasons(len(features))
    model = predictor.model
    keys, values = predictor.rules.expand(features)
    rows, numbers = keys.holders, predictor.table.find(keys.values)
    weights = model.weights[choices[rows], numbers] * (numbers != ABSENT) * (values if len(values) else 1)
    found = np.zeros(len(rows), REASON)
    found["effect"] = weights * (1 if signals is None else model.blend.slope)
    found["key"], found["groups"] = keys.values, ALONE
    groups = groups_of(keys.values)
    found["effect"][groups == CROSS] = 0
    for rule in predictor.rules.rules:
        made = groups == rule.group
        found["key"][made], found["groups"][made] = 0, (rule.first, rule.second)
    if signals is not None and len(model.weights) == 1:
        counted, counted_rows = _of_counts(predictor, features, signals)
        found, rows = np.concatenate([found, counted]), np.concatenate([rows, counted_rows])
    order = np.lexsort((-np.abs(found["effect"]), rows))
    found, rows = found[order], rows[order]
    kept = (np.arange(len(rows)) - rows.searchsorted(rows) < _SPARE * count + 16) & (found["effect"] != 0)
    return Ragged.from_lengths(np.bincount(rows[kept], minlength=len(features)), found[kept])


def no_reasons(count: int) -> Ragged:
    return Ragged.blank(count, REASON)


def named(found: np.ndarray, described: dict[int, tuple[str, str]], count: int) -> list[dict[str, Any]]:
    """One event's reasons as a scored record has them. `described` is from `Reader.describe`."""
    texts: dict[int, list[tuple[str, str]]] = defaultdict(list)
    for key, description in described.items():
        texts[key >> VALUE_BITS].append(description)
    effects: dict[tuple[str, str], float] = defaultdict(float)
    for effect, key, groups in found.tolist():
        if key:
            effects[described[key]] += effect
        else:
            sides = [texts[group] for group in groups if group != ALONE]
            field = " & ".join(side[0][0] for side in sides)
            value = " & ".join(side[0][1] if len(side) == 1 else f"({len(side)} values)" for side in sides)
            effects[field, value] += effect
    ranked = sorted(effects.items(), key=lambda item: -abs(item[1]))[:count]
    return [
        {"field": field, "value": value[:_LONGEST_VALUE], "effect": round(effect, 4)}
        for (field, value), effect in ranked
    ]


def _of_counts(predictor: Predictor, features: Ragged, signals: Ragged) -> tuple[np.ndarray, np.ndarray]:
    """The effect of each group's live counts, and its row."""
    blend = predictor.model.blend
    of_groups = np.ones(len(signals.values), np.bool_)
    of_groups[signals.starts[:-1]] = False
    key_rows, groups = features.holders, groups_of(features.values)
    firsts = np.flatnonzero(np.diff(groups, prepend=-1) | np.diff(key_rows, prepend=-1))
    rows, found = key_rows[firsts], np.zeros(len(firsts), REASON)
    found["effect"] = blend.effects(features, signals, 1)[of_groups]
    found["groups"][:, 0], found["groups"][:, 1] = groups[firsts], ALONE

    # The surprise is put down to the group that departs most in its direction.
    words = statistics_of(signals) * STEP
    surprises = words[~of_groups, SURPRISE][rows] * blend.weights[1, SURPRISE]
    order = np.lexsort((-words[of_groups, 0] * surprises, rows))
    leaders = order[np.flatnonzero(np.diff(rows, prepend=-1))]
    found["effect"][leaders] += surprises[leaders]
    return found, rows
