"""From the window to a candidate model: the first stage, the second stage and their normalizers."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from oddsmith_core.audits import Audits
from oddsmith_core.blend import Blend
from oddsmith_core.calibration import Calibration
from oddsmith_core.columns import EVERY_EVENT
from oddsmith_core.config import Config
from oddsmith_core.first_stage import FirstStage
from oddsmith_core.held_out import HeldOut, hold_out
from oddsmith_core.levelling import levelled
from oddsmith_core.measures import losses
from oddsmith_core.model import Model
from oddsmith_core.odds import against_the_rest, has_two_classes
from oddsmith_core.rules import ALONE
from oddsmith_core.second_stage import (
    AMPLE_INFORMATION,
    SecondStage,
    information_in,
    rows_to_fit,
    trust_in_surprise,
)
from oddsmith_core.window import Rows, Window, newest

_FEW_EXAMPLES, _FEW_FEATURES = 10_000, 600_000
"""While the window is within either, every retrain sweeps all of it."""
_MOST_UNSWEPT = 0.5
"""The share of a large window that may come in by updates before all of it is swept again."""
_MOST_UNBLENDED = 0.12
"""Likewise, before a second stage that is serving is fitted again."""
_JUDGED_ROWS = 100_000
_NEWEST_SHARE = 0.05
_LEVELLED_ROWS = 10_000
_LEAST_WATCHED = 1 / 16
_GAUGED_ROWS = 10_000
_ENOUGH_SIGNALS = 100
_WORTHWHILE = 0.001
"""The share of the loss that the second stage must save, where a sample of the signals would otherwise do."""


@dataclass(frozen=True)
class Candidate:
    model: Model
    figures: dict[str, Any]
    held_out: HeldOut


class Learner:
    def __init__(self, config: Config) -> None:
        self._classes = config.classes
        self._first, self._second = FirstStage(config), SecondStage()
        self._held_out: HeldOut | None = None
        self._position = self._changed_at = -1
        self._trust = 1.0
        self._unswept = self._unblended = 0
        self._audits = Audits(())
        self._blended = self._blend_serves = False

    def fit(self, window: Window, number: int, thorough: bool = False) -> Candidate:
        """The window must hold two classes. `thorough` sweeps all of it, however little is new."""
        chunks, new_chunks = window.chunks, window.after(self._position)
        new, self._position = sum(map(len, new_chunks)), window.position
        self._unswept, self._unblended = self._unswept + new, self._unblended + new
        features = sum(int(chunk.keys.starts[-1]) for chunk in chunks)
        size = min(len(window) / _FEW_EXAMPLES, features / _FEW_FEATURES)
        thorough |= size <= 1 or self._unswept >= min(_NEWEST_SHARE * size**2, _MOST_UNSWEPT) * len(window)
        # Rows that were replaced or withdrawn still weigh on the model until the next sweep.
        thorough |= not 0 < new <= len(window) / 4 or window.revised > len(window) / 100
        before, self._audits = self._audits, Audits(chunks)
        thorough |= (before.enough, before.biased) != (self._audits.enough, self._audits.biased)
        self._first.emphasis.follow(self._audits)
        if not thorough and not self._first.update(new_chunks):
            if not self._blend_serves:
                # A change with no precedent. The refit mends it, and the later stages must not mend it again.
                self._changed_at = window.arrived
                for chunk in new_chunks:
                    chunk.forecasts[:] = np.nan
            thorough, new = True, 0
        if thorough:
            self._first.refit(chunks, new)
            self._unswept = window.revised = 0

        if self._blended:
            outdated = self._blend_serves and self._unblended >= _MOST_UNBLENDED * len(window)
        else:
            outdated = not self._audits.biased and any(len(chunk.signals.values) for chunk in new_chunks)
        if thorough or outdated or self._held_out is None:
            self._held_out, self._unblended = self._fit_second(window), 0
        else:
            added = self._apply_second(window, new_chunks)
            self._held_out = HeldOut.concatenate([self._held_out, added])[-_JUDGED_ROWS:]
        return self._assemble(self._held_out, window, number)

    def _fit_second(self, window: Window) -> HeldOut:
        held_out = hold_out(
            window.chunks, self._first.unit, self._audits.enough, rows_to_fit(window.chunks[-1])
        )
        informed, rows = held_out.signalled, window.by_serial(held_out.serials[held_out.signalled])
        plain, weights = held_out.plain[informed], held_out.weights[informed]
        # Counts of the mistakes that users report say more about the last model than about the traffic.
        self._blended = not self._audits.biased and has_two_classes(rows.labels, _ENOUGH_SIGNALS)
        self._trust = 0.0 if self._audits.biased else trust_in_surprise(rows, plain, weights)
        if self._blended:
            held_out.informed[informed] = self._second.fit(
                rows, plain, weights, self._first.strengths, self._trust
            )
        return held_out

    def _apply_second(self, window: Window, new_chunks: list[Rows]) -> HeldOut:
        held_out = hold_out(new_chunks, self._first.unit, self._audits.enough, _JUDGED_ROWS)
        if self._blended and held_out.signalled.any():
            informed, rows = held_out.signalled, window.by_serial(held_out.serials[held_out.signalled])
            held_out.informed[informed] = self._second.blend.scores(
                held_out.plain[informed], rows.keys, rows.signals
            )
        return held_out

    def _assemble(self, held_out: HeldOut, window: Window, number: int) -> Candidate:
        first = self._first
        recent = window.arrived - _NEWEST_SHARE * len(window)
        plain, example_losses = _calibrate(held_out, held_out.plain, recent)
        blend, informed = Blend.untrained(self._trust), plain
        watched = _share_to_watch(window, held_out)
        has_signals = ~np.isnan(held_out.informed[:, 0])
        if self._blended and has_two_classes(held_out.labels[has_signals], _ENOUGH_SIGNALS):
            part = held_out if has_signals.all() else held_out[has_signals]
            calibration, part_losses = _calibrate(part, part.informed, recent)
            savings = part.weights * (example_losses[has_signals] - part_losses)
            # It must help overall, by enough to pay for every event's signals, and not have begun to do harm.
            lately = savings[part.serials >= recent]
            price = (1 - watched) * (_WORTHWHILE * (part.weights @ part_losses) + np.linalg.norm(savings))
            if savings.sum() > price and lately.sum() >= -np.linalg.norm(lately) / 2:
                blend, informed, example_losses[has_signals] = self._second.blend, calibration, part_losses
                watched = 1.0
        rules = np.array(first.rulebook.rules.rules, np.int64).reshape(-1, 4)
        keys, weights = first.served()
        model = Model(
            number,
            self._classes,
            window.position,
            first.unit,
            rules,
            keys,
            weights,
            blend,
            plain,
            informed,
            watched,
        )
        if self._changed_at > held_out.serials[0] and not self._audits.enough:
            rows = newest(window.chunks, min(int(_NEWEST_SHARE * len(window)), _LEVELLED_ROWS))
            model = levelled(model, rows)

        totals = np.bincount(held_out.labels, held_out.weights, len(self._classes)) + 1 / len(self._classes)
        base_loss = float(held_out.weights @ -np.log(totals / totals.sum())[held_out.labels])
        loss = float(held_out.weights @ example_losses)
        # The margin is for the few numbers that the normalizer has fitted to these very examples.
        if base_rate_only := base_loss - loss < 4:
            model, loss = _base_rate(model, totals, self._trust), base_loss
        self._blend_serves = model.informed is not model.plain
        figures = {
            "examples": len(window),
            "features": len(model.keys) - 1,
            "log_loss": loss / float(held_out.weights.sum()),
            "base_log_loss": base_loss / float(held_out.weights.sum()),
            "gain": 100 * (1 - loss / base_loss),
            "base_rate_only": base_rate_only,
            "second_stage": self._blend_serves,
            "watched": model.watched,
            "calibrated_by_audits": self._audits.enough,
            "biased_labels": self._audits.biased,
            "trained_on_audits_alone": first.emphasis.audits_alone,
            "swept_whole_window": not self._unswept,
            "priors": first.priors.levels,
            "half_life": round(len(window) / first.emphasis.halvings) if first.emphasis.halvings else None,
            **({"groups": [], "crosses": []} if base_rate_only else self._strengths()),
        }
        return Candidate(model, figures, held_out)

    def _strengths(self) -> dict[str, list[dict[str, Any]]]:
        strengths = dict(self._first.strengths)
        crosses: list[dict[str, Any]] = []
        for rule in self._first.rulebook.rules.rules:
            strength = strengths.pop(rule.group, 0.0)
            if rule.second == ALONE:
                strengths[rule.first] = strengths.get(rule.first, 0.0) + strength
            else:
                crosses.append({"groups": [rule.first, rule.second], "strength": strength})
        groups: list[dict[str, Any]] = [
            {"group": group, "strength": each} for group, each in strengths.items() if each > 0
        ]
        return {
            name: sorted(found, key=lambda each: each["strength"], reverse=True)[:64]
            for name, found in (("groups", groups), ("crosses", crosses))
        }


def _share_to_watch(window: Window, held_out: HeldOut) -> float:
    """The share of events whose signals give the second stage all that a fit can use."""
    if len(held_out.plain[0]) > 1:
        return 1.0
    newest = held_out[-_GAUGED_ROWS:]
    information = information_in(newest.plain[:, 0], newest.labels, newest.weights) / newest.counts.sum()
    needed = max(2 * rows_to_fit(window.chunks[-1]), AMPLE_INFORMATION / max(information, 1e-12))
    return float(np.clip(needed / len(window), _LEAST_WATCHED, 1))


def _calibrate(rows: HeldOut, scores: np.ndarray, recent: float) -> tuple[Calibration, np.ndarray]:
    """A calibration of held-out scores, and each row's loss under it."""
    newest = int(np.count_nonzero(rows.serials >= recent))
    calibration = Calibration.fit(scores, rows.labels, rows.weights, rows.counts, rows.folds, newest)
    return calibration, losses(calibration.probabilities(scores), rows.labels)


def _base_rate(model: Model, totals: np.ndarray, trust: float) -> Model:
    scores = np.log(totals[1:] / totals[0] if len(totals) == 2 else totals / totals.sum()).astype(np.float32)
    calibration = Calibration.constant(float(against_the_rest(scores[None]).max()))
    return replace(
        model,
        rules=model.rules[:0],
        keys=np.array([EVERY_EVENT]),
        weights=scores[:, None],
        blend=Blend.untrained(trust),
        plain=calibration,
        informed=calibration,
    )
