"""The scorer: features and live counts in, calibrated probabilities out. It learns nothing itself."""

from typing import Any

import numpy as np
import orjson

from oddsmith_core import evidence
from oddsmith_core.batches import Events
from oddsmith_core.config import Config
from oddsmith_core.counts import LiveCounts
from oddsmith_core.lookout import Lookout
from oddsmith_core.model import Model
from oddsmith_core.odds import sigmoid
from oddsmith_core.predictor import Predictor
from oddsmith_core.ragged import Ragged
from oddsmith_core.reading import Reader
from oddsmith_core.reasons import named, strongest
from oddsmith_core.scored import Scored, to_records
from oddsmith_core.signals import read_signals


class Scorer:
    def __init__(self, config: Config, counts: LiveCounts, reader: Reader) -> None:
        self.config, self.counts, self.reader = config, counts, reader
        self.predictor: Predictor | None = None
        """Assign to swap models."""
        self._lookout = Lookout(counts)
        self._owed = 0.0
        """How many events the sample of signals is short of its share."""

    @property
    def surprised(self) -> bool:
        """Whether any feature was a surprise when a sparing batch last looked."""
        return len(self._lookout) > 0

    def next_is_sparing(self, events: int) -> bool:
        """Whether a stream's next batch can do without most signals. `events` came since it last asked."""
        share = 1.0 if self.predictor is None or self.config.reasons else self.predictor.model.watched
        self._owed = 0.0 if share == 1 else self._owed + events * (share - (self._owed >= 0))
        return self._owed < 0

    def score(self, events: Events, now: float, stale: bool = False, sparing: bool = False) -> Scored:
        """`now` is the time to which counts decay. While they are `stale`, the first stage answers alone.

        If `sparing`, only the events that may be a surprise get signals, which changes no score.
        """
        return self._score(events, now, stale, self.config.reasons, sparing and not self.config.reasons)

    def records(self, events: Events, scored: Scored, values: Ragged) -> Ragged:
        """The scored records, as JSON. `values` are the records that the events were read from."""
        return self._records(events, scored, values, self.config.reasons)

    def explain(self, value: bytes, now: float, count: int, stale: bool = False) -> dict[str, Any]:
        """One event's scored record, with up to `count` reasons. Raises `ValueError` if it is unreadable."""
        values = Ragged.from_bytes([value])
        events, rejections = self.reader.events(values)
        if not len(events):
            raise ValueError(rejections[0].detail)
        scored = self._score(events, now, stale, count)
        return orjson.loads(self._records(events, scored, values, count).values.data)

    def _score(self, events: Events, now: float, stale: bool, reasons: int, sparing: bool = False) -> Scored:
        count, predictor, classes = len(events), self.predictor, len(self.config.classes)
        headers = np.zeros(count, evidence.HEADER)
        headers["weight"] = events.weights
        if predictor is None or not count:
            # Signals that no model's expectations went into would mislead the second stage.
            headers["expected"] = headers["probability"] = np.nan
            return Scored.blank(evidence.pack(headers, events.features, None), classes)

        model, features = predictor.model, events.features
        log_odds, self.counts.unit = predictor.first_stage(features), model.unit
        if stale:
            signals, scores, calibration, ranked = None, model.uninformed(log_odds), model.plain, log_odds
        else:
            signals, scores = (self._spare if sparing else self._inform)(model, features, log_odds, now)
            calibration, ranked = model.informed, scores
        probabilities, choices = model.informed.probabilities(scores), scores.argmax(axis=1)
        headers["model"] = model.number
        if classes == 2:
            scores, ranked = scores[:, 0], ranked[:, 0]
            headers["expected"] = sigmoid(log_odds[:, 0])
            headers["probability"], headers["choice"] = probabilities, 1
        else:
            scores, ranked = scores.max(axis=1), ranked.max(axis=1)
            headers["expected"] = np.nan
            headers["probability"], headers["choice"] = probabilities.max(axis=1), choices
        rate = self.config.false_positive_rate
        return Scored(
            evidence.pack(headers, features, signals),
            probabilities,
            scores,
            calibration.percentiles(ranked),
            ranked > (np.inf if rate is None else calibration.threshold(rate)),
            np.full(count, model.number),
            strongest(predictor, features, signals, choices, reasons),
        )

    def _inform(
        self, model: Model, features: Ragged, log_odds: np.ndarray, now: float
    ) -> tuple[Ragged, np.ndarray]:
        signals = read_signals(self.counts, features, log_odds, now)
        return signals, model.blend.scores(log_odds, features, signals)

    def _spare(
        self, model: Model, features: Ragged, log_odds: np.ndarray, now: float
    ) -> tuple[Ragged | None, np.ndarray]:
        rows, scores = self._lookout.events(features, now), log_odds.astype(np.float64)
        if not len(rows):
            return None, scores
        signals, scores[rows] = self._inform(model, features[rows], log_odds[rows], now)
        lengths = np.zeros(len(features), np.int64)
        lengths[rows] = signals.lengths
        return Ragged.from_lengths(lengths, signals.values), scores

    def _records(self, events: Events, scored: Scored, values: Ragged, reasons: int) -> Ragged:
        heads = events.heads
        if reasons:
            texts = [
                named(scored.reasons.row(i), self.reader.describe(values.row(index).tobytes()), reasons)
                for i, index in enumerate(events.indices.tolist())
            ]
            return to_records(heads, scored, self.config, texts)
        return to_records(heads, scored, self.config)
