import pytest

from tests.service.clients import Client, until
from tests.service.faults.network import ProxiedKafka
from tests.service.faults.run import FAULTS, SETTINGS, FaultRun, freezing_without_transactions
from tests.service.workers import Service, clicks

pytestmark = pytest.mark.kafka


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with ProxiedKafka(tmp_path_factory.mktemp("cluster"), nodes=3) as kafka:
        yield kafka


@pytest.fixture
def service(cluster, tmp_path):
    with Service(cluster.address, tmp_path, Client(cluster.internal_address), **SETTINGS) as service:
        until(lambda: len(brokers_known_to(service.client)) == 3)
        yield service


def brokers_known_to(client):
    return client.admin.list_topics(timeout=30).brokers


def test_nothing_is_lost_or_repeated_under_every_kind_of_fault(cluster, service):
    assert FaultRun(cluster, service, longest_outage=1).run(39_000, FAULTS) == {}


def test_an_old_checkpoint_is_not_taken_from_a_leader_that_is_cut_off(cluster, service):
    def leader():
        topic = f"{service.name}.checkpoints"
        return service.client.admin.list_topics(topic, 30).topics[topic].partitions[0].leader

    worker = service.start(role="scorer").ready()
    service.send(clicks(0, 100)[0])
    service.scores(100)
    with cluster.cut_off(former := leader()):
        # The test's own clients must not ask the old leader, which goes on believing that it leads.
        others = [each for node, each in enumerate(cluster.internal_address.split(",")) if node != former]
        until(lambda: all(former not in brokers_known_to(Client(each)) for each in others))
        service.client = Client(",".join(others))
        until(lambda: leader() != former)
        service.send(clicks(100, 100)[0])
        worker.until(lambda status: status["events_scored"] == 200)
        worker.stop()
        worker = service.start(role="scorer", brokers=cluster.address.split(",")[former]).ready()
        service.send(clicks(200, 100)[0])
        worker.until(lambda status: status["events_scored"] >= 100)
    assert sorted(record["id"] for record in service.scores(300)) == list(range(300))


def test_a_first_start_while_a_broker_is_down_still_asks_for_three_replicas(cluster, service):
    cluster.stop_node(2)
    try:
        until(lambda: len(brokers_known_to(service.client)) == 2)
        worker = service.start(role="trainer")
        until(worker.status)
    finally:
        cluster.start_node(2)
    topic = f"{service.name}.checkpoints"
    assert len(service.client.admin.list_topics(topic, 30).topics[topic].partitions[0].replicas) == 3
    assert "A broker is down" in worker.log.read_text()


def test_the_audit_finds_repeats_when_transactions_are_taken_out(kafka, tmp_path):
    with Service(kafka.address, tmp_path, **SETTINGS) as service:
        program = freezing_without_transactions(tmp_path / "token")
        found = FaultRun(kafka, service, workers=2, program=program).run(6000, ["thaw"])
    assert "events repeated" in found
