"""When the trainer retrains, and what it takes for a surprise."""

import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from oddsmith_core.training.schedule import Retrain, Situation, next_retrain, next_threshold
from oddsmith_core.training.surprise import Surprise, SurpriseWatch, surprise
from oddsmith_core.training.tuning import Tuning
from tests.core.windows import keys_for, rows_of

TUNING, GAP = Tuning(), 60.0
LARGE = Situation(rows=500_000, swept=490_000, fresh=100, revised=0, full=False, overfull=False, waited=GAP)


def planned(situation, nats=0.0, patience=math.inf):
    plan = next_retrain(situation, lambda: Surprise(nats), GAP, patience, TUNING)
    return plan and ("sweep" if plan.sweep else "update")


@pytest.mark.parametrize(
    ("changes", "nats", "expected"),
    [
        ({}, 0, None),
        ({"fresh": 10_000}, 0, "update"),
        ({"fresh": 10_000, "waited": GAP - 1}, 0, None),
        ({"fresh": 10_000, "swept": 300_000}, 0, "sweep"),
        ({"fresh": 10_000, "swept": 300_000, "full": True}, 0, "update"),
        ({"fresh": 10_000, "swept": 450_000, "drift": 0.8}, 0, "sweep"),
        ({"fresh": 10_000, "swept": 450_000}, 0, "update"),
        ({"fresh": 10_000, "swept": 450_000, "immature": 0.2}, 0, "sweep"),
        ({"rows": 2000, "swept": 1900, "classes": 1000}, 0, "update"),
        ({"fresh": 10_000, "revised": 5000}, 0, "sweep"),
        ({"fresh": 30_000, "swept": 0}, 0, "sweep"),
        ({"rows": 2000, "swept": 1900}, 0, "sweep"),
        ({"overfull": True, "waited": 0, "fresh": 100_000}, 0, "sweep"),
        ({"overfull": True, "waited": 0}, 0, None),
        ({"waited": 5}, 20, "update"),
        ({"waited": 0.1}, 20, None),
        ({"waited": 5, "follow_up": 100}, 0, "update"),
        ({"waited": 5, "follow_up": 200}, 0, None),
        ({"waited": 5, "threshold": 8}, 20, None),
        ({"waited": 5, "rows": 2000, "swept": 1995, "fresh": 5}, 20, "sweep"),
    ],
)
def test_what_is_due(changes, nats, expected):
    assert planned(replace(LARGE, **changes), nats) == expected


counts = st.integers(0, 10**6)
situations = st.builds(
    Situation, counts, counts, counts, counts, st.booleans(), st.booleans(), st.floats(0, 200)
)


@given(situations, st.floats(0, 20), st.sampled_from([0.0, 100.0, math.inf]))
def test_a_retrain_needs_a_change_and_stays_due(situation, nats, patience):
    assert not planned(replace(situation, fresh=0), nats, patience)
    assert planned(replace(situation, fresh=1, waited=GAP + 100), nats, min(patience, 100))
    if planned(situation, nats, patience):
        later = replace(situation, fresh=situation.fresh + 1, waited=situation.waited + 1)
        assert planned(later, nats + 1, patience)


def test_the_threshold_grows_only_while_surprises_come_to_nothing():
    surprised, usual = Retrain(True, "", surprised=True), Retrain(True, "")
    assert next_threshold(4, surprised, 0.1, TUNING) > 4 > next_threshold(4, surprised, 100, TUNING)
    assert next_threshold(1, usual, 0.1, TUNING) == 1


def surprise_of(labels, probabilities, times=None, **columns):
    rows = rows_of(
        np.arange(len(labels)) if times is None else times,
        labels,
        keys_for(**columns),
        probabilities=probabilities,
    )
    return surprise(rows, rows.weights).nats


@given(st.integers(10, 40), st.sampled_from([0.01, 0.1]))
def test_a_surprise_is_the_binomial_likelihood_ratio_of_the_feature_that_departs_most(clicks, probability):
    """One campaign departs, one is just as expected, and all traffic is the third test."""
    labels = np.append(np.arange(50) < clicks, np.arange(200) < 200 * probability)
    ratio = np.diff(stats.binom.logpmf(clicks, 50, [probability, clicks / 50]))[0]
    times = np.arange(250) * 0.618 % 1
    found = surprise_of(labels, probability, times, campaign=np.arange(250) >= 50)
    assert found == pytest.approx(ratio - np.log(3), rel=1e-4)


def test_labels_that_follow_the_probabilities_are_seldom_a_surprise():
    random, found = np.random.default_rng(0), []
    for _ in range(50):
        probabilities, (site, ad) = random.beta(1, 8, 2000), random.integers(0, 200, (2, 2000))
        found.append(surprise_of(random.random(2000) < probabilities, probabilities, site=site, ad=ad))
    assert np.mean(np.array(found) > TUNING.surprise_nats) < 0.05


@pytest.mark.parametrize(("reports", "probability", "is_one"), [(1, 1e-6, 0), (3, 0.01, 1), (9, np.nan, 0)])
def test_a_few_reports_are_a_surprise_but_not_one_alone(reports, probability, is_one):
    labels = np.arange(30) < reports
    assert (surprise_of(labels, probability, sender=labels) > TUNING.surprise_nats) == is_one


def test_a_late_jump_of_all_traffic_is_not_hidden_by_the_labels_before_it():
    labels = np.arange(20_000) % 10 == 0
    labels[-60:] = np.arange(60) % 2
    assert surprise_of(labels, 0.1, site=np.arange(20_000) % 3) > 20


@pytest.mark.parametrize(("share", "blamed"), [(4, True), (1, False)])
def test_a_value_gets_a_change_point_unless_it_has_taken_over_the_traffic(share, blamed):
    value = (np.arange(2000) > 1600) & (np.arange(2000) % share == 0)
    labels = np.random.default_rng(0).random(2000) < np.where(value, 0.7, 0.1)
    rows = rows_of(np.arange(2000), labels, keys_for(site=value), probabilities=0.1)
    assert bool(surprise(rows, rows.weights).change) == blamed


def test_labels_are_tested_again_as_soon_as_their_errors_lean_to_one_side():
    watch = SurpriseWatch()
    watch.add(np.arange(10_000) % 5 == 0, np.full(10_000, 0.2))
    watch.tested(Surprise())
    watch.add(np.arange(100) % 5 == 0, np.full(100, 0.2))
    assert not watch.due
    watch.add(np.zeros(100, bool), np.full(100, 0.2))
    assert watch.due


def test_a_log_that_keeps_few_negatives_is_no_surprise():
    random = np.random.default_rng(0)
    labels, site = random.random(600) < 0.5, random.integers(0, 150, 600)
    rows = rows_of(
        np.arange(600), labels, keys_for(site=site), probabilities=1 / 101, sampling_weights=100 - 99 * labels
    )
    assert surprise(rows, rows.weights, 100).nats < TUNING.surprise_nats < surprise(rows, rows.weights).nats


@pytest.mark.parametrize("positive", [True, False])
def test_one_heavy_example_is_less_of_a_surprise_than_as_many_ordinary_ones(positive):
    def nats(count, weight):
        unlikely = np.arange(40) < count
        rows = rows_of(np.arange(40.0), unlikely == positive)
        rows.served["probability"], rows.served["choice"] = 0.02 if positive else 0.98, 1
        return surprise(rows, np.where(unlikely, weight, 1.0)).nats

    assert nats(1, 10) < Tuning().surprise_nats < nats(10, 1)
