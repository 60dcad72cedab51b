"""A cold `MaxEntClassifier.fit` beside scikit-learn's solvers: `python -m bench.library.fit FOLDER`.

Every contender gets the fewest iterations that bring it within 0.1% of the optimum, found beforehand.
"""

import statistics
import warnings
from bisect import bisect_left
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

from bench.library import data
from bench.library.timing import Ratio, alternate, print_head, print_row
from oddsmith_core import MaxEntClassifier

SETS = (*data.TEXTS, *data.TABLES, *data.BUNDLED)
OURS, DEFAULT, LBFGS = "ours", "ours, default settings", "L-BFGS"
_NEAR = 1.001
_MOST_ITERATIONS = 256
_MOST_POSTS = 2000
_LIBLINEAR = partial(LogisticRegression, solver="liblinear", tol=1e-12, intercept_scaling=3, random_state=0)
_CONTENDERS: dict[str, Callable[..., Any]] = {
    OURS: partial(MaxEntClassifier, tol=0),
    LBFGS: partial(LogisticRegression, tol=0),
    "liblinear": _LIBLINEAR,
    "liblinear dual": partial(_LIBLINEAR, dual=True),
    "textbook": partial(MaxEntClassifier, solver="textbook", tol=0),
}


def objective(model: Any, inputs: Any, labels: np.ndarray) -> float:
    """liblinear also puts a prior on its intercept, so it is judged with that."""
    own = model.predict_proba(inputs)[np.arange(len(labels)), np.searchsorted(model.classes_, labels)]
    intercept = model.intercept_ / model.intercept_scaling if model.solver == "liblinear" else np.zeros(1)
    return float(-np.log(own).sum() + ((model.coef_**2).sum() + (intercept**2).sum()) / 2)


def fewest_iterations(make: Callable[..., Any], inputs: Any, labels: np.ndarray, goal: float) -> int | None:
    def enough(count: int) -> bool:
        return objective(make(max_iter=count).fit(inputs, labels), inputs, labels) <= goal

    most = 4
    while not enough(most):
        if (most := most * 2) > _MOST_ITERATIONS:
            return None
    return bisect_left(range(most), True, lo=1 if most == 4 else most // 2 + 1, key=enough)


def race(inputs: Any, labels: np.ndarray, rounds: int = 5) -> dict[str, list[float]]:
    """Seconds in each round, for the contenders that get near enough."""

    def goal(model: Any) -> float:
        return _NEAR * objective(model.fit(inputs, labels), inputs, labels)

    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning), threadpool_limits(1):
        near = goal(LogisticRegression(solver="newton-cg", tol=1e-8))
        models = {DEFAULT: MaxEntClassifier()} if goal(MaxEntClassifier()) <= _NEAR * near else {}
        for name, make in _CONTENDERS.items():
            linear = name.startswith("liblinear")
            if linear and len(set(labels)) > 2:
                continue
            wanted = goal(_LIBLINEAR(tol=1e-8)) if linear else near
            if count := fewest_iterations(make, inputs, labels, wanted):
                models[name] = make(max_iter=count)
        return alternate({name: partial(model.fit, inputs, labels) for name, model in models.items()}, rounds)


@click.command(help=__doc__)
@data.folder_argument
@click.option("--set", "names", multiple=True, default=SETS, help="Only this data set.")
def main(folder: Path, names: tuple[str, ...]) -> None:
    pairs = [(peer, OURS) for peer in _CONTENDERS if peer != OURS] + [(LBFGS, DEFAULT)]
    medians: dict[tuple[str, str], list[float]] = {pair: [] for pair in pairs}
    print_head("Data", "Ours, ms", *[f"{peer} over {own}" for peer, own in pairs])
    for name in names:
        inputs, labels = data.matrix(folder, name)
        if name == "newsgroups":
            inputs, labels = inputs[:_MOST_POSTS], labels[:_MOST_POSTS]
            inputs = inputs[:, inputs.getnnz(axis=0) > 1]
        seconds = race(inputs, np.unique(labels, return_inverse=True)[1])
        ratios = {pair: Ratio.of(*map(seconds.get, pair)) for pair in pairs if set(pair) <= seconds.keys()}
        for pair, ratio in ratios.items():
            medians[pair].append(ratio.median)
        print_row(name, f"{statistics.median(seconds[OURS]) * 1e3:.1f}", *[ratios.get(p, "-") for p in pairs])
    means = [
        f"{statistics.geometric_mean(each):.2f}x of {len(each)}" if each else "-" for each in medians.values()
    ]
    print_row("Geometric mean", "", *means)
    print(f"\nA dash: not there in {_MOST_ITERATIONS} iterations, or liblinear with more than two classes.")


if __name__ == "__main__":
    main()
