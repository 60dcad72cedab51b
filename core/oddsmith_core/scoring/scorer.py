"""The scorer: features and live counts in, calibrated probabilities out. It learns nothing itself."""

from dataclasses import replace
from typing import Any

import numpy as np
import orjson

from oddsmith_core.batches import Events
from oddsmith_core.data import evidence
from oddsmith_core.data.config import Config
from oddsmith_core.data.logits import sigmoid
from oddsmith_core.features.reader import Reader
from oddsmith_core.kernels.ragged import Ragged
from oddsmith_core.model.predict import Predictor
from oddsmith_core.model.reasons import named, no_reasons, strongest
from oddsmith_core.model.stage import Live
from oddsmith_core.scoring.scored import Scored, to_records
from oddsmith_core.sketch.decayed import LiveCounts


class Scorer:
    def __init__(self, config: Config, counts: LiveCounts, reader: Reader) -> None:
        self.config, self.counts, self.reader = config, counts, reader
        self.predictor: Predictor | None = None
        """Assign to swap models."""

    def score(
        self, events: Events, now: float, stale: bool = False, times: np.ndarray | None = None
    ) -> Scored:
        """`now` is the time to which counts decay. While they are `stale`, the first stage answers alone.

        Events with `times` are a stretch of the stream, in which each counts as seen for those after it.
        Without them, each is scored as if it came alone and `now`.
        """
        return self._score(events, now, stale, times, self.config.reasons)

    def records(self, events: Events, scored: Scored, values: Ragged) -> Ragged:
        """The scored records, as JSON. `values` are the records that the events were read from."""
        return self._records(events, scored, values, self.config.reasons)

    def explain(self, value: bytes, now: float, count: int, stale: bool = False) -> dict[str, Any]:
        """One event's scored record, with up to `count` reasons. Raises `ValueError` if it is unreadable."""
        values = Ragged.from_bytes([value])
        events, rejections = self.reader.events(values)
        if not len(events):
            raise ValueError(rejections[0].detail)
        scored = self._score(events, now, stale, None, count)
        return orjson.loads(self._records(events, scored, values, count).values.data)

    def _score(
        self, events: Events, now: float, stale: bool, times: np.ndarray | None, reasons: int
    ) -> Scored:
        count, predictor, classes = len(events), self.predictor, len(self.config.classes)
        headers = np.zeros(count, evidence.HEADER)
        headers["weight"], headers["expected"], headers["probability"] = events.weights, np.nan, np.nan
        if predictor is None or not count:
            return Scored.blank(evidence.pack(headers, events.features, None), classes)

        model = predictor.model
        headers["weight"] = weights = np.minimum(events.weights, model.largest_weight)
        live = Live(self.counts, now, weights * (times is not None))
        times = np.full(count, now) if times is None else times
        found = predictor.predict(events.features, times, None if stale else live, None, events.recipients)
        prediction, choices = found.prediction, found.scores.argmax(axis=1)
        headers["model"] = model.number
        if classes == 2:
            headers["expected"] = sigmoid(prediction.log_odds[:, 0])
            headers["probability"], headers["choice"] = found.probabilities, 1
        else:
            headers["probability"], headers["choice"] = found.probabilities.max(axis=1), choices
        calibration, ranked = model.plain if stale else model.informed, prediction.scores.max(axis=1)
        rate = self.config.false_positive_rate
        scored = Scored(
            evidence.pack(headers, prediction.features, prediction.count_features),
            found.probabilities,
            found.scores.max(axis=1),
            calibration.percentiles(ranked),
            ranked > (np.inf if rate is None else calibration.threshold(rate)),
            np.full(count, model.number),
            no_reasons(count),
            np.full(count, np.nan),
            times,
        )
        if reasons:
            scored = replace(scored, reasons=strongest(predictor.effects(found, choices), count, reasons))
        if self.config.uncertainty and model.variances:
            deviations = predictor.first_stage.deviations(events.features, times, model.variances)
            scored = replace(scored, uncertainties=deviations)
        return scored

    def _records(self, events: Events, scored: Scored, values: Ragged, reasons: int) -> Ragged:
        if not reasons:
            return to_records(events.heads, scored, self.config)
        texts = [
            named(scored.reasons.row(i), self.reader.describe(values.row(index).tobytes()), time, reasons)
            for i, (index, time) in enumerate(
                zip(events.indices.tolist(), scored.times.tolist(), strict=True)
            )
        ]
        return to_records(events.heads, scored, self.config, texts)
