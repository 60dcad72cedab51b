from dataclasses import replace

import numpy as np
import pytest

from oddsmith_core import wire
from oddsmith_core.model.difference import Difference
from oddsmith_core.training.schedule import Retrain
from tests.core.streams import Bench, names, stream_of


@pytest.mark.parametrize("uncertainty", [False, True])
def test_an_update_is_rebuilt_from_its_difference(uncertainty):
    users = np.append(np.arange(9000) % 3000, np.arange(100) % 50 + 2980)
    stream = stream_of({"user": names(users)}, np.sin(users))
    bench = Bench(uncertainty=uncertainty).add(stream[:9000])
    base = bench.retrain().model
    later = bench.add(stream[9000:]).trainer.retrain(2, 0.0, Retrain(False, "")).model
    difference = wire.decode(wire.encode(Difference.between(base, later)), Difference)
    assert len(later.keys) == len(base.keys) + 30 and len(difference.places) == 51
    assert wire.encode(difference.applied_to(base)) == wire.encode(later)
    assert Difference.between(replace(base, keys=base.keys[::-1]), later) is None
