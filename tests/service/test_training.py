"""When the service retrains, and what becomes of a retrain that fails."""

import json
import random

import pytest

from oddsmith.exported import ExportedModel
from oddsmith.service.inspection import ServiceInspector, export_of, inspect_service
from oddsmith.service.training import first_retrain_at
from tests.service.clients import until
from tests.service.workers import altered, clicks, labelled_clicks, settings_of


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
            def retrain(self, number, *more):
                if number == 1:
                    raise FloatingPointError("overflow")
                return super().retrain(number, *more)
        training.Trainer = Failing
    """
    worker = service.start(program=altered(failing)).ready()
    service.send(*clicks(0, 50))
    refused = worker.until(lambda status: status["models"])["models"][-1]
    assert not refused["passed"] and "FloatingPointError" in refused["reason"]
    assert "FloatingPointError" in worker.get("/")
    service.send(*clicks(50, 500))
    worker.until(lambda status: status["model"] and status["events_scored"] == 550)


@pytest.mark.kafka
def test_a_restarted_trainer_still_knows_what_has_left_its_window(service):
    worker = service.start(window=300).ready()
    rare = [{"id": f"r{number}", "site": "rare", "label": 1} for number in range(60)]
    service.send(labelled_clicks(0, 300) + rare + labelled_clicks(300, 1200))
    worker.until(lambda status: status["trainer"] and status["trainer"]["remembered"] >= 1000)
    worker.stop()

    worker = service.start(window=300).ready()
    service.send(labelled_clicks(1500, 500))
    status = worker.until(lambda status: status["trainer"] and status["trainer"]["remembered"] >= 1600)
    assert status["trainer"]["remembered"] + status["trainer"]["examples"] <= 2060
    service.send([{"id": "known", "site": "rare"}, {"id": "unknown", "site": "other"}])
    scores = {each["id"]: each["probability"] for each in service.scores(2062)}
    assert scores["known"] > scores["unknown"] + 0.15


@pytest.mark.kafka
def test_a_new_spam_run_is_caught_at_once_and_reaches_scorers_as_a_difference(service):
    def mail(name, **more):
        draw = random.Random(name)
        words = draw.choices(range(3000), k=8) + [f"offer{draw.randrange(9)}"] * more.get("label", 0)
        return {"id": name, "text": " ".join(f"w{word}" for word in words)} | more

    def of_the_run(name, **more):
        return mail(name, **more) | {"text": mail(name)["text"] + " zebra lottery payout wire transfer"}

    def score(name):
        return json.loads(worker.post("/score", of_the_run(name)))

    worker = service.start(retrain_every="60s").ready()
    service.send([mail(f"m{number}", label=int(number % 3 == 0)) for number in range(12_000)])
    worker.until(lambda status: status["model"] and status["models"][0]["figures"]["examples"] == 12_000)
    service.send([of_the_run(f"s{number}") for number in range(3)])
    assert max(each["probability"] for each in service.scores(12_003) if each["id"][0] == "s") < 0.2
    service.send([], [{"id": f"s{number}", "label": "spam"} for number in range(3)])
    until(lambda: score("next")["probability"] > 0.5, seconds=40, explain=service.logs)

    number = score("next")["model"]
    verdict = inspect_service(settings_of(service), ServiceInspector.itself).verdict(number)
    assert verdict.difference.size < verdict.model.size / 2
    inspect_service(settings_of(service), lambda inspector: inspector.pin(number))
    worker.until(lambda status: status["pin"] == status["model"] == number)
    export = ExportedModel(export_of(settings_of(service), str(number)))
    assert export.score([of_the_run("next")])[0]["probability"] == pytest.approx(
        score("next")["probability"], rel=0.02
    )
