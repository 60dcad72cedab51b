"""Where the periods of a sweep begin and end."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from oddsmith_core.training.periods import Periods

TIMES = np.arange(50_000.0)


def periods_of(rates):
    labels = (np.random.default_rng(0).random(len(TIMES)) < rates).astype(np.int16)
    return Periods.of(TIMES, labels, np.ones(len(TIMES)), lag=1000)


def test_steady_traffic_has_equal_periods_of_several_lags():
    assert np.bincount(periods_of(0.05).codes) == pytest.approx([5000] * 10, abs=10)


@pytest.mark.parametrize("start", [21_000, 22_500, 23_900])
def test_periods_end_where_a_burst_begins_and_ends(start):
    periods = periods_of(np.where((start <= TIMES) & (start + 5000 > TIMES), 0.35, 0.05))
    borders = np.flatnonzero(np.diff(periods.codes))
    assert periods.count == 12
    assert max(abs(borders - each).min() for each in (start, start + 5000)) < 320


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(-1, 1), st.sampled_from([0, 1, 1e6])), min_size=1))
def test_rows_of_one_time_share_a_period_and_no_period_is_empty(rows):
    times, labels, weights = np.array(rows).T
    weights[0] = 1
    periods = Periods.of(times, labels.astype(np.int16), weights, lag=0)
    assert {*periods.codes} == {*range(periods.count)}
    assert len({*zip(times, periods.codes, strict=True)}) == len({*times})
