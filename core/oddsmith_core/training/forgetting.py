"""Taking labels back: which those are, what the examples are without them, and what the counts must lose."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from oddsmith_core.batches import NO_LABEL, CountUpdates, Examples, Selection
from oddsmith_core.data import evidence
from oddsmith_core.data.config import Config
from oddsmith_core.data.logits import sigmoid
from oddsmith_core.features.mail.likeness import are_mail
from oddsmith_core.kernels.hash_table import ABSENT, KeyTable
from oddsmith_core.kernels.ragged import Ragged
from oddsmith_core.model.predict import Predictor
from oddsmith_core.sketch.columns import EXPECTED
from oddsmith_core.sketch.tally import Tally
from oddsmith_core.training.window import Cutoff, identities

_MISLEADING_SHARE = 0.01
"""Forgotten labels below this share of all since the first of them have hardly moved the served scores."""
_ROW_BITS = 24
"""An example's *place* is its record's position, followed by its row."""


def without_labels(examples: Examples, selection: Selection, config: Config) -> Examples:
    matched = _selected(examples, selection, config)
    if config.unlabelled == "skip":
        return examples[~matched] if matched.any() else examples
    if matched.any():
        examples = replace(
            examples,
            labels=examples.labels * ~matched,
            label_times=np.where(matched, np.nan, examples.label_times),
            audited=examples.audited & ~matched,
            reporters=examples.reporters * ~matched,
        )
    unheard = _unheard(examples, selection, config)
    return examples[~unheard] if unheard.any() else examples


def without_predictions(examples: Examples, since: float, before_model: int) -> Examples:
    """Without the scores and the count features that bad labels gave the events `since` a time."""
    if since == math.inf:
        return examples
    headers = evidence.headers_of(examples.evidence)
    if not (misled := (examples.times >= since) & (headers["model"] < before_model)).any():
        return examples
    headers["expected"][misled] = np.nan
    count_features = evidence.count_features_of(examples.evidence)
    count_features = Ragged.from_lengths(count_features.lengths * ~misled, count_features[~misled].values)
    return replace(
        examples, evidence=evidence.pack(headers, evidence.keys_of(examples.evidence), count_features)
    )


class Forecasts:
    """What a first stage that was not misled expects of each event `since` a time, before learning from it.

    The level and the second stage are fitted to the errors of forecasts. A model's errors in hindsight would
    not do, since where traffic drifts they have the opposite sign.
    """

    def __init__(self, since: float) -> None:
        self._since, self._events, self._expected = since, KeyTable(), np.full(1, np.nan, np.float32)

    def added_to(self, examples: Examples, predictor: Predictor | None) -> Examples:
        rows = np.flatnonzero(examples.times >= self._since)
        if predictor is None or len(predictor.model.classes) > 2 or not len(rows):
            return examples
        known, keys = len(self._events), evidence.keys_of(examples.evidence)
        numbers = self._events.add(identities(examples.ids[rows], examples.times[rows]))
        if len(self._events) >= len(self._expected):
            self._expected = np.pad(self._expected, (0, len(self._events)), constant_values=np.nan)
        if len(new := rows[numbers >= known]):
            log_odds = predictor.first_stage.sums(keys[new], examples.times[new])[0]
            self._expected[numbers[numbers >= known]] = sigmoid(log_odds)
        headers, count_features = (
            evidence.headers_of(examples.evidence),
            evidence.count_features_of(examples.evidence),
        )
        headers["expected"][rows] = self._expected[numbers]
        return replace(examples, evidence=evidence.pack(headers, keys, count_features))

    def of(self, examples: Examples) -> np.ndarray:
        """NaN where there is none."""
        numbers = self._events.find(identities(examples.ids, examples.times))
        return np.where(numbers == ABSENT, np.nan, self._expected[numbers])


@dataclass(frozen=True)
class FoundLabels:
    """The selected labels that still stand: no later one has taken their place."""

    places: np.ndarray
    """Of those that are in the counts, which hold one label an event. Rising."""
    labels: np.ndarray
    times: np.ndarray
    position: int | None
    """The first record that the selection changes."""
    misled_since: float
    """From this time on, they have moved the scores. It is infinite if they are too few for that."""
    settled_until: float
    """The time of the newest event whose wait has ended."""


class LabelSearch:
    """Is given the log of examples in order. What has `left` for the memory for good is passed over."""

    def __init__(self, selection: Selection, config: Config, left: Cutoff) -> None:
        self._selection, self._config, self._left = selection, config, left
        self._events = KeyTable()
        kinds = np.int32, np.uint64, np.int64, np.int16, np.float64
        self._versions = [tuple(np.empty(0, kind) for kind in kinds)]
        """Of each event from its first match on: its number, a mail's reporter, the place, and a label that
        matches, with its time."""
        self._position: int | None = None
        self._labels = self._matches = 0
        self._settled_until = -math.inf

    def add(self, examples: Examples, position: int) -> None:
        selection, config = self._selection, self._config
        within = examples.waiting | ~self._left.covers(examples.times, np.full(len(examples), position))
        unheard = _unheard(examples, selection, config) & within
        matched = (_selected(examples, selection, config) & within) | (unheard & _labelled(examples, config))
        self._settled_until = examples.times.max(initial=self._settled_until, where=~examples.waiting)
        if self._position is None:
            if not (matched | unheard).any():
                return
            self._position = position
        self._labels += int(np.count_nonzero(_labelled(examples, config)))
        self._matches += int(np.count_nonzero(matched))
        events = identities(examples.ids, examples.times)
        self._events.add(events[matched])
        numbers = self._events.find(events)
        if len(rows := np.flatnonzero(numbers != ABSENT)):
            labels, times = np.where(matched, examples.labels, NO_LABEL), _label_times(examples)
            users = examples.reporters[rows] * ~examples.waiting[rows]
            users *= are_mail(evidence.keys_of(examples.evidence[rows]))
            places = position << _ROW_BITS | rows
            self._versions.append((numbers[rows], users, places, labels[rows], times[rows]))

    def found(self) -> FoundLabels:
        numbers, users, places, labels, times = map(np.concatenate, zip(*self._versions, strict=True))
        counted = _are_last(numbers) & (labels != NO_LABEL)
        # A message keeps each reporter's last label, until one with no reporter replaces them all.
        replaced = np.full(len(self._events), -1)
        np.maximum.at(replaced, numbers[users == 0], places[users == 0])
        kept = _are_last(users + numbers.astype(np.uint64)) & (places > replaced[numbers])
        last = counted | (kept & (labels != NO_LABEL))
        misleading = self._matches >= _MISLEADING_SHARE * self._labels
        since = float(times[last].min(initial=math.inf)) if misleading else math.inf
        return FoundLabels(
            places[counted], labels[last], times[last], self._position, since, self._settled_until
        )


class Recount:
    """The updates that take labels and unheard events out of the counts, and put forecasts right."""

    def __init__(
        self, selection: Selection, found: FoundLabels, config: Config, forecasts: Forecasts
    ) -> None:
        self._selection, self._found, self._config, self._forecasts = selection, found, config, forecasts
        self._tally = Tally(config)

    def updates(self, records: list[tuple[Examples, int]]) -> Iterator[CountUpdates]:
        examples = Examples.concatenate([each for each, _ in records])
        places = np.concatenate([at << _ROW_BITS | np.arange(len(each)) for each, at in records])
        wanted = self._found.places
        taken = np.isin(places, wanted[slice(*wanted.searchsorted([places[0], places[-1] + 1]))])
        if taken.any():
            yield self._sum(examples[taken], None, examples.labels[taken], _label_times(examples)[taken])
        yield from self._expectations(examples, taken)

    def _expectations(self, examples: Examples, taken: np.ndarray) -> Iterator[CountUpdates]:
        """Correct `EXPECTED`.

        An event added to it once: when seen if silence is a negative, else when labelled.
        """
        negative, found = self._config.unlabelled == "negative", self._found
        if negative:
            first_preview = np.isnan(examples.label_times) & (examples.times > found.settled_until)
            once = ~examples.waiting | first_preview
        else:
            once = (examples.revisions == 0) & ~taken
        once &= examples.labels >= 0
        if unheard := examples[once & _unheard(examples, self._selection, self._config)]:
            yield self._sum(unheard, None, np.full(len(unheard), NO_LABEL, np.int16), unheard.times)
        changes = self._forecasts.of(examples) - evidence.headers_of(examples.evidence)["expected"]
        once &= ~np.isnan(changes)
        if not once.any():
            return
        examples = examples[once]
        labels = np.full(len(examples), NO_LABEL, np.int16) if negative else examples.labels
        times = examples.times if negative else _label_times(examples)
        sums = self._sum(examples, changes[once], labels, times)
        amounts = sums.amounts.reshape(len(sums.keys), EXPECTED + 1, -1)
        amounts[:, :EXPECTED] = 0
        for withdrawn, signed in ((False, sums.amounts), (True, -sums.amounts)):
            if (own := (signed > 0).any(axis=1)).any():
                yield CountUpdates(sums.time, sums.keys[own], np.maximum(signed[own], 0), withdrawn)

    def _sum(
        self, examples: Examples, expected: np.ndarray | None, labels: np.ndarray, times: np.ndarray
    ) -> CountUpdates:
        headers = evidence.headers_of(examples.evidence)
        headers["weight"] *= examples.sampling_weights
        if expected is not None:
            headers["expected"] = expected
        rows = evidence.pack(headers, evidence.keys_of(examples.evidence), None)
        return self._tally.sum(rows, np.arange(len(rows), dtype=np.int32), labels, times, withdrawn=True)


def _are_last(keys: np.ndarray) -> np.ndarray:
    last = np.zeros(len(keys), np.bool_)
    last[::-1][np.unique(keys[::-1], return_index=True)[1]] = True
    return last


def _selected(examples: Examples, selection: Selection, config: Config) -> np.ndarray:
    covered = selection.covers(_label_times(examples), examples.reporters, examples.ids)
    return covered & _labelled(examples, config)


def _unheard(examples: Examples, selection: Selection, config: Config) -> np.ndarray:
    """The events of a range that loses all its labels. As in an outage, their silence means nothing."""
    within = (examples.times >= selection.start) & (examples.times <= selection.end)
    return within & (selection.is_range and config.unlabelled == "negative")


def _labelled(examples: Examples, config: Config) -> np.ndarray:
    """Which have a label that somebody gave, and not one that silence stands for."""
    silent = np.isnan(examples.label_times) & (config.unlabelled == "negative")
    return (examples.labels > 0) | ((examples.labels == 0) & ~silent)


def _label_times(examples: Examples) -> np.ndarray:
    """The examples of release 0.2.0 have only their event's time."""
    return np.where(np.isnan(examples.label_times), examples.times, examples.label_times)
