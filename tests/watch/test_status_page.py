"""One service's life, as its page shows it in a browser. The tests run in order."""

import json
import random

import numpy as np
import pytest
from scipy.special import logit

from oddsmith.exported import load
from tests.browsers import PHONE, check_bars_in_print, check_on_a_phone
from tests.demos import samples
from tests.service.workers import Service, clicks, serving_from, trained_on

pytestmark = pytest.mark.kafka

BRAZIL = '<b>B"R</b>'


@pytest.fixture(scope="module")
def service(kafka, tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    with Service(kafka.address, folder, partitions=1, shards=1, slices="country,contry") as service:
        service.worker = service.start().ready()
        service.url = f"http://127.0.0.1:{service.worker.port}"
        yield service


def traffic(first, count, brazil_clicks=False):
    events, labels = clicks(first, count)
    draw = random.Random(first)
    for event, label in zip(events, labels, strict=True):
        event["country"] = BRAZIL if draw.random() < 0.1 else f"c{draw.randrange(8)}"
        label["label"] |= brazil_clicks and event["country"] == BRAZIL
    return events, labels


def problems(status):
    return {each["kind"]: each["what"] for each in status["problems"]}


def test_a_new_service_names_its_topics_and_a_command_and_draws_nothing(service, tab):
    tab.goto(service.url)
    start = tab.inner_text("#start")
    assert service.scored in start
    assert f"--events-topic {service.events} --labels-topic {service.labels}" in start
    assert tab.locator(".plot").count() == 0
    check_on_a_phone(tab)


def test_a_slice_that_is_off_is_on_the_page_and_in_the_metrics(service, tab):
    service.send(*traffic(0, 5000))
    service.worker.until(lambda status: trained_on(5000)(status) and serving_from(4500)(status))
    service.pin(service.worker)
    service.send(*traffic(5000, 3000, brazil_clicks=True))
    status = service.worker.until(lambda status: status["examples"] == 8000)
    first = status["slices"][0]
    assert (first["field"], first["value"], first["off"], status["healthy"]) == (
        "country",
        BRAZIL,
        True,
        False,
    )
    assert sum(each["off"] for each in status["slices"]) == 1
    assert "contry" in problems(status)["unknown_slices"]
    metrics = samples(service.worker.get("/metrics"))
    assert metrics["oddsmith_slices_off", "country"] == 1
    assert metrics["oddsmith_slice_observed_ratio", "country", BRAZIL] == pytest.approx(first["observed"])

    tab.goto(service.url)
    assert BRAZIL in tab.inner_text("#slices tr.off")
    assert tab.inner_text("#start") == ""
    assert tab.locator("#delays tbody tr").count() == 2
    assert "(median " in service.command("models", "show")
    check_on_a_phone(tab)
    check_bars_in_print(tab)


def test_a_diff_of_two_models_agrees_with_their_scores_from_the_topic_or_a_file(service, tmp_path):
    def newest(status):
        return next(model for model in status["models"] if model["passed"])

    status = service.worker.until(lambda status: newest(status)["figures"]["examples"] > 7000)
    numbers = status["pin"], newest(status)["number"]
    files = [tmp_path / str(number) for number in numbers]
    for number, file in zip(numbers, files, strict=True):
        service.command("models", "export", number, "--out", file)
    # The command reads the newest 5,000.
    events = traffic(0, 5000)[0][3000:] + traffic(5000, 3000)[0]
    before, after = (np.array([each["probability"] for each in load(file).score(events)]) for file in files)
    moved = logit(after) - logit(before)

    found = service.json("models", "diff", *numbers)
    (level,), top = found["level"], found["values"][0]
    assert [level["before"], level["after"]] == pytest.approx([before.mean(), after.mean()], abs=0.02)
    has_it = np.array([event[top["field"]] == top["value"] for event in events])
    assert top["change"] == pytest.approx(moved[has_it].mean() - np.median(moved), rel=0.35)
    assert top["share"] == pytest.approx(has_it.mean(), abs=0.03)

    (file := tmp_path / "events.jsonl").write_text("\n".join(map(json.dumps, events)))
    assert f"{top['field']} is {top['value']}" in service.command("models", "diff", *files, file)
    assert "No field's effect changed" in service.command("models", "diff", files[0], files[0], file)


def test_a_renamed_field_is_named_with_its_successor(service):
    events, _ = traffic(8000, 2000)
    service.send([{"domain": event.pop("site"), **event} for event in events])
    status = service.worker.until(lambda status: "field_missing" in problems(status))
    assert [(each["field"], each["successors"], each["relies"]) for each in status["missing_fields"]] == [
        ("site", ["domain"], True)
    ]
    assert samples(service.worker.get("/metrics"))["oddsmith_missing_fields",] == 1


def test_the_page_keeps_its_scroll_and_focus_and_outlives_a_restart(service, tab):
    tab.set_viewport_size(PHONE)
    tab.goto(service.url)
    link = tab.locator("a[href=metrics]")
    link.focus()
    place, header = link.bounding_box()["y"], tab.inner_text("header")
    tab.wait_for_function("(old) => document.querySelector('header').innerText !== old", arg=header)
    assert link.bounding_box()["y"] == pytest.approx(place, abs=2)

    service.worker.stop()
    tab.locator("#silence").wait_for()
    assert tab.title().startswith("No answer")
    service.start(http=f"127.0.0.1:{service.worker.port}")
    tab.locator("#silence").wait_for(state="hidden")
    assert tab.evaluate("document.activeElement.textContent") == "metrics"
