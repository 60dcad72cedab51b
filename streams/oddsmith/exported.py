"""A model with its counts, in one file that scores events with no broker.

from oddsmith.exported import load

model = load("model.oddsmith")  # written by `oddsmith models export`
model.score([{"site": "news.example", "price": 1.4}])
"""

import copy
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from oddsmith.errors import UserError
from oddsmith.settings import DECLARATIONS
from oddsmith_core import wire
from oddsmith_core.batches import Events
from oddsmith_core.data.config import Config, Schema
from oddsmith_core.features.reader import Reader
from oddsmith_core.kernels.ragged import Ragged
from oddsmith_core.model.model import Model
from oddsmith_core.model.predict import Predictor
from oddsmith_core.scoring.scorer import Scorer
from oddsmith_core.sketch.decayed import LiveCounts, ShardState
from oddsmith_core.training.seed import Seed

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
    names: dict[int, str] = field(default_factory=dict)
    """The field that each group of features comes from."""
    figures: dict[str, Any] = field(default_factory=dict)
    """Of the model's verdict."""
    seed: Seed | None = None
    """Only `oddsmith train` writes it."""

    def __post_init__(self) -> None:
        config = self.config
        if config.classes != self.model.classes or config.classes != (self.schema.classes or Config.classes):
            raise ValueError("its model, settings and schema name different classes")
        if not 0 < config.sketch_bytes <= os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"):
            raise ValueError(f"its counts take {config.sketch_bytes:,} bytes, which this machine lacks")
        for name in ("shards", "reasons"):
            DECLARATIONS[name].kind.parse(str(getattr(config, name)))
        if len(self.shards) != config.shards or not all(shard.fits(config) for shard in self.shards):
            raise ValueError("its counts do not fit its settings")

    def counts(self) -> LiveCounts:
        counts = LiveCounts(self.config)
        for shard, state in enumerate(self.shards):
            counts.restore(shard, state)
        return counts


class ExportedModel:
    """Scores as the service did at the moment of the export. It learns nothing. For one thread."""

    def __init__(self, export: Export) -> None:
        self.number, self.classes, self.time = export.model.number, export.config.classes, export.time
        # The second stage of release 0.2.0 weighs the rarity of any field, so derived ones would move scores.
        self._reader, self._stale = Reader(export.schema, derives=not export.model.blend), export.stale
        self._scorer = Scorer(export.config, export.counts(), self._reader)
        # The arrays are views of the whole file, which may hold a window of examples.
        self._scorer.predictor = Predictor(copy.deepcopy(export.model))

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

    def probabilities(self, events: Events) -> np.ndarray:
        """For events that have been read already: one each with two classes, and a row each with more."""
        return self._scorer.score(events, self.time, self._stale).probabilities

    def explain(self, event: Event, count: int = 10) -> dict[str, Any]:
        """The scored record, with the `count` features that moved it most as its `reasons`."""
        return self._scorer.explain(_record(event), self.time, count, self._stale)


def load(path: str | PathLike[str]) -> ExportedModel:
    """Opens a file of `oddsmith train` or `models export`. It is plain data: nothing in it is run."""
    return ExportedModel(_read(path))


def open_export(path: Path) -> Export:
    """For a command, whose user has named the file."""
    try:
        return _read(path)
    except wire.WireError as error:
        raise UserError(
            f"{path} is no exported model. {error}. Write one with `oddsmith train` or `models export`."
        ) from None


def _read(path: str | PathLike[str]) -> Export:
    return wire.decode(np.fromfile(path, np.uint8).data, Export)


def _record(event: Event) -> bytes:
    return event if isinstance(event, bytes) else orjson.dumps(event, option=orjson.OPT_SERIALIZE_NUMPY)
