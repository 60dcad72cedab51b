"""What each event and label does, taken one at a time in the order in which they happened."""

from typing import Any, NamedTuple

import numpy as np

from oddsmith_core.batches import NO_LABEL
from oddsmith_core.joining import label_outage
from oddsmith_core.joining.coverage import ARRIVED, count_label
from oddsmith_core.joining.id_queue import (
    COUNT,
    HEAD,
    NOWHERE,
    UNLINKED,
    IdQueue,
    append,
    find,
    index_of,
    nth,
    prefetch_bucket,
    prefetch_entry,
    remove_oldest,
    reporter_at,
    set_reporter,
    unlink,
)
from oddsmith_core.joining.reorder_buffer import IS_LABEL, pop, precedes
from oddsmith_core.kernels.jit import bare_kernel, inline, kernel
from oddsmith_core.kernels.lanes import prefetch
from oddsmith_core.kernels.mixing import mix

OUTCOMES = ("joined", "corrected", "repeated", "withdrawn", "superseded", "late", "unmatched", "dropped")
"""What can become of a label. Each label is counted under exactly one."""
_JOINED, _CORRECTED, _SAME, _WITHDRAWN, _SUPERSEDED, _LATE, _UNMATCHED, _DROPPED = range(len(OUTCOMES))
DEPARTURES = ("labelled", "negative", "unlabelled", "repeated", "crowded", "discarded")
"""How an event can stop waiting."""
TOTALS = len(OUTCOMES) + len(DEPARTURES)
_LABELLED, _NEGATIVE, _UNLABELLED, _REPEATED, _CROWDED, _DISCARDED = range(len(OUTCOMES), TOTALS)

CHANNELS = 4
COUNTED, UNCOUNTED, EXAMPLES, DELAYS = range(CHANNELS)
"""The channels of output: sightings and labels for the tally, labels to take back from it, the examples, and
how long each joined label took."""

# An entry's flags. The top three bits are its band of probability (see `coverage`).
# A deferred event came while labels could not be expected, so it is counted only when its wait ends.
AUDITED, _IS_REPEATED, _DEFERRED, _FROM_FEED, _BAND_SHIFT = 2, 4, 8, 16, 5
_AHEAD = 6
_COMPARED_AHEAD = 1024
_NOBODY = np.uint64(0)
_NEGATIVES_SEED, _PREVIEWS_SEED = np.uint64(0x4E454741), np.uint64(0x50524556)
_PREVIEWS = 250_000
"""About the most waiting events that the trainer is shown. Past it, they are a uniform sample."""

SETTINGS = np.dtype(
    [("wait", "<f8"), ("keep", "<f8"), ("max_waiting", "<i8"), ("max_early", "<i8"), ("negative", "?")],
    align=True,
)
# Snapshots store these fields by name.
COUNTERS = np.dtype(
    [
        ("now", "<f8"),  # everything before this time has happened
        ("early", "<i8"),
        ("delay", "<f8"),  # a running mean
        ("period_start", "<f8"),  # these four spread `max_waiting` over a wait, when events outnumber it
        ("period_events", "<i8"),
        ("period_admitted", "<i8"),
        ("paced", "?"),
    ],
    align=True,
)


class Context(NamedTuple):
    """All that the rules read and change, but for the two queues: of waiting events, and of early labels."""

    settings: np.ndarray
    counters: np.ndarray
    detector: np.ndarray
    """Of outages of the label feed: see `label_outage`."""
    departed: np.ndarray
    """uint32: part of each id that left lately, at a slot given by another part. It tells late from early."""
    coverage: np.ndarray
    totals: np.ndarray


class Output(NamedTuple):
    """One row of each array is a channel, filled up to its count. A step adds at most two to each channel."""

    counts: np.ndarray
    places: np.ndarray
    times: np.ndarray
    labels: np.ndarray
    ids: np.ndarray
    """This and the rest are for examples alone."""
    revisions: np.ndarray
    sampling_weights: np.ndarray
    audited: np.ndarray
    label_times: np.ndarray
    waiting: np.ndarray
    reporters: np.ndarray


def new_output(capacity: int) -> Output:
    channels = [np.empty((CHANNELS, capacity), kind) for kind in (np.int64, np.float64, np.int16)]
    kinds = np.uint64, np.uint8, np.float32, np.bool_, np.float64, np.bool_, np.uint64
    examples = [np.empty(capacity, kind) for kind in kinds]
    return Output(np.zeros(CHANNELS, np.int64), *channels, *examples)


# The rules allocate nothing, and counting references to their arrays would take most of the time.
@bare_kernel
def advance(
    heap: np.ndarray,
    size: int,
    until: float,
    order: int,
    steps: int,
    events: IdQueue,
    early: IdQueue,
    context: Context,
    out: Output,
) -> tuple[int, int, bool]:
    """Take up to so many `steps` before (`until`, `order`).

    Returns the heap's size, the steps left, and whether that was all. It stops early at a record that must
    first be compared with a waiting event, whose evidence may lie on disk: see `uncompared`.
    """
    settings, detector, counters = context.settings[0], context.detector[0], context.counters[0]
    for left in range(steps, 0, -1):
        due = size > 0 and precedes(heap[1], until, order)
        now = counters.now = heap[1].time if due else until
        transition = min(detector.stall_at, label_outage.judgement_at(detector, settings.wait))
        if events.extent[COUNT] and nth(events, 0).time + settings.wait < min(
            now, transition, detector.frozen_at
        ):
            _end_wait(events, context, out)
        elif events.extent[COUNT] > settings.max_waiting and not settings.negative:
            _depart(events, context, _CROWDED if nth(events, 0).label == NO_LABEL else _LABELLED)
        elif early.extent[COUNT] and nth(early, 0).time + settings.wait < now:
            _drop_early_label(early, context, _UNMATCHED)
        elif early.extent[COUNT] > settings.max_early:
            _drop_early_label(early, context, _DROPPED)
        elif transition < now and transition == detector.stall_at:
            label_outage.stall(detector)
        elif transition < now:
            _judge_outage(events, detector, settings.wait)
        elif now == np.inf and detector.stalled:
            # The stream has ended.
            label_outage.note_label(detector, np.finfo(np.float64).max, settings.wait, 0)
        elif not due:
            return size, left, True
        else:
            original = _original_of(heap[1], events, context)
            if original != NOWHERE and original != heap[1].original:
                return size, left, False
            pop(heap, size)
            size -= 1
            for soon in range(2, min(size + 1, 4)):
                prefetch_bucket(events, heap[soon].id)
            prefetch_entry(events, heap[1].id)
            if heap[0].order & IS_LABEL or (original != NOWHERE and heap[0].is_copy):
                _take_label(heap[0], events, early, context, out)
            else:
                _take_event(heap[0], events, early, context, out)
    return size, 0, False


@kernel
def uncompared(heap: np.ndarray, size: int, events: IdQueue, context: Context) -> np.ndarray:
    """The indices of the heap's next items that may be copies. Each is given its `original`."""
    indices, count = np.empty(min(size, _COMPARED_AHEAD), np.int64), 0
    for index in range(1, len(indices) + 1):
        original = _original_of(heap[index], events, context)
        if original != NOWHERE and original != heap[index].original:
            heap[index].original, indices[count] = original, index
            count += 1
    return indices[:count]


@inline
def _original_of(item: Any, events: IdQueue, context: Context) -> int:
    """For an event with a label: the place of the one that waits under its id with no label of its own."""
    index = NOWHERE if item.order & IS_LABEL or item.label == NO_LABEL else find(events, item.id)
    if index == NOWHERE:
        return NOWHERE
    event = events.entries[index]
    if label_outage.is_overdue(context.detector[0], event.time, item.time, context.settings[0].wait):
        return NOWHERE
    return event.place if event.label == NO_LABEL or event.flags & _FROM_FEED else NOWHERE


@inline
def _take_event(item: Any, events: IdQueue, early: IdQueue, context: Context, out: Output) -> None:
    settings, detector, now = context.settings[0], context.detector[0], item.time
    label, audited, reporter, from_feed = item.label, item.audited != 0, item.reporter, False
    if settings.negative:
        if label != NO_LABEL:
            label_outage.note_first_label(detector, now, settings.wait, events.extent[COUNT])
        label_outage.note_event(detector, now, settings.wait)

    index = find(early, item.id) if context.counters[0].early else NOWHERE
    if index != NOWHERE:
        unlink(early, index)
        context.counters[0].early -= 1
        if settings.negative:
            label_outage.note_label(detector, now, settings.wait, 0)
        if label == NO_LABEL:
            label, audited, from_feed = (
                early.entries[index].label,
                early.entries[index].flags & AUDITED != 0,
                True,
            )
            reporter = reporter_at(early, index)
        else:
            context.totals[_SUPERSEDED] += 1

    index = find(events, item.id)
    if index != NOWHERE:
        unlink(events, index)
        if not label_outage.is_overdue(detector, events.entries[index].time, now, settings.wait):
            events.entries[index].flags |= _IS_REPEATED

    if settings.negative and not _admit(context, now, events.extent[COUNT]):
        _remember(context.departed, item.id)
        context.totals[_CROWDED] += 1
        context.totals[_DROPPED] += label != NO_LABEL
        return
    deferred = settings.negative and not label_outage.is_trusted(detector, now, settings.wait)
    event = append(events, item.id, item.band << _BAND_SHIFT | _DEFERRED * deferred)
    event.time, event.place, event.delay, event.label, event.revision = now, item.order, 0, NO_LABEL, 0
    context.coverage[ARRIVED, item.band] += 1
    detector.admitted += 1
    if not deferred:
        _emit(out, COUNTED, event.place, now, NO_LABEL)
        if settings.negative and _is_sampled(item.id, _PREVIEWS_SEED, _PREVIEWS / events.extent[COUNT]):
            event.revision = 1
            _preview(event, 0, _NOBODY, settings.keep, out)
    if label != NO_LABEL:
        _label(
            events,
            index_of(events, events.extent[COUNT] - 1),
            label,
            audited,
            reporter,
            from_feed,
            now,
            context,
            out,
        )


@inline
def _admit(context: Context, now: float, waiting: int) -> bool:
    """Where silence is a negative, a full queue refuses new events, or none would finish its wait."""
    settings, counters = context.settings[0], context.counters[0]
    if now >= counters.period_start + settings.wait:
        counters.paced = (
            counters.period_events > settings.max_waiting and now < counters.period_start + 2 * settings.wait
        )
        counters.period_start, counters.period_events, counters.period_admitted = now, 0, 0
    counters.period_events += 1
    allowed = settings.max_waiting * ((now - counters.period_start) / settings.wait + 1 / 64)
    admitted = waiting < settings.max_waiting and not (counters.paced and counters.period_admitted > allowed)
    counters.period_admitted += admitted
    return admitted


@inline
def _take_label(item: Any, events: IdQueue, early: IdQueue, context: Context, out: Output) -> None:
    settings, detector, now = context.settings[0], context.detector[0], item.time
    if settings.negative:
        label_outage.note_first_label(detector, now, settings.wait, events.extent[COUNT])
        label_outage.note_label(detector, now, settings.wait, 1)
    index = find(events, item.id)
    if index != NOWHERE and not label_outage.is_overdue(
        detector, events.entries[index].time, now, settings.wait
    ):
        _label(events, index, item.label, item.audited != 0, item.reporter, True, now, context, out)
    elif index != NOWHERE or _remembers(context.departed, item.id):
        context.totals[_LATE] += 1
    else:
        index, audited = find(early, item.id), item.audited != 0
        if index != NOWHERE:
            unlink(early, index)
            context.counters[0].early -= 1
            context.totals[_SUPERSEDED] += 1
            audited |= early.entries[index].flags & AUDITED != 0
        if item.label == NO_LABEL:
            context.totals[_UNMATCHED if index == NOWHERE else _WITHDRAWN] += 1
        else:
            entry = append(early, item.id, AUDITED * audited)
            entry.time, entry.label = now, item.label
            set_reporter(early, index_of(early, early.extent[COUNT] - 1), item.reporter)
            context.counters[0].early += 1


@inline
def _label(
    events: IdQueue,
    index: int,
    label: int,
    audited: bool,
    reporter: np.uint64,
    from_feed: bool,
    now: float,
    context: Context,
    out: Output,
) -> None:
    event = events.entries[index]
    detector, counters, before = context.detector[0], context.counters[0], event.label
    negative, keep = context.settings[0].negative, context.settings[0].keep
    labelled_by = _NOBODY if label == NO_LABEL else reporter
    new_reporter = labelled_by != reporter_at(events, index)
    set_reporter(events, index, labelled_by)
    # Being in the random sample belongs to the event, so it outlasts a correction.
    newly_audited = audited and label != NO_LABEL and not event.flags & AUDITED
    event.flags = event.flags & ~AUDITED if label == NO_LABEL else event.flags | AUDITED * audited
    if from_feed and not event.flags & _FROM_FEED:
        event.flags |= _FROM_FEED
        detector.joins += 1
    if label == NO_LABEL:
        context.totals[_WITHDRAWN] += 1
    elif before == NO_LABEL:
        context.totals[_JOINED] += 1
        count_label(context.coverage, event.flags >> _BAND_SHIFT, audited)
        counters.delay += (now - event.time - counters.delay) / min(context.totals[_JOINED], 1000)
        _emit(out, DELAYS, event.place, now - event.time, label)
    else:
        context.totals[_SAME if label == before else _CORRECTED] += 1

    event.label = label
    if label != before and event.flags & _DEFERRED:
        event.delay = now - event.time
    elif label != before or (new_reporter and not negative):
        if before != NO_LABEL:
            _emit(out, UNCOUNTED, event.place, event.time + event.delay, before)
        if label != NO_LABEL:
            # A backlog counts from when it was due, or it would read as a burst of positives.
            held_up = not detector.opening and event.time < detector.gap_end
            event.delay = max((min(now, detector.gap_start) if held_up else now) - event.time, 0.0)
            _emit(out, COUNTED, event.place, event.time + event.delay, label)
    changed = label != before or newly_audited or new_reporter
    # The trainer may hold other reporters' labels than the latest, so it hears of every withdrawal.
    if not negative and (changed or label == NO_LABEL):
        _settle(event, label, reporter, keep, out)
    elif negative and changed and event.revision:
        _preview(event, max(label, 0), labelled_by, keep, out)


@inline
def _is_sampled(identity: np.uint64, seed: np.uint64, share: float) -> bool:
    return bool((mix(identity ^ seed) >> np.uint64(11)) < share * 2.0**53)


@inline
def _downsampled(event: Any, label: int, keep: float) -> tuple[int, float]:
    """The label, or none for a negative outside the sample, and how many examples it stands for."""
    if label != 0 or event.flags & AUDITED:
        return label, 1.0
    return (0 if _is_sampled(event.id, _NEGATIVES_SEED, keep) else NO_LABEL), 1 / keep


@inline
def _settle(event: Any, label: int, reporter: np.uint64, keep: float, out: Output) -> None:
    """Make the trainer hold this label for the event.

    A reporter's withdrawal may be of a label for an earlier event with this id, and leaves those of others.
    """
    withdraws_own = label == NO_LABEL and reporter != _NOBODY
    label, sampling_weight = _downsampled(event, label, keep)
    if label != NO_LABEL or event.revision or withdraws_own:
        _emit_example(event, label, reporter, sampling_weight, event.revision, False, out)
        event.revision = 0 if label == NO_LABEL and reporter == _NOBODY else min(event.revision + 1, 255)


@inline
def _preview(event: Any, label: int, reporter: np.uint64, keep: float, out: Output) -> None:
    """Show the trainer a waiting event. Its `revision` is 2 while the trainer holds it, and else 1."""
    label, sampling_weight = _downsampled(event, label, keep)
    if label != NO_LABEL or event.revision > 1:
        _emit_example(event, label, reporter, sampling_weight, 0, True, out)
        event.revision = 1 + (label != NO_LABEL)


@inline
def _emit_example(
    event: Any,
    label: int,
    reporter: np.uint64,
    sampling_weight: float,
    revision: int,
    waiting: bool,
    out: Output,
) -> None:
    at = out.counts[EXAMPLES]
    out.ids[at], out.revisions[at], out.sampling_weights[at] = event.id, revision, sampling_weight
    out.audited[at], out.waiting[at] = event.flags & AUDITED != 0, waiting
    out.reporters[at] = reporter
    out.label_times[at] = np.nan if event.label == NO_LABEL else event.time + event.delay
    _emit(out, EXAMPLES, event.place, event.time, label)


@inline
def _end_wait(events: IdQueue, context: Context, out: Output) -> None:
    settings, detector, event = context.settings[0], context.detector[0], nth(events, 0)
    if settings.negative and (detector.first_label == np.inf or event.time < detector.discard_before):
        how = _DISCARDED
    elif event.label != NO_LABEL:
        how = _LABELLED
    elif event.flags & _IS_REPEATED:
        how = _REPEATED
    else:
        how = _NEGATIVE if settings.negative else _UNLABELLED
    if event.flags & _DEFERRED and how != _DISCARDED:
        _emit(out, COUNTED, event.place, event.time, NO_LABEL)
        if how == _LABELLED:
            _emit(out, COUNTED, event.place, event.time, event.label)
    if settings.negative and how in (_LABELLED, _NEGATIVE):
        event.revision = 0
        _settle(event, max(event.label, 0), reporter_at(events, events.extent[HEAD]), settings.keep, out)
    elif settings.negative:
        _preview(event, NO_LABEL, _NOBODY, settings.keep, out)
    _depart(events, context, how)


@inline
def _depart(events: IdQueue, context: Context, how: int) -> None:
    _remember(context.departed, nth(events, 0).id)
    context.totals[how] += 1
    if events.extent[COUNT] > 2 * _AHEAD:
        prefetch_bucket(events, nth(events, 2 * _AHEAD).id)
        prefetch_entry(events, nth(events, _AHEAD).id)
        prefetch(context.departed, np.int64(_fingerprint(context.departed, nth(events, _AHEAD).id)[0]))
    remove_oldest(events)


@inline
def _drop_early_label(early: IdQueue, context: Context, outcome: int) -> None:
    if not nth(early, 0).flags & UNLINKED:
        context.totals[outcome] += 1
        context.counters[0].early -= 1
    remove_oldest(early)


@inline
def _judge_outage(events: IdQueue, detector: Any, wait: float) -> None:
    held = in_gap = joined = after = joined_after = 0
    for n in range(events.extent[COUNT]):
        event = nth(events, n)
        if event.time >= detector.gap_end:
            after += 1
            joined_after += event.flags & _FROM_FEED != 0
        elif event.time >= detector.discard_before:
            held += 1
            in_gap += event.time >= detector.gap_start
            joined += event.flags & _FROM_FEED != 0
    label_outage.judge(detector, wait, held, in_gap, joined, after, joined_after)


@inline
def _fingerprint(departed: np.ndarray, identity: np.uint64) -> tuple[np.uint64, np.uint32]:
    bits = mix(identity)
    return bits & np.uint64(len(departed) - 1), np.uint32(bits >> np.uint64(32) | np.uint64(1))


@inline
def _remember(departed: np.ndarray, identity: np.uint64) -> None:
    slot, fingerprint = _fingerprint(departed, identity)
    departed[slot] = fingerprint


@inline
def _remembers(departed: np.ndarray, identity: np.uint64) -> bool:
    slot, fingerprint = _fingerprint(departed, identity)
    return departed[slot] == fingerprint


@inline
def _emit(out: Output, channel: int, place: int, time: float, label: int) -> None:
    at = out.counts[channel]
    out.places[channel, at], out.times[channel, at], out.labels[channel, at] = place, time, label
    out.counts[channel] = at + 1
