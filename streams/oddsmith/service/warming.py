"""Compiling every kernel before a process joins its groups, whose heartbeats would stop meanwhile."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import orjson
from numba.core import event

from oddsmith.kafka.packing import RecordRows, pack_rows
from oddsmith.kafka.records import Batches
from oddsmith.kafka.topics import DEFAULT_MESSAGE_BYTES
from oddsmith.settings import Settings
from oddsmith_core import wire
from oddsmith_core.batches import CountUpdates, Observations, Sightings, Watermark
from oddsmith_core.data.config import Config, Schema
from oddsmith_core.data.groups import slot_table, to_the_front
from oddsmith_core.joining.archive import MemoryArchive
from oddsmith_core.joining.joiner import Joiner
from oddsmith_core.joining.watermark import PartitionClock
from oddsmith_core.judging.slices import Slices
from oddsmith_core.kernels.ragged import Ragged
from oddsmith_core.model.forest import TreeInputs
from oddsmith_core.model.stacker import Stacker
from oddsmith_core.replay import Replay
from oddsmith_core.sketch.count_features import STATISTICS
from oddsmith_core.sketch.updates import split_counts
from oddsmith_core.training.boosting import boost
from oddsmith_core.training.pair_search import repeating_pairs
from oddsmith_core.training.schedule import Retrain

_EVENTS = 1200


class _Compilations(event.Listener):
    def __init__(self, compiled: Callable[[], None]) -> None:
        self._compiled = compiled

    def on_start(self, _: event.Event) -> None:
        pass

    def on_end(self, ended: event.Event) -> None:
        # numba compiles helpers of its own even when every kernel is cached.
        if ended.data["dispatcher"].py_func.__module__.startswith("oddsmith"):
            self._compiled()


def warm_up(settings: Settings, compiled: Callable[[], None] = lambda: None) -> None:
    """`compiled` is called for each kernel that was not in the cache."""
    with event.install_listener("numba:compile", _Compilations(compiled)):
        _play_sample_events(settings)
        _run_kernels_of_large_windows()


def _play_sample_events(settings: Settings) -> None:
    """Plays a few made-up events through parts of their own, up to a model and scores from it."""
    # Two classes and more take different kernels.
    classes = settings.config().classes[:3]
    schema = Schema(classes=classes, passed=("a",), weight_field="w")
    config = Config(
        classes,
        settings.unlabelled,
        60.0,
        sketch_bytes=1 << 20,
        window_examples=_EVENTS // 2,
        retrain_every=_EVENTS / 4,
        uncertainty=settings.uncertainty,
        reasons=settings.reasons,
    )
    replay = Replay(schema, config)
    numbers = np.arange(_EVENTS)
    # Labels come in runs, which only the second stage can follow.
    labels, times = (numbers // 30 % len(classes)).astype(np.int16), numbers.astype(np.float64)
    events = [
        {"id": n, "a": n % 5 + 9 * int(labels[n] * (n % 3)), "b": f"some text {n % 7}"}
        for n in range(_EVENTS)
    ]
    events[0]["mail"] = "Subject: a b\nContent-Type: text/html\n\n<a href='http://a.example/'>c d</a>"
    del events[1]["id"]
    values = Ragged.from_bytes([*map(orjson.dumps, events)])
    for part in np.array_split(numbers, [_EVENTS - 100]):
        replay.play(values[part], times[part], labels[part], times[part] + 1, np.zeros(len(part), np.bool_))
        replay.trainer.retrain(1, times[part[-1]], Retrain(sweep=not part[0], reason=""))
    replay.joiner.snapshot()
    replay.finish()

    (packed,) = pack_rows(RecordRows(values, np.zeros(_EVENTS, np.bool_), values), DEFAULT_MESSAGE_BYTES)
    records = Batches(packed.sealed(0, 0, 0, transactional=False), 0).unpack_next().records
    records = records[~records.tombstones]
    read, _ = replay.reader.events(records.values, records.keys, "", records.offsets)
    replay.reader.labels(records.values, records.keys, PartitionClock().stamp(times, 0.0))
    if settings.slices:
        ones = np.ones(len(read))
        Slices(0.0, 0.0, 1).add(read.features, ones, ones, ones, read.indices, stretches=ones)
    for stale in (False, True):
        replay.scorer.records(read, replay.scorer.score(read, float(_EVENTS), stale, times), values)
    scored = replay.scorer.score(read, float(_EVENTS)).sightings(read, times)
    copies = Sightings.concatenate([scored, replace(scored, labels=labels)])
    ends = Watermark("events", 0, 1, np.inf), Watermark("labels", 0, 1, np.inf)
    stored = wire.encode(Observations(copies, watermarks=ends))
    Joiner(config, MemoryArchive()).observe(wire.decode(stored, Observations), 0)
    amounts = np.ones((len(read), len(replay.counts.columns.rates)), np.float32)
    for _, piece in split_counts(CountUpdates(0.0, read.ids, amounts), config, amounts.nbytes):
        replay.counts.apply(piece)


def _run_kernels_of_large_windows() -> None:
    numbers, ones, inputs = np.arange(_EVENTS), np.ones(_EVENTS, np.float32), TreeInputs()
    features = Ragged(np.arange(_EVENTS + 1), (numbers % 100).astype(np.uint64))
    repeating_pairs(features, np.ones((_EVENTS, 2)), (), 1)
    scores, statistics = numbers.astype(np.float32), np.zeros((_EVENTS, 1, STATISTICS), np.int8)
    matrix = inputs.matrix(statistics, scores, scores, features, numbers.astype(np.float64))
    forest, _ = boost(inputs, matrix, ones, ones, ones, numbers % 2, 1, np.random.default_rng(0))
    forest.scores(matrix)
    forest.terms(matrix, 1)
    Stacker(1.0).terms(scores[:, None], features, Ragged.blank(_EVENTS, np.uint64), numbers)
    to_the_front(features, slot_table([]))


if __name__ == "__main__":
    # For an image, which cannot know the settings that it will run with.
    for names in ((), ("a", "b", "c")):
        for unlabelled in ("skip", "negative"):
            warm_up(Settings(classes=names, unlabelled=unlabelled, reasons=int(unlabelled == "skip")))
