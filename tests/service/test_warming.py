"""Compiling a kernel takes seconds, in which a worker may send no heartbeat."""

import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import pytest

from tests.service.workers import Service, altered, clicks

TELLING = """
    import functools
    from oddsmith.service import process
    from numba.core.caching import FunctionCache
    from oddsmith_core.training import tuning
    load, warm_up = FunctionCache.load_overload, process.warm_up
    def telling(self, signature, context):
        print("Not warmed:", self._name, signature, flush=True)
        return load(self, signature, context)
    def warm_up_and_tell(*arguments):
        warm_up(*arguments)
        FunctionCache.load_overload = telling
        # The window is to count as large, so that the second retrain is an update.
        tuning.Tuning.__init__ = functools.partialmethod(tuning.Tuning.__init__, small_window=100)
    process.warm_up = warm_up_and_tell
"""
ODD_EVENTS = [
    b"[",
    None,
    {"site": "no id", "w": 2},
    {"id": "é\n", "text": "a b c", "list": [1.5, {"a": None}], "w": "heavy"},
    {"id": "mail", "mail": "Subject: =?utf-8?q?a?=\nFrom: a@b.example\n\nc d", "label": "neither"},
]
ODD_LABELS = [b"[", {"label": 1}, {"id": 1, "label": None}, {"id": 2, "label": 0}, {"id": 2, "label": 1}]


def trained_with(count):
    return lambda status: status["models"] and status["models"][0]["figures"]["examples"] >= count


@pytest.mark.kafka
@pytest.mark.parametrize("settings", [{"joiners": 2}, {"classes": "0,1,2,3", "reasons": 2}])
def test_no_kernel_is_first_needed_after_the_warm_up(kafka, tmp_path, settings):
    with Service(kafka.address, tmp_path, weight_field="w", snapshot_every="64KB", **settings) as service:
        worker = service.start(program=altered(TELLING)).ready()
        service.send(*clicks(0, 2000))
        worker.until(trained_with(1900))
        events, labels = clicks(2000, 400)
        service.send(ODD_EVENTS + events, ODD_LABELS + labels)
        worker.until(trained_with(2290))
        worker.stop()
        assert "Not warmed" not in worker.log.read_text()


def test_nor_do_trees_and_counted_pairs_need_one():
    script = """
        import numpy as np
        from numba.core.caching import FunctionCache
        from oddsmith.service.warming import warm_up
        from oddsmith.settings import Settings
        from tests.core.streams import names, replayed, stream_of
        warm_up(Settings())
        FunctionCache.load_overload = lambda self, *_: print("Not warmed:", self._name)
        user, ad, a, b, c = np.random.default_rng(0).integers(0, 80, (5, 12_000))
        first = np.isin(np.arange(len(user)), np.unique(user * 80 + ad, return_index=True)[1])
        columns = {"user": names(user), "ad": names(ad), "a": a / 7, "b": b / 7, "c": c / 7}
        _, replay = replayed(stream_of(columns, 2 * first + 4 * ((a > 30) & (b > 30) & (c > 30)) - 2))
        assert replay.trainer.live.stacker.pairs.groups and len(replay.trainer.live.stacker.forest.steps)
    """
    root = Path(__file__).parents[2]
    assert subprocess.check_output([sys.executable, "-c", dedent(script)], cwd=root, text=True) == ""
