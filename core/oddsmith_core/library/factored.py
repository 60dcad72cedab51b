"""`FactoredClassifier`: a maximum-entropy model for thousands of classes."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.special import log_softmax
from sklearn.utils import check_scalar

from oddsmith_core.library.estimator import SweptClassifier, by_class
from oddsmith_core.library.grouping import find_groups
from oddsmith_core.library.solver import MAX_SWEEPS, TOLERANCE, Fit, Fitter


@dataclass(frozen=True)
class _Choice:
    """A model of one choice. It has weights only for the features that its examples had."""

    features: np.ndarray
    fit: Fit

    @classmethod
    def among(cls, solver: Fitter, inputs: Any, labels: np.ndarray, weights: np.ndarray) -> Self | None:
        """None if there is nothing to choose."""
        options, places = np.unique(labels, return_inverse=True)
        if len(options) == 1:
            return None
        features = np.unique(inputs.nonzero()[1])
        return cls(features, solver.fit(inputs[:, features], places, weights, None))


def _log_shares(choice: _Choice | None, inputs: Any) -> np.ndarray:
    if choice is None:
        return np.zeros((inputs.shape[0], 1))
    scores = inputs[:, choice.features] @ choice.fit.coef.T + choice.fit.intercept
    return log_softmax(by_class(scores), axis=1)


class FactoredClassifier(SweptClassifier):
    """Models `P(class) = P(group) * P(class | group)`, with groups of like classes found by clustering.

    The model of the groups is trained first, then one model inside each group. An example meets only the
    groups and the classes of its own group, so a sweep costs about `2 * sqrt(classes)` where that of
    `MaxEntClassifier` costs `classes`.

    Parameters
    ----------
    l2, solver, max_iter, tol, random_state : as for `MaxEntClassifier`, for each of the models.
    groups : how many there are. By default, the square root of the number of classes.

    Attributes
    ----------
    groups_ : the group of each of `classes_`.
    n_iter_ : the most sweeps that any of the models took.

    Examples
    --------
    >>> X = [[1, 0, 1], [1, 0, 0], [0, 1, 1], [0, 1, 0]] * 10
    >>> model = FactoredClassifier().fit(X, ["cat", "dog", "red", "tan"] * 10)
    >>> model.classes_[model.groups_ == model.groups_[0]], model.predict([[0, 1, 1]])
    (array(['cat', 'dog'], dtype='<U3'), array(['red'], dtype='<U3'))
    """

    def __init__(
        self,
        l2: float = 1.0,
        *,
        groups: int | None = None,
        solver: str = "accelerated",
        max_iter: int = MAX_SWEEPS,
        tol: float = TOLERANCE,
        random_state: Any = 0,
    ) -> None:
        self.l2 = l2
        self.groups = groups
        self.solver = solver
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit to dense or sparse `X`. A weight of 2 is the same as a repeated row."""
        solver = self._solver()
        X, weights, self.classes_, labels = self._read_examples(X, y, sample_weight)
        X = X.tocsr() if sparse.issparse(X) else X
        count = round(len(self.classes_) ** 0.5) if self.groups is None else self.groups
        check_scalar(count, "groups", Integral, min_val=1, max_val=len(self.classes_))
        self.groups_ = find_groups(X, labels, weights, count, solver.seed)
        own = self.groups_[labels]
        self._between = _Choice.among(solver, X, own, weights)
        self._within = [_Choice.among(solver, X[at], labels[at], weights[at]) for at in _members(own, count)]
        fits = [choice.fit for choice in (self._between, *self._within) if choice]
        self.n_iter_ = max(fit.sweeps for fit in fits)
        self._warn_unless(all(fit.converged for fit in fits))
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """For two classes the log-odds of the second. For more, log probabilities of (rows, classes)."""
        X = self._read_inputs(X)
        scores = _log_shares(self._between, X)[:, self.groups_]
        for choice, classes in zip(self._within, _members(self.groups_, len(self._within)), strict=True):
            scores[:, classes] += _log_shares(choice, X)
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores


def _members(groups: np.ndarray, count: int) -> list[np.ndarray]:
    """For each group, the places at which it stands."""
    return np.split(groups.argsort(kind="stable"), np.bincount(groups, minlength=count).cumsum()[:-1])
