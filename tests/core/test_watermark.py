import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from oddsmith_core.joining.watermark import GRACE, PartitionClock

NOW = 1e6


@pytest.mark.parametrize("batch", [1, 7, 100])
@pytest.mark.parametrize("wrong", [0, 50, 99])
def test_one_future_stamp_in_a_backlog_does_not_move_the_mark(batch, wrong):
    stamps = np.arange(1000.0, 1100.0)
    stamps[wrong] = 1e12
    clock = PartitionClock()
    for first in range(0, 100, batch):
        assert clock.stamp(stamps[first : first + batch], NOW).max() <= NOW
        assert clock.time < 1000 + first + batch
    assert clock.time > 1090


def test_old_timestamps_replayed_into_a_running_service_start_at_its_mark():
    clock = PartitionClock()
    clock.caught_up(NOW)
    assert clock.stamp(np.array([5, -1]), NOW + 1).tolist() == [NOW - GRACE] * 2


@given(st.lists(st.lists(st.floats(-10, 2 * NOW), max_size=40), max_size=10), st.floats(0, NOW))
def test_the_mark_never_falls_and_no_later_record_precedes_it(batches, restored):
    clock = PartitionClock(restored)
    for stamps in batches:
        before = clock.time
        times = clock.stamp(np.array(stamps), NOW)
        assert before <= clock.time <= NOW
        assert ((before <= times) & (times <= NOW)).all()
