"""`oddsmith train`, and a service that starts from its file."""

import json
import random
import time
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner

from oddsmith import exported
from oddsmith.commands import train
from oddsmith.errors import UserError
from oddsmith.service.creation import fit_to_seed
from oddsmith.settings import Settings
from oddsmith_core import wire
from oddsmith_core.batches import NO_LABEL
from oddsmith_core.features.changes import ChangePoint
from oddsmith_core.kernels.ragged import Ragged
from oddsmith_core.replay import Replay
from oddsmith_core.training.seed import Seed
from oddsmith_core.training.state import State
from oddsmith_core.training.trainer import Trainer
from tests.core import streams
from tests.service.test_formats import FIXTURES
from tests.service.workers import clicks, labelled_clicks

LONG_AGO, DAY = 1.6e9, 86400
SITES = [{"id": f"probe{site}", "site": f"s{site}", "slot": {"w": 300}} for site in range(10)]


def trained(folder, rows, *flags):
    (folder / "log.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    arguments = [str(folder / "log.jsonl"), "--out", str(folder / "seed"), "--json", *flags]
    result = CliRunner().invoke(train.command, [*arguments, "--sketch-size=4MB"], catch_exceptions=False)
    return folder / "seed", json.loads(result.stdout) | {"warnings": result.stderr}


@pytest.fixture(scope="module")
def seed(tmp_path_factory):
    rows = [row | {"time": LONG_AGO + 10 * row["id"]} for row in labelled_clicks(0, 6000)]
    path, figures = trained(tmp_path_factory.mktemp("seed"), rows, "--shards=2", "--window=2000")
    assert figures["rows"] == figures["examples"] == 6000
    return path


def going_on_from(export, now):
    """A replay that starts as a seeded service does."""
    seed, replay, shift = (
        export.seed.brought_up_to(now),
        Replay(export.schema, export.config),
        now - export.time,
    )
    for shard, cells in enumerate(export.shards):
        replay.counts.restore(shard, replace(cells, landmark=cells.landmark + shift, time=cells.time + shift))
    replay.trainer = Trainer(export.config, replace(export.model, position=0), seed.state)
    replay.trainer.add(seed.examples, 0)
    replay.scorer.predictor, replay.verdicts = replay.trainer.predictor, [None] * export.model.number
    return replay


def probabilities(records):
    return [record["probability"] for record in records]


@pytest.mark.kafka
def test_a_seeded_service_serves_its_first_event_and_goes_on_from_the_history(service, seed):
    service.send(SITES)
    worker = service.start(seed=seed, window="6h").ready()
    expected, first = (
        exported.load(seed).score(SITES),
        sorted(service.scores(10), key=lambda each: each["id"]),
    )
    assert probabilities(first) == pytest.approx(probabilities(expected), rel=0.01)
    assert worker.until(lambda status: status["events_scored"] == 10)["events_stale"] == 0
    assert service.json("counts", "site=s3")["seen"] == pytest.approx(590, rel=0.1)

    service.send(*clicks(6000, 30))
    status = worker.until(lambda status: status["model"] > first[0]["model"])
    assert status["trainer"]["examples"] > 1000
    now = [json.loads(worker.post("/score", event)) for event in SITES]
    # Two standard errors of a site's 200 examples in the window. The sites span 0.05 to 0.86.
    assert probabilities(now) == pytest.approx(probabilities(expected), abs=0.06)
    worker.stop()

    status = service.start(seed=service.folder / "gone", window="6h").until(lambda status: status["trainer"])
    assert status["models"][0]["number"] > first[0]["model"] and len(service.scores(40)) == 40


@pytest.mark.kafka
def test_an_export_of_release_0_2_seeds_a_service_and_outlasts_a_few_labels(service):
    path = FIXTURES / "format-1" / "Export.bin"
    worker = service.start(seed=path, shards=1, sketch_size="64KB").ready()
    service.send(*clicks(0, 60))
    worker.until(lambda status: status["trainer"] and status["trainer"]["examples"] == 60)
    assert {each["model"] for each in service.scores(60)} == {exported.load(path).number}
    assert "seed" in worker.get("/")
    service.send(*clicks(60, 600))
    models = worker.until(lambda status: len(status["models"]) > 1)["models"]
    assert models[-2]["figures"]["examples"] > 200


def test_a_plain_export_is_remembered_by_the_next_model():
    stream = streams.clicks(9000)
    _, replay = streams.replayed(stream[:8000])
    state = Seed.from_model(replay.trainer.live, replay.counts, 8000.0).state
    errors = []
    for bench in (streams.Bench(state=state), streams.Bench()):
        bench.add(stream[8000:8350]).retrain()
        errors.append(abs(bench.score(stream[8350:]).probabilities - stream.truth[8350:]).mean())
    assert errors[0] < errors[1] / 2


def test_conversions_that_were_still_to_come_do_not_count_as_negatives(tmp_path):
    draw, rows = random.Random(1), []
    for number in range(12_000):
        now, delay = LONG_AGO + number * 20 * DAY / 12_000, draw.expovariate(1 / (4 * DAY))
        rows.append({"id": number, "time": now, "site": f"s{number % 2}", "label": None})
        if draw.random() < (0.1, 0.3)[number % 2] and now + delay < LONG_AGO + 20 * DAY:
            rows[-1] |= {"label": 1, "label_time": now + delay}
    path, figures = trained(tmp_path, rows, "--unlabelled=negative", "--wait=30d")
    assert figures["unfinished"] == 12_000 and not figures["warnings"]

    export = exported.open_export(path)
    seed = export.seed.brought_up_to(time.time())
    assert 0 <= time.time() - np.nanmax(seed.examples.label_times) < 7 * DAY
    assert seed.examples.times[0] % (7 * DAY) == pytest.approx(export.seed.examples.times[0] % (7 * DAY))
    trainer = Trainer(export.config, replace(export.model, position=0), seed.state)
    trainer.add(seed.examples, 0)
    for model in (export.model, trainer.retrain(export.model.number + 1, time.time()).model):
        scored = exported.ExportedModel(replace(export, model=model)).score([{"site": "s0"}, {"site": "s1"}])
        assert probabilities(scored) == pytest.approx([0.1, 0.3], rel=0.15)

    # Three more days, in which few of the new clicks have had the time to convert.
    random_, replay = np.random.default_rng(0), going_on_from(export, time.time())
    times, sites = time.time() + np.arange(1800) * 3 * DAY / 1800, np.arange(1800) % 2
    events = Ragged.from_bytes([b'{"site": "s%d"}' % site for site in sites])
    labels = np.where(random_.random(1800) < 0.1 + 0.2 * sites, 1, NO_LABEL)
    delays = random_.exponential(4 * DAY, 1800)
    scored = replay.play(events, times, labels, times + delays, np.zeros(1800, np.bool_)).scored
    assert scored.models[-1] > scored.models[0]
    assert scored.probabilities[1::2] == pytest.approx(0.3, rel=0.35)
    assert scored.probabilities[1::2].mean() == pytest.approx(0.3, rel=0.1)


@pytest.mark.parametrize("days", [3, 20])
def test_a_short_history_gives_the_true_rate_or_a_warning_by_when_its_labels_were_collected(tmp_path, days):
    random_, count, end = np.random.default_rng(3), 3000, LONG_AGO + days * DAY
    times = LONG_AGO + np.arange(count) * 3 * DAY / count
    known, sold = times + random_.exponential(4 * DAY, count), random_.random(count) < 0.3
    rows = [{"time": time, "site": "a"} for time in times]
    for at in np.flatnonzero(sold & (known < end)):
        rows[at] |= {"label": 1, "label_time": known[at]}
    path, figures = trained(tmp_path, rows, "--unlabelled=negative", "--wait=30d", f"--labels-until={end}")
    assert ("still getting labels" in figures["warnings"]) == (days == 3)
    if days == 20:
        assert probabilities(exported.load(path).score([{"site": "a"}])) == pytest.approx([0.3], rel=0.1)


def test_a_history_without_label_times_does_not_lift_the_scores_of_slow_conversions(tmp_path):
    random_, count = np.random.default_rng(1), 8000
    shops = random_.integers(15, size=count) + np.arange(count) // 100
    truth = 1 / (1 + np.exp(2 - random_.normal(size=100)[shops]))
    times, sold = LONG_AGO + 400.0 * np.arange(count), random_.random(count) < truth
    rows = [{"shop": f"s{shops[n]}", "time": times[n], "label": int(sold[n]) or None} for n in range(count)]
    old, new = slice(5000), slice(5000, None)
    export = exported.open_export(trained(tmp_path, rows[old], "--unlabelled=negative", "--wait=30d")[0])
    replay = going_on_from(export, export.time)
    events = Ragged.from_bytes([b'{"shop": "s%d"}' % shop for shop in shops[new]])
    labels, delays = np.where(sold[new], 1, NO_LABEL), random_.exponential(4 * DAY, 3000)
    scored = replay.play(events, times[new], labels, times[new] + delays, np.zeros(3000, np.bool_)).scored
    assert 0.6 < scored.probabilities[1000:].mean() / truth[new][1000:].mean() < 1.25


def test_a_change_point_in_the_window_moves_with_its_examples(seed):
    seed = exported.open_export(seed).seed
    changes = ChangePoint(5, int(LONG_AGO)), ChangePoint(5, int(seed.examples.times[100]))
    moved = replace(seed, state=replace(seed.state, changes=changes)).brought_up_to(time.time())
    assert moved.state.changes == (changes[0], ChangePoint(5, int(moved.examples.times[100])))
    assert wire.decode(wire.encode(moved.state), State).changes == moved.state.changes


def test_a_history_of_one_class_is_refused_with_the_way_out(tmp_path):
    with pytest.raises(UserError, match=r"No model can be trained.*unlabelled = negative"):
        trained(tmp_path, [{"id": number, "site": "a", "label": 1} for number in range(50)])
    assert not (tmp_path / "seed").exists()


def test_settings_that_do_not_fit_the_seed_are_refused_and_sizes_are_taken_over(seed):
    export = wire.decode(seed.read_bytes(), exported.Export)
    assert fit_to_seed(Settings(), export).config().sketch_bytes == export.config.sketch_bytes
    for changes in (
        {"unlabelled": "negative"},
        {"classes": ("a", "b")},
        {"shards": 3},
        {"weight_field": "w"},
    ):
        with pytest.raises(UserError, match=f"--seed was made with .*--{next(iter(changes))[:6]}"):
            fit_to_seed(Settings(**changes), export)
