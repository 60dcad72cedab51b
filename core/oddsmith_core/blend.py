"""The second stage as it serves: a weighted sum of the first stage's log-odds and the signals."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from oddsmith_core.jit import kernel
from oddsmith_core.keys import group_of
from oddsmith_core.lanes import load, total, widen
from oddsmith_core.ragged import Ragged
from oddsmith_core.rules import run_end, slot_of, slot_table
from oddsmith_core.signals import STATISTICS, STEP, SURPRISE, statistics_of

OWN_FROM = 3
"""Weights come in rows of eight: the slope and the intercept, all traffic, any group, then chosen groups."""


@dataclass(frozen=True)
class Blend:
    groups: np.ndarray
    weights: np.ndarray

    @classmethod
    def untrained(cls, trust: float = 1.0) -> "Blend":
        """The first stage, and that share of the surprise."""
        weights = np.zeros((OWN_FROM, STATISTICS), np.float32)
        weights[0, 0], weights[1, SURPRISE] = 1, trust
        return cls(np.zeros(0, np.int64), weights)

    @property
    def slope(self) -> float:
        """The weight of the first stage's log-odds."""
        return float(self.weights[0, 0])

    @cached_property
    def _slots(self) -> np.ndarray:
        return slot_table(self.groups.tolist())

    @cached_property
    def _by_slot(self) -> np.ndarray:
        """The weights of each chosen group, then for all traffic, and last of any other group."""
        shared = self.weights[2]
        return np.vstack([self.weights[OWN_FROM:] + shared, self.weights[1], shared]) * np.float32(STEP)

    def word_slots(self, keys: Ragged, signals: Ragged, outputs: int) -> np.ndarray:
        """Each word's chosen group, -1 for another group, or -2 for all traffic."""
        found = np.full(len(signals.values), -2, np.int8)
        if outputs == 1:
            _find_slots(keys.starts, keys.values, signals.starts, self._slots, found)
        return found

    def effects(self, keys: Ragged, signals: Ragged, outputs: int) -> np.ndarray:
        """What each word adds to the log-odds."""
        return _effects(statistics_of(signals), self.word_slots(keys, signals, outputs), self._by_slot)

    def scores(self, log_odds: np.ndarray, keys: Ragged, signals: Ragged) -> np.ndarray:
        """Every row must have signals."""
        effects = self.effects(keys, signals, log_odds.shape[1])
        if log_odds.shape[1] == 1 and len(effects):
            effects = np.add.reduceat(effects, signals.starts[:-1])
        return (
            self.slope * log_odds.astype(np.float64)
            + float(self.weights[0, 1])
            + effects.reshape(log_odds.shape)
        )


@kernel
def _find_slots(
    starts: np.ndarray, keys: np.ndarray, word_starts: np.ndarray, slots: np.ndarray, found: np.ndarray
) -> None:
    for row in range(len(starts) - 1):
        at, end = starts[row], starts[row + 1]
        for word in range(word_starts[row] + 1, word_starts[row + 1]):
            if at < end:
                found[np.uint64(word)] = slot_of(slots, group_of(keys[np.uint64(at)]))
                at = run_end(keys, at, end)


@kernel
def _effects(words: np.ndarray, slots: np.ndarray, weights: np.ndarray) -> np.ndarray:
    effects = np.empty(len(words), np.float32)
    for i in range(len(words)):
        effects[i] = total(widen(words, i) * load(weights, slots[i] + len(weights) * (slots[i] < 0)))
    return effects
