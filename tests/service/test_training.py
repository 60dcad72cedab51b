"""When the service retrains, and what becomes of a retrain that fails."""

import pytest

from oddsmith.service.training import first_retrain_at
from tests.service.workers import altered, clicks


def test_the_first_model_waits_for_the_end_of_a_burst_but_not_of_steady_traffic():
    assert first_retrain_at(trainable_at=100, added_at=100, gap=60) == 103
    assert first_retrain_at(trainable_at=100, added_at=108, gap=60) == 111
    assert first_retrain_at(trainable_at=100, added_at=114, gap=3600) == 115
    assert first_retrain_at(trainable_at=100, added_at=100, gap=2) == 100.5


@pytest.mark.kafka
def test_a_retrain_that_raises_is_a_refusal_and_the_service_goes_on(service):
    failing = """
        from oddsmith.service import training
        class Failing(training.Trainer):
            def retrain(self, number, now):
                if number == 1:
                    raise FloatingPointError("overflow")
                return super().retrain(number, now)
        training.Trainer = Failing
    """
    worker = service.start(program=altered(failing)).ready()
    service.send(*clicks(0, 50))
    refused = worker.until(lambda status: status["models"])["models"][-1]
    assert not refused["passed"] and "FloatingPointError" in refused["reason"]
    assert "FloatingPointError" in worker.get("/")
    service.send(*clicks(50, 500))
    worker.until(lambda status: status["model"] and status["events_scored"] == 550)
