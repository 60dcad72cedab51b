"""Decoding a batch, and saying afterwards why a record of it was refused."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from oddsmith.kafka.log import Fetched
from oddsmith.kafka.records import Records
from oddsmith.service.avro.registry import Registry
from oddsmith.service.avro.schemas import Decode
from oddsmith_core.batches import Rejection
from oddsmith_core.ragged import Ragged

REJECTION_KIND = "bad_avro"
_HEADER_BYTES = 5


@dataclass(frozen=True)
class Decoded(Records):
    """`values` stay as they came, for dead letters."""

    json: Ragged
    """Where decoding failed, the value itself, which the reader refuses in turn."""
    failures: np.ndarray
    """Why it failed, or None."""


async def decode(registry: Registry, fetched: Fetched) -> Fetched:
    records = fetched.records
    values = records.values.to_bytes()
    headers = {value[:_HEADER_BYTES] for value in values if len(value) >= _HEADER_BYTES and not value[0]}
    if not headers:
        return fetched
    decoders = {header: await registry.decoder(int.from_bytes(header[1:])) for header in headers}
    json, failures = await asyncio.to_thread(_decode_all, values, decoders)
    return replace(fetched, records=Decoded(**vars(records), json=json, failures=failures))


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
