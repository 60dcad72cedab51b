import numpy as np
import pytest
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GroupKFold, KFold, ShuffleSplit, TimeSeriesSplit, cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from oddsmith_core import NormalizedClassifier
from tests.library.problems import problem


class Given(ClassifierMixin, BaseEstimator):
    def fit(self, X, y, sample_weight=None):
        self.classes_ = np.unique(y)
        return self


class Margin(Given):
    def decision_function(self, X):
        return X[:, 0]


class Shares(Given):
    def predict_proba(self, X):
        return np.column_stack([1 - X[:, 0], X[:, 0]])


def drawn(count=10_000):
    random = np.random.default_rng(0)
    log_odds = np.sort(random.normal(0, 2, count))
    return log_odds, random.random(count) < expit(log_odds)


@pytest.mark.parametrize(
    ("estimator", "distort"),
    [(Margin(), lambda x: 1e4 + x / 50), (Margin(), np.sinh), (Shares(), lambda x: expit(5 * x - 12))],
)
def test_distorted_scores_get_their_true_probabilities_and_keep_their_order(estimator, distort):
    log_odds, y = drawn()
    X = distort(log_odds)[:, None]
    found = (
        NormalizedClassifier(estimator, cv=KFold(7, shuffle=True, random_state=0)).fit(X, y).predict_proba(X)
    )
    assert np.abs(found[:, 1] - expit(log_odds)).mean() < 0.015
    assert (np.diff(found[:, 1]) > 0).all()


def test_shares_of_zero_and_one_and_far_below_any_seen_keep_their_order():
    log_odds, y = drawn(2000)
    model = NormalizedClassifier(Shares()).fit(expit(log_odds).round(1)[:, None], y)
    found = model.predict_proba(np.array([[0], [1e-200], [1e-30], [1e-29], [0.5], [1]]))[:, 1]
    assert (np.diff([0, *found, 1]) > 0).all()


@pytest.mark.parametrize("load", [load_breast_cancer, load_digits])
@pytest.mark.parametrize("estimator", [LinearSVC(), GaussianNB(), RandomForestClassifier(10, random_state=0)])
def test_log_loss_is_below_that_of_both_of_scikit_learns_methods(load, estimator):
    X, y = load(return_X_y=True)
    X = StandardScaler().fit_transform(X)
    splits = ShuffleSplit(2 if load is load_digits else 6, train_size=300, random_state=0)
    theirs = [CalibratedClassifierCV(estimator, method=method, cv=7) for method in ("sigmoid", "isotonic")]
    ours, *others = (
        -cross_val_score(model, X, y, cv=splits, scoring="neg_log_loss").mean()
        for model in (NormalizedClassifier(estimator), *theirs)
    )
    assert ours < min(others)


def test_a_classifier_that_memorises_noise_gets_the_base_rate():
    random = np.random.default_rng(0)
    X, y = random.normal(size=(3000, 4)), random.random(3000) < 0.2
    found = NormalizedClassifier(KNeighborsClassifier(1)).fit(X, y).predict_proba(X)[:, 1]
    assert found == pytest.approx(0.2, abs=0.05)


def test_without_the_ensemble_the_order_is_that_of_one_fit_to_all_rows():
    X, y = problem(2)
    found = NormalizedClassifier(LinearSVC(), ensemble=False, cv=TimeSeriesSplit()).fit(X, y).predict_proba(X)
    assert (found[:, 1].argsort() == LinearSVC().fit(X, y).decision_function(X).argsort()).all()


def test_a_pipeline_takes_text_and_weights():
    model = NormalizedClassifier(make_pipeline(CountVectorizer(), LinearSVC()))
    model.fit(["buy pills"] * 280, ["ham", "spam"] * 140, sample_weight=[1, 3] * 140)
    assert model.predict_proba(["buy pills"])[0] == pytest.approx([0.25, 0.75], abs=0.01)


def test_a_class_with_one_row_keeps_its_column():
    X, y = problem(3)
    y[0] = 9
    found = NormalizedClassifier(GaussianNB()).fit(X, y).predict_proba(X)
    assert found.shape == (len(y), 4)
    assert found.min() > 0
    assert found.sum(axis=1) == pytest.approx(1)
    with pytest.raises(ValueError, match="class 9"):
        NormalizedClassifier(GaussianNB(), cv=KFold()).fit(X, y)


@pytest.mark.parametrize(
    ("model", "message"),
    [(NormalizedClassifier(LinearRegression()), "no scores"), (NormalizedClassifier(folds=1), "folds")],
)
def test_a_wrong_setting_is_named(model, message):
    with pytest.raises((TypeError, ValueError), match=message):
        model.fit(*problem(2))


class Witness(LogisticRegression):
    def fit(self, X, y, names=None, categorical_feature=None):
        self.names_, self.categorical_ = names, categorical_feature
        return super().fit(X, y)


@pytest.mark.parametrize("cv", [None, GroupKFold(3)])
def test_groups_stay_in_one_fold_and_other_parameters_reach_the_estimator(cv):
    rng = np.random.default_rng(0)
    X, y, groups = rng.normal(size=(90, 2)), rng.integers(2, size=90), rng.integers(9, size=90)
    model = NormalizedClassifier(Witness(), folds=3, cv=cv)
    model.fit(X, y, groups=groups, names=groups, categorical_feature=[0])
    assert [copy.categorical_ for copy in model.estimators_] == [[0]] * 3
    assert sorted(group for copy in model.estimators_ for group in {*groups} - {*copy.names_}) == [*range(9)]
