"""One running service, from events to models, driven by confluent-kafka and by the commands."""

import json
import subprocess
import sys

import pytest
from prometheus_client.parser import text_string_to_metric_families
from sklearn.metrics import roc_auc_score

from oddsmith import exported
from oddsmith_core.data.feature_keys import EVERY_EVENT
from tests.brokers import console_consumer, console_producer
from tests.service.clients import until
from tests.service.workers import Service, clicks, serving_from, trained_on

pytestmark = pytest.mark.kafka

FIRST = 3000


@pytest.fixture(scope="module")
def running(kafka, tmp_path_factory):
    with Service(kafka.address, tmp_path_factory.mktemp("loop"), **{"pass": "tenant"}) as service:
        worker = service.start().ready()
        service.send(*clicks(0, FIRST))
        worker.until(lambda status: trained_on(FIRST)(status) and serving_from(0.9 * FIRST)(status))
        yield service, worker
        worker.stop()


def score(service, worker, events):
    """The scored records of new events."""
    before = worker.status()["events_scored"]
    service.send(events)
    worker.until(lambda status: status["events_scored"] == before + len(events))
    by_id = {record["id"]: record for record in service.scores(before + len(events))}
    return [by_id[event["id"]] for event in events]


def test_each_event_is_scored_once_and_a_model_ranks_later_ones(running):
    service, worker = running
    events, labels = clicks(10_000, 1000)
    records = score(service, worker, [event | {"tenant": "acme"} for event in events])
    assert roc_auc_score([label["label"] for label in labels], [r["probability"] for r in records]) > 0.75
    assert all(0 < record["probability"] < 1 and record["tenant"] == "acme" for record in records)
    everything = service.scores(FIRST)
    assert len({record["id"] for record in everything}) == len(everything)
    early = next(record for record in everything if record["id"] == 0)
    assert early == {"id": 0, "probability": None, "percentile": None, "score": None, "model": None}


def test_counts_hold_what_was_sent_and_corrections_replace_labels(running):
    service, worker = running
    before = worker.status()["labels"].get("withdrawn", 0)
    service.client.send(service.events, [{"id": name, "shop": 3.0, "note": "red shoes"} for name in "abc"])
    said = [("a", "spam"), ("a", "spam"), ("a", "ham"), ("b", "spam"), ("c", True), ("b", None)]
    service.client.send(service.labels, [{"id": name, "label": label} for name, label in said], partition=1)
    worker.until(lambda status: status["labels"].get("withdrawn", 0) > before)
    counts = service.json("counts", "shop=3")
    assert counts["seen"] == pytest.approx(3, abs=0.01)
    assert counts["classes"] == pytest.approx({"0": 1, "1": 1}, abs=0.01)
    assert "3.0" in service.command("counts", "note=shoes", "--word")


def test_an_event_that_is_sent_again_with_its_label_is_scored_twice_and_counted_once(running):
    service, worker = running
    before, event = worker.status()["events_scored"], {"id": "twice", "kiosk": "north"}
    service.client.send(service.events, [event, event | {"label": 1}], partition=1)
    worker.until(lambda status: status["events_scored"] == before + 2)
    until(lambda: service.json("counts", "kiosk=north")["classes"]["1"] > 0.5)
    assert service.json("counts", "kiosk=north")["seen"] == pytest.approx(1, abs=0.01)


def test_kafkas_console_tools_work_unchanged(running):
    service, worker = running
    before, address = worker.status()["events_scored"], service.settings["brokers"]
    console_producer(address, service.events, ['{"id": "console", "site": "s9"}'])
    lines = console_consumer(address, service.scored, before + 1)
    (record,) = [json.loads(line) for line in lines if '"console"' in line]
    assert record["probability"] > 0.5


def test_bad_records_are_dead_letters_and_the_next_is_scored(running):
    service, worker = running
    before = worker.status()
    bad = [b'{"id": 1, "a', b'{"a": "\xff"}', b"[]", b"4", bytes(range(256)), b""]
    values = [*bad, None, b'{"id": "after", "label": "maybe"}', None]
    service.client.send(service.events, values, [b"k%d" % n for n in range(len(values))], partition=1)
    service.client.send(service.labels, [{"id": "after", "label": "perhaps"}])
    status = worker.until(lambda status: sum(status["dead_letters"].values()) == len(bad) + 2)
    assert status["events_scored"] == before["events_scored"] + 1
    worker.until(lambda status: status["tombstones"] == 2 and status["lag"]["scorer"] == 0)

    letters = {letter.key(): letter for letter in service.dead_letters(len(bad) + 2)}
    sources = {record.offset(): record for record in service.client.read(service.events) if record.key()}
    for number, value in enumerate(bad):
        letter = letters[b"k%d" % number]
        headers = {name: text.decode() for name, text in letter.headers()}
        assert letter.value() == value == sources[int(headers["offset"])].value()
        assert (headers["topic"], headers["partition"]) == (service.events, "1")
        assert headers["reason"].startswith("bad_json: ")
    assert b"perhaps" in dict(letters[None].headers())["reason"]
    scored = service.client.read(service.scored, status["events_scored"])
    assert [record.key() for record in scored if record.key()] == [b"k7"]


@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4", "zstd"])
def test_compressed_input_is_read_and_aborted_input_is_not(running, codec):
    service, worker = running
    before = worker.status()["events_scored"]
    producer = service.client.producer(**{"compression.type": codec, "transactional.id": codec})
    producer.init_transactions()
    for fate, end in (("aborted", producer.abort_transaction), ("kept", producer.commit_transaction)):
        producer.begin_transaction()
        for number in range(50):
            producer.produce(service.events, json.dumps({"id": f"{codec}-{fate}-{number}", "site": "s1"}))
        producer.flush()
        end()
    ids = [record["id"] for record in service.scores(before + 50) if str(record["id"]).startswith(codec)]
    assert sorted(ids) == sorted(f"{codec}-kept-{number}" for number in range(50))
    worker.until(lambda status: status["events_scored"] == before + 50)


def test_http_tells_health_and_metrics(running):
    _, worker = running
    assert worker.get("/healthz") == worker.get("/readyz") == "ok\n"
    families = text_string_to_metric_families(worker.get("/metrics"))
    samples = {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}
    assert samples["oddsmith_events_scored_total",] == worker.status()["events_scored"]
    assert samples["oddsmith_labels_total", "joined"] >= FIRST <= samples["oddsmith_examples_total",]
    assert samples["oddsmith_model_version",] >= 1


def test_a_pin_rolls_back_until_it_is_lifted(running):
    service, worker = running
    old = worker.status()["model"]
    service.send(*clicks(20_000, 1000))
    worker.until(lambda status: status["model"] > old)
    service.pin(worker, old)
    assert score(service, worker, [{"id": "pinned", "site": "s1"}])[0]["model"] == old
    assert [model["number"] for model in service.json("models", "list") if model["live"]] == [old]
    assert "pinned" in service.command("models", "list")
    assert f"Unpinned model {old}" in service.command("models", "unpin")
    worker.until(lambda status: status["model"] > old)
    assert "There is no model 999" in service.command("models", "pin", 999, status=2)


def test_show_and_explain_name_the_field_that_matters(running, tmp_path):
    service, _ = running
    assert "Strongest fields:" in (shown := service.command("models", "show"))
    assert shown.split("Strongest fields:")[1].split()[1] == "site"
    (tmp_path / "event.json").write_text('{"site": "s9", "slot": {"w": 300}}')
    reason = service.json("explain", tmp_path / "event.json")["reasons"][0]
    assert (reason["field"], reason["value"]) == ("site", "s9")
    assert reason["effect"] > 0


def test_an_export_scores_as_the_service_does_with_no_broker(running, tmp_path):
    service, worker = running
    # A second stage reads the counts, which an export holds still and which the service's events add to.
    models = worker.until(lambda status: not status["stale"])["models"]
    plain = next(each for each in models if each["passed"] and not each["figures"]["second_stage"])
    number = service.pin(worker, plain["number"])
    file, events = tmp_path / "model.oddsmith", clicks(30_000, 20)[0]
    service.command("models", "export", "--out", file)
    served = score(service, worker, events)
    service.command("models", "unpin")

    model = exported.load(file)
    assert model.number == number and len({record["probability"] for record in served}) > 5
    assert model.score(events) == [pytest.approx(record, rel=1e-6) for record in served]
    seen = exported.open_export(file).counts().lookup(int(EVERY_EVENT), model.time)["seen"]
    assert FIRST - 1 < seen < worker.status()["events_scored"]
    with pytest.raises(ValueError, match="Event 1 cannot be scored"):
        model.score([events[0], b"[]"])

    command = [sys.executable, "-m", "oddsmith", "explain", "-", "--model", file, "--json"]
    elsewhere = subprocess.run(
        command, input=json.dumps(events[0]), capture_output=True, text=True, check=True
    )
    assert json.loads(elsewhere.stdout)["probability"] == model.score(events)[0]["probability"]
