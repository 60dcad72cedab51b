"""A sample of the service's training window, read from its log of examples. No worker has to be running.

The log is read twice, so that only the sample is ever held: once to learn which examples are still in the
window, and once for their features.
"""

from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import replace

import numpy as np
from aiokafka.errors import OffsetOutOfRangeError

from oddsmith.kafka.log import Log
from oddsmith.service.layout import Layout
from oddsmith.service.visiting import Visit
from oddsmith.settings import Settings
from oddsmith_core import evidence, wire
from oddsmith_core.batches import Examples
from oddsmith_core.config import Config
from oddsmith_core.keys import groups_of
from oddsmith_core.network import Sample, Table
from oddsmith_core.ragged import Ragged
from oddsmith_core.window import Window

_PLACE_BITS = 20
"""An example's serial number is its record's offset, and then its place in that record."""


async def table_of_window(service: Visit, settings: Settings, progress: Callable[[float], None]) -> Table:
    schema, sample = service.definition.schema, Sample()
    async with Log(settings, Layout.of(settings).examples) as log:
        start, end = await log.start_offset(), await log.end_offset(stable=True)
        await service.catalog.read()  # The names of all these examples' fields were committed before them.
        names = service.catalog.names
        ignored = [
            group for group, name in names.items() if _under(name, (*schema.ignored, *settings.ignore))
        ]

        members = _Members(service.definition.config)
        async for offset, examples in _read(log, start, end):
            members.add(examples, offset)
            progress((offset - start) / (end - start) / 2)
        serials = members.serials()
        start = int(serials[0] >> _PLACE_BITS) if len(serials) else end
        async for offset, examples in _read(log, start, end):
            low, high = serials.searchsorted([offset << _PLACE_BITS, offset + 1 << _PLACE_BITS])
            examples = examples[serials[low:high] - (offset << _PLACE_BITS)]
            keys = _without(evidence.keys_of(examples.evidence), ignored)
            sample.add(keys, examples.labels, boosts=examples.boosts)
            progress((1 + (offset - start) / (end - start)) / 2)
    return sample.table(names, schema.label_field)


class _Members:
    """The trainer's own window, given a serial number in place of each example's features."""

    def __init__(self, config: Config) -> None:
        self._window = Window(config)

    def add(self, examples: Examples, offset: int) -> None:
        places = np.arange(len(examples) + 1)
        serials = Ragged(places, (places[:-1] + (offset << _PLACE_BITS)).astype(np.uint64))
        stand_ins = evidence.pack(np.zeros(len(examples), evidence.HEADER), serials, None)
        self._window.add(replace(examples, evidence=stand_ins), offset)

    def serials(self) -> np.ndarray:
        """Rising."""
        parts = [chunk.keys.values.astype(np.int64) for chunk in self._window.chunks]
        return np.concatenate([np.zeros(0, np.int64), *parts])


async def _read(log: Log, start: int, end: int) -> AsyncIterator[tuple[int, Examples]]:
    while start < end:
        try:
            async for records in log.read(start, end):
                for offset, value in records.items():
                    yield offset, wire.decode(value, Examples)
            return
        except OffsetOutOfRangeError:
            # The trainer has trimmed the log meanwhile, so those examples have left the window.
            start = max(await log.start_offset(), log.position + 1)


def _under(name: str, fields: Sequence[str]) -> bool:
    return any(f"{name}.".startswith(f"{field}.") for field in fields)


def _without(keys: Ragged, groups: Sequence[int]) -> Ragged:
    if not groups:
        return keys
    kept = ~np.isin(groups_of(keys.values), groups)
    return Ragged(np.append(0, np.cumsum(kept))[keys.starts], keys.values[kept])
