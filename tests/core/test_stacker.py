"""Count features, and the second stage that is fitted to them."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from oddsmith_core.batches import NO_LABEL
from oddsmith_core.data.groups import slot_table
from oddsmith_core.features.pairs import Pairs
from oddsmith_core.kernels.ragged import Ragged
from oddsmith_core.model.stacker import Stacker
from oddsmith_core.model.stage import Live, Prediction
from oddsmith_core.sketch.count_features import STATISTICS, STEP, read_count_features, statistics_by_group
from oddsmith_core.sketch.decayed import LiveCounts
from oddsmith_core.sketch.tally import Tally
from oddsmith_core.training.group_selection import select_groups
from oddsmith_core.training.stacker_fit import StackerContext, fit_stacker
from oddsmith_core.training.tuning import Tuning
from tests.core.streams import SMALL
from tests.core.windows import examples_of, group, keys_for, rows_of

RESIDUAL, LIFT, RECENCY, PLACE, FREQUENCY = 1, 3, 4, 5, 7


def count(counts, times, keys, labels=NO_LABEL, expected=0.1):
    """Count sightings of these events, or their labels."""
    examples = examples_of(times, labels, keys, probabilities=expected)
    entries = np.arange(len(times), dtype=np.int32), examples.labels, examples.times
    counts.apply(Tally(SMALL).sum(examples.evidence, *entries, withdrawn=False))


def statistics(counts, keys, now, times=None):
    """In halvings: for each event, those of all traffic and of its site."""
    sightings = np.full(len(keys), times is not None, np.float32)
    words = read_count_features(
        counts, keys, now, 1.0, np.full(len(keys), now) if times is None else times, sightings
    )
    return STEP * statistics_by_group(keys, words, slot_table([group("site")]), 1)


def test_residuals_are_odds_over_those_expected_and_lifts_over_those_of_all_traffic():
    """All traffic has twice the odds that were expected, and the second site four times those again."""
    site, counts = np.arange(20_000) < 1000, LiveCounts(SMALL)
    labels = np.where(site, np.arange(20_000) % 17 < 8, np.arange(20_000) % 6 == 0)
    count(counts, np.zeros(20_000), keys_for(site=site), labels)
    odds = [each.mean() / (1 - each.mean()) for each in (labels, labels[site])]
    (traffic, own), (_, new) = statistics(counts, keys_for(site=[1, 2]), 0.0)
    assert traffic[RESIDUAL] == pytest.approx(np.log2(odds[0] * 9), abs=STEP)
    assert own[[RESIDUAL, LIFT]] == pytest.approx(np.log2(odds[1] / odds[0]), abs=STEP)
    assert not new[:RECENCY].any()


def test_recency_tells_a_burst_from_a_steady_value_that_was_seen_as_often():
    times, counts = np.linspace(0, 86_400, 20_000), LiveCounts(SMALL)
    site = np.arange(20_000) % 4
    site[:200], site[-200:] = 4, 5
    count(counts, times, keys_for(site=site))
    steady, gone, burst, new = statistics(counts, keys_for(site=[0, 4, 5, 6]), 86_400.0)[:, 1]
    assert steady[RECENCY + 1] == pytest.approx(0, abs=0.3)
    assert gone[RECENCY + 1] < -4 and burst[RECENCY + 1] > 2
    assert new[FREQUENCY] < burst[FREQUENCY] < steady[FREQUENCY]


@given(st.lists(st.tuples(st.floats(0, 600), st.integers(0, 2)), min_size=1, max_size=12))
def test_events_of_one_batch_see_each_other_as_if_each_were_counted_at_once(events):
    gaps, site = np.transpose(events)
    times, keys, counts = gaps.cumsum(), keys_for(site=site), LiveCounts(SMALL)
    count(counts, np.zeros(3), keys_for(site=[0, 0, 1]))
    together = statistics(counts, keys, 0.0, times)
    places = np.arange(len(times)) - times.searchsorted(times)
    assert together[:, 0, PLACE] == pytest.approx(np.log2(1 + places), abs=STEP)
    together[:, 0, PLACE] = 0
    for row, time in enumerate(times):
        assert together[row] == pytest.approx(
            statistics(counts, keys[row : row + 1], time)[0], abs=1.01 * STEP
        )
        count(counts, [time], keys[row : row + 1])


def words_of(numbers):
    """From whole numbers of the shape (events, words, `STATISTICS`)."""
    return Ragged(
        np.arange(len(numbers) + 1) * numbers.shape[1], numbers.astype(np.int8).view(np.uint64).ravel()
    )


@given(st.integers(0, 99))
def test_a_stacker_adds_its_curves_of_the_groups_that_an_event_has(seed):
    random = np.random.default_rng(seed)
    knots, heights = (
        np.sort(random.uniform(-100, 100, (3, STATISTICS, 3))),
        random.normal(size=(3, STATISTICS, 3)),
    )
    stacker = Stacker(1.0, 0.5, 2.0, (group("absent"), group("site")), knots, heights)
    numbers, log_odds = random.integers(-127, 128, (4, 3, STATISTICS)), random.normal(size=(4, 1))
    keys = keys_for(site=range(4), other=range(4))
    inputs = [numbers[:, 0], 0 * numbers[:, 0], numbers[:, 1]]
    curves = sum(np.interp(inputs[w][:, s], knots[w, s], heights[w, s]) for w, s in np.ndindex(3, STATISTICS))
    found = stacker.scores(log_odds, keys, words_of(numbers), np.zeros(4))
    assert found[:, 0] == pytest.approx(0.5 * log_odds[:, 0] + 2 + curves, abs=1e-4)
    assert (stacker.scores(log_odds, keys, Ragged.blank(4, np.uint64), np.zeros(4)) == log_odds).all()


def test_logging_fewer_groups_changes_no_score_and_a_few_batches_log_all():
    random, counts = np.random.default_rng(0), LiveCounts(SMALL)
    keys = keys_for(**{name: random.integers(0, 5, 300) for name in ("user", "ad", "slot", "site")})
    count(counts, np.zeros(300), keys, random.integers(0, 2, 300))
    knots = np.tile([-50.0, 50.0], (2, STATISTICS, 1))
    every = Stacker(1.0, groups=(group("site"),), knots=knots, heights=random.normal(size=knots.shape))
    few, vectors = replace(every, logged=(group("site"), group("ad"))), []
    for now in range(160):
        given = Prediction(
            keys, np.full(300, float(now)), Live(counts, now, np.ones(300)), keys[:0], np.zeros((300, 1))
        )
        found = few.apply(given)
        assert (found.scores == every.apply(given).scores).all()
        assert sorted(found.features.row(now)) == sorted(keys.row(now))
        vectors.append(found.count_features.lengths[0])
    assert set(vectors) == {3, 5} and 10 < vectors.count(5) < 40
    with pytest.raises(ValueError, match="does not log"):
        replace(every, logged=(group("ad"),))


def selected(numbers, positive, lengths):
    """The best two of four fields, from 8,000 rows that have logged so many vectors each."""
    keys = keys_for(**{name: np.zeros(8000) for name in ("user", "ad", "slot", "site")})
    words = words_of(numbers).values[(np.arange(5) < lengths[:, None]).ravel()]
    rows = replace(
        rows_of(np.zeros(8000), positive, keys), count_features=Ragged.from_lengths(lengths, words)
    )
    tuning = Tuning(stacker_rows=16_000, stacker_groups=2)
    return select_groups(rows, Pairs(), positive - 0.5, np.full(8000, 0.25), tuning)


def test_a_group_that_surveys_show_to_matter_is_logged_first_and_read_once_all_rows_have_it():
    random = np.random.default_rng(0)
    numbers = random.normal(0, 15, (8000, 5, STATISTICS)).round()
    # On its eighth of the rows, the site's chi-square is below the ad's on all of them.
    positive = random.random(8000) < expit(numbers[:, 1:, RESIDUAL] @ [0.05, 0.03, 0, 0.06])
    wanted, surveys = sorted([group("user"), group("site")]), np.where(np.arange(8000) // 100 % 8, 3, 5)
    assert selected(numbers, positive, surveys) == ([group("user")], tuple(wanted))
    assert selected(numbers, positive, np.full(8000, 5)) == (wanted, tuple(wanted))


def test_a_group_is_read_although_the_statistics_of_its_commonest_value_are_all_zero():
    random = np.random.default_rng(0)
    numbers = random.normal(0, 15, (8000, 5, STATISTICS)).round()
    numbers[random.random(8000) < 0.8, 4] = 0
    positive = random.random(8000) < expit(numbers[:, 4, RESIDUAL] / 20)
    assert group("site") in selected(numbers, positive, np.full(8000, 5)).read


def fitted(numbers, log_odds, truth, random, **tuning):
    """A stacker for these count features of a site and an ad, its out-of-fold scores, and its own."""
    count = len(truth)
    keys, positive = keys_for(site=np.zeros(count), ad=np.zeros(count)), random.random(count) < expit(truth)
    rows = replace(rows_of(np.zeros(count), positive, keys), count_features=words_of(numbers))
    basis = StackerContext({}, 0, (), 0.0)
    stacker, out_of_fold = fit_stacker(
        rows, log_odds, np.zeros(count), np.ones(count), 1.0, basis, Tuning(**tuning), random
    )
    return (
        stacker,
        out_of_fold,
        stacker.scores(log_odds[:, None], keys, rows.count_features, rows.times)[:, 0],
    )


@pytest.mark.parametrize("strength", [0, 1])
def test_a_fit_finds_what_the_count_features_add_and_nothing_where_they_are_noise(strength):
    random, rows = np.random.default_rng(0), 20_000
    numbers, log_odds = random.normal(0, 15, (rows, 3, STATISTICS)).round(), random.normal(-1, 1, rows)
    truth = log_odds + strength * (numbers[:, 1, RESIDUAL] / 25 + np.abs(numbers[:, 2, FREQUENCY]) / 25 - 0.5)
    stacker, *scores = fitted(numbers, log_odds, truth, random)
    assert stacker.serves == bool(strength)
    assert np.abs(scores - truth).mean(axis=1).max() < 0.15


def test_count_features_that_only_mark_bursts_get_little_weight():
    def spread_of_curves(seed):
        random = np.random.default_rng(seed)
        numbers = np.repeat(random.normal(0, 15, (100, 3, STATISTICS)).round(), 200, axis=0)
        truth = np.repeat(random.normal(0, 1, 100), 200) + numbers[:, 1, RESIDUAL] / 15
        stacker = fitted(numbers, np.zeros(20_000), truth, random, most_trees=0)[0]
        sizes = np.abs(stacker.heights).max(axis=2)
        return sizes[1, RESIDUAL], np.sort(sizes.ravel())[:-1].mean()

    real, chance = np.mean([spread_of_curves(seed) for seed in range(3)], axis=0)
    assert real > 1 and chance < 0.15


def test_trees_find_what_two_count_features_add_only_together():
    random, rows = np.random.default_rng(0), 20_000
    numbers, log_odds = random.normal(0, 15, (rows, 3, STATISTICS)).round(), random.normal(-1, 1, rows)
    truth = log_odds + 2 * ((numbers[:, 1, RESIDUAL] > 5) & (numbers[:, 2, FREQUENCY] > 5)) - 0.25
    _, *scores = fitted(numbers, log_odds, truth, random)
    assert np.abs(scores - truth).mean(axis=1).max() < 0.3
    assert np.abs(fitted(numbers, log_odds, truth, random, most_trees=0)[2] - truth).mean() > 0.33


def fit_to(keys, numbers, truth, random, pairs=()):
    count = len(truth)
    rows = rows_of(np.zeros(count), random.random(count) < expit(truth), keys)
    rows, basis = replace(rows, count_features=words_of(numbers)), StackerContext({}, 0, pairs, 0.0)
    return fit_stacker(rows, np.zeros(count), np.zeros(count), np.ones(count), 1.0, basis, Tuning(), random)[
        0
    ]


def test_fields_of_noise_grow_no_trees():
    random, rows = np.random.default_rng(0), 4000
    keys = keys_for(**{f"noise {i}": random.integers(0, 50, rows) for i in range(20)})
    assert not fit_to(keys, np.zeros((rows, 21, STATISTICS)), np.zeros(rows), random).serves


@pytest.mark.parametrize("counted", [True, False])
def test_a_pair_is_read_only_while_it_is_counted(counted):
    random, rows, pairs = np.random.default_rng(0), 2000, ((group("site"), group("ad")),)
    keys = Pairs(pairs).added_to(keys_for(site=np.zeros(rows), ad=np.zeros(rows)))
    numbers = random.normal(0, 15, (rows, 4, STATISTICS)).round()
    stacker = fit_to(keys, numbers, numbers[:, 1:, RESIDUAL] @ [0.05, 0, 0.1], random, pairs * counted)
    assert stacker.serves and set(stacker.sources.ravel()) <= {*pairs[0], -1}
    assert ([*pairs[0]] in stacker.sources.tolist()) == counted
