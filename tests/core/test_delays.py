"""The models of labels' delays, on events whose true delays are known."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import expit

from oddsmith_core.kernels.ragged import Ragged
from oddsmith_core.training.delays import Censoring, Truncation, clock_of, eventual_rate
from tests.core.windows import group, keys_for, rows_of

COUNT, NOW, WAIT, RATE = 30_000, 1000.0, 2000.0, 0.2
TIMES = np.linspace(0, NOW, COUNT)


def waiting(delays, keys=None):
    """Events that all still wait. A fifth get a label after their `delays`, if that is not past `NOW`."""
    came = (np.random.default_rng(0).random(COUNT) < RATE) & (TIMES + delays <= NOW)
    return rows_of(TIMES, came, keys, label_times=np.where(came, TIMES + delays, np.nan), waiting=True)


def censored(rows, candidates=()):
    """The model after a few sweeps that know the true rate, and the rows' weights by it."""
    model, clock = Censoring(), clock_of(rows)
    for _ in range(3):
        unsure = model.unsure(rows, clock)
        model = model.fit(rows, unsure, np.full(len(unsure), RATE), WAIT, candidates)
    unsure = model.unsure(rows, clock)
    return model, model.weights(rows, unsure, np.full(len(unsure), RATE), clock)


def rate(rows, weights, among=slice(None)):
    return np.average(rows.labels[among], weights=weights[among])


@pytest.mark.parametrize(
    "truth", [stats.expon(scale=200), stats.lognorm(1, scale=80), stats.uniform(100, 400)]
)
def test_censoring_finds_the_delay_and_its_weights_give_the_final_rate(truth):
    rows = waiting(truth.rvs(COUNT, random_state=1))
    model, weights = censored(rows)
    assert model.quantiles([0.25, 0.5, 0.9]) == pytest.approx(truth.ppf([0.25, 0.5, 0.9]), rel=0.1)
    young = rows.times > 0.7 * NOW
    assert rows.labels[young].mean() < 0.75 * RATE
    assert rate(rows, weights, young) == pytest.approx(RATE, rel=0.12)


@given(st.floats(-6, 4), st.floats(0, 9), st.floats(0.1, 5))
def test_a_waiting_event_has_the_gradient_of_chapelles_likelihood(log_odds, age, hazard):
    model = Censoring(np.array([0.0, 10.0]), np.array([0.0, hazard]))
    arrived = stats.truncexpon(hazard, scale=10 / hazard).cdf(age)
    above, below = (np.log1p(-expit(log_odds + step) * arrived) for step in (1e-5, -1e-5))
    chance = np.array([expit(log_odds)])
    (weight,) = model.weights(rows_of([0.0], 0, waiting=True), np.array([0]), chance, age)
    assert -weight * chance[0] == pytest.approx((above - below) / 2e-5, rel=1e-4, abs=1e-9)


@pytest.mark.parametrize(
    ("truth", "tolerance"),
    [
        (stats.uniform(60, 1e-9), 0.05),
        (stats.expon(scale=20), 0.05),
        (stats.uniform(100, 400), 0.1),
        (stats.lognorm(1.5, scale=300), 0.2),
        (stats.expon(scale=1200), 0.3),
    ],
)
def test_the_eventual_rate_is_found_before_any_wait_has_ended(truth, tolerance):
    """With the slowest delay, a third of the labels have come."""
    rows = waiting(truth.rvs(COUNT, random_state=1))
    assert eventual_rate(rows, 100 * WAIT) == pytest.approx(RATE, rel=tolerance)


@given(
    st.lists(st.tuples(st.floats(0, 1e6), st.floats(0, 1e6)), min_size=1, max_size=30), st.floats(1e-3, 1e7)
)
def test_any_labels_give_an_eventual_rate_between_0_and_1(events, wait):
    times, delays = np.array([(0, 0), *events]).T
    labels = np.arange(len(times)) % 2 == 1
    rows = rows_of(times, labels, label_times=np.where(labels, times + delays, np.nan), waiting=True)
    assert 0 < eventual_rate(rows, wait) < 1


def test_censoring_finds_the_field_that_sets_the_delay():
    random = np.random.default_rng(2)
    shop, colour = random.integers(0, [[2], [20]], (2, COUNT))
    rows = waiting(random.exponential(np.where(shop, 250, 50)), keys_for(shop=shop, colour=colour))
    model, weights = censored(rows, [group("colour"), group("shop")])
    assert model.groups == (group("shop"),)
    for each in (0, 1):
        assert rate(rows, weights, (shop == each) & (TIMES > 0.7 * NOW)) == pytest.approx(RATE, rel=0.15)


def test_events_that_lack_the_field_that_sets_the_delay_have_a_delay_of_their_own():
    random = np.random.default_rng(2)
    shop = random.integers(0, 4, COUNT)
    keys = keys_for(shop=shop)
    keys = Ragged.from_lengths(keys.lengths * (shop > 0), keys[shop > 0].values)
    rows = waiting(random.exponential(np.where(shop, 50, 250)), keys)
    weights = censored(rows, [group("shop")])[1]
    assert rate(rows, weights, (shop == 0) & (TIMES > 0.7 * NOW)) == pytest.approx(RATE, rel=0.15)


def truncated(*truths):
    """Only the events whose labels have come. Each class has a distribution of delays."""
    labels = (np.random.default_rng(4).random(COUNT) < RATE).astype(int)
    label_times = TIMES + np.choose(labels, [truth.rvs(COUNT, random_state=5) for truth in truths])
    came = label_times <= NOW
    return rows_of(TIMES[came], labels[came], label_times=label_times[came])


@pytest.mark.parametrize("slow", [0, 1])
def test_truncation_finds_each_classs_delay_and_its_weights_give_the_final_rate(slow):
    truths = [stats.expon(scale=20)] * 2
    truths[slow] = stats.uniform(100, 500)
    rows = truncated(*truths)
    model = Truncation.fit(rows, 2)
    for label, truth in enumerate(truths):
        assert model.quantiles(label, [0.5, 0.9]) == pytest.approx(truth.ppf([0.5, 0.9]), rel=0.12)
    assert rows.labels.mean() != pytest.approx(RATE, rel=0.25)
    assert rate(rows, model.weights(rows, clock_of(rows))) == pytest.approx(RATE, rel=0.06)


@pytest.mark.parametrize("truth", [stats.expon(scale=200), stats.uniform(60, 1e-9)])
def test_equal_delays_thin_nothing(truth):
    rows = truncated(truth, truth)
    assert (Truncation.fit(rows, 2).weights(rows, clock_of(rows)) == 1).all()


def test_a_prompt_label_of_zero_does_not_outweigh_the_positives_that_are_on_their_way():
    rows = waiting(np.random.default_rng(3).exponential(200, COUNT))
    told = (np.random.default_rng(0).random(COUNT) >= RATE) & (np.arange(COUNT) % 2 == 0)
    rows = replace(rows, label_times=np.where(told, rows.times, rows.label_times))
    assert rate(rows, censored(rows)[1], rows.times > 0.7 * NOW) == pytest.approx(RATE, rel=0.12)
