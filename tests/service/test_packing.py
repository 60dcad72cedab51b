"""Our record batches, against aiokafka's own."""

import contextlib

import numpy as np
import pytest
from aiokafka.errors import CorruptRecordException, KafkaError
from aiokafka.record.default_records import DefaultRecordBatch, DefaultRecordBatchBuilder
from aiokafka.record.util import calc_crc32c
from hypothesis import given
from hypothesis import strategies as st

from oddsmith.kafka.compression import CODECS, INFLATED_BYTES
from oddsmith.kafka.consumer import FETCH_BYTES
from oddsmith.kafka.packing import BATCH_OVERHEAD, RecordRows, pack_messages, pack_rows, runs, size_of
from oddsmith.kafka.records import Batches
from oddsmith_core.kernels.ragged import Ragged

texts = st.binary(max_size=70) | st.integers(0, 9000).map(bytes)
pairs = st.lists(st.tuples(st.none() | texts, texts), min_size=1, max_size=80)


def built(records, codec=0):
    builder = DefaultRecordBatchBuilder(2, codec, False, -1, -1, -1, 1 << 30)
    for offset, (key, value) in enumerate(records):
        builder.append(offset, 1000 + 7 * offset, key, value, [("header", b"text")])
    return builder.build()


def sealed(packed, transactional):
    data = packed.sealed(5, 2, 9, transactional)
    assert len(data) == packed.size
    return DefaultRecordBatch(data)


def unpack(data, start=0):
    batches, pieces = Batches(bytes(data), start), []
    while not (pieces and batches.exhausted):
        pieces.append(batches.unpack_next())
    return pieces


@given(pairs, st.sampled_from([*CODECS.values()]), st.sampled_from([[], [("service", b"ads")]]))
def test_aiokafka_reads_what_we_pack(records, codec, headers):
    keys, values = zip(*records, strict=True)
    keyless = np.array([key is None for key in keys])
    rows = RecordRows(Ragged.from_bytes([key or b"" for key in keys]), keyless, Ragged.from_bytes(values))
    (packed,) = pack_rows(rows, 1 << 30, headers)
    batch = sealed(packed.compressed(codec), transactional=True)
    assert batch.validate_crc()
    assert (batch.producer_id, batch.base_sequence, batch.is_transactional) == (5, 9, True)
    read = [(each.offset, each.key, each.value, each.headers) for each in batch]
    assert read == [(n, *r, headers) for n, r in enumerate(records)]
    assert packed.size <= BATCH_OVERHEAD + sum(size_of((*record, headers)) for record in records)


@given(
    st.lists(
        st.tuples(st.none() | texts, st.none() | texts, st.lists(st.tuples(st.just("why"), texts))),
        min_size=1,
    ),
    st.integers(1, 30_000),
)
def test_aiokafka_reads_our_messages_with_their_headers(messages, capacity):
    packs = list(pack_messages(messages, capacity))
    batches = [sealed(packed, transactional=False) for packed in packs]
    assert all(batch.validate_crc() and not batch.is_transactional for batch in batches)
    assert [(each.key, each.value, each.headers) for batch in batches for each in batch] == messages
    assert all(packed.size <= BATCH_OVERHEAD + capacity or packed.count == 1 for packed in packs)
    assert sum(packed.size - BATCH_OVERHEAD for packed in packs) <= sum(map(size_of, messages))


@given(pairs, st.integers(0, 4), st.integers(0, 5))
def test_we_read_what_aiokafka_packs(records, codec, start):
    ((found, position, _),) = unpack(built(records, codec), start)
    keys = [
        None if keyless else key for key, keyless in zip(found.keys.to_bytes(), found.keyless, strict=True)
    ]
    assert list(zip(keys, found.values.to_bytes(), strict=True)) == records[start:]
    assert found.timestamps.tolist() == [1000 + 7 * offset for offset in range(start, len(records))]
    assert position == max(start, len(records))


def test_one_piece_has_a_bounded_number_of_tiny_records():
    batch = bytes(built([(None, b"4")] * 1000))
    pieces = unpack(batch * (FETCH_BYTES // len(batch)))
    assert sum(len(each.records) for each in pieces) == FETCH_BYTES // len(batch) * 1000
    assert max(len(each.records) for each in pieces) < 40_000


@pytest.mark.parametrize("codec", ["gzip", "lz4", "zstd"])
def test_a_batch_that_inflates_too_far_is_refused_and_its_neighbours_are_read(codec):
    def batch(offset, value):
        (packed,) = pack_messages([(None, value, [])], 1 << 30)
        return offset.to_bytes(8) + packed.compressed(CODECS[codec]).sealed(0, 0, 0, False)[8:]

    before, refused, after = unpack(
        batch(0, b"a" * 99) + batch(1, bytes(INFLATED_BYTES)) + batch(2, b"b" * 99)
    )
    assert (before.records.values.to_bytes(), before.end) == ([b"a" * 99], 1)
    assert "offsets 1 to 1" in refused.refusal and refused.records.cost < 1 << 20
    assert (after.records.values.to_bytes(), after.end) == ([b"b" * 99], 3)


def test_the_position_after_a_refused_batch_passes_the_marker_of_its_transaction():
    (packed,) = pack_messages([(None, b"no zstd", [])], 1 << 30)
    damaged, marker = (packed._replace(codec=flags).sealed(0, 0, 0, True) for flags in (CODECS["zstd"], 32))
    (refused,) = unpack(damaged + (1).to_bytes(8) + marker[8:])
    assert refused.refusal and (refused.records.offsets.tolist(), refused.end) == ([0], 2)


def test_a_damaged_batch_is_refused():
    data = built([(b"key", b"value")])
    data[-3] ^= 1
    with pytest.raises(CorruptRecordException):
        unpack(data)


@given(pairs, st.lists(st.tuples(st.integers(57, 400), st.integers(0, 255)), min_size=1, max_size=4))
def test_a_malformed_batch_with_a_sound_checksum_is_refused_or_read_within_bounds(records, changes):
    data = built(records)
    for place, byte in changes:
        data[min(place, len(data) - 1)] = byte
    data[17:21] = calc_crc32c(bytes(data[21:])).to_bytes(4)
    with contextlib.suppress(KafkaError):
        found = unpack(data)[0].records
        assert len(found.keys.values) + len(found.values.values) <= len(data)


@given(st.lists(st.integers(1, 30), max_size=30), st.integers(1, 60))
def test_runs_cover_every_row_and_are_as_long_as_they_may_be(sizes, most):
    cuts = list(runs(np.array(sizes), most))
    assert [size for cut in cuts for size in sizes[cut]] == sizes
    assert all(sum(sizes[cut]) <= most or len(sizes[cut]) == 1 for cut in cuts)
    assert all(sum(sizes[cut.start : cut.stop + 1]) > most for cut in cuts[:-1])
