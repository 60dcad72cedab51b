"""The scorer, the joiner and the trainer wired directly, for rows whose times and labels are known.

Rows are scored in *steps*. Between two steps, the labels that were known before the next row's time reach the
counts and the window, and a retrain runs if one is due. Where a step ends depends only on the rows before it.
"""

from dataclasses import dataclass, replace

import numpy as np

from oddsmith_core.batches import NO_LABEL, Events, Labels, Observations, Rejection, Sightings, Watermark
from oddsmith_core.data.config import Config, Schema
from oddsmith_core.features.reader import Reader
from oddsmith_core.joining.archive import Archive, MemoryArchive
from oddsmith_core.joining.joiner import Joiner
from oddsmith_core.kernels.ragged import Ragged
from oddsmith_core.scoring.scored import Scored
from oddsmith_core.scoring.scorer import Scorer
from oddsmith_core.sketch.decayed import LiveCounts
from oddsmith_core.training.schedule import Retrain
from oddsmith_core.training.trainer import Trainer, Verdict

_STEP_SECONDS, _PROMPT_SECONDS = 300.0, 30.0
_PROMPT_GAIN = 0.5
"""While the second stage adds more gain than this, it needs fresh counts, and steps are the shorter."""
_LONGEST_STEP = 4096
_STEP_SHARES = 1 / 20_000, 1 / 200
"""The least and the most rows in a step, as shares of all the rows before it."""
_AFTER_SURPRISE = 10
"""Rows. Steps start again from this length, or the least, since prompt labels now matter most."""


@dataclass(frozen=True)
class Played:
    events: Events
    scored: Scored
    rejections: list[Rejection]


class Replay:
    def __init__(self, schema: Schema, config: Config, archive: Archive | None = None) -> None:
        self.reader = Reader(schema)
        self.counts = LiveCounts(config)
        self.scorer = Scorer(config, self.counts, self.reader)
        self.joiner = Joiner(config, MemoryArchive() if archive is None else archive)
        self.trainer = Trainer(config)
        self.verdicts: list[Verdict] = []
        """Without their models: the trainer has the last that passed."""
        self._sightings: list[Sightings] = []
        self._labels: list[Labels] = []
        self._records = self._rows = self._step_start = self._surprised_at = self._position = 0
        self._now, self._step_seconds = -np.inf, _STEP_SECONDS
        self._step: list[tuple[Events, np.ndarray]] = []

    def play(
        self,
        records: Ragged,
        times: np.ndarray,
        labels: np.ndarray,
        label_times: np.ndarray,
        audited: np.ndarray,
        successors: np.ndarray | int = 0,
        reporters: np.ndarray | None = None,
    ) -> Played:
        """Score the next rows, whose times must not fall.

        `successors` says how many rows later comes one that repeats a row's id and waits in its place.
        Without `reporters`, each label's is the one that its record names.
        """
        events, rejections = self.reader.events(records)
        times, known = times[events.indices], events.indices
        # A row's label is its own, even where rows repeat an id.
        numbers = self._records + 1 + np.arange(len(records)) + successors
        ids, self._records = numbers[known].astype(np.uint64) * _ID_MULTIPLIER, self._records + len(records)
        bare = replace(events, ids=ids, labels=np.full(len(events), NO_LABEL, np.int16))
        reporters = events.reporters if reporters is None else reporters[known]
        answers = Labels(ids, label_times[known], labels[known].astype(np.int16), audited[known], reporters)
        parts, first = [], 0
        while first < len(events):
            last = first + self._rows_in_step(times[first:])
            if last == first:
                self._advance(float(times[first]))
                continue
            step, part = bare[first:last], answers[first:last]
            parts.append(self._score(step, times[first:last]))
            self._sightings.append(parts[-1].sightings(step, times[first:last]))
            self._labels.append(part if part.labels.min() > NO_LABEL else part[part.labels != NO_LABEL])
            self._rows, first = self._rows + last - first, last
        return Played(events, Scored.concatenate(parts or [self.scorer.score(bare, self._now)]), rejections)

    def label(self, rows: np.ndarray, labels: np.ndarray, times: np.ndarray, reporters: np.ndarray) -> None:
        """Label rows that were played before, counted from 0, as users do who have seen their verdicts."""
        ids, audited = (rows + 1).astype(np.uint64) * _ID_MULTIPLIER, np.zeros(len(rows), np.bool_)
        self._labels.append(Labels(ids, times, labels.astype(np.int16), audited, reporters))

    def finish(self) -> None:
        """Let every label arrive, and train on all of them."""
        now = self._now
        self.join(np.inf)
        if plan := self.trainer.due(np.inf, patience=0.0):
            self.retrain(now, plan)

    def _score(self, events: Events, times: np.ndarray) -> Scored:
        """A step that spans two calls is scored as one, so that how rows are cut up changes no score."""
        self._step.append((events, times))
        if len(self._step) == 1:
            return self.scorer.score(events, self._now, self.joiner.stalled, times)
        whole, all_times = zip(*self._step, strict=True)
        scored = self.scorer.score(
            Events.concatenate(whole), self._now, self.joiner.stalled, np.concatenate(all_times)
        )
        return scored[-len(events) :]

    def _rows_in_step(self, times: np.ndarray) -> int:
        """How many of the next rows belong to the present step."""
        if self._now == -np.inf:
            return 0
        taken = self._rows - self._step_start
        least, most = (
            min(int(self._step_start * share) + 1, _LONGEST_STEP) - taken for share in _STEP_SHARES
        )
        calm = _AFTER_SURPRISE + int((self._step_start - self._surprised_at) * _STEP_SHARES[1]) - taken
        within_span = int(times[:most].searchsorted(self._now + self._step_seconds))
        count = min(max(min(within_span, calm), least, 0), len(times))
        # The counts take in no event of the clock's own time, so events of one time stay in one step.
        latest = times[count - 1] if count else self._step[-1][1][-1]
        return max(count, int(times[:most].searchsorted(latest, "right")))

    def _advance(self, now: float) -> None:
        self._step_start, self._now, self._step = self._rows, now, []
        self.join(now)
        if plan := self.trainer.due(now):
            self.retrain(now, plan)
            if plan.surprised:
                self._surprised_at = self._rows

    def join(self, now: float) -> None:
        """Let all that happened before `now` reach the counts and the window."""
        sightings = Sightings.concatenate(self._sightings) if self._sightings else None
        labels = Labels.concatenate(self._labels) if self._labels else None
        self._sightings, self._labels = [], []
        watermarks = Watermark("events", 0, 1, now), Watermark("labels", 0, 1, now)
        self.joiner.observe(Observations(sightings, labels, watermarks), self._position)
        while True:
            joined = self.joiner.drain()
            self._position += 1
            for updates in joined.counts:
                self.counts.apply(updates)
            for examples in filter(None, (joined.previews, joined.examples)):
                self.trainer.add(examples, self._position)
            if not self.joiner.busy:
                break
        if self._position % 16 == 0:
            self.joiner.trim()

    def retrain(self, now: float, plan: Retrain | None = None) -> None:
        verdict = self.trainer.retrain(len(self.verdicts) + 1, now, plan)
        if verdict.passed:
            self.scorer.predictor = self.trainer.predictor
            prompt = verdict.figures["second_stage_gain"] > _PROMPT_GAIN
            self._step_seconds = _PROMPT_SECONDS if prompt else _STEP_SECONDS
        self.verdicts.append(replace(verdict, model=None))


_ID_MULTIPLIER = np.uint64(0xD6E8FEB86659FD93)
