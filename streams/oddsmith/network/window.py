"""A sample of the service's training window, read from its log of examples. No worker has to be running.

The log is read twice, so that only the sample is ever held: once to learn which examples are still in the
window, and once for their features.
"""

from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import replace

import numpy as np
from aiokafka.errors import OffsetOutOfRangeError

from oddsmith.kafka.log import Log
from oddsmith.service.inspection import ServiceInspector
from oddsmith.service.layout import Layout
from oddsmith.settings import Settings
from oddsmith_core import wire
from oddsmith_core.batches import Examples
from oddsmith_core.data import evidence
from oddsmith_core.data.config import Config
from oddsmith_core.features.derived.fields import source_field
from oddsmith_core.features.roles import parent_fields
from oddsmith_core.importance import Sample, Table
from oddsmith_core.importance.ablation import Ranking, rank
from oddsmith_core.judging.selection import in_groups
from oddsmith_core.kernels.ragged import Ragged
from oddsmith_core.training.window import Window

_PLACE_BITS = 20
"""An example's serial number is its record's offset, and then its place in that record."""


async def study_window(
    service: ServiceInspector, settings: Settings, progress: Callable[[float], None]
) -> tuple[Table, Ranking | None]:
    """The sample, and which fields matter to the live model."""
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
            keys = in_groups(evidence.keys_of(examples.evidence), ignored, invert=True)
            sample.add(keys, examples.labels, sampling_weights=examples.sampling_weights)
            progress((1 + (offset - start) / (end - start)) / 2)
    live = service.catalog.live
    return sample.table(names, schema.label_field), rank(live.figures, names) if live else None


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
        rows = self._window.rows
        leaving, _ = self._window.leaving(np.ones(len(rows), np.bool_))
        return rows.keys.values[~leaving].astype(np.int64)


async def _read(log: Log, start: int, end: int) -> AsyncIterator[tuple[int, Examples]]:
    while start < end:
        try:
            async for records in log.read(start, end):
                for offset, value in records.items():
                    examples = wire.decode(value, Examples)
                    if not examples.waiting.any():
                        yield offset, examples
            return
        except OffsetOutOfRangeError:
            # The trainer has trimmed the log meanwhile, so those examples have left the window.
            start = max(await log.start_offset(), log.position + 1)


def _under(name: str, fields: Sequence[str]) -> bool:
    return not {name, source_field(name), *parent_fields(name)}.isdisjoint(fields)
