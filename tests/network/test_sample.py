from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from oddsmith_core.features.pairs import Pairs
from oddsmith_core.importance import Sample, learn
from oddsmith_core.importance.table import COMMONEST
from oddsmith_core.kernels.ragged import Ragged
from tests.core.windows import group, keys_for
from tests.network.tables import table_of

COUNT = 3000
KEYS = Ragged(np.arange(COUNT + 1), np.arange(COUNT, dtype=np.uint64) % 7)
LABELS = (np.arange(COUNT) % 100 == 0).astype(np.int16)


def sampled(cuts=(), **limits):
    sample = Sample(**limits)
    for start, end in pairwise([0, *sorted(cuts), COUNT]):
        sample.add(KEYS[start:end], LABELS[start:end])
    return sample.table({})


@given(st.lists(st.integers(0, COUNT), max_size=20))
def test_the_sample_does_not_depend_on_the_batches(cuts):
    whole, cut = sampled(rows=100), sampled(cuts, rows=100)
    assert cut.fields[0].codes.tolist() == whole.fields[0].codes.tolist()
    assert cut.typical.tolist() == whole.typical.tolist()


def test_a_rare_class_keeps_all_its_rows_and_weights_restore_the_shares():
    table = sampled(rows=100)
    positive = table.label.codes == COMMONEST + 1
    assert (len(table.typical), positive.sum()) == (100, 30)
    assert table.weights[positive].sum() / table.weights.sum() == pytest.approx(0.01)


def test_bytes_bound_the_sample():
    assert len(sampled(size_bytes=8 * 50).typical) == 50


def test_a_counted_pair_is_no_field():
    names, sample = {group(name): name for name in ("user", "ad")}, Sample()
    keys = Pairs((tuple(names),)).added_to(keys_for(user=range(9), ad=range(9)))
    sample.add(keys, np.zeros(9, np.int16))
    assert [column.name for column in sample.table(names).fields] == ["user", "ad"]


def test_long_names_that_begin_alike_stay_apart():
    table = table_of({"x" * 300 + end: np.arange(60) % 3 for end in "ab"})
    assert len({field.name for field in table.fields}) == 2


VALUES = (
    st.none() | st.booleans() | st.integers(-3, 3) | st.floats() | st.sampled_from(["a", "b c", "1e5", ""])
)
CELLS = VALUES | st.lists(VALUES, max_size=3) | st.fixed_dictionaries({"inner": VALUES})


@settings(max_examples=30)
@given(st.lists(st.lists(CELLS, min_size=1, max_size=4), min_size=1, max_size=3), st.integers(-1, 2))
def test_any_json_gives_a_sound_network(choices, last_class):
    random = np.random.default_rng(0)
    columns = {
        f"f{place}": np.fromiter(cells, object)[random.integers(0, len(cells), 60)]
        for place, cells in enumerate(choices)
    }
    network = learn(table_of(columns, random.integers(-1, last_class + 1, 60)))
    names = {node.name for node in network.nodes}
    assert all(0 <= node.accuracy <= 1 + 1e-9 for node in network.nodes)
    assert all({edge.source, edge.target} <= names for edge in network.edges)
    assert all(0 < edge.uncertainty < edge.importance <= 1 for edge in network.edges)
