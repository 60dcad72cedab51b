"""A seed: what a learner needs to go on from another's work, on a log and a clock of its own."""

import math
from dataclasses import dataclass, replace

import numpy as np

from oddsmith_core.batches import Examples
from oddsmith_core.data import evidence
from oddsmith_core.data.feature_keys import CROSS, EVERY_EVENT, groups_of, without_digits
from oddsmith_core.features.crosses import ALONE
from oddsmith_core.features.expansion import CYCLES
from oddsmith_core.maxent.design_matrix import Groups
from oddsmith_core.model.model import Model
from oddsmith_core.sketch.columns import FIRST_CLASS, SEEN
from oddsmith_core.sketch.decayed import LiveCounts
from oddsmith_core.training.delays import Censoring, Truncation, clock_of
from oddsmith_core.training.memory import Memory
from oddsmith_core.training.priors import Priors
from oddsmith_core.training.state import State
from oddsmith_core.training.trainer import Trainer
from oddsmith_core.training.weighting import with_delays
from oddsmith_core.training.window import Cutoff, WindowRows


@dataclass(frozen=True)
class Seed:
    state: State
    examples: Examples | None = None
    """The window's. They are all settled."""

    def __post_init__(self) -> None:
        if self.examples and not evidence.is_whole(self.examples.evidence):
            raise ValueError("its examples are cut short")

    @classmethod
    def of(cls, trainer: Trainer, level: float, timed_labels: bool) -> "Seed":
        """At the end of a history, after which none of its events gets a label any more.

        So an example whose wait is unfinished keeps the weight that it has now. Its delays are left out
        unless the history had `timed_labels`, and its count features if the trainer had no second stage.
        """
        assert trainer.predictor is not None
        rows, first_stage = trainer.window.rows, trainer.predictor.first_stage
        state, delay_weights = with_delays(
            trainer.state, rows, trainer.config, first_stage, level, sweep=False
        )
        if not timed_labels:
            state = replace(state, censoring=Censoring(), truncation=Truncation())
        label_times = np.where((delay_weights < 1) | (not timed_labels), np.nan, rows.label_times)
        if timed_labels and len(quick := np.flatnonzero(rows.waiting & (rows.labels > 0))):
            label_times[quick] = rows.times[quick] + _untruncated_delays(state.censoring, rows, quick)
        rows = replace(rows, sampling_weights=rows.sampling_weights * delay_weights, label_times=label_times)
        rows = rows[rows.weights > 0]
        examples = Examples(
            rows.ids,
            np.zeros(len(rows), np.uint8),
            rows.times,
            rows.labels,
            rows.sampling_weights,
            rows.audited,
            evidence.pack(rows.served, rows.keys, rows.count_features if trainer.tuning.stacker else None),
            rows.label_times,
            np.zeros(len(rows), np.bool_),
            rows.reporters,
        )
        return cls(replace(state, left=Cutoff()), examples)

    @classmethod
    def from_model(cls, model: Model, counts: LiveCounts, now: float) -> "Seed":
        """With a memory that gives the model's weights, each as firmly as the counts of its key suggest."""
        named = model.keys != EVERY_EVENT
        keys, classes = model.keys[named], len(model.classes)
        found = counts.estimate(np.append(EVERY_EVENT, without_digits(keys)), now)
        found = found.reshape(len(found), counts.columns.quantities, -1)[:, :, -1].T / model.unit
        labels = found[FIRST_CLASS : FIRST_CLASS + classes]
        if counts.config.unlabelled == "negative":
            labels[0] = np.maximum(found[SEEN] - labels[1:].sum(axis=0), 0)
        counted = (labels * (1 - labels / (labels.sum(axis=0) + 1e-30)))[-len(model.weights) :]
        # Crosses, splines and cycles are not counted. Their keys share their group's examples evenly.
        groups = Groups(keys)
        shared = counted[:, :1] / np.bincount(groups.members)[groups.members]
        uncounted = (groups_of(keys) & 3 == CROSS) | (found[SEEN, 1:] == 0)
        hessians = np.where(uncounted, shared, counted[:, 1:]).astype(np.float32)
        weighted_means = model.weights[:, named] * (hessians + Priors().of(groups)[groups.members])
        crosses = tuple((cross.first, cross.second) for cross in model.crosses if cross.second != ALONE)
        since = -math.inf if model.cycles else now
        pairs, memory = (
            model.stacker.pairs.groups if model.stacker else (),
            Memory(keys, hessians, weighted_means, now),
        )
        return cls(State(memory, since=since, crosses=crosses, pairs=pairs, changes=model.changes))

    def brought_up_to(self, now: float) -> "Seed":
        """Moved to the last week before `now`, so that it does not fade for having lain in a file.

        It moves by whole weeks, which keeps the hour and the weekday of every example.
        """
        state, examples, week = self.state, self.examples, CYCLES[-1].seconds
        end = np.fmax(examples.times, examples.label_times).max() if examples else state.memory.time
        shift = float((now - end) // week * week)
        memory = replace(state.memory, time=state.memory.time + shift)
        if examples:
            # A change point's time is part of its feature's key, so one that the memory knows stays as it is.
            first = examples.times.min()
            changes = (
                replace(point, time=point.time + int(shift) * bool(point.time > first))
                for point in state.changes
            )
            state = replace(state, changes=tuple(changes))
            examples = replace(
                examples, times=examples.times + shift, label_times=examples.label_times + shift
            )
        return Seed(replace(state, memory=memory, since=state.since + shift), examples)


def _untruncated_delays(censoring: Censoring, rows: WindowRows, indices: np.ndarray) -> np.ndarray:
    """Young events have only their quick labels. Each delay moves to the same rank among all delays."""
    edges, times = censoring.edges, rows.times[indices]
    shares = np.expm1(-censoring.hazards) / min(np.expm1(-censoring.hazards[-1]), -1e-300)
    came, possible = (
        np.interp(end - times, edges, shares) for end in (rows.label_times[indices], clock_of(rows))
    )
    return np.interp(came / np.maximum(possible, 1e-9), shares, edges)
