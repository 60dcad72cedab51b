"""Plays a file's rows in time order, and gathers what the summary and the report need."""

import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from oddsmith.backtest.judge import Judge
from oddsmith.backtest.scores import ScoreWriter
from oddsmith.backtest.slices import Slices
from oddsmith.files import Rows, Source
from oddsmith.settings import Settings
from oddsmith.spool import Spool
from oddsmith_core.archive import Archive, MemoryArchive
from oddsmith_core.batches import NO_LABEL
from oddsmith_core.classes import USUAL
from oddsmith_core.network import Sample
from oddsmith_core.replay import Replay

_FITS_IN_MEMORY = 1 << 30
_LEAST_STEP = 500
"""Rows played between two moves of the progress bar."""
_SAMPLED_ROWS = 5000
"""Ample to find a field that gives the label away, and quick to go through."""


@contextmanager
def waiting_room(source: Source, settings: Settings) -> Iterator[Archive]:
    """Where events wait for their labels: for a large file on disk, as in the service."""
    if source.size <= _FITS_IN_MEMORY:
        yield MemoryArchive()
        return
    settings.data_dir.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="backtest-", dir=settings.data_dir) as folder:
        yield Spool(Path(folder))


class Backtest:
    """`run` fills the attributes. Slices cost time, and are kept only if `sliced`."""

    def __init__(self, source: Source, settings: Settings, archive: Archive, sliced: bool = False) -> None:
        classes = () if source.classes == USUAL else source.classes
        self.source = source
        # Whatever the service reads, a file's rows have fields, and its labels are no records of their own.
        self.settings = replace(settings, classes=classes, format="json", default_label=None)
        self.config = self.settings.config()
        # A row has one label, so unless silence counts, there is nothing to wait for after the slowest.
        wait = self.config.wait
        if self.config.unlabelled == "skip":
            wait = min(wait, float(source.longest_delay) + 1)
        self.replay = Replay(self.settings.schema(), replace(self.config, wait=wait), archive)
        self.replay.reader.header = source.header
        self.judge = Judge(len(source), len(source.classes))
        self.sample = Sample(_SAMPLED_ROWS, header=source.header)
        self.slices = Slices(self.replay.reader) if sliced else None
        self.played = self.labelled = 0
        self.late_labels = 0
        """Those that came after the wait: they are judged, but were not learned from."""
        self.rejected: Counter[str] = Counter()
        self.first_rejection = ""

    def run(self, scores: ScoreWriter | None, progress: Callable[[int], None]) -> None:
        step = max(_LEAST_STEP, len(self.source) // 100)
        for batch in self.source:
            for first in range(0, len(batch), step):
                self._play(rows := batch[first : first + step], scores)
                self.played += len(rows)
                progress(self.played)
        if self.replay.trainer.live is None:
            # A last retrain changes no score. It only tells whether the whole file would give a model.
            self.replay.finish()

    def _play(self, rows: Rows, scores: ScoreWriter | None) -> None:
        played = self.replay.play(rows.events, rows.times, rows.labels, rows.label_times, rows.audited)
        events, scored = played.events, played.scored
        if scores:
            scores.add(
                rows,
                events.indices,
                self.replay.scorer.records(events, scored, rows.events),
                played.rejections,
            )
        if played.rejections and not self.rejected:
            first = played.rejections[0]
            self.first_rejection = f"row {rows.numbers[first.index]:,}: {first.detail}"
        self.rejected.update(each.kind for each in played.rejections)

        rows = rows if len(events) == len(rows) else rows[events.indices]
        labelled = rows.labels != NO_LABEL
        self.labelled += int(np.count_nonzero(labelled))
        late = labelled & (rows.label_times - rows.times > self.config.wait)
        self.late_labels += int(np.count_nonzero(late))
        if self.config.unlabelled == "negative":
            rows = replace(rows, labels=np.maximum(rows.labels, 0))
        self.sample.add(events.features, rows.labels, rows.events)
        judged = self.judge.add(self.played + events.indices, rows, scored, events.weights)
        if self.slices and judged.any():
            self.slices.add(events[judged], rows[judged], scored.probabilities[judged])
