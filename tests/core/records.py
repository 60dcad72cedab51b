"""Small ways to read one record, for the tests of reading."""

import orjson

from oddsmith_core.data.config import Schema
from oddsmith_core.data.feature_keys import VALUE_BITS
from oddsmith_core.features.reader import Reader
from oddsmith_core.kernels.ragged import Ragged

READER = Reader(Schema())


def encoded(record):
    return record if isinstance(record, bytes) else orjson.dumps(record)


def batch(*records):
    return Ragged.from_bytes([encoded(record) for record in records])


def kind(key):
    return key >> VALUE_BITS & 3


def keys(record, only=None, reader=READER):
    events, rejections = reader.events(batch(record))
    assert rejections == []
    return {key for key in events.features.values.tolist() if only in (None, kind(key))}


def texts(record, field, only=None, reader=READER):
    found = reader.describe(encoded(record)).items()
    return {text for key, (name, text) in found if name == field and only in (None, kind(key))}


def refusal(record, reader=READER):
    """The kind of a record's rejection, having seen that its neighbours are still read."""
    events, rejections = reader.events(batch({"a": 1}, record, {"a": 1}))
    assert events.indices.tolist() == [0, 2]
    assert events.features.row(0).tolist() == events.features.row(1).tolist()
    (rejection,) = rejections
    assert rejection.index == 1
    return rejection.kind
