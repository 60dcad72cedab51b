"""What a service still has after its workers, their disks and its group offsets are gone."""

import json
import signal
import time
from collections import Counter

import pytest
from confluent_kafka import TopicPartition

from oddsmith_core import wire
from oddsmith_core.batches import Examples
from tests.service.clients import until
from tests.service.workers import Service, altered, clicks, settled, trained_on

pytestmark = pytest.mark.kafka


def test_a_wiped_worker_keeps_its_waiting_events_counts_models_and_pin(kafka, tmp_path):
    with Service(kafka.address, tmp_path, snapshot_every="64KB", sketch_size="256KB", shards=1) as service:
        client, name = service.client, service.name
        worker = service.start().ready()
        sent = 0

        def trimmed():
            nonlocal sent
            events, labels = clicks(sent, 1000)
            service.send(events, labels)
            sent += len(events)
            worker.until(lambda status: status["events_scored"] == sent)
            worker.until(lambda status: status["labels"].get("joined", 0) >= sent - 2000)
            return all(min(client.offsets(f"{name}.{topic}")) > 0 for topic in ("counts", "snapshots"))

        until(trimmed)
        events, labels = clicks(sent, 1000)
        service.send([event | {"late": "yes"} for event in events])
        worker.until(lambda s: s["waiting"] == sent + 1000 and s["examples"] == sent and s["model"])
        service.command("models", "pin", pinned := worker.status()["model"])
        counts = service.json("counts", "site=s9")
        worker.kill()
        # Kafka forgets a group's offsets after seven idle days.
        until(
            lambda: not client.admin.delete_consumer_groups([f"{name}.scorer"])[f"{name}.scorer"].exception()
        )

        service.send([{"id": "first", "site": "s1"}], labels)
        worker = service.start(wait="8d").ready()
        worker.until(lambda status: status["labels"].get("joined") == status["examples"] == 1000)
        records = service.scores(sent + 1001)
        assert len({record["id"] for record in records}) == len(records) == sent + 1001
        assert next(record for record in records if record["id"] == "first")["model"] == pinned
        assert service.json("counts", "site=s9")["seen"] == pytest.approx(counts["seen"], abs=0.5)
        assert sum(service.json("counts", "late=yes")["classes"].values()) == pytest.approx(1000, abs=0.5)
        worker.stop()


def test_a_joiner_killed_amid_one_records_output_publishes_the_rest_once(kafka, tmp_path):
    small_steps = """
        import os
        from oddsmith.service import joining
        from oddsmith.service import lease
        from oddsmith_core.joining import joiner
        joiner.STEP, joining._OUTPUT_PER_INPUT = 50, 1e-9
        commit = lease.Lease.commit
        async def die_amid_steps(self, work, *share):
            await commit(self, work, *share)
            if any(each.steps == {} for each in work.checkpoints.values()):
                os._exit(9)
        lease.Lease.commit = die_amid_steps
    """
    settings = {"partitions": 1, "unlabelled": "negative", "wait": "1h", "snapshot_every": "64KB"}
    with Service(kafka.address, tmp_path, **settings) as service:
        events, labels = clicks(0, 2000)
        # A backlog from yesterday, whose waits all end as soon as it has been read.
        yesterday = round((time.time() - 86400) * 1000)
        for topic in (service.events, service.labels):
            service.client.create(topic)
        service.client.send(service.events, events, timestamp=yesterday)
        service.client.send(service.labels, labels, timestamp=yesterday + 1000)
        dying = service.start(program=altered(small_steps.format(3)))
        assert dying.process.wait(600) == 9, service.logs()
        worker = service.start(program=altered(small_steps.format(None))).ready()
        worker.until(settled(2000))
        published = [
            wire.decode(each.value(), Examples) for each in service.client.read(f"{service.name}.examples")
        ]
        copies = Counter(pair for each in published for pair in zip(each.ids, each.waiting, strict=True))
        # Each event has a preview when it comes and one with its label, and then its settled example.
        assert Counter((waiting, count) for (_, waiting), count in copies.items()) == {
            (True, 2): 2000,
            (False, 1): 2000,
        }
        counts = service.json("counts", "slot.w=300")
        wanted = sum(event["slot"]["w"] == 300 for event in events) * 0.5 ** (1 / 14)
        assert counts["seen"] == pytest.approx(wanted, abs=0.5)


def test_counts_are_not_trusted_in_a_backlog_nor_while_the_label_feed_is_stalled(kafka, tmp_path):
    with Service(kafka.address, tmp_path, partitions=1, unlabelled="negative") as service:
        for topic in (service.events, service.labels):
            service.client.create(topic)
        producer, start = service.client.producer(), time.time() - 1000
        for number, (event, label) in enumerate(zip(*clicks(0, 900), strict=True)):
            timestamp = round((start + number) * 1000)
            producer.produce(service.events, json.dumps(event), timestamp=timestamp)
            if label["label"] and number < 600:
                producer.produce(service.labels, json.dumps(label), timestamp=timestamp + 500)
        producer.flush()
        worker = service.start().ready()
        status = worker.until(lambda status: status["stalled"] and status["stale"])
        service.send([{"id": "while stalled"}])
        after = worker.until(lambda status: status["events_scored"] == 901)
        assert after["events_stale"] == 901 and status["examples"] == 0


def test_scoring_goes_on_when_a_worker_joins_during_a_retrain_that_never_ends(service):
    stuck = """
        import threading
        from oddsmith.service import training
        class Stuck(training.Trainer):
            def retrain(self, *_):
                print("retraining", flush=True)
                threading.Event().wait()
        training.Trainer = Stuck
    """
    first = service.start(program=altered(stuck)).ready()
    service.send(*clicks(0, 2000))
    until(lambda: "retraining" in first.log.read_text())
    second = service.start(role="scorer").ready()
    second.until(lambda status: any(each["topic"] == service.events for each in status["partitions"]))
    for partition in (0, 1):
        service.client.send(service.events, clicks(2000 + 500 * partition, 500)[0], partition=partition)
    assert sorted(record["id"] for record in service.scores(3000)) == list(range(3000))
    second.until(lambda status: status["events_scored"] == 500)
    first.stop()

    trainer = service.start(role="trainer")
    assert trainer.until(trained_on(2000))["trainer"]["examples"] == 2000
    second.until(lambda status: status["model"])


def test_oversized_records_and_deleted_input_do_not_stop_the_scorer(service):
    client = service.client
    client.create(service.events, max_message_bytes=5 << 20)
    client.create(service.scored, max_message_bytes=2000)
    client.send(service.events, [{"id": "before"}])
    worker = service.start(role="scorer", start="latest", session_timeout="30s").ready()
    values = [b"{" + b"x" * (3 << 20), {"id": "y" * 3000}, *({"id": number} for number in range(100))]
    client.send(service.events, values)
    assert [record["id"] for record in service.scores(100)] == list(range(100))
    huge, long = service.dead_letters(2)
    assert values[0].startswith(huge.value()) and len(huge.value()) > 1_000_000
    assert dict(huge.headers())["truncated"] == b"%d" % len(values[0])
    assert dict(long.headers())["reason"].startswith(b"too_large")

    worker.process.send_signal(signal.SIGSTOP)
    # The fetch that was waiting gets the first, and no more.
    client.send(service.events, [{"id": "fetched"}])
    client.send(service.events, [{"id": "deleted"}] * 5)
    (deletion,) = client.admin.delete_records([TopicPartition(service.events, 0, -1)]).values()
    deletion.result()
    client.send(service.events, [{"id": "after"}])
    worker.process.send_signal(signal.SIGCONT)
    status = worker.until(lambda status: status["events_scored"] + status["offsets_lost"] == 107)
    assert status["offsets_lost"] >= 5
    assert service.scores(status["events_scored"])[-1]["id"] == "after"
    assert "Raise its retention" in worker.log.read_text()

    for flag, message in {"--shards=3": "--shards 2", "--unlabelled=negative": "--unlabelled skip"}.items():
        refusal = service.command("run", "--http=127.0.0.1:0", flag, status=2)
        assert f"was created with {message}" in refusal and "another --name" in refusal
