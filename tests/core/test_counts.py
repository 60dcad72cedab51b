from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from oddsmith_core import wire
from oddsmith_core.batches import CountUpdates, Labels
from oddsmith_core.data.config import Config
from oddsmith_core.data.routing import route
from oddsmith_core.sketch.columns import NEGATIVE, POSITIVE, SEEN, columns_for
from oddsmith_core.sketch.decayed import LiveCounts, ShardState
from oddsmith_core.sketch.updates import split_counts
from tests.core.count_updates import full_amounts

CROWDED, ROOMY = Config(sketch_bytes=32 << 10), Config(sketch_bytes=4 << 20)
RATES = columns_for(2).rates
KEYS = np.arange(200, dtype=np.uint64) * np.uint64(0x1234567)
STEPS = st.lists(
    st.tuples(st.sampled_from([-5, 0, 1, 300, 1e4, 1e6]), st.sets(st.integers(0, 199), min_size=1)),
    min_size=1,
)


def updates_of(steps):
    time = 1.7e9
    for gap, chosen in steps:
        time += gap
        yield CountUpdates(time, KEYS[sorted(chosen)], np.ones((len(chosen), len(RATES)), np.float32))


def amounts(**quantities):
    row = np.zeros((4, 4), np.float32)
    for name, amount in quantities.items():
        row[{"seen": SEEN, "negative": NEGATIVE, "positive": POSITIVE}[name]] = amount
    return row.reshape(1, -1)


@given(STEPS)
def test_estimates_never_fall_short_of_the_exact_decayed_counts_and_match_them_given_room(steps):
    crowded, roomy, updates = LiveCounts(CROWDED), LiveCounts(ROOMY), list(updates_of(steps))
    now, exact = max(each.time for each in updates) + 10, np.zeros((len(KEYS), len(RATES)))
    for each in updates:
        crowded.apply(each)
        roomy.apply(each)
        exact[KEYS.searchsorted(each.keys)] += np.exp2((each.time - now) * RATES)
    assert (crowded.estimate(KEYS, now) >= exact - 1e-6).all()
    np.testing.assert_allclose(roomy.estimate(KEYS, now), exact, atol=1e-6)


@given(STEPS, st.permutations(range(4)), st.integers(0, 5))
def test_two_copies_agree_whatever_the_order_of_shards_and_through_a_snapshot(steps, order, pause):
    one, other, restored = LiveCounts(CROWDED), LiveCounts(CROWDED), LiveCounts(CROWDED)
    updates = list(updates_of(steps))
    for each in updates:
        one.apply(each)
    for shard in order:
        parts = [part for each in updates for home, part in split_counts(each, CROWDED, 999) if home == shard]
        for part in parts[:pause]:
            other.apply(part)
        restored.restore(shard, wire.decode(wire.encode(other.snapshot(shard)), ShardState))
        for part in parts[pause:]:
            restored.apply(part)
    np.testing.assert_array_equal(
        one.estimate(KEYS, updates[-1].time), restored.estimate(KEYS, updates[-1].time)
    )


@given(st.sampled_from([2, 3, 20]), st.integers(1, 200), st.sampled_from([0, 0.3, 1]), st.integers(200, 5000))
def test_pieces_are_small_enough_and_hold_the_same_amounts_without_the_zeros(classes, count, share, most):
    config, columns = Config(classes=tuple(map(str, range(classes)))), columns_for(classes)
    random = np.random.default_rng(count)
    present = random.random((count, columns.quantities, 1)) < share
    full = (present * random.uniform(1, 2, (*present.shape[:2], len(columns.decay)))).astype(np.float32)
    updates = CountUpdates(5.0, KEYS[:count], full.reshape(count, -1), withdrawn=True)
    pieces = [wire.decode(wire.encode(each), CountUpdates) for _, each in split_counts(updates, config, most)]
    assert {(each.time, each.withdrawn) for each in pieces} == {(5.0, True)}
    assert all(each.keys.nbytes + each.amounts.nbytes + each.present.nbytes <= most for each in pieces)
    assert sum(len(each.amounts) for each in pieces) == present.sum()
    order = np.concatenate([each.keys for each in pieces]).argsort()
    found = np.concatenate([full_amounts(each, columns.quantities) for each in pieces])
    np.testing.assert_array_equal(found[order], full)

    whole, pieced = (LiveCounts(replace(config, sketch_bytes=1 << 18)) for _ in range(2))
    whole.apply(replace(updates, withdrawn=False))
    for each in pieces:
        pieced.apply(replace(each, withdrawn=False))
    np.testing.assert_array_equal(whole.estimate(KEYS, 5.0), pieced.estimate(KEYS, 5.0))


def test_a_withdrawn_label_is_taken_back():
    counts = LiveCounts(ROOMY)
    counts.apply(CountUpdates(0.0, KEYS[1:2], amounts(seen=3, positive=2, negative=1)))
    counts.apply(CountUpdates(0.0, KEYS[1:2], amounts(positive=1), withdrawn=True))
    found = counts.lookup(int(KEYS[1]), 0.0)
    assert (found["seen"], found["classes"]) == (3, {"0": 1, "1": 1})


def test_where_silence_is_negative_the_events_with_no_click_are_the_negatives():
    counts = LiveCounts(replace(ROOMY, unlabelled="negative"))
    counts.apply(CountUpdates(0.0, KEYS[1:2], amounts(seen=12, positive=3)))
    assert counts.lookup(int(KEYS[1]), 0.0)["classes"] == {"0": 9, "1": 3}


@pytest.mark.parametrize("start", [2.0**24, 2.0**32])
def test_a_counter_keeps_counting(start):
    counts = LiveCounts(ROOMY)
    for amount in (start, 1, 1):
        counts.apply(CountUpdates(0.0, KEYS[1:2], amounts(seen=amount)))
    assert counts.lookup(int(KEYS[1]), 0.0)["seen"] == start + 2


@given(st.lists(st.integers(0, 2**64 - 1)), st.integers(1, 7))
def test_an_id_always_goes_to_one_partition_in_its_order(ids, partitions):
    places = np.arange(2 * len(ids))
    parts = route(Labels(np.array(ids * 2, np.uint64), places, places, places), partitions)
    assert sorted(place for part in parts for place in part.times) == places.tolist()
    assert all((np.diff(part.times) > 0).all() for part in parts)
    assert sum(len(set(part.ids.tolist())) for part in parts) == len(set(ids))
