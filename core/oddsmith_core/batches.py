"""What the three parts hand each other: whole batches, in columns.

Times are float64 seconds since the epoch. An id is the low 64 bits of MurmurHash3 (x64, 128) of its text.
A label is an int16 index into the classes. A reporter is the uint64 `labels.reporter_hash` of who gave a
label, or 0 for nobody. *Evidence* is an event as the scorer saw it (see `data.evidence`): the joiner stores
it and hands it on unchanged.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Literal, Self

import numpy as np

from oddsmith_core.kernels.ragged import Ragged

NO_LABEL = -1
"""On an event: it carries no label. On a label or an example: the label is withdrawn."""
REPETITIVE = {"repetitive": True}
"""The metadata of a field in whose arrays the same 8 bytes often recur, so that `wire` stores them once."""
ZEROS_IMPLIED = {"zeros_implied": True}
"""That of a column which its batch fills with zeros where it is not given, so that `wire` may omit it."""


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
class Reported(Batch):
    """A batch with labels, whose last column says who gave them."""

    def __post_init__(self) -> None:
        if not len(vars(self)["reporters"]):
            vars(self)["reporters"] = np.zeros(len(self), np.uint64)


def _nobody() -> np.ndarray:
    return np.empty(0, np.uint64)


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
    """uint64 keys (see `data.feature_keys`), none twice in a row, and those of one group side by side."""
    weights: np.ndarray
    """float32."""
    labels: np.ndarray
    audited: np.ndarray
    reporters: np.ndarray
    recipients: np.ndarray
    """Two columns: a message's only recipient as a reporter, by address and by name. Else 0."""


@dataclass(frozen=True)
class Labels(Reported):
    ids: np.ndarray
    times: np.ndarray
    labels: np.ndarray
    audited: np.ndarray
    reporters: np.ndarray = field(default_factory=_nobody, metadata=ZEROS_IMPLIED)


@dataclass(frozen=True)
class Sightings(Reported):
    """Scored events on their way to the joiner, with the labels that they carried themselves."""

    ids: np.ndarray
    times: np.ndarray
    labels: np.ndarray
    audited: np.ndarray
    evidence: Ragged = field(metadata=REPETITIVE)
    reporters: np.ndarray = field(default_factory=_nobody, metadata=ZEROS_IMPLIED)


@dataclass(frozen=True)
class Watermark:
    """One input partition has been read up to `time`, the records beside this watermark included."""

    feed: Literal["events", "labels"]
    partition: int
    partitions: int
    """How many partitions the feed has, so that the joiner knows which have sent no watermark yet."""
    time: float


@dataclass(frozen=True)
class Selection:
    """The labels given from `start` to `end`, by one of the `reporters` and for one of the `ids`, if any."""

    start: float
    end: float
    reporters: np.ndarray = field(default_factory=_nobody)
    ids: np.ndarray = field(default_factory=_nobody)

    @property
    def is_range(self) -> bool:
        return not len(self.reporters) and not len(self.ids)

    def covers(self, times: np.ndarray, reporters: np.ndarray, ids: np.ndarray) -> np.ndarray:
        covered = (times >= self.start) & (times <= self.end)
        for wanted, column in ((self.reporters, reporters), (self.ids, ids)):
            if len(wanted) and covered.any():
                covered &= np.isin(column, wanted)
        return covered


@dataclass(frozen=True)
class Observations:
    """One record to a joiner: from a scorer, or from the trainer when labels are forgotten."""

    sightings: Sightings | None = None
    labels: Labels | None = None
    watermarks: tuple[Watermark, ...] = ()
    forgotten: Selection | None = None


@dataclass(frozen=True)
class Examples(Reported):
    """Labelled events on their way to the trainer."""

    ids: np.ndarray
    """The event's id, which other events may repeat."""
    revisions: np.ndarray
    """uint8: 0 adds an example. More replaces the latest with this id, or with `NO_LABEL` removes it.

    Of mail, one that names a reporter replaces or removes only that reporter's.
    """
    times: np.ndarray
    """The event's time."""
    labels: np.ndarray
    sampling_weights: np.ndarray
    """float32: the inverse of the probability with which it was kept, when negatives were sampled."""
    audited: np.ndarray
    evidence: Ragged = field(metadata=REPETITIVE)
    label_times: np.ndarray = field(default_factory=lambda: np.empty(0))
    """When the label came. NaN where silence stands for it, and in the records of release 0.2.0."""
    waiting: np.ndarray = field(default_factory=lambda: np.empty(0, np.bool_))
    """A *preview*: the event still waits, and a later example with its id and time takes this one's place."""
    reporters: np.ndarray = field(default_factory=_nobody, metadata=ZEROS_IMPLIED)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not len(self.label_times) and not len(self.waiting):
            vars(self).update(label_times=np.full(len(self), np.nan), waiting=np.zeros(len(self), np.bool_))

    @property
    def boosts(self) -> np.ndarray:
        """The name that release 0.2.0 gave `sampling_weights`."""
        return self.sampling_weights


@dataclass(frozen=True)
class CountUpdates:
    """Additions to the live counts, summed per feature and decayed to `time`."""

    time: float
    keys: np.ndarray
    amounts: np.ndarray = field(metadata=REPETITIVE)
    """float32: one row of all columns for each key, unless `present` is given."""
    withdrawn: bool = False
    """These amounts take earlier ones back."""
    present: np.ndarray | None = None
    """uint8, one row a key: a bit for each quantity, the lowest first. `amounts` then has one row of
    half-lives for each bit that is set, and the other quantities are zero."""


@dataclass(frozen=True)
class Joined:
    """A joiner's output since it was last drained."""

    examples: Examples | None
    counts: list[CountUpdates]
    outcomes: dict[str, int] = field(default_factory=dict)
    """Labels by what became of them."""
    departures: dict[str, int] = field(default_factory=dict)
    """Events that stopped waiting, by how."""
    delays: np.ndarray = field(default_factory=lambda: np.empty(0))
    """Seconds from each event to the label that joined it."""
    previews: Examples | None = None
    """Of events that still wait. They go to the trainer before `examples`."""
