import json
from xml.etree import ElementTree

import networkx as nx
import numpy as np
import pytest
from click.testing import CliRunner

from oddsmith.cli import group
from oddsmith.errors import UserError
from tests.network.tables import named, rows_of

MARKUP = "</title><script>document.title='ran'</script>&\x1b[2J"
SHOWN = MARKUP.replace("\x1b", r"\x1b")


def invoke(*arguments):
    return CliRunner().invoke(group, list(map(str, arguments)), catch_exceptions=False)


def save(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def edges_of(*arguments):
    edges = json.loads(invoke("network", *arguments, "--json").stdout)["edges"]
    return {(edge["source"], edge["target"]) for edge in edges}


@pytest.fixture(scope="module")
def rows():
    random = np.random.default_rng(0)
    site, coin = random.integers(0, 4, (2, 400))
    labels = random.random(400) < 0.05 + 0.3 * site
    return rows_of({MARKUP: named(site), "coin": named(coin), "label": labels})


@pytest.fixture
def file(rows, tmp_path):
    return save(tmp_path / "rows.jsonl", rows)


def test_every_form_holds_the_same_network_and_names_stay_text(file, tmp_path):
    out = {suffix: tmp_path / f"network.{suffix}" for suffix in ("html", "svg", "graphml", "json")}
    printed = invoke("network", file, *(f"--out={path}" for path in out.values())).stdout
    assert "coin" in printed
    assert "\x1b" not in printed

    written = json.loads(out["json"].read_text())
    assert written == json.loads(invoke("network", file, "--json").stdout)
    graph = nx.node_link_graph(written, edges="edges")
    assert set(graph) == {MARKUP, "coin", "label"}
    assert set(graph.edges) == {(MARKUP, "label"), ("label", MARKUP)}
    edge, stored = graph[MARKUP]["label"], nx.read_graphml(out["graphml"])[SHOWN]["label"]
    assert (stored["importance"], stored["uncertainty"]) == (edge["importance"], edge["uncertainty"])
    titles = [each.text for each in ElementTree.parse(out["svg"]).iterfind(".//{*}title")]
    assert {SHOWN, "coin", "label"} < set(titles)
    assert out["html"].read_text().count("<script") == 1


def test_settings_choose_the_label_and_the_fields(rows, tmp_path):
    clicks = [{**row, "label": None, "click": row["label"] or None} for row in rows]
    file = save(tmp_path / "clicks.jsonl", clicks)
    flags = "--label-field=click", "--unlabelled=negative"
    assert (MARKUP, "click") in edges_of(file, *flags)
    assert edges_of(file, *flags, "--ignore", MARKUP) == set()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Give a FILE, or --brokers"),
        (["rows.jsonl", "--out=network.png"], r"End it in \.html"),
        (["rows.jsonl", "--out=absent/network.svg"], "folder that does not exist"),
        (["short.json", "--out=short.json"], "would write over the input"),
        (["short.json"], "at least 50 rows, and short.json has 10"),
        (["rows.jsonl", "--label-field=clicked"], "clicked"),
        (["rows.jsonl", f"--ignore=coin,{MARKUP}"], "no fields"),
    ],
)
def test_a_mistake_is_named(rows, file, monkeypatch, arguments, message):
    monkeypatch.chdir(file.parent)
    save(file.with_name("short.json"), rows[:10])
    with pytest.raises(UserError, match=message):
        invoke("network", *arguments)


def test_the_network_and_the_backtest_give_a_field_one_strength(file):
    fields = json.loads(invoke("backtest", file, "--json").stdout)["fields"]
    assert fields[0]["field"] == MARKUP
    assert json.loads(invoke("network", file, "--json").stdout)["strongest"] == fields


def test_the_backtests_report_shows_the_picture(file, tmp_path):
    invoke("backtest", file, "--report", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert page.count('class="arrow goal"') == 1
    assert "<script" not in page
