from collections import defaultdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from oddsmith_core.columns import EVERY_EVENT, EXPECTED, FIRST_CLASS, SEEN, columns_for
from oddsmith_core.config import Config
from oddsmith_core.tally import Tally
from tests.core.joins import evidence_of

entry = st.tuples(
    st.lists(st.integers(0, 30), unique=True),
    st.integers(-1, 1),
    st.floats(0, 3000),
    st.sampled_from([1, 2.5]),
)


def by_key(update, classes=2):
    shape = columns_for(classes).quantities, -1
    return {key: row.reshape(shape) for key, row in zip(update.keys.tolist(), update.amounts, strict=True)}


@given(entries=st.lists(entry, min_size=1), classes=st.sampled_from([2, 5]))
def test_sums_are_those_of_each_entry_decayed_by_its_own_time(entries, classes):
    tally, columns = Tally(Config(classes=tuple("abcde"[:classes]))), columns_for(classes)
    latest = max(time for _, _, time, _ in entries)
    expected = defaultdict(lambda: np.zeros((1 + classes, len(columns.half_lives))))
    for keys, label, time, weight in entries:
        evidence = evidence_of([keys], weight=weight)
        if label < 0:
            tally.seen(evidence, np.array([time]))
        else:
            tally.labelled(evidence, np.array([label]), np.array([time]))
        for key in [int(EVERY_EVENT), *keys]:
            quantity = SEEN if label < 0 else FIRST_CLASS + label
            expected[key][quantity] += weight * 0.5 ** ((latest - time) / columns.half_lives)
    (update,) = tally.drain()
    found = by_key(update, classes)
    assert (update.time, found.keys(), tally.drain()) == (latest, expected.keys(), [])
    for key, amounts in expected.items():
        np.testing.assert_allclose(found[key][: 1 + classes], amounts, rtol=1e-6)


@pytest.mark.parametrize(
    ("unlabelled", "probability", "positives"),
    [("skip", 0.25, 0.5), ("negative", 0.25, 1.0), ("skip", np.nan, 1.0), ("negative", np.nan, 1.0)],
)
def test_predictions_are_summed_over_the_events_that_a_rate_divides_by(unlabelled, probability, positives):
    tally, evidence = Tally(Config(unlabelled=unlabelled)), evidence_of([[7]] * 4, probability)
    tally.seen(evidence, np.zeros(4))
    tally.labelled(evidence[:2], np.array([0, 1]), np.zeros(2))
    assert by_key(tally.drain()[0])[7][EXPECTED, 0] == positives


def test_a_withdrawal_is_the_same_amounts_in_an_update_of_its_own():
    tally, label = Tally(Config()), (evidence_of([[1, 2]], 0.3), np.array([1]), np.array([5.0]))
    tally.labelled(*label)
    tally.withdrawn(*label)
    added, taken = tally.drain()
    assert (added.withdrawn, taken.withdrawn, taken.time) == (False, True, 5.0)
    np.testing.assert_array_equal(added.amounts, taken.amounts)
