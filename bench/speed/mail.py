"""Scoring raw mail beside bogofilter in bulk mode."""

import base64
import statistics
import tempfile
import time
from pathlib import Path

import click
import numpy as np

from bench.library.data import folder_argument
from bench.library.timing import Ratio, print_head, print_row
from bench.quality.stream import Stream
from bench.speed.stage import run
from oddsmith.allocator import tune_memory
from oddsmith_core.data.config import Config, Schema
from oddsmith_core.data.metrics import measure
from oddsmith_core.kernels.ragged import Ragged
from oddsmith_core.replay import Replay

_BATCH = 500
_VERDICTS = 0, 1, 2
"""bogofilter's exit statuses for spam, ham and unsure."""


@click.command()
@folder_argument
@click.option("--rounds", default=7)
def mail(folder: Path, rounds: int) -> None:
    """Both learn from half of FOLDER's SpamAssassin corpus, and score the other half, from bytes to text."""
    tune_memory()
    stream = Stream.read(folder / "spamassassin.jsonl.gz")
    messages = [base64.b64decode(event["mail_base64"]) for event in stream.events]
    labels, half = stream.labels, stream.half
    replay, times = Replay(Schema(format="rfc822"), Config()), np.arange(float(half))
    replay.play(Ragged.from_bytes(messages[:half]), times, labels[:half], times, np.zeros(half, bool))
    replay.finish()
    batches = [Ragged.from_bytes(messages[n : n + _BATCH]) for n in range(half, len(messages), _BATCH)]

    def ours() -> tuple[np.ndarray, float]:
        started, found = time.process_time(), []
        for values in batches:
            events, _ = replay.reader.events(values)
            scored = replay.scorer.score(events, float(half))
            replay.scorer.records(events, scored, values)
            found.append(scored.probabilities)
        return np.concatenate(found), time.process_time() - started

    with tempfile.TemporaryDirectory() as home:
        paths = np.array([f"{home}/{row}.eml" for row in range(len(messages))])
        for path, message in zip(paths, messages, strict=True):
            Path(path).write_bytes(message)

        def bogofilter(flag: str, files: np.ndarray) -> tuple[bytes, float]:
            return run(["bogofilter", "-C", "-d", home, flag, "-b"], "\n".join(files).encode(), _VERDICTS)

        def theirs() -> tuple[np.ndarray, float]:
            output, seconds = bogofilter("-TT", paths[half:])
            found = np.array([float(line.split()[-1]) for line in output.splitlines()])
            return 1e-6 + (1 - 2e-6) * found, seconds

        for label, flag in enumerate(("-n", "-s")):
            bogofilter(flag, paths[:half][labels[:half] == label])
        _, *turns = [(ours(), theirs()) for _ in range(1 + rounds)]

    print_head("Contender", "µs a message", "Over ours", "Log loss")
    for name, results in zip(("oddsmith", "bogofilter"), zip(*turns, strict=True), strict=True):
        seconds = [spent for _, spent in results]
        ratio, loss = Ratio.of(seconds, [own[1] for own, _ in turns]), measure(results[0][0], labels[half:])
        each = statistics.median(seconds) * 1e6 / (len(messages) - half)
        print_row(name, f"{each:.0f}", ratio, f"{loss.log_loss:.4f}")
