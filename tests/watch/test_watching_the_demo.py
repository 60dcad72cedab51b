"""A real Prometheus and a real browser, pointed at one demo."""

import json
import re
import shutil
import subprocess
from pathlib import Path
from urllib.parse import urlencode, urlsplit

import pytest
import yaml

from oddsmith.embedded.node import free_ports
from oddsmith.service.watch.metrics import METRICS
from tests.demos import answer, call, samples
from tests.processes import survivors
from tests.service.clients import Client, until

pytestmark = pytest.mark.kafka

DEPLOY = Path(__file__).parents[2] / "deploy"


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")


@pytest.fixture(scope="module")
def judged(endless_demo):
    """Over 3,000 clicks the first, poor models weigh little, and the gain is many standard errors."""
    endless_demo.until(lambda status: status["quality"]["observed"] > 3000 and len(status["models"]) > 2)
    return endless_demo


@pytest.fixture(scope="module")
def prometheus(endless_demo, tmp_path_factory):
    """With the shipped settings and rules, but for the target and the pace."""
    folder, (port,) = tmp_path_factory.mktemp("prometheus"), free_ports(1)
    shutil.copytree(DEPLOY / "prometheus", folder, dirs_exist_ok=True)
    config = yaml.safe_load((folder / "prometheus.yml").read_text())
    config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    config["scrape_configs"][0]["static_configs"] = [{"targets": [urlsplit(endless_demo.url).netloc]}]
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    flags = (
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        f"--web.listen-address=127.0.0.1:{port}",
    )
    with subprocess.Popen(["prometheus", *flags, "--log.level=error"], cwd=folder) as process:
        try:
            until(lambda: answer(f"http://127.0.0.1:{port}/-/ready"))
            yield lambda path, **query: call(f"http://127.0.0.1:{port}/api/v1/{path}?{urlencode(query)}").json
        finally:
            process.kill()


@needs("prometheus")
def test_every_query_of_the_dashboard_returns_data(prometheus, judged):
    panels = json.loads((DEPLOY / "grafana/dashboards/oddsmith.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel.get("targets", ())]
    assert len(queries) > 20

    def empty():
        call(f"{judged.url}/score", {"site": "news1.example"})
        filled = (re.sub(r"\$__\w+", "1m", query).replace("$job", "oddsmith") for query in queries)
        results = {query: prometheus("query", query=query)["data"]["result"] for query in filled}
        return [query for query, found in results.items() if not any(r["value"][1] != "NaN" for r in found)]

    until(lambda: not empty(), explain=empty)


@needs("prometheus")
def test_the_rules_run_on_real_metrics_and_a_sound_service_raises_no_alert(prometheus, judged):
    def evaluated():
        (group,) = prometheus("rules")["data"]["groups"]
        return all(rule["health"] == "ok" for rule in group["rules"]) and group["rules"]

    rules = until(evaluated)
    named = {name for rule in rules for name in re.findall(r"(?<!:)\boddsmith_\w+", rule["query"])}
    assert named <= {"oddsmith_process_start_time_seconds", *(metric.name for metric in METRICS)}
    assert [rule["name"] for rule in rules if rule.get("state") == "firing"] == []


@needs("promtool")
def test_every_declared_metric_is_served_and_follows_the_conventions(judged):
    text = call(f"{judged.url}/metrics").text
    assert {metric.name for metric in METRICS} <= set(re.findall(r"^# TYPE (\S+)", text, re.M))
    done = subprocess.run(["promtool", "check", "metrics"], input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_live_quality_shows_that_the_service_beats_the_base_rate(judged):
    found = samples(call(f"{judged.url}/metrics").text)
    assert found["oddsmith_live_log_loss",] < found["oddsmith_live_base_log_loss",]
    assert 0.6 < found["oddsmith_live_predicted_over_observed_ratio",] < 1.5
    assert found["oddsmith_event_latency_seconds_count",] == found["oddsmith_events_scored_total",]
    assert found["oddsmith_label_delay_seconds_count",] == found["oddsmith_labels_total", "joined"]


def test_a_browser_shows_health_plots_and_models(judged, tab):
    tab.goto(judged.url)
    until(lambda: tab.title() == "Healthy: oddsmith", explain=lambda: tab.inner_text("#problems"))
    assert {"Traffic", "Reliability", "Loss over time"} <= set(
        re.findall(r'<svg [^>]*label="(.*?)"', tab.content())
    )
    assert tab.locator("circle").count() > 8
    assert tab.locator("#models tr.live").count() == 1
    assert f"oddsmith network --brokers {judged.brokers}" in tab.inner_text("#fields")
    assert not re.search(r"\b(nan|inf|None)\b", tab.inner_html("main"))


def test_a_browser_shows_what_is_wrong_and_keeps_a_fields_name_as_text(judged, tab):
    client, field = Client(judged.brokers), "<script>alert(1)</script>"
    client.send("events", [b"not json"] * 5000)
    client.send("events", [{"id": n, field: n % 2, "label": n % 2} for n in range(20_000)])
    judged.until(lambda status: status["dead_letters"].get("bad_json") == 5000)
    until(lambda: tab.goto(judged.url) and "alert(1)" in tab.inner_text("main"))
    assert tab.title() == "Needs attention: oddsmith"
    assert "The commonest reason is bad_json" in tab.inner_text("#problems")
    assert "oddsmith.dead-letters" in tab.inner_text("#problems")
    assert field in tab.inner_text("main")
    assert tab.locator("main script").count() == 0


def test_not_even_killing_the_demo_leaves_a_process_behind(endless_demo):
    assert len(endless_demo.children) >= 2
    endless_demo.process.kill()
    assert survivors(endless_demo.children) == []
