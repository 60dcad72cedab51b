import doctest
import subprocess
import sys

import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler
from sklearn.svm import LinearSVC
from sklearn.utils.estimator_checks import check_estimator

import oddsmith_core
from oddsmith_core import FactoredClassifier, MaxEntClassifier, NormalizedClassifier
from tests.library.problems import problem


@pytest.mark.parametrize(
    "model",
    [
        *[MaxEntClassifier(solver=solver) for solver in ("accelerated", "textbook", "iis")],
        FactoredClassifier(),
        NormalizedClassifier(MaxEntClassifier()),
    ],
    ids=repr,
)
def test_scikit_learns_checks_pass(model):
    assert {result["status"] for result in check_estimator(model, on_skip=None)} <= {"passed", "skipped"}


@pytest.mark.parametrize(
    ("model", "setting", "good", "bad"),
    [
        (MaxEntClassifier(), "l2", 0.1, 1e6),
        (FactoredClassifier(), "l2", 0.1, 1e6),
        (NormalizedClassifier(make_pipeline(LinearSVC())), "estimator__linearsvc__C", 1, 1e-6),
    ],
)
def test_a_grid_search_over_a_pipeline_finds_the_better_setting(model, setting, good, bad):
    X, y = problem(3, "sparse")
    pipeline = make_pipeline(MaxAbsScaler(), model)
    name = f"{pipeline.steps[-1][0]}__{setting}"
    search = GridSearchCV(pipeline, {name: [bad, good]}, scoring="neg_log_loss", cv=3)
    assert search.fit(X, np.array(["a", "b", "c"])[y]).best_params_ == {name: good}


@pytest.mark.parametrize("name", oddsmith_core.__all__)
def test_each_public_name_has_an_example(name):
    assert doctest.DocTestParser().get_examples(getattr(oddsmith_core, name).__doc__)


@pytest.mark.parametrize(
    ("statement", "absent"),
    [
        ("import oddsmith_core", {"numpy", "numba", "sklearn"}),
        ("from oddsmith_core import CountSketch", {"sklearn", "oddsmith"}),
        ("import oddsmith.service.process, oddsmith_core.replay", {"sklearn"}),
    ],
)
def test_an_import_starts_nothing_and_loads_only_what_it_needs(statement, absent):
    script = f"import sys, threading\n{statement}\nprint(threading.active_count(), *sys.modules)"
    threads, *modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert threads == "1"
    assert not absent & set(modules)
