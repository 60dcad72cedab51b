"""The flag's threshold, where it is asked for a rate that few examples can show."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from oddsmith_core.calibration.quantiles import Calibration


def calibration_of(negatives):
    scores = np.append(negatives, np.linspace(0, 9, 50))
    labels, ones = (np.arange(len(scores)) >= len(negatives)).astype(np.int16), np.ones(len(scores))
    return Calibration.fit(scores[:, None], 0 * ones, labels, ones, ones, np.arange(len(scores)) % 5)


@pytest.mark.parametrize("shape", [stats.norm(-4, 2), stats.logistic(-4), stats.gumbel_r(-4)])
@pytest.mark.parametrize("rate", [1e-2, 1e-3, 1e-4])
def test_a_rare_false_positive_rate_is_kept_from_700_negatives(shape, rate):
    thresholds = [calibration_of(shape.rvs(700, seed)).threshold(rate) for seed in range(40)]
    assert rate / 10 < shape.sf(thresholds).mean() < 1.5 * rate


@pytest.mark.parametrize("hard", [3, 5, 10, 20, 40])
def test_the_threshold_lies_just_above_a_cluster_of_hard_negatives(hard):
    random = np.random.default_rng(hard)
    negatives = np.append(random.normal(-8, 1, 1000 - hard), random.normal(0, 0.5, hard))
    assert np.sort(negatives)[-2] < calibration_of(negatives).threshold(1e-3) < 3


@pytest.mark.parametrize(("count", "rate"), [(2000, 1e-3), (700, 3e-3)])
def test_one_wrong_label_hardly_moves_the_threshold(count, rate):
    negatives = np.append(np.random.default_rng(0).normal(-8, 1, count), 15)
    assert calibration_of(negatives).threshold(rate) < -4


@given(st.lists(st.floats(-30, 30), min_size=1, max_size=300))
def test_a_lower_rate_never_has_a_lower_threshold(negatives):
    calibration = calibration_of(negatives)
    thresholds = [calibration.threshold(rate) for rate in (0.9, 0.1, 0.05, 0.01, 1e-4, 1e-9)]
    assert np.isfinite(thresholds).all() and (np.diff(thresholds) >= -1e-9).all()
