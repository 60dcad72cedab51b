"""Tables made as the product makes them: from JSON, through the reader and the sample."""

import numpy as np
import orjson

from oddsmith_core.batches import NO_LABEL
from oddsmith_core.data.config import Schema
from oddsmith_core.features.reader import Reader
from oddsmith_core.importance import Sample
from oddsmith_core.kernels.ragged import Ragged


def rows_of(columns):
    cells = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in cells]


def table_of(columns, labels=None, rows=20_000):
    reader, sample = Reader(Schema()), Sample(rows)
    records = Ragged.from_bytes([orjson.dumps(row) for row in rows_of(columns)])
    labels = np.full(len(records), NO_LABEL) if labels is None else labels
    sample.add(reader.events(records)[0].features, labels.astype(np.int16), records)
    return sample.table(reader.names)


def named(numbers, prefix="v"):
    return np.char.add(prefix, numbers.astype(str))


def noise(random, count):
    """A field of each kind, unrelated to anything."""
    words = named(random.zipf(1.5, (count, 5)) % 300)
    return {
        "coin": named(random.integers(0, 2, count)),
        "rare": named(random.random(count) < 0.01),
        "many": named(random.integers(0, count // 10, count)),
        "number": random.normal(size=count),
        "gappy": np.where(random.random(count) < 0.6, np.nan, random.poisson(20, count)),
        "text": np.array([" ".join(row) for row in words]),
    }


def pairs_in(network):
    return {frozenset((edge.source, edge.target)) for edge in network.edges}


def causes_in(network):
    return {edge.source for edge in network.edges if edge.target == "label"}


def advised(network, kind):
    return {field for advice in network.advice if advice.kind == kind for field in advice.fields}
