"""What the service keeps in Kafka beside the core's batches. Each is stored with `wire`."""

import math
from dataclasses import dataclass, field
from typing import Any

from oddsmith_core.batches import Selection
from oddsmith_core.data.config import Config, Schema
from oddsmith_core.joining.joiner import JoinerState
from oddsmith_core.training.window import Cutoff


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
    scorers: int = 0
    """The shares into which each topic of the scorers is divided. Release 0.2.0 stored none of the rest."""
    scored_topic: str = ""
    created: float = 0.0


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
    """A scorer's watermark."""
    oldest: int = 0
    """The first record of examples that the trainer keeps."""
    snapshot: Location | None = None
    """A joiner's latest."""
    steps: int = 0
    """How many steps of a joiner's work on the record at `position` are published already.

    For the trainer, how many records of a seed's examples are."""
    skew: float = 0.0
    """By how many seconds the clocks of a scorer's producers are slow."""
    first_offset: int = -1
    """With the rest, what tells a scorer that its log is still the same: the first and last record read."""
    first_digest: int = 0
    last_offset: int = -1
    last_digest: int = 0
    last_timestamp: int = 0
    """The highest among the records read, but no later than their reading."""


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
    """None if it was refused. With a `difference`, it is the earlier model to which that applies."""
    retired: bool = False
    """It can no longer be pinned, and goes with the next retrain unless it is pinned already."""
    difference: Location | None = None

    @property
    def locations(self) -> set[Location]:
        return {each for each in (self.model, self.difference) if each}


@dataclass(frozen=True)
class SavedState:
    """The learner's state after the retrain `number`."""

    number: int
    time: float
    position: int
    """The last record of examples that the learner had seen."""
    oldest: int
    """The first that a trainer needs to go on from here."""
    left: Cutoff
    remembered: int
    """Which examples had left the window, and how many."""
    state: Location
    """Without its memory."""
    memory: Location | None
    """None while it is empty. Later states share it until an example enters it."""
    fade: float
    """The factor by which the memory has faded since it was stored."""

    @property
    def locations(self) -> set[Location]:
        return {each for each in (self.state, self.memory) if each}


@dataclass(frozen=True)
class Seeded:
    """The service began with the model of this number, from a file."""

    number: int
    time: float
    position: int
    """The last record of the file's examples."""
    has_examples: bool


@dataclass(frozen=True)
class Forgetting:
    """A call of `oddsmith forget`.

    The trainer fills in the fields that have defaults, as its work goes on.
    """

    identity: str
    time: float
    selection: Selection
    description: str
    """Of the selection, for messages."""
    end: int = 0
    """Where the log of examples ended when the trainer began."""
    recounted: int = 0
    """The labels of the records before this one are out of the counts."""
    model: int = 0
    """Once it is done, the first retrain without the labels."""
    misled_since: float = math.inf
    """From this time on, the models before that one were misled."""

    @property
    def key(self) -> str:
        return f"forget.{self.identity}"


@dataclass(frozen=True)
class Pin:
    number: int
    time: float
