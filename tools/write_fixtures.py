"""Writes one record of each stored format, which every later release must open.

Run it for a new format version. The folder of a version that has been released must never change.
"""

import json
from pathlib import Path

import numpy as np

from oddsmith.exported import Export, ExportedModel
from oddsmith.service.formats import (
    Checkpoint,
    CountsSnapshot,
    Definition,
    JoinerSnapshot,
    Location,
    Pin,
    Published,
    Report,
)
from oddsmith.simulator import Simulator
from oddsmith_core import wire
from oddsmith_core.archive import MemoryArchive
from oddsmith_core.batches import Labels, Mark, Observations
from oddsmith_core.config import Config, Schema
from oddsmith_core.joiner import Joiner
from oddsmith_core.ragged import Ragged
from oddsmith_core.replay import Replay

FOLDER = Path(__file__).parents[1] / "tests" / "service" / "fixtures" / f"format-{wire.VERSION}"
MAIL = "From: Ann <ann@shop.example>\nSubject: Cheap shoes\n\nSee http://shop.example/sale now!"


def main() -> None:
    schema, config = Schema(), Config(sketch_bytes=64 << 10, shards=1)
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
        (Mark("events", 0, 1, now + 2), Mark("labels", 0, 1, now + 2)),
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
    FOLDER.mkdir(parents=True, exist_ok=True)
    for record in records:
        (FOLDER / f"{type(record).__name__}.bin").write_bytes(wire.encode(record))
    expected = {"events": events, "scored": ExportedModel(export).score(events)}
    (FOLDER / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    main()
