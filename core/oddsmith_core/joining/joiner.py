"""Matches labels to events, and turns them into examples for the trainer and updates for the counts.

The *clock* is the lowest watermark of both feeds. A record takes effect once the clock is past its time, and
records do so in the order of their times. So a backlog joins as live traffic would, and everything here is a
pure function of the observations log: replaying it rebuilds the same state, however the work is cut up.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from oddsmith_core.batches import NO_LABEL, CountUpdates, Examples, Joined, Observations, Selection, Watermark
from oddsmith_core.data.config import Config
from oddsmith_core.data.evidence import keys_of
from oddsmith_core.joining import coverage, id_queue, rules
from oddsmith_core.joining.archive import Archive
from oddsmith_core.joining.copies import are_copies
from oddsmith_core.joining.event_log import EventLog, EventLogState
from oddsmith_core.joining.label_outage import new_detector
from oddsmith_core.joining.reorder_buffer import ReorderBuffer, ReorderBufferState
from oddsmith_core.joining.rules import DEPARTURES, OUTCOMES
from oddsmith_core.kernels.hash_table import KeyTable
from oddsmith_core.sketch.tally import Tally

__all__ = ["DEPARTURES", "OUTCOMES", "Joiner", "JoinerState"]

STEP = 1 << 14
"""The most records and departures that one call deals with."""
_DEPARTED_SLOTS = 1 << 20
_MAX_EARLY = 1_000_000
_EVENT_FIELDS = ("time", "place", "delay", "label", "flags", "revision")
_EARLY_FIELDS = ("id", "time", "label", "flags")


@dataclass(frozen=True)
class JoinerState:
    """A joiner between two records. Evidence and the ids of events are left to the log."""

    position: int
    """The last record that it had observed."""
    oldest: int | None
    """The first record that a restore needs."""
    clock: float
    watermarks: dict[str, list[float]]
    event_log: EventLogState
    reorder_buffer: ReorderBufferState
    events: list[bytes]
    early: list[bytes]
    rule_counters: dict[str, Any]
    feed: dict[str, Any]
    """The fields of `rules.COUNTERS` and of `label_outage.DETECTOR`."""
    departed_slots: np.ndarray
    """A bit for each slot, set where `departed` has a value for it."""
    departed: np.ndarray
    coverage: np.ndarray
    totals: np.ndarray
    codec: id_queue.Codec = "zlib"
    """How `events` and `early` are compressed."""
    reporters: tuple[np.ndarray, np.ndarray] | None = None
    """Of `events` and `early`, as `id_queue.reporters_of` gives them. None if no label has ever had one."""


class Joiner:
    """Call `observe` for each record of the log, then `drain`, and `drain` again while `busy`.

    Made from a `state`, it first needs the records at `missing()` given to `refill`.
    """

    def __init__(self, config: Config, archive: Archive, state: JoinerState | None = None) -> None:
        self.config = config
        self.muted = False
        """While set, all work is done at once and nothing comes of it: for replaying what was published."""
        self.busy = False
        self.clock = -math.inf
        self._position = -1
        self._watermarks: dict[str, list[float]] = {"events": [-math.inf], "labels": [-math.inf]}
        self._log = EventLog(archive, state.event_log if state else EventLogState(0, []))
        self._pending = ReorderBuffer(self._log, state.reorder_buffer if state else None)
        self._events, self._early = id_queue.new_queue(1), id_queue.new_queue(1)
        self._max_early = max(min(config.max_waiting, _MAX_EARLY), config.max_waiting // 10)
        self._context = self._new_context()
        self._unrestored: JoinerState | None = None
        """A snapshot whose events wait for the log to be refilled."""
        if state:
            self._restore(state)

        self._out = rules.new_output(4 * STEP)
        self._tally = Tally(config)
        self._examples: list[Examples] = []
        self._counts: list[CountUpdates] = []
        self._delays: list[np.ndarray] = []
        self._reported = self._context.totals.tolist()

    def observe(self, observations: Observations, position: int) -> None:
        if self._log.missing:
            raise RuntimeError(f"The joiner still needs the records at {self._log.missing} refilled.")
        if position <= self._position:
            raise ValueError(f"Position {position:,} does not come after {self._position:,}.")
        batches = [batch for batch in (observations.sightings, observations.labels) if batch]
        if batches and self.clock == math.inf:
            raise ValueError("Records came after the watermarks had ended both feeds.")
        if observations.forgotten:
            self._drop_labels(observations.forgotten)
        self._position = position
        self._log.begin(position)
        for batch in batches:
            self._pending.add(batch, self.clock)
            if not len(self._events.reporters) and np.count_nonzero(batch.reporters):
                self._keep_reporters(*np.empty((2, 2, 0), np.uint64))
        self._advance(observations.watermarks)
        if self.busy:
            self._step()
        while self.busy and self.muted:
            self._step()

    def drain(self) -> Joined:
        """Everything that has come of the records since the last call, after one more step if `busy`."""
        if self.busy:
            self._step()
        self._collect()
        examples, previews = _settled_and_waiting(self._examples)
        delays = np.concatenate(self._delays) if self._delays else np.empty(0)
        totals = self._context.totals.tolist()
        outcomes, departures = _named([now - then for now, then in zip(totals, self._reported, strict=True)])
        joined = Joined(examples, self._counts, outcomes, departures, delays, previews)
        self._examples, self._counts, self._delays, self._reported = [], [], [], totals
        return joined

    @property
    def waiting(self) -> int:
        return int(self._events.extent[id_queue.COUNT])

    @property
    def stalled(self) -> bool:
        """Labels have stopped where they were expected, so the counts should not be relied on."""
        return bool(self._context.detector["stalled"][0])

    def status(self) -> dict[str, Any]:
        detector, counters = _fields(self._context.detector), _fields(self._context.counters)
        outcomes, departures = _named(self._context.totals.tolist())
        labelled = coverage.describe(self._context.coverage)
        # Where silence is a negative, labels are meant to follow the score.
        labelled["varies_with_score"] &= self.config.unlabelled == "skip"
        return {
            "waiting": self.waiting,
            "early_labels": counters["early"],
            "pending": len(self._pending),
            "clock": self.clock if math.isfinite(self.clock) else None,
            "stalled": detector["stalled"],
            "held": detector["frozen_at"] < math.inf and not detector["opening"],
            "labels": outcomes,
            "departures": departures,
            "label_delay": counters["delay"] if "joined" in outcomes else None,
            "archive_bytes": self._log.bytes,
            **labelled,
        }

    @property
    def oldest(self) -> int | None:
        """The first position of the log that a restore from a snapshot taken now would need."""
        self._release()
        return self._log.oldest

    def trim(self, before: int | None = None) -> None:
        """Empty the archive of what is no longer needed, but for the records from `before` on."""
        self._release()
        self._log.trim(before)

    def snapshot(self) -> JoinerState:
        if self.busy or self._log.missing:
            raise RuntimeError("A snapshot needs a joiner that is neither busy nor being refilled.")
        context = self._context
        used = context.departed != 0
        return JoinerState(
            position=self._position,
            oldest=self.oldest,
            clock=self.clock,
            watermarks={feed: list(watermarks) for feed, watermarks in self._watermarks.items()},
            event_log=self._log.snapshot(),
            reorder_buffer=self._pending.snapshot(),
            events=[id_queue.pack(page, _EVENT_FIELDS) for page in id_queue.pages(self._events)],
            early=[id_queue.pack(page, _EARLY_FIELDS) for page in id_queue.pages(self._early)],
            rule_counters=_fields(context.counters),
            feed=_fields(context.detector),
            departed_slots=np.packbits(used) if used.any() else np.empty(0, np.uint8),
            departed=context.departed[used],
            coverage=context.coverage.copy(),
            totals=context.totals.copy(),
            codec=id_queue.CODEC,
            reporters=(id_queue.reporters_of(self._events), id_queue.reporters_of(self._early))
            if len(self._events.reporters)
            else None,
        )

    def missing(self) -> range:
        """The stretch of the log to give to `refill`, in order. It shrinks as that is done."""
        return self._log.missing

    def refill(self, observations: Observations, position: int) -> None:
        """Take a record from before the snapshot, which is ignored unless the archive lacks it."""
        self._log.refill(observations, position)
        self._restore_events()

    def _new_context(self) -> rules.Context:
        config = self.config
        keep = config.keep_negatives if len(config.classes) == 2 else 1.0
        settings = (config.wait, keep, config.max_waiting, self._max_early, config.unlabelled == "negative")
        counters = np.zeros(1, rules.COUNTERS)
        counters[["now", "period_start"]] = -math.inf
        return rules.Context(
            np.array([settings], rules.SETTINGS),
            counters,
            new_detector(),
            np.zeros(_DEPARTED_SLOTS, np.uint32),
            coverage.new_coverage(),
            np.zeros(rules.TOTALS, np.int64),
        )

    def _restore(self, state: JoinerState) -> None:
        context = self._context
        self._position, self.clock = state.position, state.clock
        self._watermarks = {feed: list(watermarks) for feed, watermarks in state.watermarks.items()}
        for name, value in state.rule_counters.items():
            context.counters[name] = value
        if self.config.unlabelled == "negative":
            for name, value in state.feed.items():
                context.detector[name] = value
        context.departed[np.flatnonzero(np.unpackbits(state.departed_slots))] = state.departed
        context.coverage[:], context.totals[:] = state.coverage, state.totals
        for packed in state.early:
            page = id_queue.unpack(packed, _EARLY_FIELDS, state.codec)
            self._early = id_queue.with_capacity(self._early, len(page), self._max_early)
            id_queue.extend(self._early, page)
        self._unrestored = state
        self._restore_events()

    def _restore_events(self) -> None:
        if self._unrestored is None or self._log.missing:
            return
        state, self._unrestored = self._unrestored, None
        for packed in state.events:
            page = id_queue.unpack(packed, _EVENT_FIELDS, state.codec)
            page["id"] = self._log.ids(page["place"].copy())
            self._events = id_queue.with_capacity(self._events, len(page), self.config.max_waiting)
            id_queue.extend(self._events, page)
        if state.reporters:
            self._keep_reporters(*state.reporters)

    def _keep_reporters(self, of_events: np.ndarray, of_early: np.ndarray) -> None:
        self._events = id_queue.with_reporters(self._events, of_events)
        self._early = id_queue.with_reporters(self._early, of_early)

    def _drop_labels(self, selection: Selection) -> None:
        """Unlabel the waiting events whose labels the trainer was shown and now forgets.

        It takes those out of the counts itself, so a later label for such an event must not take them out
        again.
        """
        while self.busy:
            self._step()
        entries, reporters = self._events.entries, self._events.reporters
        for span in id_queue.spans(self._events):
            page = entries[span]
            givers = reporters[span] if len(reporters) else np.zeros(len(page), np.uint64)
            dropped = selection.covers(page["time"] + page["delay"], givers, page["id"])
            dropped &= (page["label"] != NO_LABEL) & (page["revision"] > 0)
            page["label"][dropped], givers[dropped] = NO_LABEL, 0
            page["flags"][dropped] &= ~np.uint8(rules.AUDITED)

    def _advance(self, watermarks: tuple[Watermark, ...]) -> None:
        for watermark in watermarks:
            times = self._watermarks[watermark.feed]
            times += [-math.inf] * (max(watermark.partitions, watermark.partition + 1) - len(times))
            # A feed that once had more partitions must not wait for those that are gone.
            for each in range(watermark.partition, len(times), watermark.partitions):
                times[each] = max(times[each], float(watermark.time))
        clock = min(min(self._watermarks["events"]), min(self._watermarks["labels"]))
        if clock > self.clock:
            self.clock, self.busy = clock, True

    def _step(self) -> None:
        pending, capacity, out = self._pending, self.config.max_waiting, self._out
        if self.muted or max(out.counts.tolist()) > 2 * STEP:
            self._collect()
        until, order = pending.read(self.clock, STEP)
        coming = min(pending.size, STEP)
        self._events = id_queue.with_capacity(self._events, coming, capacity, bounded=True)
        self._early = id_queue.with_capacity(self._early, coming, self._max_early, bounded=True)
        steps, state = STEP, (self._events, self._early, self._context, out)
        while True:
            pending.size, steps, finished = rules.advance(
                pending.heap, pending.size, until, order, steps, *state
            )
            if finished or not steps:
                break
            self._find_copies()
        self.busy = not finished or until < self.clock
        if self.muted:
            self._reported = self._context.totals.tolist()
            out.counts[:] = 0

    def _find_copies(self) -> None:
        heap = self._pending.heap
        items = rules.uncompared(heap, self._pending.size, self._events, self._context)
        repeats, originals = (keys_of(self._log.evidence(heap[at][items])) for at in ("order", "original"))
        heap["is_copy"][items] = are_copies(repeats, originals)

    def _collect(self) -> None:
        """Fetch the evidence for the output of several steps at once, and empty it."""
        out = self._out
        counts = out.counts.tolist()
        for channel in (rules.COUNTED, rules.UNCOUNTED):
            if n := counts[channel]:
                # An event's sighting and its label are often counted together.
                places = KeyTable(n)
                events = places.add(out.places[channel, :n].view(np.uint64))
                evidence = self._log.evidence(places.keys.view(np.int64), count_features=False)
                entries = events, out.labels[channel, :n], out.times[channel, :n]
                self._counts.append(self._tally.sum(evidence, *entries, withdrawn=channel == rules.UNCOUNTED))
        if n := counts[rules.EXAMPLES]:
            ids, revisions = out.ids[:n].copy(), out.revisions[:n].copy()
            times, labels = out.times[rules.EXAMPLES, :n].copy(), out.labels[rules.EXAMPLES, :n].copy()
            sampling_weights, audited = out.sampling_weights[:n].copy(), out.audited[:n].copy()
            evidence = self._log.evidence(out.places[rules.EXAMPLES, :n])
            rest = out.label_times[:n].copy(), out.waiting[:n].copy(), out.reporters[:n].copy()
            self._examples.append(
                Examples(ids, revisions, times, labels, sampling_weights, audited, evidence, *rest)
            )
        if n := counts[rules.DELAYS]:
            self._delays.append(out.times[rules.DELAYS, :n].copy())
        out.counts[:] = 0

    def _release(self) -> None:
        self._collect()
        if not self._unrestored:
            head, count = self._events.extent
            now = self._context.counters["now"][0]
            self._log.forget(self._events.entries["time"][head] if count else now)


def _settled_and_waiting(parts: list[Examples]) -> tuple[Examples | None, Examples | None]:
    if not parts:
        return None, None
    examples = Examples.concatenate(parts)
    if not examples.waiting.any():
        return examples, None
    return examples[~examples.waiting] or None, examples[examples.waiting]


def _fields(record: np.ndarray) -> dict[str, Any]:
    return dict(zip(record.dtype.names or (), record.item(), strict=True))


def _named(totals: list[int]) -> tuple[dict[str, int], dict[str, int]]:
    """Outcomes and departures by name, without those at zero."""
    outcomes = {name: n for name, n in zip(OUTCOMES, totals, strict=False) if n}
    return outcomes, {name: n for name, n in zip(DEPARTURES, totals[len(OUTCOMES) :], strict=True) if n}
