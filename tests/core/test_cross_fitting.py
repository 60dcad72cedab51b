"""Which scores the later stages are fitted to."""

import numpy as np
import pytest

from oddsmith_core.training.cross_fitting import held_out_of
from oddsmith_core.training.state import State, SweepHistory
from oddsmith_core.training.tuning import Tuning
from tests.core.windows import rows_of


@pytest.mark.parametrize(("remembered", "first_served"), [(0, 720), (1000, 0)])
def test_a_served_score_counts_once_its_model_had_seen_enough_of_each_class(remembered, first_served):
    times = np.arange(1000.0)
    rows = rows_of(times, (times < 600) | (times % 2 == 0), probabilities=0.9)
    state = State(remembered=remembered, history=SweepHistory((1,), (1000,)))
    terms = state, True, True, 1000, Tuning(), np.random.default_rng(0)
    held_out, _ = held_out_of(rows, np.ones(1000), np.zeros((1000, 1)), *terms)
    assert np.flatnonzero(held_out.log_odds)[0] == pytest.approx(first_served, abs=2)
