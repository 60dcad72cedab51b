"""What a backtest is compared with: the scores that another system logged, or a run with other settings."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Protocol

import numpy as np

from oddsmith.backtest.replaying import play
from oddsmith.errors import UserError
from oddsmith.files import Rows, Source
from oddsmith.setting_sources import from_file
from oddsmith.settings import DECLARATIONS, Settings
from oddsmith_core.features import marks
from oddsmith_core.features.json_scanner import Scanner
from oddsmith_core.replay import Replay

_NO_NUMBER = {b"na", b"n/a", b"nan", b"null", b"none", rb"\\n"}
_READING = ("id_field", "time_field", "label_field", "label_time_field", "classes", "default_label")


class Baseline(Protocol):
    name: str

    def probabilities(self, rows: Rows) -> np.ndarray:
        """For the next rows in time order. NaN where it has none."""

    def warnings(self) -> Iterator[str]: ...


class LoggedScores:
    def __init__(self, source: Source, field: str) -> None:
        if len(source.classes) != 2:
            raise UserError(
                f"--baseline-field needs two classes, and {source.name} has {len(source.classes):,}. "
                "Compare other settings with --against, or leave it out."
            )
        self.name, self._source = field, source
        self._scanner = Scanner([field], only_marks=True)
        self._certain_and_wrong = 0
        # A wrong name should not cost a whole replay.
        if all(np.isnan(self._read(rows)).all() for rows in source):
            raise UserError(f"No row of {source.name} has a number in {field!r}. Check --baseline-field.")

    def probabilities(self, rows: Rows) -> np.ndarray:
        found = self._read(rows)
        self._certain_and_wrong += int(np.count_nonzero(found == 1 - rows.labels))
        return found

    def warnings(self) -> Iterator[str]:
        if self._certain_and_wrong:
            yield (
                f"{self.name} is exactly 0 or 1 in {self._certain_and_wrong:,} rows whose label is the "
                "opposite, and each costs it 35 nats. If the log rounds it, the comparison is unfair to it."
            )

    def _read(self, rows: Rows) -> np.ndarray:
        scan = self._scanner.scan(rows.events, self._source.header)
        found = marks.numbers(scan.text, scan.marks[0])
        for row in np.flatnonzero(marks.present(scan.marks[0]) & ~((found >= 0) & (found <= 1))).tolist():
            text = marks.raw(scan.text, scan.marks[0, row]).strip(b'"')
            if text.lower() not in _NO_NUMBER:
                raise UserError(
                    f"In {self._source.name}, {self._source.where(rows.numbers[row])} has "
                    f"{text.decode()!r:.60} in {self.name!r}. --baseline-field takes the positive class's "
                    "probability, from 0 to 1."
                )
        return found


class OtherRun:
    """`delays` are the `--label-delay` that the rows were read with, and this run's."""

    def __init__(self, name: str, replay: Replay, delays: tuple[float, float]) -> None:
        self.name, self._replay, self._delays = name, replay, delays

    def probabilities(self, rows: Rows) -> np.ndarray:
        baseline_label_times, main_label_times = (rows.times + delay for delay in self._delays)
        known = np.where(rows.label_times == baseline_label_times, main_label_times, rows.label_times)
        played = play(self._replay, replace(rows, label_times=known))
        found = np.full((len(rows), *played.scored.probabilities.shape[1:]), np.nan)
        found[played.events.indices] = played.scored.probabilities
        return found

    def warnings(self) -> Iterator[str]:
        if self._replay.trainer.live is None:
            yield f"No model was trained with the settings of {self.name}."


def other_settings(settings: Settings, path: Path) -> Settings:
    """`settings`, but for those that the TOML file gives."""
    given = {
        name: DECLARATIONS[name].parse(text, place) for name, text, place in from_file(DECLARATIONS, path)
    }
    for name, value in given.items():
        reads = name in _READING or (DECLARATIONS[name].section == "files" and name != "label_delay")
        if reads and value != getattr(settings, name):
            raise UserError(
                f"{path} sets {DECLARATIONS[name].key}, but both runs must read the same rows and labels. "
                f"Give {DECLARATIONS[name].flag} on the command line."
            )
    return replace(settings, **given, given=settings.given | given.keys())
