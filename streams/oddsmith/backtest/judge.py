"""The measure: every row is scored before it is learned from, and those of a period are judged."""

from dataclasses import dataclass, replace

import numpy as np

from oddsmith.backtest.period import Period
from oddsmith.files import Rows
from oddsmith_core.batches import NO_LABEL, Events
from oddsmith_core.data.metrics import Measures, Quality, claims, losses
from oddsmith_core.judging.comparison import BLOCKS, Comparison
from oddsmith_core.judging.slices import Slices, stretch_for
from oddsmith_core.scoring.scored import Scored

_MOST_STRETCHES = 60
_FEWEST_ROWS = 100
_TICKS = 5


@dataclass(frozen=True)
class Timeline:
    """The whole file in equal stretches of rows. A figure is NaN where a stretch has nothing to judge."""

    places: np.ndarray
    """The middle of each stretch, in rows."""
    loss: np.ndarray
    base_loss: np.ndarray
    """Of always answering with the shares that the classes have in the whole file."""
    predicted: np.ndarray
    observed: np.ndarray


class Clock:
    """The times of a few rows, noted as they go by. Between them it interpolates."""

    def __init__(self, places: np.ndarray) -> None:
        self._places = np.unique(places)
        self._times = np.zeros(len(self._places))

    def note(self, first: int, times: np.ndarray) -> None:
        """`times` are those of the rows from the place `first` on."""
        inside = (first <= self._places) & (self._places < first + len(times))
        self._times[inside] = times[self._places[inside] - first]

    def time_at(self, place: float) -> float:
        return float(np.interp(place, self._places, self._times))


class Judge:
    def __init__(self, rows: int, classes: int, period: Period) -> None:
        self.period = period
        self.measures, self.audited = Measures(classes), Measures(classes)
        self.slices = Slices(tolerance=0.02, false_alarm=0.05, capacity=1 << 19)
        self.comparison = Comparison(classes)
        self.unscored = 0
        """Labelled rows of the period that came before the first model."""
        self._rows = rows
        stretches = int(np.clip(rows // _FEWEST_ROWS, 1, _MOST_STRETCHES))
        self._totals = np.zeros((stretches, classes))
        self._sums = np.zeros((3, stretches))
        self._flags = np.zeros((2, 2))

        last = max(period.first, period.stop - 1)
        self.ticks, self.period_ticks = (
            np.linspace(*ends, _TICKS).astype(np.int64) for ends in ((0, rows - 1), (period.first, last))
        )
        self.block_starts = period.first + np.arange(BLOCKS) * (period.stop - period.first) // BLOCKS
        middles = self._middles().astype(np.int64)
        self.clock = Clock(np.concatenate([self.ticks, self.period_ticks, self.block_starts, middles]))

    def add(
        self, places: np.ndarray, rows: Rows, events: Events, scored: Scored, baseline: np.ndarray | None
    ) -> None:
        """Takes readable rows at these places in time order, and any baseline's probabilities for them."""
        labelled, modelled = rows.labels != NO_LABEL, scored.models > 0
        inside = (self.period.first <= places) & (places < self.period.stop)
        self.unscored += int(np.count_nonzero(inside & labelled & ~modelled))
        weights = events.weights.astype(np.float64)

        usable = labelled & modelled
        self._add_to_timeline(
            places[usable], scored.probabilities[usable], rows.labels[usable], weights[usable]
        )
        if not (judged := usable & inside).any():
            return
        features = events.features if judged.all() else events.features[judged]
        probabilities, labels, audited = (
            scored.probabilities[judged],
            rows.labels[judged],
            rows.audited[judged],
        )
        places, weights = places[judged], weights[judged]
        self.measures.add(probabilities, labels, weights)
        if audited.any():
            self.audited.add(probabilities[audited], labels[audited], weights[audited])
        self._flags += np.bincount(2 * (labels > 0) + (scored.flags[judged] > 0), weights, 4).reshape(2, 2)
        stretches = places // stretch_for(self.period.stop - self.period.first)
        self.slices.add(features, *claims(probabilities, labels), weights, places, stretches)
        if baseline is not None:
            baseline_probabilities, blocks = (
                baseline[judged],
                self.block_starts.searchsorted(places, "right") - 1,
            )
            paired = ~np.isnan(baseline_probabilities).reshape(len(baseline_probabilities), -1).any(axis=1)
            columns = probabilities, baseline_probabilities, labels, weights, places, blocks
            self.comparison.add(features[paired], *(column[paired] for column in columns))

    def quality(self) -> Quality | None:
        """Of the judged rows, if there are any. Its `ratio_noise` allows for bursts, as a slice's does."""
        if not self.measures.rows:
            return None
        quality = self.measures.quality()
        if quality.ratio_noise is None:
            return quality
        return replace(quality, ratio_noise=self.slices.with_bursts(quality.ratio_noise))

    def flagged(self) -> list[float | None]:
        """The shares of the judged negatives and positives that had the flag."""
        return [float(row[1] / row.sum()) if row.any() else None for row in self._flags]

    def timeline(self) -> Timeline:
        weights, totals = self._totals.sum(axis=1), self._totals.sum(axis=0)
        with np.errstate(invalid="ignore", divide="ignore"):
            base_losses = np.where(totals > 0, np.log(totals.sum() / totals), 0)
            loss, predicted, observed = self._sums / weights
            base_loss = self._totals @ base_losses / weights
        return Timeline(self._middles(), loss, base_loss, predicted, observed)

    def _middles(self) -> np.ndarray:
        return (np.arange(len(self._totals)) + 0.5) * self._rows / len(self._totals)

    def _add_to_timeline(
        self, places: np.ndarray, probabilities: np.ndarray, labels: np.ndarray, weights: np.ndarray
    ) -> None:
        count, classes = self._totals.shape
        stretches = places * count // self._rows
        np.add.at(self._totals.reshape(-1), stretches * classes + labels, weights)
        amounts = (losses(probabilities, labels), *claims(probabilities, labels))
        self._sums += [np.bincount(stretches, each * weights, count) for each in amounts]
