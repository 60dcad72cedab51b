"""Which labels are a fair sample to calibrate on.

Users report mistakes, and one spam run brings hundreds of reports at once. Such labels are worth learning
from, but a normalizer that saw them would take a good model for a bad one. A hidden Markov model over the
examples, in time order, tells stretches of them from stretches in which labels follow the published
probabilities, or follow them at another level.
"""

import numpy as np

from oddsmith_core.kernels.jit import inline, kernel

_SHIFTS = (1.0, 12.0, 1 / 12)
"""Factors on the published odds, in the fair states."""
_MISTAKES = (0.5, 0.9)
"""The shares of labels that contradict the published verdict, in the selected states."""
_STATES = len(_SHIFTS) + len(_MISTAKES)
_SWITCH = 1e-4
_HANDICAP = 0.8
"""On the selected states' likelihoods, so that they do not win where the model is no better than chance."""
_MOST_WEIGHT = 20.0
_RUN = 5
_BURST_LABELS, _BURST_NATS = 20, 10.0


def fair_probabilities(probabilities: np.ndarray, right: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each example's chance of being fair. `right` says if it had the class that its probability is for.

    A probability of NaN, or a weight of 0, says nothing.
    """
    probabilities, weights = (
        probabilities.astype(np.float64),
        np.minimum(weights, _MOST_WEIGHT, dtype=np.float64),
    )
    return _smooth(probabilities, right, weights) * ~_in_bursts(probabilities, right, weights)


def among_mistakes(mistaken: np.ndarray) -> np.ndarray:
    """For labels in time order: those that contradict their verdicts, in a run where all but one do.

    Spam that was missed under a strict threshold is mostly spam by its probability too, so
    `fair_probabilities` sees nothing odd in it. What tells is that the labels of the mail that was judged
    rightly are missing.

    >>> among_mistakes(np.array([1, 0, 0, 0, 0, 1, 1, 0, 1, 1], bool)).nonzero()[0].tolist()
    [5, 6, 8, 9]
    """
    if len(mistaken) < _RUN:
        return np.zeros_like(mistaken)
    runs = np.convolve(mistaken, np.ones(_RUN), "valid") >= _RUN - 1
    return mistaken & (np.convolve(runs, np.ones(_RUN)) > 0)


def _in_bursts(probabilities: np.ndarray, right: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Long unbroken runs of positives that were a surprise as a whole.

    A burst that goes on while it is reported is soon published as likelier than not, and its labels would
    then pass for those of a higher level. In a fair sample, a run's log loss is 1 on average.
    """
    runs = np.cumsum(~right)
    losses = -np.log(np.nan_to_num(probabilities, nan=1.0).clip(1e-9)) * np.minimum(weights, 1) * right
    bursts = (np.bincount(runs, right) >= _BURST_LABELS) & (np.bincount(runs, losses) > _BURST_NATS)
    return bursts[runs] & right


@kernel
def _smooth(probabilities: np.ndarray, right: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The forward-backward algorithm."""
    emissions = np.ones((len(right), _STATES))
    for row, p in enumerate(probabilities):
        if p == p:
            for state, shift in enumerate(_SHIFTS):
                emissions[row, state] = (p * shift if right[row] else 1 - p) / (p * shift + 1 - p)
            for state, share in enumerate(_MISTAKES):
                emissions[row, len(_SHIFTS) + state] = _HANDICAP * (
                    share if right[row] != (p > 0.5) else 1 - share
                )
            for state in range(_STATES * (weights[row] != 1)):
                emissions[row, state] **= weights[row]
    forward, belief = np.empty((len(right), _STATES)), np.zeros(_STATES)
    belief[0] = 1
    for row in range(len(right)):
        _advance(belief, emissions, row)
        for state in range(_STATES):
            forward[row, state] = belief[state]
    fair = np.empty(len(right))
    belief[:] = 1 / _STATES
    for row in range(len(right) - 1, -1, -1):
        own = total = 0.0
        for state in range(_STATES):
            joint = forward[row, state] * (belief[state] + _SWITCH)
            own, total = own + joint * (state < len(_SHIFTS)), total + joint
        fair[row] = own / total
        _advance(belief, emissions, row)
    return fair


@inline
def _advance(belief: np.ndarray, emissions: np.ndarray, row: int) -> None:
    total = 0.0
    for state in range(_STATES):
        belief[state] = (belief[state] + _SWITCH) * emissions[row, state]
        total += belief[state]
    for state in range(_STATES):
        belief[state] /= total
