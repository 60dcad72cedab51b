"""A scheduled retrain beside `CalibratedClassifierCV` over liblinear, which has to start afresh each time."""

import statistics
import time
import warnings
from functools import partial
from typing import Any

import click
import numpy as np
import pyarrow as pa
from scipy import sparse
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

from bench.library.timing import Ratio, print_head, print_row
from bench.speed.traffic import Clicks, Traffic
from oddsmith.allocator import tune_memory
from oddsmith_core.data.config import Config, Schema
from oddsmith_core.data.metrics import measure
from oddsmith_core.replay import Replay
from oddsmith_core.training.schedule import Retrain
from oddsmith_core.training.trainer import Trainer, Verdict
from oddsmith_core.training.tuning import FOLDS

_SLIDES = 20
"""In one turn of the window."""
_NEAR = 1.001


class _TimedTrainer(Trainer):
    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.spent: list[tuple[bool, float]] = []
        """For each retrain, whether it swept the whole window, and its CPU seconds."""

    def retrain(self, number: int, now: float, plan: Retrain | None = None) -> Verdict:
        started = time.process_time()
        verdict = super().retrain(number, now, plan)
        self.spent.append((verdict.figures.get("swept_whole_window", False), time.process_time() - started))
        return verdict


@click.command()
@click.option("--window", default=1_000_000)
@click.option("--rounds", default=3, help="Each is a full turn of the window for us, and a fit for the peer.")
@click.option("--alone", is_flag=True, help="Without the peer.")
def retrain(window: int, rounds: int, alone: bool) -> None:
    """Every retrain of one turn of the window."""
    tune_memory()
    config = Config(window_examples=window, window_bytes=max(Config.window_bytes, 2000 * window))
    replay, traffic, slide = Replay(Schema(), config), Traffic(), window // _SLIDES
    replay.trainer = trainer = _TimedTrainer(config)
    recent: list[Clicks] = []

    def turn() -> float:
        """Plays one window's worth, and returns the log loss of its last 5%."""
        trainer.spent, recent[:-1] = [], []
        for _ in range(_SLIDES):
            recent.append(clicks := traffic.take(slide))
            times = np.arange(traffic.taken - slide, traffic.taken, dtype=float)
            played = replay.play(clicks.events(), times, clicks.labels, times + 60, np.zeros(slide, bool))
        return measure(played.scored.probabilities, clicks.labels).log_loss

    turn()
    ours, theirs, losses, peer = [], [], [], None
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning), threadpool_limits(1):
        for _ in range(rounds):
            loss = turn()
            ours.append(np.array(trainer.spent))
            if not alone:
                inputs, labels = _one_hot(recent), np.concatenate([clicks.labels for clicks in recent])
                known, judged = (inputs[:-slide], labels[:-slide]), (inputs[-slide:], labels[-slide:])
                peer = peer or _quickest(known, judged, loss)
                theirs.append(_fit(CalibratedClassifierCV(peer, cv=FOLDS), known, judged))
            losses.append(loss)

    click.echo(f"\nA window of {window:,}. Our log loss on the next 5%: {np.mean(losses):.4f}.")
    if theirs:
        seconds, loss = np.mean(theirs, axis=0)
        click.echo(f"The peer's: {loss:.4f}, in {seconds:.1f} s with {FOLDS} folds of {peer}.")
    print_head("Retrain", "In a turn", "CPU seconds", "µs a new example", "The peer's time over ours")
    for name, kinds in {"Update": [0], "Sweep": [1], "Their mix": [0, 1]}.items():
        chosen = [spent[np.isin(spent[:, 0], kinds), 1] for spent in ours]
        if all(map(len, chosen)):
            means = [float(each.mean()) for each in chosen]
            ratio = Ratio.of([seconds for seconds, _ in theirs], means) if theirs else "-"
            mean, count = statistics.median(means), np.mean([len(each) for each in chosen])
            print_row(name, f"{count:.1f}", f"{mean:.3f}", f"{mean * count * 1e6 / window:.1f}", ratio)


def _one_hot(parts: list[Clicks]) -> sparse.csr_matrix:
    """Counts by their size, and no value that came only once. The peer is not charged for this."""
    table, columns, width = pa.concat_tables(part.table for part in parts).drop_columns("id"), [], 0
    for column in table.columns:
        if column.type == pa.string():
            codes = column.combine_chunks().dictionary_encode().indices.to_numpy()
        else:
            codes = np.frexp(column.fill_null(-1).to_numpy() + 1)[1]
        columns.append(codes + width)
        width += codes.max() + 1
    places = np.column_stack(columns).ravel()
    matrix = sparse.csr_matrix((np.ones(len(places)), places, np.arange(len(table) + 1) * len(columns)))
    return matrix[:, np.bincount(places) > 1]


def _fit(model: Any, known: tuple, judged: tuple) -> tuple[float, float]:
    started = time.process_time()
    model.fit(*known)
    return time.process_time() - started, measure(model.predict_proba(judged[0])[:, 1], judged[1]).log_loss


def _quickest(known: tuple, judged: tuple, ours: float) -> LogisticRegression:
    """The solver and the iterations that soonest reach our loss, or else 0.1% above the best of its own."""
    make = partial(LogisticRegression, solver="liblinear", random_state=0)
    best, prior = min(
        (_fit(make(dual=True, C=c, max_iter=5), known, judged)[1], c) for c in (0.01, 0.03, 0.1)
    )
    reached = []
    for dual in (True, False):
        for iterations in range(1, 6):
            model = make(dual=dual, C=prior, max_iter=iterations)
            seconds, loss = _fit(model, known, judged)
            if loss <= max(ours, _NEAR * best):
                reached.append((seconds, dual, model))
            if reached and seconds >= min(reached)[0]:
                break
    return min(reached)[2]
