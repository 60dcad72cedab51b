"""What users' reports of mail do: for themselves, for others, and in a closed loop."""

import random
from dataclasses import replace

import numpy as np
import orjson
import pytest

from bench.quality.closed_loop import Oddsmith, closed_loop
from oddsmith_core import wire
from oddsmith_core.batches import NO_LABEL, Examples
from oddsmith_core.data.config import Config, Schema
from oddsmith_core.data.labels import reporter_hash
from oddsmith_core.features.mail.likeness import alike, fingerprints
from oddsmith_core.model.model import Model
from oddsmith_core.replay import Replay
from oddsmith_core.training.window import Window
from tests.core.joins import evidence_of
from tests.core.records import READER, batch

HAM, SPAM = 0, 1
TRACE = "Return-Path: <b@mx.home.test>\nReceived: from in.home.test ([10.1.2.3]) by mx.home.test (Postfix)\n"


def words(topic, count=150):
    draw = random.Random(topic)
    return ["".join(draw.choices("abcdefghijklmnopqrstuvwxyz", k=5)) for _ in range(count)]


COMMON, TOPICS = words("common", 400), (words("ham"), words("spam"))


def message(draw, own, sender=None, to="cy", more=""):
    sender = sender or f"u{draw.randrange(10**6)}@d{draw.randrange(300)}.example"
    text = " ".join(draw.sample(COMMON, 12) + own)
    return f"{more}From: {sender}\nTo: {to}@home.test\nSubject: {draw.choice(COMMON)}\n\n{text}\n"


def ordinary(draw, label, **how):
    return message(draw, draw.sample(TOPICS[label], 7) + draw.sample(TOPICS[1 - label], 1), **how)


def issue(number, to):
    draw = random.Random(number)
    own = draw.sample(TOPICS[HAM], 3) + draw.sample(words("garden", 40), 20)
    return message(draw, own, "Garden <news@garden.example>", to)


def phish(draw, **how):
    return message(draw, TOPICS[HAM][:3] + words("phish", 60), **how)


class Site:
    """After an archive. Each call of `play` is an hour later, and its labels come within that hour."""

    def __init__(self, archivist="", **settings):
        self.replay, self.draw, self.now = Replay(Schema(), Config(**settings)), random.Random(0), 1.8e9
        labels = [n % 2 for n in range(200)]
        for _ in range(3):
            self.play([ordinary(self.draw, label) for label in labels], labels, archivist)

    def play(self, messages, labels=NO_LABEL, reporters=""):
        self.now, count = self.now + 3600, len(messages)
        events = batch(*(each if isinstance(each, dict) else {"mail": each} for each in messages))
        times, labels = np.full(count, self.now), np.broadcast_to(labels, count)
        hashes = np.array([reporter_hash(each) for each in np.broadcast_to(reporters, count)], np.uint64)
        self.scored = self.replay.play(
            events, times, labels, times + 60, np.zeros(count, bool), 0, hashes
        ).scored
        return self.scored.probabilities > 0.5


@pytest.mark.parametrize(("ann", "bob"), [("ann", "bob"), ("Ann@home.test", "bob@home.test"), ("ann", None)])
def test_a_newsletter_goes_each_readers_way(ann, bob):
    site, labels = Site(), [SPAM, HAM if bob else NO_LABEL, NO_LABEL]
    junked = [
        site.play([issue(n, to) for to in ("ann", "bob", "cy")], labels, [ann, bob or "", ""]).tolist()
        for n in range(24)
    ]
    assert junked == [[False] * 3] + [[True, False, False]] * 23
    assert not site.play([ordinary(site.draw, HAM, to="ann") for _ in range(20)]).any()


def test_a_report_decides_the_flag_and_its_user_may_think_again():
    site, flags = Site(false_positive_rate=0.001, reasons=1), []
    for number, label in enumerate([SPAM, NO_LABEL, HAM, NO_LABEL]):
        site.play([issue(number, "ann")], label, "ann")
        flags += site.scored.flags.tolist()
    assert flags == [False, True, True, False]
    model = site.replay.trainer.live
    assert (
        wire.decode(wire.encode(model), Model).preferences.shifts.tolist()
        == model.preferences.shifts.tolist()
    )
    reasons = site.replay.scorer.explain(orjson.dumps({"mail": issue(9, "ann")}), site.now, 1)["reasons"]
    assert "news@garden.example" in reasons[0]["value"]


def test_the_envelope_says_whose_message_it_is():
    site, to_ann = Site(), issue(1, "ann")
    site.play([issue(0, "ann")], SPAM, "ann")
    events = [{"mail": to_ann, "mail_recipients": each} for each in (["cy"], ["ann", "cy"], [])]
    events += [{"mail": issue(1, "cy"), "mail_recipients": ["ann@home.test"]}]
    events += [f"Delivered-To: ann@home.test\n{issue(1, 'all')}", f"Delivered-To: cy@home.test\n{to_ann}"]
    assert site.play(events).tolist() == [False, False, True, True, True, False]


@pytest.mark.parametrize(
    ("reporters", "for_all"),
    [(list("abcde"), True), ([""] * 5, True), (["archive"] * 5, True), (["ann"] * 100, False)],
)
def test_a_run_is_caught_for_all_unless_one_user_alone_reports_it(reporters, for_all):
    site = Site("archive")
    assert site.play([phish(site.draw) for _ in reporters], SPAM, reporters).mean() < 0.1
    later = site.play([phish(site.draw, to=to) for to in ["cy"] * 20 + ["ann"] * 20])
    assert later.tolist() == [for_all] * 20 + [True] * 20


@pytest.mark.parametrize("right_reports", [2, 900])
def test_a_user_who_junks_all_good_mail_harms_nobody_else(right_reports):
    site, labels = Site(), [n % 2 for n in range(right_reports)]
    site.play([ordinary(site.draw, label, to="eve") for label in labels], labels, "eve")
    site.play([ordinary(site.draw, HAM, to="eve") for _ in range(300)], SPAM, "eve")
    assert site.play([ordinary(site.draw, HAM) for _ in range(100)]).sum() <= 1


def test_reports_do_not_teach_that_headers_which_the_archive_lacked_are_spam():
    site = Site()
    good = [ordinary(site.draw, HAM, more=TRACE) for _ in range(200)]
    site.play([ordinary(site.draw, HAM, more=TRACE)])
    missed = [message(site.draw, TOPICS[HAM][n : n + 2] + words(n, 8), more=TRACE) for n in range(40)]
    site.play(missed, SPAM)
    assert site.play(good).mean() < 0.03


def test_likeness_is_of_the_senders_address_or_of_half_the_words():
    draw, senders = (
        random.Random(1),
        ["Jo <jo@a.example>", "jo@a.example (Jo Smith)", "al@a.example (Al Smith)"],
    )
    messages = [ordinary(draw, HAM, sender=each) for each in senders] + [phish(draw), phish(draw)]
    found = list(
        zip(*fingerprints(READER.events(batch(*({"mail": m} for m in messages)))[0].features), strict=True)
    )
    pairs = [(i, j) for j in range(5) for i in range(j) if alike(*found[i], *found[j])]
    assert pairs == [(0, 1), (3, 4)]


@pytest.mark.parametrize("together", [False, True])
@pytest.mark.parametrize(
    ("steps", "held"),
    [
        ([(1, 0, SPAM, 7), (1, 1, HAM, 8)], [(SPAM, 7), (HAM, 8)]),
        ([(1, 0, SPAM, 7), (1, 1, SPAM, 8), (1, 2, HAM, 7)], [(SPAM, 8), (HAM, 7)]),
        ([(1, 0, SPAM, 7), (1, 1, SPAM, 8), (10, 0, HAM, 7)], [(SPAM, 8), (HAM, 7)]),
        ([(1, 0, SPAM, 7), (1, 1, SPAM, 8), (1, 2, NO_LABEL, 0)], []),
        ([(1, 0, SPAM, 7), (1, 1, SPAM, 8), (1, 2, NO_LABEL, 7)], [(SPAM, 8)]),
        ([(1, 0, SPAM, 7), (1, 1, SPAM, 8), (10, 0, NO_LABEL, 8)], [(SPAM, 7)]),
        ([(1, 0, SPAM, 7), (1, 1, NO_LABEL, 7), (1, 2, HAM, 7)], [(HAM, 7)]),
        ([(1, 0, SPAM, 7), (1, 1, NO_LABEL, 8), (1, 2, NO_LABEL, 0)], []),
        ([(1, 0, SPAM, 0), (1, 1, NO_LABEL, 8)], [(SPAM, 0)]),
        ([(1, 0, SPAM, 0), (1, 1, HAM, 8)], [(HAM, 8)]),
        ([(1, 0, SPAM, 0), (10, 0, HAM, 0)], [(SPAM, 0), (HAM, 0)]),
    ],
)
def test_a_message_keeps_the_latest_label_of_each_reporter(steps, held, together):
    keys, window = READER.events(batch({"mail": issue(0, "ann")}))[0].features.values, Window(Config())
    for position, (day, revision, label, reporter) in enumerate(steps):
        columns = np.uint64([5]), np.uint8([revision]), np.float64([day]), np.int16([label]), np.float32([1])
        example = Examples(*columns, np.array([False]), evidence_of([keys]))
        window.add(replace(example, reporters=np.uint64([reporter])), position)
        assert together or window.rows
    rows = window.rows[window.rows.labels != NO_LABEL]
    assert list(zip(rows.labels.tolist(), rows.reporters.tolist(), strict=True)) == held


@pytest.mark.parametrize(("users", "share"), [(0, 0.7), (30, 0.9)])
def test_reports_of_mistakes_leave_it_no_worse_than_frozen(users, share):
    draw, labels = random.Random(2), np.random.default_rng(2).integers(2, size=3000)

    def mail(row, label):
        if label and row > 1000 and row % 3 == 0:
            return message(draw, draw.sample(words(f"new {row // 700}", 30), 8) + draw.sample(TOPICS[HAM], 1))
        return ordinary(draw, label)

    messages = [mail(row, label).encode() for row, label in enumerate(labels)]
    frozen, taught = (
        closed_loop(Oddsmith(messages, labels[:1000]), labels, 1000, 0, each) for each in (None, users)
    )
    assert taught.missed < share * frozen.missed
    assert taught.false_positives <= frozen.false_positives + 5
