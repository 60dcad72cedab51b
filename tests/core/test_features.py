"""What a JSON value becomes."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from oddsmith_core.data.config import Schema
from oddsmith_core.data.feature_keys import (
    SIZE,
    SIZE_ZERO,
    STEP_BITS,
    VALUE,
    WORD,
    field_group,
    magnitude_of,
)
from oddsmith_core.features import limits
from oddsmith_core.features.reader import Reader
from oddsmith_core.features.words import OPENING_WORDS
from tests.core.records import READER, batch, encoded, keys, kind, texts


def word(text):
    return {key for key, (_, each) in READER.describe(encoded({"t": f"{text} x"})).items() if each == text}


def size(number):
    (key,) = keys({"x": number}, SIZE)
    return (key % (1 << STEP_BITS)) - SIZE_ZERO


@pytest.mark.parametrize(
    "spellings",
    [
        ["3", "3.0", '"3"', '"3.00"', "3e0", "30e-1", '"0.3e1"'],
        ["0", "-0.0", '"0"', "0e5"],
        ["1200", "1.2e3", '"1200.0"', '"12e+2"'],
        ["0.00001", "1e-05", '"1e-05"'],
        ["true", '"true"'],
        ["1234567890123456789", '"1234567890123456789"'],
    ],
)
def test_spellings_of_one_value_give_the_same_features(spellings):
    assert len({frozenset(keys(b'{"x":%b}' % each.encode())) for each in spellings}) == 1


def test_ids_stay_whole_categories():
    ids = [1234567890123456789, 1234567890123456788, str(2**64 + 1), str(2**65 + 1), "9" * 400, "9" * 401]
    ids += ["3e591234", "68e10000", "680e9999", "12345e12", "123450e11", "00000000", "02134", "002134"]
    found = [keys({"x": each}) for each in ids]
    assert [[kind(key) for key in each] for each in found] == [[VALUE]] * len(ids)
    assert len(set().union(*found, keys({"x": 2134}, VALUE), keys({"x": 0}, VALUE))) == len(ids) + 2


@given(st.lists(st.floats(-1e14, 1e14) | st.integers(-1000, 1000), min_size=2, max_size=2))
def test_sizes_keep_the_order_and_values_stay_apart(pair):
    low, high = sorted(pair)
    assert size(low) <= size(high)
    assert (keys({"x": low}, VALUE) == keys({"x": high}, VALUE)) == (low == high)


@given(st.floats(1e-4, 1e14), st.sampled_from([1, -1]))
def test_a_sizes_digits_tell_numbers_a_millionth_apart(number, sign):
    (near,), (far,) = (keys({"x": sign * each}, SIZE) for each in (number, number * 1.000001))
    assert sign * magnitude_of(np.uint64(near)) < sign * magnitude_of(np.uint64(far))


def test_a_size_moves_four_steps_a_doubling():
    assert [size(number) - size(1) for number in (0.5, 1.1, 1.25, 1.5, 2, 1024)] == [-4, 0, 1, 2, 4, 40]
    assert (size(0), size(1e-300), size(-8)) == (0, 1, -size(8))
    assert size(1e300) < SIZE_ZERO + 2**12


def test_the_field_and_the_value_do_not_run_together():
    assert not keys({"a": "b=c"}) & keys({"a=b": "c"})
    assert not keys({"a": "x y"}) & keys({"b": "x y"})


def test_objects_are_dotted_fields_and_lists_are_several_values():
    assert keys({"slot": {"w": 320}}) == keys({"slot.w": 320})
    assert keys({"tags": ["uk", ["sport"], "uk"]}) == keys({"tags": "sport"}) | keys({"tags": "uk"})
    assert keys({"a": [{"b": 1}, "x", {"b": 2}]}) == keys({"a.b": [1, 2], "a": "x"})


def test_null_empty_and_missing_are_the_same():
    assert keys({"a": None, "b": "", "c": [], "d": {}, "e": [None]}) == set()


def test_text_with_spaces_is_also_words():
    assert keys({"t": "news.example"}, WORD) == set()
    assert {"Win", "cash", "now"} <= texts({"t": "Win cash, now"}, "t", WORD)
    assert len(keys({"t": "Win cash, now"}, VALUE)) == 1


@pytest.mark.parametrize("disguise", ["FREE", "\uff26\uff52\uff45\uff45", "fr\u200bee", "\U0001d41free"])
def test_a_word_is_known_in_disguise(disguise):
    assert keys({"t": f"{disguise} gift"}, WORD) & word("free")


@pytest.mark.parametrize(
    ("one", "alike", "unlike"),
    [
        ("call 08001234567", "ring 09067654321", "ring 090 7654321"),
        ("costs 150p", "only 250p", "only p250"),
        ("WIN it", "GET one", "Get one"),
        ("yes!! a", "no!!! b", "no ! b"),
        ("watches a", "watched b", "wattles b"),
        ("a new york", "new, york b", "york new b"),
    ],
    ids=["digits", "price", "capitals", "marks", "stem", "pair"],
)
def test_texts_share_features_beyond_their_words(one, alike, unlike):
    known = keys({"t": one}, WORD)
    assert len(known & keys({"t": alike}, WORD)) == len(known & keys({"t": unlike}, WORD)) + 1


def test_only_the_opening_of_a_text_gives_pairs():
    found = texts({"t": "first pair " + "filler " * OPENING_WORDS + "late couple"}, "t", WORD)
    assert {"first pair", "late", "couple"} <= found
    assert "late couple" not in found


def test_case_is_folded_beyond_ascii():
    assert keys({"t": "ПРИВЕТ ΦΩΣ"}, WORD) & word("привет")


def test_scripts_without_spaces_give_pairs_of_characters():
    assert {"免费", "费发", "发票", "abc"} <= texts({"t": "免费发票abc"}, "t", WORD)
    assert keys({"t": "今日は無料です"}, WORD) & word("無料")


def test_endless_text_is_cut_short_and_later_fields_still_count():
    text = " ".join(f"w{i}" for i in range(20_000))
    found = keys({f"t{i}": text for i in range(6)} | {"last": 5})
    assert limits.TEXT_FEATURES < len(found) <= limits.FEATURES
    assert keys({"last": 5}) <= found


def test_a_batch_with_more_keys_than_bytes_suggest_is_read_whole():
    event = {"t": " ".join("abcdefghijklmnopqrstuvwxyz" * 100)}
    features = READER.events(batch(*[event] * 300))[0].features
    assert {frozenset(features.row(i).tolist()) for i in range(300)} == {frozenset(keys(event))}


def test_roles_and_ignored_fields_are_never_features():
    reader = Reader(Schema(weight_field="w", ignored=("user", "slot.h")))
    event = {"id": 1, "time": 2, "label": 1, "label_time": 3, "audit": True, "w": 2, "a": {"id": 5}}
    event |= {"reporter": "ann", "ID": 1, "Label": 1}
    event |= {"user": {"name": "x", "all": list(range(2 * limits.VALUES))}, "slot": {"h": 1, "w": 2}}
    assert keys(event, reader=reader) == keys({"a.id": 5, "slot.w": 2})


def test_names_follow_groups_and_level_off():
    reader = Reader(Schema())
    reader.events(batch({"slot": {"w": 320}}))
    assert reader.names == {field_group("slot.w", VALUE): "slot.w", field_group("slot.w", SIZE): "slot.w"}
    for turn in range(3):
        events, _ = reader.events(batch(*({f"f{turn}_{i}_{j}": "x" for j in range(50)} for i in range(60))))
        assert set(events.features.lengths) == {50}
    assert len(reader.names) == limits.NAMES
    assert reader.names[field_group("slot.w", SIZE)] == "slot.w"
