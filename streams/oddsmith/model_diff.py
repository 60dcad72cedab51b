"""Why scores moved between two models, on the newest events of a file or of the service's topic."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from aiokafka import TopicPartition

from oddsmith.backtest.slices import name_of
from oddsmith.errors import UserError
from oddsmith.exported import ExportedModel
from oddsmith.files import Source
from oddsmith.kafka.connection import connect
from oddsmith.kafka.log import Log
from oddsmith.kafka.topics import partition_counts
from oddsmith.service.avro import records as avro
from oddsmith.service.avro.registry import Registry
from oddsmith.settings import Settings
from oddsmith_core.data.logits import logit
from oddsmith_core.features.reader import Reader
from oddsmith_core.judging.changes import changes
from oddsmith_core.kernels.ragged import Ragged

_EVENTS, _BYTES = 5000, 16 << 20
_VALUES = 20
_LEAST_CHANGE = 0.005
"""In log-odds. Less would be printed as 0."""


def newest_in_file(source: Source) -> Ragged:
    kept = Ragged.blank(0, np.uint8)
    for rows in source:
        kept = _newest(Ragged.concatenate([kept, rows.events]), 1)
    return kept


async def newest_in_topic(settings: Settings, topic: str) -> Ragged:
    async with connect(settings) as admin:
        partitions = (await partition_counts(admin)).get(topic, 0)
    registry = Registry(settings.schema_registry) if settings.schema_registry else None
    parts = [Ragged.blank(0, np.uint8)]
    for partition in range(partitions):
        parts.append(parts[0])
        async with Log(settings, TopicPartition(topic, partition)) as log:
            end = await log.end_offset(stable=True)
            async for records in log.read(
                max(await log.start_offset(), end - _EVENTS // partitions - 1), end
            ):
                if registry:
                    records = avro.decode(records, await avro.decoders_for(registry, records))
                parts[-1] = _newest(Ragged.concatenate([parts[-1], avro.readable(records)]), partitions)
    return Ragged.concatenate(parts)


def _newest(records: Ragged, shares: int) -> Ragged:
    """One of so many equal shares of what is compared."""
    fitting = int(records.starts.searchsorted(records.starts[-1] - _BYTES // shares))
    return records[max(0, fitting, len(records) - math.ceil(_EVENTS / shares)) :]


def diff(first: ExportedModel, second: ExportedModel, records: Ragged, reader: Reader) -> dict[str, Any]:
    """Ready for JSON."""
    if first.classes != second.classes:
        listed = " and ".join(", ".join(model.classes) for model in (first, second))
        raise UserError(f"The two models have different classes: {listed}. Compare two of one service.")
    events, _ = reader.events(records)
    if not len(events):
        raise UserError(
            "There is no readable event to compare the models on. Give a FILE of events, or for Avro "
            "records --schema-registry."
        )

    def shift(features: Ragged) -> np.ndarray:
        before, after = (
            logit(model.probabilities(replace(events, features=features))) for model in (first, second)
        )
        return (after - before).reshape(len(features), -1)

    found, classes = changes(shift, events.features, reader.names), first.classes
    before, after = (
        np.atleast_1d(model.probabilities(events).mean(axis=0)).tolist() for model in (first, second)
    )
    return {
        "models": [first.number, second.number],
        "events": len(events),
        "level": [
            {"class": name, "before": a, "after": b}
            for name, a, b in zip(classes[-len(before) :], before, after, strict=True)
        ],
        "fields": [
            {"field": field, "change": each} for field, each in found.fields.items() if each >= _LEAST_CHANGE
        ],
        "values": [
            {
                **name_of(each.key, reader.describe(records.row(events.indices[each.example]).tobytes())),
                "class": classes[-len(before) :][each.output],
                "share": each.share,
                "change": each.change,
            }
            for each in found.values[:_VALUES]
            if abs(each.change) >= _LEAST_CHANGE
        ],
    }
