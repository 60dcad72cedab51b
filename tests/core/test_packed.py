"""A table's packed rows, against their JSON."""

import json

from hypothesis import given
from hypothesis import strategies as st

from oddsmith_core import wire
from oddsmith_core.data.config import Schema
from oddsmith_core.features import limits
from oddsmith_core.features.packed import Header, pack
from oddsmith_core.features.reader import Reader
from oddsmith_core.kernels.bytes import PADDING
from oddsmith_core.kernels.ragged import Ragged

QUOTED = {"id": True, 'sité"': True, "w": False, "p": True, "hid": True, "n": False, "audit": True}
HEADER = Header(list(QUOTED))
texts = st.text() | st.text('1. "\\\n', min_size=120, max_size=135) | st.sampled_from(["7.0", "yes", "1e5"])
literals = st.sampled_from(["", "true", "false", "7.0", "-3", "1e+20", "0.25"])
tables = st.lists(
    st.tuples(*(texts if each else literals for each in QUOTED.values())), min_size=1, max_size=4
)


def packed(rows):
    cells = [cell.encode() for column in zip(*rows, strict=True) for cell in column]
    return pack(Ragged.from_bytes([*cells, bytes(PADDING)]), list(QUOTED.values()))


@given(tables)
def test_json_holds_the_trimmed_cells_that_are_not_empty(rows):
    for row, record in zip(rows, HEADER.to_json(packed(rows)).to_bytes(), strict=True):
        cells = {name: cell.strip(" ") for name, cell in zip(QUOTED, row, strict=True) if cell.strip(" ")}
        assert json.loads(record) == {name: c if QUOTED[name] else json.loads(c) for name, c in cells.items()}


@given(tables)
def test_packed_rows_are_read_as_their_json_is(rows):
    schema = Schema(weight_field="w", passed=("p", "n"), ignored=("hid",))
    of_rows, of_json, records = Reader(schema), Reader(schema), HEADER.to_json(packed(rows))
    of_rows.header = HEADER
    (events, rejections), (expected, refused) = of_rows.events(packed(rows)), of_json.events(records)
    assert wire.encode(events) == wire.encode(expected)
    assert (rejections, of_rows.names) == (refused, of_json.names)
    assert of_rows.describe(packed(rows).to_bytes()[0]) == of_json.describe(records.to_bytes()[0])


def test_rows_that_might_pass_a_limit_are_not_readable_packed():
    assert Header(["n" * limits.NAME_BYTES, *map(str, range(limits.VALUES - 1))]).readable
    assert not Header(["n" * (limits.NAME_BYTES + 1)]).readable
    assert not Header(list(map(str, range(limits.VALUES + 1)))).readable
