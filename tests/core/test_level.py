"""The tracker of the level, and which labels are fair to calibrate on."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import brentq
from scipy.special import expit

from oddsmith_core.calibration import level
from oddsmith_core.calibration.level import matching_shift
from oddsmith_core.calibration.selection_bias import fair_probabilities
from oddsmith_core.training.audits import Audits
from tests.core.windows import rows_of


def track(scores, positive, weights, lag=0):
    return level.track(scores, positive, weights, np.arange(len(scores)), len(scores) - 1 + lag).levels


def drawn(levels, seed):
    """Scores, and labels that follow them at these levels."""
    random = np.random.default_rng(seed)
    scores = random.normal(-2.5, 1, len(levels))
    return scores, random.random(len(levels)) < expit(scores + levels)


def likeliest(scores, weights, positives):
    return brentq(lambda shift: weights @ expit(scores + shift) - positives, -30, 30)


@given(st.lists(st.tuples(st.floats(-6, 6), st.floats(0.1, 10)), min_size=1), st.floats(0.01, 0.99))
def test_the_matching_shift_expects_the_positives_that_it_is_given(rows, share):
    scores, weights = np.transpose(rows)
    shift = matching_shift(scores, weights, share * weights.sum())
    assert shift == pytest.approx(likeliest(scores, weights, share * weights.sum()), abs=2e-3)


@pytest.mark.parametrize("level", [-1.0, 0.0, 2.0])
def test_on_steady_traffic_the_level_is_the_likeliest_for_all_of_it(level):
    (scores, positive), weights = drawn(np.full(40_000, level), 0), np.ones(40_000)
    best = likeliest(scores, weights, positive.sum())
    assert track(scores, positive, weights)[-1] == pytest.approx(best, abs=0.04)


@pytest.mark.parametrize("seed", range(3))
def test_after_a_jump_the_level_is_the_likeliest_for_the_labels_since(seed):
    scores, positive = drawn(np.repeat([0, np.log(9)], [40_000, 500]), seed)
    levels = track(scores, positive, np.ones(len(scores)))
    assert levels[-1] == pytest.approx(
        likeliest(scores[-500:], np.ones(500), positive[-500:].sum()), abs=0.15
    )
    assert np.abs(levels[10_000:39_900]).mean() < 0.08


def test_a_short_run_with_no_positive_does_not_make_them_impossible():
    scores, positive = drawn(np.zeros(20_000), 0)
    levels = []
    for length in range(100, 300, 10):
        positive[-length:] = False
        levels.append(track(scores, positive, np.ones(20_000))[-1])
    # By Laplace's rule of succession, the next has about one chance in as many as the run is long.
    chances = expit(scores[:, None] + levels).mean(axis=0)
    assert (chances * np.arange(100, 300, 10)).min() > 1 and levels[-1] < -1


def test_the_level_follows_a_drift():
    truth = np.sin(np.arange(60_000) / 8000)
    assert np.abs(track(*drawn(truth, 1), np.ones(60_000)) - truth).mean() < 0.12


def test_weighted_negatives_count_as_those_that_they_stand_for():
    scores, positive = drawn(np.full(60_000, 0.7), 2)
    kept = positive | (np.arange(60_000) % 5 == 0)
    assert track(scores[kept], positive[kept], np.where(positive, 1, 5)[kept])[-1] == pytest.approx(
        0.7, abs=0.1
    )


@given(st.lists(st.tuples(st.floats(width=32), st.booleans(), st.floats(0, 1e6)), min_size=1))
def test_any_scores_give_a_finite_level(rows):
    scores, positive, weights = map(np.array, zip(*rows, strict=True))
    assert np.isfinite(track(scores, positive, weights)).all()


def mail(count, seed):
    """Probabilities that are mostly sure, and labels that follow them."""
    random = np.random.default_rng(seed)
    probabilities = expit(random.normal(0, 5, count))
    return probabilities, random.random(count) < probabilities


@pytest.mark.parametrize("start", [1000, 2900])
def test_a_burst_of_reported_mistakes_is_no_fair_sample(start):
    (probabilities, spam), burst = mail(3000, 0), slice(start, start + 100)
    probabilities[burst], spam[burst] = 0.01, True
    fair = fair_probabilities(probabilities, spam, np.ones(3000)) > 0.5
    assert not fair[burst].any()
    assert np.delete(fair, burst).mean() > 0.99


def test_a_run_that_goes_on_while_it_is_reported_is_no_fair_sample():
    probabilities = np.append(np.full(500, 0.3), np.linspace(0.6, 0.9, 100))
    positive = np.append(np.arange(500) % 10 < 3, np.ones(100, bool))
    fair = fair_probabilities(probabilities, positive, np.ones(600)) > 0.5
    assert fair.tolist() == [True] * 500 + [False] * 100


def test_a_jump_is_not_taken_for_a_swing_where_the_window_spans_few_lags():
    scores, positive = drawn(np.repeat([0, np.log(9)], [30_000, 1500]), 3)
    found = level.track(scores, positive, np.ones(31_500), np.arange(31_500), 37_500)
    assert found.dispersion == 1 and found.levels[-1] == pytest.approx(np.log(9), abs=0.2)


def test_a_weak_model_and_a_jump_of_the_base_rate_are_both_fair():
    scores, positive = drawn(np.repeat([0, np.log(9)], 3000), 3)
    assert (fair_probabilities(expit(scores), positive, np.ones(6000)) > 0.5).mean() > 0.99
    assert (fair_probabilities(np.full(6000, 0.5), np.arange(6000) % 2 == 0, np.ones(6000)) > 0.5).all()


@given(st.lists(st.tuples(st.sampled_from([0, 1e-9, 0.5, 1, np.nan]), st.booleans(), st.floats(0, 1e9))))
def test_fairness_is_a_chance_whatever_was_published(rows):
    probabilities, right, weights = np.reshape(rows, (-1, 3)).T
    found = fair_probabilities(probabilities, right > 0, weights)
    assert ((found >= 0) & (found <= 1)).all()


def test_audits_weigh_reported_mistakes_back_to_their_true_share():
    (probabilities, spam), random = mail(100_000, 4), np.random.default_rng(5)
    wrong, audited = spam != (probabilities > 0.5), random.random(100_000) < 0.02
    known = audited | (random.random(100_000) < np.where(wrong, 0.5, 0.02))
    rows = rows_of(
        np.zeros(known.sum()), spam[known], probabilities=probabilities[known], audited=audited[known]
    )
    audits = Audits(rows, audited[:0])
    assert audits.biased and wrong[known].mean() > 4 * wrong.mean()
    assert np.average(wrong[known], weights=audits.factors(rows)) == pytest.approx(wrong.mean(), rel=0.2)


def test_swings_that_are_over_before_their_labels_come_are_not_followed():
    scores, positive = drawn(0.7 * np.sin(np.arange(58_000) * 2 * np.pi / 8000), 2)
    prompt, late = (track(scores, positive, np.ones(len(scores)), lag)[-1] for lag in (0, 12_000))
    assert prompt > 0.4 and abs(late) < 0.1


def test_sampled_negatives_are_no_bias_to_the_audits():
    (probabilities, spam), random = mail(50_000, 6), np.random.default_rng(7)
    audited = random.random(50_000) < 0.02
    sampling_weights = np.where(spam | audited, 1, 10)
    kept = random.random(50_000) < 1 / sampling_weights
    columns = {
        "probabilities": probabilities[kept],
        "audited": audited[kept],
        "sampling_weights": sampling_weights[kept],
    }
    audits = Audits(rows_of(np.zeros(kept.sum()), spam[kept], **columns), audited[:0])
    assert audits.enough and not audits.biased


@pytest.mark.parametrize("seed", range(3))
def test_a_burst_is_not_followed_where_earlier_ones_were_over_before_their_labels_came(seed):
    scores, positive = drawn(np.where(np.arange(20_000) % 2000 >= 1940, 2.5, 0), seed)
    assert abs(track(scores, positive, np.ones(20_000), lag=200)[-1]) < 0.4


def test_heavy_examples_of_long_ago_do_not_hold_the_level_back():
    scores, positive = drawn(np.repeat([0, np.log(9)], [30_000, 500]), 0)
    weights = np.where(np.arange(30_500) < 600, 100.0, 1.0)
    assert track(scores, positive, weights)[-1] == pytest.approx(np.log(9), abs=0.3)


def test_a_trend_is_followed_however_late_the_labels_come():
    scores, positive = drawn(np.linspace(-1, 1, 100_000), 0)
    assert track(scores, positive, np.ones(100_000), lag=10_000)[-1] == pytest.approx(1, abs=0.1)
