"""What the trainer is shown of events that still wait, where silence means a negative."""

import numpy as np
import pytest

from oddsmith_core.batches import NO_LABEL
from oddsmith_core.joining import rules
from tests.core.joins import Run, events, labels


def test_a_preview_follows_the_events_label_and_says_when_that_came():
    run = Run(unlabelled="negative").send(events(1, 5), until=6)
    np.testing.assert_equal(run.previews, {1: (0, np.nan, 1)})
    assert run.send(labels=labels(1, 12), until=13).previews == {1: (1, 12, 1)}
    np.testing.assert_equal(run.send(labels=labels(1, 20, NO_LABEL), until=21).previews, {1: (0, np.nan, 1)})
    assert not run.examples
    assert run.finish().window == {1: 0} and not run.previews


def test_previews_have_the_same_sample_of_negatives_as_the_examples_that_settle_them():
    ids = np.arange(2000)
    run = Run(unlabelled="negative", keep_negatives=0.1).send(events(ids, 1), labels(ids[:50], 2), until=3)
    run.send(labels=labels(ids[:20], 4, NO_LABEL), until=5)
    shown = {key: (label, sampling_weight) for key, (label, _, sampling_weight) in run.previews.items()}
    assert 150 < len(shown) < 300
    assert {
        key: (label, sampling_weight) for key, _, label, _, _, sampling_weight, _ in run.finish().examples
    } == shown


def test_past_their_limit_previews_are_a_sample_that_favours_no_label():
    ids, run = np.arange(3 * rules._PREVIEWS), Run(unlabelled="negative")
    run.send(events(ids, 1), until=2).send(labels=labels(ids[::4], 3), until=4)
    last = [label for key, (label, *_) in run.previews.items() if key >= len(ids) - 30_000]
    assert len(last) == pytest.approx(10_000, rel=0.06)
    assert np.mean(last) == pytest.approx(0.25, abs=0.015)
