from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import log_loss

from oddsmith.service.watch.quality import Outcomes, QualitySums, reliability
from oddsmith_core.batches import Examples
from oddsmith_core.data import evidence
from oddsmith_core.kernels.ragged import Ragged


def examples(probabilities, labels, weights=1, models=1, choices=1, **columns):
    count = len(labels)
    headers = np.zeros(count, evidence.HEADER)
    headers["probability"], headers["weight"] = probabilities, weights
    headers["model"], headers["choice"] = models, choices
    rows = evidence.pack(
        headers, Ragged.from_lengths(np.zeros(count, np.int64), np.zeros(0, np.uint64)), None
    )
    ids, times, revisions = np.arange(count, dtype=np.uint64), np.zeros(count), np.zeros(count, np.uint8)
    sampling_weights, audited = np.ones(count, np.float32), np.zeros(count, np.bool_)
    whole = Examples(ids, revisions, times, np.asarray(labels, np.int16), sampling_weights, audited, rows)
    return replace(whole, **{name: np.asarray(column) for name, column in columns.items()})


def judge(batch, audits_only=False):
    return QualitySums.of(Outcomes.of(batch, audits_only).sums())


@given(st.integers(0, 1000))
def test_the_figures_are_those_of_scikit_learn(seed):
    random = np.random.default_rng(seed)
    probabilities, weights, sampling_weights = random.uniform(0.01, 0.99, (3, 200)).astype(np.float32)
    labels, both = random.random(200) < probabilities, weights.astype(np.float64) * sampling_weights
    judged = judge(examples(probabilities, labels, weights, sampling_weights=sampling_weights))
    rate = np.average(labels, weights=both)
    assert judged.log_loss == pytest.approx(log_loss(labels, probabilities, sample_weight=both), 1e-5)
    assert judged.base_log_loss == pytest.approx(log_loss(labels, [rate] * 200, sample_weight=both), 1e-5)
    assert judged.predicted_over_observed == pytest.approx(np.average(probabilities, weights=both) / rate)


def test_corrections_withdrawals_and_events_without_a_score_are_not_judged():
    batch = examples([0.2, 0.9, 0.9, np.nan], [1, 0, -1, 1], models=[1, 1, 1, 0], revisions=[0, 1, 2, 0])
    assert judge(batch) == judge(batch[:1])
    assert judge(batch[1:]) == QualitySums(0, 0, 0, 0, 0)
    assert judge(batch[1:]).log_loss is None


def test_where_audits_set_the_calibration_they_alone_judge_it():
    batch = examples([0.5, 0.25], [1, 1], audited=[False, True])
    assert (judge(batch).predicted, judge(batch, audits_only=True).predicted) == (0.75, 0.25)


def test_with_many_classes_the_likeliest_is_judged():
    assert judge(examples([0.5, 0.5, 0.5], [2, 0, 1], choices=[2, 0, 2])).observed == 2


def test_true_probabilities_are_one_standard_error_off_on_average_also_with_sampled_negatives():
    random, squares = np.random.default_rng(0), []
    for _ in range(200):
        probabilities = random.beta(1, 8, 2000)
        labels = random.random(2000) < probabilities
        kept = labels | (random.random(2000) < 0.1)
        squares.append(
            judge(examples(probabilities, labels, sampling_weights=10.0 - 9 * labels)[kept]).standard_errors
            ** 2
        )
    assert 0.75 < np.mean(squares) < 1.3


def test_the_reliability_diagram_shows_scores_that_are_twice_too_high():
    random = np.random.default_rng(0)
    probabilities = random.beta(1, 8, 200_000)
    groups = reliability(
        Outcomes.of(examples(probabilities, random.random(200_000) < probabilities / 2), False).sums()
    )
    assert len(groups.predicted) >= 8
    assert (np.diff(groups.predicted) > 0).all()
    assert (abs(groups.observed - groups.predicted / 2) < 4 * groups.noise).all()
