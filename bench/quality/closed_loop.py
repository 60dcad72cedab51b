"""Mail filters that learn from users' reports alone: `python -m bench.quality.closed_loop FILE`."""

import base64
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import click
import numpy as np
import orjson

from bench.quality import peers
from bench.quality.stream import Stream
from oddsmith_core.batches import NO_LABEL
from oddsmith_core.data.config import Config, Schema
from oddsmith_core.data.labels import reporter_hash
from oddsmith_core.kernels.ragged import Ragged
from oddsmith_core.replay import Replay

FALSE_POSITIVE_RATE = 0.001
_REPORTED = np.array([0.2, 0.5])
"""The shares of false positives, and of missed spam."""
_WRONG = 0.03
_USERS = 50
_ROUND = 25
"""Messages that come before their reports do."""
_START, _GAP = 1_767_225_600.0, 60.0


class Filter(Protocol):
    """It is made from all the messages and the labels of the first of them, which are the archive."""

    def judge(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The probabilities and the verdicts of the next messages."""

    def learn(self, rows: np.ndarray, labels: np.ndarray, users: np.ndarray) -> None: ...


class Oddsmith:
    def __init__(self, messages: list[bytes], archive: np.ndarray, rate: float = FALSE_POSITIVE_RATE) -> None:
        events = [orjson.dumps({"mail_base64": base64.b64encode(each).decode()}) for each in messages]
        self.replay, self._events = (
            Replay(Schema(), Config(false_positive_rate=rate)),
            Ragged.from_bytes(events),
        )
        self._times = _START + _GAP * np.arange(len(messages))
        self._play(np.arange(len(archive)), archive)

    def judge(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._play(rows, np.full(len(rows), NO_LABEL))

    def learn(self, rows: np.ndarray, labels: np.ndarray, users: np.ndarray) -> None:
        reporters = np.array([reporter_hash(user) for user in users], np.uint64)
        self.replay.label(rows, labels, np.full(len(rows), self._now + _GAP / 2), reporters)

    def _play(self, rows: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        times = self._times[rows]
        scored = self.replay.play(self._events[rows], times, labels, times, np.zeros(len(rows), bool)).scored
        self._now = times[-1]
        return scored.probabilities, scored.flags


class Bogofilter:
    """With default settings."""

    def __init__(self, messages: list[bytes], archive: np.ndarray, folder: Path) -> None:
        self._folder = folder
        for row, message in enumerate(messages):
            (folder / f"{row}.eml").write_bytes(message)
        self.learn(np.arange(len(archive)), archive, archive)

    def judge(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        verdicts, probabilities = zip(*(line.split()[-2:] for line in self._run("-T", rows)), strict=True)
        return np.array(probabilities, float), np.array(verdicts) == "S"

    def learn(self, rows: np.ndarray, labels: np.ndarray, users: np.ndarray) -> None:
        for label in np.unique(labels):
            self._run("-s" if label else "-n", rows[labels == label])

    def _run(self, flag: str, rows: np.ndarray) -> list[str]:
        command = ["bogofilter", "-C", "-d", ".", flag, "-B", *(f"{row}.eml" for row in rows)]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", cwd=self._folder)
        if done.returncode not in (0, 1, 2):  # Spam, ham and unsure.
            raise RuntimeError(f"bogofilter failed: {done.stderr}")
        return done.stdout.splitlines()


@dataclass(frozen=True)
class Outcome:
    """Of the messages after the archive."""

    spam: np.ndarray
    probabilities: np.ndarray
    flags: np.ndarray
    reports: int

    @property
    def missed(self) -> float:
        return float(np.mean(~self.flags[self.spam]))

    @property
    def false_positives(self) -> int:
        return int(np.count_nonzero(self.flags[~self.spam]))

    def missed_at(self, false_positives: int) -> float:
        """With the threshold put, in hindsight, where so many good messages are above it."""
        threshold = np.sort(self.probabilities[~self.spam])[-1 - false_positives]
        return float(np.mean(self.probabilities[self.spam] <= threshold))


def closed_loop(mail: Filter, labels: np.ndarray, first: int, seed: int, users: int | None) -> Outcome:
    """From the message `first` on. With 0 `users` reports name nobody, and with None there are no reports.

    A wrong report is of a message that was judged rightly.
    """
    draws = np.random.default_rng(seed).random((3, len(labels)))
    judged, reports, wrong = [], 0, 0
    for rows in np.split(np.arange(first, len(labels)), range(_ROUND, len(labels) - first, _ROUND)):
        judged.append(mail.judge(rows))
        if users is None:
            continue
        mistaken = judged[-1][1] != labels[rows]
        told = mistaken & (draws[0, rows] < _REPORTED[labels[rows]])
        reports += np.count_nonzero(told)
        due = max(round(reports * _WRONG / (1 - _WRONG)) - wrong, 0)
        slips = np.flatnonzero(~mistaken)[draws[1, rows[~mistaken]].argsort()[:due]]
        told[slips], wrong = True, wrong + len(slips)
        names = [f"user{int(draw * users)}" if users else "" for draw in draws[2, rows[told]]]
        mail.learn(rows[told], 1 - judged[-1][1][told], np.array(names))
    probabilities, flags = map(np.concatenate, zip(*judged, strict=True))
    return Outcome(labels[first:] == 1, probabilities, flags, reports + wrong)


@click.command()
@click.argument("path", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--archive", default=2000, show_default=True, help="How many messages come with their labels.")
@click.option("--seed", default=0, show_default=True)
@click.option("--shuffle", is_flag=True, help="Take the messages in a random order, and not by their times.")
def main(path: Path, archive: int, seed: int, shuffle: bool) -> None:
    """Print a Markdown table for the labelled mail at PATH.

    After the archive, users report half of the missed spam and a fifth of the false positives, and 3% of
    their reports are wrong. oddsmith runs with --false-positive-rate 0.001.
    """
    stream = Stream.read(path)
    order = np.random.default_rng(seed).permutation(stream.taught) if shuffle else np.sort(stream.taught)
    every = peers._messages(stream)
    messages, labels = [every[row] for row in order], stream.labels[order]
    with tempfile.TemporaryDirectory() as folder:
        peer = closed_loop(Bogofilter(messages, labels[:archive], Path(folder)), labels, archive, seed, 0)
    click.echo("| Filter | Reports | False positives | Spam missed | At bogofilter's false positives |")
    click.echo("|---|--:|--:|--:|--:|")

    def show(name: str, outcome: Outcome) -> None:
        shares = f"{outcome.missed:.1%} | {outcome.missed_at(peer.false_positives):.1%}"
        click.echo(f"| {name} | {outcome.reports} | {outcome.false_positives} | {shares} |")

    show("bogofilter", peer)
    for name, users in {
        "frozen": None,
        "reports with no name": 0,
        f"reports by {_USERS} users": _USERS,
    }.items():
        show(
            f"oddsmith, {name}",
            closed_loop(Oddsmith(messages, labels[:archive]), labels, archive, seed, users),
        )


if __name__ == "__main__":
    main()
