"""The first stage as it serves: a maximum-entropy model's sum of weights."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from oddsmith_core.data.feature_keys import CROSS, SIZE, groups_of
from oddsmith_core.data.groups import GroupReader
from oddsmith_core.data.logits import against_the_rest
from oddsmith_core.features.expansion import Expansion, SplinePart
from oddsmith_core.features.splines import TERM_VALUES, TERMS
from oddsmith_core.kernels.hash_table import ABSENT, KeyTable
from oddsmith_core.kernels.ragged import Ragged
from oddsmith_core.maxent.design_matrix import numbered, products
from oddsmith_core.model.stage import EFFECT, Prediction


@dataclass(frozen=True)
class AverageEffects:
    """For the fields that all of training had: what stands in for one that an event lacks."""

    groups: tuple[int, ...] = ()
    effects: np.ndarray = field(default_factory=lambda: np.empty(0, np.float32))

    def __post_init__(self) -> None:
        if self.effects.shape != (len(self.groups),):
            raise ValueError("its average effects do not fit their fields")

    @cached_property
    def _reader(self) -> GroupReader:
        return GroupReader(self.groups)

    def of(self, features: Ragged) -> np.ndarray | np.float32:
        return self.effects @ (self._reader.columns(features) == 0) if self.groups else np.float32(0)


@dataclass(frozen=True)
class Variances:
    """Of the weights' posteriors, and of the prior of a value that a group has not had before."""

    known: np.ndarray
    groups: np.ndarray
    """Rising."""
    unknown: np.ndarray

    def __post_init__(self) -> None:
        if self.groups.shape != self.unknown.shape or not len(self.groups):
            raise ValueError("its variances do not fit their groups")


@dataclass(frozen=True, eq=False)
class FirstStage:
    expansion: Expansion
    table: KeyTable
    weights: np.ndarray
    """Of the shape (outputs, keys), or in training with a further axis of lanes."""
    averages: AverageEffects = field(default_factory=AverageEffects)

    def sums(self, features: Ragged, times: np.ndarray) -> np.ndarray:
        """Of the shape (outputs, events), and lanes if the weights have them."""
        parts = (numbered(part, self.table.find) for part in self.expansion.parts(features, times))
        sums = products(parts, len(features), self.weights)
        sums.swapaxes(1, -1)[:] += self.averages.of(features)
        return sums

    def apply(self, prediction: Prediction) -> Prediction:
        log_odds = against_the_rest(self.sums(prediction.features, prediction.times).T) + prediction.scores
        return replace(prediction, scores=log_odds, log_odds=log_odds)

    def effects(self, prediction: Prediction, outputs: np.ndarray, earlier: np.ndarray) -> np.ndarray:
        found = [earlier]
        for rows, keys, numbers, values in self.entries(prediction.features, prediction.times):
            own, groups = np.zeros(len(rows), EFFECT), groups_of(keys)
            own["row"], own["effect"] = (
                rows,
                self.weights[outputs[rows], numbers] * values * (numbers != ABSENT),
            )
            own["key"] = np.where(np.isin(groups & 3, (SIZE, CROSS)), 0, keys)
            own["groups"] = self.sources_of(groups)
            found.append(own[groups != CROSS])
        return np.concatenate(found)

    def deviations(self, features: Ragged, times: np.ndarray, variances: Variances) -> np.ndarray:
        """The standard deviation of each event's log-odds, as if its weights were independent."""
        sums = np.zeros(len(features))
        for rows, keys, numbers, values in self.entries(features, times):
            places = variances.groups.searchsorted(groups_of(keys)).clip(0, len(variances.groups) - 1)
            unknown = variances.unknown[places] * (variances.groups[places] == groups_of(keys))
            own = np.where(numbers == ABSENT, unknown, variances.known[numbers])
            sums += np.bincount(rows, own * values**2, len(features))
        return np.sqrt(sums)

    def entries(self, features: Ragged, times: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
        """In parts: each feature's row, key, number in the table, and value."""
        for part in self.expansion.parts(features, times):
            if isinstance(part, SplinePart):
                rows, fields, terms = np.nonzero(TERM_VALUES[part.codes])
                codes = part.codes[rows, fields]
                keys, values = part.keys[fields, TERMS[codes, terms]], TERM_VALUES[codes, terms]
            else:
                rows, keys = part.keys.row_indices, part.keys.values
                values = part.values if len(part.values) else np.ones(len(keys), np.float32)
            yield part.first + rows, keys, self.table.find(keys), values

    def sources_of(self, groups: np.ndarray) -> np.ndarray:
        """For each group, the two of the event's own that it comes from. The second may be -1."""
        distinct, places = np.unique(groups, return_inverse=True)
        pairs = [(*self.expansion.sources.get(group, (group,)), -1)[:2] for group in distinct.tolist()]
        return np.array(pairs, np.int64).reshape(-1, 2)[places]
