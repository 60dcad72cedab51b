"""What one process has done and is doing. The roles write it after each commit, for status and metrics."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from aiokafka import TopicPartition

from oddsmith.kafka.consumer import Fetched
from oddsmith.service.formats import Published
from oddsmith.service.watch import quality
from oddsmith.service.watch.history import Histogram, TimeSeries
from oddsmith.service.watch.slices import LiveSlices
from oddsmith_core.batches import Joined, Rejection

RECENT_SECONDS = 3600.0
_ACTIVE_SECONDS, _PAUSE_SECONDS = 10.0, 20.0

_LATENCIES = (0.025, 0.05, 0.1, 0.15, 0.25, 0.5, 1, 2.5, 10, 60, 600, 3600)
_DELAYS = (0.1, 0.3, 1, 3, 10, 30, 60, 300, 900, 3600, 4 * 3600, 86400, 3 * 86400, 7 * 86400)
_RETRAINS = (0.1, 0.3, 1, 3, 10, 30, 60, 180, 600)
_REQUESTS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5)


class PartitionProgress(NamedTuple):
    """How far the owner of a partition has come."""

    role: str
    position: int
    end: int
    caught_up_at: float
    """When it last had no lag, or else when it began."""
    fetched_at: float
    """The next two hold as of this time. An owner that is busy does not fetch."""
    answered_at: float
    """When the partition's leader was last heard from, or else when the owner began."""
    blocked_since: float | None
    """Since when a transaction that is still open has kept it from reading past `end`."""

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
    early: float = 0
    """By how many the labels that wait for their events have grown."""


class WorkerState:
    def __init__(
        self, audits_only: Callable[[], bool] = lambda: False, slices: LiveSlices | None = None
    ) -> None:
        """`audits_only` says whether audit labels alone set the calibration, and so alone may judge it."""
        self.started = self.traffic_at = time.time()
        self.compiled = False
        self.kernels = 0
        """How many were not in the cache, and have been compiled so far."""
        self.reading: dict[TopicPartition, PartitionProgress] = {}
        """The partitions that are restored and at work."""
        self.untrimmed: dict[str, str] = {}
        """Topics that grow because they could not be trimmed, each with the cause."""
        self.missing_topics: list[str] = []
        self.few_replicas: dict[str, int] = {}
        """Internal topics with fewer replicas than the cluster could give them, and how many they have."""
        self.vacant_roles: dict[str, float] = {}
        """Roles that no process of the service runs, and since when."""
        self.joiners: dict[int, dict[str, Any]] = {}
        """The status of each joiner that this process holds."""
        self.clock_moved_at: dict[int, float] = {}
        """When the clock of each of those last advanced."""
        self.trainer: Callable[[], dict[str, Any]] | None = None
        """Gives the trainer's status, if this process holds it."""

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
        self.mail: Counter[str] = Counter()
        """What the mail listeners did, by `mail.verdict.OUTCOMES`."""

        self.latencies, self.delays = Histogram(_LATENCIES), Histogram(_DELAYS)
        self.retrain_seconds, self.request_seconds = Histogram(_RETRAINS), Histogram(_REQUESTS)
        self.flow = TimeSeries(self.started, len(Flow()))
        self.quality = TimeSeries(self.started, *quality.SHAPE)
        self.present = TimeSeries(self.started, len(Flow()), widest=1)
        """The last minutes of the flow, by the second."""
        self.event_at: float | None = None
        self.label_at = self.started
        """When the last event was scored, and the last label read."""
        self.slices = slices
        self._audits_only = audits_only

    @property
    def active(self) -> bool:
        """An event, a label or an update of the counts came lately.

        Otherwise watermarks are sent less often.
        """
        return time.time() - self.traffic_at < _ACTIVE_SECONDS

    def recent_flow(self, now: float) -> Flow:
        return Flow(*self.flow.last(RECENT_SECONDS, now).tolist())

    def recent_quality(self, now: float) -> quality.QualitySums:
        return quality.QualitySums.of(self.quality.last(RECENT_SECONDS, now))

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

    def note_reading(self, role: str, partition: TopicPartition, fetched: Fetched, now: float) -> None:
        last = self.reading.get(partition)
        # After a pause of its own, the owner knows nothing of the time between.
        steady = last if last and now - last.fetched_at < _PAUSE_SECONDS else None
        caught_up_at = last.caught_up_at if last and fetched.backlog else now
        answered_at = max(steady.answered_at, fetched.time) if steady and not len(fetched.records) else now
        blocked_since = None
        if fetched.stable < fetched.end:
            blocked_since = (steady.blocked_since if steady and steady.end == fetched.stable else None) or now
        self.reading[partition] = PartitionProgress(
            role, fetched.position, fetched.stable, caught_up_at, now, answered_at, blocked_since
        )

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
            outcomes_of_scores = quality.Outcomes.of(joined.examples, self._audits_only())
            self.quality.add(time.time(), outcomes_of_scores.sums())
            if self.slices:
                self.slices.add(outcomes_of_scores, time.time())

    def note_joiner(self, number: int, status: dict[str, Any]) -> None:
        last, self.joiners[number] = self.joiners.get(number), status
        if last is None or last["clock"] != status["clock"]:
            self.clock_moved_at[number] = time.time()
        if last:
            self._note(Flow(early=status["early_labels"] - last["early_labels"]))

    def retrained(self, verdict: Published) -> None:
        self.retrains["passed" if verdict.passed else "refused"] += 1
        self.retrain_seconds.add([verdict.seconds])

    def answered(self, status: int, seconds: float) -> None:
        self.requests[str(status)] += 1
        self.request_seconds.add([seconds])

    def _note(self, flow: Flow) -> None:
        if any(flow):
            now, amounts = time.time(), np.array(flow)
            self.flow.add(now, amounts)
            self.present.add(now, amounts)
            self.event_at = now if flow.events else self.event_at
            self.label_at = now if flow.labels or flow.matched else self.label_at
