"""Our JSON walker and hash, against orjson and mmh3."""

import json
import random
import re

import mmh3
import numpy as np
import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st

from oddsmith_core.data.config import Schema
from oddsmith_core.data.feature_keys import VALUE_BITS, field_hash
from oddsmith_core.features import limits
from oddsmith_core.features.cells import END, FIELD, START
from oddsmith_core.features.json_scanner import Scanner
from oddsmith_core.features.reader import Reader
from tests.core.records import READER, batch, keys, refusal

scalars = (
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**63)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text()
)
values = st.recursive(
    scalars, lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(), inner, max_size=4)
)
objects = st.dictionaries(st.text(), values, max_size=6)


def leaves(value, name=None):
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from leaves(inner, key if name is None else f"{name}.{key}")
    elif isinstance(value, list):
        for item in value:
            yield from leaves(item, name)
    elif value not in (None, ""):
        yield name, value if isinstance(value, str) else json.dumps(value)


@given(objects, st.booleans(), st.sampled_from([None, 2, "\t\r"]))
def test_cells_are_the_leaves_under_their_dotted_names(event, escaped, indent):
    scan = Scanner([]).scan(batch(json.dumps(event, ensure_ascii=escaped, indent=indent).encode()))
    found = [
        (scan.field_name(row), c[FIELD] % 2**64, scan.text[c[START] : c[END]].tobytes().decode())
        for row, c in enumerate(scan.cells.table.tolist())
    ]
    expected = [(name, field_hash(name), text) for name, text in leaves(event)]
    assert found[: len(expected)] == expected


@pytest.mark.parametrize(("name", "hidden"), [("page", ["page:host"]), ("p" * 200, [])])
def test_a_derived_cell_that_gives_no_key_still_has_its_name(name, hidden):
    scan = Scanner([], hidden).scan(batch({"a": 1, "b": 2, name: "https://www.shop.example/cart"}))
    assert f"{name}:host" in map(scan.field_name, range(len(scan.cells.table)))
    assert field_hash(f"{name}:host") >> 40 not in scan.keys.values >> np.uint64(40)


@given(st.lists(objects, max_size=5))
def test_rows_are_distinct_grouped_described_and_independent_of_their_batch(events):
    features = READER.events(batch(*events))[0].features
    assert len(features) == len(events)
    for i, event in enumerate(events):
        row = features.row(i)
        groups = row >> np.uint64(VALUE_BITS)
        assert len(set(row.tolist())) == len(row)
        assert np.count_nonzero(np.diff(groups)) == max(len(set(groups.tolist())) - 1, 0)
        assert set(row.tolist()) == set(READER.describe(orjson.dumps(event)))


names = st.sampled_from(["", "a", "b", "a.b", "a_long_name_one", "a_long_name_two"])
alike = st.recursive(
    st.integers(0, 2), lambda inner: st.lists(inner, max_size=2) | st.dictionaries(names, inner)
)


@given(st.lists(st.dictionaries(names, alike), max_size=8), st.sampled_from([":", ": "]))
def test_a_name_that_comes_again_means_what_it_would_alone(events, colon):
    reader = Reader(Schema(ignored=("a.b",), passed=("b",)))
    records = [json.dumps(event, separators=(",", colon)).encode() for event in events * 2]
    together, _ = reader.events(batch(*records), offsets=np.zeros(len(records), np.int64))
    for i, record in enumerate(records):
        alone, _ = reader.events(batch(record))
        assert together.features.row(i).tolist() == alone.features.values.tolist()
        assert together.heads.row(i).tobytes() == alone.heads.values.tobytes()


@given(st.from_regex(r"-?(0|[1-9][0-9]{0,7})(\.[0-9]{1,6})?", fullmatch=True))
def test_a_short_number_has_the_keys_of_its_long_spelling(number):
    longer = number + ("" if "." in number else ".") + "0" * 9
    assert keys(b'{"a":%b}' % number.encode()) == keys(b'{"a":%b}' % longer.encode())


def test_a_position_may_name_its_partition():
    apart, _ = READER.events(batch({}), origin="in:3", offsets=np.array([70]))
    joint, _ = READER.events(batch({}, {}), origin="in", offsets=np.array([[1, 2], [3, 70]]))
    assert joint.heads.to_bytes() == [b'{"id":"in:1:2"', b'{"id":"in:3:70"']
    assert joint.ids[1] == apart.ids[0]


def test_damaged_records_are_accepted_exactly_when_orjson_accepts_them():
    seeds = [
        b'{"a":[1,-2.5e+3,0.0,{"b":null}],"c":{"d":true,"e":false,"f":[],"g":{}},"id":-0}',
        '{"é\\n":"日本 \\u00e9\\ud83d\\ude00\\/\\"😀 a long plain run","k":""}'.encode(),
        b' { "x" : [ [ ] , { } , 10 ] } ',
    ]
    pieces = [
        bytes([code]) for code in b'{}[],:"\\ \t\n\x00\x1f-+.eE019udtfn\x7f\x80\xbf\xc0\xe0\xed\xf4\xff'
    ]
    pieces += [b"", b"", b"\\ud800", b"\\udc00", b"\xed\xa0\x80", b"\xf4\x90\x80\x80", b"\xe0\x9f\xbf"]
    chance = random.Random(1)
    records = []
    for _ in range(100_000):
        record = chance.choice(seeds)
        for _ in range(chance.randint(1, 3)):
            at = chance.randrange(len(record) + 1)
            record = record[:at] + chance.choice(pieces) + record[at + chance.choice([0, 1, 1, 3, 99]) :]
        records.append(record)

    def acceptable(record):
        try:
            return isinstance(orjson.loads(re.sub(rb"\\u[dD][89a-fA-F]", rb"\\u00", record)), dict)
        except orjson.JSONDecodeError as error:
            # Valid JSON, which only a float cannot hold.
            return None if "infinity" in str(error) else False

    expected = [acceptable(record) for record in records]
    accepted = set(READER.events(batch(*records))[0].indices.tolist())
    assert expected.count(True) > 1000
    assert [r for i, r in enumerate(records) if expected[i] not in (None, i in accepted)] == []


def test_ids_are_hashed_as_mmh3_hashes_them_at_every_length():
    chance = random.Random(2)
    ids = ["".join(chance.choices('abé"日\n0', k=length)) for length in range(1, 80)]
    ids += ["x" * length for length in range(1, 50)]
    events, _ = READER.events(batch(*({"id": name} for name in ids)))
    assert events.ids.tolist() == [mmh3.hash64(name.encode(), signed=False)[0] for name in ids]


@pytest.mark.parametrize(
    "record", [b'{"a": "cut', b'{"a": "\xff"}', b"[]", b"4", b"\x00\x01\xfe", b"", b'{"a": nan}', b"{}{}"]
)
def test_what_is_no_json_object_is_refused(record):
    assert refusal(record) == "bad_json"


def test_half_of_a_surrogate_pair_is_a_replacement_character_also_where_it_is_passed_on():
    cut = rb'{"id":"\ud83d","t":"so good \ud83d","p":["\ude00\ud83d\ud83d\ude00"]}'
    assert keys(cut) == keys({"t": "so good \ufffd", "p": "\ufffd\ufffd😀"})
    events, _ = Reader(Schema(passed=("p",))).events(batch(cut))
    assert orjson.loads(events.heads.to_bytes()[0] + b"}") == {"id": "\ufffd", "p": ["\ufffd\ufffd😀"]}


def test_what_python_writes_for_a_missing_number_is_missing():
    record = b'{"id":1,"a":NaN,"b":[Infinity,-Infinity],"c":"x"}'
    assert keys(record) == keys({"c": "x"})
    assert Reader(Schema(passed=("a",))).events(batch(record))[0].heads.to_bytes() == [b'{"id":1,"a":null']


@pytest.mark.parametrize("value", [b"5e324", b"-1E+999", b"9" * 400, b'{"a":[2e308]}', b"[NaN]"])
def test_a_number_that_readers_of_the_scored_record_would_refuse_is_not_passed_on(value):
    reader = Reader(Schema(passed=("p",)))
    assert refusal(b'{"p":%b}' % value, reader) == refusal(b'{"id":%b}' % value, reader) == "bad_json"
    assert keys(b'{"p":1.7976931348623157e308,"q":%b}' % value, reader=reader)


def test_a_cut_record_does_not_borrow_from_the_next():
    events, rejections = READER.events(batch(b'{"a":tr', b"ue}", b'{"a":"x', b'"}', b'{"a":1', b"}"))
    assert (len(events), len(rejections)) == (0, 6)


def nested(depth):
    return b'{"a":' + b"[" * (depth - 1) + b"1" + b"]" * (depth - 1) + b"}"


@pytest.mark.parametrize(
    ("make", "limit", "kind"),
    [
        (nested, limits.DEPTH, "too_deep"),
        (lambda count: {"a": list(range(count))}, limits.VALUES, "too_large"),
        (lambda count: {"a": {"n" * (count - 2): 1}}, limits.NAME_BYTES, "too_large"),
        (lambda count: b'{"a":1' + b" " * (count - 7) + b"}", limits.RECORD_BYTES, "too_large"),
    ],
)
def test_each_limit_is_exact(make, limit, kind):
    assert keys(make(limit))
    assert refusal(make(limit + 1)) == kind
