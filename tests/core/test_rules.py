import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from oddsmith_core.coded import Coded, compacted
from oddsmith_core.columns import EVERY_EVENT
from oddsmith_core.design import Design
from oddsmith_core.keys import SIZE, VALUE, VALUE_BITS, WORD
from oddsmith_core.ragged import Ragged
from oddsmith_core.rules import Rule, Rules
from oddsmith_core.table import ABSENT, KeyTable

A, B, C = 5 << 2 | VALUE, (5 + 1024) << 2 | VALUE, 9 << 2 | SIZE
RULES = [Rule(A, 0, B, 0), Rule(C, 2), Rule(B, 0, C, 1)]
EVENTS = st.lists(
    st.dictionaries(st.sampled_from([A, B, C]), st.sets(st.integers(0, 9), max_size=10)), min_size=1
)


def ragged(events):
    rows = [[group << VALUE_BITS | value for group, values in e.items() for value in values] for e in events]
    return Ragged.from_lengths(
        np.array(list(map(len, rows))), np.array([k for row in rows for k in row], np.uint64)
    )


def made_by(rule, event):
    lefts = {value >> rule.first_shift for value in event.get(rule.first, ())}
    rights = {value >> rule.second_shift for value in event.get(rule.second, ())} if rule.second > 0 else {0}
    return {(rule, left, right) for left in lefts for right in rights}


@given(EVENTS)
def test_two_events_share_a_made_key_just_when_they_share_its_parts(events):
    keys, values = Rules(RULES).expand(ragged(events))
    own = [set(ragged([event]).values.tolist()) | {EVERY_EVENT} for event in events]
    made = [set(keys.row(i).tolist()) - each for i, each in enumerate(own)]
    expected = [set().union(*[made_by(rule, event) for rule in RULES]) for event in events]
    assert keys.lengths.tolist() == [len(a) + len(b) for a, b in zip(own, expected, strict=True)]
    assert [len(a & b) for a in made for b in made] == [len(a & b) for a in expected for b in expected]
    if len(values):
        groups = [len(set((keys.row(i) >> VALUE_BITS).tolist())) for i in range(len(keys))]
        np.testing.assert_allclose(np.add.reduceat(values**2, keys.starts[:-1]), groups, rtol=1e-5)


@given(EVENTS, EVENTS, st.integers(1, 40))
def test_the_fields_and_the_matrix_hold_the_commonest_features_of_each_row(first, second, room):
    design = Design([ragged(first), ragged(second)], Rules(()), room)
    rows = [{EVERY_EVENT, *ragged([event]).values.tolist()} for event in first + second]
    having = {key: [i for i, row in enumerate(rows) if key in row] for key in set().union(*rows)}
    columns = np.split(design.matrix.rows, design.matrix.starts[1:-1])
    for codes, features in zip(
        design.fields.codes, np.split(design.fields.features, design.fields.starts[1:-1]), strict=True
    ):
        for code, feature in enumerate(features, 1):
            columns[feature] = np.append(columns[feature], np.flatnonzero(codes == code))
    assert [column.tolist() for column in columns] == [having.pop(key) for key in design.keys.tolist()]
    assert design.keys[0] == EVERY_EVENT and len(design.keys) <= room
    assert max(map(len, having.values()), default=0) <= min(map(len, columns))


@given(EVENTS, st.data())
def test_coded_rows_read_and_cross_as_plain_ones_do(events, data):
    plain = ragged(events)
    rows = np.array(data.draw(st.lists(st.integers(0, len(events) - 1), min_size=1)))
    plain, coded = plain[rows], Coded.of(plain)[rows]
    assert (coded.starts.tolist(), coded.values.tolist()) == (plain.starts.tolist(), plain.values.tolist())
    (whole, _), (made, _) = Rules(RULES).expand(plain), Rules(RULES).made_of(coded)
    for row in range(len(rows)):
        assert sorted(whole.row(row).tolist()) == sorted([*made.row(row).tolist(), *plain.row(row).tolist()])


def test_keys_are_coded_only_where_that_saves_memory():
    starts = np.arange(101)
    assert isinstance(compacted(Ragged(starts, np.arange(100, dtype=np.uint64) // 2)), Coded)
    assert not isinstance(compacted(Ragged(starts, np.arange(100, dtype=np.uint64))), Coded)


def test_a_field_with_more_values_than_codes_leaves_the_rest_to_the_matrix():
    count = 70_000
    keys = Ragged(np.arange(count + 1), np.arange(count, dtype=np.uint64) + np.uint64(A << VALUE_BITS))
    design = Design([keys, keys], Rules(()), 2 * count)
    coded = np.flatnonzero(design.fields.codes[1])
    assert len(design.matrix.rows) and sorted([*coded, *design.matrix.rows]) == list(range(2 * count))


def test_there_are_codes_for_no_more_fields_than_there_are():
    count = 70_000
    keys = Ragged(np.array([0, count]), np.arange(1, count + 1, dtype=np.uint64) << np.uint64(VALUE_BITS + 2))
    fields = Design([keys, keys], Rules(()), 2 * count).fields
    assert len(fields.codes) == len(fields.starts) - 1 < count


def test_a_feature_is_admitted_once_it_has_been_seen_twice():
    words = 7 << 2 | WORD
    design = Design([ragged([{words: [1, 2], A: [1, 2]}, {words: [2, 3], A: [1]}])], Rules(()), 100)
    assert set(design.keys[1:].tolist()) == {words << VALUE_BITS | 2, A << VALUE_BITS | 1}


@given(st.lists(st.lists(st.integers(0, 50) | st.integers(0, 2**64 - 1))))
def test_a_table_numbers_keys_as_a_dict_would(batches):
    table, numbers = KeyTable(1), {}
    for keys in batches:
        array = np.array(keys, np.uint64)
        assert table.find(array).tolist() == [numbers.get(key, ABSENT) for key in keys]
        assert table.add(array).tolist() == [numbers.setdefault(key, len(numbers)) for key in keys]
    assert table.keys.tolist() == list(numbers)
