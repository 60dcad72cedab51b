"""Which rows of a file are judged."""

import math
from dataclasses import dataclass

import numpy as np

from oddsmith.errors import UserError
from oddsmith.files import Rows, Source
from oddsmith.setting_types import epoch_seconds
from oddsmith.settings import Settings
from oddsmith_core.batches import NO_LABEL


@dataclass(frozen=True)
class Period:
    """Places of rows in time order, from 0. Those from `first` to just before `stop` are judged."""

    first: int
    stop: int
    finished: int
    """The rows from here on were still waiting for their labels when the log ended."""

    @classmethod
    def of(
        cls,
        source: Source,
        settings: Settings,
        start: str | None = None,
        end: str | None = None,
        labels_until: str | None = None,
    ) -> "Period":
        """The texts are those of `--judge-from`, `--judge-to` and `--labels-until`."""
        finished = _finished(source, settings, labels_until)
        stop = len(source) if end is None else _place(source, end, "--judge-to")
        if start is None:
            # Where the wait is long, the second half may hold few finished rows or none.
            first = min(stop // 2, min(stop, finished) * 3 // 4)
        else:
            first = _place(source, start, "--judge-from")
        if first >= stop:
            raise UserError(
                f"No row of {source.name} lies from {start or 'its start'} to {end or 'its end'}. "
                "Check --judge-from and --judge-to."
            )
        return cls(first, max(first, min(stop, finished)), finished)

    def outcomes(self, rows: Rows, places: np.ndarray, settings: Settings) -> np.ndarray:
        """`Rows.outcomes` of the rows at `places`, but no label where the wait is unfinished."""
        return np.where(places < self.finished, rows.outcomes(settings.unlabelled), NO_LABEL)


def _finished(source: Source, settings: Settings, labels_until: str | None) -> int:
    """How many rows had all the time that a label may take.

    The others go whether or not their label has come. Those that have are the quick ones, such as clicks
    and fraud reports, and alone they would be no fair sample.
    """
    wait = settings.config().wait
    if settings.unlabelled == "skip":
        # The default wait is far longer than most labels take, and only the file's label times can tell.
        wait = min(wait, source.longest_delay) if source.longest_delay > settings.label_delay else 0.0
    end = None if labels_until is None else _time(source, labels_until, "--labels-until")
    if not wait or not source.timed:
        return len(source)
    if end is None:
        end, silent = -math.inf, False
        for rows in source:
            labelled = rows.labels != NO_LABEL
            end = max(end, rows.times[-1], rows.label_times.max(initial=-math.inf, where=labelled))
            silent |= not labelled.all()
        if not silent:
            return len(source)
    return _rows_before(source, math.nextafter(end - wait, math.inf))


def _place(source: Source, text: str, flag: str) -> int:
    if not text.endswith("%"):
        return _rows_before(source, _time(source, text, flag))
    if not 0 <= (percent := _number(text[:-1])) <= 100:
        raise UserError(f"{flag} cannot be {text!r}. Give a share of the rows from 0% to 100%, or a time.")
    return int(len(source) * percent / 100)


def _time(source: Source, text: str, flag: str) -> float:
    if not source.timed:
        raise UserError(f"{flag} {text} is no share such as 75%, and {source.name} has no times to go by.")
    return epoch_seconds(text, flag)


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def _rows_before(source: Source, time: float) -> int:
    return sum(int(np.searchsorted(rows.times, time)) for rows in source)
