import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from oddsmith_core import wire
from oddsmith_core.batches import NO_LABEL
from oddsmith_core.data.config import Schema
from oddsmith_core.data.metrics import measure
from oddsmith_core.model.model import Model
from oddsmith_core.model.predict import Predictor
from oddsmith_core.training import first_stage_fit, gate
from oddsmith_core.training.learner import Learner
from oddsmith_core.training.state import State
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
    bench.retrain()
    live = bench.add(labelled(STREAM[1000:2000], 0)).retrain().model
    verdict = bench.add(labelled(STREAM[2000:2100], 0)).retrain()
    assert not verdict.passed and verdict.model is None and "two classes" in verdict.reason
    assert bench.trainer.live is live


def test_a_retrain_is_due_after_its_gap_once_enough_is_new_or_patience_ends():
    bench = Bench(retrain_every=60.0).add(STREAM[:2000])
    bench.retrain(now=1000.0)
    assert not bench.trainer.due(1e9, patience=3600)
    bench.add(STREAM[2000:2050])
    assert not bench.trainer.due(1e9)
    assert [bool(bench.trainer.due(now, patience=3600)) for now in (4599, 4600)] == [False, True]
    bench.add(STREAM[2050:2110])
    assert [bool(bench.trainer.due(now)) for now in (1059, 1060)] == [False, True]


def test_a_restarted_trainer_counts_only_what_the_live_model_has_not_seen_as_new():
    live = wire.decode(wire.encode(Bench().add(STREAM[:2000]).retrain().model), Model)
    restarted = Bench(live=live).add(STREAM[:2000])
    assert not restarted.trainer.due(1e9, patience=3600)
    verdict = restarted.add(STREAM[2000:2500]).retrain()
    assert verdict.passed and "on 500 new examples" in verdict.reason


def test_a_model_that_is_clearly_worse_than_the_live_one_is_refused():
    count = 40_000
    site = np.random.default_rng(0).integers(0, 2000, count)
    stream = stream_of({"site": names(site)}, np.linspace(-4, 4, 2000)[site])
    live = Bench().add(stream[:39_000]).retrain().model
    forgetful = Bench(live=replace(live, position=0), window_examples=1000).add(stream[39_000:])
    verdict = forgetful.retrain()
    assert not verdict.passed and "clearly worse" in verdict.reason


def test_updates_pass_where_the_ads_of_a_page_compete_for_its_click():
    random, pages = np.random.default_rng(0), np.arange(30_000) // 5
    ad, users = random.integers(0, 30, 30_000), random.integers(0, 3000, 6000)
    appeal = (np.linspace(-1, 1, 30)[ad] + random.gumbel(size=30_000)).reshape(-1, 5)
    clicked = (appeal == appeal.max(axis=1)[:, None]) & (random.random(6000) < users % 7 / 8 + 0.05)[:, None]
    columns = {"ad": names(ad), "user": names(users[pages]), "site": names(users[pages] % 40)}
    stream = stream_of(columns, np.zeros(30_000))
    stream = replace(
        stream, labels=clicked.ravel().astype(np.int16), times=5.0 * pages, label_times=5.0 * pages + 60
    )
    bench = Bench().add(stream[:20_000])
    bench.retrain()
    for first in range(20_000, 25_000, 100):
        assert not bench.add(stream[first : first + 100]).retrain(sweep=False).figures["swept_whole_window"]


def test_an_update_that_only_learns_its_examples_by_heart_is_refused():
    bench = Bench().add(STREAM[:3000])
    bench.retrain()
    trainer, fit = bench.add(STREAM[3000:4000]).trainer, bench.trainer._fit
    learner = Learner(bench.config, trainer.tuning, trainer._reports())
    sound, rows = learner.update(trainer.state, fit, trainer.window, 2), trainer.window.rows
    overfitted = replace(sound, optimism=np.float32(rows.labels - 0.5)[:, None])
    assert gate.judge(sound, trainer.predictor, fit, rows, trainer.tuning).passed
    assert not gate.judge(overfitted, trainer.predictor, fit, rows, trainer.tuning).passed


@pytest.mark.parametrize("new", [None, 5, 500])
@pytest.mark.parametrize("factor", [-1, np.nan])
def test_the_gate_scores_the_very_model_that_it_lets_through(factor, new):
    bench = Bench().add(STREAM[:3000])
    if new:
        bench.retrain()
        bench.add(STREAM[3000 : 3000 + new])
    trainer = bench.trainer
    candidate = Learner(bench.config, trainer.tuning, trainer._reports()).sweep(
        trainer.state, None, trainer.predictor, trainer.window, 2
    )
    model, others = candidate.predictor.model, (trainer.predictor, None, trainer.window.rows, trainer.tuning)
    weights = model.weights.copy()
    weights[:, 1:] *= factor
    assert gate.judge(candidate, *others).passed
    assert not gate.judge(
        replace(candidate, predictor=Predictor(replace(model, weights=weights))), *others
    ).passed


def test_the_sweeps_of_a_full_window_start_from_the_last_one(monkeypatch):
    sweep, warm = first_stage_fit.sweep, []
    monkeypatch.setattr(
        first_stage_fit, "sweep", lambda *given: warm.append(bool(given[-1])) or sweep(*given)
    )
    bench, stream = Bench(window_examples=500), clicks(4500)
    for first in range(0, 4500, 900):
        assert bench.add(stream[first : first + 900]).retrain().passed
    assert not warm[0] and all(warm[-3:])


def test_a_refused_candidate_leaves_the_state_as_it_was(monkeypatch):
    bench = Bench(window_examples=2000).add(STREAM[:2500])
    bench.retrain()
    before = wire.encode(bench.trainer.state)
    monkeypatch.setattr(gate, "judge", lambda *_: gate.Judgement(False, "No."))
    assert not bench.add(STREAM[2500:3500]).retrain().passed
    assert wire.encode(bench.trainer.state) == before
    assert len(bench.trainer.window.rows) == 3000


def test_a_trainer_restarted_from_its_state_goes_on_as_if_it_had_not_stopped():
    site, ad = np.random.default_rng(2).integers(0, [[400], [2]], (2, 12_000))
    stream = stream_of({"site": names(site), "ad": names(ad)}, np.linspace(-3, 3, 400)[site] * (2 * ad - 1))
    bench, blocks = (
        Bench(window_examples=1000),
        [stream[first : first + 500] for first in range(0, 10_000, 500)],
    )
    for block in blocks[:-1]:
        bench.add(block).retrain()
    state = wire.decode(wire.encode(bench.trainer.state), State)
    assert state.crosses and state.remembered == 8500 and bench.trainer.oldest == 18
    restarted = Bench(live=bench.trainer.live, state=state, window_examples=1000)
    restarted.number = bench.number
    for block in blocks:
        restarted.add(block)
    assert restarted.retrain().passed and bench.add(blocks[-1]).retrain().passed
    assert restarted.trainer.state.remembered == bench.trainer.state.remembered
    gains = [
        measure(each.score(stream[10_000:]).probabilities, stream.labels[10_000:]).gain
        for each in (restarted, bench)
    ]
    assert gains[0] == pytest.approx(gains[1], abs=1) and gains[0] > 20


def test_where_nothing_beats_the_base_rate_the_base_rate_serves():
    stream = replace(STREAM[:3000], labels=(np.random.default_rng(1).random(3000) < 0.2).astype(np.int16))
    bench = Bench().add(stream)
    assert bench.retrain().figures["base_rate_only"]
    probabilities = bench.score(stream).probabilities
    assert np.ptp(probabilities) < 0.001
    # About half of the rate's standard error, since the level leans to the newest labels.
    assert probabilities.mean() == pytest.approx(stream.labels.mean(), rel=0.02)


@pytest.mark.parametrize("leaking", [False, True])
def test_no_fold_learns_the_labels_that_it_is_judged_on_however_often_it_is_warmed(leaking, monkeypatch):
    """Each visit is three neighbouring rows with one random label, which only a leak can predict."""
    stream = stream_of({"visit": names(np.arange(3000) // 3)}, np.zeros(3000))
    stream = replace(stream, labels=stream.labels[::3].repeat(3), times=stream.times // 3)
    sweep, found = first_stage_fit.sweep, []

    def watched(task, rows, *others):
        folds = np.arange(len(rows), dtype=np.uint8) % 5 if leaking else rows.folds
        found.append(sweep(task, replace(rows, folds=folds), *others))
        return found[-1]

    monkeypatch.setattr(first_stage_fit, "sweep", watched)
    bench = Bench()
    for first in range(0, 3000, 300):
        bench.add(stream[first : first + 300]).retrain()
    auc = measure(1 / (1 + np.exp(-found[-1].scores.held_out[:, 0])), stream.labels).auc
    assert auc > 0.9 if leaking else auc < 0.56


def test_corrected_labels_are_forgotten_by_the_next_model():
    wrong = replace(STREAM[:3000], labels=1 - STREAM.labels[:3000])
    bench = Bench().add(wrong)
    bench.retrain()
    assert bench.add(STREAM[:3000], ids=np.arange(3000), revision=1).retrain().passed
    assert len(bench.trainer.window.rows) == 3000
    assert measure(bench.score(STREAM[3000:]).probabilities, STREAM.labels[3000:]).gain > 12


def test_an_update_takes_back_the_negatives_that_turn_out_to_be_positives():
    def rise(learned_as_negatives):
        site = np.arange(12_000) % 4
        stream = stream_of({"site": names(site)}, np.zeros(12_000))
        late = np.flatnonzero((site == 0) & (stream.labels == 1))[:200]
        early = replace(stream, labels=stream.labels.copy())
        early.labels[late] = 0 if learned_as_negatives else NO_LABEL
        bench = Bench().add(early)
        bench.retrain()
        before = bench.trainer.predictor.first_stage
        bench.add(replace(stream[:2000], labels=(np.arange(2000) // 4 % 2).astype(np.int16)))
        assert bench.add(stream[late], ids=late, revision=1).retrain(sweep=False).passed
        after, events = bench.trainer.predictor.first_stage, bench.scorer.reader.events(stream.events[:2])[0]
        moves = after.sums(events.features, stream.times[:2]) - before.sums(events.features, stream.times[:2])
        return moves[0, 0] - moves[0, 1]

    assert rise(learned_as_negatives=True) > 1.3 * rise(learned_as_negatives=False) > 0


@given(
    st.lists(st.tuples(st.integers(0, 5), st.sampled_from([0, 1, NO_LABEL]), st.booleans(), st.booleans()))
)
def test_the_window_holds_the_latest_word_on_each_example(steps):
    bench, expected = Bench(), []
    for id_, label, revises, look in steps:
        earlier = [place for place, (each, _) in enumerate(expected) if each == id_]
        revises = revises and bool(earlier) and expected[earlier[-1]][1] != NO_LABEL
        if label == NO_LABEL and not revises:
            continue
        if revises:
            expected[earlier[-1]] = id_, label
        else:
            expected.append((id_, label))
        bench.add(labelled(STREAM[:1], label), ids=[id_], revision=int(revises))
        if look:
            assert len(bench.trainer.window.rows) == len(expected)
    rows = bench.trainer.window.rows
    assert [*zip(rows.ids, rows.labels, strict=True)] == expected
    classes = bench.trainer.status()["classes"]
    assert [*classes.values()] == [sum(label == each for _, label in expected) for each in (0, 1)]


@pytest.mark.parametrize(
    ("limit", "kept"),
    [
        ({"window_examples": 2500}, 2500),
        ({"window_examples": None, "window_seconds": 1499.0}, 1500),
        ({"window_bytes": 384 * 3500}, 3500),
    ],
)
def test_the_oldest_examples_leave_the_window(limit, kept):
    bench = Bench(**limit)
    for first in range(0, 12_000, 1000):
        bench.add(STREAM[first : first + 1000]).retrain()
    assert bench.trainer.window.rows.ids.tolist() == list(range(12_000 - kept, 12_000))
    assert bench.trainer.oldest == (12_000 - kept) // 1000 + 1


def test_with_many_classes_a_retrain_stays_near_the_memory_budget():
    stream, budget = replace(STREAM[:8000], labels=np.arange(8000, dtype=np.int16) % 100), 32 << 20
    bench = Bench(classes=tuple(map(str, range(100))), window_bytes=budget)
    bench.add(stream[:200]).retrain()
    bench.add(stream[200:3200]).trainer.status()
    assert bench.trainer.due(0.0).reason == "The window is full."
    tracemalloc.start()
    try:
        bench.retrain()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert budget / 2 < peak < 3 * budget


def test_folds_are_blocks_of_time_that_stay_as_the_window_slides():
    bench = Bench(window_examples=4000).add(STREAM[:8000])
    bench.retrain()
    before = bench.trainer.window.rows.folds
    bench.add(STREAM[8000:9000]).retrain()
    after = bench.trainer.window.rows.folds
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
        assert verdict.passed or bench.trainer.missing or "worse" in verdict.reason
        if verdict.passed:
            probabilities = bench.score(stream, stale=False).probabilities
            assert ((probabilities > 0) & (probabilities < 1)).all()


def test_the_features_of_withdrawn_examples_leave_memory_with_them():
    stream = stream_of({"site": names(np.arange(3000) // 3)}, np.zeros(3000))
    bench = Bench().add(stream)
    kept = bench.trainer.window.rows.keys[:300].values.tolist()
    model = bench.add(labelled(stream[300:], NO_LABEL), ids=range(300, 3000), revision=1).retrain().model
    assert bench.trainer.window.rows.keys.values.tolist() == kept
    assert len(model.keys) == 101 and not len(bench.trainer.state.memory.keys)
