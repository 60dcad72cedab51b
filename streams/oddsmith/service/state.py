"""What one process has done and is doing. The roles write it after each commit, for status and metrics."""

import time
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from aiokafka import TopicPartition

from oddsmith.service.formats import Published
from oddsmith_core.batches import Joined
from oddsmith_core.scorer import Scored

_ACTIVE_SECONDS = 10.0


@dataclass(frozen=True)
class Reading:
    """How far the owner of a partition has come."""

    role: str
    position: int
    end: int

    @property
    def lag(self) -> int:
        return max(0, self.end - self.position)


@dataclass
class State:
    started: float = field(default_factory=time.time)
    compiled: bool = False
    kernels: int = 0
    """How many were not in the cache, and have been compiled so far."""
    traffic_at: float = field(default_factory=time.time)
    reading: dict[TopicPartition, Reading] = field(default_factory=dict)
    """The partitions that are restored and at work."""
    untrimmed: set[str] = field(default_factory=set)
    """Topics that grow because Kafka does not let us trim them."""
    joiners: dict[int, dict[str, Any]] = field(default_factory=dict)
    """The status of each joiner that this process holds."""
    trainer: dict[str, Any] | None = None
    """The trainer's status, if this process holds it."""

    events_scored: int = 0
    events_stale: int = 0
    """Scored without the live counts."""
    tombstones: int = 0
    offsets_lost: int = 0
    """Input that Kafka deleted before it was read."""
    labels_read: int = 0
    dead_letters: Counter[str] = field(default_factory=Counter)
    labels: Counter[str] = field(default_factory=Counter)
    departures: Counter[str] = field(default_factory=Counter)
    examples: int = 0
    retrains: Counter[str] = field(default_factory=Counter)

    @property
    def active(self) -> bool:
        """An event, a label or an update of the counts came lately. Otherwise the roles save their breath."""
        return time.time() - self.traffic_at < _ACTIVE_SECONDS

    def note_kernel(self) -> None:
        self.kernels += 1

    def note_traffic(self) -> None:
        self.traffic_at = time.time()

    def scored(self, scored: Scored, timestamps: np.ndarray, stale: bool) -> None:
        """`timestamps` are those of the events' records, in seconds."""
        self.events_scored += len(timestamps)
        self.events_stale += len(timestamps) * stale

    def read(self, labels: int = 0, tombstones: int = 0) -> None:
        self.labels_read += labels
        self.tombstones += tombstones

    def joined(self, joined: Joined) -> None:
        self.examples += len(joined.examples or ())
        self.labels.update(joined.outcomes)
        self.departures.update(joined.departures)

    def retrained(self, verdict: Published) -> None:
        self.retrains["passed" if verdict.passed else "refused"] += 1
