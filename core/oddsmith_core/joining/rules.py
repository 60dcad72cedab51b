"""What each event and label does, taken one at a time in the order in which they happened."""

from typing import Any, NamedTuple

import numpy as np

from oddsmith_core.batches import NO_LABEL
from oddsmith_core.jit import bare_kernel, inline
from oddsmith_core.joining import feed as feeds
from oddsmith_core.joining.agenda import IS_LABEL, pop, precedes
from oddsmith_core.joining.coverage import ARRIVED, count_label
from oddsmith_core.joining.line import (
    COUNT,
    NOWHERE,
    UNLINKED,
    Line,
    append,
    find,
    nth,
    remove_oldest,
    unlink,
    warm,
    warm_chain,
)
from oddsmith_core.keys import mix
from oddsmith_core.lanes import prefetch

OUTCOMES = ("joined", "corrected", "repeated", "withdrawn", "superseded", "late", "unmatched", "dropped")
"""What can become of a label. Each label is counted under exactly one."""
_JOINED, _CORRECTED, _SAME, _WITHDRAWN, _SUPERSEDED, _LATE, _UNMATCHED, _DROPPED = range(len(OUTCOMES))
DEPARTURES = ("labelled", "negative", "unlabelled", "repeated", "crowded", "discarded")
"""How an event can stop waiting."""
TOTALS = len(OUTCOMES) + len(DEPARTURES)
_LABELLED, _NEGATIVE, _UNLABELLED, _REPEATED, _CROWDED, _DISCARDED = range(len(OUTCOMES), TOTALS)

LANES = 4
COUNTED, UNCOUNTED, EXAMPLES, DELAYS = range(LANES)
"""The lanes of output: sightings and labels for the tally, labels to take back from it, the examples, and how
long each joined label took."""

# An entry's flags. The top three bits are its band.
_AUDITED, _IS_REPEATED, _DEFERRED, _FED, _BAND_SHIFT = 2, 4, 8, 16, 5
_AHEAD = 6
_SAMPLE_SEED = np.uint64(0x4E454741)

TERMS = np.dtype(
    [("wait", "<f8"), ("keep", "<f8"), ("room", "<i8"), ("early_room", "<i8"), ("negative", "?")], align=True
)
LEDGER = np.dtype(
    [
        ("now", "<f8"),  # everything before this time has happened
        ("early", "<i8"),
        ("delay", "<f8"),  # a running mean
        ("period_start", "<f8"),  # these four spread the room over a wait, when events outnumber it
        ("period_events", "<i8"),
        ("period_admitted", "<i8"),
        ("paced", "?"),
    ],
    align=True,
)


class Books(NamedTuple):
    """All that the rules read and change, but for the two lines."""

    terms: np.ndarray
    ledger: np.ndarray
    feed: np.ndarray
    departed: np.ndarray
    """uint32: part of each id that left lately, at a slot given by another part. It tells late from early."""
    coverage: np.ndarray
    totals: np.ndarray


class Output(NamedTuple):
    """One row of each array is a lane, filled up to its count. A move adds at most two to each lane."""

    counts: np.ndarray
    places: np.ndarray
    times: np.ndarray
    labels: np.ndarray
    ids: np.ndarray
    """This and the rest are for examples alone."""
    revisions: np.ndarray
    boosts: np.ndarray
    audited: np.ndarray


def new_output(room: int) -> Output:
    lanes = [np.empty((LANES, room), kind) for kind in (np.int64, np.float64, np.int16)]
    examples = [np.empty(room, kind) for kind in (np.uint64, np.uint8, np.float32, np.bool_)]
    return Output(np.zeros(LANES, np.int64), *lanes, *examples)


# The rules allocate nothing, and counting references to their arrays would take most of the time.
@bare_kernel
def play(
    heap: np.ndarray,
    size: int,
    until: float,
    order: int,
    moves: int,
    events: Line,
    early: Line,
    books: Books,
    out: Output,
) -> tuple[int, bool]:
    """Make up to so many `moves` before (`until`, `order`). Returns the heap's size, and if that was all."""
    terms, feed, ledger = books.terms[0], books.feed[0], books.ledger[0]
    for _ in range(moves):
        due = size > 0 and precedes(heap[1], until, order)
        now = ledger.now = heap[1].time if due else until
        turn = min(feed.stall_at, feeds.judgement_at(feed, terms.wait))
        if events.extent[COUNT] and nth(events, 0).time + terms.wait < min(now, turn, feed.frozen_at):
            _end_wait(events, books, out)
        elif events.extent[COUNT] > terms.room and not terms.negative:
            _leave(events, books, _CROWDED if nth(events, 0).label == NO_LABEL else _LABELLED)
        elif early.extent[COUNT] and nth(early, 0).time + terms.wait < now:
            _give_up(early, books, _UNMATCHED)
        elif early.extent[COUNT] > terms.early_room:
            _give_up(early, books, _DROPPED)
        elif turn < now and turn == feed.stall_at:
            feeds.stall(feed)
        elif turn < now:
            _judge(events, feed, terms.wait)
        elif now == np.inf and feed.stalled:
            feeds.note_life(feed, np.finfo(np.float64).max, terms.wait, 0)  # The stream has ended.
        elif not due:
            return size, True
        else:
            pop(heap, size)
            size -= 1
            for soon in range(2, min(size + 1, 4)):
                warm(events, heap[soon].id)
            warm_chain(events, heap[1].id)
            if heap[0].order & IS_LABEL:
                _take_label(heap[0], events, early, books, out)
            else:
                _take_event(heap[0], events, early, books, out)
    return size, False


@inline
def _take_event(item: Any, events: Line, early: Line, books: Books, out: Output) -> None:
    terms, feed, now = books.terms[0], books.feed[0], item.time
    label, audited, fed = item.label, item.audited != 0, False
    if terms.negative:
        if label != NO_LABEL:
            feeds.note_first_label(feed, now, terms.wait, events.extent[COUNT])
        feeds.note_event(feed, now, terms.wait)

    index = find(early, item.id) if books.ledger[0].early else NOWHERE
    if index != NOWHERE:
        unlink(early, index)
        books.ledger[0].early -= 1
        if terms.negative:
            feeds.note_life(feed, now, terms.wait, 0)
        if label == NO_LABEL:
            label, audited, fed = early.entries[index].label, early.entries[index].flags & _AUDITED != 0, True
        else:
            books.totals[_SUPERSEDED] += 1

    index = find(events, item.id)
    if index != NOWHERE:
        unlink(events, index)
        if not feeds.is_overdue(feed, events.entries[index].time, now, terms.wait):
            events.entries[index].flags |= _IS_REPEATED

    if terms.negative and not _admit(books, now, events.extent[COUNT]):
        _remember(books.departed, item.id)
        books.totals[_CROWDED] += 1
        books.totals[_DROPPED] += label != NO_LABEL
        return
    deferred = terms.negative and not feeds.is_trusted(feed, now, terms.wait)
    event = append(events, item.id, item.band << _BAND_SHIFT | _DEFERRED * deferred)
    event.time, event.place, event.delay, event.label, event.revision = now, item.order, 0, NO_LABEL, 0
    books.coverage[ARRIVED, item.band] += 1
    feed.admitted += 1
    if not deferred:
        _emit(out, COUNTED, event.place, now, NO_LABEL)
    if label != NO_LABEL:
        _label(event, label, audited, fed, now, books, out)


@inline
def _admit(books: Books, now: float, waiting: int) -> bool:
    """Where silence is a negative, newcomers give way: pushing out the oldest would let no wait end."""
    terms, ledger = books.terms[0], books.ledger[0]
    if now >= ledger.period_start + terms.wait:
        ledger.paced = ledger.period_events > terms.room and now < ledger.period_start + 2 * terms.wait
        ledger.period_start, ledger.period_events, ledger.period_admitted = now, 0, 0
    ledger.period_events += 1
    allowed = terms.room * ((now - ledger.period_start) / terms.wait + 1 / 64)
    admitted = waiting < terms.room and not (ledger.paced and ledger.period_admitted > allowed)
    ledger.period_admitted += admitted
    return admitted


@inline
def _take_label(item: Any, events: Line, early: Line, books: Books, out: Output) -> None:
    terms, feed, now = books.terms[0], books.feed[0], item.time
    if terms.negative:
        feeds.note_first_label(feed, now, terms.wait, events.extent[COUNT])
        feeds.note_life(feed, now, terms.wait, 1)
    index = find(events, item.id)
    if index != NOWHERE and not feeds.is_overdue(feed, events.entries[index].time, now, terms.wait):
        _label(events.entries[index], item.label, item.audited != 0, True, now, books, out)
    elif index != NOWHERE or _remembers(books.departed, item.id):
        books.totals[_LATE] += 1
    else:
        index, audited = find(early, item.id), item.audited != 0
        if index != NOWHERE:
            unlink(early, index)
            books.ledger[0].early -= 1
            books.totals[_SUPERSEDED] += 1
            audited |= early.entries[index].flags & _AUDITED != 0
        if item.label == NO_LABEL:
            books.totals[_UNMATCHED if index == NOWHERE else _WITHDRAWN] += 1
        else:
            entry = append(early, item.id, _AUDITED * audited)
            entry.time, entry.label = now, item.label
            books.ledger[0].early += 1


@inline
def _label(event: Any, label: int, audited: bool, fed: bool, now: float, books: Books, out: Output) -> None:
    feed, ledger, before = books.feed[0], books.ledger[0], event.label
    # Being in the random sample belongs to the event, so it outlasts a correction.
    newly_audited = audited and label != NO_LABEL and not event.flags & _AUDITED
    event.flags = event.flags & ~_AUDITED if label == NO_LABEL else event.flags | _AUDITED * audited
    if fed and not event.flags & _FED:
        event.flags |= _FED
        feed.joins += 1
    if label == NO_LABEL:
        books.totals[_WITHDRAWN] += 1
    elif before == NO_LABEL:
        books.totals[_JOINED] += 1
        count_label(books.coverage, event.flags >> _BAND_SHIFT, audited)
        ledger.delay += (now - event.time - ledger.delay) / min(books.totals[_JOINED], 1000)
        _emit(out, DELAYS, event.place, now - event.time, label)
    else:
        books.totals[_SAME if label == before else _CORRECTED] += 1

    event.label = label
    if label != before and not event.flags & _DEFERRED:
        if before != NO_LABEL:
            _emit(out, UNCOUNTED, event.place, event.time + event.delay, before)
        if label != NO_LABEL:
            # A backlog counts from when it was due, or it would read as a burst of positives.
            held_up = not feed.opening and event.time < feed.gap_end
            event.delay = max((min(now, feed.gap_start) if held_up else now) - event.time, 0.0)
            _emit(out, COUNTED, event.place, event.time + event.delay, label)
    if (label != before or newly_audited) and not books.terms[0].negative:
        _teach(event, label, books.terms[0].keep, out)


@inline
def _teach(event: Any, label: int, keep: float, out: Output) -> None:
    """Make the trainer hold this label for the event, or none if it is a negative outside the sample."""
    audited = event.flags & _AUDITED != 0
    sampled = label == 0 and not audited
    if sampled and (mix(event.id ^ _SAMPLE_SEED) >> np.uint64(11)) >= keep * 2.0**53:
        label = NO_LABEL
    if label != NO_LABEL or event.revision:
        at = out.counts[EXAMPLES]
        out.ids[at], out.revisions[at], out.audited[at] = event.id, event.revision, audited
        out.boosts[at] = 1 / keep if sampled else 1
        _emit(out, EXAMPLES, event.place, event.time, label)
        event.revision = 0 if label == NO_LABEL else min(event.revision + 1, 255)


@inline
def _end_wait(events: Line, books: Books, out: Output) -> None:
    terms, feed, event = books.terms[0], books.feed[0], nth(events, 0)
    if terms.negative and (feed.first_label == np.inf or event.time < feed.discard_before):
        how = _DISCARDED
    elif event.label != NO_LABEL:
        how = _LABELLED
    elif event.flags & _IS_REPEATED:
        how = _REPEATED
    else:
        how = _NEGATIVE if terms.negative else _UNLABELLED
    if event.flags & _DEFERRED and how != _DISCARDED:
        _emit(out, COUNTED, event.place, event.time, NO_LABEL)
        if how == _LABELLED:
            _emit(out, COUNTED, event.place, event.time, event.label)
    if terms.negative and how in (_LABELLED, _NEGATIVE):
        _teach(event, max(event.label, 0), terms.keep, out)
    _leave(events, books, how)


@inline
def _leave(events: Line, books: Books, how: int) -> None:
    _remember(books.departed, nth(events, 0).id)
    books.totals[how] += 1
    if events.extent[COUNT] > 2 * _AHEAD:
        warm(events, nth(events, 2 * _AHEAD).id)
        warm_chain(events, nth(events, _AHEAD).id)
        prefetch(books.departed, np.int64(_trace(books.departed, nth(events, _AHEAD).id)[0]))
    remove_oldest(events)


@inline
def _give_up(early: Line, books: Books, outcome: int) -> None:
    if not nth(early, 0).flags & UNLINKED:
        books.totals[outcome] += 1
        books.ledger[0].early -= 1
    remove_oldest(early)


@inline
def _judge(events: Line, feed: Any, wait: float) -> None:
    held = in_gap = joined = after = joined_after = 0
    for n in range(events.extent[COUNT]):
        event = nth(events, n)
        if event.time >= feed.gap_end:
            after += 1
            joined_after += event.flags & _FED != 0
        elif event.time >= feed.discard_before:
            held += 1
            in_gap += event.time >= feed.gap_start
            joined += event.flags & _FED != 0
    feeds.judge(feed, wait, held, in_gap, joined, after, joined_after)


@inline
def _trace(departed: np.ndarray, identity: np.uint64) -> tuple[np.uint64, np.uint32]:
    bits = mix(identity)
    return bits & np.uint64(len(departed) - 1), np.uint32(bits >> np.uint64(32) | np.uint64(1))


@inline
def _remember(departed: np.ndarray, identity: np.uint64) -> None:
    slot, trace = _trace(departed, identity)
    departed[slot] = trace


@inline
def _remembers(departed: np.ndarray, identity: np.uint64) -> bool:
    slot, trace = _trace(departed, identity)
    return departed[slot] == trace


@inline
def _emit(out: Output, lane: int, place: int, time: float, label: int) -> None:
    at = out.counts[lane]
    out.places[lane, at], out.times[lane, at], out.labels[lane, at] = place, time, label
    out.counts[lane] = at + 1
