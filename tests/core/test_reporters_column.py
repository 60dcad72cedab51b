"""Who gave a label, from its record to the window."""

from dataclasses import replace

import numpy as np
import pytest

from oddsmith_core import wire
from oddsmith_core.batches import NO_LABEL, Observations, Selection
from oddsmith_core.data.labels import reporter_hash
from oddsmith_core.joining.archive import MemoryArchive
from oddsmith_core.joining.joiner import Joiner, JoinerState
from oddsmith_core.training.window import Window
from tests.core.joins import Run, events, labels
from tests.core.records import READER, batch


class Taught(Run):
    """Keeps a trainer's window."""

    def __init__(self, **settings):
        super().__init__(**settings)
        self.held = Window(self.config)

    def keep(self, joined):
        for examples in filter(None, (joined.previews, joined.examples)):
            self.held.add(examples, len(self.log))

    def restart(self):
        state = wire.decode(wire.encode(self.joiner.snapshot()), JoinerState)
        self.joiner = Joiner(self.config, MemoryArchive(), state)
        for record, position in self.records(self.joiner.missing()):
            self.joiner.refill(record, position)

    @property
    def reporters(self):
        rows = self.held.rows
        return dict(zip(rows.ids.tolist(), rows.reporters.tolist(), strict=True))


def by(reporters, rows):
    return replace(rows, reporters=np.array(reporters, np.uint64))


def test_events_and_labels_name_their_reporters():
    records = batch(*({"id": 1, "label": 1, "reporter": each} for each in ("ann", " Ann", 7, "7", None, "")))
    wanted = [reporter_hash("ann")] * 2 + [reporter_hash(7)] * 2 + [0, 0]
    assert READER.events(records)[0].reporters.tolist() == wanted
    assert READER.labels(records, None, np.zeros(6))[0].reporters.tolist() == wanted


@pytest.mark.parametrize("unlabelled", ["skip", "negative"])
@pytest.mark.parametrize("restarts", [False, True])
def test_a_reporter_reaches_the_window_with_the_label(unlabelled, restarts):
    run, large = Taught(unlabelled=unlabelled), 2**64 - 1
    own = by([large, 0, 0, 0], events([1, 2, 3, 4], 1, [1, NO_LABEL, NO_LABEL, NO_LABEL]))
    run.send(own, by([12, 13, 0, 15, 22], labels([2, 3, 4, 5, 2], [2, 8, 2, 2, 9])), until=5)
    if restarts:
        run.restart()
    run.send(events(np.arange(5, 3000), 6), until=10).finish()
    assert {key: each for key, each in run.reporters.items() if each} == {1: large, 2: 22, 3: 13, 5: 15}


def test_silence_names_nobody():
    run = Taught(unlabelled="negative")
    run.send(events([1, 2], 1), by([7, 7, 8], labels([1, 1, 2], [2, 3, 3], [1, NO_LABEL, 1]))).finish()
    assert run.reporters == {1: 0, 2: 8}


def test_the_trainer_hears_of_each_reporters_withdrawal_and_of_a_second_reporters_time():
    run = Taught()
    run.keep = lambda joined: run.examples.append(joined.examples)
    said = labels(1, [2, 3, 4, 5, 6], [1, 1, NO_LABEL, NO_LABEL, NO_LABEL])
    run.send(events(1, 1), by([7, 8, 7, 8, 0], said), until=10)
    (heard,) = run.examples
    assert heard.reporters.tolist() == [7, 8, 7, 8, 0] and heard.label_times[:2].tolist() == [2, 3]


@pytest.mark.parametrize("unlabelled", ["skip", "negative"])
def test_a_label_after_a_forgotten_one_is_new_and_takes_nothing_out_of_the_counts(unlabelled):
    run = Run(unlabelled=unlabelled)
    run.send(events([1, 2, 3], 1), by([7, 7, 8], labels([1, 2, 3], 2)), until=5)
    run.observe(Observations(forgotten=Selection(0, 4, np.uint64([7]))))
    run.updates.clear()
    run.send(None, by([7, 7, 8], labels([1, 2, 3], 6, [0, 1, 1]))).finish()
    assert run.counts()[1:3] == pytest.approx([1, 1], abs=1e-3)
    assert run.window == {1: 0, 2: 1, 3: 1}
