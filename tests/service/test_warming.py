"""Compiling a kernel takes seconds, in which the event loop would send no heartbeat."""

import pytest

from tests.service.workers import Service, altered, clicks, trained_on

TELLING = """
    import threading
    from oddsmith.service import process
    from oddsmith_core import jit
    load, warm_up = jit._Cache.load_overload, process.warm_up
    def telling(self, signature, context):
        if threading.current_thread() is threading.main_thread():
            print("On the loop:", self._function.__name__, signature, flush=True)
        return load(self, signature, context)
    def warm_up_and_tell(*arguments):
        warm_up(*arguments)
        jit._Cache.load_overload = telling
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


@pytest.mark.kafka
@pytest.mark.parametrize("settings", [{"joiners": 2}, {"classes": "0,1,2,3", "reasons": 2}])
def test_no_kernel_is_first_needed_on_the_event_loop(kafka, tmp_path, settings):
    with Service(kafka.address, tmp_path, weight_field="w", snapshot_every="64KB", **settings) as service:
        worker = service.start(program=altered(TELLING)).ready()
        service.send(*clicks(0, 2000))
        worker.until(trained_on(2000))
        events, labels = clicks(2000, 1000)
        service.send(ODD_EVENTS + events, ODD_LABELS + labels)
        worker.until(trained_on(2999))
        worker.stop()
        assert "On the loop" not in worker.log.read_text()
