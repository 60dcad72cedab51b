"""The measure: every row is scored before it is learned from, and the second half is judged."""

from dataclasses import dataclass

import numpy as np

from oddsmith.files import Rows
from oddsmith_core.batches import NO_LABEL
from oddsmith_core.measures import Measures, claims, losses
from oddsmith_core.scored import Scored

_MOST_STRETCHES = 60
_FEWEST_ROWS = 100


@dataclass(frozen=True)
class Timeline:
    """The whole file in equal stretches of rows. A figure is NaN where a stretch has nothing to judge."""

    places: np.ndarray
    """The middle of each stretch, in rows."""
    times: np.ndarray
    """Of each stretch's first row."""
    loss: np.ndarray
    base_loss: np.ndarray
    """Of always answering with the shares that the classes have in the whole file."""
    predicted: np.ndarray
    observed: np.ndarray


class Judge:
    def __init__(self, rows: int, classes: int) -> None:
        self.first = rows // 2
        """The place, in time order and from 0, of the first row that is judged."""
        self.measures, self.audited = Measures(classes), Measures(classes)
        self.unscored = 0
        """Labelled rows of the second half that came before the first model."""
        self._rows = rows
        stretches = int(np.clip(rows // _FEWEST_ROWS, 1, _MOST_STRETCHES))
        self._times = np.full(stretches, np.inf)
        self._totals = np.zeros((stretches, classes))
        self._sums = np.zeros((3, stretches))
        self._flags = np.zeros((2, 2))

    def add(self, places: np.ndarray, rows: Rows, scored: Scored, weights: np.ndarray) -> np.ndarray:
        """Takes rows at these places in time order, and says which of them are judged."""
        stretches = places * len(self._times) // self._rows
        np.minimum.at(self._times, stretches, rows.times)
        labelled, modelled, later = rows.labels != NO_LABEL, scored.models > 0, places >= self.first
        self.unscored += int(np.count_nonzero(later & labelled & ~modelled))

        usable = labelled & modelled
        probabilities, labels = scored.probabilities[usable], rows.labels[usable]
        stretches, weighed = stretches[usable], weights[usable].astype(np.float64)
        np.add.at(self._totals.reshape(-1), stretches * self._totals.shape[1] + labels, weighed)
        amounts = (losses(probabilities, labels), *claims(probabilities, labels))
        self._sums += [np.bincount(stretches, each * weighed, len(self._times)) for each in amounts]

        judged = usable & later
        for measures, chosen in ((self.measures, judged), (self.audited, judged & rows.audited)):
            if chosen.any():
                measures.add(scored.probabilities[chosen], rows.labels[chosen], weights[chosen])
        cells = 2 * (rows.labels[judged] > 0) + (scored.flags[judged] > 0)
        self._flags += np.bincount(cells, weights[judged], 4).reshape(2, 2)
        return judged

    def flagged(self) -> list[float | None]:
        """The shares of the judged negatives and positives that had the flag."""
        return [float(row[1] / row.sum()) if row.any() else None for row in self._flags]

    def timeline(self) -> Timeline:
        weights, totals = self._totals.sum(axis=1), self._totals.sum(axis=0)
        with np.errstate(invalid="ignore", divide="ignore"):
            surprise = np.where(totals > 0, np.log(totals.sum() / totals), 0)
            loss, predicted, observed = self._sums / weights
            base_loss = self._totals @ surprise / weights
        places = (np.arange(len(weights)) + 0.5) * self._rows / len(weights)
        return Timeline(places, self._times, loss, base_loss, predicted, observed)
