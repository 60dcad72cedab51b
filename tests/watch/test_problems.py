import pytest
from aiokafka import TopicPartition

from oddsmith.service.state import Flow, Reading, State
from oddsmith.service.watch.problems import problems

JOINER = {"held": False, "labels": {"joined": 500}, "varies_with_score": False}
QUALITY = {"predicted": 510, "observed": 500, "standard_errors": 0.5, "by_audits": False}
MODEL = {"passed": True, "time": 99_000, "reason": "It is clearly worse."}
SOUND = {
    **{"name": "ads", "time": 100_000, "uptime": 90_000, "ready": True, "unready": None},
    **{"behind": {"scorer": 2}, "lag": {"scorer": 900}, "untrimmed": [], "sketch_fill": 0.1},
    **{"registry_trouble": None, "offsets_lost": 0, "dead_letters": {"bad_json": 3}, "stalled": False},
    **{"model": 7, "pin": None, "trainer": {"missing": None}, "models": [MODEL], "quality": QUALITY},
    **{"joiners": {"0": JOINER}, "last_hour": Flow(events=10_000, labels=500, matched=500)._asdict()},
}


def hour(**counts):
    return {"last_hour": SOUND["last_hour"] | counts}


def joiner(**facts):
    return {"joiners": {"0": JOINER | facts}}


@pytest.mark.parametrize(
    ("change", "kind", "severity", "words"),
    [
        ({"ready": False, "unready": "Kafka has not answered"}, "unready", "fault", "Kafka has not answered"),
        ({"behind": {"scorer": 600}}, "lag", "fault", "behind for 10 minutes"),
        ({"untrimmed": ["ads.counts"]}, "untrimmed", "fault", "ads.counts"),
        ({"sketch_fill": 0.8}, "sketch_full", "notice", "--sketch-size"),
        ({"registry_trouble": "it does not answer"}, "registry", "fault", "--schema-registry"),
        ({"offsets_lost": 1200}, "input_lost", "fault", "1,200"),
        (hour(dead_letters=3), "dead_letters", "notice", "ads.dead-letters"),
        (hour(dead_letters=300), "dead_letters", "fault", "bad_json"),
        ({"stalled": True}, "stalled", "fault", "Labels have stopped"),
        (joiner(held=True), "held", "notice", "resumed"),
        (joiner(labels={}), "no_labels", "notice", "--labels-topic"),
        (hour(missed=900), "labels_missed", "fault", "--wait"),
        (hour(crowded=5), "crowded", "notice", "--max-waiting"),
        (hour(discarded=5), "discarded", "notice", "label feed"),
        ({"model": None, "trainer": {"missing": "Set unlabelled."}}, "no_model", "notice", "Set unlabelled."),
        ({"pin": 5}, "pinned", "notice", "models unpin"),
        ({"models": [MODEL | {"passed": False}] * 3}, "refused", "fault", "clearly worse"),
        ({"models": [MODEL | {"time": 64_000}]}, "old_model", "fault", "10 hours"),
        ({"quality": QUALITY | {"predicted": 700, "standard_errors": 9}}, "miscalibrated", "fault", "700"),
        (joiner(varies_with_score=True), "unverified", "notice", "unverified without audit labels"),
    ],
)
def test_each_trouble_is_named_with_its_way_out(change, kind, severity, words):
    (found,) = problems(SOUND | change)
    assert (found.kind, found.severity) == (kind, severity)
    assert words in f"{found.what} {found.remedy}"


@pytest.mark.parametrize(
    "change",
    [
        {},
        {"quality": QUALITY | {"predicted": 700, "standard_errors": 2}},
        {"quality": QUALITY | {"predicted": 520, "standard_errors": 9}},
        {"quality": QUALITY | {"by_audits": True}} | joiner(varies_with_score=True),
        {"models": [MODEL | {"time": 0}]} | hour(events=0),
        {"models": [MODEL | {"passed": False}, MODEL | {"passed": False}, MODEL]},
    ],
)
def test_what_is_ordinary_raises_no_alarm(change):
    assert list(problems(SOUND | change)) == []


def test_a_role_is_behind_from_when_it_last_had_no_lag():
    state, partition = State(), TopicPartition("events", 0)
    for position, end, now in ((5, 5, 100), (9, 50, 110), (40, 90, 120)):
        state.note_reading(partition, Reading("scorer", position, end, now))
    assert (state.lag("scorer"), state.behind("scorer", 130), state.behind("joiner", 130)) == (50, 30, 0)
    state.note_reading(partition, Reading("scorer", 90, 90, 140))
    assert state.behind("scorer", 150) == 0
