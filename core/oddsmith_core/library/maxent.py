"""`MaxEntClassifier`: logistic regression for any number of classes, fitted by SCGIS."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.class_weight import compute_class_weight

from oddsmith_core.library.estimator import SweptClassifier
from oddsmith_core.library.solver import MAX_SWEEPS, TOLERANCE, Fit


class MaxEntClassifier(SweptClassifier):
    """Minimises the weighted sum of log losses plus `l2 / 2 * |coef_|²`, as `LogisticRegression(C=1 / l2)`.

    Parameters
    ----------
    l2 : the precision of the Gaussian prior on `coef_`. The intercept has no prior.
    solver : "accelerated" steps by curvature, with momentum. "textbook" takes SCGIS's original step, and
        "iis" that of improved iterative scaling, which is longer where a feature's values differ.
    fit_intercept : whether each class has an intercept.
    class_weight : a factor on the weights for each class, or "balanced".
    max_iter : the most sweeps over the features.
    tol : fitting stops when the last quarter of the sweeps lowered the loss by less than this share.
    warm_start : whether `fit` starts from the last fit, which must have had the same features and classes.
    random_state : shuffles the order of the features.

    Attributes
    ----------
    coef_ : of the shape (classes, features), or (1, features) for two classes.
    intercept_ : one for each row of `coef_`.
    n_iter_ : the sweeps that the last fit took.

    Examples
    --------
    >>> X, y = [[-2.0], [-1.0], [1.0], [2.0]], ["ham", "ham", "spam", "spam"]
    >>> model = MaxEntClassifier(l2=1.0).fit(X, y)
    >>> model.predict([[1.5]]), model.predict_proba([[1.5]]).round(2)
    (array(['spam'], dtype='<U4'), array([[0.18, 0.82]]))
    """

    def __init__(
        self,
        l2: float = 1.0,
        *,
        solver: str = "accelerated",
        fit_intercept: bool = True,
        class_weight: dict[Any, float] | str | None = None,
        max_iter: int = MAX_SWEEPS,
        tol: float = TOLERANCE,
        warm_start: bool = False,
        random_state: Any = 0,
    ) -> None:
        self.l2 = l2
        self.solver = solver
        self.fit_intercept = fit_intercept
        self.class_weight = class_weight
        self.max_iter = max_iter
        self.tol = tol
        self.warm_start = warm_start
        self.random_state = random_state

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit to dense or sparse `X`. A weight of 2 is the same as a repeated row."""
        solver = self._solver(self.fit_intercept)
        X, weights, classes, labels = self._read_examples(X, y, sample_weight)
        if self.class_weight is not None:
            factors = compute_class_weight(
                self.class_weight, classes=classes, y=classes[labels], sample_weight=weights
            )
            if not (np.isfinite(factors) & (factors > 0)).all():
                raise ValueError(f"class_weight is {self.class_weight}. Give each class a weight above 0.")
            weights = weights * factors[labels]
        fit = solver.fit(X, labels, weights, self._start(classes))
        self.classes_, self.coef_, self.intercept_, self.n_iter_ = (
            classes,
            fit.coef,
            fit.intercept,
            fit.sweeps,
        )
        self._warn_unless(fit.converged)
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """For two classes the log-odds of the second, (rows,). For more, scores of (rows, classes)."""
        scores = self._read_inputs(X) @ self.coef_.T + self.intercept_
        return scores[:, 0] if len(self.coef_) == 1 else scores

    def _start(self, classes: np.ndarray) -> Fit | None:
        if not (self.warm_start and hasattr(self, "coef_")):
            return None
        if self.coef_.shape[1] != self.n_features_in_ or not np.array_equal(classes, self.classes_):
            raise ValueError(
                f"The last fit had {self.coef_.shape[1]} features and the classes {self.classes_}, and this "
                f"one has {self.n_features_in_} and {classes}. Set warm_start=False to start again."
            )
        return Fit(self.coef_, self.intercept_)
