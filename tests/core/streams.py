"""Small made-up streams with known probabilities, and ways to learn from them."""

from dataclasses import dataclass, replace

import numpy as np
import orjson

from oddsmith_core.batches import Batch, Examples
from oddsmith_core.data.config import Config, Schema
from oddsmith_core.features.reader import Reader
from oddsmith_core.kernels.ragged import Ragged
from oddsmith_core.replay import Replay
from oddsmith_core.scoring.scored import Scored
from oddsmith_core.scoring.scorer import Scorer
from oddsmith_core.sketch.decayed import LiveCounts
from oddsmith_core.training.schedule import Retrain
from oddsmith_core.training.trainer import Trainer

SMALL = Config(sketch_bytes=4 << 20)


@dataclass(frozen=True)
class Stream(Batch):
    events: Ragged
    times: np.ndarray
    labels: np.ndarray
    label_times: np.ndarray
    audited: np.ndarray
    truth: np.ndarray


def logit(p):
    return np.log(p / (1 - p))


def stream_of(columns, log_odds, seed=0):
    """Rows a second apart, each labelled a minute later by a draw from its log-odds."""
    count, truth = len(log_odds), 1 / (1 + np.exp(-log_odds))
    rows = zip(*[np.asarray(column).tolist() for column in columns.values()], strict=True)
    events = Ragged.from_bytes([orjson.dumps(dict(zip(columns, row, strict=True))) for row in rows])
    labels = (np.random.default_rng([seed, 1]).random(count) < truth).astype(np.int16)
    times = np.arange(count, dtype=np.float64)
    return Stream(events, times, labels, times + 60, np.zeros(count, np.bool_), truth)


def names(values):
    return np.char.add("v", values.astype(str))


def clicks(count, seed=0, base=-1.0):
    """A site and an ad that matter, and a colour that does not. Every seed has the same effects."""
    site, ad, colour = np.random.default_rng(seed).integers(0, [[30], [10], [5]], (3, count))
    log_odds = base + np.linspace(-1.5, 1.5, 30)[site] + np.linspace(-1, 1, 10)[ad]
    return stream_of({"site": names(site), "ad": names(ad), "colour": names(colour)}, log_odds, seed)


def play(replay, stream):
    audited = getattr(stream, "audited", np.zeros(len(stream), np.bool_))
    return replay.play(stream.events, stream.times, stream.labels, stream.label_times, audited).scored


def replayed(stream, schema=None, size=20_000, **changes):
    replay = Replay(schema or Schema(), replace(SMALL, **changes))
    parts = [play(replay, stream[first : first + size]) for first in range(0, len(stream), size)]
    return Scored.concatenate(parts), replay


class Bench:
    """A trainer that is handed its examples directly, and a scorer with its last good model."""

    def __init__(self, schema=None, live=None, state=None, **changes):
        self.config = replace(SMALL, **changes)
        self.trainer = Trainer(self.config, live, state)
        self.scorer = Scorer(self.config, LiveCounts(self.config), Reader(schema or Schema()))
        self.position = self.count = self.number = 0

    def score(self, stream, stale=True):
        self.scorer.predictor = self.trainer.predictor
        return self.scorer.score(self.scorer.reader.events(stream.events)[0], 0.0, stale)

    def add(self, stream, ids=None, revision=0):
        count = len(stream)
        ids = np.arange(self.count, self.count + count) if ids is None else ids
        self.position, self.count = self.position + 1, self.count + count
        examples = Examples(
            np.array(ids, np.uint64),
            np.full(count, revision, np.uint8),
            stream.times,
            stream.labels,
            np.ones(count, np.float32),
            stream.audited,
            self.score(stream).evidence,
        )
        self.trainer.add(examples, self.position)
        return self

    def retrain(self, now=0.0, sweep=True):
        self.number += 1
        return self.trainer.retrain(self.number, now, Retrain(sweep, "A test asks for it."))
