"""Topics that are deleted, made anew, truncated, compacted, shared or held up."""

import json
import signal

import pytest

from oddsmith.embedded import EmbeddedKafka
from tests.service.clients import until
from tests.service.workers import Service, altered, clicks

pytestmark = pytest.mark.kafka

IMPATIENT = altered("""
    from oddsmith.service.watch import cluster, problems
    cluster._LOOK_SECONDS, problems._BLOCKED_SECONDS = 0.5, 2
""")


def events(first, count):
    return clicks(first, count)[0]


def joined(count):
    return lambda status: status["labels"].get("joined") == count


@pytest.mark.parametrize("away", ["stopped", "frozen"])
def test_a_longer_topic_made_anew_while_the_service_is_away_is_scored_whole(service, away):
    service.client.create(service.events)
    worker = service.start(role="scorer", session_timeout="30s").ready()
    service.client.send(service.events, events(0, 100), timestamp=1_700_000_000_000)
    service.scores(100)
    worker.stop() if away == "stopped" else worker.process.send_signal(signal.SIGSTOP)
    service.client.delete(service.events)
    service.client.create(service.events)
    service.client.send(service.events, events(100, 300), timestamp=1_600_000_000_000)
    if away == "stopped":
        worker = service.start(role="scorer")
    else:
        worker.process.send_signal(signal.SIGCONT)
    assert service.ids(400) == list(range(400))
    assert "has been made anew" in worker.log.read_text()


def test_a_deleted_input_is_named_and_not_created_and_learning_goes_on_with_fewer_partitions(service):
    worker = service.start(program=IMPATIENT, partitions=6).ready()
    service.send(*clicks(0, 500))
    worker.until(joined(500))
    service.client.delete(service.events)
    assert service.events in worker.problem("topic_missing")
    assert 'oddsmith_stoppage{cause="topic_missing"} 1.0' in worker.get("/metrics")
    worker.until(lambda status: all(each["topic"] != service.events for each in status["partitions"]))
    assert not service.client.partitions(service.events)
    service.client.create(service.events, partitions=2)
    service.send(*clicks(500, 500))
    worker.until(lambda status: joined(1000)(status) and status["healthy"])
    assert service.ids(1000) == list(range(1000))


def test_after_a_truncation_scoring_resumes_where_the_logs_part(tmp_path):
    with (
        EmbeddedKafka(tmp_path / "kafka") as kafka,
        Service(kafka.address, tmp_path, partitions=1) as service,
    ):
        worker = service.start(role="scorer").ready()
        segment = next(tmp_path.glob(f"kafka/node-0/log/{service.events}-0/*.log"))
        for first, written_after in ((0, 0), (1000, 50)):
            service.send(events(first, 100))
            size = segment.stat().st_size
            service.send(events(first + 100, 10))
            before = len(service.scores(110 + (first and 115)))
            worker.stop()
            kafka.stop_node(0)
            with segment.open("r+b") as file:
                file.truncate(size)
            for index in segment.parent.glob("*index"):
                index.unlink()
            kafka.start_node(0)
            # The log is first shorter than the old position, and then longer.
            service.send(events(first + 110, written_after or 5))
            worker = service.start(role="scorer")
            service.scores(before + (written_after or 5))
            assert "Kafka has lost offsets" in worker.log.read_text()
        assert service.ids(275) == [*range(115), *range(1000, 1160)]


def test_lost_checkpoints_end_a_worker_with_one_line_and_nothing_is_scored_again(service):
    topic = f"{service.name}.checkpoints"

    def assert_refused(worker):
        assert worker.process.wait(120) == 2
        assert f"are gone from {topic}" in worker.log.read_text().splitlines()[-1]
        assert "Traceback" not in worker.log.read_text()

    worker = service.start(program=IMPATIENT, role="scorer").ready()
    service.send(events(0, 100))
    service.scores(100)
    service.client.delete(topic)
    assert_refused(worker)
    assert_refused(service.start(role="scorer"))
    service.client.create(topic, cleanup_policy="compact")
    assert_refused(service.start(role="scorer"))
    assert len(service.client.read(service.scored)) == 100


def test_compacted_outputs_take_records_with_no_key_and_scores_name_their_service(service):
    dead_letters = f"{service.name}.dead-letters"
    for topic in (service.scored, dead_letters):
        service.client.create(topic, cleanup_policy="compact")
    service.client.create(service.events)
    service.client.send(
        service.events, [{"id": "é"}, {"id": 7}, {"id": 8}, b"["], keys=[None, None, b"k", None]
    )
    service.start(role="scorer")
    service.scores(3)
    records = service.client.read(service.scored)
    assert [each.key().decode() for each in records] == ["é", "7", "k"]
    assert all(each.headers() == [("service", service.name.encode())] for each in records)
    assert service.dead_letters(1)[0].key().decode() == f"{service.events}:0:3"


def test_a_name_keeps_its_scored_topic_and_a_scored_topic_its_name(service):
    until(service.start(role="trainer").status)
    run = "run", "--http=127.0.0.1:0"
    assert f"created with --scored-topic {service.scored}" in service.command(
        *run, "--scored-topic=b", status=2
    )
    refusal = service.command(*run, f"--name={service.name}-2", status=2)
    assert f"'{service.name}' writes to {service.scored} already" in refusal


def test_an_open_transaction_upstream_and_a_role_that_nobody_runs_are_named(service):
    worker = service.start(program=IMPATIENT, role="scorer").ready()
    producer = service.client.producer(**{"transactional.id": f"{service.name}-upstream"})
    producer.init_transactions()
    producer.begin_transaction()
    producer.produce(service.events, json.dumps({"id": 1}), partition=1)
    producer.flush()
    assert f"{service.events}[1]," in worker.problem("open_transaction")
    assert "No process runs the" in worker.problem("role_vacant")
    assert worker.status()["vacant_roles"].keys() == {"joiner", "trainer"}
    service.start(role="trainer")
    producer.commit_transaction()
    worker.until(lambda status: status["events_scored"] == 1 and [*status["vacant_roles"]] == ["joiner"])
    worker.until(lambda status: all(each["kind"] != "open_transaction" for each in status["problems"]))


def test_labels_that_fit_no_event_and_labels_of_one_class_are_named(service):
    worker = service.start().ready()
    service.send(events(0, 1200), [{"id": f"other-{number}", "label": 1} for number in range(300)])
    assert "events that have not been seen" in worker.problem("labels_orphaned")
    service.send([], [{"id": number, "label": 1} for number in range(1200)])
    assert "No model can be trained" in worker.problem("untrainable")
