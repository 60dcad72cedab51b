import numpy as np
import pytest

from oddsmith_core.data.feature_keys import VALUE_BITS, groups_of
from oddsmith_core.judging.changes import changes
from oddsmith_core.kernels.ragged import Ragged

NAMES = {4: "campaign", 8: "site", 12: "site:host", 16: "device"}


def key(group, value):
    return group << VALUE_BITS | value


def test_a_change_goes_to_its_field_and_value_and_the_level_to_none():
    values = np.random.default_rng(0).integers(0, 10, (2000, 4))
    features = Ragged(np.arange(2001) * 4, key(np.array([*NAMES]), values).astype(np.uint64).ravel())

    def shift(rows):
        assert (np.sort(groups_of(rows.values).reshape(-1, 4)) == [*NAMES]).all()
        effects = 2.0 * (rows.values == key(4, 7)) - 0.5 * (rows.values == key(12, 3))
        return 0.3 + np.bincount(rows.row_indices, effects)[:, None]

    found = changes(shift, features, NAMES)
    assert found.fields == pytest.approx(
        {"campaign": 2 * 0.1**0.5, "site": 0.5 * 0.1**0.5, "device": 0}, abs=0.04
    )
    assert [(each.key, each.change) for each in found.values[:2]] == [
        (key(4, 7), pytest.approx(2)),
        (key(12, 3), pytest.approx(-0.5)),
    ]
    assert found.values[0].share == np.mean(values[:, 0] == 7)
