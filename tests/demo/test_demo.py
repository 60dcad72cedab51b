import json
import random
import re
import signal
import subprocess

import numpy as np
import pytest

from oddsmith.demo import plan
from oddsmith.demo.scoreboard import Scoreboard
from oddsmith.kafka.records import Records
from oddsmith.settings import Settings
from oddsmith_core.kernels.ragged import Ragged
from tests.demos import demo
from tests.processes import ODDSMITH, survivors
from tests.service.workers import Service


def figures(summary, row):
    return [float(each) for each in re.findall(r"\d+\.\d+", re.search(f"^ {row} (.*)", summary, re.M)[1])]


@pytest.mark.kafka
def test_the_demo_learns_the_simulated_traffic_and_leaves_nothing_behind(tmp_path):
    with demo(tmp_path, "--events=48000", "--rate=2400") as run:
        run.playing().finished()
    assert "Sent 48,000 events of simulated ad traffic, and read 48,000 scored records, with 0" in run.summary
    (base,), ours, truth = (figures(run.summary, row) for row in ("The base rate", "oddsmith", "The true"))
    assert truth[0] < ours[0] < base
    assert "launch (new campaign)" in run.summary
    assert re.search(r"[\d,]+ a second .* Model \d+ .* Predicted \S+ against \S+ observed", run.progress)
    assert not re.search("[\x1b\r]", run.progress + run.summary)
    assert len(run.children) >= 2
    assert survivors(run.children, seconds=0) == []
    assert run.leftovers == []


@pytest.mark.kafka
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_file_is_played_until_a_signal_which_still_gives_a_summary(tmp_path, number):
    draw = random.Random(0)
    colours = [draw.choice(["red", "blue"]) for _ in range(60_000)]
    rows = [f"{colour},{'no' if (colour == 'red') == (draw.random() < 0.1) else 'yes'}" for colour in colours]
    (tmp_path / "[b]log.csv").write_text("\n".join(["colour,label", *rows]))
    with demo(tmp_path, "[b]log.csv", "--rate=300") as run:
        run.playing().until(lambda status: status["quality"]["weight"] > 100)
        run.process.send_signal(number)
        run.finished(128 + number)
    assert "Stopped early" in run.summary
    assert "events of [b]log.csv" in run.summary
    assert survivors(run.children, seconds=0) == []
    assert run.leftovers == []


@pytest.mark.kafka
def test_traffic_alone_is_played_to_a_service_that_already_runs(kafka, tmp_path):
    with Service(kafka.address, tmp_path) as service:
        worker = service.start().ready()
        summary = service.command("demo", "--traffic-only", "--events=500", "--rate=5000")
        assert "read 500 scored records, with 0 duplicates" in summary
        worker.until(lambda status: status["events_scored"] == 500 and status["labels_read"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.csv"], "missing.csv"),
        (["--events=-1"], "--events"),
        (["--traffic-only"], "needs --brokers"),
    ],
)
def test_a_mistake_is_named_before_anything_starts(tmp_path, arguments, message):
    done = subprocess.run([*ODDSMITH, "demo", *arguments], capture_output=True, text=True, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr


def test_the_scoreboard_notices_a_record_that_comes_twice():
    chosen = plan.simulated(Settings(), 10, None)
    board, (rows, facts) = Scoreboard(chosen), next(chosen.batches)
    board.expect(rows.ids, facts)
    order = np.array([*range(10), 3])
    values = [json.dumps({"probability": truth, "model": 1}).encode() for truth in facts["truth"][order]]
    never = np.zeros(11, np.bool_)
    board.add(Records(order, order, rows.ids[order], Ragged.from_bytes(values), never, never))
    assert (board.scored, board.surplus, board.served.rows) == (10, 1, 5)
    assert board.served.quality() == board.truth.quality()
