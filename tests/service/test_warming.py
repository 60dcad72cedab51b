"""Compiling a kernel takes seconds, in which a worker may send no heartbeat."""

import pytest

from tests.service.workers import Service, altered, clicks

TELLING = """
    from oddsmith.service import process
    from oddsmith_core import jit, learner
    load, warm_up = jit._Cache.load_overload, process.warm_up
    def telling(self, signature, context):
        print("Not warmed:", self._function.__name__, signature, flush=True)
        return load(self, signature, context)
    def warm_up_and_tell(*arguments):
        warm_up(*arguments)
        jit._Cache.load_overload = telling
        # The window is to count as large, so that the second retrain is an update.
        learner._FEW_EXAMPLES = learner._FEW_FEATURES = 100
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
