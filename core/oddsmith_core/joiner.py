"""Matches labels to events, and turns them into examples for the trainer and updates for the counts.

The *clock* is the lowest mark of both feeds. A record takes effect once the clock is past its time, and
records do so in the order of their times. So a backlog joins as live traffic would, and everything here is a
pure function of the observations log: replaying it rebuilds the same state, however the work is cut up.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from oddsmith_core.archive import Archive
from oddsmith_core.batches import CountUpdates, Examples, Joined, Mark, Observations
from oddsmith_core.config import Config
from oddsmith_core.joining import coverage, line, rules
from oddsmith_core.joining.agenda import Agenda, AgendaState
from oddsmith_core.joining.feed import new_feed
from oddsmith_core.joining.rules import DEPARTURES, OUTCOMES
from oddsmith_core.joining.tape import Tape, TapeState
from oddsmith_core.table import KeyTable
from oddsmith_core.tally import Tally

__all__ = ["DEPARTURES", "OUTCOMES", "Joiner", "JoinerState"]

STEP = 1 << 14
"""The most records and departures that one call deals with."""
_DEPARTED_SLOTS = 1 << 20
_EARLY_ROOM = 1_000_000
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
    marks: dict[str, list[float]]
    tape: TapeState
    agenda: AgendaState
    events: list[bytes]
    early: list[bytes]
    ledger: dict[str, Any]
    feed: dict[str, Any]
    departed_slots: np.ndarray
    """A bit for each slot, set where `departed` has a value for it."""
    departed: np.ndarray
    coverage: np.ndarray
    totals: np.ndarray
    codec: line.Codec = "zlib"
    """How `events` and `early` are compressed."""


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
        self._marks: dict[str, list[float]] = {"events": [-math.inf], "labels": [-math.inf]}
        self._tape = Tape(archive, state.tape if state else TapeState(0, []))
        self._agenda = Agenda(self._tape, state.agenda if state else None)
        self._events, self._early = line.new_line(1), line.new_line(1)
        self._early_room = max(min(config.max_waiting, _EARLY_ROOM), config.max_waiting // 10)
        self._books = self._new_books()
        self._unrestored: list[tuple[bytes, line.Codec]] = []
        if state:
            self._restore(state)

        self._out = rules.new_output(4 * STEP)
        self._tally = Tally(config)
        self._examples: list[Examples] = []
        self._counts: list[CountUpdates] = []
        self._delays: list[np.ndarray] = []
        self._reported = self._books.totals.tolist()

    def observe(self, observations: Observations, position: int) -> None:
        if self._tape.missing:
            raise RuntimeError(f"The joiner still needs the records at {self._tape.missing} refilled.")
        if position <= self._position:
            raise ValueError(f"Position {position:,} does not come after {self._position:,}.")
        batches = [batch for batch in (observations.sightings, observations.labels) if batch]
        if batches and self.clock == math.inf:
            raise ValueError("Records came after the marks had ended both feeds.")
        self._position = position
        self._tape.begin(position)
        for batch in batches:
            self._agenda.add(batch, self.clock)
        self._advance(observations.marks)
        if self.busy:
            self._step()
        while self.busy and self.muted:
            self._step()

    def drain(self) -> Joined:
        """Everything that has come of the records since the last call, after one more step if `busy`."""
        if self.busy:
            self._step()
        self._collect()
        examples = Examples.concatenate(self._examples) if self._examples else None
        delays = np.concatenate(self._delays) if self._delays else np.empty(0)
        totals = self._books.totals.tolist()
        outcomes, departures = _named([now - then for now, then in zip(totals, self._reported, strict=True)])
        joined = Joined(examples, self._counts, outcomes, departures, delays)
        self._examples, self._counts, self._delays, self._reported = [], [], [], totals
        return joined

    @property
    def waiting(self) -> int:
        return int(self._events.extent[line.COUNT])

    @property
    def stalled(self) -> bool:
        """Labels have stopped where they were expected, so the counts should not be relied on."""
        return bool(self._books.feed["stalled"][0])

    def status(self) -> dict[str, Any]:
        feed, ledger = _fields(self._books.feed), _fields(self._books.ledger)
        outcomes, departures = _named(self._books.totals.tolist())
        labelled = coverage.describe(self._books.coverage)
        # Where silence is a negative, labels are meant to follow the score.
        labelled["varies_with_score"] &= self.config.unlabelled == "skip"
        return {
            "waiting": self.waiting,
            "early_labels": ledger["early"],
            "pending": len(self._agenda),
            "clock": self.clock if math.isfinite(self.clock) else None,
            "stalled": feed["stalled"],
            "held": feed["frozen_at"] < math.inf and not feed["opening"],
            "labels": outcomes,
            "departures": departures,
            "label_delay": ledger["delay"] if "joined" in outcomes else None,
            "archive_bytes": self._tape.bytes,
            **labelled,
        }

    @property
    def oldest(self) -> int | None:
        """The first position of the log that a restore from a snapshot taken now would need."""
        self._forget()
        return self._tape.oldest

    def trim(self, before: int | None = None) -> None:
        """Empty the archive of what is no longer needed, but for the records from `before` on."""
        self._forget()
        self._tape.trim(before)

    def snapshot(self) -> JoinerState:
        if self.busy or self._tape.missing:
            raise RuntimeError("A snapshot needs a joiner that is neither busy nor being refilled.")
        books = self._books
        used = books.departed != 0
        return JoinerState(
            position=self._position,
            oldest=self.oldest,
            clock=self.clock,
            marks={feed: list(marks) for feed, marks in self._marks.items()},
            tape=self._tape.snapshot(),
            agenda=self._agenda.snapshot(),
            events=[line.pack(page, _EVENT_FIELDS) for page in line.pages(self._events)],
            early=[line.pack(page, _EARLY_FIELDS) for page in line.pages(self._early)],
            ledger=_fields(books.ledger),
            feed=_fields(books.feed),
            departed_slots=np.packbits(used) if used.any() else np.empty(0, np.uint8),
            departed=books.departed[used],
            coverage=books.coverage.copy(),
            totals=books.totals.copy(),
            codec=line.CODEC,
        )

    def missing(self) -> range:
        """The stretch of the log to give to `refill`, in order. It shrinks as that is done."""
        return self._tape.missing

    def refill(self, observations: Observations, position: int) -> None:
        """Take a record from before the snapshot, which is ignored unless the archive lacks it."""
        self._tape.refill(observations, position)
        self._restore_events()

    def _new_books(self) -> rules.Books:
        config = self.config
        keep = config.keep_negatives if len(config.classes) == 2 else 1.0
        terms = (config.wait, keep, config.max_waiting, self._early_room, config.unlabelled == "negative")
        ledger = np.zeros(1, rules.LEDGER)
        ledger[["now", "period_start"]] = -math.inf
        return rules.Books(
            np.array([terms], rules.TERMS),
            ledger,
            new_feed(),
            np.zeros(_DEPARTED_SLOTS, np.uint32),
            coverage.new_coverage(),
            np.zeros(rules.TOTALS, np.int64),
        )

    def _restore(self, state: JoinerState) -> None:
        books = self._books
        self._position, self.clock = state.position, state.clock
        self._marks = {feed: list(marks) for feed, marks in state.marks.items()}
        for name, value in state.ledger.items():
            books.ledger[name] = value
        if self.config.unlabelled == "negative":
            for name, value in state.feed.items():
                books.feed[name] = value
        books.departed[np.flatnonzero(np.unpackbits(state.departed_slots))] = state.departed
        books.coverage[:], books.totals[:] = state.coverage, state.totals
        for packed in state.early:
            page = line.unpack(packed, _EARLY_FIELDS, state.codec)
            self._early = line.with_room(self._early, len(page), self._early_room)
            line.extend(self._early, page)
        self._unrestored = [(packed, state.codec) for packed in state.events]
        self._restore_events()

    def _restore_events(self) -> None:
        while self._unrestored and not self._tape.missing:
            packed, codec = self._unrestored.pop(0)
            page = line.unpack(packed, _EVENT_FIELDS, codec)
            page["id"] = self._tape.ids(page["place"].copy())
            self._events = line.with_room(self._events, len(page), self.config.max_waiting)
            line.extend(self._events, page)

    def _advance(self, marks: tuple[Mark, ...]) -> None:
        for mark in marks:
            times = self._marks[mark.feed]
            times += [-math.inf] * (max(mark.partitions, mark.partition + 1) - len(times))
            times[mark.partition] = max(times[mark.partition], float(mark.time))
        clock = min(min(self._marks["events"]), min(self._marks["labels"]))
        if clock > self.clock:
            self.clock, self.busy = clock, True

    def _step(self) -> None:
        agenda, room, out = self._agenda, self.config.max_waiting, self._out
        if self.muted or max(out.counts.tolist()) > 2 * STEP:
            self._collect()
        until, order = agenda.read(self.clock, STEP)
        coming = min(agenda.size, STEP)
        self._events = line.with_room(self._events, coming, room, bounded=True)
        self._early = line.with_room(self._early, coming, self._early_room, bounded=True)
        agenda.size, finished = rules.play(
            agenda.heap, agenda.size, until, order, STEP, self._events, self._early, self._books, out
        )
        self.busy = not finished or until < self.clock
        if self.muted:
            self._reported = self._books.totals.tolist()
            out.counts[:] = 0

    def _collect(self) -> None:
        """Fetch the evidence for the output of several steps at once, and empty it."""
        out = self._out
        counts = out.counts.tolist()
        for lane in (rules.COUNTED, rules.UNCOUNTED):
            if n := counts[lane]:
                # An event's sighting and its label are often counted together.
                places = KeyTable(n)
                events = places.add(out.places[lane, :n].view(np.uint64))
                evidence = self._tape.evidence(places.keys.view(np.int64))
                entries = events, out.labels[lane, :n], out.times[lane, :n]
                self._counts.append(self._tally.sum(evidence, *entries, withdrawn=lane == rules.UNCOUNTED))
        if n := counts[rules.EXAMPLES]:
            ids, revisions = out.ids[:n].copy(), out.revisions[:n].copy()
            times, labels = out.times[rules.EXAMPLES, :n].copy(), out.labels[rules.EXAMPLES, :n].copy()
            boosts, audited = out.boosts[:n].copy(), out.audited[:n].copy()
            evidence = self._tape.evidence(out.places[rules.EXAMPLES, :n])
            self._examples.append(Examples(ids, revisions, times, labels, boosts, audited, evidence))
        if n := counts[rules.DELAYS]:
            self._delays.append(out.times[rules.DELAYS, :n].copy())
        out.counts[:] = 0

    def _forget(self) -> None:
        self._collect()
        if not self._unrestored:
            head, count = self._events.extent
            self._tape.forget(self._events.entries["time"][head] if count else self._books.ledger["now"][0])


def _fields(record: np.ndarray) -> dict[str, Any]:
    return dict(zip(record.dtype.names or (), record.item(), strict=True))


def _named(totals: list[int]) -> tuple[dict[str, int], dict[str, int]]:
    """Outcomes and departures by name, without those at zero."""
    outcomes = {name: n for name, n in zip(OUTCOMES, totals, strict=False) if n}
    return outcomes, {name: n for name, n in zip(DEPARTURES, totals[len(OUTCOMES) :], strict=True) if n}
