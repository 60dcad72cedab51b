import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from oddsmith_core.data.feature_keys import VALUE, VALUE_BITS, WORD
from oddsmith_core.features.crosses import Crosses
from oddsmith_core.features.expansion import FeaturePart
from oddsmith_core.kernels.lanes import LANES
from oddsmith_core.kernels.ragged import Ragged
from oddsmith_core.maxent.design_matrix import Design
from oddsmith_core.maxent.solver import Solver

PRECISION, ROWS = 2.0, 300


def design_of(keys):
    return Design([FeaturePart(0, *Crosses(()).expand(keys))], len(keys), lambda _, counts: counts > 0)


def examples(classes, kind):
    """Fields that most examples have, or a rare field, a list and a text, or all of them."""
    random, rows = np.random.default_rng(1), []
    groups = {
        "fields": [(1 << 2 | VALUE, [1]), (2 << 2 | VALUE, [0, 1, 1])],
        "loose": [(3 << 2 | VALUE, [0] * 9 + [1]), (4 << 2 | VALUE, [1, 2]), (5 << 2 | WORD, [0, 1, 4])],
    }
    for _ in range(ROWS):
        rows.append([])
        for group, counts in groups.get(kind) or groups["fields"] + groups["loose"]:
            values = random.choice(6, random.choice(counts), replace=False)
            rows[-1] += [group << VALUE_BITS | int(value) for value in values]
    keys = Ragged.from_lengths(
        np.array([*map(len, rows)]), np.array([key for row in rows for key in row], np.uint64)
    )
    design, (expanded, values) = design_of(keys), Crosses(()).expand(keys)
    X = np.zeros((ROWS, len(design.keys)))
    X[expanded.row_indices, [*map(design.keys.tolist().index, expanded.values.tolist())]] = (
        values if len(values) else 1
    )
    y = (X @ random.normal(size=(X.shape[1], classes)) + random.gumbel(size=(ROWS, classes)) * 2).argmax(
        axis=1
    )
    return design, X, y.astype(np.int16)


def swept(design, y, weights, sweeps):
    outputs, random = 1 if y.max() == 1 else y.max() + 1, np.random.default_rng(0)
    fit = Solver(design.fields, design.matrix, y, weights, np.zeros((outputs, ROWS, LANES), np.float32))
    found = np.zeros((outputs, len(design.keys), LANES), np.float32)
    for _ in range(sweeps):
        fit.sweep(random, found, np.full_like(found, PRECISION), np.empty_like(found))
    return fit, found


@pytest.mark.parametrize("kind", ["fields", "loose", "both"])
@pytest.mark.parametrize("classes", [2, 3])
class TestLanes:
    weights = np.random.default_rng(0).integers(0, 3, (ROWS, LANES)).astype(np.float32)

    def test_none_is_moved_by_the_others(self, kind, classes):
        design, _, y = examples(classes, kind)
        alone = [swept(design, y, np.repeat(own[:, None], LANES, 1), 3)[1][..., 0] for own in self.weights.T]
        assert swept(design, y, self.weights, 3)[1] == pytest.approx(np.stack(alone, axis=2), abs=1e-4)

    def test_each_reaches_the_optimum_of_logistic_regression(self, kind, classes):
        design, X, y = examples(classes, kind)
        model = LogisticRegression(C=1 / PRECISION, fit_intercept=False, solver="newton-cholesky", tol=1e-10)
        optima = [model.fit(X, y, own).coef_ for own in self.weights.T]
        assert swept(design, y, self.weights, 600)[1] == pytest.approx(np.stack(optima, axis=2), abs=2e-3)

    def test_a_comparison_gives_the_gradient_of_each_lanes_own_examples(self, kind, classes):
        design, X, y = examples(classes, kind)
        (fit, found), lanes = swept(design, y, self.weights, 2), (np.arange(ROWS) % 5 + 1).astype(np.uint8)
        own = self.weights[:, :1] * (lanes[:, None] == np.arange(LANES))
        shares = np.exp(X @ found)
        chances = shares[-1] / (shares.sum(axis=0) + (classes == 2))
        gradients, hessians = np.moveaxis(fit.compare(len(found) - 1, lanes, np.ones(ROWS)), 2, 0)
        assert gradients == pytest.approx(X.T @ (own * ((y == classes - 1)[:, None] - chances)), abs=1e-3)
        assert hessians == pytest.approx((X * X).T @ (own * chances * (1 - chances)), abs=1e-3)


def test_groups_past_the_most_fields_go_to_the_matrix():
    groups = np.arange(1, 70_001, dtype=np.uint64) << np.uint64(2 + VALUE_BITS)
    design = design_of(Ragged.from_lengths(np.full(2, len(groups)), np.tile(groups, 2)))
    loose = np.flatnonzero(np.diff(design.matrix.starts))
    assert sorted([*design.fields.features, *loose]) == list(range(1 + len(groups)))
