"""The service's scorer, joiner and trainer, set up for the rows of a file."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from oddsmith.disk_archive import DiskArchive
from oddsmith.files import Rows, Source
from oddsmith.settings import Settings
from oddsmith_core.data.labels import USUAL, reporter_hash
from oddsmith_core.importance.ablation import Ranking, rank
from oddsmith_core.joining.archive import Archive, MemoryArchive
from oddsmith_core.replay import Played, Replay

_FITS_IN_MEMORY = 1 << 30
_LEAST_STEP = 500


@contextmanager
def replaying(source: Source, settings: Settings) -> Iterator[Replay]:
    classes = () if source.classes == USUAL else source.classes
    # Whatever the service reads, a file's rows have fields, and its labels are no records of their own.
    settings = replace(settings, classes=classes, format="json", default_label=None)
    config = settings.config()
    if config.unlabelled == "skip":
        # A row has one label, so unless silence counts, there is nothing to wait for after the slowest.
        slowest = max(float(source.longest_delay), settings.label_delay)
        config = replace(config, wait=min(config.wait, slowest + 1))
    with _archive(source, settings) as archive:
        replay = Replay(settings.schema(), config, archive)
        replay.reader.header = source.header
        yield replay


def in_steps(source: Source) -> Iterator[Rows]:
    """Its rows, in enough batches for a progress bar to move."""
    step = max(_LEAST_STEP, len(source) // 100)
    return (batch[first : first + step] for batch in source for first in range(0, len(batch), step))


def play(replay: Replay, rows: Rows) -> Played:
    names = rows.reporters.to_bytes() if len(rows.reporters.values) else []
    reporters = np.array([reporter_hash(name.decode()) for name in names], np.uint64) if names else None
    answers = rows.labels, rows.label_times, rows.audited
    return replay.play(rows.events, rows.times, *answers, rows.successors, reporters)


def ranking_of(replay: Replay) -> Ranking:
    """Which fields matter to the last model that went live."""
    figures = next((verdict.figures for verdict in reversed(replay.verdicts) if verdict.passed), {})
    return rank(figures, replay.reader.names)


@contextmanager
def _archive(source: Source, settings: Settings) -> Iterator[Archive]:
    """Where events wait for their labels: for a large file on disk, as in the service."""
    if source.size <= _FITS_IN_MEMORY:
        yield MemoryArchive()
        return
    settings.data_dir.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="backtest-", dir=settings.data_dir) as folder:
        yield DiskArchive(Path(folder))
