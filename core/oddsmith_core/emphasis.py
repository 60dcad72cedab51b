"""How much each example counts in training, for the model and for its two challengers (see `contest`).

As a rule the contest is about how fast old examples fade. Where audits show that the other labels are biased,
it is about whether those help at all. Reports answer the model before them, so the newest would always look
the most telling. And if they answer another filter, as in a file, no weighing by our scores undoes the bias.
"""

from collections.abc import Sequence

import numpy as np

from oddsmith_core.audits import Audits
from oddsmith_core.contest import Contest
from oddsmith_core.window import Rows, joined

_PACES = np.array([0.0, 1.5, 3.0, 6.0, 12.0, 24.0], np.float32)
"""Halvings of weight from the newest example to the oldest."""


class Emphasis:
    def __init__(self) -> None:
        self._audits = Audits(())
        self._contest = Contest(len(_PACES))
        self._newest = np.ones((3, 1), np.float32)

    @property
    def halvings(self) -> float:
        return 0.0 if self._audits.biased else float(_PACES[self._contest.step])

    @property
    def audits_alone(self) -> bool:
        return self._audits.biased and self._contest.step == 1

    def follow(self, audits: Audits) -> None:
        """Take the window's latest audits. A change of kind needs a sweep of the whole window next."""
        if audits.biased != self._audits.biased:
            self._contest = Contest(2 if audits.biased else len(_PACES))
        self._audits = audits

    def plain(self, chunks: Sequence[Rows]) -> np.ndarray:
        """The model's weights for these rows, before any fades."""
        return _of_audits(chunks) if self.audits_alone else self._audits.weights(chunks)

    def of_window(self, chunks: Sequence[Rows]) -> np.ndarray:
        """For the model and the challengers: (3, rows)."""
        if self._audits.biased:
            return self.of_newest(chunks)
        own, paces = joined(chunks, "weights"), _PACES[self._contest.runners]
        fades = np.exp2(np.outer(paces, np.linspace(-1, 0, len(own), dtype=np.float32)))
        # They add up to the effective number of examples, so that one prior suits all three.
        fades *= (fades.sum(axis=1) / (fades * fades).sum(axis=1))[:, None]
        self._newest = fades[:, -1:].copy()
        return fades * own

    def of_newest(self, chunks: Sequence[Rows]) -> np.ndarray:
        """Likewise, for rows that came after the last call of `of_window`."""
        if self._audits.biased:
            return np.stack([self._audits.weights(chunks), _of_audits(chunks)])[self._contest.runners]
        return self._newest * joined(chunks, "weights")

    def judge(self, chunks: Sequence[Rows], losses: np.ndarray) -> None:
        """The three's losses on rows that none has seen, each divided by an ordinary weight."""
        self._contest.judge(
            losses * (_of_audits(chunks) if self._audits.biased else joined(chunks, "weights"))
        )

    def settle(self) -> None:
        self._contest.settle()


def ordinary_weight(chunks: Sequence[Rows]) -> float:
    """The weight that counts as one example: a mean, in which a rare class's examples count most.

    Where a log keeps one negative in a hundred and weighs it to match, that is near a positive's weight.
    The plain mean would make each positive a hundredth of an example, and the priors would drown them all.
    """
    labels = joined(chunks, "labels")
    weights, events = (np.bincount(labels, joined(chunks, name)) for name in ("weights", "boosts"))
    telling = (1 - weights / weights.sum()) ** 2 * (weights > 0)
    return float(weights @ telling / (events @ telling))


def _of_audits(chunks: Sequence[Rows]) -> np.ndarray:
    return joined(chunks, "weights") * joined(chunks, "audited")
