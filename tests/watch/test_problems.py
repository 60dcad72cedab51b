import re
from pathlib import Path

import pytest
from aiokafka import TopicPartition

from oddsmith.kafka.consumer import Fetched
from oddsmith.service.state import Flow, WorkerState
from oddsmith.service.watch.problems import STOPPAGES, problems

JOINER = {"held": False, "labels": {"joined": 500}, "varies_with_score": False}
QUALITY = {"predicted": 510, "observed": 500, "standard_errors": 0.5, "by_audits": False}
QUALITY |= {"log_loss": 0.18, "base_log_loss": 0.2}
GONE = {"field": "site", "share": 1.0, "seconds": 50, "successors": ["domain"], "relies": True}
OFF = {"field": "country", "value": "BR", "predicted": 0.34, "observed": 0.69, "off": True}
MODEL = {"passed": True, "time": 99_000, "reason": "It is clearly worse."}
MODEL |= {"live": True, "figures": {"second_stage": True}}
PARTITION = {
    "topic": "events",
    "partition": 3,
    "blocked_since": None,
    "answered_at": 99_999,
    "fetched_at": 99_999,
}
SOUND = {
    **{"name": "ads", "time": 100_000, "uptime": 90_000, "ready": True, "unready": None},
    **{"behind": {"scorer": 2}, "lag": {"scorer": 900}, "untrimmed": [], "sketch_error": 3},
    **{"silence": 0.2, "label_silence": 5, "missing_fields": [], "slices": [], "unknown_slices": []},
    "topics": {"events": "impressions"},
    **{"registry_trouble": None, "offsets_lost": 0, "dead_letters": {"bad_json": 3}, "stalled": False},
    **{"model": 7, "pin": None, "trainer": {"missing": None}, "models": [MODEL], "quality": QUALITY},
    **{"joiners": {"0": JOINER}, "last_hour": Flow(events=10_000, labels=500, matched=500)._asdict()},
    **{"missing_topics": [], "few_replicas": {}, "vacant_roles": {}, "interruptions": {"scorer": []}},
    **{"partitions": [PARTITION], "clock_moved_at": 99_999},
}


def hour(**counts):
    return {"last_hour": SOUND["last_hour"] | counts}


def joiner(**facts):
    return {"joiners": {"0": JOINER | facts}}


TROUBLES = [
    ({"ready": False, "unready": "Kafka has not answered"}, "unready", "fault", "Kafka has not answered"),
    ({"behind": {"scorer": 600}}, "lag", "fault", "behind for 10 minutes"),
    (
        {"untrimmed": ["a.counts"], "trim_failures": {"a.counts": "Why"}},
        "untrimmed",
        "fault",
        "a.counts (Why)",
    ),
    ({"few_replicas": {"ads.counts": 1}}, "few_replicas", "notice", "ads.counts"),
    ({"missing_topics": ["events"]}, "topic_missing", "fault", "events"),
    ({"interruptions": {"joiner": [(99_990, "Why")] * 3}}, "interrupted", "fault", "Why"),
    ({"partitions": [PARTITION | {"blocked_since": 99_000}]}, "open_transaction", "fault", "events[3]"),
    ({"partitions": [PARTITION | {"answered_at": 99_000}]}, "no_leader", "fault", "events[3]"),
    ({"vacant_roles": {"trainer": 99_000}}, "role_vacant", "fault", "--role trainer"),
    ({"clock_moved_at": 99_400}, "joining_stuck", "fault", "10 minutes"),
    ({"trainer": {"missing": "One class.", "examples": 5000}}, "untrainable", "fault", "One class."),
    (hour(early=900), "labels_orphaned", "fault", "900"),
    ({"sketch_error": 80}, "sketch_full", "notice", "--sketch-size"),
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
    ({"model": None, "uptime": 60}, "no_model", "notice", "two classes"),
    (
        {"model": None, "trainer": {"missing": "Set unlabelled.", "examples": 9}},
        "no_model",
        "fault",
        "Set unlabelled.",
    ),
    ({"quality": QUALITY | {"log_loss": 0.274}}, "worse_than_base_rate", "fault", "37% above"),
    ({"silence": 300}, "no_events", "notice", "for 5 minutes"),
    ({"label_silence": 3 * 3600}, "labels_silent", "fault", "for 3 hours"),
    ({"missing_fields": [GONE]}, "field_missing", "fault", "domain appeared"),
    ({"missing_fields": [GONE | {"relies": False}]}, "field_missing", "notice", "field site"),
    ({"slices": [OFF]}, "slice_off", "fault", "country is BR"),
    ({"unknown_slices": ["contry"]}, "unknown_slices", "notice", "contry"),
    ({"pin": 5}, "pinned", "notice", "models unpin"),
    ({"models": [MODEL | {"passed": False}] * 3}, "refused", "fault", "clearly worse"),
    ({"models": [MODEL | {"time": 64_000}]}, "old_model", "fault", "10 hours"),
    ({"quality": QUALITY | {"predicted": 700, "standard_errors": 9}}, "miscalibrated", "fault", "700"),
    (joiner(varies_with_score=True), "unverified", "notice", "unverified without audit labels"),
]
ALERTS = {
    **{"unready": "NotReady", "lag": "Lagging", "untrimmed": "TopicsUntrimmed", "input_lost": "InputLost"},
    **{"registry": "SchemaRegistryFailing", "dead_letters": "DeadLetters", "field_missing": "FieldMissing"},
    **{"stalled": "LabelFeedStalled", "labels_silent": "LabelFeedSilent", "no_model": "NoModel"},
    **{"labels_missed": "LabelsMissTheirEvents", "refused": "RetrainsRefused", "old_model": "ModelStale"},
    **{"miscalibrated": "Miscalibrated", "worse_than_base_rate": "WorseThanBaseRate"},
    **{"slice_off": "SliceMiscalibrated"},
    **dict.fromkeys(STOPPAGES, "Stoppage"),
}


def test_every_fault_of_the_page_is_an_alert_and_every_alert_a_fault():
    rules = (Path(__file__).parents[2] / "deploy/prometheus/alerts.yml").read_text()
    faults = {ALERTS[kind] for _, kind, severity, _ in TROUBLES if severity == "fault"}
    assert faults == set(re.findall(r"alert: Oddsmith(\w+)", rules)) - {"Down"}


@pytest.mark.parametrize(("change", "kind", "severity", "words"), TROUBLES)
def test_each_trouble_is_named_with_its_way_out(change, kind, severity, words):
    (found,) = problems(SOUND | change)
    assert (found.kind, found.severity) == (kind, severity)
    assert words in f"{found.what} {found.remedy}"


@pytest.mark.parametrize(
    "change",
    [
        {},
        {"sketch_error": 500, "models": [MODEL | {"figures": {"second_stage": False}}]},
        {"partitions": [PARTITION | {"blocked_since": 99_000, "answered_at": 99_000, "fetched_at": 99_001}]},
        {"silence": 300} | hour(events=60),
        {"slices": [OFF | {"off": False}]},
        {"interruptions": {"joiner": [(99_990, "Why")], "scorer": [(99_800, "Why")] * 5}},
        {"partitions": [PARTITION | {"blocked_since": 99_995}], "vacant_roles": {"trainer": 99_995}},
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
    state, partition = WorkerState(), TopicPartition("events", 0)
    for position, end, now in ((5, 5, 100), (9, 50, 110), (40, 90, 120)):
        state.note_reading("scorer", partition, Fetched((), position, end, end, now), now)
    assert (state.lag("scorer"), state.behind("scorer", 130), state.behind("joiner", 130)) == (50, 30, 0)
    state.note_reading("scorer", partition, Fetched((), 90, 90, 90, 140), 140)
    assert state.behind("scorer", 150) == 0
