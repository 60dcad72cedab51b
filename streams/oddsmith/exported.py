"""A model with its counts, in one file that scores events with no broker.

from oddsmith.exported import load

model = load("model.oddsmith")  # written by `oddsmith models export`
model.score([{"site": "news.example", "price": 1.4}])
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import orjson

from oddsmith_core import wire
from oddsmith_core.config import Config, Schema
from oddsmith_core.counts import LiveCounts, ShardState
from oddsmith_core.model import Model
from oddsmith_core.predictor import Predictor
from oddsmith_core.ragged import Ragged
from oddsmith_core.reading import Reader
from oddsmith_core.scorer import Scorer

Event = Mapping[str, Any] | bytes
"""A JSON object, or the bytes of a record."""


@dataclass(frozen=True)
class Export:
    schema: Schema
    config: Config
    model: Model
    shards: list[ShardState]
    time: float
    """The counts stay as they were at this time, so an event's score never changes."""
    stale: bool = False
    """The service was not trusting its counts, so the first stage answers here too."""


class ExportedModel:
    """Scores as the service did at the moment of the export. It learns nothing. For one thread."""

    def __init__(self, export: Export) -> None:
        self.number, self.classes, self.time = export.model.number, export.config.classes, export.time
        counts = LiveCounts(export.config)
        for shard, state in enumerate(export.shards):
            counts.restore(shard, state)
        self._reader, self._stale = Reader(export.schema), export.stale
        self._scorer = Scorer(export.config, counts, self._reader)
        self._scorer.predictor = Predictor(export.model)

    def score(self, events: Iterable[Event]) -> list[dict[str, Any]]:
        """The scored record of each event. Raises `ValueError` if one is unreadable."""
        if isinstance(events, Mapping | bytes | str):
            raise TypeError("score takes a list of events: give [event] for one")
        values = Ragged.from_bytes([*map(_record, events)])
        if not len(values):
            return []
        read, rejections = self._reader.events(values)
        if refused := [each for each in rejections if each.kind != "bad_label"]:
            raise ValueError(f"Event {refused[0].index} cannot be scored: {refused[0].detail}")
        scored = self._scorer.score(read, self.time, self._stale)
        return [*map(orjson.loads, self._scorer.records(read, scored, values).to_bytes())]

    def explain(self, event: Event, count: int = 10) -> dict[str, Any]:
        """The scored record, with the `count` features that moved it most as its `reasons`."""
        return self._scorer.explain(_record(event), self.time, count, self._stale)


def load(path: str | PathLike[str]) -> ExportedModel:
    """Opens a file of `oddsmith models export`. It is plain data: nothing in it is run."""
    return ExportedModel(wire.decode(Path(path).read_bytes(), Export))


def _record(event: Event) -> bytes:
    return event if isinstance(event, bytes) else orjson.dumps(event, option=orjson.OPT_SERIALIZE_NUMPY)
