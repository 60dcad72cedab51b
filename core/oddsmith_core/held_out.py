"""The recent examples on which the second stage and the normalizers are fitted, with held-out scores.

Every example has a score from the fold that left it out. That fold has trained on later blocks, which serving
never has, so it is too sure of itself where traffic drifts. Where the example also has a forecast, made just
before it was learned from, that takes its place.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from oddsmith_core.batches import Batch
from oddsmith_core.odds import log_losses
from oddsmith_core.window import Rows, joined

_YOUNG = 0.3
"""Forecasts for this first share of all examples came from models unlike the present one."""


@dataclass(frozen=True)
class HeldOut(Batch):
    serials: np.ndarray
    labels: np.ndarray
    weights: np.ndarray
    counts: np.ndarray
    """How many events each stands for."""
    folds: np.ndarray
    signalled: np.ndarray
    plain: np.ndarray
    """The first stage's log-odds."""
    informed: np.ndarray
    """The second stage's, or NaN."""


def hold_out(chunks: Sequence[Rows], unit: float, by_audits: bool, room: int) -> HeldOut:
    """About `room` of the rows of `chunks`, whose last is the window's newest.

    Where few of them have signals, older rows that do make up the number.
    """
    serials, labels, weights = (joined(chunks, name) for name in ("serials", "labels", "weights"))
    plain = joined(chunks, "forecasts")
    plain[: serials.searchsorted(_YOUNG * serials[-1])] = np.nan
    plain = np.where(np.isnan(plain), joined(chunks, "folded"), plain)
    kept = np.flatnonzero((weights > 0) & (joined(chunks, "audited") | (not by_audits)))
    signalled, thinning = np.concatenate([chunk.signals.lengths > 0 for chunk in chunks]), np.ones(len(kept))
    if len(kept) > room:
        misses, random = (
            1 - np.exp(-log_losses(plain[kept], labels[kept])),
            np.random.default_rng(serials[-1]),
        )
        chosen, thinning = _thin(misses, room, random)
        older, lacking = (
            np.flatnonzero(signalled[kept[: chosen[0]]]),
            np.count_nonzero(~signalled[kept[chosen]]),
        )
        if len(older) and lacking > room / 2:
            more, more_thinning = _thin(misses[older], int(lacking), random)
            chosen, thinning = np.append(older[more], chosen), np.append(more_thinning, thinning)
        kept = kept[chosen]
    weights, counts = weights[kept] / unit * thinning, joined(chunks, "boosts")[kept] * thinning
    plain, folds = plain[kept], joined(chunks, "folds")[kept]
    return HeldOut(
        serials[kept],
        labels[kept],
        weights,
        counts,
        folds,
        signalled[kept],
        plain,
        np.full_like(plain, np.nan),
    )


def _thin(misses: np.ndarray, room: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """About `room` recent rows, and how many each stands for.

    Where most examples are easy, as with rare clicks, a longer span is taken and its easy rows are thinned.
    """
    first = max(len(misses) - int(room / np.clip(4 * misses[-4 * room :].mean(), 0.01, 1)), 0)
    worth = misses[first:] + misses[first:].mean() / 2 + 1e-9
    if len(worth) <= room:
        return np.arange(first, len(misses)), np.ones(len(worth))
    scale = room / worth.sum()
    for _ in range(4):
        scale *= room / np.minimum(scale * worth, 1).sum()
    chances = np.minimum(scale * worth, 1)
    kept = np.flatnonzero(random.random(len(chances)) < chances)
    return first + kept, 1 / chances[kept]
