import numpy as np
import orjson
import pytest
from click.testing import CliRunner

from bench.speed.commands import against_pipeline, backtest
from bench.speed.traffic import Traffic, write_csv


@pytest.mark.parametrize(("fields", "classes"), [(5, 2), (39, 2), (200, 20)])
def test_the_traffic_is_json_with_the_fields_and_classes_asked_for(fields, classes):
    traffic = Traffic(fields, classes)
    traffic.take(7)
    clicks = traffic.take(2000)
    events = [orjson.loads(each) for each in clicks.events().to_bytes()]
    assert events == clicks.table.to_pylist()
    assert (events[0]["id"], len(events[0])) == (7, 1 + fields)
    assert set(clicks.labels) == set(range(classes))


def test_the_labels_follow_the_true_probabilities():
    clicks = Traffic().take(50_000)
    chances = np.where(clicks.labels == 1, clicks.chances, 1 - clicks.chances)
    for part in np.array_split(chances.argsort(), 5):
        assert clicks.labels[part].mean() == pytest.approx(chances[part].mean(), abs=0.02)


def test_new_values_keep_coming():
    traffic = Traffic()
    earlier, later = (set(traffic.take(count).table["C2"].to_pylist()) for count in (50_000, 1000))
    assert len(later - earlier) > 100


def test_every_contender_learns_from_the_backtests_file():
    pytest.importorskip("vowpalwabbit")
    result = CliRunner().invoke(backtest, ["--rows=10000", "--rounds=1"], catch_exceptions=False)
    losses = [float(row.split("|")[-2]) for row in result.output.splitlines()[-3:]]
    rate = Traffic().take(10_000).labels.mean()
    assert max(losses) < -rate * np.log(rate) - (1 - rate) * np.log(1 - rate)
    assert losses[1] == losses[2]


def test_the_pipeline_is_timed_beside_both_gains(tmp_path):
    pytest.importorskip("lightgbm")
    write_csv(tmp_path / "clicks.csv", 5000)
    arguments = [str(tmp_path), "--stream=clicks", "--rounds=1"]
    result = CliRunner().invoke(against_pipeline, arguments, catch_exceptions=False)
    assert all(float(row.split("|")[-2]) > 0 for row in result.output.splitlines()[-2:])
