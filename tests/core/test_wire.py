import math
import struct
from dataclasses import dataclass, field
from typing import Any

import mmh3
import numpy as np
import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

from oddsmith_core import wire
from oddsmith_core.batches import CountUpdates, Labels, Observations, Sightings, Watermark
from oddsmith_core.kernels.ragged import Ragged


@dataclass(frozen=True)
class Everything:
    array: np.ndarray
    number: float = 0.0
    pair: tuple[int, str] = (0, "")
    names: dict[int, str] = field(default_factory=dict)
    figures: dict[str, Any] = field(default_factory=dict)
    watermarks: list[Watermark] | None = None
    raw: bytes = b""


def observations(starts=(0, 2, 2, 5), ids=3):
    evidence = Ragged(np.array(starts), np.arange(5, dtype=np.uint64))
    columns = np.arange(3.0), np.zeros(3, np.int16), np.zeros(3, bool)
    sightings = Sightings(np.arange(ids, dtype=np.uint64), *columns, evidence)
    return Observations(sightings, None, (Watermark("events", 0, 1, -math.inf),))


def split(data):
    (length,) = struct.unpack_from("<Q", data, 16)
    return orjson.loads(data[24 : 24 + length]), data[24 + length + -(24 + length) % 16 :]


def sealed(outline, body):
    """A record with a sound checksum, whatever it holds."""
    text = orjson.dumps(outline)
    rest = struct.pack("<Q", len(text)) + text + bytes(-(24 + len(text)) % 16) + body
    return b"ODSM" + struct.pack("<I", wire.VERSION) + mmh3.hash_bytes(rest)[:8] + rest


numbers = npst.integer_dtypes(endianness="<") | npst.floating_dtypes(endianness="<") | npst.boolean_dtypes()


@given(
    npst.arrays(numbers, npst.array_shapes(min_dims=0, min_side=0)),
    st.floats(),
    st.tuples(st.integers(-(2**63), 2**64 - 1), st.text()),
    st.dictionaries(st.integers(0, 99), st.text()),
    st.binary(),
)
def test_values_come_back_as_they_went(array, number, pair, names, raw):
    figures = {"loss": math.inf, "bins": [1, 2.5, None], "why": {"a": True}}
    sent = Everything(array.T, number, pair, names, figures, [Watermark("labels", 1, 2, 3.0)], raw)
    got = wire.decode(wire.encode(sent), Everything)
    np.testing.assert_array_equal(got.array, sent.array, strict=True)
    assert got.array.flags.writeable and got.array.flags.aligned and got.array.flags.c_contiguous
    assert repr(list(vars(got).values())[1:]) == repr(list(vars(sent).values())[1:])


@given(st.integers(1, 100_000), st.sampled_from([300, 9000, 60_000]), st.booleans())
def test_repetitive_arrays_come_back_bit_for_bit_and_never_take_more_room(distinct, rows, writable):
    random = np.random.default_rng(distinct)
    amounts = random.choice(random.integers(0, 2**64, distinct, np.uint64), (rows, 2)).view(np.float32)
    amounts.flags.writeable = writable
    data = wire.encode(CountUpdates(0.0, np.zeros(0, np.uint64), amounts))
    got = wire.decode(data, CountUpdates).amounts
    assert (got.shape, got.dtype, got.tobytes()) == (amounts.shape, amounts.dtype, amounts.tobytes())
    assert got.flags.writeable and got.flags.c_contiguous
    assert len(data) < 400 + amounts.nbytes / (2 if distinct < rows / 4 else 1)


@pytest.mark.parametrize("distinct", [65_534, 65_535, 65_536])
def test_an_array_that_fills_the_dictionary_comes_back(distinct):
    words = np.append(np.zeros(100_000, np.uint64), np.arange(1, distinct + 1, dtype=np.uint64))
    data = wire.encode(CountUpdates(0.0, np.zeros(0, np.uint64), words))
    np.testing.assert_array_equal(wire.decode(data, CountUpdates).amounts, words)


def test_an_index_past_the_dictionary_is_refused():
    outline, body = split(
        wire.encode(CountUpdates(0.0, np.zeros(0, np.uint64), np.ones((999, 4), np.float32)))
    )
    with pytest.raises(wire.WireError, match="out of bounds"):
        wire.decode(sealed(outline, body[:16] + b"\2" + body[17:]), CountUpdates)


def test_numpy_scalars_come_back_as_plain_ones():
    mark = wire.decode(wire.encode(Watermark("events", np.int32(1), 2, np.float32(0.5))), Watermark)
    assert (type(mark.partition), type(mark.time), mark.time) == (int, float, 0.5)


def test_a_field_that_an_older_record_lacks_takes_its_default():
    outline, body = split(wire.encode(observations()))
    del outline[1]["marks"]
    assert wire.decode(sealed(outline, body), Observations).watermarks == ()


def test_a_field_of_a_later_release_is_refused_however_deep_it_lies():
    outline, body = split(wire.encode(observations()))
    outline[1]["marks"][1][0]["colour"] = "red"
    with pytest.raises(wire.WireError, match="Watermark has a field 'colour' of a later release"):
        wire.decode(sealed(outline, body), Observations)


def test_every_flipped_byte_and_every_cut_is_refused():
    data = wire.encode(observations())
    for i in range(len(data)):
        for damaged in (data[:i], data[:i] + bytes([data[i] ^ 1 << i % 8]) + data[i + 1 :]):
            with pytest.raises(wire.WireError):
                wire.decode(damaged, Observations)


@pytest.mark.parametrize(
    ("data", "cls", "message"),
    [
        (b'{"id": "a81", "site": "news.example"}', Observations, "oddsmith did not write it"),
        (b"ODSM\x09" + wire.encode(observations())[5:], Observations, "format 9"),
        (wire.encode(observations()), Labels, "it holds Observations"),
        (wire.encode(observations(starts=(0, 9, 2, 5))), Observations, "rows do not fit"),
        (wire.encode(observations(starts=(0, 2, 2, 6))), Observations, "rows do not fit"),
        (wire.encode(observations(starts=(-1, 2, 2, 5))), Observations, "rows do not fit"),
        (wire.encode(observations(ids=4)), Observations, "columns differ in length"),
        (wire.encode(Watermark("clicks", 0, 1, 0.0)), Watermark, "'clicks' - at .*feed"),
    ],
    ids=range(8),
)
def test_an_unreadable_record_says_why(data, cls, message):
    with pytest.raises(wire.WireError, match=message):
        wire.decode(data, cls)


@pytest.mark.parametrize(("shift", "writable"), [(0, True), (1, True), (8, True), (0, False)])
def test_arrays_are_read_in_place_only_from_writable_and_aligned_memory(shift, writable):
    data = wire.encode(Everything(np.arange(9.0)))
    memory = np.zeros(len(data) + 32, np.uint8)
    place = memory[-memory.ctypes.data % 16 + shift :][: len(data)]
    place[:] = np.frombuffer(data, np.uint8)
    array = wire.decode(place.data if writable else place.data.toreadonly(), Everything).array
    assert array.tolist() == list(range(9)) and array.flags.writeable and array.flags.aligned
    assert np.shares_memory(array, memory) == (writable and not shift)


@pytest.mark.parametrize(
    ("shape", "offset"), [([3], 0), ([2], 16), ([-1], 0), ([-2, -1], 0), ([2], 2**63 - 16), ([2**61, 4], 0)]
)
def test_an_array_outside_its_record_is_refused(shape, offset):
    record = sealed(["Everything", {"array": ["array", ["<f8", shape, offset]]}], bytes(16))
    with pytest.raises(wire.WireError):
        wire.decode(record, Everything)


def test_an_array_of_objects_is_never_written():
    with pytest.raises(TypeError, match="object"):
        wire.encode(Everything(np.array([print])))


def places(node):
    keys = node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ()
    for key in keys:
        yield node, key
        yield from places(node[key])


words = st.sampled_from(["array", "list", "float", "|O", "<i8", "|u1", "starts", "ids"])
junk = st.recursive(
    st.none() | st.integers(-20, 200) | st.integers(-(2**63), 2**63) | st.floats(-1e30, 1e30) | words,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=2),
    max_leaves=4,
)


@settings(max_examples=400)
@given(st.data(), junk)
def test_a_mangled_outline_is_refused_or_gives_rows_within_bounds(data, replacement):
    outline, body = split(wire.encode(observations()))
    spots = list(places(outline))
    node, key = spots[data.draw(st.integers(0, len(spots) - 1))]
    node[key] = replacement
    try:
        sightings = wire.decode(sealed(outline, body), Observations).sightings
    except wire.WireError:
        return
    if sightings is not None:
        rows = sightings.evidence
        assert len(rows) == len(sightings.ids) == len(sightings.times)
        assert rows.lengths.min() >= 0 and rows.lengths.sum() == len(rows.values)
