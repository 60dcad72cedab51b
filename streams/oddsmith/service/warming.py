"""Compiling every kernel before a process joins its groups, whose heartbeats would stop meanwhile."""

from collections.abc import Callable

import numpy as np
import orjson
from numba.core import event

from oddsmith.kafka.packing import Rows, pack_rows
from oddsmith.kafka.records import unpack
from oddsmith.kafka.topics import DEFAULT_MESSAGE_BYTES
from oddsmith.settings import Settings
from oddsmith_core.batches import CountUpdates
from oddsmith_core.config import Config, Schema
from oddsmith_core.first_stage import FirstStage
from oddsmith_core.progress import Progress
from oddsmith_core.ragged import Ragged
from oddsmith_core.replay import Replay
from oddsmith_core.sparse import split_counts

_EVENTS = 600


class _Compilations(event.Listener):
    def __init__(self, compiled: Callable[[], None]) -> None:
        self._compiled = compiled

    def on_start(self, _: event.Event) -> None:
        pass

    def on_end(self, ended: event.Event) -> None:
        # numba compiles helpers of its own even when all of ours are cached.
        if ended.data["dispatcher"].py_func.__module__.startswith("oddsmith"):
            self._compiled()


def warm_up(settings: Settings, compiled: Callable[[], None] = lambda: None) -> None:
    """`compiled` is called for each kernel that was not in the cache."""
    with event.install_listener("numba:compile", _Compilations(compiled)):
        _rehearse(settings)


def _rehearse(settings: Settings) -> None:
    """Plays a few made-up events through parts of their own, up to a model and scores from it."""
    # Two classes and more take different kernels.
    classes = settings.config().classes[:3]
    schema = Schema(classes=classes, passed=("a",), weight_field="w")
    config = Config(
        classes,
        settings.unlabelled,
        60.0,
        sketch_bytes=1 << 20,
        retrain_every=_EVENTS / 2,
        reasons=settings.reasons,
    )
    replay = Replay(schema, config)
    numbers = np.arange(_EVENTS)
    labels, times = (numbers % len(classes)).astype(np.int16), numbers.astype(np.float64)
    events = [{"id": n, "a": int(labels[n]), "b": f"some text {n % 7}"} for n in range(_EVENTS)]
    events[0]["mail"] = "Subject: a b\nContent-Type: text/html\n\n<a href='http://a.example/'>c d</a>"
    del events[1]["id"]
    values = Ragged.from_bytes([*map(orjson.dumps, events)])
    replay.play(values, times, labels, times + 1, np.zeros(_EVENTS, np.bool_))
    replay.joiner.snapshot()
    replay.finish()
    # A window this small is always swept whole.
    first, chunks = FirstStage(config), replay.trainer.window.chunks
    first.refit(chunks, _EVENTS)
    first.update(chunks)

    (packed,) = pack_rows(Rows(values, np.zeros(_EVENTS, np.bool_), values), DEFAULT_MESSAGE_BYTES)
    records, _ = unpack(b"".join(packed.sealed(0, 0, 0, transactional=False).pieces), 0, (), packed.size)
    records = records[~records.tombstones]
    read, _ = replay.reader.events(records.values, records.keys, "", records.offsets)
    replay.reader.labels(records.values, records.keys, Progress().stamp(times, 0.0))
    for stale in (False, True):
        replay.scorer.records(read, replay.scorer.score(read, float(_EVENTS), stale), values)
    amounts = np.ones((len(read), len(replay.counts.columns.rates)), np.float32)
    for _, piece in split_counts(CountUpdates(0.0, read.ids, amounts), config, amounts.nbytes):
        replay.counts.apply(piece)


if __name__ == "__main__":
    # For an image, which cannot know the settings that it will run with.
    for names in ((), ("a", "b", "c")):
        for unlabelled in ("skip", "negative"):
            warm_up(Settings(classes=names, unlabelled=unlabelled, reasons=int(unlabelled == "skip")))
