"""A stream in memory, with the moments at which its labels become known, and the measure."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from oddsmith.files import Rows, open_rows
from oddsmith.settings import Settings
from oddsmith_core.batches import NO_LABEL
from oddsmith_core.measures import Quality, measure

REFITS = 10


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
        return cls(path, events, labels, len(source.classes), rows.numbers, taught, known, silent)

    @property
    def half(self) -> int:
        """The first row that is judged."""
        return len(self.events) // 2

    @property
    def kind(self) -> str:
        fields = self.events[0].keys()
        return "mail" if fields & {"mail", "mail_base64"} else "text" if "text" in fields else "table"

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
