import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from oddsmith_core.importance.ablation import figures_of, rank


def ranking_of(terms, effects, labels, names):
    probabilities = 1 / (1 + np.exp(-effects.sum(axis=1)))
    figures = figures_of(terms, effects[None], probabilities[None], labels[None], np.ones(len(labels)))
    return rank(figures, names)


def drawn(random, log_odds):
    return (random.random(len(log_odds)) < 1 / (1 + np.exp(-log_odds))).astype(float)


def test_the_rise_is_that_of_a_refit_without_the_field():
    random = np.random.default_rng(0)
    a, own, c = random.normal(size=(3, 40_000))
    effects = np.column_stack([0.5 * a, 0.4 * (0.8 * a + 0.6 * own), 0.3 * c])
    labels = drawn(random, effects.sum(axis=1))

    def loss(columns):
        return log_loss(labels, LogisticRegression().fit(columns, labels).predict_proba(columns))

    found = ranking_of([(0,), (4,), (8,)], effects, labels, {0: "a", 4: "b", 8: "c"}).fields
    rises = {name: loss(np.delete(effects, i, axis=1)) - loss(effects) for i, name in enumerate("abc")}
    assert {each.name: each.strength for each in found} == pytest.approx(rises, rel=0.1)


def test_a_fields_own_features_do_not_stand_in_for_each_other_and_noise_does_not_help():
    random = np.random.default_rng(0)
    rating, site, coin = random.normal(size=(3, 5000))
    effects = np.column_stack([rating / 2, rating / 2, 0.3 * site, 0.05 * coin, 0.3 * site * rating])
    labels = drawn(random, rating + 0.3 * site + 0.3 * site * rating)
    names = {0: "rating", 1: "rating:items", 4: "site", 8: "coin"}
    ranking = ranking_of([(0,), (1,), (4,), (8,), (4, 1)], effects, labels, names)
    assert [each.name for each in ranking.fields] == ["rating", "site"]
    assert [each.fields for each in ranking.crosses] == [("rating", "site")]


def test_a_small_sample_shows_a_faint_field_and_one_that_decides_all_gets_all_that_is_saved():
    random = np.random.default_rng(0)
    for sizes in ([1.0, 0.1], [30.0, 0.0]):
        effects = random.normal(size=(2, 100_000)).T * sizes
        probabilities, labels = 1 / (1 + np.exp(-effects.sum(axis=1))), drawn(random, effects.sum(axis=1))
        sample = (each[None, :1000] for each in (effects, probabilities, labels))
        losses = {"log_loss": log_loss(labels, probabilities), "base_log_loss": np.log(2)}
        figures = figures_of([(0,), (4,)], *sample, np.ones(1000)) | losses | {"examples": len(labels)}
        found = rank(figures, {0: "strong", 4: "faint"}).fields
        assert len(found) == np.count_nonzero(sizes)
        assert found[0].strength == pytest.approx(np.log(2) - losses["log_loss"], rel=0.1)


def test_a_verdict_with_strengths_alone_gives_their_sums():
    groups = [{"group": group, "strength": 0.25} for group in (0, 1, 4)]
    found = rank({"groups": groups}, {0: "price", 1: "price", 4: "site"}).fields
    assert [(each.name, each.strength) for each in found] == [("price", 0.5), ("site", 0.25)]
    assert rank({}, {}).fields == []
