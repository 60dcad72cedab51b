import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from oddsmith_core.data.metrics import measure
from oddsmith_core.judging.comparison import BLOCKS, Comparison
from oddsmith_core.judging.key_sums import KeySums
from oddsmith_core.judging.slices import Slices, stretch_for
from oddsmith_core.kernels.ragged import Ragged


def lone(values):
    """Rows of one key each."""
    return Ragged(np.arange(len(values) + 1), values.astype(np.uint64))


def searched(values, probabilities, labels, kept=1.0):
    sampling_weights = np.where(labels, 1, 1 / kept)
    slices = Slices(tolerance=0.02, false_alarm=0.05, capacity=1000)
    places = np.arange(len(values))
    stretches = places // stretch_for(len(places))
    slices.add(
        lone(values), probabilities, labels, np.ones(len(values)), places, stretches, sampling_weights, kept
    )
    return slices


def compared(values, ours, theirs, labels):
    comparison, places = Comparison(2), np.arange(len(labels))
    for part in np.array_split(places, 7):
        columns = (
            lone(values),
            ours,
            theirs,
            labels,
            np.ones(len(labels)),
            places,
            places * BLOCKS // len(places),
        )
        comparison.add(*(column[part] for column in columns))
    return comparison.result(3)


@pytest.mark.parametrize(("shape", "kept"), [((2, 8), 1), ((0.5, 200), 1), ((0.01, 0.02), 1), ((2, 8), 0.1)])
def test_true_probabilities_seldom_have_a_slice_that_is_off(shape, kept):
    """Also with rare positives, with probabilities near 0 and 1, and with sampled negatives."""
    random, alarms = np.random.default_rng(0), 0
    for _ in range(60):
        values, probabilities = random.integers(0, 200, 20_000), random.beta(*shape, 20_000)
        labels = random.random(20_000) < probabilities
        rows = labels | (random.random(20_000) < kept)
        found, tried = searched(values[rows], probabilities[rows], labels[rows], kept).ranked(1)
        assert tried > 150
        alarms += found[0].off
    assert alarms <= 6


def sessions(random, length, rates):
    """Rows of sessions that overlap in time. Each has one value, and its own rate around that value's."""
    count = 40_000 // length
    values = random.zipf(1.2, count) % len(rates)
    own = random.beta(2 * rates[values], 2 * (1 - rates[values]))
    order = np.argsort(np.repeat(np.arange(count) * length, length) + random.uniform(0, 100, 40_000))
    return np.repeat(values, length)[order], random.random(40_000) < np.repeat(own, length)[order]


@pytest.mark.parametrize("length", [5, 40, 200])
def test_rows_that_err_together_in_sessions_seldom_make_a_slice_off(length):
    random, alarms, naive = np.random.default_rng(0), 0, 0
    for _ in range(40):
        values, labels = sessions(random, length, np.full(200, 0.2))
        found = searched(values, np.full(len(values), 0.2), labels).ranked(200)[0]
        alarms += found[0].off
        naive += max(abs(each.standard_errors) for each in found) > 3.7
    assert alarms <= 4 < 20 < naive


@pytest.mark.parametrize("length", [1, 40, 200])
def test_the_standard_error_of_the_whole_is_its_scatter_over_runs_of_sessions(length):
    random, ratios, errors = np.random.default_rng(0), [], []
    for _ in range(60):
        values, labels = sessions(random, length, np.full(1, 0.2))
        quality = measure(probabilities := np.full(len(values), 0.2), labels)
        ratios.append(quality.predicted_over_observed)
        errors.append(searched(values, probabilities, labels).with_bursts(quality.ratio_noise))
    assert np.mean(errors) == pytest.approx(np.std(ratios), rel=0.25)


def test_a_lasting_gap_is_found_among_sessions():
    values, labels = sessions(np.random.default_rng(0), 20, np.where(np.arange(200) == 3, 0.5, 0.2))
    found = searched(values, np.full(len(values), 0.2), labels).ranked(2)[0]
    assert (found[0].key, found[0].off, found[1].off) == (3, True, False)


def test_a_gap_that_opens_late_is_found():
    random = np.random.default_rng(0)
    values, late = random.integers(0, 20, 40_000), np.arange(40_000) > 35_000
    labels = random.random(40_000) < np.where((values == 3) & late, 0.9, 0.2)
    first = searched(values, np.full(40_000, 0.2), labels).ranked(1)[0][0]
    assert (first.key, first.off) == (3, True)


def test_a_rare_value_that_is_off_comes_first_and_fades_with_its_rows():
    random = np.random.default_rng(0)
    values = random.zipf(1.3, 50_000) % 300
    labels = random.random(50_000) < np.where(values == 40, 0.6, 0.2)
    slices = searched(values, np.full(50_000, 0.2), labels)
    first, second = slices.ranked(2)[0]
    assert (first.key, first.off, second.off) == (40, True, False)
    assert (first.rows, first.observed) == (np.sum(values == 40), pytest.approx(labels[values == 40].mean()))
    assert values[first.example] == 40
    slices.decay(0.01)
    assert not slices.ranked(1)[0][0].off


@given(st.integers(0, 100))
def test_common_keys_keep_exact_sums_among_many_rare_ones(seed):
    random, sums, rows = np.random.default_rng(seed), KeySums(1, capacity=64), 0
    for _ in range(20):
        values = np.where(random.random(50) < 0.4, 7, random.integers(100, 10**9, 50))
        sums.add(lone(values), np.ones((50, 1)), np.arange(50))
        rows += np.sum(values == 7)
    assert len(sums.keys) <= 64 + 50
    assert sums.sums[0, sums.keys == 7].tolist() == [rows]


@pytest.mark.parametrize("burst", [1, 50])
def test_the_standard_error_is_the_spread_of_the_difference_also_in_bursts(burst):
    random, found = np.random.default_rng(0), []
    for _ in range(100):
        truth = random.normal(size=6000 // burst)
        ours, theirs, rates = (
            1 / (1 + np.exp(np.repeat(truth + noise * random.normal(size=len(truth)), burst)))
            for noise in (0.8, 0.8, 0)
        )
        found.append(compared(np.arange(6000) % 2, ours, theirs, (random.random(6000) < rates) * 1))
    for parts in ([each.whole for each in found], [part for each in found for part in each.slices]):
        spread = np.std([each.difference for each in parts])
        assert np.mean([each.standard_error for each in parts]) == pytest.approx(spread, rel=0.2)
        assert np.mean([each.sure for each in parts]) < 0.12


def test_a_slice_that_is_lost_comes_first_although_the_whole_is_won():
    random = np.random.default_rng(0)
    values, rates = random.integers(0, 10, 20_000), random.beta(1, 1, 20_000)
    ours, theirs = np.where(values == 3, 0.5, rates), np.where(values == 3, rates, 0.5)
    result = compared(values, ours, theirs, (random.random(20_000) < rates) * 1)
    assert (result.whole.sure, result.whole.difference > 0) == (True, True)
    assert [(each.key == 3, each.difference < 0, each.sure) for each in result.slices[:2]] == [
        (True, True, True),
        (False, False, True),
    ]
