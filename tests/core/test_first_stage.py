"""What the first stage says of an event that lacks a field, and how sure it is."""

import numpy as np
import pytest

from oddsmith_core.model.first_stage import AverageEffects
from tests.core.streams import Bench, logit, names, stream_of
from tests.core.windows import group, keys_for


def test_an_average_effect_stands_in_only_for_the_field_that_is_missing():
    averages = AverageEffects((group("site"), group("position")), np.array([1, 10], np.float32))
    events = keys_for(site=[1], position=[1]), keys_for(site=[1], ad=[1]), keys_for(ad=[1])
    assert [averages.of(keys).item() for keys in events] == [0, 10, 11]


@pytest.mark.parametrize("stale", [True, False])
@pytest.mark.parametrize(
    "spelled", [names, np.asarray, lambda values: values + 0.5], ids=["name", "count", "number"]
)
def test_events_that_lack_a_field_have_the_mean_probability_that_they_have_with_it(spelled, stale):
    random = np.random.default_rng(0)
    site, position = random.integers(0, [[30], [8]], (2, 20_000))
    log_odds = np.linspace(-1, 1, 30)[site] - 0.5 * position - 1
    stream = stream_of({"site": names(site), "position": spelled(position)}, log_odds)
    bench = Bench().add(stream)
    bench.retrain()
    without = bench.score(stream_of({"site": names(site)}, log_odds), stale).probabilities
    assert without.mean() == pytest.approx(bench.score(stream, stale).probabilities.mean(), rel=0.04)


@pytest.mark.parametrize("base", [-3, 3])
def test_a_new_value_starts_at_the_mean_probability_of_the_known_ones(base):
    """Their mean log-odds would give the rarer class a fifth too little."""
    campaign = np.arange(100_000) % 50
    stream = stream_of({"campaign": names(campaign)}, np.linspace(-1.3, 1.3, 50)[campaign] + base)
    bench = Bench().add(stream)
    bench.retrain()
    new = bench.score(stream_of({"campaign": ["new"]}, np.zeros(1)), stale=True).probabilities[0]
    assert logit(new) == pytest.approx(logit(stream.truth.mean()), abs=0.07)


@pytest.mark.parametrize(("rows", "window"), [(4000, None), (30_000, None), (30_000, 5000)])
def test_about_95_in_100_true_log_odds_are_within_twice_the_uncertainty(rows, window):
    """Sites and ads have long tails, so some are well known and some are new."""
    random, count = np.random.default_rng(1), rows + 5000
    site, ad = (np.exp(random.uniform(0, np.log(3000), count)).astype(int) for _ in range(2))
    log_odds = random.normal(0, 0.7, 3000)[site] + random.normal(0, 0.5, 3000)[ad] - 1.5
    stream = stream_of({"site": names(site), "ad": names(ad)}, log_odds)
    bench = Bench(uncertainty=True, window_examples=window)
    for part in np.split(np.arange(rows), 8):
        bench.add(stream[part]).retrain()
    scored = bench.score(stream[rows:])
    errors = np.abs(logit(scored.probabilities) - log_odds[rows:]) / scored.uncertainties
    assert 0.91 < np.mean(errors < 2) < 0.985
    common = (site[rows:] < 10) & (ad[rows:] < 10)
    assert scored.uncertainties[common].mean() < scored.uncertainties[~common].mean() / 1.5
