"""What earlier releases stored must still open, and mean the same. tools/write_fixtures.py wrote it."""

import json
from dataclasses import is_dataclass
from pathlib import Path

import numpy as np
import pytest

from oddsmith import exported
from oddsmith.service import formats
from oddsmith_core import wire
from oddsmith_core.archive import MemoryArchive
from oddsmith_core.batches import CountUpdates, Examples, Mark, Observations
from oddsmith_core.counts import LiveCounts, ShardState
from oddsmith_core.evidence import keys_of, served
from oddsmith_core.joiner import Joiner
from oddsmith_core.model import Model
from oddsmith_core.ragged import Ragged
from oddsmith_core.reading import Reader
from oddsmith_core.trainer import Trainer

FIXTURES = Path(__file__).with_name("fixtures")
OWN = [each for each in vars(formats).values() if is_dataclass(each) and each.__module__ == formats.__name__]
STORED = [
    *(kind for kind in OWN if kind is not formats.Location),
    *(Observations, Examples, CountUpdates, ShardState, Model, exported.Export),
]


@pytest.fixture(params=range(1, wire.VERSION + 1))
def folder(request):
    return FIXTURES / f"format-{request.param}"


def opened(folder, kind):
    return wire.decode((folder / f"{kind.__name__}.bin").read_bytes(), kind)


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
    assert np.array_equal(np.sort(events.features.values), np.sort(keys_of(sightings.evidence).values))


def test_an_event_that_waited_in_a_snapshot_still_gets_its_label(folder):
    snapshot = opened(folder, formats.JoinerSnapshot)
    joiner, now = Joiner(snapshot.config, MemoryArchive(), snapshot.state), snapshot.state.clock
    joiner.refill(opened(folder, Observations), 0)
    label = Ragged.from_bytes([b'{"id": "m17", "label": "spam"}'])
    labels, _ = Reader(opened(folder, formats.Definition).schema).labels(label, None, np.array([now]))
    marks = Mark("events", 0, 1, now + 1), Mark("labels", 0, 1, now + 1)
    joiner.observe(Observations(labels=labels, marks=marks), snapshot.position)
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
