import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from oddsmith_core.progress import GRACE, Progress

NOW = 1e6


@pytest.mark.parametrize("batch", [1, 7, 100])
@pytest.mark.parametrize("wrong", [0, 50, 99])
def test_one_future_stamp_in_a_backlog_does_not_move_the_mark(batch, wrong):
    stamps = np.arange(1000.0, 1100.0)
    stamps[wrong] = 1e12
    progress = Progress()
    for first in range(0, 100, batch):
        assert progress.stamp(stamps[first : first + batch], NOW).max() <= NOW
        assert progress.time < 1000 + first + batch
    assert progress.time > 1090


def test_old_timestamps_replayed_into_a_running_service_start_at_its_mark():
    progress = Progress()
    progress.caught_up(NOW)
    assert progress.stamp(np.array([5, -1]), NOW + 1).tolist() == [NOW - GRACE] * 2


@given(st.lists(st.lists(st.floats(-10, 2 * NOW), max_size=40), max_size=10), st.floats(0, NOW))
def test_the_mark_never_falls_and_no_later_record_precedes_it(batches, restored):
    progress = Progress(restored)
    for stamps in batches:
        before = progress.time
        times = progress.stamp(np.array(stamps), NOW)
        assert before <= progress.time <= NOW
        assert ((before <= times) & (times <= NOW)).all()
