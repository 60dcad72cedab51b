"""The features that the learner makes: splines, cycles and the crosses that it finds."""

from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import expit

from oddsmith_core.data.feature_keys import SIZE, VALUE_MASK, field_group
from oddsmith_core.features.crosses import Cross
from oddsmith_core.features.expansion import CYCLES, Expansion
from oddsmith_core.features.splines import BASIS, Splines
from oddsmith_core.kernels.hash_table import KeyTable
from oddsmith_core.maxent.design_matrix import Design
from oddsmith_core.maxent.solver import Solver
from oddsmith_core.model.first_stage import AverageEffects, FirstStage
from oddsmith_core.training.cross_search import next_crosses, ranked_crosses
from tests.core import streams
from tests.core.records import READER, batch
from tests.core.windows import group, keys_for


def priced(prices):
    return READER.events(batch(*({"price": price} for price in np.asarray(prices).tolist())))[0].features


def made(splines, prices):
    """For each price: its normal score, and then the values of its splines."""
    return BASIS[splines.apply(priced(prices))[1][:, 0]]


@pytest.mark.parametrize(
    "truth", [stats.lognorm(3), stats.norm(0, 50), stats.uniform(0.9, 0.1), stats.norm(1e6, 100)]
)
def test_a_number_becomes_the_normal_score_of_its_rank(truth):
    splines, z = Splines.fit(priced(truth.rvs(4000, random_state=0))), np.linspace(-2, 2, 21)
    assert made(splines, truth.ppf(stats.norm.cdf(z)))[:, 0] == pytest.approx(z, abs=0.1)


def test_quantiles_that_do_not_rise_are_refused():
    splines = Splines.fit(priced(np.arange(100) + 0.5))
    with pytest.raises(ValueError, match="do not rise"):
        replace(splines, points=splines.points[:, :, ::-1])


numbers = st.floats(-1e12, 1e12)


@given(st.lists(numbers, max_size=50), st.lists(numbers, min_size=1, max_size=20))
def test_normal_scores_keep_the_order_and_splines_are_the_hats_around_them(sample, prices):
    splines, prices = Splines.fit(priced([-1.5, 0.5, 7.5] * 5 + sample)), sorted(prices)
    z, values = made(splines, prices)[:, 0], made(splines, prices)[:, 1:]
    assert (np.diff(z) >= 0).all() and (np.abs(z) <= 3).all()
    assert values == pytest.approx((1 - np.abs(2 * (z[:, None] + 3) - np.arange(13))).clip(0), abs=1e-5)
    assert values.sum(axis=1) == pytest.approx(1)


@given(st.lists(st.lists(numbers, max_size=30), min_size=1, max_size=5))
def test_a_list_of_numbers_gives_no_feature_twice(lists):
    features = READER.events(batch(*({"price": each} for each in lists)))[0].features
    splines = Splines.fit(priced(np.linspace(-9.5, 9.5, 20)))
    assert splines.groups.tolist() == [field_group("price", SIZE)]
    stage = FirstStage(Expansion([], splines, 2), KeyTable(), np.zeros((1, 1), np.float32), AverageEffects())
    entries = [
        pair
        for rows, keys, *_ in stage.entries(features, np.zeros(len(lists)))
        for pair in zip(rows, keys, strict=True)
    ]
    assert len(set(entries)) == len(entries)


def test_splines_that_are_swept_by_their_codes_reach_the_optimum_of_their_entries():
    random, count = np.random.default_rng(1), 3000
    prices = random.lognormal(0, 1, count)
    events = [{"price": price} if i % 5 else {"site": "a"} for i, price in enumerate(prices.tolist())]
    features, times = READER.events(batch(*events))[0].features, np.zeros(count)
    labels = (random.random(count) < expit(2 * np.sin(np.log(prices)) - 1)).astype(np.int16)
    expansion = Expansion([], Splines.fit(features), 0)
    design = Design(expansion.parts(features, times), count, lambda _, counts: counts > 0)
    weights, hessians = np.zeros((2, 1, len(design.keys), 8), np.float32)
    solver = Solver(
        design.fields, design.matrix, labels, np.ones((count, 8), np.float32), design.products(weights)
    )
    for _ in range(300):
        solver.sweep(random, weights, np.full_like(weights, 10), hessians)

    stage = FirstStage(expansion, KeyTable.of(design.keys), weights[..., 0].copy(), AverageEffects())
    dense = np.zeros((count, len(design.keys)))
    for rows, _, numbers, values in stage.entries(features, times):
        dense[rows, numbers] = values
    scores, lane = dense @ stage.weights[0], np.zeros(count, np.uint8)
    assert stage.sums(features, times)[0] == pytest.approx(scores, abs=1e-4)
    assert solver.scores(lane)[:, 0] == pytest.approx(scores, abs=1e-2)
    gradients, variances = (labels - expit(scores)) @ dense, expit(scores) * expit(-scores) @ dense**2
    assert gradients == pytest.approx(10 * stage.weights[0], abs=0.3)
    compared = solver.compare(0, lane, np.ones(count))[:, 0]
    assert compared == pytest.approx(np.column_stack([gradients, variances]), abs=0.3)


@given(st.integers(0, 4 * 10**12))
def test_cycles_are_the_hour_and_the_weekday_in_utc(milliseconds):
    time = milliseconds / 1000
    moment = datetime.fromtimestamp(time, UTC)
    found = [cycle.values[int(cycle.keys(np.array([time]))[0] & VALUE_MASK)] for cycle in CYCLES]
    assert found == [str(moment.hour), ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"][moment.weekday()]]


def ranked(effect, taken=()):
    """Crosses of eight fields, where a model that says even odds misses an `effect` of the first two."""
    random, rows = np.random.default_rng(0), 10_000
    values = random.integers(0, 6, (8, rows))
    positive = random.random(rows) < expit(effect(np.where((values[0] + values[1]) % 2, 1, -1)))
    residuals = np.column_stack([positive - 0.5, np.full(rows, 0.25)])[None].astype(np.float32)
    keys, folds = keys_for(**dict(zip("abcdefgh", values, strict=True))), np.arange(rows) // 500 % 5
    return ranked_crosses(keys, residuals, folds.astype(np.uint8), {}, taken, random)


PAIR = Cross.of(min(group("a"), group("b")), max(group("a"), group("b")))


def test_the_search_finds_the_pair_that_matters_and_about_the_loss_that_it_saves():
    found = ranked(lambda sign: 0.6 * sign)
    assert len(found) == 28 and next_crosses([], found, {}, 32) == [PAIR]
    assert found[0][0] == pytest.approx(10_000 * (np.log(2) - stats.bernoulli(expit(0.6)).entropy()), rel=0.3)
    assert PAIR not in [cross for _, cross in ranked(lambda sign: 0.6 * sign, taken=[PAIR])]


@pytest.mark.parametrize("burst", [0, 500])
def test_noise_and_a_passing_burst_add_no_cross(burst):
    assert next_crosses([], ranked(lambda sign: 3 * sign * (np.arange(len(sign)) < burst)), {}, 32) == []


def test_a_cross_that_no_longer_helps_is_dropped_and_the_weakest_makes_way():
    useless, weak, strong, new = (Cross.of(4, 8 * each) for each in range(1, 5))
    strengths = {useless.group: -1.0, weak.group: 2.0, strong.group: 50.0}
    candidates = [(30.0, new)] + [(0.0, Cross.of(8, 12))] * 20
    assert next_crosses([useless, weak, strong], candidates, strengths, 32) == [strong, weak, new]
    assert next_crosses([useless, weak, strong], candidates, strengths, 2) == [strong, new]


@pytest.mark.parametrize(("spacing", "pause", "cycles"), [(10, 0, 0), (10, 5 * 86400, 0), (100, 0, 1)])
def test_a_break_in_the_traffic_is_no_turn_of_a_cycle(spacing, pause, cycles):
    stream = streams.clicks(2030)
    stream = replace(stream, times=stream.times * spacing + pause * (stream.times >= 2000))
    assert streams.Bench().add(stream).retrain().model.cycles == cycles
