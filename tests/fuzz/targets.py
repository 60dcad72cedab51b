"""Each target makes one input from a `random.Random`, has it read, and checks what must always hold."""

import json
import logging
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import mmh3
import numpy as np
import orjson
import pytest
from aiokafka.errors import KafkaError
from aiokafka.record.default_records import DefaultRecordBatchBuilder
from aiokafka.record.util import calc_crc32c

from oddsmith.errors import UserError
from oddsmith.files import open_rows
from oddsmith.kafka.packing import RecordRows, pack_rows
from oddsmith.kafka.records import Batches
from oddsmith.settings import Settings
from oddsmith_core import wire
from oddsmith_core.data.config import Schema
from oddsmith_core.features import marks
from oddsmith_core.features.json_walker import MARK_COLUMNS
from oddsmith_core.features.packed import Header, pack
from oddsmith_core.features.reader import Reader
from oddsmith_core.kernels.bytes import PADDING
from oddsmith_core.kernels.ragged import Ragged
from oddsmith_core.library.hashing import hashes
from tests.fuzz import samples
from tests.fuzz.mutation import mutated

SCHEMAS = [
    Schema(),
    Schema(id_field="p.id", label_field="p.p.y", weight_field="w", passed=("p", "value", "p.m")),
    Schema(ignored=("p", "value:items", "name.y"), passed=("p.y", "name")),
]


def assert_bounds_are_checked():
    """Each of these would read out of bounds: by numba's indexing, by `copy_run` and by `byte`."""
    rows, nothing = Ragged(np.array([0, 99]), np.zeros(9, np.uint8)), np.zeros(1, np.uint8)
    with pytest.raises(IndexError, match="index is out of bounds"):
        rows[np.array([1])]
    with pytest.raises(IndexError, match="intrinsic"):
        rows[np.array([0])]
    with pytest.raises(IndexError, match="intrinsic"):
        marks.numbers(nothing, np.arange(MARK_COLUMNS)[None])


def _text(chance):
    return mutated(chance, samples.VALUES, 3).decode(errors="ignore")


def _value(chance, depth):
    match chance.randrange(6 if depth else 3):
        case 0:
            return chance.choice([None, True, 0, 1, 0.5, -3e20, 1767225600, 2**64])
        case 1 | 2:
            return _text(chance)
        case 3:
            return [_value(chance, depth - 1) for _ in range(chance.randrange(4))]
        case 4:
            return json.dumps(_object(chance, depth - 1))
    return _object(chance, depth - 1)


def _object(chance, depth):
    return {chance.choice(samples.NAMES): _value(chance, depth) for _ in range(chance.randrange(6))}


def _check_events(reader, records, chance):
    """A record's features are the same alone, and each can be described. Its head is JSON."""
    keys = Ragged.from_bytes([mutated(chance, samples.VALUES, 1) for _ in records])
    events, _ = reader.events(Ragged.from_bytes(records), keys)
    for head in events.heads.to_bytes():
        orjson.loads(head + b"}")
    for row in chance.sample(range(len(events)), min(len(events), 2)):
        record, features = records[events.indices[row]], events.features.row(row).tolist()
        assert reader.events(Ragged.from_bytes([record]))[0].features.values.tolist() == features
        assert set(reader.describe(record)) == set(features)
    return events


def json_records(chance):
    seeds = [json.dumps(_object(chance, 3), ensure_ascii=chance.random() < 0.5).encode() for _ in range(4)]
    records = [mutated(chance, seeds, 2) for _ in range(chance.choice([1, 30]))]
    if chance.random() < 0.01:  # Enough of one value to fill the tables of cells.
        item = {"type": "view", "value": _value(chance, 1)}
        records.append(
            json.dumps({"p": [chance.choice([item, item["value"]])] * chance.randrange(10_000)}).encode()
        )
    reader = Reader(chance.choice(SCHEMAS))
    for index in _check_events(reader, records, chance).indices.tolist():
        assert isinstance(json.loads(records[index].decode(), parse_int=str), dict)
    reader.labels(Ragged.from_bytes(records), None, np.zeros(len(records)))


def packed_rows(chance):
    names, count = chance.sample(samples.NAMES, chance.randint(1, 8)), chance.choice([1, 10])
    cells = [_text(chance).encode() for _ in range(len(names) * count)]
    rows = pack(Ragged.from_bytes([*cells, bytes(PADDING)]), [True] * len(names))
    reader = Reader(chance.choice(SCHEMAS))
    reader.header = header = Header(names)
    _check_events(reader, rows.to_bytes(), chance)
    expected = Reader(reader.schema).events(header.to_json(rows))[0]
    assert wire.encode(reader.events(rows)[0]) == wire.encode(expected)


def mail(chance):
    messages = [mutated(chance, samples.MAILS, 8) for _ in range(chance.choice([1, 4]))]
    _check_events(Reader(Schema(format="rfc822")), messages, chance)


def files(chance):
    """A file is read, or refused with a message."""
    logging.disable(logging.WARNING)
    settings, is_mail = Settings(label_field=chance.choice(["label", "p.y"])), chance.random() < 0.1
    with TemporaryDirectory() as folder, suppress(UserError):
        path = Path(folder, "input")
        path.write_bytes(mutated(chance, samples.MAILBOXES if is_mail else samples.FILES, 3))
        with open_rows(
            None if is_mail else path, settings, spam=path if is_mail else None, packed=True
        ) as source:
            reader = Reader(Schema(label_field=settings.label_field))
            reader.header = source.header
            for rows in source:
                reader.events(rows.events)


def record_batches(chance):
    """The checksum is made anew after the damage, so that the kernels see it."""
    builder = DefaultRecordBatchBuilder(2, chance.choice([0, 0, 0, 1, 2, 3, 4]), False, -1, -1, -1, 1 << 30)
    for offset in range(chance.randint(1, 5)):
        key, value = (chance.choice([None, b"", *samples.VALUES]) for _ in range(2))
        builder.append(offset, 1000 + offset, key, value, [("header", b"text")])
    sound = bytes(builder.build())
    checked = mutated(chance, [sound[21:]])
    length, checksum = (9 + len(checked)).to_bytes(4), calc_crc32c(checked).to_bytes(4)
    with suppress(KafkaError):
        batches = Batches(sound[:8] + length + sound[12:17] + checksum + checked, 0)
        while not batches.exhausted:
            records = batches.unpack_next().records
            assert len(records.keys) == len(records.values) == len(records)
            rows = RecordRows(records.keys, records.keyless, records.values)
            assert sum(each.count for each in pack_rows(rows, 100, [("header", b"text")])) == len(records)


def sketch_keys(chance):
    keys = [_text(chance) for _ in range(chance.randrange(5))]
    assert hashes(keys, 1).tolist() == [mmh3.hash64(key.encode(), 1, signed=False)[0] for key in keys]


TARGETS = {
    each.__name__: each for each in (json_records, packed_rows, mail, files, record_batches, sketch_keys)
}
