import pickle
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from oddsmith_core import gate, wire
from oddsmith_core.batches import NO_LABEL
from oddsmith_core.config import Schema
from oddsmith_core.learner import Learner
from oddsmith_core.measures import measure
from oddsmith_core.model import Model
from oddsmith_core.window import joined
from tests.core.streams import Bench, clicks, names, stream_of

STREAM = clicks(12_000)


def labelled(stream, label):
    return replace(stream, labels=np.full(len(stream), label, np.int16))


def test_one_class_gives_no_model_and_says_what_is_missing():
    bench = Bench().add(labelled(STREAM[:500], 1))
    assert not bench.trainer.due(1e9)
    assert "unlabelled = negative" in bench.trainer.status()["missing"]
    assert bench.add(labelled(STREAM[500:520], 0)).trainer.due(1e9)


def test_a_window_that_has_become_one_class_is_refused_and_the_last_model_stays():
    bench = Bench(window_examples=1000).add(STREAM[:1000])
    live = bench.retrain().model
    verdict = bench.add(labelled(STREAM[1000:2000], 0)).retrain()
    assert not verdict.passed and verdict.model is None and "two classes" in verdict.reason
    assert bench.trainer.live is live


def test_a_retrain_is_due_after_its_gap_once_enough_is_new_or_patience_ends():
    bench = Bench(retrain_every=60.0).add(STREAM[:2000])
    bench.retrain(now=1000.0)
    assert not bench.trainer.due(1e9, patience=3600)
    bench.add(STREAM[2000:2050])
    assert not bench.trainer.due(1e9)
    assert [bench.trainer.due(now, patience=3600) for now in (4599, 4600)] == [False, True]
    bench.add(STREAM[2050:2110])
    assert [bench.trainer.due(now) for now in (1059, 1060)] == [False, True]


def test_a_restarted_trainer_counts_only_what_the_live_model_has_not_seen_as_new():
    live = wire.decode(wire.encode(Bench().add(STREAM[:2000]).retrain().model), Model)
    restarted = Bench(live=live).add(STREAM[:2000])
    assert not restarted.trainer.due(1e9, patience=3600)
    verdict = restarted.add(STREAM[2000:2500]).retrain()
    assert verdict.passed and "on 500 examples that neither trained on" in verdict.reason


def test_a_model_that_is_clearly_worse_than_the_live_one_is_refused():
    count = 40_000
    site = np.random.default_rng(0).integers(0, 2000, count)
    stream = stream_of({"site": names(site)}, np.linspace(-4, 4, 2000)[site])
    live = Bench().add(stream[:39_000]).retrain().model
    forgetful = Bench(live=replace(live, position=0), window_examples=1000).add(stream[39_000:])
    verdict = forgetful.retrain()
    assert not verdict.passed and "clearly worse" in verdict.reason


def test_a_model_that_is_not_finite_is_refused():
    window = Bench().add(STREAM[:500]).trainer.window
    candidate = Learner(Bench().config).fit(window, 1)
    assert gate.judge(candidate, None, window)[0]
    candidate.model.weights[0, 3] = np.nan
    assert gate.judge(candidate, None, window) == (False, "Some of its numbers are not finite.")


def test_where_nothing_beats_the_base_rate_the_base_rate_serves():
    stream = replace(STREAM[:3000], labels=(np.random.default_rng(1).random(3000) < 0.2).astype(np.int16))
    bench = Bench().add(stream)
    assert bench.retrain().figures["base_rate_only"]
    np.testing.assert_allclose(bench.score(stream).probabilities, stream.labels.mean(), rtol=0.01)


def test_no_fold_learns_the_labels_that_it_is_judged_on_however_often_it_is_warmed():
    stream = stream_of({"visit": names(np.arange(3000))}, np.zeros(3000))
    bench = Bench()
    for first in range(0, 3000, 100):
        bench.add(stream[first : first + 100]).retrain()
    folded = joined(bench.trainer.window.chunks, "folded")[:, 0]
    assert measure(1 / (1 + np.exp(-folded)), stream.labels).auc < 0.53


def test_corrected_labels_are_forgotten_by_the_next_model():
    wrong = replace(STREAM[:3000], labels=1 - STREAM.labels[:3000])
    bench = Bench().add(wrong)
    bench.retrain()
    assert bench.add(STREAM[:3000], ids=np.arange(3000), revision=1).retrain().passed
    assert len(bench.trainer.window) == 3000
    assert measure(bench.score(STREAM[3000:]).probabilities, STREAM.labels[3000:]).gain > 12


@given(
    st.lists(st.tuples(st.integers(0, 5), st.sampled_from([0, 1, NO_LABEL]), st.booleans(), st.booleans()))
)
def test_the_window_holds_the_latest_word_on_each_example(steps):
    bench, expected = Bench(), []
    for id_, label, revises, look in steps:
        earlier = [place for place, (each, _) in enumerate(expected) if each == id_]
        revises = revises and bool(earlier)
        if label == NO_LABEL and not revises:
            continue
        if revises:
            del expected[earlier[-1]]
        expected += [(id_, label)] * (label != NO_LABEL)
        bench.add(labelled(STREAM[:1], label), ids=[id_], revision=int(revises))
        if look:
            assert len(bench.trainer.window) == len(expected)
    chunks = bench.trainer.window.chunks
    assert [pair for rows in chunks for pair in zip(rows.ids, rows.labels, strict=True)] == expected
    status = bench.trainer.status()
    assert list(status["classes"].values()) == [
        sum(label == each for _, label in expected) for each in (0, 1)
    ]
    assert status["bytes"] == sum(rows.size for rows in chunks)


@pytest.mark.parametrize(
    ("limit", "kept"),
    [
        ({"window_examples": 2500}, 2500),
        ({"window_examples": None, "window_seconds": 1499.0}, 1500),
        ({"window_bytes": 96 * 3500}, 3500),
    ],
)
def test_the_oldest_examples_leave_the_window(limit, kept):
    bench = Bench(**limit)
    for first in range(0, 12_000, 1000):
        bench.add(STREAM[first : first + 1000]).trainer.status()
    assert joined(bench.trainer.window.chunks, "ids").tolist() == list(range(12_000 - kept, 12_000))
    assert bench.trainer.oldest == (12_000 - kept) // 1000 + 1


def test_with_many_classes_a_retrain_stays_near_the_memory_budget():
    stream, budget = replace(STREAM[:8000], labels=np.arange(8000, dtype=np.int16) % 100), 32 << 20
    bench = Bench(classes=tuple(map(str, range(100))), window_bytes=budget)
    bench.add(stream[:200]).retrain()
    bench.add(stream)
    tracemalloc.start()
    try:
        bench.retrain()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert budget / 2 < peak < 2 * budget


def test_folds_are_blocks_of_time_that_stay_as_the_window_slides():
    bench = Bench(window_examples=4000).add(STREAM[:8000])
    before = joined(bench.trainer.window.chunks, "folds")
    after = joined(bench.add(STREAM[8000:9000]).trainer.window.chunks, "folds")
    assert (before[1000:] == after[:3000]).all()
    assert set(np.diff(np.flatnonzero(np.diff(after)))) == {200}


@given(
    st.lists(
        st.tuples(
            st.integers(0, 3), st.integers(0, 2), st.sampled_from([0, 1e-9, 1, 1, 1e12]), st.booleans()
        ),
        min_size=20,
        max_size=150,
    ),
    st.sampled_from([2, 3]),
    st.booleans(),
)
def test_any_window_gives_a_refusal_or_probabilities_strictly_inside_the_range(rows, classes, empty):
    site, labels, weights, audited = map(np.array, zip(*rows, strict=True))
    stream = stream_of({"w": weights} | ({} if empty else {"site": site}), np.zeros(len(rows)))
    stream = replace(stream, labels=(labels % classes).astype(np.int16), audited=audited)
    bench = Bench(Schema(weight_field="w"), classes=tuple("abc"[:classes]))
    for part in (stream, stream[:5], stream):
        verdict = bench.add(part).retrain()
        assert verdict.passed or bench.trainer.missing or "clearly worse" in verdict.reason
        if verdict.passed:
            probabilities = bench.score(stream, stale=False).probabilities
            assert ((probabilities > 0) & (probabilities < 1)).all()


def test_the_features_of_withdrawn_examples_leave_memory_with_them():
    site = np.arange(3000) // 3
    stream = stream_of({"site": names(site)}, np.zeros(3000))
    bench = Bench().add(stream)
    before = bench.trainer.window.chunks[0].keys[:3].values.tolist()
    bench.add(labelled(stream[3:], NO_LABEL), ids=range(3, 3000), revision=1)
    (chunk,) = bench.trainer.window.chunks
    assert chunk.keys.values.tolist() == before
    assert len(pickle.dumps(chunk.keys)) < 1000
