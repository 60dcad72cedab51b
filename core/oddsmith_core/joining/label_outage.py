"""Whether silence from the label feed can be believed, where silence means a negative.

A *stall* is a time with no label where the recent rate predicts `_PREDICTED`, both by events and by time. It
freezes the clock by which waits end. This silence, the *gap*, ends with the next label, and the clock is held
for one more wait, so that a backlog can join. Then the events from before the gap's end are judged: far short
of labels, they are all discarded, since keeping only the labelled ones would overstate the rate of labels.

The time before the very first label is a gap too, the *opening*: the labels of its events may have been
deleted, or may only have been on their way. It is judged against the events that follow it.

Every change of state happens at a time that the records alone decide, never at a watermark.
"""

from typing import Any

import numpy as np

from oddsmith_core.kernels.jit import inline

_PREDICTED = 20
_SHORTEST_STALL = 30.0
"""Seconds, or a quarter of the wait if that is less: producers send in bursts."""
_MEMORY = 400
"""The rate follows at least half this many labels, and at least one wait."""

_TIMES = (
    "first_event",
    "first_label",
    "quiet_since",  # the first event since the last label
    "stall_at",  # when the present silence becomes a stall
    "frozen_at",
    "gap_start",
    "gap_end",
    "later_frozen_at",  # the same three for stalls that began while the clock was held
    "later_start",
    "later_end",
)
_AMOUNTS = (
    "labels",  # these five make the recent rates
    "events",
    "seconds",
    "joins",
    "admitted",
    "halved_at",
    "quiet_events",
    "longest_pause",
    "usual_pause",  # one that has happened twice of late
    "paused_at",
    "share",  # of events that got a label, before the gap
    "resumed_labels",
)
# Snapshots store these fields by name.
DETECTOR = np.dtype(
    [(name, "<f8") for name in (*_TIMES, *_AMOUNTS, "discard_before")] + [("stalled", "?"), ("opening", "?")],
    align=True,
)


def new_detector() -> np.ndarray:
    detector = np.zeros(1, DETECTOR)
    detector[list(_TIMES)] = np.inf
    detector["discard_before"] = -np.inf
    return detector


@inline
def is_trusted(detector: Any, now: float, wait: float) -> bool:
    """Whether an event that comes now can be expected to get its label."""
    return not detector.stalled and (detector.first_label < np.inf or now <= detector.first_event + wait)


@inline
def is_overdue(detector: Any, time: float, now: float, wait: float) -> bool:
    """The opening keeps events past their wait only to judge them, not to take more labels."""
    return detector.opening and detector.later_start == np.inf and time + wait < now


@inline
def note_event(detector: Any, now: float, wait: float) -> None:
    detector.first_event = min(detector.first_event, now)
    detector.quiet_since = min(detector.quiet_since, now)
    detector.quiet_events += 1
    if detector.quiet_events >= _PREDICTED and detector.stall_at == np.inf and not detector.stalled:
        labels = detector.labels - 2 * np.sqrt(detector.labels)  # a rate from few labels may be luck
        if labels > 0 and detector.quiet_events * labels >= _PREDICTED * detector.events:
            usual = min(2 * detector.usual_pause * _pause_decay(detector, now, wait), wait / 2)
            usual = 0.0 if _barely_resumed(detector) else usual
            patience = max(_PREDICTED * detector.seconds / labels, usual, _shortest_stall(wait))
            detector.stall_at = max(now, detector.quiet_since + patience)


@inline
def note_first_label(detector: Any, now: float, wait: float, waiting: int) -> None:
    if detector.first_label == np.inf:
        detector.first_label = detector.halved_at = now
        detector.quiet_since = np.inf
        detector.quiet_events = detector.admitted = waiting
        if waiting:
            detector.opening = True
            detector.frozen_at = detector.gap_end = now
            detector.gap_start = -np.inf


@inline
def note_label(detector: Any, now: float, wait: float, labels: int) -> None:
    """A label came from the feed, or (with `labels` 0) an event found its label already there."""
    pause = max(now - detector.quiet_since, 0.0)
    if pause > _shortest_stall(wait) / 2 and not (_barely_resumed(detector) and detector.resumed_labels):
        decay = _pause_decay(detector, now, wait)
        detector.usual_pause = max(detector.usual_pause * decay, min(pause, detector.longest_pause * decay))
        detector.longest_pause = max(detector.longest_pause * decay, pause)
        detector.paused_at = now
    if detector.stalled:
        detector.stalled = False
        if detector.gap_end == np.inf:
            detector.gap_end = now
        else:
            detector.later_end = now
    detector.labels += labels
    detector.resumed_labels += labels
    detector.events += detector.quiet_events
    detector.seconds += pause
    detector.quiet_events, detector.quiet_since, detector.stall_at = 0, np.inf, np.inf
    if detector.labels >= _MEMORY and now >= detector.halved_at + wait and detector.frozen_at == np.inf:
        detector.labels, detector.events, detector.seconds = (
            detector.labels / 2,
            detector.events / 2,
            detector.seconds / 2,
        )
        detector.joins, detector.admitted, detector.halved_at = detector.joins / 2, detector.admitted / 2, now


@inline
def judgement_at(detector: Any, wait: float) -> float:
    if detector.stalled:
        return np.inf
    return max(detector.gap_end + wait, detector.later_end if detector.later_end < np.inf else -np.inf)


@inline
def stall(detector: Any) -> None:
    if detector.frozen_at == np.inf:
        detector.frozen_at, detector.gap_start = detector.stall_at, detector.quiet_since
        detector.share, detector.resumed_labels = _share(detector), 0
    elif _barely_resumed(detector):
        detector.gap_end = np.inf
    else:
        detector.later_frozen_at = min(detector.later_frozen_at, detector.stall_at)
        detector.later_start, detector.later_end = min(detector.later_start, detector.quiet_since), np.inf
    detector.stalled, detector.stall_at = True, np.inf


@inline
def judge(
    detector: Any, wait: float, held: int, in_gap: int, joined: int, after: int, joined_after: int
) -> None:
    """End the hold. `held` events came before the gap's end and `after` since; so many of each `joined`."""
    share, basis = (
        (joined_after / max(after, 1), joined_after) if detector.opening else (detector.share, detector.joins)
    )
    expected = share * held
    noise = np.sqrt(expected + expected**2 / max(basis, 1))
    if expected - joined > max(share * in_gap / 3, 3 * noise, expected / 20):
        detector.discard_before = detector.gap_end
        # The rate may really have fallen. Held to the old one, every later event would be discarded too.
        detector.labels = detector.joins = joined_after
        detector.events = detector.admitted = after
        detector.seconds = wait
        detector.share = _share(detector)
    elif detector.opening:
        detector.share = max(_share(detector), joined / max(held, 1))
    detector.frozen_at, detector.gap_start, detector.gap_end = (
        detector.later_frozen_at,
        detector.later_start,
        detector.later_end,
    )
    detector.later_frozen_at = detector.later_start = detector.later_end = np.inf
    detector.opening = False


@inline
def _barely_resumed(detector: Any) -> bool:
    """So few labels have come since a stall began that the outage may well be going on."""
    first_stall = detector.frozen_at < np.inf and not detector.opening and detector.later_start == np.inf
    return first_stall and detector.resumed_labels < _PREDICTED


@inline
def _share(detector: Any) -> float:
    return min(detector.joins / max(detector.admitted, 1), 1.0)


@inline
def _shortest_stall(wait: float) -> float:
    return min(_SHORTEST_STALL, wait / 4)


@inline
def _pause_decay(detector: Any, now: float, wait: float) -> float:
    return np.exp2(min(detector.paused_at - now, 0.0) / (8 * wait))
