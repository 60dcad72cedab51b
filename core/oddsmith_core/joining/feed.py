"""Whether silence from the label feed can be believed, where silence means a negative.

A *stall* is no label where the recent rate predicts `_PREDICTED`, both by events and by time. It freezes the
clock by which waits end. The *gap* ends with the next label, and the clock is held for one more wait, so that
a backlog can join. Then the events from before the gap's end are judged: far short of labels, they are all
discarded, since keeping only the labelled ones would teach the opposite lie.

The time before the very first label is a gap too, the *opening*: the labels of its events may have been
deleted, or may only have been on their way. It is judged against the events that follow it.

Every turn happens at a time that the records alone decide, never at a mark.
"""

from typing import Any

import numpy as np

from oddsmith_core.jit import inline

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
FEED = np.dtype(
    [(name, "<f8") for name in (*_TIMES, *_AMOUNTS, "discard_before")] + [("stalled", "?"), ("opening", "?")],
    align=True,
)


def new_feed() -> np.ndarray:
    feed = np.zeros(1, FEED)
    feed[list(_TIMES)] = np.inf
    feed["discard_before"] = -np.inf
    return feed


@inline
def is_trusted(feed: Any, now: float, wait: float) -> bool:
    """Whether an event that comes now can be expected to get its label."""
    return not feed.stalled and (feed.first_label < np.inf or now <= feed.first_event + wait)


@inline
def is_overdue(feed: Any, time: float, now: float, wait: float) -> bool:
    """The opening keeps events past their wait only to judge them, not to take more labels."""
    return feed.opening and feed.later_start == np.inf and time + wait < now


@inline
def note_event(feed: Any, now: float, wait: float) -> None:
    feed.first_event = min(feed.first_event, now)
    feed.quiet_since = min(feed.quiet_since, now)
    feed.quiet_events += 1
    if feed.quiet_events >= _PREDICTED and feed.stall_at == np.inf and not feed.stalled:
        labels = feed.labels - 2 * np.sqrt(feed.labels)  # a rate from few labels may be luck
        if labels > 0 and feed.quiet_events * labels >= _PREDICTED * feed.events:
            usual = min(2 * feed.usual_pause * _fading(feed, now, wait), wait / 2)
            usual = 0.0 if _only_strays(feed) else usual
            patience = max(_PREDICTED * feed.seconds / labels, usual, _shortest_stall(wait))
            feed.stall_at = max(now, feed.quiet_since + patience)


@inline
def note_first_label(feed: Any, now: float, wait: float, waiting: int) -> None:
    if feed.first_label == np.inf:
        feed.first_label = feed.halved_at = now
        feed.quiet_since = np.inf
        feed.quiet_events = feed.admitted = waiting
        if waiting:
            feed.opening = True
            feed.frozen_at = feed.gap_end = now
            feed.gap_start = -np.inf


@inline
def note_life(feed: Any, now: float, wait: float, labels: int) -> None:
    """A label came from the feed, or (with `labels` 0) an event found its label already there."""
    pause = max(now - feed.quiet_since, 0.0)
    if pause > _shortest_stall(wait) / 2 and not (_only_strays(feed) and feed.resumed_labels):
        fading = _fading(feed, now, wait)
        feed.usual_pause = max(feed.usual_pause * fading, min(pause, feed.longest_pause * fading))
        feed.longest_pause = max(feed.longest_pause * fading, pause)
        feed.paused_at = now
    if feed.stalled:
        feed.stalled = False
        if feed.gap_end == np.inf:
            feed.gap_end = now
        else:
            feed.later_end = now
    feed.labels += labels
    feed.resumed_labels += labels
    feed.events += feed.quiet_events
    feed.seconds += pause
    feed.quiet_events, feed.quiet_since, feed.stall_at = 0, np.inf, np.inf
    if feed.labels >= _MEMORY and now >= feed.halved_at + wait and feed.frozen_at == np.inf:
        feed.labels, feed.events, feed.seconds = feed.labels / 2, feed.events / 2, feed.seconds / 2
        feed.joins, feed.admitted, feed.halved_at = feed.joins / 2, feed.admitted / 2, now


@inline
def judgement_at(feed: Any, wait: float) -> float:
    if feed.stalled:
        return np.inf
    return max(feed.gap_end + wait, feed.later_end if feed.later_end < np.inf else -np.inf)


@inline
def stall(feed: Any) -> None:
    if feed.frozen_at == np.inf:
        feed.frozen_at, feed.gap_start = feed.stall_at, feed.quiet_since
        feed.share, feed.resumed_labels = _share(feed), 0
    elif _only_strays(feed):
        feed.gap_end = np.inf
    else:
        feed.later_frozen_at = min(feed.later_frozen_at, feed.stall_at)
        feed.later_start, feed.later_end = min(feed.later_start, feed.quiet_since), np.inf
    feed.stalled, feed.stall_at = True, np.inf


@inline
def judge(feed: Any, wait: float, held: int, in_gap: int, joined: int, after: int, joined_after: int) -> None:
    """End the hold. `held` events came before the gap's end and `after` since; so many of each `joined`."""
    share, basis = (joined_after / max(after, 1), joined_after) if feed.opening else (feed.share, feed.joins)
    expected = share * held
    noise = np.sqrt(expected + expected**2 / max(basis, 1))
    if expected - joined > max(share * in_gap / 3, 3 * noise, expected / 20):
        feed.discard_before = feed.gap_end
        # The rate may really have fallen. Held to the old one, every later event would be discarded too.
        feed.labels = feed.joins = joined_after
        feed.events = feed.admitted = after
        feed.seconds = wait
        feed.share = _share(feed)
    elif feed.opening:
        feed.share = max(_share(feed), joined / max(held, 1))
    feed.frozen_at, feed.gap_start, feed.gap_end = feed.later_frozen_at, feed.later_start, feed.later_end
    feed.later_frozen_at = feed.later_start = feed.later_end = np.inf
    feed.opening = False


@inline
def _only_strays(feed: Any) -> bool:
    """So few labels have come since a stall began that the outage may well be going on."""
    first_stall = feed.frozen_at < np.inf and not feed.opening and feed.later_start == np.inf
    return first_stall and feed.resumed_labels < _PREDICTED


@inline
def _share(feed: Any) -> float:
    return min(feed.joins / max(feed.admitted, 1), 1.0)


@inline
def _shortest_stall(wait: float) -> float:
    return min(_SHORTEST_STALL, wait / 4)


@inline
def _fading(feed: Any, now: float, wait: float) -> float:
    return np.exp2(min(feed.paused_at - now, 0.0) / (8 * wait))
