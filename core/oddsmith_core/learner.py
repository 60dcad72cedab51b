"""From the window to a candidate model: the first stage, the second stage and their normalizers."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from oddsmith_core.batches import Batch
from oddsmith_core.calibration import Calibration
from oddsmith_core.columns import EVERY_EVENT
from oddsmith_core.config import Config
from oddsmith_core.first_stage import FirstStage
from oddsmith_core.measures import losses
from oddsmith_core.model import Model
from oddsmith_core.odds import against_the_rest, log_losses
from oddsmith_core.rules import ALONE
from oddsmith_core.second_stage import Blend, SecondStage
from oddsmith_core.window import Rows, Window, joined, picked
from oddsmith_core.knobs import K

_CHEAP_WINDOW = K("cheap", 1_000_000)
"""Up to this many features in all, every retrain sweeps the whole window."""
_MOST_UNSWEPT = K("unswept", 0.35)
"""The share of a large window that may come in by updates before all of it is swept again."""
_FITTED_ROWS = K("fitted", 30_000)
_JUDGED_ROWS = 100_000
_NEWEST_SHARE = 0.05
_ENOUGH_AUDITS = 50
_ENOUGH_OF_A_CLASS = 5


@dataclass(frozen=True)
class HeldOut(Batch):
    """Recent examples, with scores from models that had not seen them."""

    indices: np.ndarray
    """Each one's place among all the examples that have come."""
    labels: np.ndarray
    weights: np.ndarray
    counts: np.ndarray
    """How many events each stands for."""
    folds: np.ndarray
    plain: np.ndarray
    informed: np.ndarray
    """NaN where the example has no signals."""


@dataclass(frozen=True)
class Candidate:
    model: Model
    figures: dict[str, Any]
    ages: np.ndarray
    """Of the judged examples, as places from the window's end."""
    losses: np.ndarray
    weights: np.ndarray


class Learner:
    def __init__(self, config: Config) -> None:
        self._classes = config.classes
        self._first, self._second = FirstStage(config), SecondStage()
        self._held_out: HeldOut | None = None
        self._position = -1
        self._unswept = self._arrived = 0
        self._by_audits = self._blended = False

    def fit(self, window: Window, number: int, thorough: bool = False) -> Candidate:
        """The window must hold two classes. `thorough` sweeps all of it, however little is new."""
        chunks, new_chunks = window.chunks, window.after(self._position)
        new = sum(map(len, new_chunks))
        self._unswept, self._arrived = self._unswept + new, self._arrived + new
        by_audits = _has_both(
            np.concatenate([chunk.labels[chunk.audited] for chunk in chunks]), _ENOUGH_AUDITS
        )
        work = sum(len(chunk.keys.values) for chunk in chunks)
        allowed = min(_NEWEST_SHARE * work / _CHEAP_WINDOW, _MOST_UNSWEPT) * (work > _CHEAP_WINDOW)
        thorough |= not new or self._unswept >= allowed * len(window) or by_audits != self._by_audits
        # Signals begin with the first model, and come back after a backlog.
        thorough |= not self._blended and any(len(chunk.signals.values) for chunk in new_chunks)
        self._by_audits, self._position = by_audits, window.position
        if thorough or self._held_out is None:
            self._unswept = 0
            self._held_out = self._refit(chunks, new)
        else:
            self._held_out = HeldOut.concatenate([self._held_out, self._update(new_chunks)])[-_JUDGED_ROWS:]
        return self._assemble(self._held_out, window, number)

    def _refit(self, chunks: list[Rows], new: int) -> HeldOut:
        log_odds = self._first.refit(chunks, new)
        usable = np.flatnonzero(self._usable(chunks))
        misses = 1 - np.exp(-log_losses(log_odds[usable], joined(chunks, "labels")[usable]))
        kept, thinning = _thin(
            misses, joined(chunks, "ids")[usable], _FITTED_ROWS * 2 // (1 + log_odds.shape[1]) + 1
        )
        indices = usable[kept]
        rows, log_odds = picked(chunks, indices), log_odds[indices]
        held_out = self._held(rows, indices + self._arrived - sum(map(len, chunks)), log_odds, thinning)
        informed = rows.signals.lengths > 0
        self._blended = _has_both(rows.labels[informed], 100)
        if self._blended:
            rows = rows if informed.all() else rows[informed]
            weights, strengths = held_out.weights[informed], self._first.strengths
            held_out.informed[informed] = self._second.fit(rows, log_odds[informed], weights, strengths)
        return held_out

    def _update(self, chunks: list[Rows]) -> HeldOut:
        log_odds = self._first.update(chunks)
        indices = np.flatnonzero(self._usable(chunks))[-_JUDGED_ROWS:]
        rows = picked(chunks, indices)
        held_out = self._held(rows, indices + self._arrived - len(log_odds), log_odds[indices], np.ones(1))
        informed = rows.signals.lengths > 0
        if self._blended and informed.any():
            rows = rows if informed.all() else rows[informed]
            held_out.informed[informed] = self._second.blend.scores(
                held_out.plain[informed], rows.keys, rows.signals
            )
        return held_out

    def _usable(self, chunks: list[Rows]) -> np.ndarray:
        """Users mostly report mistakes. So given enough audit labels, only those say how likely things are."""
        return (joined(chunks, "weights") > 0) & (joined(chunks, "audited") | (not self._by_audits))

    def _held(self, rows: Rows, indices: np.ndarray, log_odds: np.ndarray, thinning: np.ndarray) -> HeldOut:
        weights, plain = rows.weights / self._first.unit * thinning, log_odds.astype(np.float32)
        counts = rows.boosts * thinning
        return HeldOut(indices, rows.labels, weights, counts, rows.folds, plain, np.full_like(plain, np.nan))

    def _assemble(self, held_out: HeldOut, window: Window, number: int) -> Candidate:
        first = self._first
        recent = self._arrived - _NEWEST_SHARE * len(window)
        plain, plain_losses = _calibrate(held_out, held_out.plain, recent)
        blend, informed, example_losses = Blend.untrained(), plain, plain_losses
        has_signals = ~np.isnan(held_out.informed[:, 0])
        if self._blended and _has_both(held_out.labels[has_signals], 100):
            part = held_out if has_signals.all() else held_out[has_signals]
            calibration, part_losses = _calibrate(part, part.informed, recent)
            if part.weights @ (part_losses - plain_losses[has_signals]) < K("stand", 0):
                blend, informed, example_losses = self._second.blend, calibration, plain_losses.copy()
                example_losses[has_signals] = part_losses
        rules = np.array(first.rules.rules, np.int64).reshape(-1, 4)
        model = Model(
            number, self._classes, window.position, first.unit, rules, *first.served(), blend, plain, informed
        )

        weights = held_out.weights
        totals = np.bincount(held_out.labels, weights, len(self._classes)) + 1 / len(self._classes)
        base_losses = -np.log(totals / totals.sum())[held_out.labels]
        # The normalizer has fitted a few numbers to these very examples.
        beats_base = not weights @ (base_losses - example_losses) < 2
        if not beats_base:
            model, example_losses = _base_rate(model, totals), base_losses
        loss, base_loss = (float(weights @ each / weights.sum()) for each in (example_losses, base_losses))
        figures = {
            "examples": len(window),
            "features": len(model.keys) - 1,
            "log_loss": loss,
            "base_log_loss": base_loss,
            "gain": 100 * (1 - loss / base_loss),
            "base_rate_only": not beats_base,
            "second_stage": beats_base and informed is not plain,
            "calibrated_by_audits": self._by_audits,
            "swept_whole_window": not self._unswept,
            "prior": first.priors.level,
            "half_life": round(len(window) / first.recency.halvings) if first.recency.halvings else None,
            **(self._strengths() if beats_base else {"groups": [], "crosses": []}),
        }
        return Candidate(model, figures, self._arrived - held_out.indices, example_losses, weights)

    def _strengths(self) -> dict[str, list[dict[str, Any]]]:
        strengths, crosses = dict(self._first.strengths), []
        for rule in self._first.rules.rules:
            strength = strengths.pop(rule.group, 0.0)
            if rule.second == ALONE:
                strengths[rule.first] = strengths.get(rule.first, 0.0) + strength
            else:
                crosses.append({"groups": [rule.first, rule.second], "strength": strength})
        groups = [{"group": group, "strength": each} for group, each in strengths.items() if each > 0]
        return {
            name: sorted(found, key=lambda each: -each["strength"])[:64]
            for name, found in (("groups", groups), ("crosses", crosses))
        }


def _has_both(labels: np.ndarray, enough: int) -> bool:
    return len(labels) >= enough and len(labels) - np.bincount(labels).max() >= _ENOUGH_OF_A_CLASS


def _thin(misses: np.ndarray, ids: np.ndarray, room: int) -> tuple[np.ndarray, np.ndarray]:
    """About `room` recent rows, and how many each stands for.

    Where most examples are easy, as with rare clicks, a longer span is taken and its easy rows are thinned.
    """
    if len(misses) <= room:
        return np.arange(len(misses)), np.ones(len(misses))
    first = max(len(misses) - int(room / np.clip(4 * misses[-4 * room :].mean(), 0.01, 1)), 0)
    worth = misses[first:] + misses[first:].mean() / 2 + 1e-9
    chances = np.ones(len(worth))
    if len(worth) > room:
        scale = room / worth.sum()
        for _ in range(4):
            scale *= room / np.minimum(scale * worth, 1).sum()
        chances = np.minimum(scale * worth, 1)
    lots = (ids[first:] * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(11)) / 2.0**53
    kept = np.flatnonzero(lots < chances)
    return first + kept, 1 / chances[kept]


def _calibrate(rows: HeldOut, scores: np.ndarray, recent: float) -> tuple[Calibration, np.ndarray]:
    """A calibration of held-out scores, and each row's loss under it."""
    newest = int(np.count_nonzero(rows.indices >= recent)) * K("drift", 1)
    calibration = Calibration.fit(scores, rows.labels, rows.weights, rows.counts, rows.folds, newest)
    return calibration, losses(calibration.normalizer.probabilities(scores).squeeze(), rows.labels)


def _base_rate(model: Model, totals: np.ndarray) -> Model:
    scores = np.log(totals[1:] / totals[0] if len(totals) == 2 else totals / totals.sum()).astype(np.float32)
    calibration = Calibration.constant(float(against_the_rest(scores[None]).max()))
    return replace(
        model,
        rules=model.rules[:0],
        keys=np.array([EVERY_EVENT]),
        weights=scores[:, None],
        blend=Blend.untrained(),
        plain=calibration,
        informed=calibration,
    )
