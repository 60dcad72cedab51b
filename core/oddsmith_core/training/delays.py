"""How long labels take, and what that makes each example worth.

A young event has had little time for its label, so the newest examples are no fair sample. Both models here
give each example the weight under which its gradient is that of the likelihood with the delay in it.

`Censoring` is for `unlabelled = negative` (Chapelle 2014, "Modeling delayed feedback in display
advertising"). We depart from the paper in two ways. The hazard is piecewise constant, times a gamma frailty
for the values of the fields that explain it best. And a waiting event is a negative with a weight, not an
event with a fractional label: the gradient is the same, and the Hessian is the true one, so that few EM steps
are needed.

Until some wait has ended, a high rate with slow labels looks like a low rate with quick ones. Then
`eventual_rate` sets the rate, from how the labels so far thin out with the delay.

`Truncation` is for `unlabelled = skip`, where only labelled events are seen. Each class's delay is estimated
from right-truncated data (Lynden-Bell 1971), and at each age all classes are thinned to the slowest.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from oddsmith_core.data.feature_keys import VALUE_BITS, without_digits
from oddsmith_core.data.groups import GroupReader
from oddsmith_core.kernels.hash_table import KeyTable
from oddsmith_core.kernels.ragged import Ragged
from oddsmith_core.training.window import WindowRows

_SHORTEST = 1e-3
"""Seconds. Delays are rounded to this."""
_MOST_BINS, _LABELS_PER_BIN = 16, 30
_SHAPES = 2.0 ** np.arange(0, 7)
_LEAST_EVIDENCE = 10.0
"""Nats, for a field to have a frailty."""
_MOST_FIELDS = 2
_MOST_SILENT = 300_000
_BATCH_LABELS, _FEWEST_UPLOADS = 20, 3
_SHORTEST_PAUSE = 1.0
"""Seconds. An upload has shorter pauses within it."""
_GOLDEN = (5**0.5 - 1) / 2
_NEGLIGIBLE = 1e-3
_SAMPLED_LABELS, _GRID = 20_000, 256
_TAIL_EDGES = np.array([0, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 3 / 4, 1])
_TAIL_SHAPES, _TAIL_HAZARDS = (
    each.reshape(-1, 1) for each in np.meshgrid(2 ** np.arange(-2, 1.6, 0.25), 2 ** np.arange(-5, 6, 0.125))
)
_TAIL_LOG_PRIOR = (np.log(np.minimum(_TAIL_HAZARDS, 1)) - 2 * np.log(_TAIL_SHAPES / 0.85) ** 2)[:, 0]
"""Over Weibull's distributions. Any share of the labels is about as likely as any other to have come."""
_TAIL_LABELS = 1000
"""More labels count as this many, since no real delay is quite of Weibull's form."""


def clock_of(rows: WindowRows) -> float:
    """The time of the latest label. Ages are measured against it, so no event ages in a label outage."""
    return float(np.fmax.reduce(rows.label_times, initial=-math.inf))


def now_of(rows: WindowRows) -> float:
    return max(clock_of(rows), float(rows.times.max()))


def lag_of(rows: WindowRows, weights: np.ndarray) -> float:
    """How old the newest event is that can be learned from."""
    return now_of(rows) - float(rows.times[weights > 0].max())


def silent(rows: WindowRows) -> np.ndarray:
    """Which rows wait, and could yet turn out positive."""
    return rows.waiting & (rows.labels == 0)


def eventual_rate(rows: WindowRows, wait: float) -> float:
    """The share of the events that get a label in the end. Some label must have come."""
    ages, positive = _rounded(clock_of(rows) - rows.times), rows.labels > 0
    labelled = np.flatnonzero(positive & ~np.isnan(rows.label_times))
    sample = rows.spaced(_SAMPLED_LABELS)
    arrived = np.ones(len(sample))
    if len(labelled):
        delays = _rounded(_delays_before_upload(rows.times[labelled], rows.label_times[labelled]))
        arrived = _lynden_bell(delays, ages[labelled], ages[sample])
        arrived *= _share_by(ages.max(), delays, ages[labelled], wait)
    events = rows.sampling_weights * (rows.labels >= 0)
    return float(
        min(
            events @ positive / (events.sum() * (events[sample] * arrived).sum() / events[sample].sum() + 1),
            0.999,
        )
    )


def _share_by(oldest: float, delays: np.ndarray, ages: np.ndarray, wait: float) -> float:
    """The share of labels that come within the `oldest` event's age: its posterior median."""
    first = delays.min()
    if not first < oldest < wait:
        return 1.0
    bins = (
        _TAIL_EDGES.searchsorted((delays - first) / (oldest - first), "right").clip(1, len(_TAIL_EDGES) - 1)
        - 1
    )
    reaches = ((ages - first) / (oldest - first)).clip(0, 1)
    starts, ends = _TAIL_EDGES[bins], np.minimum(_TAIL_EDGES[bins + 1], reaches)
    some = slice(None, None, len(delays) // _TAIL_LABELS + 1)

    def came_by(shares: np.ndarray | float) -> np.ndarray:
        return -np.expm1(-_TAIL_HAZARDS * shares**_TAIL_SHAPES)

    chances = (came_by(ends[some]) - came_by(starts[some]) + 1e-12) / (came_by(reaches[some]) + 1e-12)
    posterior = _TAIL_LOG_PRIOR + np.log(chances).sum(axis=1)
    shares = (came_by(1.0) / came_by((wait - first) / (oldest - first)))[:, 0]
    return float(np.quantile(shares, 0.5, weights=np.exp(posterior - posterior.max()), method="inverted_cdf"))


@dataclass(frozen=True)
class Censoring:
    edges: np.ndarray = field(default_factory=lambda: np.array([0.0, 1.0]))
    """Ages, from 0 to the wait."""
    hazards: np.ndarray = field(default_factory=lambda: np.array([0.0, 0.0]))
    """The baseline's cumulative hazard at each."""
    groups: tuple[int, ...] = ()
    keys: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint64))
    frailties: np.ndarray = field(default_factory=lambda: np.empty((0, 2)))
    """For each key of those groups: the mean of its factor on the hazard, and its relative variance."""

    def arrived(self, rows: WindowRows, indices: np.ndarray, clock: float) -> np.ndarray:
        """For these rows: the chance that a label would have come by now, if one is coming."""
        frailties = []
        if self.groups:
            frailties = [self._frailties_of(column) for column in _values(self.groups, rows.keys[indices])]
        elapsed = np.interp(clock - rows.times[indices], self.edges, self.hazards)
        return _arrived(elapsed, self.hazards[-1], frailties)

    def unsure(self, rows: WindowRows, clock: float) -> np.ndarray:
        """The indices of the silent rows whose labels may well be on their way."""
        indices = np.flatnonzero(silent(rows))
        slowest = np.array([[self.frailties[:, 0].min(initial=1.0), 0.0]])
        elapsed = np.interp(clock - rows.times[indices], self.edges, self.hazards)
        return indices[_arrived(elapsed, self.hazards[-1], [slowest]) < 0.99]

    def weights(self, rows: WindowRows, unsure: np.ndarray, chances: np.ndarray, clock: float) -> np.ndarray:
        """`chances` are those of the `unsure` rows ever getting a label."""
        arrived, weights = self.arrived(rows, unsure, clock), np.ones(len(rows), np.float32)
        weights[unsure] = arrived * (1 - chances) / (1 - chances * arrived)
        return weights

    def quantiles(self, shares: Sequence[float]) -> list[float]:
        """Of the delay, for an event with the median frailties."""
        hazards = self.hazards * (np.median(self.frailties[:, 0]) ** len(self.groups) if self.groups else 1.0)
        return np.interp(-np.log1p(np.multiply(shares, np.expm1(-hazards[-1]))), hazards, self.edges).tolist()

    def fit(
        self,
        rows: WindowRows,
        unsure: np.ndarray,
        chances: np.ndarray,
        wait: float,
        candidates: Sequence[int] | None,
    ) -> "Censoring":
        """Some EM steps from this model.

        Given `candidates`, it takes more steps and chooses its groups among them.
        """
        clock = clock_of(rows)
        labelled = np.flatnonzero((rows.labels > 0) & ~np.isnan(rows.label_times))[-_MOST_SILENT:]
        if not len(labelled):
            return self
        delays = _delays_before_upload(rows.times[labelled], rows.label_times[labelled]).clip(_SHORTEST, wait)
        stride = len(unsure) // _MOST_SILENT + 1
        indices = np.append(labelled, unsure[::stride])
        spans = np.append(delays, (clock - rows.times[unsure[::stride]]).clip(0, wait))
        sampling_weights = np.append(np.ones(len(delays)), stride * rows.sampling_weights[unsure[::stride]])
        bins = min(len(delays) // _LABELS_PER_BIN + 1, _MOST_BINS)
        inner = np.quantile(delays, np.arange(1, bins) / bins, method="higher")
        edges = np.unique([0, delays.min() * 0.999, *inner * 1.001, wait]).clip(0, wait)
        em = _Em(edges, spans, len(delays), sampling_weights, chances[::stride])

        tried = list(self.groups if candidates is None else candidates)
        columns = _values(tried, rows.keys[indices if tried else indices[:0]])
        tables = [KeyTable() for _ in tried]
        codes = [table.add(column) for table, column in zip(tables, columns, strict=True)]
        known = self.hazards[-1] > 0
        em.expect(self.arrived(rows, indices[len(delays) :], clock) if known else np.float64(0.5))
        chosen = list(range(len(tried))) if candidates is None else em.choose(codes)
        frailties = [self._frailties_of(tables[i].keys) for i in chosen]
        for _ in range(2 if candidates is None else 6 if known else 30):
            hazards = em.step([codes[i] for i in chosen], frailties)
        keys = np.concatenate([self.keys[:0], *(tables[i].keys for i in chosen)])
        keys, firsts = np.unique(keys, return_index=True)
        found = np.concatenate([self.frailties[:0], *frailties])[firsts]
        return Censoring(edges, hazards, tuple(tried[i] for i in chosen), keys, found)

    def _frailties_of(self, keys: np.ndarray) -> np.ndarray:
        """A new key is as unsure as the least known one."""
        unknown = 1.0, self.frailties[:, 1].max(initial=0.0)
        return np.vstack([self.frailties, unknown])[KeyTable.of(self.keys).find(keys)]


def _values(groups: Sequence[int], features: Ragged) -> list[np.ndarray]:
    """Each event's key in each group. To have none is a value too."""
    columns = GroupReader(groups).columns(features)
    return [
        np.where(column, without_digits(column), np.uint64(group << VALUE_BITS))
        for group, column in zip(groups, columns, strict=True)
    ]


def _arrived(elapsed: np.ndarray, whole: float, frailties: Sequence[np.ndarray]) -> np.ndarray:
    """The delay's distribution function, averaged over the gamma distribution of the frailties' product.

    Frailties are fitted to delays that the wait has cut off, so only the baseline is cut off here.
    """
    variances = np.full(len(elapsed), 1e-6)
    for each in frailties:
        elapsed, variances = elapsed * each[:, 0], variances + each[:, 1]
    return np.minimum(
        np.expm1(-np.log1p(elapsed * variances) / variances) / min(np.expm1(-whole), -1e-300), 1
    )


def _uploads(label_times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The pause before each batch of labels, and before each label's own batch, or 0 if it came in none."""
    order = label_times.argsort(kind="stable")
    came = label_times[order]
    pauses = np.diff(came, prepend=came[0])
    later = came[np.minimum(np.arange(len(came)) + _BATCH_LABELS, len(came) - 1)]
    starts_batch = pauses > np.maximum(10 * (later - came), _SHORTEST_PAUSE)
    starts_batch[-_BATCH_LABELS:] = False
    first = np.maximum.accumulate(np.where(starts_batch, np.arange(len(came)), 0))
    waited = np.empty(len(came))
    waited[order] = np.where(came - came[first] < pauses[first] / 4, pauses[first], 0.0)
    return pauses[starts_batch], waited


def _delays_before_upload(times: np.ndarray, label_times: np.ndarray) -> np.ndarray:
    """Labels that come in a batch after a pause arose during it, so they are spread evenly over it."""
    delays, waited = label_times - times, _uploads(label_times)[1]
    return delays - np.minimum(waited, delays) * (np.arange(1, len(times) + 1) * _GOLDEN % 1)


def _upload_period(label_times: np.ndarray) -> float:
    """The time between uploads, if most labels come in regular ones, or else 0."""
    pauses, waited = _uploads(label_times)
    period = float(np.median(waited))
    return period if np.count_nonzero(np.abs(pauses - period) < period / 10) >= _FEWEST_UPLOADS else 0.0


class _Em:
    """Rows that got a label, with their delays as `spans`, and then silent ones, with their ages."""

    def __init__(
        self,
        edges: np.ndarray,
        spans: np.ndarray,
        labelled: int,
        sampling_weights: np.ndarray,
        chances: np.ndarray,
    ) -> None:
        self._widths, self._labelled, self._sampling_weights, self._chances = (
            np.diff(edges),
            labelled,
            sampling_weights,
            chances,
        )
        self._bins = (edges.searchsorted(spans) - 1).clip(0, len(edges) - 2)
        self._within = spans - edges[self._bins]
        self._at_risk = sampling_weights.copy()
        """How many events that get a label in the end each row stands for."""

    def expect(self, arrived: np.ndarray | np.float64) -> None:
        silent, chances = slice(self._labelled, None), self._chances
        self._at_risk[silent] = (
            self._sampling_weights[silent] * chances * (1 - arrived) / (1 - chances * arrived)
        )

    def choose(self, codes: Sequence[np.ndarray]) -> list[int]:
        """The columns whose frailties explain most, each beyond those before it."""
        exposures, chosen = self._at_risk * self._baseline(self._at_risk)[1], list[int]()
        while len(chosen) < min(_MOST_FIELDS, len(codes)):
            fits = [self._frailties(own, exposures) for own in codes]
            best = max(set(range(len(codes))) - set(chosen), key=lambda i: fits[i][0])
            if fits[best][0] < _LEAST_EVIDENCE:
                break
            chosen.append(best)
            exposures = exposures * fits[best][1][codes[best], 0]
        return chosen

    def step(self, codes: Sequence[np.ndarray], frailties: list[np.ndarray]) -> np.ndarray:
        """Improves the `frailties` in place, and returns the cumulative hazards."""
        factors = np.ones(len(self._bins))
        for own, column in zip(frailties, codes, strict=True):
            factors *= own[column, 0]
        hazards, elapsed = self._baseline(self._at_risk * factors)
        for own, column in zip(frailties, codes, strict=True):
            factors /= own[column, 0]
            own[:] = self._frailties(column, self._at_risk * factors * elapsed)[1]
            factors *= own[column, 0]
        silent = [own[column[self._labelled :]] for own, column in zip(frailties, codes, strict=True)]
        self.expect(_arrived(elapsed[self._labelled :], hazards[-1], silent))
        return hazards

    def _baseline(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The cumulative hazard at the edges, and over each row's span."""
        count = len(self._widths)
        ending = np.bincount(self._bins, weights, count)
        passing = np.maximum(weights.sum() - ending.cumsum(), 0)
        exposures = np.bincount(self._bins, weights * self._within, count) + passing * self._widths
        rates = np.bincount(self._bins[: self._labelled], minlength=count) / (exposures + 1e-9)
        hazards = np.append(0, (rates * self._widths).cumsum())
        return hazards, hazards[self._bins] + rates[self._bins] * self._within

    def _frailties(self, codes: np.ndarray, exposures: np.ndarray) -> tuple[float, np.ndarray]:
        """The evidence for them in nats, and their means and relative variances under the best prior."""
        expected = np.bincount(codes, exposures)
        events = np.bincount(codes[: self._labelled], minlength=len(expected))
        # How many values have more than 0, 1, 2, … events gives the log gamma functions as one sum.
        exceeding = len(events) - np.bincount(events).cumsum()
        evidence = [
            exceeding @ np.log1p(np.arange(len(exceeding)) / shape)
            - (shape + events) @ np.log1p(expected / shape)
            + expected.sum()
            for shape in _SHAPES
        ]
        shape = _SHAPES[np.argmax(evidence)]
        return max(evidence), np.column_stack([(shape + events) / (shape + expected), 1 / (shape + events)])


@dataclass(frozen=True)
class Truncation:
    ages: np.ndarray = field(default_factory=lambda: np.zeros(1))
    arrived: np.ndarray = field(default_factory=lambda: np.ones((1, 1)))
    """For each class: the share of its labels that have come at each age."""
    upload_period: float = 0.0
    """Younger events do not count. They have all of one class's labels or none, whatever their age."""

    @classmethod
    def fit(cls, rows: WindowRows, classes: int) -> "Truncation":
        labelled = np.flatnonzero((rows.labels >= 0) & ~np.isnan(rows.label_times))
        if not len(labelled):
            return cls()
        # Each class gives its share of the sample, however rare it is.
        strides = np.bincount(rows.labels[labelled], minlength=classes) * classes // _SAMPLED_LABELS + 1
        labelled = labelled[
            np.random.default_rng(0).random(len(labelled)) * strides[rows.labels[labelled]] < 1
        ]
        labels, times = rows.labels[labelled], rows.times[labelled]
        delays, ages = _rounded(rows.label_times[labelled] - times), _rounded(clock_of(rows) - times)
        grid = np.unique(np.sort(delays)[np.linspace(0, len(delays) - 1, _GRID).astype(np.intp)])
        pooled = _lynden_bell(delays, ages, grid)
        arrived, period = np.tile(pooled, (classes, 1)), 0.0
        for label in np.unique(labels).tolist() if len(grid) > 1 else ():
            own = labels == label
            found = _lynden_bell(delays[own], ages[own], grid)
            # Kolmogorov and Smirnov's test, so that chance alone thins nothing.
            if np.abs(found - pooled).max() > 2 * np.sqrt(1 / own.sum() - 1 / len(own)):
                arrived[label] = found
                period = max(period, _upload_period(rows.label_times[labelled[own]]))
        return cls(grid, arrived, min(period, float(grid[-1])))

    def weights(self, rows: WindowRows, clock: float) -> np.ndarray:
        weights = np.ones(len(rows), np.float32)
        if len(self.ages) > 1:
            young = np.flatnonzero(rows.times > clock - self.ages[-1] - _SHORTEST)
            places = (self.ages.searchsorted(_rounded(clock - rows.times[young]), "right") - 1).clip(0)
            own = self.arrived[rows.labels[young].clip(0), places]
            weights[young] = (self.arrived.min(axis=0)[places] + 1e-9) / (own + 1e-9)
            weights[young[clock - rows.times[young] < self.upload_period]] = 0
        return weights * (weights > _NEGLIGIBLE)

    def quantiles(self, label: int, shares: Sequence[float]) -> list[float]:
        own = self.arrived[min(label, len(self.arrived) - 1)]
        return self.ages[own.searchsorted(shares).clip(0, len(own) - 1)].tolist()


def _rounded(seconds: np.ndarray) -> np.ndarray:
    return np.rint(np.maximum(seconds, 0) / _SHORTEST) * _SHORTEST


def _lynden_bell(delays: np.ndarray, ages: np.ndarray, grid: np.ndarray) -> np.ndarray:
    """The distribution function at `grid`, of delays that are seen only where they are within their ages."""
    distinct, counts = np.unique(delays, return_counts=True)
    at_risk = counts.cumsum() - np.sort(ages).searchsorted(distinct)
    # With few events old enough to show a long delay, the risk set has a floor, or one delay would dominate.
    reverse_hazards = counts / np.maximum(at_risk, np.minimum(np.sqrt(len(delays)), counts.cumsum()))
    below = np.append((1 - reverse_hazards)[::-1].cumprod()[::-1], 1.0)
    return below[distinct.searchsorted(grid, "right")]
