"""What the learner keeps of the past: the memory, the decay and the priors."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from oddsmith_core.batches import NO_LABEL
from oddsmith_core.data.feature_keys import WORD, kinds_of
from oddsmith_core.features.expansion import Expansion
from oddsmith_core.features.splines import Splines
from oddsmith_core.maxent.design_matrix import Design, Groups
from oddsmith_core.training.decay import Decay
from oddsmith_core.training.memory import Memory
from oddsmith_core.training.priors import Priors
from oddsmith_core.training.tuning import Tuning
from oddsmith_core.training.word_priors import WordPriors
from tests.core.records import READER, batch
from tests.core.streams import Bench, logit, names, stream_of
from tests.core.windows import keys_for

observation = st.tuples(st.floats(-3, 3), st.floats(0.5, 50), st.floats(-3, 3))


@given(st.lists(st.dictionaries(st.integers(1, 6), observation, min_size=1), min_size=1), st.floats(0.9, 1))
def test_the_memory_of_gaussian_observations_is_their_weighted_mean(batches, fade):
    """A quadratic loss is remembered exactly, wherever it is expanded."""
    memory, seen = Memory(), {}
    for age, observations in zip(range(len(batches) - 1, -1, -1), batches, strict=True):
        means, precisions, weights = np.array([*observations.values()], np.float32).T[:, None]
        keys, gradients = np.array([*observations], np.uint64), precisions * (means - weights)
        memory = memory.faded(fade, 0.0).plus(keys, weights, gradients, precisions, capacity=10)
        for key, (mean, precision, _) in observations.items():
            seen.setdefault(key, []).append((mean, precision * fade**age))
    assert set(memory.keys.tolist()) == set(seen)
    for key, hessian, weighted_mean in zip(
        memory.keys.tolist(), memory.hessians[0], memory.weighted_means[0], strict=True
    ):
        means, precisions = np.transpose(seen[key])
        assert hessian == pytest.approx(precisions.sum(), rel=1e-4)
        assert weighted_mean / hessian == pytest.approx(np.average(means, weights=precisions), abs=1e-4)


def test_a_full_memory_keeps_the_features_that_save_most():
    weights, hessians = np.array([[[0.01, 2, -1, 2, 0.5]], [[1000, 0.01, 30, 30, 30]]], np.float32)
    memory = Memory().plus(np.arange(5, dtype=np.uint64), weights, 0 * weights, hessians, capacity=2)
    assert memory.keys.tolist() == [2, 3]


def test_a_small_window_with_its_memory_knows_what_a_whole_one_does():
    random = np.random.default_rng(0)
    site = random.integers(0, 500, 12_500)
    stream = stream_of({"site": names(site)}, random.normal(0, 1, 500)[site])

    def error(window, **switches):
        bench = Bench(window_examples=window)
        bench.trainer.tuning = Tuning(**switches)
        for first in range(0, 12_000, 1000):
            bench.add(stream[first : first + 1000]).retrain()
        return np.mean(
            (logit(bench.score(stream[12_000:]).probabilities) - logit(stream.truth[12_000:])) ** 2
        )

    whole = error(None)
    assert error(1000) < 1.3 * whole < 2 * whole < error(1000, memory=False)


def losses(*leads):
    """Of the model and its two challengers, on 2,000 examples. Each challenger is ahead by so much."""
    random = np.random.default_rng(1)
    noise = random.normal(0, 0.05, (3, 2000))
    return 0.5 + noise - noise.mean(axis=1, keepdims=True) - np.array([0, *leads])[:, None]


def test_the_decay_follows_the_challenger_that_is_clearly_better():
    decay, sizes = Decay(4.0), (100_000, 10_000)
    own, faster, slower = decay.rates(*sizes)
    assert slower < own < faster
    assert decay.judged(losses(0.01, 0), *sizes).rates(*sizes)[0] == pytest.approx(faster)
    assert decay.judged(losses(0, 0.01), *sizes).rates(*sizes)[0] == pytest.approx(slower)
    assert decay.judged(losses(0.001, -0.01), *sizes).halvings == decay.halvings


def test_a_small_lead_wins_once_it_has_lasted():
    decay, found = Decay(), []
    for _ in range(12):
        decay = decay.judged(losses(0.0015, 0), 100_000, 10_000)
        found.append(decay.halvings)
    assert not found[0] and found[-1]


@given(st.floats(0, 1e6), st.integers(20, 10**7), st.integers(0, 10**9))
def test_no_half_life_is_shorter_than_some_hundreds_of_examples(halvings, rows, remembered):
    assert 0 <= Decay(halvings).rates(rows + remembered, rows).max() <= 1 / 200
    assert not Decay(halvings, biased=True).rates(rows + remembered, rows).any()


def test_each_fields_prior_comes_near_the_spread_of_its_true_effects():
    random, spreads = np.random.default_rng(2), {"strong": 1.0, "weak": 0.4, "noise": 0.0}
    values = dict(zip(spreads, random.integers(0, 400, (3, 12_000)), strict=True))
    log_odds = sum(random.normal(0, spread, 400)[values[field]] for field, spread in spreads.items())
    bench = Bench().add(stream_of({field: names(each) for field, each in values.items()}, log_odds))
    for _ in range(4):
        bench.retrain()
    strong, weak, noise = (
        bench.trainer.state.priors.of(Groups(keys_for(**{field: [0]}).values))[0] ** -0.5 for field in spreads
    )
    assert (strong, weak) == pytest.approx((1.0, 0.4), rel=0.3)
    assert noise < 0.2


def test_a_very_tight_prior_is_let_go_at_once_where_the_folds_are_sure():
    groups = Groups(keys_for(a=[0]).values)
    stepped, _ = Priors().step(groups, np.array([[0.05], [1e-4], [0.0]]), longest=0.5)
    assert stepped.of(groups) < Priors().of(groups) / 20


def test_a_group_that_adds_to_the_held_out_loss_is_tightened_at_once():
    groups = Groups(keys_for(a=[0]).values)
    stepped, _ = Priors().step(groups, np.array([[-200.0], [200.0], [-100.0]]), longest=0.5)
    assert stepped.of(groups) == pytest.approx(10 * Priors().of(groups))


@pytest.mark.parametrize(("spread", "least", "most"), [(0.0, 0.0, 0.2), (0.8, 0.4, 1.0)])
def test_the_prior_of_the_periods_follows_how_much_the_base_rate_varies(spread, least, most):
    random = np.random.default_rng(3)
    log_odds = np.repeat(random.normal(0, spread, 24), 500) - 1
    bench = Bench().add(stream_of({"site": names(random.integers(0, 5, 12_000))}, log_odds))
    for _ in range(4):
        bench.retrain()
    assert least <= np.exp(-bench.trainer.state.priors.periods / 2) <= most


def test_steps_of_the_priors_go_downhill_and_spare_the_groups_that_the_window_lacks():
    both, one = Groups(keys_for(a=[0], b=[0]).values), Groups(keys_for(a=[0]).values)
    stepped, saved = Priors().step(both, np.array([[8.0, -8.0], [6.0, 6.0], [0.0, 0.0]]), longest=0.5)
    assert saved > 0
    assert np.log(stepped.of(both) / Priors().of(both)) == pytest.approx([-0.5, 0.5])
    other = both.distinct != one.distinct
    later = stepped.step(one, np.array([[0.0], [1.0], [0.0]]), longest=0.5)[0]
    assert later.of(both)[other] == pytest.approx(stepped.of(both)[other])


def test_a_word_is_held_by_its_log_count_ratio_in_each_lane():
    random = np.random.default_rng(3)
    labels = random.integers(NO_LABEL, 2, 300).astype(np.int16)
    has = random.random((300, 3)) < expit(np.outer(labels, [2, 0, -1]) - 1)
    texts = [" ".join(["dear", "sir", *np.compress(row, ["cheap", "the", "agenda"])]) for row in has]
    features = READER.events(batch(*({"text": text} for text in texts)))[0].features
    parts = Expansion([], Splines(), 0).parts(features, np.zeros(300))
    design = Design(parts, 300, lambda _, counts: counts > 0)
    weights = (random.random((300, 8)) * (labels != NO_LABEL)[:, None]).astype(np.float32)
    priors, words = WordPriors(design, labels, weights, 1), kinds_of(design.keys) == WORD
    factors = priors.factors[0]
    loose, tight = (
        priors.added_to(0, np.full(len(words), each))[0] / (each * factors) for each in (1e-3, 1e3)
    )
    assert words.sum() >= 5 and (factors[~words] == 1).all()
    assert not loose[~words].any() and abs(tight).max() < 1e-3
    rate = (weights[labels == 1].sum(axis=0) + 1) / (weights.sum(axis=0) + 2)
    for key, found, mean in zip(design.keys[words], factors[words], loose[words], strict=True):
        rows = features.row_indices[features.values == key]
        ham, spam = (weights[rows[labels[rows] == label]].sum(axis=0) for label in (0, 1))
        ratio = np.log((spam / rate + 1) / (ham / (1 - rate) + 1))
        assert found == pytest.approx(1 / (0.1 + ratio**2), rel=1e-3)
        assert mean == pytest.approx(ratio / 5, abs=0.01)


def test_words_are_never_loosened_past_the_usual_level_by_a_few_texts():
    words = Groups(READER.events(batch({"text": "dear sir"}))[0].features.values)
    priors, derivatives = Priors(), np.array([[2.0], [0.01], [0.0]]) * words.is_word
    for _ in range(20):
        priors = priors.step(words, derivatives, longest=1.0)[0]
    assert priors.of(words) == pytest.approx(Priors().of(words), rel=0.1)
