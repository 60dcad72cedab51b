import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from oddsmith_core.calibration.normalizer import Normalizer

RANDOM = np.random.default_rng(0)
SCORES = np.sort(RANDOM.normal(0, 2, 10_000))
CHANCES = RANDOM.random(len(SCORES))
FAR = np.array([-1.7e308, -1e300, -1e6, -50, 0, 50, 1e6, 1e300, 1.7e308])


def fitted(scores, positive, weights=None):
    weights = np.ones(len(scores)) if weights is None else weights
    return Normalizer.fit(scores, positive, weights, np.arange(len(scores)) % 5)


def assert_valid(probabilities):
    assert all(0 < each < 1 for each in json.loads(json.dumps(probabilities.tolist(), allow_nan=False)))


@pytest.mark.parametrize(
    "truth",
    [expit(SCORES), expit(-SCORES), np.where(SCORES > 0, 0.9, 0.1), SCORES > 1, np.full(len(SCORES), 0.3)],
    ids=["logistic", "backwards", "step", "separable", "noise"],
)
def test_distinct_scores_get_no_ties_so_auc_is_unchanged(truth):
    positive = truth > CHANCES
    probabilities = fitted(SCORES, positive).probabilities(SCORES)
    assert (np.diff(probabilities) > 0).all()
    assert roc_auc_score(positive, probabilities) == roc_auc_score(positive, SCORES)


@pytest.mark.parametrize("scale", [0, 1e-300, 1e-320, 1, 1e300])
@pytest.mark.parametrize("offset", [0, 7])
def test_equal_close_and_far_scores_give_valid_probabilities(scale, offset):
    scores, positive = offset + SCORES * scale, expit(SCORES - 1) > CHANCES
    normalizer = fitted(scores, positive)
    assert_valid(normalizer.probabilities(np.concatenate([scores, FAR])))
    assert normalizer.probabilities(scores).mean() == pytest.approx(positive.mean(), abs=0.005)


def test_scores_outside_the_fitted_range_keep_their_order():
    assert (np.diff(fitted(SCORES, expit(SCORES) > CHANCES).probabilities(FAR[2:-2])) > 0).all()


def test_a_bent_truth_is_followed_where_a_line_would_miss():
    truth = expit(np.where(SCORES < 0, 0.2 * SCORES, 2 * SCORES) - 2)
    assert np.abs(fitted(SCORES, truth > CHANCES).probabilities(SCORES) - truth).mean() < 0.012


def test_chance_seldom_bends_the_map_of_scores_that_are_right():
    points, errors = np.linspace(-3, 3, 50), []
    for seed in range(40):
        positive = expit(SCORES) > np.random.default_rng(seed).random(len(SCORES))
        log_odds = fitted(SCORES, positive).log_odds(points)
        errors.append(np.std(log_odds - np.polyval(np.polyfit(points, log_odds, 1), points)))
    assert np.mean(errors) < 0.015


def test_weights_undo_the_sampling_of_negatives():
    scores, random = SCORES.repeat(30), np.random.default_rng(1)
    positive = expit(scores - 3) > random.random(len(scores))
    kept = positive | (random.random(len(scores)) < 0.1)
    normalizer = fitted(scores[kept], positive[kept], np.where(positive, 1.0, 10.0)[kept])
    assert normalizer.probabilities(scores).mean() == pytest.approx(positive.mean(), rel=0.03)


@given(st.lists(st.tuples(st.floats(-1e12, 1e12), st.booleans()), min_size=1, max_size=40))
def test_any_rows_give_a_valid_map_that_never_falls(rows):
    scores, positive = map(np.array, zip(*sorted(rows), strict=True))
    probabilities = fitted(scores, positive).probabilities(scores)
    assert_valid(probabilities)
    assert (np.diff(probabilities) >= 0).all()


def test_a_score_that_is_no_number_stays_inside_the_bins():
    scores = np.append(SCORES, np.nan)
    assert_valid(fitted(scores, np.append(expit(SCORES) > CHANCES, True)).probabilities(SCORES))
