"""Decoding a batch, and saying afterwards why a record of it was refused."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from oddsmith.kafka.records import Records
from oddsmith.service.avro.registry import Registry
from oddsmith.service.avro.schemas import Decode
from oddsmith_core.batches import Rejection
from oddsmith_core.kernels.ragged import Ragged

REJECTION_KIND = "bad_avro"
_HEADER_BYTES = 5


@dataclass(frozen=True)
class Decoded(Records):
    """`values` stay as they came, for dead letters."""

    json: Ragged
    """Where decoding failed, the value itself, which the reader refuses in turn."""
    failures: np.ndarray
    """Why it failed, or None."""


async def decoders_for(registry: Registry, records: Records) -> dict[bytes, Decode]:
    """By the headers that the records have."""
    values, starts = (
        records.values.values,
        records.values.starts[:-1][records.values.lengths >= _HEADER_BYTES],
    )
    ids = values[starts[values[starts] == 0, None] + np.arange(1, _HEADER_BYTES)].view(">u4")
    return {n.to_bytes(_HEADER_BYTES): await registry.decoder(n) for n in np.unique(ids).tolist()}


def decode(records: Records, decoders: dict[bytes, Decode]) -> Records:
    if not decoders:
        return records
    json, failures = _decode_all(records.values.to_bytes(), decoders)
    return Decoded(**vars(records), json=json, failures=failures)


def readable(records: Records) -> Ragged:
    """The values for the reader."""
    return records.json if isinstance(records, Decoded) else records.values


def explained(records: Records, rejections: Sequence[Rejection]) -> Sequence[Rejection]:
    """The reader's rejections, with the true cause where that was the decoding."""
    if not isinstance(records, Decoded):
        return rejections
    return [
        Rejection(each.index, REJECTION_KIND, cause) if (cause := records.failures[each.index]) else each
        for each in rejections
    ]


def _decode_all(values: list[bytes], decoders: dict[bytes, Decode]) -> tuple[Ragged, np.ndarray]:
    failures = np.full(len(values), None)
    for index, value in enumerate(values):
        if decoder := decoders.get(value[:_HEADER_BYTES]):
            try:
                values[index] = decoder(value[_HEADER_BYTES:])
            except ValueError as error:
                failures[index] = str(error)
    return Ragged.from_bytes(values), failures
