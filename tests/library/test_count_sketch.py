import pickle
from collections import Counter

import mmh3
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from oddsmith_core import CountSketch
from oddsmith_core.library.count_sketch import RULES
from oddsmith_core.library.hashing import hashes

KEYS = [f"key {rank}" for rank in np.random.default_rng(0).zipf(1.2, 50_000)]
COUNTS = Counter(KEYS)


def filled(keys=KEYS, size=1 << 14, update="minimum", amounts=1.0, **options):
    sketch = CountSketch(size, update, **options)
    sketch.add(keys, amounts)
    return sketch


def excess(sketch):
    return sketch.estimate(COUNTS) - list(COUNTS.values())


@given(st.lists(st.text(max_size=70)) | st.lists(st.text() | st.binary()), st.integers(0, 2**32 - 1))
def test_hashes_are_those_of_mmh3(keys, seed):
    spelled = [key if isinstance(key, bytes) else key.encode() for key in keys]
    assert hashes(keys, seed).tolist() == [mmh3.hash64(key, seed, signed=False)[0] for key in spelled]


def test_a_key_counts_the_same_however_it_is_given():
    sketch = filled([7, "7", b"7", np.int8(7), "\ud800", "a\0b", "", "x" * 100_000])
    for keys in np.array(["7"]), np.array([7]), iter([b"7"]), ("7",):
        sketch.add(keys)
    assert sketch.estimate(["7", "a\0b", "a", "", "x" * 100_000, "\ud800"]).tolist() == [8, 1, 0, 1, 1, 1]
    assert sketch.estimate([]).shape == (0,)


@pytest.mark.parametrize("update", RULES)
@given(st.lists(st.tuples(st.sampled_from("abcdefg"), st.integers(0, 40).map(lambda n: n / 4))))
def test_with_room_to_spare_every_rule_is_exact(update, additions):
    sketch, exact = CountSketch(1 << 16, update), dict.fromkeys("abcdefg", 0)
    for key, amount in additions:
        sketch.add([key], amount)
        exact[key] += amount
    assert sketch.estimate(exact).tolist() == list(exact.values())


@pytest.mark.parametrize("depth", [3, 4])
@pytest.mark.parametrize("update", RULES)
def test_crowded_cells_follow_the_rule(update, depth):
    keys = KEYS[:400]
    sketch = filled(keys, 64 * depth, update, 0.5, depth=depth)
    places = {key: filled([key], 64 * depth, amounts=0.5, depth=depth)._cells[..., 0] > 0 for key in keys}
    read = {"mean": np.mean, "median": np.median, "single": lambda own: own[0]}.get(update, np.min)
    cells = np.zeros((depth, sketch.width))
    for key in keys:
        own = cells[places[key]]
        raised = read(own) + 0.5
        cells[places[key]] = {"all": own + 0.5, "minimum": np.maximum(own, raised)}.get(update, raised)
    assert sketch.estimate(keys) == pytest.approx([read(cells[places[key]]) for key in keys])


@pytest.mark.parametrize("update", ["minimum", "all", "single"])
@pytest.mark.parametrize("confidence", [0.5, 0.95])
def test_estimates_are_never_low_and_keep_the_bound(update, confidence):
    sketch = filled(update=update)
    assert excess(sketch).min() >= 0 < excess(sketch).max()
    assert (excess(sketch) <= sketch.error_bound(confidence)).mean() >= confidence


def test_the_bound_is_markovs_for_each_row():
    assert filled(size=12_000).error_bound(1 - np.exp(-3)) == pytest.approx(np.e * len(KEYS) / 1000)
    assert filled(update="mean").error_bound() == filled(update="median").error_bound() == np.inf


def test_minimum_errs_less_than_all_for_every_key():
    least, every = excess(filled()), excess(filled(update="all"))
    assert (least <= every).all()
    assert least.mean() < 0.7 * every.mean()


def test_small_counts_err_as_in_a_sketch_of_twice_the_size():
    large = filled([], 2 * 12_000)
    large.total = 2.0**31  # from here on, a cell holds one count
    large.add(KEYS)
    np.testing.assert_array_equal(excess(filled(size=12_000)), excess(large))


@given(st.lists(st.tuples(st.integers(0, 30), st.sampled_from([0, 1, 16_384, 32_767, 2**30]), st.booleans())))
def test_counts_that_outgrow_half_a_cell_are_never_low_nor_above_those_of_whole_cells(additions):
    parts, whole, exact = (CountSketch(96), CountSketch(96)), CountSketch(96, "all"), np.zeros(31)
    for key, amount, side in additions[:40]:
        if whole.total + amount < 2**32:
            parts[side].add([key], amount)
            whole.add([key], amount)
            exact[key] += amount
    parts[0].merge(parts[1])
    found = parts[0].estimate(range(31))
    assert ((exact <= found) & (found <= whole.estimate(range(31)))).all()


def test_a_sketch_saved_with_whole_cells_means_the_same_and_merges_with_a_new_one():
    saved = (
        b"ODSM\x01\0\0\0\xcf\x17\xb5\x8am\x04\xd2sa\0\0\0\0\0\0\0"
        b'["SavedSketch",{"update":"minimum","seed":0,"total":70008.0,"cells":["array",["<u4",[3,4,1],0]]}]'
    ) + bytes(7)
    saved += np.array([0, 3, 0, 70005, 0, 70005, 3, 0, 0, 0, 3, 70005], "<u4").tobytes()
    old, new = CountSketch.from_bytes(saved), filled(["a", "a"], 48)
    assert old.estimate(["a", "b", "c", "d"]).tolist() == [3, 70005, 70005, 0]
    old.merge(new)
    new.merge(CountSketch.from_bytes(saved))
    assert old.to_bytes() == new.to_bytes()
    assert old.estimate(["a", "b"]).tolist() == [5, 70005]


def test_a_mapping_gives_its_own_amounts_unless_others_are_given():
    sketch = CountSketch()
    sketch.add(Counter(z=5, y=1))
    sketch.add({"z": 7}, 2)
    assert sketch.estimate(["z", "y"]).tolist() == [7, 1]


def test_amounts_stay_with_their_keys_in_a_long_list():
    amounts = np.arange(10_000)
    assert (filled(range(10_000), 1 << 24, amounts=amounts).estimate(range(10_000)) == amounts).all()


@pytest.mark.parametrize("update", RULES)
@pytest.mark.parametrize("power", [15, 24, 31, 32, 40])
def test_a_counter_goes_on_past(power, update):
    sketch = filled(["a", "b"], update=update, amounts=[2**power - 3, 1])
    for _ in range(5):
        sketch.add(["a"])
    assert sketch.estimate(["a", "b"]).tolist() == [2**power + 2, 1]


def test_wider_cells_take_no_more_memory_and_lose_no_count():
    sketch = filled()
    before, size, width = sketch.estimate(COUNTS), sketch.size_bytes, sketch.width
    sketch.add(["other"], 0.5)
    assert (sketch.size_bytes, sketch.width) == (size, width // 2)
    assert size <= 1 << 14
    assert (sketch.estimate(COUNTS) >= before).all()


def test_merged_halves_equal_the_whole_under_all():
    sketch = filled(KEYS[::2], update="all")
    sketch.merge(filled(KEYS[1::2], update="all"))
    assert sketch.to_bytes() == filled(update="all").to_bytes()


@pytest.mark.parametrize(("own", "other"), [(1, 1), (1, 1.5), (1.5, 1), (80_000, 80_000)])
def test_a_merge_is_never_low_and_leaves_the_other_alone(own, other):
    sketch, second = filled(amounts=own), filled(amounts=other)
    before = second.to_bytes()
    sketch.merge(second)
    gaps = sketch.estimate(COUNTS) - np.array(list(COUNTS.values())) * (own + other)
    assert gaps.min() >= 0
    assert (gaps <= sketch.error_bound()).mean() >= 0.95
    assert second.to_bytes() == before


def test_a_merge_counts_past_four_bytes():
    sketch = filled(["a"], amounts=2**31)
    sketch.merge(sketch)
    assert sketch.estimate(["a"]) == 2**32


@pytest.mark.parametrize("change", [{"seed": 1}, {"depth": 4}, {"size": 1 << 15}, {"update": "all"}])
def test_unlike_sketches_are_not_merged(change):
    with pytest.raises(ValueError, match=next(iter(change))):
        filled(["a"]).merge(filled(["a"], **change))


def test_decay_scales_old_counts_and_not_new_ones():
    sketch = filled(["a"] * 8)
    sketch.decay(0.125)
    sketch.add(["a"])
    assert sketch.estimate(["a"]) == sketch.total == 2


@pytest.mark.parametrize("update", RULES)
@pytest.mark.parametrize("amount", [1, 0.5])
def test_a_loaded_sketch_carries_on_as_the_saved_one(update, amount):
    sketch = filled(KEYS[:5000], update=update, amounts=amount, seed=9, depth=5)
    copies = [CountSketch.from_bytes(sketch.to_bytes()), pickle.loads(pickle.dumps(sketch))]
    for each in sketch, *copies:
        each.add(KEYS[5000:9000])
    assert [copy.to_bytes() for copy in copies] == [sketch.to_bytes()] * 2


def test_damaged_bytes_are_refused():
    with pytest.raises(ValueError, match="damaged"):
        CountSketch.from_bytes(filled().to_bytes()[:-20])


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda sketch: sketch.add("abc"), "brackets"),
        (lambda sketch: sketch.add([*KEYS, None]), "None"),
        (lambda sketch: sketch.add(["a"], -1), "from 0"),
        (lambda sketch: sketch.add(["a", "b"], [1, np.nan]), "finite"),
        (lambda sketch: sketch.add(["a", "b"], [1]), "one each"),
        (lambda sketch: sketch.decay(2), "0 to 1"),
        (lambda sketch: sketch.error_bound(95), "0.95"),
        (lambda _: CountSketch(update="max"), "minimum"),
        (lambda _: CountSketch(3), "size_bytes"),
        (lambda _: CountSketch(seed=-1), "seed"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(mistake, message):
    sketch = filled(["a"])
    with pytest.raises((TypeError, ValueError), match=message):
        mistake(sketch)
    assert sketch.to_bytes() == filled(["a"]).to_bytes()
