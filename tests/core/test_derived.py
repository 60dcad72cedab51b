"""Derived features, against the standard library where it knows the answer."""

import ipaddress
import json
from datetime import UTC, datetime

import numpy as np
import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st

from oddsmith_core.data.config import Schema
from oddsmith_core.data.feature_keys import SIZE, VALUE, VALUE_BITS, field_group
from oddsmith_core.features import limits
from oddsmith_core.features.derived.fields import has_only_sizes, source_field
from oddsmith_core.features.packed import Header, pack
from oddsmith_core.features.reader import Reader
from oddsmith_core.kernels.bytes import PADDING
from oddsmith_core.kernels.ragged import Ragged
from tests.core.records import READER, batch, encoded, keys, texts

REQUEST = {
    "page": "https://www.news.example/sport/tennis",
    "ip": "10.1.2.3",
    "seen": "2026-01-31T13:05:00Z",
    "ua": "Mozilla/5.0 (Linux; Android 14) Chrome/120",
    "tags": "a|b",
    "emb": [0.5, -1],
    "data": [{"id": "dmp", "segment": [{"id": "s1"}]}],
    "metric": [{"type": "view", "value": 0.9}],
}


def derived(value, reader=READER):
    """What is derived from `value` in the field `x`: the texts by field, without the `x`."""
    found = {}
    for name, text in reader.describe(encoded({"x": value})).values():
        if source_field(name) != name:
            found.setdefault(name[1:], []).append(text)
    return {name: texts[0] if len(texts) == 1 else set(texts) for name, texts in found.items()}


@given(st.integers(1_000_000_000, 2_199_999_999))
def test_each_spelling_of_a_time_gives_its_hour_and_weekday(seconds):
    time = datetime.fromtimestamp(seconds, UTC)
    spellings = [seconds, seconds + 0.25, str(seconds), seconds * 1000, f"{seconds:.9E}", time.isoformat()]
    for spelling in (*spellings, f"{time:%Y/%m/%d %H:%M}"):
        assert derived(spelling) == {":hour": str(time.hour), ":weekday": f"{time:%a}"}


@given(st.dates())
def test_a_date_gives_its_weekday(date):
    assert derived(date.isoformat()) == {":weekday": f"{date:%a}"}


@given(st.ip_addresses() | st.sampled_from(["::1", "fe80::", "1::2:3:4:5:6:7"]).map(ipaddress.ip_address))
def test_an_address_gives_its_networks(address):
    address = getattr(address, "ipv4_mapped", None) or address
    sizes = (8, 16, 24) if address.version == 4 else (32, 48, 64)
    expected = {f":net{size}": str(ipaddress.ip_network((address, size), strict=False)) for size in sizes}
    others = [f"::ffff:{address}", f"{address}:443"] if address.version == 4 else [address.exploded.upper()]
    for spelling in (str(address), *others):
        assert derived(spelling) == expected


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (
            "https://u:p@A.WWW.Shop.co.uk:8080/cars/used/12345/red?a=b/c#d",
            {":host": "a.www.shop.co.uk", ":subdomain": "www.shop.co.uk", ":domain": "shop.co.uk"}
            | {":tld": "uk", ":section": "cars", ":path": {"used", "red"}},
        ),
        (
            "www.a.example",
            {":host": "www.a.example", ":domain": "a.example", ":tld": "example", ":section": "/"},
        ),
        ("a.io/2026", {":host": "a.io", ":domain": "a.io", ":tld": "io", ":section": "2026"}),
        ("http://10.0.0.1/", {":host": "10.0.0.1", ":section": "/"}),
        ("/cart/pay", {":section": "cart", ":path": "pay"}),
        ("ann@Mail.example", {":host": "mail.example", ":domain": "mail.example", ":tld": "example"}),
        ("Mozilla/5.0 (iPhone; iOS 17) Safari (x)", {":platform": "iPhone; iOS 17", ":system": "iPhone"}),
        ("Science Fiction | Drama||", {":items": {"Science Fiction", "Drama"}}),
        ("3,17,25", {":items": {"3", "17", "25"}}),
        ("a,b;c", {":items": {"a,b", "c"}}),
        ('["a", "b"]', {":items": {"a", "b"}}),
        ("[0.5, 2]", {":items": {"0.5", "2"}, ":0": "0.5", ":1": "2"}),
        ([1.5, None, -2], {":0": "1.5", ":2": "-2"}),
        ([3, 0, 3], {":0": "3", ":1": "0", ":2": "3"}),
    ],
)
def test_the_parts_of_a_value(value, expected):
    assert derived(value) == expected


@pytest.mark.parametrize(
    "value",
    [
        *("news.example", "text/html", "1/2", "a, b and c", "1,200,000.50", "$1,200", "a|b\nc", "[a,b]"),
        *("120.0.6099.1", "1.2.3", "1.2.3.4.5", "12:30:45", "aa:bb:cc:dd:ee:ff", "1::2::3", "std::vector"),
        *(
            "2026-13-01",
            "2026-01-01 is the day",
            "0123456789",
            5551234567,
            999_999_999,
            "see http://a.example",
        ),
        *([2, 3, 5], [90210, 10001], [1.5], ["1.5", "2"], [1.5, "a"]),
    ],
)
def test_nothing_is_derived_from_what_only_looks_alike(value):
    assert derived(value) == {}


def test_a_segment_stays_with_its_provider_whatever_the_order():
    def data(*pairs):
        return [{"segment": [{"id": segment}], "id": provider} for provider, segment in pairs]

    assert derived(data(("a", "s1"), ("b", "s2"))) == {".segment.id:paired": {"a s1", "b s2"}}
    assert keys({"x": data(("a", "s1"), ("b", "s2"))}) == keys({"x": data(("b", "s2"), ("a", "s1"))})
    assert keys({"x": data(("a", "s1"), ("b", "s2"))}) != keys({"x": data(("a", "s2"), ("b", "s1"))})


def test_the_objects_of_a_list():
    metrics = [{"value": 0.9, "type": "view"}, {"type": "click", "value": 2}]
    assert derived([{"id": "1", "floor": 2, "metric": metrics}]) == {
        ".metric.value:for_view": "0.9",
        ".metric.value:for_click": "2",
    }
    cart = [{"price": 5.3, "size": 40.0, "brand": "acme"}, {"brand": "zeta", "price": -0.3}]
    assert derived(cart) == {".price:paired": {"acme ~2^2", "zeta -~2^-2"}, ".size:paired": "acme 40"}


def test_a_derived_field_is_as_a_plain_one_of_its_name_and_leaves_its_source_alone():
    reader = Reader(Schema())
    found, described = keys(REQUEST, reader=reader), reader.describe(encoded(REQUEST))
    assert set(described) == found
    assert reader.names == {key >> VALUE_BITS: name for key, (name, _) in described.items()}
    for key, (name, text) in described.items():
        assert key in keys({name: text}) or source_field(name) == name
        assert has_only_sizes(name) == (field_group(name, VALUE) not in reader.names)
    assert {field_group("emb:1", SIZE), field_group("page:host", VALUE)} <= set(reader.names)
    assert texts(REQUEST, "tags") == {"a|b"}


def test_ignoring_a_derived_field_or_its_source():
    def names(*ignored):
        return {name for name, _ in Reader(Schema(ignored=ignored)).describe(encoded(REQUEST)).values()}

    some = {"page:host", "emb:0", "metric.value:for_view"}
    assert names() - names(*some) == some
    assert names() - names("ip") == {"ip", "ip:net8", "ip:net16", "ip:net24"}
    assert "data.segment.id:paired" not in names("data.id")


def test_json_inside_a_string_is_read_as_json():
    nested = keys({"x": REQUEST})
    assert nested < keys({"x": json.dumps(REQUEST, indent=1)})
    assert keys({"x.y": REQUEST}) < keys({"x": json.dumps({"y": json.dumps(REQUEST)})})
    assert {name for name, _ in READER.describe(encoded({"x": '{"a": 1, "b'})).values()} == {"x"}


@pytest.mark.parametrize("ignored", [(), ("p",)])
def test_roles_reach_into_a_string_which_is_then_no_feature(ignored):
    reader = Reader(Schema(id_field="p.id", label_field="p.y", passed=("p.site",), ignored=ignored))
    records = batch({"p": json.dumps({"id": "é", "y": 1, "site": "a"})}, {"p": '{"y": 1, "site": "cut'})
    events, _ = reader.events(records)
    assert orjson.loads(events.heads.to_bytes()[0] + b"}") == {"id": "é", "p.site": "a"}
    assert events.labels.tolist() == [1, -1]
    assert set(events.features.values.tolist()) == (set() if ignored else keys({"p.site": "a"}))
    assert reader.labels(records, None, np.zeros(2))[0].ids.tolist() == [events.ids[0]]


def test_a_table_derives_as_its_json_does():
    cells = [value if isinstance(value, str) else json.dumps(value) for value in REQUEST.values()]
    row = pack(Ragged.from_bytes([*map(str.encode, cells), bytes(PADDING)]), [True] * len(cells))
    reader = Reader(Schema())
    reader.header = Header(list(REQUEST))
    assert reader.describe(row.values.tobytes()) == READER.describe(
        encoded(dict(zip(REQUEST, cells, strict=True)))
    )


def test_past_the_limits_nothing_more_is_derived_and_the_event_is_read():
    assert len(derived([0.5] * 2000)) == limits.POSITIONS
    for length, count in ((limits.SOURCE_NAME_BYTES, 2), (limits.SOURCE_NAME_BYTES + 1, 1)):
        assert len(keys({"a": {"n" * (length - 2): "2026-01-01"}})) == count
    many = {f"f{i}": f"https://h{i}.example/a" for i in range(limits.VALUES)}
    assert limits.VALUES < len(keys(many)) <= limits.VALUES + limits.DERIVED
