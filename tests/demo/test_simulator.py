import numpy as np
import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logit

from oddsmith.simulator import CAMPAIGNS, CHANGED, NEW, Simulator, Traffic
from oddsmith_core.batches import NO_LABEL


@given(seed=st.integers(0, 2**32), events=st.integers(1, 200), size=st.integers(1, 200))
def test_the_stream_does_not_depend_on_how_it_is_cut(seed, events, size):
    whole = Simulator(seed, change_at=50).take(events)
    cut = Traffic.concatenate(list(Simulator(seed, change_at=50).batches(events, size)))
    assert cut.events.to_bytes() == whole.events.to_bytes()
    for column in ("times", "labels", "label_times", "truth"):
        np.testing.assert_allclose(getattr(cut, column), getattr(whole, column), rtol=1e-15)


def test_events_are_json_that_agrees_with_the_columns():
    traffic = Simulator(change_at=2500).take(5000)
    events = [orjson.loads(event) for event in traffic.events.to_bytes()]
    assert [event["id"].encode() for event in events] == traffic.ids.to_bytes()
    assert len(set(traffic.ids.to_bytes())) == 5000
    assert [event["campaign"] for event in events] == [CAMPAIGNS[c] for c in traffic.campaigns]
    assert not any("label" in event for event in events)


def test_the_truth_is_a_function_of_the_fields_other_than_the_user():
    traffic = Simulator().take(30_000)
    truths = {}
    for text, truth in zip(traffic.events.to_bytes(), traffic.truth, strict=True):
        fields = orjson.dumps(orjson.loads(text) | {"id": None, "user": None})
        assert truths.setdefault(fields, truth) == truth
    assert len(truths) < len(traffic)


@pytest.mark.parametrize("click_rate", [0.005, 0.04])
def test_clicks_follow_the_truth_in_every_fifth(click_rate):
    traffic = Simulator(3, click_rate=click_rate).take(200_000)
    for rows in np.array_split(np.argsort(traffic.truth), 5):
        expected = traffic.truth[rows].sum()
        assert abs(traffic.clicked[rows].sum() - expected) < 4 * np.sqrt(expected)


def test_one_campaign_changes_and_one_starts_and_the_rest_go_on():
    calm, changing = Simulator(5).take(40_000), Simulator(5, change_at=20_000).take(40_000)
    new = changing.campaigns == NEW
    assert NEW not in calm.campaigns
    assert not new[:20_000].any()
    assert new[20_000:].mean() == pytest.approx(0.05, abs=0.01)
    shift = logit(changing.truth) - logit(calm.truth)
    expected = 1.5 * ((changing.campaigns == CHANGED) & (changing.numbers >= 20_000))
    np.testing.assert_allclose(shift[~new], expected[~new], atol=1e-9)


def test_clicks_come_late_and_negatives_only_on_request():
    silent = Simulator(click_delay=10).take(100_000)
    assert set(silent.labels) == {1, NO_LABEL}
    assert (silent.label_times - silent.times)[silent.clicked].mean() == pytest.approx(10, rel=0.06)

    told = Simulator(click_delay=10, longest_delay=20, negatives_after=30).take(20_000)
    delays = told.label_times - told.times
    assert set(told.labels) == {0, 1}
    assert 19 < delays[told.clicked].max() <= 20
    np.testing.assert_allclose(delays[~told.clicked], 30)
