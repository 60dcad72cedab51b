"""The trainer: keeps the window, says when a retrain is due, and lets only a sound model through."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from oddsmith_core.batches import Examples
from oddsmith_core.data.config import Config
from oddsmith_core.data.evidence import headers_of
from oddsmith_core.model.model import Model
from oddsmith_core.model.predict import Predictor
from oddsmith_core.training import gate
from oddsmith_core.training.candidate import Candidate, FitCache
from oddsmith_core.training.delays import silent
from oddsmith_core.training.learner import Learner, TooEarly
from oddsmith_core.training.reporters import ReportWeights, may_be_reports, preferences_of
from oddsmith_core.training.schedule import Retrain, Situation, next_follow_up, next_retrain, next_threshold
from oddsmith_core.training.state import State
from oddsmith_core.training.surprise import Surprise, SurpriseWatch, as_served_by, surprise
from oddsmith_core.training.tuning import Tuning
from oddsmith_core.training.weighting import delay_weights, describe_delays
from oddsmith_core.training.window import Window

_SURPRISE_KEYS = 400_000
_REPORTS_FOR_RETRAIN = 5
"""The total weight of new reports that starts a retrain. One user's reports weigh far less."""
_BURSTING = 2.0
"""After two refusals, a window this full drops the examples that no model could be made of."""


@dataclass(frozen=True)
class Verdict:
    passed: bool
    reason: str
    figures: dict[str, Any]
    model: Model | None
    """None if it was refused."""


class Trainer:
    """For one thread at a time. It goes on from a `live` model and the `state` that was stored with it."""

    def __init__(
        self,
        config: Config,
        live: Model | None = None,
        state: State | None = None,
        tuning: Tuning | None = None,
    ) -> None:
        self.config, self.tuning, self.state = config, tuning or Tuning(), state or State()
        self.window = Window(config, self.state.left)
        self.predictor = None if live is None else Predictor(live)
        """Of the last model that passed."""
        self._fit: FitCache | None = None
        self._known = -1 if live is None else live.position
        self._libraries = ThreadpoolController()
        self._fresh = self._positives = self._tried = 0
        self._refused = False
        self._figures: dict[str, Any] | None = None
        self._reported, self._preferred_at = False, -math.inf
        """Whether a report has come that the live model's preferences may lack, and when they were made."""
        self._last_time, self._threshold, self._follow_up = -math.inf, 1.0, math.inf
        self._watch = SurpriseWatch()

    @property
    def live(self) -> Model | None:
        return None if self.predictor is None else self.predictor.model

    @property
    def oldest(self) -> int:
        """The first position of the log that a restart from `state` needs."""
        rows, left = self.window.rows, self.state.left
        return int(rows.positions[~rows.waiting].min(initial=left.position + 1)) if left.position >= 0 else 0

    @property
    def missing(self) -> str | None:
        """Why no model can be trained from the window as it is."""
        counts = self._class_counts()
        if not counts.any():
            return "No labelled examples have come yet."
        if np.count_nonzero(counts) < 2:
            name = self.config.classes[int(counts.argmax())]
            found = f"All {counts.sum():,} examples have the class {name!r}, and a model needs two classes."
            if self.config.unlabelled == "skip" and name == self.config.classes[-1]:
                return f"{found} If an event with no label is a negative, set unlabelled = negative."
            return f"{found} Check that labels of the others are sent, with their events' ids."
        if counts.sum() < self.tuning.fewest_examples:
            fewest = self.tuning.fewest_examples
            return f"A model needs {fewest} labelled examples, and there are {counts.sum()}."
        return None

    def resume(self, time: float, position: int) -> None:
        """The last retrain was at this time, and saw the log up to this position, whatever came of it."""
        self._last_time, self._known = time, max(self._known, position)

    def add(self, examples: Examples, position: int) -> None:
        """`position` is the place of their record in the log, and rises from call to call."""
        self.window.add(examples, position)
        if position > self._known:
            served = headers_of(examples.evidence)
            self._fresh += len(examples)
            self._positives += int(np.count_nonzero((examples.labels > 0) & examples.waiting))
            self._reported |= may_be_reports(examples, served)
            self._watch.add(examples.labels == served["choice"], served["probability"])

    def due(self, now: float, patience: float = math.inf) -> Retrain | None:
        """The retrain that is due, if any. After `patience` seconds, any change is worth one."""
        plan = self._plan(now, patience) or self._plan_for_reports(now)
        if plan and self.predictor is None and self.missing and self.window.fullness < _BURSTING:
            return None
        return plan

    def retrain(self, number: int, now: float, plan: Retrain | None = None) -> Verdict:
        """With no `plan`, it sweeps."""
        plan = plan or Retrain(True, "It was asked for.")
        if self.predictor and self._figures and not plan.learns:
            figures = self._figures | {"trigger": plan.reason, "swept_whole_window": False}
            self._serve(self.predictor, number, now)
            return Verdict(True, "Only its users' own preferences are new.", figures, self.live)
        state = self.state
        if plan.change and self.tuning.most_changes:
            state = replace(state, changes=(*state.changes, plan.change)[-self.tuning.most_changes :])
        self._fresh, self._positives, self._last_time, self._tried = 0, 0, now, len(self.window.rows)
        self._watch, self._reported = SurpriseWatch(), False
        if missing := self.missing:
            return self._refuse(missing, {"examples": int(self._class_counts().sum())})
        if self.window.size > self.config.window_bytes:
            rows = self.window.rows
            immature = silent(rows) | (delay_weights(self.state, rows, rows, self.config) < 0.5)
            self.window.thin(immature, np.random.default_rng(number))
        try:
            # The linear algebra is small, and more threads would only spin. The gate catches what overflows.
            with self._libraries.limit(limits=1, user_api="blas"), np.errstate(all="ignore"):
                candidate, (passed, reason, saved) = self._judged_candidate(state, number, plan)
        except TooEarly as early:
            return self._refuse(str(early), {"examples": len(self.window.rows)})
        self._threshold = next_threshold(self._threshold, plan, saved, self.tuning)
        self._follow_up = next_follow_up(self._follow_up, plan, saved, self.tuning)
        figures = candidate.figures | {"trigger": plan.reason}
        if not passed:
            return self._refuse(reason, figures)
        self._serve(candidate.predictor, number, now)
        self._adopt(candidate)
        self._refused = False
        return Verdict(True, reason, figures, self.live)

    def status(self) -> dict[str, Any]:
        rows, counts = self.window.rows, self._class_counts()
        return {
            "examples": int(np.count_nonzero(rows.labels >= 0)),
            "waiting": int(np.count_nonzero(rows.waiting & (rows.labels >= 0))),
            "remembered": self.state.remembered,
            "classes": dict(zip(self.config.classes, counts.tolist(), strict=True)),
            "audited": int(np.count_nonzero(rows.audited & (rows.labels >= 0))),
            "bytes": self.window.size,
            "new": self._fresh,
            "missing": self.missing,
            "delays": describe_delays(self.state, self.config) if self.state.known else {},
        }

    def _judged_candidate(self, state: State, number: int, plan: Retrain) -> tuple[Candidate, gate.Judgement]:
        """Where an update is refused, a sweep takes its place."""
        learner, fit = Learner(self.config, self.tuning, self._reports()), self._fit
        others = self.predictor, fit, self.window.rows, self.tuning
        # An update leaves the normalizer as it is, so it cannot replace a model that gives only the base
        # rate.
        if fit and not plan.sweep and not (plan.surprised and fit.sweep.figures["base_rate_only"]):
            candidate = learner.update(state, fit, self.window, number)
            if (judgement := gate.judge(candidate, *others)).passed:
                return candidate, judgement
        candidate = learner.sweep(state, fit, self.predictor, self.window, number)
        return candidate, gate.judge(candidate, *others)

    def _plan(self, now: float, patience: float) -> Retrain | None:
        fit, window, waited = self._fit, self.window, now - self._last_time

        def planned(rows: int) -> Retrain | None:
            swept, revised = (len(fit.sweep.weights), window.revised - fit.sweep.revised) if fit else (0, 0)
            situation = Situation(
                rows,
                swept,
                self._fresh,
                revised,
                self.state.remembered > 0,
                window.overfull,
                waited,
                self._threshold,
                self._follow_up,
                len(self.config.classes),
                abs(fit.level.shift - fit.sweep.level) if fit else 0.0,
                fit.sweep.immature if fit else 0.0,
                self._positives if fit else 0,
                fit.sweep.positive_share if fit else 1.0,
            )
            return next_retrain(situation, self._surprise, self.config.retrain_every, patience, self.tuning)

        # The exact length takes in the latest additions, which is only worth it if something may be due.
        return planned(window.rough_length) and planned(len(window.rows))

    def _reports(self) -> ReportWeights:
        return ReportWeights.of(self.window.rows, self.config, self.live, self.state.priors)

    def _plan_for_reports(self, now: float) -> Retrain | None:
        """A report decides its user's next message, and a few are worth more than many other labels."""
        if not (self._reported and self.live and now - self._preferred_at >= self.config.retrain_every):
            return None
        rows, reports = self.window.rows, self._reports()
        if reports.current and self.live.stacker and self.live.stacker.serves:
            return Retrain(True, "Users have begun to report messages.")
        new = rows.positions > self.live.position
        rested = now - self._last_time >= self.config.retrain_every
        if rested and reports.factors[new & reports.chosen].sum() >= _REPORTS_FOR_RETRAIN:
            return Retrain(len(rows) <= self.tuning.small_window, "Users have reported several messages.")
        self._reported = bool((new & ((reports.chosen & (rows.reporters != 0)) | (rows.labels < 0))).any())
        return Retrain(True, "A user has reported a message.", learns=False) if self._reported else None

    def _serve(self, predictor: Predictor, number: int, now: float) -> None:
        preferences = preferences_of(self.window.rows, predictor, self.config)
        model = replace(predictor.model, number=number, preferences=preferences)
        self.predictor = Predictor(model, predictor.first_stage)
        self._reported, self._preferred_at = False, now

    def _surprise(self) -> Surprise:
        if self._fit and self.predictor and self._watch.due:
            rows = self.window.rows
            fresh = rows[max(self._tried, len(rows) - rows.affordable(_SURPRISE_KEYS)) :]
            weights = self._fit.sweep.scale.weights(fresh) * delay_weights(
                self.state, fresh, rows, self.config
            )
            weights *= self._reports().factors[len(rows) - len(fresh) :] / self._fit.level.dispersion
            fresh = as_served_by(self.predictor, fresh, weights > 0)
            self._watch.tested(surprise(fresh, weights, self._fit.sweep.scale.thinning))
        return self._watch.found

    def _adopt(self, candidate: Candidate) -> None:
        self.state, self._fit, self._figures = candidate.state, candidate.fit, candidate.figures
        if candidate.leaving is not None:
            self.window.drop(candidate.leaving, candidate.state.left)
            self._tried = len(self.window.rows)

    def _refuse(self, reason: str, figures: dict[str, Any]) -> Verdict:
        again, self._refused = self._refused, True
        if again and self.window.fullness >= _BURSTING:
            leaving, left = self.window.leaving(np.ones(len(self.window.rows), np.bool_))
            self.window.drop(leaving, left)
            self.state, self._fit = replace(self.state, left=left), None
        return Verdict(False, reason, figures, None)

    def _class_counts(self) -> np.ndarray:
        rows = self.window.rows
        return np.bincount(rows.labels[rows.weights > 0], minlength=len(self.config.classes))
