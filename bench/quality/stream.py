"""A stream in memory, with the moments at which its labels become known, and the measure."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from oddsmith.files import Rows, open_rows
from oddsmith.settings import Settings
from oddsmith_core.batches import NO_LABEL
from oddsmith_core.data.metrics import Quality, measure

REFITS = 10


def files_at(paths: Iterable[Path]) -> dict[str, Path]:
    """These files and those in these folders, by their names up to the dot."""
    found = [file for path in paths for file in (sorted(path.iterdir()) if path.is_dir() else [path])]
    return {file.name.partition(".")[0]: file for file in found}


def as_number(value: Any) -> float:
    """NaN for what is none, or is so large that it must be an id."""
    try:
        number = float(value)
    except (TypeError, ValueError):
        return math.nan
    return number if abs(number) < 1e15 else math.nan


@dataclass(frozen=True)
class Stream:
    """Rows are in time order."""

    path: Path
    events: list[dict[str, Any]]
    """Without id, time and label."""
    labels: np.ndarray
    classes: int
    numbers: np.ndarray
    """Each row's place in the file, from 1."""
    taught: np.ndarray
    """The rows that have a label, in the order in which their labels become known."""
    known: np.ndarray
    """For each row, how many of `taught` are known strictly before its time."""
    silent: bool
    """Only positives are labelled, so silence means negative and there is nothing to teach the peers."""
    times: np.ndarray
    label_times: np.ndarray

    @classmethod
    def read(cls, path: Path) -> "Stream":
        with open_rows(path, Settings(), labelled=True) as source:
            rows = Rows.concatenate(list(source))
        events = [
            {field: value for field, value in orjson.loads(event).items() if field not in ("id", "time")}
            for event in rows.events.to_bytes()
        ]
        taught = np.flatnonzero(rows.labels != NO_LABEL)
        taught = taught[np.argsort(rows.label_times[taught], kind="stable")]
        known = np.searchsorted(rows.label_times[taught], rows.times)
        silent = not (rows.labels == 0).any()
        labels = np.maximum(rows.labels, 0) if silent else rows.labels
        times = rows.times, rows.label_times
        return cls(path, events, labels, len(source.classes), rows.numbers, taught, known, silent, *times)

    @property
    def half(self) -> int:
        """The first row that is judged."""
        return len(self.events) // 2

    @property
    def kind(self) -> str:
        fields = self.events[0].keys()
        return "mail" if fields & {"mail", "mail_base64"} else "text" if "text" in fields else "table"

    @cached_property
    def fields(self) -> list[str]:
        return list(dict.fromkeys(field for event in self.events for field in event))

    def codes(self, field: str) -> np.ndarray:
        """A field's values, numbered from 1 as they first appear. 0 where an event lacks it."""
        codes = {repr(None): 0}
        return np.array([codes.setdefault(repr(event.get(field)), len(codes)) for event in self.events])

    def numbers_of(self, field: str) -> np.ndarray | None:
        """A field's values if they are all numbers, with NaN where an event lacks it."""
        values = [event.get(field) for event in self.events]
        numbers = np.array([*map(as_number, values)])
        return numbers if np.isnan(numbers).sum() == values.count(None) else None

    def lessons(self) -> Iterator[tuple[int, list[int]]]:
        """For a peer that learns online: each row, and the rows to learn from just before scoring it."""
        taught = self.taught.tolist()
        for row, (first, last) in enumerate(pairwise([0, *self.known.tolist()])):
            yield row, taught[first:last]

    def refits(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For a peer that is refitted: the rows to learn from, and the tenth of the judged rows to score."""
        for block in np.array_split(np.arange(self.half, len(self.events)), REFITS):
            yield self.taught[: self.known[block[0]]], block

    def judge(self, probabilities: np.ndarray) -> Quality:
        """`probabilities` are those of the second half."""
        labels = self.labels[self.half :]
        return measure(probabilities[labels != NO_LABEL], labels[labels != NO_LABEL])
