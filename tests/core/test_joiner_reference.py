"""The joiner against a plain one, however its input is cut up and whenever it is restarted."""

import math
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from oddsmith_core import wire
from oddsmith_core.batches import NO_LABEL
from oddsmith_core.joining import event_log, joiner
from oddsmith_core.joining.archive import MemoryArchive
from oddsmith_core.joining.joiner import Joiner, JoinerState
from tests.core.joins import Run, events, labels

WAIT = 10


@dataclass
class Record:
    time: int
    is_label: bool
    id: int
    label: int
    content: int
    """Events with the same share three of their four keys."""
    key: int = 0
    repeated: bool = False
    crowded: bool = False
    own_label: bool = False


def reference(records, negative, room):
    """Each event's final label by key, the label counted for it, the labels' outcomes, and the events."""
    seen, latest, early, outcomes = [], {}, {}, Counter()
    first_label = min((r.time for r in records if r.is_label or r.label != NO_LABEL), default=math.inf)
    for record in sorted(records, key=lambda record: (record.time, record.is_label)):
        if record.id in early and early[record.id].time + WAIT < record.time:
            outcomes["unmatched"] += 1
            del early[record.id]
        before, ahead = latest.get(record.id), early.pop(record.id, None)
        waits = before and not before.crowded and record.time <= before.time + WAIT
        is_copy = waits and not before.own_label and record.label != NO_LABEL
        if not record.is_label and not (is_copy and record.content == before.content):
            event = latest[record.id] = replace(record, own_label=record.label != NO_LABEL)
            if waits:
                before.repeated = True
            if ahead and event.label == NO_LABEL:
                event.label = ahead.label
            elif ahead:
                outcomes["superseded"] += 1
            outcomes["joined"] += event.label != NO_LABEL
            seen.append(event)
            if len(seen) > room:
                seen[-room - 1].crowded = True
        elif waits:
            change = "repeated" if record.label == before.label else "corrected"
            change = "joined" if before.label == NO_LABEL else change
            outcomes["withdrawn" if record.label == NO_LABEL else change] += 1
            before.label, before.own_label = record.label, False
        elif before:
            outcomes["late"] += 1
        else:
            outcomes["superseded"] += bool(ahead)
            if record.label == NO_LABEL:
                outcomes["withdrawn" if ahead else "unmatched"] += 1
            else:
                early[record.id] = record
    outcomes["unmatched"] += len(early)
    counted = {event.key: event.label for event in seen if event.label != NO_LABEL}
    believed = [event for event in seen if negative and event.time + WAIT >= first_label < math.inf]
    return {event.key: 0 for event in believed if not event.repeated} | counted, counted, +outcomes, seen


def restart(run, state, wiped):
    """As after a crash: back to a snapshot, and through the log again with the output muted."""
    run.archive = MemoryArchive() if wiped else run.archive
    run.joiner = Joiner(run.config, run.archive, wire.decode(state, JoinerState))
    state = wire.decode(state, JoinerState)
    assert not run.joiner.missing() or run.joiner.missing()[0] >= state.oldest
    for record, position in run.records(run.joiner.missing()):
        run.joiner.refill(record, position)
    run.joiner.muted = True
    for record, position in run.records(range(state.position + 1, 1 << 30)):
        run.joiner.observe(record, position)
    run.joiner.muted = False


record = st.builds(
    Record, st.integers(0, 40), st.booleans(), st.integers(0, 5), st.integers(NO_LABEL, 1), st.integers(1, 2)
)
cut = st.tuples(st.integers(1, 6), st.sampled_from(["", "", "snapshot", "restart", "wipe", "trim"]))


@settings(max_examples=200)
@given(
    records=st.lists(record, max_size=19),
    mode=st.sampled_from([("skip", 6), ("skip", 1000), ("negative", 1000)]),
    cuts=st.lists(cut, min_size=19, max_size=19),
    step=st.sampled_from([1, 3, 100]),
)
def test_the_joiner_agrees_with_a_plain_one(records, mode, cuts, step):
    for key, each in enumerate(records):
        each.key = key
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(joiner, "STEP", step)
        patch.setattr(joiner, "_DEPARTED_SLOTS", 1 << 12)
        patch.setattr(event_log, "SEGMENT_WORDS", 12)
        run = Run(unlabelled=mode[0], max_waiting=mode[1], wait=WAIT)
        play(run, list(records), cuts)

    window, counted, outcomes, seen = reference(records, mode[0] == "negative", mode[1])
    assert run.window == window and not run.previews
    assert run.outcomes == outcomes
    assert run.departures.total() == len(seen)
    for key in range(len(records)):
        expected = [counted.get(key) == 0, counted.get(key) == 1]
        assert run.counts(key)[1:3] == pytest.approx(np.array(expected, float), abs=1e-3)


def check_previews(run, records):
    """Under `negative`, the trainer holds each waiting event with the label that it has so far."""
    clock, shown = run.joiner.clock, {key: label for key, (label, *_) in run.previews.items()}
    if run.config.unlabelled == "skip":
        assert not shown
        return
    past = [each for each in records if each.time < clock]
    _, so_far, _, seen = reference(past, True, len(past))
    assert shown == {key: so_far.get(key, 0) for key in shown}
    # If no label has come for a whole wait from the start, events are held back until one does.
    first_label = min(
        (each.time for each in past if each.is_label or each.label != NO_LABEL), default=math.inf
    )
    for event in seen:
        expects_label = event.time > first_label or event.time <= min(each.time for each in seen) + WAIT
        assert event.key in shown or not expects_label or event.time + WAIT < clock


def play(run, records, cuts):
    state, every = wire.encode(run.joiner.snapshot()), records
    for size, action in cuts:
        part, records = records[:size], records[size:]
        rows = [
            (r.is_label, r.id, r.time, r.label, r.key, *range(100 * r.content, 100 * r.content + 3))
            for r in part
        ]
        rows = np.array(rows, int).reshape(-1, 8)
        seen, said = (rows[rows[:, 0] == kind, 1:].T for kind in (0, 1))
        until = min((each.time for each in records), default=run.joiner.clock + 3)
        run.send(events(*seen[:3], keys=seen[3:].T), labels(*said[:3]), until=until)
        check_previews(run, every)
        if action == "snapshot":
            state = wire.encode(run.joiner.snapshot())
        elif action == "trim":
            run.joiner.trim()
        elif action:
            restart(run, state, wiped=action == "wipe")
    run.finish()
