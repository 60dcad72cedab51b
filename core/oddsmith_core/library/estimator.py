"""What the classifiers share: scikit-learn's conventions for labels, weights and settings."""

import warnings
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_softmax, softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_array, check_random_state, check_scalar
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from oddsmith_core.library.solver import STEPS, Fitter


def read_labels(y: np.ndarray, sample_weight: ArrayLike | None) -> tuple[np.ndarray, ...]:
    """The rows that weigh anything, their weights, their classes in order, and each one's place in those."""
    if not len(y):
        raise ValueError("y is empty. Give rows of two or more classes.")
    if y.dtype.kind not in "biuU":
        check_classification_targets(y)
    weights = np.ones(len(y))
    if sample_weight is not None:
        weights = check_array(sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
        if weights.shape != y.shape:
            raise ValueError(
                f"sample_weight has the shape {weights.shape}. Give one for each of {len(y)} rows."
            )
        if weights.min() < 0:
            raise ValueError(f"sample_weight is {weights.min()} in row {weights.argmin()}. Give 0 or more.")
        if not weights.any():
            raise ValueError("Every sample weight is zero. Give some rows a weight.")
    rows = np.flatnonzero(weights)
    classes = np.unique(y[rows])
    if len(classes) < 2:
        raise ValueError(f"y has one class, {classes[0]}, among the rows with a weight. Give two or more.")
    return rows, weights[rows], classes, np.searchsorted(classes, y[rows])


def by_class(scores: np.ndarray) -> np.ndarray:
    """A column for each class, also where the scores are only the log-odds of the second of two."""
    return scores if scores.ndim == 2 and scores.shape[1] > 1 else np.column_stack([-scores, scores]) / 2


class SweptClassifier(ClassifierMixin, BaseEstimator):
    """A classifier that SCGIS fits. A subclass has `fit`, and `decision_function` for its log scores."""

    _INPUT: ClassVar[dict[str, Any]] = {"accept_sparse": ["csr", "csc"], "dtype": np.float64}
    l2: float
    solver: str
    max_iter: int
    tol: float
    random_state: Any

    def predict(self, X: Any) -> np.ndarray:
        """Each row's likeliest class."""
        likeliest = by_class(self.decision_function(X)).argmax(axis=1)
        return self.classes_[likeliest]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Probabilities of the shape (rows, classes), in the order of `classes_`."""
        return softmax(by_class(self.decision_function(X)), axis=1)

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """The logarithm of `predict_proba`, finite however small that is."""
        return log_softmax(by_class(self.decision_function(X)), axis=1)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _read_examples(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None) -> tuple[Any, ...]:
        """Inputs, weights, classes and labels, without the rows that weigh nothing."""
        X, checked = validate_data(self, X, y, **self._INPUT)
        rows, *rest = read_labels(checked, sample_weight)
        return X if len(rows) == len(checked) else X[rows], *rest

    def _read_inputs(self, X: Any) -> Any:
        check_is_fitted(self)
        return validate_data(self, X, reset=False, **self._INPUT)

    def _solver(self, fit_intercept: bool = True) -> Fitter:
        if self.solver not in STEPS:
            raise ValueError(f"solver is {self.solver!r}. Choose one of {', '.join(STEPS)}.")
        for name in ("l2", "tol"):
            if not (isinstance(value := getattr(self, name), Real) and 0 <= float(value) < np.inf):
                raise ValueError(f"{name} is {value!r}. Give a finite number from 0.")
        check_scalar(self.max_iter, "max_iter", Integral, min_val=1)
        seed = self.random_state
        seed = seed if isinstance(seed, int) else check_random_state(seed).randint(1 << 30)
        return Fitter(self.l2, self.solver, fit_intercept, self.max_iter, self.tol, seed)

    def _warn_unless(self, converged: bool) -> None:
        if not converged:
            message = f"The loss was still falling after {self.max_iter} sweeps. Raise max_iter, tol or l2."
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
