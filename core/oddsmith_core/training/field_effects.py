"""What each field adds to held-out scores: how much it matters, and what stands in when it is missing."""

from typing import Any

import numpy as np

from oddsmith_core.calibration.level import matching_shift
from oddsmith_core.data.feature_keys import CROSS, groups_of
from oddsmith_core.data.groups import GroupReader
from oddsmith_core.data.logits import against_the_rest, sigmoid, targets
from oddsmith_core.features.expansion import CYCLES
from oddsmith_core.importance.ablation import figures_of
from oddsmith_core.kernels.hash_table import ABSENT, KeyTable
from oddsmith_core.model.first_stage import AverageEffects, FirstStage
from oddsmith_core.model.stacker import Stacker
from oddsmith_core.training.window import WindowRows

_MOST_ROWS, _LEAST_KEYS, _MOST_CELLS = 20_000, 50_000, 4_000_000
_ALWAYS = 0.995
_MOST_AVERAGES, _LEAST_AVERAGE = 256, 0.005


def field_effects(
    rows: WindowRows,
    weights: np.ndarray,
    lane_models: FirstStage,
    stacker: Stacker | None,
    random: np.random.Generator,
) -> tuple[AverageEffects, dict[str, Any]]:
    """The average effects, and a verdict's figures of importance.

    `lane_models` are those of a sweep of `rows`.
    """
    outputs = len(lane_models.weights)
    wanted = min(rows.affordable(max(_LEAST_KEYS, len(rows.keys.values) // 10) // outputs) + 100, _MOST_ROWS)
    # The rarer a class, the larger the share of it that is taken.
    labels = rows.labels.clip(0)
    chances = np.minimum(wanted / max(outputs, 2) / np.bincount(labels)[labels], 1) * (weights > 0)
    chosen = np.flatnonzero(random.random(len(rows)) < chances)
    if not len(chosen):
        return AverageEffects(), {"groups": [], "crosses": []}
    sample, weights = rows[chosen], weights[chosen] / chances[chosen]

    owners, keys, numbers, values = map(
        np.concatenate, zip(*lane_models.entries(sample.keys, sample.times), strict=True)
    )
    amounts = lane_models.weights[:, numbers, 1 + sample.folds[owners]] * values * (numbers != ABSENT)
    table = KeyTable()
    columns = table.add(groups_of(keys).view(np.uint64))
    sizes = np.bincount(columns, np.square(amounts).sum(axis=0)) * (table.keys != CROSS)
    kept = np.argsort(-sizes, kind="stable")[
        : min(np.count_nonzero(sizes), _MOST_CELLS // (outputs * len(sample)))
    ]
    places = np.full(len(table), len(kept))
    places[kept] = np.arange(len(kept))
    cells, width = owners * (len(kept) + 1) + places[columns], len(kept) + 1
    effects = np.stack([np.bincount(cells, each, len(sample) * width).reshape(-1, width) for each in amounts])
    log_odds, effects = against_the_rest(effects.sum(axis=2).T), effects[..., :-1]
    sources = lane_models.sources_of(table.keys[kept].view(np.int64))
    averages = (
        _averages(sample, weights, log_odds[:, 0], effects[0], sources) if outputs == 1 else AverageEffects()
    )

    if stacker and stacker.serves:
        inputs = log_odds, sample.keys, sample.count_features, sample.times
        added = stacker.terms(*inputs)[:, 1:] * (sample.count_features.lengths > 0)[:, None]
        log_odds = stacker.scores(*inputs)
        effects = np.concatenate([stacker.slope * effects, added[None]], axis=2)
        sources = np.concatenate([sources, stacker.sources])
    terms = [tuple(pair[: 1 + (pair[1] >= 0)]) for pair in sources.tolist()]
    return averages, figures_of(
        terms, effects, sigmoid(log_odds).T, targets(sample.labels, outputs).T, weights
    )


def _averages(
    sample: WindowRows, weights: np.ndarray, log_odds: np.ndarray, effects: np.ndarray, sources: np.ndarray
) -> AverageEffects:
    """For each field, the one number in place of its effects that keeps the mean probability as it is."""
    groups, counts = np.unique(groups_of(sample.keys.values), return_counts=True)
    fields = set((sources >> 2).ravel().tolist()) - {cycle.group >> 2 for cycle in CYCLES}
    common = [group for group in groups[counts >= _ALWAYS * len(sample)].tolist() if group >> 2 in fields]
    common = common[:_MOST_AVERAGES]
    always = (GroupReader(common).columns(sample.keys) != 0).mean(axis=1) >= _ALWAYS
    found, positives = {}, float(weights @ sigmoid(log_odds))
    for field, group in {group >> 2: group for group in np.compress(always, common).tolist()}.items():
        without = log_odds - effects @ (sources >> 2 == field).any(axis=1)
        if abs(shift := matching_shift(without, weights, positives)) > _LEAST_AVERAGE:
            found[group] = shift
    return AverageEffects(tuple(found), np.array([*found.values()], np.float32))
