"""What earlier releases stored must still open, and mean the same. tools/write_fixtures.py wrote it."""

import json
from dataclasses import is_dataclass, replace
from pathlib import Path

import numpy as np
import pytest

from oddsmith import exported
from oddsmith.service import formats
from oddsmith_core import wire
from oddsmith_core.batches import CountUpdates, Examples, Observations, Watermark
from oddsmith_core.data.evidence import keys_of, served
from oddsmith_core.data.feature_keys import without_digits
from oddsmith_core.features.reader import Reader
from oddsmith_core.joining.archive import MemoryArchive
from oddsmith_core.joining.joiner import Joiner
from oddsmith_core.kernels.ragged import Ragged
from oddsmith_core.model.difference import Difference
from oddsmith_core.model.model import Model
from oddsmith_core.sketch.decayed import LiveCounts, ShardState
from oddsmith_core.training.memory import Memory
from oddsmith_core.training.state import State
from oddsmith_core.training.trainer import Trainer

FIXTURES = Path(__file__).with_name("fixtures")
OWN = [each for each in vars(formats).values() if is_dataclass(each) and each.__module__ == formats.__name__]
STORED = [
    *(kind for kind in OWN if kind is not formats.Location),
    *(Observations, Examples, CountUpdates, ShardState, Model, exported.Export, Difference, State, Memory),
]


@pytest.fixture(params=range(1, wire.VERSION + 1))
def folder(request):
    return FIXTURES / f"format-{request.param}"


def opened(folder, kind):
    """A kind that a later release added to a format is in the folder `added`."""
    (path,) = folder.glob(f"**/{kind.__name__}.bin")
    return wire.decode(path.read_bytes(), kind)


def expected(folder):
    return json.loads((folder / "expected.json").read_text())


def read_events(folder):
    values = Ragged.from_bytes([json.dumps(event).encode() for event in expected(folder)["events"]])
    return Reader(opened(folder, formats.Definition).schema).events(values)[0]


@pytest.mark.parametrize("kind", STORED)
def test_every_stored_kind_opens(folder, kind):
    assert type(opened(folder, kind)) is kind


def test_an_export_gives_the_scores_that_it_gave(folder):
    scored = exported.load(folder / "Export.bin").score(expected(folder)["events"])
    for now, then in zip(scored, expected(folder)["scored"], strict=True):
        assert now.pop("id") == then.pop("id")
        assert now == pytest.approx(then, rel=1e-4)


def test_events_have_the_ids_and_features_that_they_had(folder):
    events, sightings = read_events(folder), opened(folder, Observations).sightings
    assert np.array_equal(events.ids, sightings.ids)
    assert np.isin(keys_of(sightings.evidence).values, without_digits(events.features.values)).all()


def test_an_event_that_waited_in_a_snapshot_still_gets_its_label(folder):
    snapshot = opened(folder, formats.JoinerSnapshot)
    joiner, now = Joiner(snapshot.config, MemoryArchive(), snapshot.state), snapshot.state.clock
    joiner.refill(opened(folder, Observations), 0)
    label = Ragged.from_bytes([b'{"id": "m17", "label": "spam"}'])
    labels, _ = Reader(opened(folder, formats.Definition).schema).labels(label, None, np.array([now]))
    watermarks = Watermark("events", 0, 1, now + 1), Watermark("labels", 0, 1, now + 1)
    joiner.observe(Observations(labels=labels, watermarks=watermarks), snapshot.position)
    examples = joiner.drain().examples
    assert examples.labels.tolist() == [1]
    assert served(examples.evidence)[0] == pytest.approx(
        [expected(folder)["scored"][3]["probability"]], rel=1e-4
    )


def test_updates_add_to_a_snapshot_of_the_counts(folder):
    counts, updates = LiveCounts(opened(folder, formats.Definition).config), opened(folder, CountUpdates)
    counts.restore(0, opened(folder, ShardState))
    key = int(read_events(folder).features.values[0])
    before = counts.lookup(key, updates.time)["seen"]
    counts.apply(updates)
    assert before >= 1
    assert 0.99 <= counts.lookup(key, updates.time)["seen"] - before <= 4


def test_a_trainer_takes_up_a_model_and_examples(folder):
    trainer = Trainer(opened(folder, formats.Definition).config, opened(folder, Model))
    trainer.add(opened(folder, Examples), 0)
    assert trainer.status()["classes"] == {"0": 1, "1": 1}


def test_a_file_of_train_gives_a_trainer_its_state_and_its_window(folder):
    (path,) = folder.glob("**/Trained.bin")
    export = exported.open_export(path)
    trainer = Trainer(export.config, export.model, export.seed.state)
    trainer.add(export.seed.examples, 0)
    assert trainer.status()["remembered"] > 0 and trainer.retrain(export.model.number + 1, export.time).passed


def with_cells(export, **changes):
    shard = export.shards[0]
    return {"shards": [replace(shard, added=replace(shard.added, **changes))]}


@pytest.mark.parametrize(
    "changes",
    [
        lambda export: {"config": replace(export.config, sketch_bytes=1 << 60)},
        lambda export: {"config": replace(export.config, shards=0), "shards": []},
        lambda export: {"config": replace(export.config, reasons=10**9)},
        lambda export: {"config": replace(export.config, classes=("a", "b", "c"))},
        lambda export: {"shards": export.shards * 2},
        lambda export: with_cells(export, places=export.shards[0].added.places + 10**6),
        lambda export: with_cells(export, counters=export.shards[0].added.counters[:, :3]),
        lambda export: with_cells(export, counters=export.shards[0].added.counters * np.nan),
    ],
)
def test_an_export_that_does_not_fit_together_is_refused(folder, tmp_path, changes):
    export = opened(folder, exported.Export)
    vars(export).update(changes(export))
    (tmp_path / "odd").write_bytes(wire.encode(export))
    with pytest.raises(wire.WireError, match="cannot be read as Export"):
        exported.load(tmp_path / "odd")
