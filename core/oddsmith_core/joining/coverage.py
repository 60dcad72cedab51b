"""Whether the share of events that get a label varies with their score.

Where it does, as when users mostly report mistakes, the labels are no fair sample to calibrate on.
"""

from typing import Any

import numpy as np

from oddsmith_core.data.evidence import probability_of
from oddsmith_core.kernels.jit import inline

_EDGES = (0.0, 0.003, 0.03, 0.15, 0.5, 0.85, 0.97)
BANDS = len(_EDGES) + 1
"""Events are counted in bands of their published probability. Band 0 is for those that had no model."""
ARRIVED, REPORTED, AUDITS = range(3)
_MEMORY = 20_000
_FACTOR = 1.5
_DEVIATIONS = 4.0


def new_coverage() -> np.ndarray:
    return np.zeros((3, BANDS))


@inline
def band_of(evidence: np.ndarray) -> int:
    probability, band = probability_of(evidence), 0
    for edge in _EDGES:
        band += probability >= edge  # type: ignore[assignment]
    return band


@inline
def count_label(coverage: np.ndarray, band: int, audited: bool) -> None:
    row = AUDITS if audited else REPORTED
    coverage[row, band] += 1
    if coverage[row, band] > _MEMORY:
        for each in range(coverage.size):
            coverage[each // BANDS, each % BANDS] /= 2


def describe(coverage: np.ndarray) -> dict[str, Any]:
    arrived, reported, audits = coverage[:, 1:]
    labelled = reported + audits
    expected = arrived * labelled.sum() / max(arrived.sum(), 1)
    large = np.maximum(labelled, expected) > _FACTOR * np.minimum(labelled, expected)
    certain = np.abs(labelled - expected) > _DEVIATIONS * np.sqrt(expected + 1)
    return {"varies_with_score": bool((large & certain).any()), "audit_labels": int(audits.sum())}
