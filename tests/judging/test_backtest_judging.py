import re

import numpy as np
import pytest
from sklearn.metrics import log_loss

from oddsmith.errors import UserError
from tests.backtests import ROWS, Run, clicks, invoke
from tests.browsers import check_bars_in_print, check_on_a_phone

RATES = {"s0": 0.05, "s1": 0.2, "s2": 0.5, "s3": 0.8}
LONG = "request.device.geo.an_unusually_long_name_of_a_field.{}.that_only_differs_in_its_middle_part"


@pytest.fixture(scope="module")
def shifting(tmp_path_factory):
    """One rare country turns positive too late to be learned, and a logged score knows the site alone."""
    random, events = np.random.default_rng(1), clicks(6000)
    for place, event in enumerate(events):
        event["country"] = "BR" if random.random() < 0.1 else f"c{random.integers(30)}"
        event |= {"bid": RATES[event["site"]], LONG.format("a"): event["site"][1], LONG.format("b"): "x"}
        if place > 5000:
            event["label"] = int(event["country"] == "BR" or event["label"])
            event["label_time"] = event["time"] + 10**5
    del events[-1]["bid"]
    run = Run(tmp_path_factory.mktemp("shifting"), events, "--baseline-field", "bid", "--judge-from", "80%")
    run.events = events
    return run


def test_the_slice_that_is_furthest_off_comes_first(shifting):
    first = shifting.figures["slices"][0]
    assert (first["field"], first["value"], first["off"]) == ("country", "BR", True)
    assert first["predicted"] < 0.6 < 0.8 < first["observed"]


def test_a_logged_score_is_compared_on_the_rows_that_have_it_and_is_no_feature(shifting):
    events, records, baseline = (
        shifting.events[4800:-1],
        shifting.records[4800:-1],
        shifting.figures["baseline"],
    )
    labels = [event["label"] for event in events]
    base = log_loss(labels, [np.mean(labels)] * len(labels))
    theirs = 100 * (1 - log_loss(labels, [event["bid"] for event in events]) / base)
    ours = 100 * (1 - log_loss(labels, [record["probability"] for record in records]) / base)
    assert (shifting.figures["judged"], baseline["rows"]) == (1200, 1199)
    assert [baseline["gain"], baseline["difference"]] == pytest.approx([theirs, ours - theirs], abs=0.01)
    assert "1 judged rows have no probability from bid" in shifting.warnings
    assert "bid" not in {each["field"] for each in shifting.figures["slices"] + shifting.figures["fields"]}


def test_a_second_run_has_the_gain_of_a_backtest_with_its_settings(tmp_path):
    (other := tmp_path / "other.toml").write_text('ignore = ["site"]\nlabel-delay = "20m"')
    alone = Run(tmp_path, clicks(), "--config", other).figures
    run = Run(tmp_path, clicks(), "--against", other)
    baseline = run.figures["baseline"]
    assert baseline["gain"] == pytest.approx(alone["gain"])
    assert baseline["difference"] == pytest.approx(run.figures["gain"] - alone["gain"])
    assert baseline["difference"] > 5 * baseline["standard_error"] > 0
    printed = invoke(run.file, "--against", other, "--sketch-size", "1MB").stdout
    assert printed.index("This run is better than other.toml") < printed.index("Log loss")


@pytest.mark.parametrize(
    ("flags", "rows"),
    [
        (["--judge-from", "2023-11-15T00:00:00"], ROWS - 640),
        (["--judge-from", "1700010000", "--judge-to", "2023-11-15T04:00:00+01:00"], 720),
        (["--judge-to", "50%"], ROWS // 4),
    ],
)
def test_the_judged_period_is_chosen_by_time_or_share(tmp_path, flags, rows):
    assert Run(tmp_path, clicks(), *flags).figures["judged"] == rows


@pytest.mark.parametrize("unlabelled", ["negative", "skip"])
def test_rows_whose_wait_outlasts_the_log_are_not_judged_with_or_without_a_label(tmp_path, unlabelled):
    """Under `negative` only clicks come, late. Under `skip` they come at once, and the all-clear late."""
    events, random = clicks(), np.random.default_rng(2)
    truth, end = [event["label"] for event in events], events[-1]["time"]
    for event in events:
        slow = event["label"] == (unlabelled == "negative")
        event["label_time"] = event["time"] + (random.choice([3000, 6000]).item() if slow else 0)
        if event["label_time"] > end or (unlabelled == "negative" and not event["label"]):
            event["label"] = event["label_time"] = None
    flags = "--unlabelled", unlabelled, "--wait", "100m"
    run = Run(tmp_path, events, *flags)
    assert (run.figures["unfinished"], run.figures["judged"]) == (600, 900)
    assert run.figures["observed"] == pytest.approx(np.mean(truth[1500:2400]))
    assert "The last 600 are left out" in run.page
    assert Run(tmp_path, events, *flags, "--labels-until", end + 3000).figures["unfinished"] == 300


def test_a_wait_longer_than_the_second_half_moves_the_period_back(tmp_path):
    events = [{**event, "label": event["label"] or None} for event in clicks()]
    figures = Run(tmp_path, events, "--unlabelled", "negative", "--wait", "5h").figures
    assert figures["judged"] + figures["unscored"] == pytest.approx(300, abs=5)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--baseline-field", "bdi"], "No row of .* has a number in 'bdi'"),
        (["--baseline-field", "percent"], "row 2 has '35' in 'percent'"),
        (["--baseline-field", "site"], "row 1 has 'a' in 'site'"),
        (["--against", "other.toml"], "both runs must read the same rows"),
        (["--against", "other.toml", "--baseline-field", "percent"], "one baseline"),
        (["--judge-from", "soon"], "--judge-from cannot be 'soon'"),
        (["--judge-to", "120%"], "from 0% to 100%"),
        (["--judge-from", "2031-01-01"], "No row of .* lies from 2031-01-01"),
    ],
)
def test_a_mistake_is_named(tmp_path, monkeypatch, flags, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rows.csv").write_text("time,site,percent,label\n1700000000,a,NA,0\n1700000001,b,35,1\n")
    (tmp_path / "other.toml").write_text('label-field = "site"')
    with pytest.raises(UserError, match=message):
        invoke("rows.csv", *flags)


def test_the_report_leads_with_the_comparison_and_reads_on_a_phone_and_in_print(shifting, tab):
    tab.goto(shifting.report.as_uri())
    assert "bid" in tab.locator("h2").first.inner_text()
    assert tab.locator("#slices tr.off").first.inner_text().startswith("country is BR")
    assert "too low by" in tab.locator(".figures .off", has_text="Predicted / observed").inner_text()
    ticks = tab.locator('svg[aria-label="Loss over time"] > text').all_text_contents()
    assert (ticks[0], ticks[4]) == ("Nov 14 22:13", "Nov 15 14:53")
    assert not re.search(r"\b(nan|inf|None)\b", tab.content())
    check_on_a_phone(tab)
    check_bars_in_print(tab)
