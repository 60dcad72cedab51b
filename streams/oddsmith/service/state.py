"""What one process has done and is doing. The roles write it after each commit, for status and metrics."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from aiokafka import TopicPartition

from oddsmith.service.formats import Published
from oddsmith.service.watch import quality
from oddsmith.service.watch.history import Histogram, History
from oddsmith_core.batches import Joined, Rejection

RECENT_SECONDS = 3600.0
_ACTIVE_SECONDS = 10.0

_LATENCIES = (0.025, 0.05, 0.1, 0.15, 0.25, 0.5, 1, 2.5, 10, 60, 600, 3600)
_DELAYS = (0.1, 0.3, 1, 3, 10, 30, 60, 300, 900, 3600, 4 * 3600, 86400, 3 * 86400, 7 * 86400)
_RETRAINS = (0.1, 0.3, 1, 3, 10, 30, 60, 180, 600)
_REQUESTS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5)


@dataclass(frozen=True)
class Reading:
    """How far the owner of a partition has come."""

    role: str
    position: int
    end: int
    caught_up_at: float = field(default_factory=time.time)
    """When it last had no lag, or else when it began."""

    @property
    def lag(self) -> int:
        return max(0, self.end - self.position)


class Flow(NamedTuple):
    """The counts whose history is kept."""

    events: float = 0
    labels: float = 0
    dead_letters: float = 0
    examples: float = 0
    matched: float = 0
    """Labels that found their event."""
    missed: float = 0
    """Labels that were late, or whose event never came."""
    crowded: float = 0
    discarded: float = 0


class State:
    def __init__(self, audits_only: Callable[[], bool] = lambda: False) -> None:
        """`audits_only` says whether audit labels alone set the calibration, and so alone may judge it."""
        self.started = self.traffic_at = time.time()
        self.compiled = False
        self.kernels = 0
        """How many were not in the cache, and have been compiled so far."""
        self.reading: dict[TopicPartition, Reading] = {}
        """The partitions that are restored and at work."""
        self.untrimmed: set[str] = set()
        """Topics that grow because Kafka does not let us trim them."""
        self.joiners: dict[int, dict[str, Any]] = {}
        """The status of each joiner that this process holds."""
        self.trainer: dict[str, Any] | None = None
        """The trainer's status, if this process holds it."""

        self.events_scored = self.labels_read = self.tombstones = self.examples = 0
        self.events_stale = 0
        """Scored without the live counts."""
        self.offsets_lost = 0
        """Input that Kafka deleted before it was read."""
        self.dead_letters: Counter[str] = Counter()
        self.labels: Counter[str] = Counter()
        self.departures: Counter[str] = Counter()
        self.retrains: Counter[str] = Counter()
        self.requests: Counter[str] = Counter()
        """To POST /score, by the status of the answer."""

        self.latencies, self.delays = Histogram(_LATENCIES), Histogram(_DELAYS)
        self.retrain_seconds, self.request_seconds = Histogram(_RETRAINS), Histogram(_REQUESTS)
        self.flow = History(self.started, len(Flow()))
        self.quality = History(self.started, *quality.SHAPE)
        self._audits_only = audits_only

    @property
    def active(self) -> bool:
        """An event, a label or an update of the counts came lately. Otherwise the roles save their breath."""
        return time.time() - self.traffic_at < _ACTIVE_SECONDS

    def recent_flow(self, now: float) -> Flow:
        return Flow(*self.flow.last(RECENT_SECONDS, now).tolist())

    def recent_quality(self, now: float) -> quality.Judged:
        return quality.Judged.of(self.quality.last(RECENT_SECONDS, now))

    def lag(self, role: str) -> int:
        return sum(each.lag for each in self.reading.values() if each.role == role)

    def behind(self, role: str, now: float) -> float:
        """For how long the role has had a backlog without a break."""
        own = [each for each in self.reading.values() if each.role == role and each.lag]
        return max((now - each.caught_up_at for each in own), default=0.0)

    def note_kernel(self) -> None:
        self.kernels += 1

    def note_traffic(self) -> None:
        self.traffic_at = time.time()

    def note_reading(self, partition: TopicPartition, reading: Reading) -> None:
        if reading.lag and partition in self.reading:
            reading = replace(reading, caught_up_at=self.reading[partition].caught_up_at)
        self.reading[partition] = reading

    def scored(self, timestamps: np.ndarray, stale: bool) -> None:
        """`timestamps` are those of the events' records, in seconds."""
        self.events_scored += len(timestamps)
        self.events_stale += len(timestamps) * stale
        self.latencies.add(time.time() - timestamps[timestamps > 0])
        self._note(Flow(events=len(timestamps)))

    def read(self, labels: int = 0, tombstones: int = 0) -> None:
        self.labels_read += labels
        self.tombstones += tombstones
        self._note(Flow(labels=labels))

    def rejected(self, rejections: Sequence[Rejection]) -> None:
        self.dead_letters.update(each.kind for each in rejections)
        self._note(Flow(dead_letters=len(rejections)))

    def joined(self, joined: Joined) -> None:
        outcomes, departures = Counter(joined.outcomes), Counter(joined.departures)
        examples, missed = len(joined.examples or ()), outcomes["late"] + outcomes["unmatched"]
        self.examples += examples
        self.labels.update(outcomes)
        self.departures.update(departures)
        self.delays.add(joined.delays)
        lost = {name: departures[name] for name in ("crowded", "discarded")}
        self._note(Flow(examples=examples, matched=outcomes["joined"], missed=missed, **lost))
        if joined.examples:
            self.quality.add(time.time(), quality.sums_of(joined.examples, self._audits_only()))

    def retrained(self, verdict: Published) -> None:
        self.retrains["passed" if verdict.passed else "refused"] += 1
        self.retrain_seconds.add([verdict.seconds])

    def answered(self, status: int, seconds: float) -> None:
        self.requests[str(status)] += 1
        self.request_seconds.add([seconds])

    def _note(self, flow: Flow) -> None:
        if any(flow):
            self.flow.add(time.time(), np.array(flow))
