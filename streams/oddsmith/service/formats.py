"""What the service keeps in Kafka beside the core's batches. Each is stored with `wire`."""

from dataclasses import dataclass, field
from typing import Any

from oddsmith_core.config import Config, Schema
from oddsmith_core.joiner import JoinerState


@dataclass(frozen=True)
class Definition:
    """What a service was started with. The first one binds every later start."""

    schema: Schema
    config: Config
    events_topic: str
    labels_topic: str
    joiners: int
    """The partitions of `observations`, among which ids are divided."""
    identity: str = ""
    """Tells this service from an earlier one of the same name, whose local cache must not be used."""
    starts: dict[str, dict[int, int]] = field(default_factory=dict)
    """Under `--start latest`, where each input partition ended when the service was created."""


@dataclass(frozen=True)
class Location:
    """Where the chunks of a large value are: under the keys `name.0`, `name.1`, …, from `offset` on."""

    topic: str
    partition: int
    offset: int
    name: str
    chunks: int
    size: int


@dataclass(frozen=True)
class Checkpoint:
    """How far a partition's owner has come. It is written in the transaction of that work."""

    position: int
    time: float = 0.0
    """A scorer's progress mark."""
    oldest: int = 0
    """The first example of the trainer's window."""
    snapshot: Location | None = None
    """A joiner's latest."""
    steps: int = 0
    """How many steps of a joiner's work on the record at `position` are published already."""


@dataclass(frozen=True)
class JoinerSnapshot:
    config: Config
    """Records after the snapshot were joined under this, and must be replayed under it."""
    state: JoinerState
    position: int


@dataclass(frozen=True)
class Report:
    """Where a joiner stands. It follows that joiner's updates in the first shard of the counts."""

    joiner: int
    clock: float
    stalled: bool
    status: dict[str, Any]


@dataclass(frozen=True)
class CountsSnapshot:
    """One shard's cells, with every update before `position` applied."""

    position: int
    cells: Location


@dataclass(frozen=True)
class Published:
    """The gate's verdict on one retrain."""

    number: int
    time: float
    passed: bool
    reason: str
    figures: dict[str, Any]
    seconds: float
    position: int
    """The last record of examples that it was trained on."""
    model: Location | None
    """None if it was refused."""
    retired: bool = False
    """It can no longer be pinned, and goes with the next retrain unless it is pinned already."""


@dataclass(frozen=True)
class Pin:
    number: int
    time: float
