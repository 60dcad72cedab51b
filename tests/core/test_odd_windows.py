"""The whole loop on streams that are legal but strange. It must neither crash nor give a wild probability."""

from dataclasses import replace

import numpy as np
import pytest

from oddsmith_core.batches import NO_LABEL
from oddsmith_core.data.config import Schema
from oddsmith_core.replay import Replay
from oddsmith_core.training.tuning import Tuning
from tests.core.streams import SMALL, clicks, play, replayed, stream_of

STREAM = clicks(3000)
SILENT = replace(STREAM, labels=np.where(STREAM.labels, 1, NO_LABEL))
NEGATIVE = {"unlabelled": "negative", "wait": 500.0}


@pytest.mark.parametrize(
    ("stream", "settings"),
    [
        (replace(STREAM, times=STREAM.times // 1000, label_times=STREAM.times // 1000), {}),
        (replace(STREAM, events=stream_of({"id": STREAM.times}, np.zeros(3000)).events), {}),
        (SILENT, {**NEGATIVE, "keep_negatives": 0.2, "window_examples": 300}),
        (SILENT, {**NEGATIVE, "window_bytes": 400_000}),
        (STREAM, {**NEGATIVE, "wait": 1e6}),
    ],
    ids=["equal times", "no features", "sampled negatives", "little memory", "no wait ends"],
)
def test_the_mean_probability_is_about_right(stream, settings):
    scored, _ = replayed(stream, **settings)
    assert scored.probabilities[2000:].mean() == pytest.approx(STREAM.truth.mean(), rel=0.2)


def test_many_classes_where_silence_is_the_first():
    stream = replace(SILENT, labels=np.where(STREAM.labels, 1 + np.arange(3000) % 2, NO_LABEL))
    shares, rate = replayed(stream, classes=tuple("abc"), **NEGATIVE)[0].probabilities, STREAM.truth.mean()
    assert shares[2000:].mean(axis=0) == pytest.approx([1 - rate, rate / 2, rate / 2], rel=0.2)


def test_no_model_is_made_while_only_one_class_has_weight():
    replay = Replay(Schema(), replace(SMALL, unlabelled="negative", wait=1e6))
    replay.trainer.tuning = Tuning(delays=False)
    assert not play(replay, SILENT).models.any()


@pytest.mark.parametrize("limit", [{"window_examples": 1000}, {"window_bytes": 600_000}])
def test_a_rare_class_whose_labels_outlast_the_window_keeps_its_rate(limit):
    stream = clicks(12_000, base=-3.0)
    delays = np.where(stream.labels, np.random.default_rng(0).uniform(2000, 3000, 12_000), 1)
    scored, replay = replayed(replace(stream, label_times=stream.times + delays), **limit)
    assert scored.probabilities[9000:].mean() == pytest.approx(stream.truth.mean(), rel=0.35)
    assert sum("full" in verdict.figures.get("trigger", "") for verdict in replay.verdicts) < 20
