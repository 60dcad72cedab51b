"""Writes one record of each stored format, which every later release must open.

Run it for a new format version. What has been released must never change, so a kind that a version lacked at
first goes in its folder `added`, and no file is written twice.
"""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np

from oddsmith.exported import Export, ExportedModel
from oddsmith.service.formats import (
    Checkpoint,
    CountsSnapshot,
    Definition,
    Forgetting,
    JoinerSnapshot,
    Location,
    Pin,
    Published,
    Report,
    SavedState,
    Seeded,
)
from oddsmith.simulator import Simulator
from oddsmith_core import wire
from oddsmith_core.batches import Labels, Observations, Selection, Watermark
from oddsmith_core.data.config import Config, Schema
from oddsmith_core.joining.archive import MemoryArchive
from oddsmith_core.joining.joiner import Joiner
from oddsmith_core.kernels.ragged import Ragged
from oddsmith_core.model.difference import Difference
from oddsmith_core.replay import Replay
from oddsmith_core.training.seed import Seed

FOLDER = Path(__file__).parents[1] / "tests" / "service" / "fixtures" / f"format-{wire.VERSION}"
MAIL = "From: Ann <ann@shop.example>\nSubject: Cheap shoes\n\nSee http://shop.example/sale now!"


def main() -> None:
    schema, config = Schema(), Config(sketch_bytes=64 << 10, shards=1, window_examples=100)
    replay = Replay(schema, config)
    traffic = Simulator(rate=5.0, click_rate=0.2, negatives_after=10.0).take(3000)
    replay.play(traffic.events, traffic.times, traffic.labels, traffic.label_times, np.zeros(3000, np.bool_))
    replay.finish()
    model, verdict, now = replay.trainer.live, replay.verdicts[-1], float(traffic.times[-1])
    export = Export(schema, config, model, [replay.counts.snapshot(0)], now)

    # Four events reach a joiner. The first two get a label, and the others still wait at the snapshot.
    events = [*map(json.loads, traffic.events[:3].to_bytes()), {"id": "m17", "mail": MAIL}]
    read, _ = replay.reader.events(Ragged.from_bytes([json.dumps(event).encode() for event in events]))
    observations = Observations(
        replay.scorer.score(read, now).sightings(read, np.full(4, now)),
        Labels(read.ids[:2], np.full(2, now + 1), np.array([1, 0], np.int16), np.zeros(2, np.bool_)),
        (Watermark("events", 0, 1, now + 2), Watermark("labels", 0, 1, now + 2)),
    )
    joiner = Joiner(config, MemoryArchive())
    joiner.observe(observations, 0)
    joined, location = joiner.drain(), Location("oddsmith.models", 0, 7, "model.3", 2, 1_000_000)

    records = [
        *(export, model, export.shards[0], observations, joined.examples, joined.counts[0]),
        JoinerSnapshot(config, joiner.snapshot(), 1),
        Report(0, joiner.clock, joiner.stalled, joiner.status()),
        Definition(schema, config, "events", "labels", 4, "0123456789abcdef", {"events": {0: 12}}),
        Checkpoint(12, now, 3, location, 2),
        CountsSnapshot(12, location),
        Published(3, now, verdict.passed, verdict.reason, verdict.figures, 0.5, 12, location),
        Pin(3, now),
    ]
    state, selection = replay.trainer.state, Selection(now - 60, now, read.ids[:1], read.ids[:2])
    records += [
        *(state, state.memory, Difference.between(model, model)),
        SavedState(3, now, 12, 4, state.left, state.remembered, location, location, 0.5),
        Seeded(3, now, 12, True),
        Forgetting("0123456789abcdef", now, selection, "by 1 reporter", 12, 7, 4, now - 60),
    ]
    trained = replace(export, seed=Seed.of(replay.trainer, verdict.figures["level"], True))
    files = {f"{type(record).__name__}.bin": wire.encode(record) for record in records}
    expected = {"events": events, "scored": ExportedModel(export).score(events)}
    files |= {
        "Trained.bin": wire.encode(trained),
        "expected.json": f"{json.dumps(expected, indent=1)}\n".encode(),
    }
    folder = FOLDER / "added" if FOLDER.exists() else FOLDER
    folder.mkdir(parents=True, exist_ok=True)
    for name, data in files.items():
        if not any(FOLDER.glob(f"**/{name}")):
            (folder / name).write_bytes(data)


if __name__ == "__main__":
    main()
