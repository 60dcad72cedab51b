import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from oddsmith_core.data.config import Config
from oddsmith_core.data.feature_keys import EVERY_EVENT
from oddsmith_core.joining.joiner import STEP
from oddsmith_core.kernels.ragged import Ragged
from oddsmith_core.sketch.columns import EXPECTED, FIRST_CLASS, SEEN, columns_for
from oddsmith_core.sketch.tally import Tally
from tests.core.joins import evidence_of

EVENTS = st.tuples(st.lists(st.integers(0, 30), unique=True), st.sampled_from([1, 2.5]))
ENTRIES = st.tuples(st.integers(0, 99), st.integers(-1, 19), st.floats(0, 3000))


def summed(config, evidence, events, labels, times, withdrawn=False):
    entries = np.array(events, np.int32), np.array(labels, np.int16), np.array(times, np.float64)
    return Tally(config).sum(evidence, *entries, withdrawn)


def by_key(update, classes=2):
    shape = columns_for(classes).quantities, -1
    return {key: row.reshape(shape) for key, row in zip(update.keys.tolist(), update.amounts, strict=True)}


@given(st.lists(EVENTS, min_size=1), st.lists(ENTRIES, min_size=1), st.sampled_from([2, 3, 20]))
def test_sums_are_those_of_each_entry_decayed_by_its_own_time(events, entries, classes):
    config, columns = Config(classes=tuple(map(str, range(classes)))), columns_for(classes)
    entries = [(event % len(events), min(label, classes - 1), time) for event, label, time in entries]
    latest = max(time for _, _, time in entries)
    shape = 1 + classes, len(columns.half_lives)
    expected = {key: np.zeros(shape) for keys, _ in events for key in [int(EVERY_EVENT), *keys]}
    for event, label, time in entries:
        keys, weight = events[event]
        for key in [int(EVERY_EVENT), *keys]:
            quantity = SEEN if label < 0 else FIRST_CLASS + label
            expected[key][quantity] += weight * 0.5 ** ((latest - time) / columns.half_lives)
    evidence = Ragged.concatenate([evidence_of([keys], weight=weight) for keys, weight in events])
    update = summed(config, evidence, *zip(*entries, strict=True))
    found = by_key(update, classes)
    assert (update.time, found.keys()) == (latest, expected.keys())
    for key, amounts in expected.items():
        np.testing.assert_allclose(found[key][: 1 + classes], amounts, rtol=2e-6)


def test_the_most_entries_that_a_joiner_sums_at_once_lose_next_to_nothing_to_rounding():
    count = 4 * STEP
    evidence = evidence_of([[7]] * count, 0.01, weight=0.1)
    update = summed(Config(), evidence, range(count), [1] * count, [0] * count)
    np.testing.assert_allclose(by_key(update)[7][2:, 0], [count * 0.1, count * 0.001], rtol=1e-3)


@pytest.mark.parametrize(
    ("unlabelled", "probability", "positives"),
    [("skip", 0.25, 0.5), ("negative", 0.25, 1.0), ("skip", np.nan, 1.0), ("negative", np.nan, 1.0)],
)
def test_predictions_are_summed_over_the_events_that_a_rate_divides_by(unlabelled, probability, positives):
    config, evidence = Config(unlabelled=unlabelled), evidence_of([[7]] * 4, probability)
    update = summed(config, evidence, [0, 1, 2, 3, 0, 1], [-1, -1, -1, -1, 0, 1], [0] * 6)
    assert by_key(update)[7][EXPECTED, 0] == positives


def test_a_withdrawal_is_the_same_amounts_in_an_update_of_its_own():
    label = evidence_of([[1, 2]], 0.3), [0], [1], [5.0]
    added, taken = summed(Config(), *label), summed(Config(), *label, withdrawn=True)
    assert (added.withdrawn, taken.withdrawn, taken.time) == (False, True, 5.0)
    np.testing.assert_array_equal(added.amounts, taken.amounts)
