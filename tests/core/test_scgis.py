import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from oddsmith_core.lanes import LANES
from oddsmith_core.library.columns import Columns
from oddsmith_core.scgis import Problem
from tests.library.problems import problem

PRECISION = 2.0


def swept(X, y, weights, sweeps):
    """The weights of one model, or of one in each lane, in the types that the trainer uses."""
    outputs, lanes = 1 if y.max() == 1 else y.max() + 1, weights.shape[1:]
    matrix = Columns.of(X, np.ones(len(y)), intercept=False).matrix
    matrix = matrix._replace(values=matrix.values.astype(np.float32), peaks=matrix.peaks.astype(np.float32))
    fit = Problem(matrix, y, weights, np.zeros((outputs, len(y), *lanes), np.float32))
    found = np.zeros((outputs, X.shape[1], *lanes), np.float32)
    for _ in range(sweeps):
        fit.sweep(np.arange(X.shape[1]), found, np.full_like(found, PRECISION), np.empty_like(found))
    return found


@pytest.mark.parametrize("kind", ["sparse", "ones"])
@pytest.mark.parametrize("classes", [2, 3])
class TestLanes:
    weights = np.random.default_rng(0).integers(0, 3, (300, LANES)).astype(np.float32)

    def test_each_equals_a_single_fit_to_its_own_weights(self, kind, classes):
        X, y = problem(classes, kind)
        singles = [swept(X, y, own.copy(), 3) for own in self.weights.T]
        assert swept(X, y, self.weights, 3) == pytest.approx(np.stack(singles, axis=2), abs=1e-4)

    def test_each_reaches_the_optimum_of_logistic_regression(self, kind, classes):
        X, y = problem(classes, kind)
        model = LogisticRegression(C=1 / PRECISION, fit_intercept=False, solver="newton-cholesky", tol=1e-10)
        optima = [model.fit(X, y, own).coef_ for own in self.weights.T]
        assert swept(X, y, self.weights, 200) == pytest.approx(np.stack(optima, axis=2), abs=2e-3)
