import doctest
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from oddsmith_core.data import metrics as measures
from oddsmith_core.data.metrics import Measures, measure

ROWS = st.lists(
    st.tuples(st.integers(1, 19).map(lambda n: n / 20), st.integers(0, 1), st.integers(0, 3)), max_size=60
).map(lambda rows: [*rows, (0.5, 0, 1), (0.25, 1, 1)])


def honest(count, seed=0):
    random = np.random.default_rng(seed)
    probabilities = random.beta(1, 4, count)
    return probabilities, (random.random(count) < probabilities).astype(int)


def test_the_example_runs():
    assert doctest.testmod(measures) == (0, 2)


@given(ROWS)
def test_figures_match_scikit_learn_with_ties_and_weights(rows):
    probabilities, labels, weights = map(np.array, zip(*rows, strict=True))
    quality = measure(probabilities, labels, weights)
    base = np.full(len(labels), np.average(labels, weights=weights))
    loss, base_loss = (
        metrics.log_loss(labels, each, sample_weight=weights) for each in (probabilities, base)
    )
    assert quality.log_loss == pytest.approx(loss)
    assert quality.gain == pytest.approx(100 * (1 - loss / base_loss))
    assert quality.auc == pytest.approx(metrics.roc_auc_score(labels, probabilities, sample_weight=weights))
    assert quality.predicted == pytest.approx(np.average(probabilities, weights=weights))
    repeated = measure(np.repeat(probabilities, weights), np.repeat(labels, weights))
    assert quality.calibration_error == pytest.approx(repeated.calibration_error)


def test_calibration_error_is_the_mean_gap_over_ten_equal_groups():
    probabilities, labels = honest(1000)
    gaps = (probabilities - labels)[np.argsort(probabilities)].reshape(10, -1).mean(axis=1)
    assert measure(probabilities, labels).calibration_error == pytest.approx(np.abs(gaps).mean())


def test_groups_by_doubt_spread_out_where_equal_groups_huddle():
    probabilities, labels = honest(20_000)
    rare = Measures()
    rare.add(np.append(probabilities, np.full(200_000, 1e-6)), np.append(labels, np.zeros(200_000)))
    equal, spread = rare.reliability(), rare.reliability(by_doubt=True)
    assert ((equal.predicted > 0.05).sum(), (spread.predicted > 0.05).sum()) == (1, 9)
    assert (np.abs(spread.predicted - spread.observed) < 3 * spread.noise).all()


def test_noise_is_what_true_probabilities_show():
    runs = [measure(*honest(4000, seed)) for seed in range(200)]
    errors, ratios = zip(*[(run.calibration_error, run.predicted_over_observed) for run in runs], strict=True)
    assert np.mean(errors) == pytest.approx(runs[0].calibration_noise, rel=0.1)
    assert np.std(ratios) == pytest.approx(runs[0].ratio_noise, rel=0.15)


def test_noise_is_right_where_few_negatives_are_kept_and_weighed():
    random, runs = np.random.default_rng(0), []
    for _ in range(200):
        probabilities = random.uniform(0, 0.02, 20_000)
        labels = random.random(20_000) < probabilities
        kept = labels | (random.random(20_000) < 0.05)
        runs.append(measure(probabilities[kept], labels[kept], np.where(labels[kept], 1, 20)))
    ratios = [run.predicted_over_observed for run in runs]
    assert np.std(ratios) == pytest.approx(np.mean([run.ratio_noise for run in runs]), rel=0.15)


def test_many_rows_take_bounded_memory_and_give_the_same_figures():
    probabilities, labels = honest(1_100_000)
    streamed = Measures()
    for first in range(0, len(labels), 100_000):
        streamed.add(probabilities[first : first + 100_000], labels[first : first + 100_000])
    assert len(pickle.dumps(streamed)) < 8 << 20
    order, quality = np.argsort(probabilities), streamed.quality()
    ranks = np.flatnonzero(labels[order])
    auc = (ranks - np.arange(len(ranks))).sum() / len(ranks) / (len(labels) - len(ranks))
    gaps = (probabilities - labels)[order].reshape(10, -1).mean(axis=1)
    assert quality.auc == pytest.approx(auc, abs=1e-6)
    assert quality.calibration_error == pytest.approx(np.abs(gaps).mean(), abs=2e-5)
    assert quality.predicted == pytest.approx(probabilities.mean())


def test_many_classes_are_judged_by_the_likeliest():
    probabilities = np.array([[0.7, 0.2, 0.1], [0.1, 0.3, 0.6], [0.2, 0.5, 0.3], [0.6, 0.3, 0.1]])
    labels = np.array([0, 1, 1, 2])
    quality = measure(probabilities, labels)
    assert quality.log_loss == pytest.approx(metrics.log_loss(labels, probabilities))
    assert (quality.accuracy, quality.auc) == (0.5, None)
    assert (quality.predicted, quality.observed) == pytest.approx((0.6, 0.5))


def test_one_class_gives_no_gain_and_certain_mistakes_stay_finite():
    quality = measure(np.array([1.0, 0.0]), np.array([0, 0]))
    assert (quality.gain, quality.auc, quality.predicted_over_observed) == (None, None, None)
    assert quality.log_loss == pytest.approx(17.27, abs=0.01)


@pytest.mark.parametrize(("probabilities", "labels"), [([np.nan], [1]), ([0.5], [-1]), ([], [])])
def test_rows_that_cannot_be_measured_are_refused(probabilities, labels):
    with pytest.raises(ValueError, match="rows"):
        measure(np.array(probabilities), np.array(labels))
