"""Which label goes to which event, and what comes of it."""

import numpy as np
import orjson
import pytest

from oddsmith_core.batches import NO_LABEL, Observations, Watermark
from oddsmith_core.joining import joiner
from oddsmith_core.joining.watermark import PartitionClock
from tests.core.joins import Run, events, labels, watermarks

both = pytest.mark.parametrize("unlabelled", ["skip", "negative"])


def close_to(*numbers):
    return pytest.approx(numbers, rel=1e-3, abs=1e-6)


def test_a_record_takes_effect_only_once_both_feeds_are_past_its_time():
    run = Run().send(events(1, 5), labels(1, 6), marked=(Watermark("events", 0, 1, 50),))
    assert (run.updates, run.joiner.status()["pending"]) == ([], 2)
    run.send(until=6)
    assert (run.window, tuple(run.counts()[:3])) == ({}, close_to(1, 0, 0))
    run.send(until=6.001)
    assert (run.window, tuple(run.counts()[:3])) == ({1: 1}, close_to(1, 0, 1))


def test_silence_teaches_nothing_under_skip():
    run = Run().send(events([1, 2], 0), labels(1, 1)).finish()
    assert (run.window, run.departures) == ({1: 1}, {"labelled": 1, "unlabelled": 1})


def test_under_negative_counts_come_at_once_and_examples_when_the_wait_is_over():
    run = Run(unlabelled="negative").send(events([1, 2], 0), labels(1, 0), until=100)
    assert (run.window, tuple(run.counts()[:3])) == ({}, close_to(2, 0, 1))
    assert run.send(until=101).window == {1: 1, 2: 0}


@both
def test_corrections_and_withdrawals_end_as_if_only_the_last_label_had_come(unlabelled):
    said = labels([1, 1, 1, 2, 2], [1, 20, 30, 40, 50], [1, 1, 0, 1, NO_LABEL])
    run = Run(unlabelled=unlabelled).send(events([1, 2], 0), said).finish()
    plain = Run(unlabelled=unlabelled).send(events([1, 2], 0), labels(1, 30, 0)).finish()
    assert run.window == plain.window == ({1: 0} if unlabelled == "skip" else {1: 0, 2: 0})
    for key in (1, 2):
        assert run.counts(key, half_life=0) == pytest.approx(plain.counts(key, half_life=0), abs=1e-6)
    assert run.outcomes == {"joined": 2, "repeated": 1, "corrected": 1, "withdrawn": 1}


@both
def test_a_label_before_its_event_joins(unlabelled):
    run = Run(unlabelled=unlabelled).send(labels=labels([1, 2, 2], [0, 0, 1], [1, 1, 0]), until=50)
    assert run.joiner.status()["early_labels"] == 2
    assert run.send(events([1, 2], 100)).finish().window == {1: 1, 2: 0}


def test_labels_outside_the_wait_are_late_or_unmatched():
    run = Run().send(events([1, 2, 3], [0, 0, 101]), labels([1, 2, 3], [100, 100.5, 0])).finish()
    assert (run.window, run.outcomes) == ({1: 1}, {"joined": 1, "late": 1, "unmatched": 1})


def test_a_late_label_does_not_go_to_the_next_event_with_its_id():
    run = Run().send(events([1, 1], [0, 160], keys=[10, 11]), labels(1, 150)).finish()
    assert (run.window, run.outcomes) == ({}, {"late": 1})


def test_repeats_of_an_id_are_not_learned_as_negatives():
    visits = events([7] * 5, [0, 10, 20, 30, 40], keys=np.arange(5))
    run = Run(unlabelled="negative").send(visits, labels(7, 15)).finish()
    assert (run.window, run.departures["repeated"]) == ({1: 1, 4: 0}, 3)


def test_a_correction_leaves_an_earlier_event_with_the_same_id_alone():
    said = labels([7] * 4, [1, 11, 12, 13], [1, 1, NO_LABEL, 0])
    assert Run().send(events([7, 7], [0, 10], keys=[1, 2]), said).finish().window == {1: 1, 2: 0}


def test_an_events_own_label_stays_with_it():
    assert Run().send(events([7, 7], 0, [1, 0], keys=[1, 2])).finish().window == {1: 1, 2: 0}


@both
def test_a_labelled_copy_of_a_waiting_event_ends_as_if_only_its_label_had_come(unlabelled):
    sent = events(7, [0, 10, 20], [NO_LABEL, 0, 1], keys=[[1, 2, 3, 4], [1, 2, 3, 4], [5, 2, 3, 4]])
    run = Run(unlabelled=unlabelled).send(sent).finish()
    plain = Run(unlabelled=unlabelled).send(sent[:1], labels(7, [10, 20], [0, 1])).finish()
    assert (run.examples, run.outcomes, run.departures) == (plain.examples, plain.outcomes, {"labelled": 1})
    assert run.counts(2).tolist() == plain.counts(2).tolist()


@pytest.mark.parametrize(
    ("keys", "time", "label"),
    [([5, 6, 3, 4], 10, NO_LABEL), ([5, 2, 3, 4], 101, NO_LABEL), ([5, 2, 3, 4], 10, 0)],
    ids=["other features", "after the wait", "the first had a label"],
)
def test_any_other_labelled_repeat_is_an_event(keys, time, label):
    run = Run().send(events(7, [0, time], [label, 1], keys=[[1, 2, 3, 4], keys])).finish()
    assert (run.window[5], run.window.get(1, NO_LABEL), run.departures.total()) == (1, label, 2)


def test_sampled_negatives_keep_the_rate_and_audited_ones_are_all_kept():
    rng, ids = np.random.default_rng(0), np.arange(400_000)
    clicked, audited = rng.random(len(ids)) < 0.005, ids % 1000 == 0
    run = Run(keep_negatives=0.025).send(events(ids, ids / 1000, clicked, audited)).finish()
    _, _, label, _, audit, sampling_weight, _ = np.array(run.examples).T
    assert len(label) < 0.035 * len(ids)
    assert (label.sum(), audit.sum()) == (clicked.sum(), audited.sum())
    assert np.average(label, weights=sampling_weight) == pytest.approx(clicked.mean(), rel=0.05)
    assert run.counts()[1] == pytest.approx((~clicked).sum(), rel=1e-3)


def test_a_correction_to_a_negative_outside_the_sample_removes_the_example():
    run = Run(keep_negatives=1e-9).send(events(1, 0), labels([1, 1], [1, 2], [1, 0])).finish()
    assert [example[2:4] for example in run.examples] == [(1, 0), (NO_LABEL, 1)]


def test_no_class_of_many_is_sampled():
    run = Run(classes=("a", "b", "c"), keep_negatives=1e-9).send(events([1, 2], 0, [0, 2])).finish()
    assert run.window == {1: 0, 2: 2}


@both
@pytest.mark.parametrize("ahead", ["events", "labels"])
def test_a_backlog_with_one_feed_far_ahead_joins_as_live_traffic_does(unlabelled, ahead):
    rng, times = np.random.default_rng(1), np.arange(20_000) / 10
    seen = events(rng.integers(0, 15_000, len(times)), times, keys=np.arange(len(times)))
    chosen = seen[rng.random(len(times)) < 0.3]
    said = labels(chosen.ids, np.abs(chosen.times + rng.normal(20, 40, len(chosen))))
    live, backlog = Run(unlabelled=unlabelled), Run(unlabelled=unlabelled)
    list(live.play(seen, said, 10, 2500))
    for feed in sorted(["events", "labels"], key=lambda feed: feed != ahead):
        for record in live.log:
            parts = (record.sightings, None) if feed == "events" else (None, record.labels)
            backlog.send(*parts, marked=tuple(mark for mark in record.watermarks if mark.feed == feed))
    assert len(live.examples) > 4000
    assert (backlog.examples, backlog.outcomes) == (live.examples, live.outcomes)


def test_a_lagging_or_unheard_labels_partition_lets_no_event_expire():
    run = Run().send(events(1, 0), marked=(Watermark("events", 0, 1, 1000), Watermark("labels", 0, 2, 1000)))
    run.send(marked=(Watermark("labels", 1, 2, 10),))
    assert run.joiner.status()["waiting"] == 1
    assert run.send(labels=labels(1, 20), marked=(Watermark("labels", 1, 2, 1000),)).window == {1: 1}


@pytest.mark.parametrize("now", [30.0, 1e6], ids=["live", "backlog"])
def test_one_record_stamped_in_the_future_lets_no_event_expire(now):
    run, progress, ids = Run(), PartitionClock(), np.arange(30)
    times = progress.stamp(np.where(ids == 29, 1e9, ids), now)
    run.send(events(ids, times), until=progress.time)
    assert run.send(labels=labels(ids[:29], 50), until=51).outcomes == {"joined": 29}


def test_a_record_stamped_before_the_clock_gets_a_whole_wait():
    run = Run().send(until=1000).send(events(1, 0), labels(1, 1090)).finish()
    assert run.window == {1: 1}


def test_under_skip_the_oldest_events_make_room():
    ids = np.arange(10)
    run = Run(max_waiting=4).send(events(ids, ids), labels(ids, 20), until=21)
    assert sorted(run.window) == [6, 7, 8, 9]
    assert (run.departures, run.outcomes) == ({"crowded": 6}, {"joined": 4, "late": 6})


def test_under_negative_a_crowd_is_thinned_evenly_and_without_bias():
    ids = np.arange(100_000)
    clicked = ids[np.random.default_rng(2).random(len(ids)) < 0.2]
    run = Run(unlabelled="negative", max_waiting=2000)
    for _ in run.play(events(ids, ids / 100), labels(clicked, clicked / 100 + 0.5), 10, 1200):
        assert run.joiner.status()["waiting"] <= 2000
    window = run.window
    assert {key for key in window if window[key]} == set(window) & set(clicked.tolist())
    assert np.mean(list(window.values())) == pytest.approx(0.2, abs=0.01)
    assert run.counts()[2] / run.counts()[0] == pytest.approx(0.2, abs=0.01)
    assert np.histogram(list(window), 40, (20_000, 100_000))[0].min() > 200


def test_labels_without_events_are_bounded_too():
    run = Run(max_waiting=5).send(labels=labels(np.arange(20), 0), until=1)
    assert (run.joiner.status()["early_labels"], run.outcomes) == (5, {"dropped": 15})


def test_one_call_does_a_bounded_amount_of_work():
    ids, joining = np.arange(3 * joiner.STEP), Run().joiner
    joining.observe(Observations(events(ids, 0, 1), watermarks=watermarks(1)), 0)
    assert joining.busy
    assert len(joining.drain().examples) == 2 * joiner.STEP
    assert len(joining.drain().examples) == joiner.STEP


@pytest.mark.parametrize("only_mistakes", [True, False])
def test_status_says_when_the_share_of_labelled_events_varies_with_the_score(only_mistakes):
    rng, ids = np.random.default_rng(3), np.arange(20_000)
    probability = rng.beta(0.3, 0.3, len(ids))
    spam = rng.random(len(ids)) < probability
    share = np.where(spam == (probability > 0.5), 0.02, 0.9) if only_mistakes else 0.1
    audited = rng.random(len(ids)) < 0.01
    told = audited | (rng.random(len(ids)) < share)
    run = Run().send(events(ids, 0, probability=probability), labels(ids, 3, spam, audited)[told], until=4)
    status = orjson.loads(orjson.dumps(run.joiner.status()))
    assert (status["varies_with_score"], status["audit_labels"]) == (only_mistakes, audited.sum())
    assert status["label_delay"] == pytest.approx(3)
    assert sum(example[4] for example in run.examples) == audited.sum()


def test_each_join_reports_its_delay():
    joining = Run().joiner
    joining.observe(Observations(events([1, 2], 5), labels([1, 2], [0, 12]), watermarks(20)), 0)
    assert joining.drain().delays.tolist() == [0, 7]


def test_records_out_of_turn_are_refused():
    run = Run().send(events(1, 0))
    with pytest.raises(ValueError, match="does not come after"):
        run.joiner.observe(Observations(), 0)
    with pytest.raises(ValueError, match="ended both feeds"):
        run.finish().send(events(2, 0))
