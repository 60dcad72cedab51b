import pytest

from oddsmith.embedded import EmbeddedKafka
from tests.service.faults.run import FAULTS, SETTINGS, WITHOUT_TRANSACTIONS, FaultRun
from tests.service.workers import Service

pytestmark = pytest.mark.kafka


def test_nothing_is_lost_or_repeated_under_every_kind_of_fault(tmp_path):
    with (
        EmbeddedKafka(tmp_path / "kafka", nodes=3) as kafka,
        Service(kafka.address, tmp_path, **SETTINGS) as service,
    ):
        assert FaultRun(kafka, service, longest_outage=1).run(27_000, FAULTS) == {}


def test_the_audit_finds_repeats_when_transactions_are_taken_out(kafka, tmp_path):
    with Service(kafka.address, tmp_path, **SETTINGS) as service:
        found = FaultRun(kafka, service, workers=2, program=WITHOUT_TRANSACTIONS).run(6000, ["freeze"])
    assert found.keys() & {"events repeated", "examples repeated", "features miscounted"}
