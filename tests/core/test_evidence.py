import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from oddsmith_core.data import evidence
from oddsmith_core.kernels.ragged import Ragged

words = st.lists(st.integers(0, 2**64 - 1), max_size=5)


def ragged(rows):
    values = np.array([word for row in rows for word in row], np.uint64)
    return Ragged.from_lengths(np.array([len(row) for row in rows], np.int64), values)


def lists(rows):
    return [rows.row(i).tolist() for i in range(len(rows))]


@given(rows=st.lists(st.tuples(words, words, st.floats(0, 1, width=32))), stale=st.booleans())
def test_what_is_packed_can_be_taken_out_again(rows, stale):
    keys, signals, probabilities = ([row[part] for row in rows] for part in range(3))
    headers = np.zeros(len(rows), evidence.HEADER)
    headers["probability"], headers["model"], headers["choice"] = probabilities, np.arange(len(rows)), 3
    packed = evidence.pack(headers, ragged(keys), None if stale else ragged(signals))

    assert lists(evidence.keys_of(packed)) == keys
    assert lists(evidence.count_features_of(packed)) == ([[]] * len(rows) if stale else signals)
    assert evidence.headers_of(packed).tolist() == headers.tolist()
    assert [column.tolist() for column in evidence.served(packed)] == [probabilities, list(range(len(rows)))]
    assert [evidence.probability_of(packed.row(i)) for i in range(len(rows))] == probabilities
