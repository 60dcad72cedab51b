"""The scorer, the joiner and the trainer wired directly, for rows whose times and labels are known.

Rows are scored in *steps*. Between two steps, the labels that were known before the next row's time reach the
counts and the window, and a retrain runs if one is due. Where a step ends depends only on the rows before it.
"""

from dataclasses import dataclass, replace

import numpy as np

from oddsmith_core.archive import Archive, MemoryArchive
from oddsmith_core.batches import NO_LABEL, Events, Labels, Mark, Observations, Rejection, Sightings
from oddsmith_core.config import Config, Schema
from oddsmith_core.counts import LiveCounts
from oddsmith_core.joiner import Joiner
from oddsmith_core.ragged import Ragged
from oddsmith_core.reading import Reader
from oddsmith_core.scored import Scored
from oddsmith_core.scorer import Scorer
from oddsmith_core.trainer import Trainer, Verdict

_STEP_SECONDS = 300.0
_CALM_STEP_SECONDS = 1200.0
"""For a step whose scores do not depend on the counts."""
_LONGEST_STEP = 4096
_STEP_SHARES = 1 / 20_000, 1 / 200
"""The least and the most rows in a step, as shares of all the rows before it."""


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
        """Only the last one that passed keeps its model."""
        self._sightings: list[Sightings] = []
        self._labels: list[Labels] = []
        self._rows = self._step_start = self._position = 0
        self._now, self._seconds, self._sparing = -np.inf, _STEP_SECONDS, False

    def play(
        self,
        records: Ragged,
        times: np.ndarray,
        labels: np.ndarray,
        label_times: np.ndarray,
        audited: np.ndarray,
    ) -> Played:
        """Score the next rows, whose times must not fall."""
        events, rejections = self.reader.events(records)
        times, known = times[events.indices], events.indices
        # A row's label is its own, even where rows repeat an id.
        ids = np.arange(self._rows + 1, self._rows + 1 + len(events), dtype=np.uint64) * _SPREAD
        bare = replace(events, ids=ids, labels=np.full(len(events), NO_LABEL, np.int16))
        answers = Labels(ids, label_times[known], labels[known].astype(np.int16), audited[known])
        parts, first = [], 0
        while first < len(events):
            last = first + self._room(times[first:])
            if last == first:
                self._advance(float(times[first]))
                continue
            step, part = bare[first:last], answers[first:last]
            parts.append(self.scorer.score(step, self._now, self.joiner.stalled, self._sparing))
            self._sightings.append(parts[-1].sightings(step, times[first:last]))
            self._labels.append(part if part.labels.min() > NO_LABEL else part[part.labels != NO_LABEL])
            self._rows, first = self._rows + last - first, last
        return Played(events, Scored.concatenate(parts or [self.scorer.score(bare, self._now)]), rejections)

    def finish(self) -> None:
        """Let every label arrive, and train on all of them."""
        now = self._now
        self._join(np.inf)
        if self.trainer.due(np.inf, patience=0.0):
            self._retrain(now)

    def _room(self, times: np.ndarray) -> int:
        """How many of the next rows belong to the present step."""
        if self._now == -np.inf:
            return 0
        taken = self._rows - self._step_start
        least, most = (
            min(int(self._step_start * share) + 1, _LONGEST_STEP) - taken for share in _STEP_SHARES
        )
        timely = int(times[:most].searchsorted(self._now + self._seconds))
        return min(max(timely, least), len(times))

    def _advance(self, now: float) -> None:
        rows, self._step_start, self._now = self._rows - self._step_start, self._rows, now
        self._join(now)
        if self.trainer.due(now):
            self._retrain(now)
        self._sparing = self.scorer.next_is_sparing(rows)
        self._seconds = _CALM_STEP_SECONDS if self._sparing and not self.scorer.surprised else _STEP_SECONDS

    def _join(self, now: float) -> None:
        sightings = Sightings.concatenate(self._sightings) if self._sightings else None
        labels = Labels.concatenate(self._labels) if self._labels else None
        self._sightings, self._labels = [], []
        marks = Mark("events", 0, 1, now), Mark("labels", 0, 1, now)
        self.joiner.observe(Observations(sightings, labels, marks), self._position)
        while True:
            joined = self.joiner.drain()
            self._position += 1
            for updates in joined.counts:
                self.counts.apply(updates)
            if joined.examples is not None:
                self.trainer.add(joined.examples, self._position)
            if not self.joiner.busy:
                break
        if self._position % 16 == 0:
            self.joiner.trim()

    def _retrain(self, now: float) -> None:
        verdict = self.trainer.retrain(len(self.verdicts) + 1, now)
        if verdict.passed:
            self.scorer.predictor = self.trainer.predictor
            self.verdicts = [replace(each, model=None) if each.model else each for each in self.verdicts]
        self.verdicts.append(verdict)


_SPREAD = np.uint64(0xD6E8FEB86659FD93)
