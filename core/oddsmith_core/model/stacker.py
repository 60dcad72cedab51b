"""The second stage as it serves: the first stage's log-odds, a curve of each count feature, and trees."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import mmh3
import numpy as np

from oddsmith_core.data.groups import MOST_SLOTS, slot_table, to_the_front
from oddsmith_core.features.pairs import Pairs
from oddsmith_core.kernels.jit import kernel
from oddsmith_core.kernels.ragged import Ragged
from oddsmith_core.model.forest import Forest
from oddsmith_core.model.stage import EFFECT, Prediction, scaled
from oddsmith_core.sketch.count_features import STATISTICS, read_count_features, statistics_by_group

_BINS = np.arange(-128, 128)
_BATCHES_PER_SURVEY = 8


@dataclass(frozen=True)
class Stacker:
    unit: float
    """An ordinary event's weight."""
    slope: float = 1.0
    intercept: float = 0.0
    groups: tuple[int, ...] = ()
    """Those whose count features it reads."""
    knots: np.ndarray = field(default_factory=lambda: np.zeros((1, STATISTICS, 1)))
    """For all traffic and then for each group: where each statistic's curve bends. It is flat beyond them."""
    heights: np.ndarray = field(default_factory=lambda: np.zeros((1, STATISTICS, 1)))
    forest: Forest = field(default_factory=Forest)
    pairs: Pairs = field(default_factory=Pairs)
    logged: tuple[int, ...] | None = None
    """The groups whose count features are logged for a later model to learn from, or None for all.

    A few batches, the *surveys*, log all in any case, so that a fit can tell when another group matters.
    """

    def __post_init__(self) -> None:
        vectors = 1 + len(self.groups)
        if self.knots.shape != self.heights.shape or self.knots.shape[:-1] != (vectors, STATISTICS):
            raise ValueError("its second stage's curves do not fit their groups")
        if self.logged is not None and not {*self.groups} <= {*self.logged[:MOST_SLOTS]}:
            raise ValueError("its second stage reads count features that it does not log")
        if not self.forest.reads(vectors):
            raise ValueError("its trees do not fit their inputs")

    @cached_property
    def serves(self) -> bool:
        """Whether it changes any score.

        If not, it only logs count features, for a later model to learn from.
        """
        return bool(self.heights.any() or len(self.forest.steps))

    def apply(self, prediction: Prediction) -> Prediction:
        features, count_features, times = prediction.features, prediction.count_features, prediction.times
        if live := prediction.live:
            features = counted = self.pairs.added_to(features)
            if self.logged is not None and mmh3.hash(float(live.now).hex()) % _BATCHES_PER_SURVEY:
                features, counted = to_the_front(features, self._logged_slots)
            count_features = read_count_features(
                live.counts, counted, live.now, self.unit, times, live.sightings
            )
        scores = self.scores(prediction.scores, features, count_features, times)
        return replace(prediction, features=features, count_features=count_features, scores=scores)

    def scores(
        self, log_odds: np.ndarray, features: Ragged, count_features: Ragged, times: np.ndarray
    ) -> np.ndarray:
        """Rows without count features keep their log-odds."""
        if not self.serves:
            return log_odds
        _, scores, matrix = self._curves(log_odds, features, count_features, times)
        if matrix is not None:
            scores += self.forest.scores(matrix)
        return np.where(count_features.lengths[:, None] > 0, scores[:, None], log_odds)

    def effects(self, prediction: Prediction, outputs: np.ndarray, earlier: np.ndarray) -> np.ndarray:
        count_features, informed = prediction.count_features, prediction.count_features.lengths > 0
        terms = self.terms(prediction.scores, prediction.features, count_features, prediction.times)[:, 1:]
        rows, columns = np.nonzero(terms * informed[:, None])
        own = np.zeros(len(rows), EFFECT)
        own["row"], own["effect"], own["groups"] = rows, terms[rows, columns], self.sources[columns]
        return np.concatenate([scaled(earlier, np.where(informed, self.slope, 1)), own])

    def terms(
        self, log_odds: np.ndarray, features: Ragged, count_features: Ragged, times: np.ndarray
    ) -> np.ndarray:
        """What is added to each score: first what no field accounts for, then for each of `sources`."""
        curves, _, matrix = self._curves(log_odds, features, count_features, times)
        if matrix is None:
            return curves
        terms = self.forest.terms(matrix, curves.shape[1])
        terms[:, : curves.shape[1]] += curves
        return terms

    def _curves(
        self, log_odds: np.ndarray, features: Ragged, count_features: Ragged, times: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        """What each vector's curves add, the scores with them, and the trees' inputs if there are trees."""
        statistics = statistics_by_group(features, count_features, self._slots, len(self.groups))
        curves = _look_up(statistics, self._tables)
        scores = self.slope * log_odds[:, 0] + self.intercept + curves.sum(axis=1)
        if not len(self.forest.steps):
            return curves, scores, None
        return curves, scores, self.forest.inputs.matrix(statistics, log_odds[:, 0], scores, features, times)

    @cached_property
    def sources(self) -> np.ndarray:
        """For each term but the first, the event's two groups that it comes from. The second may be -1."""
        groups = *self.groups, *self.forest.inputs.sources
        return np.array([self.pairs.sides.get(group, (group, -1)) for group in groups], np.int64).reshape(
            -1, 2
        )

    @cached_property
    def _slots(self) -> np.ndarray:
        return slot_table(self.groups)

    @cached_property
    def _logged_slots(self) -> np.ndarray:
        return slot_table((self.logged or ())[:MOST_SLOTS])

    @cached_property
    def _tables(self) -> np.ndarray:
        curves = zip(*(each.reshape(-1, each.shape[-1]) for each in (self.knots, self.heights)), strict=True)
        tables = np.array([np.interp(_BINS, knots, heights) for knots, heights in curves], np.float32)
        return tables.reshape(-1, STATISTICS, len(_BINS))


@kernel
def _look_up(statistics: np.ndarray, tables: np.ndarray) -> np.ndarray:
    terms = np.empty(statistics.shape[:2], np.float32)
    for row in range(len(statistics)):
        for vector in range(len(tables)):
            total = np.float32(0)
            for s in range(STATISTICS):
                total += tables[vector, s, np.uint8(statistics[row, vector, s] + 128)]
            terms[row, vector] = total
    return terms
