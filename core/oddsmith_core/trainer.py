"""The trainer: keeps the window, says when a retrain is due, and lets only a sound model through."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from oddsmith_core import gate
from oddsmith_core.batches import Examples
from oddsmith_core.config import Config
from oddsmith_core.learner import Learner
from oddsmith_core.model import Model
from oddsmith_core.predictor import Predictor
from oddsmith_core.window import Window

_DUE_SHARE = 0.05
_FEWEST_EXAMPLES = 20


@dataclass(frozen=True)
class Verdict:
    passed: bool
    reason: str
    figures: dict[str, Any]
    model: Model | None
    """None if it was refused."""


class Trainer:
    """For one thread at a time."""

    def __init__(self, config: Config, live: Model | None = None) -> None:
        self.config = config
        self.window = Window(config)
        self.predictor = None if live is None else Predictor(live)
        """Of the last model that passed."""
        self._learner = Learner(config)
        self._known = -1 if live is None else live.position
        self._libraries = ThreadpoolController()
        self._changes = 0
        self._last_time = -math.inf

    @property
    def live(self) -> Model | None:
        return None if self.predictor is None else self.predictor.model

    @property
    def oldest(self) -> int:
        """The first position that the window still needs."""
        chunks = self.window.chunks
        return int(chunks[0].positions[0]) if chunks else self.window.position + 1

    @property
    def missing(self) -> str | None:
        """Why no model can be trained from the window as it is."""
        counts = self.window.class_counts
        if not counts.any():
            return "No labelled examples have come yet."
        if np.count_nonzero(counts) < 2:
            name = self.config.classes[int(counts.argmax())]
            found = f"All {counts.sum():,} examples have the class {name!r}, and a model needs two classes."
            if self.config.unlabelled == "skip" and name == self.config.classes[-1]:
                return f"{found} If an event with no label is a negative, set unlabelled = negative."
            return f"{found} Check that labels of the others are sent, with their events' ids."
        if counts.sum() < _FEWEST_EXAMPLES:
            return f"A model needs {_FEWEST_EXAMPLES} labelled examples, and there are {counts.sum()}."
        return None

    def add(self, examples: Examples, position: int) -> None:
        """`position` is the place of their record in the log, and rises from call to call."""
        self.window.add(examples, position)
        self._changes += len(examples) * (position > self._known)

    def due(self, now: float, patience: float = math.inf) -> bool:
        """Whether enough is new, or anything is and the last retrain was `patience` seconds ago."""
        waited = now - self._last_time
        if not self._changes or waited < self.config.retrain_every:
            return False
        overdue = waited >= patience and math.isfinite(patience)
        if not overdue and self._changes < _DUE_SHARE * self.window.rough_length:
            return False
        return self.predictor is not None or self.missing is None

    def retrain(self, number: int, now: float) -> Verdict:
        # With time to spare, nothing need be approximate.
        leisurely = self._changes < _DUE_SHARE * self.window.rough_length
        self._changes, self._last_time = 0, now
        if missing := self.missing:
            return Verdict(False, missing, {"examples": len(self.window)}, None)
        # The linear algebra is small, and more threads would only spin. The gate catches what overflows.
        with self._libraries.limit(limits=1, user_api="blas"), np.errstate(all="ignore"):
            candidate = self._learner.fit(self.window, number, thorough=leisurely)
            passed, reason = gate.judge(candidate, self.predictor, self.window)
        if passed:
            self.predictor = Predictor(candidate.model)
        elif not candidate.model.finite:
            self._learner = Learner(self.config)
        return Verdict(passed, reason, candidate.figures, candidate.model if passed else None)

    def status(self) -> dict[str, Any]:
        return {
            "examples": len(self.window),
            "classes": dict(zip(self.config.classes, self.window.class_counts.tolist(), strict=True)),
            "audited": self.window.audited,
            "bytes": self.window.size,
            "new": self._changes,
            "missing": self.missing,
        }
