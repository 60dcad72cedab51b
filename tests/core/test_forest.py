"""Boosted trees, and the pairs of fields that are counted together."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from oddsmith_core.data.feature_keys import groups_of
from oddsmith_core.features.pairs import Pairs
from oddsmith_core.kernels.ragged import Ragged
from oddsmith_core.model.forest import DEPTH, NODES, SPLITS, Forest, TreeInputs
from oddsmith_core.model.stacker import Stacker
from oddsmith_core.sketch.count_features import STATISTICS
from oddsmith_core.training.boosting import boost
from oddsmith_core.training.pair_search import repeating_pairs
from tests.core.windows import group, keys_for

COLUMNS = 2 + STATISTICS


def added_by(forest, matrix):
    """Each row walked down each tree, one step at a time."""
    totals = np.zeros(len(matrix))
    for columns, thresholds, steps in zip(forest.columns, forest.thresholds, forest.steps, strict=True):
        nodes = np.zeros(len(matrix), int)
        for _ in range(DEPTH):
            nodes = 2 * nodes + 1 + (matrix[np.arange(len(matrix)), columns[nodes]] > thresholds[nodes])
            totals += steps[nodes]
    return totals


def drawn_forest(random, trees=3):
    columns = random.integers(0, COLUMNS, (trees, SPLITS)).astype(np.uint16)
    thresholds, steps = (random.normal(0, 3, (trees, size)).astype(np.float32) for size in (SPLITS, NODES))
    return Forest(TreeInputs(), columns, thresholds, steps)


@given(st.integers(0, 99), st.integers(1, 150))
def test_a_forests_terms_add_up_to_the_leaves_that_an_event_reaches(seed, rows):
    random = np.random.default_rng(seed)
    forest, scores = drawn_forest(random), random.normal(0, 3, (2, rows)).astype(np.float32)
    statistics = random.integers(-9, 9, (rows, 1, STATISTICS)).astype(np.int8)
    matrix = forest.inputs.matrix(statistics, *scores, Ragged.blank(rows, np.uint64), np.zeros(rows))
    expected = added_by(forest, np.column_stack([*scores, statistics[:, 0]]))
    assert forest.scores(matrix) == pytest.approx(expected, abs=1e-3)
    assert forest.terms(matrix, 1).sum(axis=1) == pytest.approx(expected, abs=1e-3)


def test_a_forest_that_would_read_past_its_inputs_is_refused():
    forest = drawn_forest(np.random.default_rng(0))
    assert Stacker(1.0, forest=forest).serves
    for damage in ({"columns": forest.columns + 1}, {"steps": forest.steps.astype(np.float16)}):
        with pytest.raises(ValueError, match="trees"):
            Stacker(1.0, forest=replace(forest, **damage))
    with pytest.raises(ValueError, match="trees"):
        TreeInputs(keys=np.zeros((1, 1), np.uint64), rates=np.zeros((1, 1), np.float32))


@pytest.mark.parametrize("strength", [0, 2])
def test_boosting_finds_a_corner_and_its_out_of_fold_scores_do_not_know_their_labels(strength):
    random = np.random.default_rng(0)
    matrix, halves = random.normal(size=(20_000, 6)).astype(np.float32), np.arange(20_000) // 1000 % 2
    truth = strength * (((matrix[:, 0] > 0) & (matrix[:, 3] < 0)) - 0.25)
    positive, ones = (random.random(20_000) < expit(truth)).astype(np.float32), np.ones(20_000, np.float32)
    forest, out_of_fold = boost(TreeInputs(), matrix, 0 * ones, positive, ones, halves, 100, random)
    assert np.abs(added_by(forest, matrix) - truth).mean() < 0.15
    assert (out_of_fold - truth) @ (positive - expit(truth)) < 2 * np.linalg.norm(out_of_fold - truth) + 1e-6


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=1))
def test_two_events_share_a_pairs_key_just_if_they_share_both_values(values):
    (user, ad), pairs = (
        np.transpose(values),
        Pairs(((group("user"), group("ad")), (group("ad"), group("no")))),
    )
    keys = pairs.added_to(keys_for(user=user, ad=ad)).values.reshape(-1, 3)[:, 2]
    assert {pairs.sides[each] for each in groups_of(keys.copy()).tolist()} == {pairs.groups[0]}
    assert ((keys[:, None] == keys) == ((user[:, None] == user) & (ad[:, None] == ad))).all()


@pytest.mark.parametrize("cause", ["pair", "user"])
def test_a_pair_is_counted_where_meeting_again_matters_and_not_where_one_side_explains_it(cause):
    random = np.random.default_rng(0)
    user, ad, site = random.integers(0, [[600], [40], [30]], (3, 30_000))
    again = np.ones(30_000, bool)
    again[np.unique(user * 40 + ad, return_index=True)[1]] = False
    effects = again if cause == "pair" else np.arange(30_000) > 15_000
    residuals = np.column_stack(
        [(random.random(30_000) < 0.3 - 0.15 * effects) - 0.23, np.full(30_000, 0.18)]
    )
    found = repeating_pairs(keys_for(user=user, ad=ad, site=site), residuals, (), 2)
    assert [set(pair) for pair in found] == [{group("user"), group("ad")}] * (cause == "pair")
