"""Our record batches, against aiokafka's own."""

import contextlib

import numpy as np
import pytest
from aiokafka.errors import CorruptRecordException, KafkaError
from aiokafka.record.default_records import DefaultRecordBatch, DefaultRecordBatchBuilder
from aiokafka.record.util import calc_crc32c
from hypothesis import given
from hypothesis import strategies as st

from oddsmith.kafka.log import FETCH_BYTES
from oddsmith.kafka.packing import BATCH_OVERHEAD, Rows, pack_messages, pack_rows, runs, size_of
from oddsmith.kafka.records import unpack
from oddsmith_core.ragged import Ragged

texts = st.binary(max_size=70) | st.integers(0, 9000).map(bytes)
pairs = st.lists(st.tuples(st.none() | texts, texts), min_size=1, max_size=80)


def built(records, codec=0):
    builder = DefaultRecordBatchBuilder(2, codec, False, -1, -1, -1, 1 << 30)
    for offset, (key, value) in enumerate(records):
        builder.append(offset, 1000 + 7 * offset, key, value, [("header", b"text")])
    return builder.build()


def sealed(packed, transactional):
    data = b"".join(packed.sealed(5, 2, 9, transactional).pieces)
    assert len(data) == packed.size
    return DefaultRecordBatch(data)


@given(pairs)
def test_aiokafka_reads_what_we_pack(records):
    keys, values = zip(*records, strict=True)
    keyless = np.array([key is None for key in keys])
    rows = Rows(Ragged.from_bytes([key or b"" for key in keys]), keyless, Ragged.from_bytes(values))
    (packed,) = pack_rows(rows, 1 << 30)
    batch = sealed(packed, transactional=True)
    assert batch.validate_crc()
    assert (batch.producer_id, batch.base_sequence, batch.is_transactional) == (5, 9, True)
    assert [(each.offset, each.key, each.value) for each in batch] == [(n, *r) for n, r in enumerate(records)]
    assert packed.size <= BATCH_OVERHEAD + rows.sizes.sum()


@given(
    st.lists(
        st.tuples(st.none() | texts, st.none() | texts, st.lists(st.tuples(st.just("why"), texts))),
        min_size=1,
    ),
    st.integers(1, 30_000),
)
def test_aiokafka_reads_our_messages_with_their_headers(messages, room):
    packs = list(pack_messages(messages, room))
    batches = [sealed(packed, transactional=False) for packed in packs]
    assert all(batch.validate_crc() and not batch.is_transactional for batch in batches)
    assert [(each.key, each.value, each.headers) for batch in batches for each in batch] == messages
    assert all(packed.size <= BATCH_OVERHEAD + room or packed.count == 1 for packed in packs)
    assert sum(packed.size - BATCH_OVERHEAD for packed in packs) <= sum(map(size_of, messages))


@given(pairs, st.integers(0, 4), st.integers(0, 5))
def test_we_read_what_aiokafka_packs(records, codec, start):
    found, position = unpack(bytes(built(records, codec)), start, (), 1 << 30)
    keys = [
        None if keyless else key for key, keyless in zip(found.keys.to_bytes(), found.keyless, strict=True)
    ]
    assert list(zip(keys, found.values.to_bytes(), strict=True)) == records[start:]
    assert found.timestamps.tolist() == [1000 + 7 * offset for offset in range(start, len(records))]
    assert position == max(start, len(records))


def test_one_fetch_gives_a_bounded_number_of_tiny_records():
    batch = bytes(built([(None, b"4")] * 1000))
    found, _ = unpack(batch * (FETCH_BYTES // len(batch)), 0, (), 2 * FETCH_BYTES)
    assert 10_000 < len(found) < 70_000


def test_a_damaged_batch_is_refused():
    data = built([(b"key", b"value")])
    data[-3] ^= 1
    with pytest.raises(CorruptRecordException):
        unpack(bytes(data), 0, (), 1 << 30)


@given(pairs, st.lists(st.tuples(st.integers(57, 400), st.integers(0, 255)), min_size=1, max_size=4))
def test_a_malformed_batch_with_a_sound_checksum_is_refused_or_read_within_bounds(records, changes):
    data = built(records)
    for place, byte in changes:
        data[min(place, len(data) - 1)] = byte
    data[17:21] = calc_crc32c(bytes(data[21:])).to_bytes(4)
    with contextlib.suppress(KafkaError):
        found, _ = unpack(bytes(data), 0, (), 1 << 30)
        assert len(found.keys.values) + len(found.values.values) <= len(data)


@given(st.lists(st.integers(1, 30), max_size=30), st.integers(1, 60))
def test_runs_cover_every_row_and_are_as_long_as_they_may_be(sizes, most):
    cuts = list(runs(np.array(sizes), most))
    assert [size for cut in cuts for size in sizes[cut]] == sizes
    assert all(sum(sizes[cut]) <= most or len(sizes[cut]) == 1 for cut in cuts)
    assert all(sum(sizes[cut.start : cut.stop + 1]) > most for cut in cuts[:-1])
