"""Exports of release 0.2.0 score as they did. tools/write_format_1_exports.py wrote them."""

import json
from pathlib import Path

import numpy as np
import pytest

from oddsmith.exported import Export, ExportedModel
from oddsmith_core import wire

FOLDER = Path(__file__).with_name("fixtures") / "format-1-exports"
SURPRISE = 1, 7
EXACT = "id", "class", "flag"


def opened(name):
    """The export, some events, and their scored records."""
    pairs = map(json.loads, (FOLDER / f"{name}.jsonl").read_text().splitlines())
    return wire.decode((FOLDER / f"{name}.bin").read_bytes(), Export), *zip(*pairs, strict=True)


@pytest.mark.parametrize("name", ["second-stage", "surprise", "negative", "many-classes"])
def test_an_export_gives_the_scores_that_it_gave(name):
    export, events, expected = opened(name)
    for now, then in zip(ExportedModel(export).score(events), expected, strict=True):
        assert now.pop("probabilities", {}) == pytest.approx(then.pop("probabilities", {}), rel=1e-4)
        assert [now.pop(key, None) for key in EXACT] == [then.pop(key, None) for key in EXACT]
        assert now == pytest.approx(then, rel=1e-4, abs=1e-5)


@pytest.mark.parametrize(
    ("name", "part"),
    [
        ("second-stage", np.s_[2:]),
        ("surprise", SURPRISE),
        ("negative", np.s_[2:]),
        ("negative", SURPRISE),
        ("many-classes", np.s_[1, :4]),
        ("many-classes", SURPRISE),
    ],
)
def test_those_scores_depend_on_each_part_of_the_second_stage(name, part):
    export, events, expected = opened(name)
    export.model.blend.weights[part] = 0
    scored = ExportedModel(export).score(events)
    assert max(abs(now["score"] - then["score"]) for now, then in zip(scored, expected, strict=True)) > 0.05
