import json
import re
from html.parser import HTMLParser

import numpy as np
import pytest
from sklearn import metrics

from oddsmith.backtest import replaying
from oddsmith.errors import UserError
from tests.backtests import ROWS, Run, clicks, invoke

MARKUP = "<script>document.title='ran'</script>\x1b[2J"


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return Run(tmp_path_factory.mktemp("plain"), clicks())


@pytest.fixture(scope="module")
def marked_up(tmp_path_factory):
    events = [{**each, MARKUP: f"{MARKUP}{each['label']}".replace(" ", "")} for each in clicks()]
    return Run(tmp_path_factory.mktemp("marked"), events)


def test_the_figures_are_those_of_the_scores_of_the_second_half(plain):
    labels = [event["label"] for event in clicks()][ROWS // 2 :]
    probabilities = [record["probability"] for record in plain.records][ROWS // 2 :]
    assert [record["id"] for record in plain.records] == [event["id"] for event in clicks()]
    assert plain.records[0]["probability"] is None
    assert (plain.figures["rows"], plain.figures["judged"], plain.figures["warnings"]) == (
        ROWS,
        ROWS // 2,
        [],
    )
    assert plain.figures["log_loss"] == pytest.approx(metrics.log_loss(labels, probabilities), abs=1e-4)
    assert plain.figures["auc"] == pytest.approx(metrics.roc_auc_score(labels, probabilities), abs=2e-3)
    assert plain.figures["gain"] > 20
    assert plain.figures["fields"][0]["field"] == "site"


def test_rows_out_of_time_order_get_the_same_scores_in_their_own_order(plain, tmp_path):
    order, events = np.random.default_rng(1).permutation(ROWS), clicks()
    shuffled = Run(tmp_path, [events[i] for i in order])
    assert shuffled.records == [plain.records[i] for i in order]
    assert shuffled.figures == plain.figures


def test_a_file_too_large_for_memory_gets_the_same_scores_and_leaves_nothing(plain, tmp_path, monkeypatch):
    monkeypatch.setattr(replaying, "_FITS_IN_MEMORY", 0)
    assert Run(tmp_path, clicks(), "--data-dir", tmp_path / "data").records == plain.records
    assert list((tmp_path / "data").iterdir()) == []


def test_the_summary_is_readable_and_scores_may_go_to_a_pipe(plain):
    result = invoke(plain.file, "--scores", "-", "--sketch-size", "1MB")
    assert [json.loads(line) for line in result.stdout.splitlines()] == plain.records
    assert re.search(rf"Gain +{plain.figures['gain']:.2f}%", result.stderr)


def test_a_slice_has_the_figures_of_its_rows(plain):
    pairs = zip(clicks()[ROWS // 2 :], plain.records[ROWS // 2 :], strict=True)
    rows = np.array(
        [(record["probability"], event["label"]) for event, record in pairs if event["site"] == "s2"]
    )
    (found,) = (each for each in plain.figures["slices"] if (each["field"], each["value"]) == ("site", "s2"))
    assert found["rows"] == len(rows)
    assert [found["predicted"], found["observed"]] == pytest.approx(rows.mean(axis=0), abs=1e-5)


def test_an_unreadable_row_keeps_its_line_and_weights_count(tmp_path):
    events = [{**event, "w": int(event["site"] == "s3")} for event in clicks()]
    events[5]["w"] = "heavy"
    run = Run(tmp_path, events, "--weight-field", "w")
    assert [record["id"] for record in run.records] == [event["id"] for event in events]
    assert "heavy" in run.records[5]["error"]
    assert run.figures["rejected"] == {"bad_weight": 1}
    assert "row 6" in run.warnings
    assert run.figures["observed"] == pytest.approx(0.8, abs=0.05)


def test_silence_is_judged_as_negative_and_late_labels_are_pointed_out(plain, tmp_path):
    events = [{**event, "label": event["label"] or None, "audit": True} for event in clicks()]
    late = next(event for event in events if event["label"])
    late["label_time"] = late["time"] + 7200
    run = Run(tmp_path, events, "--unlabelled", "negative", "--wait", "5m", "--false-positive-rate", "0.3")
    assert run.figures["observed"] == pytest.approx(plain.figures["observed"], abs=0.01)
    assert run.figures["late_labels"] == 1
    assert "Raise --wait" in run.warnings
    flags = [(e["label"], r["flag"]) for e, r in list(zip(events, run.records, strict=True))[ROWS // 2 :]]
    assert run.figures["flagged"]["negatives"] == pytest.approx(
        np.mean([f for label, f in flags[: run.figures["judged"]] if not label])
    )


def test_labels_that_the_audits_show_to_be_biased_bring_a_warning(plain, tmp_path):
    events = [{**event, "audit": i % 10 == 0} for i, event in enumerate(clicks())]
    for event in events:
        mistaken = event["label"] != (event["site"] == "s3")
        event["label"] = event["label"] if event["audit"] or mistaken else None
    run = Run(tmp_path, events)
    assert "no fair sample" in run.warnings
    assert "no fair sample" not in plain.warnings
    assert run.figures["gain"] < 0 < run.figures["audited"]["gain"]
    assert "Audited gain" in run.page


def test_a_cross_of_a_field_that_is_not_there_brings_a_warning(tmp_path, caplog):
    Run(tmp_path, clicks(20), "--crosses", "site*slt")
    assert "--crosses names 'slt'" in caplog.text
    assert "Did you mean 'slot'?" in caplog.text


def test_many_classes_are_found_in_the_file(tmp_path):
    events = [
        {**e, "label": e["site"].upper() if i % 3 else e["slot"].replace("p", "S")}
        for i, e in enumerate(clicks())
    ]
    run = Run(tmp_path, events)
    right = [
        record["class"] == event["label"]
        for event, record in list(zip(events, run.records, strict=True))[ROWS // 2 :]
    ]
    assert run.figures["classes"] == ["S0", "S1", "S2", "S3"]
    assert run.figures["accuracy"] == pytest.approx(np.mean(right))
    assert run.figures["accuracy"] > 0.7


@pytest.mark.parametrize(
    ("events", "advice"),
    [
        (clicks(1), "No model was trained"),
        ([{**event, "label": 1} for event in clicks(500)], "negative"),
        ([{**event, "time": 0} for event in clicks(500)], "rows share one"),
        ([{**event, "time": i / 100} for i, event in enumerate(clicks(500))], "--label-delay"),
    ],
)
def test_a_file_that_cannot_be_judged_says_why(tmp_path, events, advice):
    run = Run(tmp_path, events)
    assert (run.figures["judged"], run.figures["gain"], len(run.records)) == (0, None, len(events))
    assert advice in run.warnings
    assert advice in run.page


def test_mail_is_replayed_from_folders(saved, tmp_path):
    for i in range(400):
        label, word = [("ham", "minutes"), ("spam", "winner")][i % 2]
        saved(f"Subject: {word} {i}\n\nDear {word}\n", f"{label}/{i}")
    result = invoke("--spam", tmp_path / "spam", "--ham", tmp_path / "ham", "--json", "--label-delay", "1s")
    assert json.loads(result.stdout)["auc"] > 0.99


@pytest.mark.parametrize(
    "flags", [["--scores", "{}"], ["--report", "-", "--json"], ["--scores", "a", "--report", "./a"]]
)
def test_no_output_writes_over_the_input_or_another(saved, flags):
    path = saved("x,label\n1,1\n")
    with pytest.raises(UserError, match="would write over"):
        invoke(path, *(flag.format(path) for flag in flags))
    assert path.read_text() == "x,label\n1,1\n"


def test_a_field_that_gives_the_label_away_is_named_and_stays_text(marked_up):
    tags, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed(marked_up.page)
    assert marked_up.figures["leaks"] == [MARKUP]
    assert "gives the label away" in marked_up.warnings
    assert "\x1b" not in marked_up.warnings
    assert "gives the label away" in marked_up.page
    assert [tag for tag, attributes in tags if tag == "script" or "src" in attributes] == []
