"""What the three parts hand each other: whole batches, in columns.

Times are float64 seconds since the epoch. An id is the low 64 bits of MurmurHash3 (x64, 128) of its text.
A label is an int16 index into the classes. *Evidence* is an event as the scorer saw it (see `evidence`):
the joiner stores it and hands it on without looking inside.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Literal, Self

import numpy as np

from oddsmith_core.ragged import Ragged

NO_LABEL = -1
"""On an event: it carries no label. On a label or an example: the label is withdrawn."""


@dataclass(frozen=True)
class Batch:
    """Columns of equal length, each an array or a `Ragged`."""

    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))

    def __getitem__(self, rows: slice | np.ndarray) -> Self:
        return type(self)(*[column[rows] for column in vars(self).values()])

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        columns = ([getattr(part, column.name) for part in parts] for column in fields(cls))
        return cls(
            *[Ragged.concatenate(c) if isinstance(c[0], Ragged) else np.concatenate(c) for c in columns]
        )


@dataclass(frozen=True)
class Rejection:
    """An input record that becomes a dead letter."""

    index: int
    """Its place among the records that were read together."""
    kind: str
    """One of a fixed few words, fit to be a metric's label."""
    detail: str


@dataclass(frozen=True)
class Events(Batch):
    """Readable events, ready to be scored."""

    indices: np.ndarray
    """int64: each event's place among the records that were read together."""
    ids: np.ndarray
    heads: Ragged
    """uint8: the start of the scored record, as in `{"id":"a81","tenant":"acme"`."""
    features: Ragged
    """uint64 keys (see `keys`), none twice in a row, and those of one group side by side."""
    weights: np.ndarray
    """float32."""
    labels: np.ndarray
    audited: np.ndarray


@dataclass(frozen=True)
class Labels(Batch):
    ids: np.ndarray
    times: np.ndarray
    labels: np.ndarray
    audited: np.ndarray


@dataclass(frozen=True)
class Sightings(Batch):
    """Scored events on their way to the joiner, with the labels that they carried themselves."""

    ids: np.ndarray
    times: np.ndarray
    labels: np.ndarray
    audited: np.ndarray
    evidence: Ragged


@dataclass(frozen=True)
class Mark:
    """One input partition has been read up to `time`, the records beside this mark included."""

    feed: Literal["events", "labels"]
    partition: int
    partitions: int
    """How many partitions the feed has, so that the joiner knows whom it has not heard from."""
    time: float


@dataclass(frozen=True)
class Observations:
    """One record from a scorer to a joiner."""

    sightings: Sightings | None = None
    labels: Labels | None = None
    marks: tuple[Mark, ...] = ()


@dataclass(frozen=True)
class Examples(Batch):
    """Labelled events on their way to the trainer."""

    ids: np.ndarray
    """The event's id, which other events may repeat."""
    revisions: np.ndarray
    """uint8: 0 adds an example. More replaces the latest with this id, or with `NO_LABEL` removes it."""
    times: np.ndarray
    """The event's time."""
    labels: np.ndarray
    boosts: np.ndarray
    """float32: how many examples this one stands for, after negatives were sampled."""
    audited: np.ndarray
    evidence: Ragged


@dataclass(frozen=True)
class CountUpdates:
    """Additions to the live counts, summed per feature and decayed to `time`."""

    time: float
    keys: np.ndarray
    amounts: np.ndarray
    """float32: one row of all columns for each key, unless `present` is given."""
    withdrawn: bool = False
    """These amounts take earlier ones back."""
    present: np.ndarray | None = None
    """uint8, one row a key: a bit for each quantity, the lowest first. `amounts` then has one row of
    half-lives for each bit that is set, and the other quantities are zero."""


@dataclass(frozen=True)
class Joined:
    """What a joiner has to say since it was last asked."""

    examples: Examples | None
    counts: list[CountUpdates]
    outcomes: dict[str, int] = field(default_factory=dict)
    """Labels by what became of them."""
    departures: dict[str, int] = field(default_factory=dict)
    """Events that stopped waiting, by how."""
    delays: np.ndarray = field(default_factory=lambda: np.empty(0))
    """Seconds from each event to the label that joined it."""
