import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from oddsmith.service.watch.history import Histogram, TimeSeries

gaps = st.lists(st.floats(0, 5) | st.floats(0, 3000) | st.floats(0, 500_000), min_size=1, max_size=80)


@given(gaps, st.floats(0, 7200))
def test_the_last_seconds_hold_all_that_came_in_them_and_at_most_one_span_more(gaps, seconds):
    times, history = 1000 + np.cumsum(gaps), TimeSeries(1000, 1)
    for time in times:
        history.add(time, np.ones(1))
    (found,), ages = history.last(seconds, times[-1]), times[-1] - times
    assert (ages < seconds).sum() <= found <= (ages <= seconds + 513).sum()
    assert history.total == len(times)


@given(st.integers(2, 200_000), st.integers(1, 100))
def test_a_steady_rate_is_drawn_flat_up_to_now_at_any_age(age, most):
    history, step = TimeSeries(0, 1), 2 ** max(0, age.bit_length() - 9)
    for time in range(0, age, step):
        history.add(time, np.full(1, 3.0 * step))
    times, sums, width = history.series(age, most)
    assert 0 < len(times) <= most
    assert (sums == 3 * width).all()
    assert age - 512 <= times[-1] + width / 2 <= age


def test_a_clock_that_is_set_back_loses_nothing():
    history = TimeSeries(1000, 1)
    for time in (1050, 1020, 900):
        history.add(time, np.ones(1))
    assert history.last(3600, 950) == 3


def test_a_duration_on_a_bound_belongs_to_that_bucket_and_one_below_zero_is_zero():
    histogram = Histogram([1, 10])
    histogram.add([-5, 1, 1.5, 10, 99])
    assert (histogram.counts.tolist(), histogram.sum) == ([2, 2, 1], 111.5)
