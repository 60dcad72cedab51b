"""Writes exports of release 0.2.0 that use each part of its second stage, with the scores that they gave.

It runs on that release, not on this one. The traffic is made up.
"""

import json
from pathlib import Path

import numpy as np
from oddsmith_core.config import Config, Schema
from oddsmith_core.ragged import Ragged

from oddsmith.exported import Export, ExportedModel
from oddsmith_core import wire
from oddsmith_core.replay import Replay

FOLDER = Path(__file__).parents[1] / "tests" / "service" / "fixtures" / "format-1-exports"
ROWS, BURST = 8000, 120


def write(name: str, classes: int = 2, drift: float = 0.0, burst: bool = False, **settings) -> None:
    """Sites' effects swing by `drift`. In a `burst`, a new campaign of the last class ends the stream."""
    random = np.random.default_rng(0)
    site, campaign = random.integers(0, [[8], [4]], (2, ROWS))
    sizes, times = np.exp(random.normal(2, 1, (ROWS, 3))).round(1), 1.7e9 + 5.0 * np.arange(ROWS)
    log_odds = site / 4 - 3 + np.log(sizes[:, 0]) * (campaign > 1) + drift * np.sin(times / 400 + site)
    labels = (random.random(ROWS) < 1 / (1 + np.exp(-log_odds))) * (1 + site % (classes - 1))
    if burst:
        campaign[-BURST::2], labels[-BURST::2], times[-BURST:] = 9, classes - 1, times[-BURST]
    events = [
        {
            "site": f"s{s}",
            "campaign": f"c{c}",
            "price": z[0],
            "sizes": z[1:],
            "title": f"ad w{s % 3} for w{c}",
        }
        for s, c, z in zip(site.tolist(), campaign.tolist(), sizes.tolist(), strict=True)
    ]
    if settings.get("unlabelled") == "negative":
        labels[labels == 0] = -1
    names = tuple(map(str, range(classes)))
    schema = Schema(classes=names if classes > 2 else ())
    config = Config(classes=names, sketch_bytes=24 << 10, shards=1, **settings)
    replay, audited = Replay(schema, config), np.zeros(ROWS, np.bool_)
    records = Ragged.from_bytes([json.dumps(event).encode() for event in events])
    replay.play(records[:-BURST], times[:-BURST], labels[:-BURST], times[:-BURST] + 1, audited[:-BURST])
    model = replay.trainer.live
    replay.play(records[-BURST:], times[-BURST:], labels[-BURST:], times[-BURST:] + 1, audited[-BURST:])
    replay.finish()
    if classes > 2:
        # So short a stream earns the lifts no weight, so they are given some.
        model.blend.weights[1, :4] = 0.3, -0.1, 0.2, 0.1
        model = wire.decode(wire.encode(model), type(model))
    export = Export(schema, config, model, [replay.counts.snapshot(0)], float(times[-1] + 2))

    asked = [*events[-12:], {"site": "new", "sizes": [0, -3, 2.5, 2.6, 1e9, 7]}, {"price": 8}, {}]
    asked = [{"id": str(number), **event} for number, event in enumerate(asked)]
    lines = map(json.dumps, zip(asked, ExportedModel(export).score(asked), strict=True))
    (FOLDER / f"{name}.jsonl").write_text("\n".join(lines) + "\n")
    (FOLDER / f"{name}.bin").write_bytes(wire.encode(export))


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    write("second-stage", drift=2.5, false_positive_rate=0.1)
    write("surprise", burst=True, crosses=(("sizes", "campaign"),))
    write("negative", drift=2.5, burst=True, unlabelled="negative", wait=30.0)
    write("many-classes", classes=4, drift=2.5, burst=True)
