"""`NormalizedClassifier`: calibrated probabilities from any classifier, through the service's normalizer."""

from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, clone
from sklearn.model_selection import StratifiedGroupKFold, check_cv
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, _safe_indexing, assert_all_finite, check_scalar, get_tags, indexable
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_is_fitted, column_or_1d

from oddsmith_core.library.estimator import read_labels
from oddsmith_core.library.maxent import MaxEntClassifier
from oddsmith_core.library.score_map import ScoreMap

Split = tuple[np.ndarray, np.ndarray]


class NormalizedClassifier(ClassifierMixin, MetaEstimatorMixin, BaseEstimator):
    """Calibrates a classifier that has `decision_function` or `predict_proba`.

    Each fold is scored by a copy trained on the others, and a smooth, strictly increasing map is fitted from
    those scores to probabilities. So it adds no ties, and no probability is 0 or 1.

    Parameters
    ----------
    estimator : the classifier, or a pipeline that ends in one. By default `MaxEntClassifier()`.
    folds : how many. A fold takes a block of neighbouring rows from each class.
    cv : a scikit-learn splitter or a list of (train, test) rows, to use in place of `folds`.
    ensemble : whether to average the scores of the folds' copies, or else use one trained on all rows.
    n_jobs : how many copies to train at once.

    Attributes
    ----------
    estimators_ : the trained copies that predict.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from sklearn.metrics import log_loss
    >>> from sklearn.naive_bayes import GaussianNB
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> for model in GaussianNB(), NormalizedClassifier(GaussianNB(), folds=7):
    ...     print(round(log_loss(y[1::2], model.fit(X[::2], y[::2]).predict_proba(X[1::2])), 1))
    0.6
    0.2
    """

    def __init__(
        self,
        estimator: Any = None,
        folds: int = 7,
        *,
        cv: Any = None,
        ensemble: bool = True,
        n_jobs: int | None = None,
    ) -> None:
        self.estimator = estimator
        self.folds = folds
        self.cv = cv
        self.ensemble = ensemble
        self.n_jobs = n_jobs

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
        **fit_params: Any,
    ) -> Self:
        """`X` is whatever the estimator takes. Weights go to it too, and count as repeats of a row.

        The rows of a group stay in one fold, or `groups` goes to the splitter `cv`. `fit_params` go to the
        estimator's `fit`, and one that has a value for each row is split as the rows are.
        """
        estimator = self._estimator()
        if not (hasattr(estimator, "decision_function") or hasattr(estimator, "predict_proba")):
            raise TypeError(f"{estimator} gives no scores. Use one with decision_function or predict_proba.")
        X, given = indexable(X, column_or_1d(y, warn=True))
        assert_all_finite(given, input_name="y")
        rows, own_weights, classes, own_labels = read_labels(given, sample_weight)
        labels, weights = np.full(len(given), -1), np.zeros(len(given))
        labels[rows], weights[rows] = own_labels, own_weights
        splits = self._splits(X, labels, classes, groups)
        trained = [train for train, _ in splits] + ([] if self.ensemble else [rows])
        if sample_weight is not None:
            fit_params[_weights_name(estimator)] = weights
        copies = Parallel(self.n_jobs)(
            delayed(_trained)(estimator, X, given, fit_params, at) for at in trained
        )

        tests = [test for _, test in splits]
        scores = [_scores(copy, _safe_indexing(X, test)) for copy, test in zip(copies, tests, strict=False)]
        held_out, folds = np.concatenate(tests), np.repeat(np.arange(len(tests)), list(map(len, tests)))
        self._map = ScoreMap.fit(
            np.concatenate(scores), _gives_shares(copies[0]), labels[held_out], weights[held_out], folds
        )
        self.classes_, self.estimators_ = classes, copies if self.ensemble else copies[-1:]
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Each row's likeliest class."""
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Probabilities of the shape (rows, classes), in the order of `classes_`."""
        check_is_fitted(self)
        return self._map.probabilities([_scores(copy, X) for copy in self.estimators_])

    @property
    def n_features_in_(self) -> int:
        return self.estimators_[0].n_features_in_

    @property
    def feature_names_in_(self) -> np.ndarray:
        return self.estimators_[0].feature_names_in_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags = get_tags(self._estimator()).input_tags
        return tags

    def _estimator(self) -> Any:
        return MaxEntClassifier() if self.estimator is None else self.estimator

    def _splits(
        self, X: Any, labels: np.ndarray, classes: np.ndarray, groups: ArrayLike | None
    ) -> list[Split]:
        """Rows to train on and to score, without those that weigh nothing, whose label is -1."""
        if self.cv is None and groups is None:
            check_scalar(self.folds, "folds", Integral, min_val=2)
            folds = _blocks(labels, self.folds)
            splits = [
                (np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)) for fold in range(self.folds)
            ]
        else:
            splitter = StratifiedGroupKFold(self.folds) if self.cv is None else self.cv
            given = check_cv(splitter, labels, classifier=True).split(X, labels, groups)
            splits = [(np.asarray(train), np.asarray(test)) for train, test in given]
        splits = [(train[labels[train] >= 0], test[labels[test] >= 0]) for train, test in splits]
        splits = [(train, test) for train, test in splits if len(test)]
        if not splits:
            raise ValueError(f"None of {len(labels)} rows can be held out. Give several rows of each class.")
        for train, _ in splits:
            if len(missing := np.delete(classes, labels[train])):
                raise ValueError(
                    f"A split of cv trains on no row of the class {missing[0]}. Use fewer splits."
                )
        return splits


def _blocks(labels: np.ndarray, count: int) -> np.ndarray:
    """Each row's fold. The only row of a class gets -1, since every copy has to train on it."""
    order = labels.argsort(kind="stable")
    _, firsts, sizes = np.unique(labels[order], return_index=True, return_counts=True)
    ranks, sizes = np.arange(len(labels)) - firsts.repeat(sizes), sizes.repeat(sizes)
    return np.where(sizes > 1, ranks * count // sizes, -1)[order.argsort()]


def _trained(estimator: Any, X: Any, y: np.ndarray, params: dict[str, Any], rows: np.ndarray) -> Any:
    def own(value: Any) -> Any:
        shape = (len(value),) if isinstance(value, list) else getattr(value, "shape", ())
        return _safe_indexing(value, rows) if shape[:1] == y.shape else value

    return clone(estimator).fit(
        _safe_indexing(X, rows), y[rows], **{name: own(value) for name, value in params.items()}
    )


def _weights_name(estimator: Any) -> str:
    if isinstance(estimator, Pipeline):
        name, last = estimator.steps[-1]
        return f"{name}__{_weights_name(last)}"
    return "sample_weight"


def _gives_shares(estimator: Any) -> bool:
    return not hasattr(estimator, "decision_function")


def _scores(estimator: Any, X: Any) -> np.ndarray:
    scores = estimator.predict_proba(X) if _gives_shares(estimator) else estimator.decision_function(X)
    scores = np.asarray(scores, np.float64)
    if scores.shape[1:] != (len(estimator.classes_),) and not (
        scores.ndim == 1 and len(estimator.classes_) == 2
    ):
        raise ValueError(
            f"{estimator} gives scores of the shape {scores.shape}. Have it give one for each class."
        )
    assert_all_finite(scores, input_name="the estimator's scores")
    return scores
