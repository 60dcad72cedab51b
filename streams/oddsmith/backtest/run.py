"""Plays a file's rows in time order, and gathers what the summary and the report need."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from oddsmith.backtest.baselines import Baseline
from oddsmith.backtest.judge import Judge
from oddsmith.backtest.period import Period
from oddsmith.backtest.replaying import in_steps, play
from oddsmith.backtest.scores import ScoreWriter
from oddsmith.files import Rows, Source
from oddsmith.settings import Settings
from oddsmith_core.batches import NO_LABEL
from oddsmith_core.importance import Sample
from oddsmith_core.replay import Replay

_SAMPLED_ROWS = 5000
"""Ample to find a field that gives the label away, and quick to go through."""


class Backtest:
    """`run` fills the attributes."""

    def __init__(
        self, source: Source, settings: Settings, replay: Replay, period: Period, baseline: Baseline | None
    ) -> None:
        self.source, self.settings, self.replay, self.baseline = source, settings, replay, baseline
        self.config = settings.config()
        self.judge = Judge(len(source), len(source.classes), period)
        self.sample = Sample(_SAMPLED_ROWS, header=source.header)
        self.played = self.labelled = 0
        self.late_labels = 0
        """Those that came after the wait: they are judged, but were not learned from."""
        self.rejected: Counter[str] = Counter()
        self.first_rejection = ""

    def run(self, scores: ScoreWriter | None, progress: Callable[[int], None]) -> None:
        for rows in in_steps(self.source):
            self._play(rows, scores)
            self.played += len(rows)
            progress(self.played)
        if self.replay.trainer.live is None:
            # A last retrain changes no score. It only tells whether the whole file would give a model.
            self.replay.finish()

    def _play(self, rows: Rows, scores: ScoreWriter | None) -> None:
        played = play(self.replay, rows)
        events, scored = played.events, played.scored
        baseline = self.baseline.probabilities(rows)[events.indices] if self.baseline else None
        self.judge.clock.note(self.played, rows.times)
        if scores:
            records = self.replay.scorer.records(events, scored, rows.events)
            scores.add(rows, events.indices, records, played.rejections)
        if played.rejections and not self.rejected:
            first = played.rejections[0]
            self.first_rejection = f"{self.source.where(rows.numbers[first.index])}: {first.detail}"
        self.rejected.update(each.kind for each in played.rejections)

        rows = rows if len(events) == len(rows) else rows[events.indices]
        places, labelled = self.played + events.indices, rows.labels != NO_LABEL
        self.labelled += int(np.count_nonzero(labelled))
        late = labelled & (rows.label_times - rows.times > self.config.wait)
        self.late_labels += int(np.count_nonzero(late))
        rows = replace(rows, labels=self.judge.period.outcomes(rows, places, self.settings))
        self.sample.add(events.features, rows.labels, rows.events)
        self.judge.add(places, rows, events, scored, baseline)
