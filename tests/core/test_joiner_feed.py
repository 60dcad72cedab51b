"""Under `negative`, a feed that is missing must not teach that nobody clicks."""

import numpy as np
import pytest

from tests.core.joins import Run, events, labels

WAIT, RATE, PER_SECOND, END = 600.0, 0.1, 10, 7200


class Clicks:
    def __init__(self, rate=lambda times: RATE):
        rng = np.random.default_rng(0)
        self.ids = np.arange(END * PER_SECOND)
        self.events = events(self.ids, self.ids / PER_SECOND)
        self.clicked = rng.random(len(self.ids)) < rate(self.events.times)
        self.times = self.events.times[self.clicked] + np.minimum(
            rng.exponential(20, self.clicked.sum()), 300
        )
        self.run = Run(unlabelled="negative", wait=WAIT)

    def play(self, times, step=10):
        """Clicks arrive at these times, or never at infinity. Returns the times at which it was stalled."""
        steps = self.run.play(self.events, labels(self.ids[self.clicked], times), step, END + 3 * WAIT)
        return [time for time in steps if self.run.joiner.stalled]

    def during(self, start, end):
        return (self.times >= start) & (self.times < end)

    @property
    def learned(self):
        """Each event's label, or -1."""
        window, learned = self.run.window, np.full(len(self.ids), -1)
        learned[list(window)] = list(window.values())
        return learned

    def counted_rate(self, now, half_life=-1):
        seen, _, clicks, _ = self.run.counts(now=now, half_life=half_life)
        return clicks / seen


def test_a_healthy_feed_never_stalls_even_when_traffic_ends():
    clicks = Clicks()
    assert clicks.play(clicks.times) == []
    assert (clicks.learned == clicks.clicked).all()


def test_a_feed_that_stops_for_three_waits_raises_the_alert_and_its_backlog_joins():
    clicks = Clicks()
    stalled = clicks.play(np.where(clicks.during(2000, 3800), 3800, clicks.times))
    assert 2000 < stalled[0] <= 2050
    assert stalled[-1] == 3800
    assert (clicks.learned == clicks.clicked).all()
    assert clicks.run.counts()[[0, 2]] == pytest.approx([len(clicks.ids), clicks.clicked.sum()], rel=0.01)


def test_the_counted_rate_neither_sinks_in_an_outage_nor_leaps_with_the_backlog():
    clicks = Clicks()
    said = labels(clicks.ids[clicks.clicked], np.where(clicks.during(2000, 3800), 3800, clicks.times))
    for now in clicks.run.play(clicks.events, said, 100, 5000):
        if now > 1000:
            assert clicks.counted_rate(now, half_life=0) == pytest.approx(RATE, rel=0.3)


@pytest.mark.parametrize("strays", [[], [2500, 3300]])
def test_a_gap_whose_labels_never_come_is_discarded_with_both_classes(strays):
    clicks = Clicks()
    times = np.where(clicks.during(2000, 3800), np.inf, clicks.times)
    times[np.searchsorted(clicks.events.times[clicks.clicked], strays)] = np.add(strays, 1)
    clicks.play(times)
    learned, at = clicks.learned, clicks.events.times
    assert (learned[(at > 2000) & (at < 3800)] == -1).all()
    spared = (at < 2000 - WAIT) | (at > 3810)
    assert (learned[spared] == clicks.clicked[spared]).all()
    assert clicks.counted_rate(END) == pytest.approx(RATE, rel=0.05)


def test_stray_labels_do_not_end_an_outage():
    clicks = Clicks()
    times = np.where(clicks.during(2000, 3800), 3800, clicks.times)
    times[np.searchsorted(clicks.events.times[clicks.clicked], [2300, 2900])] = [2301, 2901]
    clicks.play(times)
    assert (clicks.learned == clicks.clicked).all()


@pytest.mark.parametrize("period", [60, 200, 900])
def test_a_feed_that_delivers_in_batches_is_learned_from_all_along(period):
    clicks = Clicks()
    stalled = clicks.play(np.ceil(clicks.times / period) * period)
    learned = clicks.learned
    assert (learned >= 0).mean() > 0.8
    assert learned[learned >= 0].mean() == pytest.approx(RATE, rel=0.05)
    if period < WAIT / 2:
        assert max(stalled, default=0) < 1000


def test_a_rate_that_really_falls_is_learned_in_the_end():
    clicks = Clicks(lambda times: np.where(times < 1500, 0.3, 0.004))
    stalled = clicks.play(clicks.times)
    later = clicks.events.times > 4500
    assert max(stalled) < 4500
    assert (clicks.learned[later] == clicks.clicked[later]).all()


def test_a_stream_that_ends_in_a_stall_discards_the_gap():
    clicks = Clicks()
    clicks.play(np.where(clicks.during(5000, np.inf), np.inf, clicks.times), step=100)
    assert clicks.run.joiner.stalled
    status = clicks.run.finish().joiner.status()
    assert (status["waiting"], status["stalled"]) == (0, False)
    assert (clicks.learned[clicks.events.times > 5000] == -1).all()


def test_events_older_than_the_first_label_are_unlabelled_where_their_labels_were_deleted():
    clicks = Clicks()
    clicks.play(np.where(clicks.during(0, 3000), np.inf, clicks.times))
    learned, at = clicks.learned, clicks.events.times
    assert (learned[at < 3000] == -1).all()
    assert (learned[at > 3010] == clicks.clicked[at > 3010]).all()


def test_events_sent_in_one_go_before_their_clicks_are_all_learned():
    ids = np.arange(1000)
    run = Run(unlabelled="negative").send(events(ids, ids / 1000), labels(ids[::10], 5), until=106)
    assert run.departures == {"labelled": 100, "negative": 900}


def test_clicks_sent_in_one_go_before_their_events_are_all_learned():
    ids = np.arange(1000)
    run = Run(unlabelled="negative").send(
        events(ids, 5 + ids / 10), labels(ids[::10], ids[::10] / 20), until=300
    )
    assert run.departures == {"labelled": 100, "negative": 900}


def test_nothing_is_learned_from_a_feed_that_has_never_spoken():
    run = Run(unlabelled="negative").send(events(np.arange(50), 0), until=1000)
    assert (run.window, run.departures) == ({}, {"discarded": 50})
