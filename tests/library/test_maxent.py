import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.datasets import load_breast_cancer, load_digits, load_iris, load_wine
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import OneHotEncoder

from oddsmith_core import MaxEntClassifier
from oddsmith_core.library import solver
from tests.library.problems import objective, problem

KINDS = ["dense", "sparse", "ones"]
cut_short = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def optimum(X, y, l2=1.0, weights=None, **options):
    return LogisticRegression(C=1 / l2, solver="newton-cholesky", tol=1e-11, **options).fit(X, y, weights)


@pytest.mark.parametrize("step", solver.STEPS)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("classes", [2, 4])
def test_every_solver_reaches_the_optimum_of_logistic_regression(step, kind, classes):
    X, y = problem(classes, kind)
    weights = np.random.default_rng(1).uniform(0.1, 3, len(y))
    ours = MaxEntClassifier(2.5, solver=step, tol=1e-13, max_iter=5000).fit(X, y, weights)
    theirs = optimum(X, y, 2.5, weights)
    assert ours.coef_ == pytest.approx(theirs.coef_, abs=1e-4)
    assert ours.predict_proba(X) == pytest.approx(theirs.predict_proba(X), abs=1e-4)


@pytest.mark.parametrize("dense", [False, True])
@pytest.mark.parametrize("classes", [2, 3])
def test_one_hot_fields_among_numbers_reach_the_optimum_in_few_sweeps(classes, dense):
    numbers, y = problem(classes, rows=3000)
    fields = OneHotEncoder().fit_transform(numbers[:, :4].round())
    X = sparse.hstack([numbers[:, 4:5], numbers[:, 5:6] > 4, fields, numbers[:, 6:7]], format="csr")
    ours = MaxEntClassifier(tol=1e-10).fit(X.toarray() if dense else X, y)
    assert ours.coef_ == pytest.approx(optimum(X, y).coef_, abs=2e-3)
    assert ours.n_iter_ < 60


@pytest.mark.parametrize("options", [{"fit_intercept": False}, {"class_weight": "balanced"}])
@pytest.mark.parametrize("classes", [2, 3])
def test_options_mean_what_they_do_in_logistic_regression(options, classes):
    X, y = problem(classes, "sparse")
    ours, theirs = MaxEntClassifier(tol=1e-12, **options).fit(X, y), optimum(X, y, **options)
    assert ours.predict_proba(X) == pytest.approx(theirs.predict_proba(X), abs=1e-4)


@settings(max_examples=40)
@given(st.integers(2, 5), st.sampled_from(KINDS), st.sampled_from([0.01, 1.0, 100.0]), st.integers(0, 999))
def test_default_settings_come_within_a_thousandth_of_the_optimum(classes, kind, l2, seed):
    X, y = problem(classes, kind, seed=seed)
    y = np.unique(y, return_inverse=True)[1]
    assert objective(MaxEntClassifier(l2).fit(X, y), X, y, l2) < 1.001 * objective(
        optimum(X, y, l2), X, y, l2
    )


@pytest.mark.parametrize("load", [load_iris, load_wine, load_breast_cancer, load_digits])
def test_real_columns_need_no_scaling(load):
    X, y = (part[:700] for part in load(return_X_y=True))
    assert objective(MaxEntClassifier().fit(X, y), X, y) < 1.001 * objective(optimum(X, y), X, y)


@cut_short
@pytest.mark.parametrize("step", solver.STEPS)
def test_no_sweep_raises_the_loss(step):
    X, y = problem(3, "sparse")
    losses = [
        objective(MaxEntClassifier(solver=step, max_iter=n, tol=0).fit(X, y), X, y) for n in range(1, 9)
    ]
    assert (np.diff(losses) < 0).all()


@cut_short
def test_on_real_values_iis_gains_more_than_the_textbook_and_acceleration_more_still():
    X, y = problem(2, "sparse")
    losses = [objective(MaxEntClassifier(solver=s, max_iter=4).fit(X, y), X, y) for s in solver.STEPS]
    accelerated, textbook, iis = losses
    assert accelerated < iis < textbook


@pytest.mark.parametrize("step", ["accelerated", "iis"])
@pytest.mark.parametrize("classes", [2, 3])
def test_a_warm_start_on_nearly_the_same_rows_takes_fewer_sweeps(classes, step):
    X, y = problem(classes, rows=2000)
    cold = MaxEntClassifier(solver=step).fit(X[20:], y[20:])
    warm = MaxEntClassifier(solver=step, warm_start=True).fit(X[:-20], y[:-20]).fit(X[20:], y[20:])
    assert warm.n_iter_ <= cold.n_iter_ / 2
    assert objective(warm, X[20:], y[20:]) < 1.001 * objective(cold, X[20:], y[20:])
    with pytest.raises(ValueError, match="warm_start=False"):
        warm.fit(X[:, :5], y)


def test_scoring_classes_a_few_at_a_time_changes_nothing(monkeypatch):
    X, y = problem(20, "sparse")
    at_once = MaxEntClassifier().fit(X, y)
    monkeypatch.setattr(solver, "_SCORES_AT_ONCE", 1)
    assert MaxEntClassifier().fit(X, y).coef_ == pytest.approx(at_once.coef_, abs=1e-8)


def test_repeated_entries_are_summed_and_the_input_is_left_alone():
    X, y = problem(2, "sparse")
    X = X.tocsc()
    halves = sparse.csc_array((X.data.repeat(2) / 2, X.indices.repeat(2), X.indptr * 2), shape=X.shape)
    assert MaxEntClassifier().fit(halves, y).coef_ == pytest.approx(MaxEntClassifier().fit(X, y).coef_)
    assert halves.nnz == 2 * X.nnz


@cut_short
@pytest.mark.parametrize("step", solver.STEPS)
@pytest.mark.parametrize("scale", [1e-3, 1, 1e12])
@pytest.mark.parametrize("y", [[0, 0, 1, 1], [0, 1, 1, 2]])
def test_separable_classes_and_idle_columns_stay_finite_with_no_prior(step, scale, y):
    X = np.array([[-2, 0, 5], [-1, 0, 5], [1, 0, 5], [2, 0, 5]]) * scale
    model = MaxEntClassifier(0, solver=step, max_iter=300).fit(X, y)
    assert np.isfinite(model.predict_log_proba(X)).all()
    assert model.predict(X).tolist() == y


def test_running_out_of_sweeps_warns():
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        MaxEntClassifier(max_iter=1).fit(*problem(2))


@pytest.mark.parametrize("mistake", [{"l2": -1}, {"l2": np.nan}, {"solver": "lbfgs"}, {"max_iter": 0}])
def test_a_wrong_setting_is_named(mistake):
    with pytest.raises(ValueError, match=next(iter(mistake))):
        MaxEntClassifier(**mistake).fit(*problem(2))
