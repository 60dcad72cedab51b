import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from oddsmith_core.data.feature_keys import EVERY_EVENT, SIZE, VALUE, VALUE_BITS
from oddsmith_core.features.crosses import Cross, Crosses
from oddsmith_core.features.expansion import Expansion
from oddsmith_core.features.splines import Splines
from oddsmith_core.kernels.hash_table import ABSENT, KeyTable
from oddsmith_core.kernels.ragged import Ragged
from oddsmith_core.maxent.design_matrix import Design

A, B, C = 5 << 2 | VALUE, (5 + 1024) << 2 | VALUE, 9 << 2 | SIZE
CROSSES = [Cross(A, 0, B, 0), Cross(C, 2), Cross(B, 0, C, 1)]
EVENTS = st.lists(
    st.dictionaries(st.sampled_from([A, B, C]), st.sets(st.integers(0, 9), max_size=10)), min_size=1
)


def ragged(events):
    rows = [[group << VALUE_BITS | value for group, values in e.items() for value in values] for e in events]
    return Ragged.from_lengths(
        np.array(list(map(len, rows))), np.array([k for row in rows for k in row], np.uint64)
    )


def made_by(cross, event):
    lefts = {value >> cross.first_shift for value in event.get(cross.first, ())}
    rights = (
        {value >> cross.second_shift for value in event.get(cross.second, ())} if cross.second > 0 else {0}
    )
    return {(cross, left, right) for left in lefts for right in rights}


@given(EVENTS)
def test_two_events_share_a_made_key_just_when_they_share_its_parts(events):
    keys, values = Crosses(CROSSES).expand(ragged(events))
    own = [set(ragged([event]).values.tolist()) | {EVERY_EVENT} for event in events]
    made = [set(keys.row(i).tolist()) - each for i, each in enumerate(own)]
    expected = [set().union(*[made_by(cross, event) for cross in CROSSES]) for event in events]
    assert keys.lengths.tolist() == [len(a) + len(b) for a, b in zip(own, expected, strict=True)]
    assert [len(a & b) for a in made for b in made] == [len(a & b) for a in expected for b in expected]
    if len(values):
        groups = [len(set((keys.row(i) >> VALUE_BITS).tolist())) for i in range(len(keys))]
        np.testing.assert_allclose(np.add.reduceat(values**2, keys.starts[:-1]), groups, rtol=1e-5)


@given(EVENTS, st.integers(1, 3))
def test_the_fields_and_the_matrix_hold_the_admitted_features_of_each_row(events, least):
    parts = Expansion((), Splines(), 0).parts(ragged(events), np.zeros(len(events)))
    design = Design(parts, len(events), lambda _, counts: counts >= least)
    rows = [{EVERY_EVENT, *ragged([event]).values.tolist()} for event in events]
    having = {key: [i for i, row in enumerate(rows) if key in row] for key in set().union(*rows)}
    columns = np.split(design.matrix.rows, design.matrix.starts[1:-1])
    for codes, features in zip(
        design.fields.codes, np.split(design.fields.features, design.fields.starts[1:-1]), strict=True
    ):
        for code, feature in enumerate(features, 1):
            columns[feature] = np.append(columns[feature], np.flatnonzero(codes == code))
    assert [column.tolist() for column in columns] == [having.pop(key) for key in design.keys.tolist()]
    assert design.keys[0] == EVERY_EVENT
    assert max(map(len, having.values()), default=0) < least


@given(st.lists(st.lists(st.integers(0, 2**64 - 1), max_size=200), min_size=1, max_size=4))
def test_a_table_numbers_keys_as_they_first_come_and_a_copy_leaves_it_as_it_was(batches):
    table, numbers = KeyTable(1), {}
    for batch in batches:
        keys, before, known = np.array(batch, np.uint64), table, dict(numbers)
        table = table.plus(keys)
        assert table.find(keys).tolist() == [numbers.setdefault(key, len(numbers)) for key in batch]
        assert before.find(keys).tolist() == [known.get(key, ABSENT) for key in batch]
    assert table.keys.tolist() == list(numbers)
