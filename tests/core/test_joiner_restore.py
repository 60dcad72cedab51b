"""Snapshots, the archive as a cache, and memory."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from oddsmith.disk_archive import DiskArchive
from oddsmith.errors import UserError
from oddsmith_core import wire
from oddsmith_core.batches import Observations
from oddsmith_core.joining import event_log
from oddsmith_core.joining.archive import MemoryArchive
from oddsmith_core.joining.joiner import Joiner, JoinerState
from tests.core.joins import Run, events, labels, watermarks

IDS = np.arange(1000)


@pytest.fixture(autouse=True)
def small_segments(monkeypatch):
    monkeypatch.setattr(event_log, "SEGMENT_WORDS", 1000)


@pytest.fixture
def waiting(tmp_path):
    """A thousand events that wait, on disk."""
    run = Run(DiskArchive(tmp_path))
    for part in np.split(IDS, 20):
        run.send(events(part, part / 100), until=part[-1] / 100 + 0.001)
    return run


def restored(run, archive, **changes):
    state = wire.decode(wire.encode(run.joiner.snapshot()), JoinerState)
    return Joiner(replace(run.config, **changes), archive(), state)


def cut_short(files):
    files[1].write_bytes(files[1].read_bytes()[:-3])


def emptied(files):
    files[0].write_bytes(b"")


def altered(files):
    files[-1].write_bytes(files[-1].read_bytes()[::-1])


def wiped(files):
    for file in files:
        file.unlink()


@pytest.mark.parametrize("damage", [None, cut_short, emptied, altered, wiped])
def test_labels_still_join_after_a_restart_whatever_became_of_the_disk(waiting, tmp_path, damage):
    def reopen():
        if damage:
            damage(sorted(tmp_path.iterdir(), key=lambda file: int(file.stem)))
        return DiskArchive(tmp_path)

    waiting.joiner = restored(waiting, reopen)
    records = waiting.records(waiting.joiner.missing())
    assert len(records) == {None: 0, wiped: 20}.get(damage, 3 if damage is not altered else 2)
    for record, position in records:
        waiting.joiner.refill(record, position)
    shuffled = np.random.default_rng(0).permutation(IDS)
    waiting.send(labels=labels(shuffled, 50), until=51)
    assert [example[:2] for example in waiting.examples] == [(n, n) for n in shuffled]


def test_a_segment_that_grows_between_snapshots_is_whole_on_disk(tmp_path):
    run = Run(DiskArchive(tmp_path))
    for part in np.split(IDS, 50):
        run.send(events(part, part / 100), until=part[-1] / 100 + 0.001).joiner.snapshot()
    run.joiner = restored(run, lambda: DiskArchive(tmp_path))
    assert not run.joiner.missing()
    assert sorted(run.send(labels=labels(IDS, 50), until=51).window) == IDS.tolist()


def test_events_that_leave_soon_never_reach_the_archive():
    run = Run(wait=1.0)
    for time, part in enumerate(np.split(IDS, 50)):
        run.send(events(part, time), labels(part, time + 0.5), until=time + 1).joiner.trim(0)
    assert len(run.window) == len(IDS)
    assert not run.archive.numbers()


def test_a_joiner_that_lacks_records_refuses_to_go_on(waiting):
    joiner = restored(waiting, MemoryArchive)
    with pytest.raises(RuntimeError, match="refilled"):
        joiner.observe(Observations(), 1000)
    with pytest.raises(ValueError, match="not those that"):
        joiner.refill(Observations(events(IDS, 0)), joiner.missing()[0])


def test_a_restart_may_lower_the_room(waiting):
    waiting.joiner = restored(waiting, lambda: waiting.archive, max_waiting=10)
    assert sorted(waiting.send(labels=labels(IDS[-15:], 50), until=51).window) == IDS[-10:].tolist()


def test_a_restart_in_a_stall_keeps_the_clock_stopped():
    run = Run(unlabelled="negative").send(
        events(IDS, IDS / 2), labels(IDS[:500:2], IDS[:500:2] / 2), until=900
    )
    run.joiner = restored(run, lambda: run.archive)
    assert run.joiner.stalled
    run.send(labels=labels(IDS[500::2], 1000), until=1200)
    assert run.departures == {"labelled": 500, "negative": 500}


def test_trimming_frees_the_disk_but_keeps_what_a_snapshot_needs(waiting, tmp_path):
    state, files = waiting.joiner.snapshot(), len(list(tmp_path.iterdir()))
    waiting.send(until=500).joiner.trim(state.oldest)
    assert len(list(tmp_path.iterdir())) == files > 5
    waiting.joiner.trim()
    assert len(list(tmp_path.iterdir())) == 1
    assert waiting.joiner.oldest > state.oldest


def test_a_quiet_log_comes_to_need_only_its_last_records(waiting, monkeypatch):
    monkeypatch.setattr(event_log, "SEGMENT_RECORDS", 5)
    for time in range(200, 210):
        waiting.send(until=time)
    assert waiting.joiner.oldest > 2 * (len(waiting.log) - 5)


def test_a_log_trimmed_while_it_was_quiet_still_holds_what_later_events_need():
    run = Run().send(until=1).send(until=2)
    trimmed = run.joiner.snapshot().oldest
    run.send(events(7, 2.5), until=3)
    assert restored(run, MemoryArchive).missing().start >= trimmed


def test_a_folder_that_cannot_be_used_gives_one_clear_error(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(UserError, match=r"cannot be kept in .*--data-dir"):
        DiskArchive(tmp_path / "file" / "spool")
    spool = DiskArchive(tmp_path / "gone")
    spool.folder.rmdir()
    with pytest.raises(UserError, match="No such file"):
        spool.put(0, np.zeros(4, np.uint64))


def held_after_each(batches, joiner):
    """The bytes that are allocated after each batch of 10,000 new ids, a second apart."""
    joiner.muted = True
    tracemalloc.start()
    try:
        for batch in range(batches):
            ids = np.arange(10_000) + batch * 10_000
            joiner.observe(
                Observations(events(ids, batch), labels(ids[::9] * 2, batch), watermarks(batch + 1)), batch
            )
            joiner.trim()
            yield tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()


def test_memory_is_flat_with_ever_new_ids():
    held = list(held_after_each(60, Run(wait=5.0).joiner))
    assert max(held[30:]) < 1.02 * max(held[:30])


def test_a_waiting_event_takes_under_fifty_bytes_and_less_in_a_snapshot(tmp_path):
    joiner = Run(DiskArchive(tmp_path), max_waiting=1_000_000, wait=1000.0).joiner
    held = list(held_after_each(100, joiner))
    assert joiner.status()["waiting"] == 1_000_000
    assert held[-1] < 50 * 1_000_000
    assert len(wire.encode(joiner.snapshot())) < 8 * 1_000_000
