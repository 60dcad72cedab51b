import ast
import doctest
import subprocess
import sys
from pathlib import Path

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

ROOT = Path(__file__).parents[2]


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


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_point_one_way():
    """From the service to the core, and from the library to the core."""
    core = ROOT / "core" / "oddsmith_core"
    for path in [*core.rglob("*.py"), *(ROOT / "streams").rglob("*.py")]:
        banned = ["oddsmith.", "asyncio.", "aiokafka.", "faust."] if core in path.parents else []
        if path.parent != core / "library" and path != core / "__init__.py":
            banned += [f"oddsmith_core.{name}." for name in ("library", *oddsmith_core.__all__)]
        assert not [name for name in imported_by(path) if f"{name}.".startswith(tuple(banned))], path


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
