"""The window's previews of waiting events, its folds, and what leaves it."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from oddsmith_core.batches import NO_LABEL
from oddsmith_core.data.config import Config
from oddsmith_core.data.evidence import HEADER, pack
from oddsmith_core.kernels.ragged import Ragged
from oddsmith_core.training.tuning import FOLDS
from oddsmith_core.training.window import Cutoff, Window
from tests.core.windows import examples_of, rows_of

CONFIG = Config(unlabelled="negative", window_examples=4)


def held(window):
    rows = window.rows
    columns = rows.ids.tolist(), rows.labels.tolist(), rows.waiting.tolist()
    return sorted(row for row in zip(*columns, strict=True) if row[1] != NO_LABEL)


def slide(window):
    """Drop what is past the limits, as a sweep does. Returns the ids that left, and the cutoff."""
    leaving, cutoff = window.leaving(np.ones(len(window.rows), np.bool_))
    left = window.rows.ids[leaving].tolist()
    window.drop(leaving, cutoff)
    return left, cutoff


@given(
    st.lists(st.tuples(st.integers(0, 5), st.sampled_from([0, 1, NO_LABEL]), st.booleans(), st.booleans()))
)
def test_a_waiting_event_has_one_row_until_it_is_settled_or_withdrawn(steps):
    window, expected = Window(CONFIG), dict.fromkeys(range(6), (0, True))
    window.add(examples_of(np.zeros(6), 0, waiting=True), 0)
    for position, (event, label, waits, look) in enumerate(steps, 1):
        if expected[event][1]:
            expected[event] = label, waits or label == NO_LABEL
            window.add(examples_of([0], label, ids=[event], waiting=expected[event][1]), position)
        if look or position == len(steps):
            assert held(window) == [(each, *row) for each, row in expected.items() if row[0] != NO_LABEL]


@given(st.lists(st.lists(st.tuples(st.integers(0, 5), st.booleans()), min_size=1), max_size=4))
def test_the_rows_that_stay_keep_their_keys_and_count_features(turns):
    # With so little memory reserved, the columns also have to grow.
    window, first = Window(replace(CONFIG, window_bytes=256)), 0
    for position, turn in enumerate(turns):
        (lengths, leaving), ids = np.array(turn).T, first + np.arange(len(turn))
        keys, words = (
            Ragged.from_lengths(n, ids.repeat(n).astype(np.uint64)) for n in (lengths, 5 - lengths)
        )
        examples = examples_of(ids, 0, ids=ids)
        window.add(replace(examples, evidence=pack(np.zeros(len(ids), HEADER), keys, words)), position)
        window.drop(np.resize(leaving > 0, len(window.rows)), Cutoff())
        rows, first = window.rows, first + len(ids)
        assert (rows.keys.lengths + rows.count_features.lengths == 5).all()
        for column in (rows.keys, rows.count_features):
            assert column.values.tolist() == rows.ids.repeat(column.lengths).tolist()


def test_a_label_whose_silent_neighbours_were_never_previewed_waits_to_be_settled():
    window = Window(CONFIG)
    window.add(examples_of([1, 5, 2, 6], [1, 0, 1, 1], waiting=True), 1)
    assert held(window) == [(1, 0, True), (3, 1, True)]
    window.add(examples_of([1], 1), 2)
    assert held(window)[0] == (0, 1, False)


def test_the_oldest_events_leave_however_late_they_came_and_previews_do_not_count():
    window = Window(CONFIG)
    window.add(examples_of([20, 21], 0, ids=[20, 21], waiting=True), 0)
    for position, time in enumerate([3, 4, 5, 6, 1, 7], 1):
        window.add(examples_of([time], 0, ids=[time]), position)
    assert sorted(slide(window)[0]) == [1, 3]
    assert [row[0] for row in held(window)] == [4, 5, 6, 7, 20, 21]


@given(st.lists(st.tuples(st.lists(st.integers(0, 9), min_size=1, max_size=4), st.booleans()), min_size=1))
def test_a_window_that_reads_the_log_again_from_its_cutoff_holds_the_same(records):
    window, log, cutoff = Window(CONFIG), [], None
    for position, (times, sweeps) in enumerate(records):
        log.append(examples_of(times, 0, ids=10 * position + np.arange(len(times))))
        window.add(log[-1], position)
        if sweeps:
            cutoff = slide(window)[1]
    restarted = Window(CONFIG, cutoff)
    for position, examples in enumerate(log):
        restarted.add(examples, position)
    assert held(restarted) == held(window)


def test_the_preview_of_an_example_that_has_left_does_not_come_back_with_a_restart():
    previews = examples_of(np.arange(8), 0, waiting=True)
    log, window = [previews, replace(previews, waiting=~previews.waiting)[:6]], Window(CONFIG)
    for position, examples in enumerate(log):
        window.add(examples, position)
    restarted = Window(CONFIG, slide(window)[1])
    for position, examples in enumerate(log):
        restarted.add(examples, position)
    assert held(restarted) == held(window)


@pytest.mark.parametrize("step", [0, 1])
def test_folds_share_out_the_examples_whose_previews_came_before_a_restart(step):
    window = Window(Config(unlabelled="negative"))
    for first in range(0, 5000, 50):
        times = step * np.arange(first, first + 50)
        window.add(examples_of(times + 1e6, 0, ids=np.arange(first, first + 50) + 10**6, waiting=True), first)
        window.add(examples_of(times, 0, ids=np.arange(first, first + 50)), first + 1)
    shares = np.bincount(window.rows.folds[~window.rows.waiting], minlength=FOLDS) / 5000
    assert 0.05 < shares.min() <= shares.max() < 0.5


@given(st.lists(st.integers(0, 4), min_size=1, max_size=60))
def test_shuffling_ties_keeps_each_wanted_row_and_the_order_of_times(times):
    rows, wanted = rows_of(times, 0), np.arange(len(times)) % 3 > 0
    order = rows.with_ties_shuffled(wanted)
    assert sorted(order) == np.flatnonzero(wanted).tolist() and (np.diff(rows.times[order]) >= 0).all()
