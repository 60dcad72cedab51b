"""Permutation importance: how much worse trees predict a field on held-out rows, once another is scrambled.

*Accuracy* is the probability that the trees give the true value, averaged within each value of the target
and then over the values. So a class with 0.2% of the rows counts as much as the other 99.8%, and a field
that shifts the odds without changing the likeliest value still shows.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from oddsmith_core.importance.table import Column
from oddsmith_core.importance.target_encoding import inputs_of

_ROWS_A_LEAF, _RARE_ROWS_A_LEAF = 5, 3
"""A leaf's least weight, in rows of the commonest value and of the rarest."""
_FULL_WEIGHT_ROWS = 20
"""A value with fewer rows counts for less, or a handful of rows would decide everything."""


@dataclass(frozen=True)
class ForestShape:
    folds: int
    trees: tuple[int, ...]
    """The most leaves of each tree in a fold. Small trees see faint effects, large ones intricate."""
    max_features: float
    """The share of the inputs that a split may choose from."""
    rows: int
    """The most with one value of the target."""


@dataclass(frozen=True)
class Drop:
    size: float
    error: float
    """One standard error."""

    @property
    def z_score(self) -> float:
        return self.size / self.error if self.error else 0.0


@dataclass(frozen=True)
class Trial:
    accuracy: float
    chance: float
    """The accuracy of trees with nothing to go on."""
    drops: dict[Column, Drop]
    effective_rows: float = 1.0
    """Kish's. A rare value has much of the weight, so they are few where its rows are."""


def try_sources(
    target: Column,
    sources: Sequence[Column],
    rows: np.ndarray,
    shape: ForestShape,
    random: np.random.Generator,
) -> Trial:
    """Predict `target` from `sources` in `rows`, each row by trees that were grown on the other folds."""
    # Sorted by value, the rows are dealt out so that each fold gets its share of a rare one.
    rows = random.permutation(rows)
    rows = rows[np.argsort(target.levels[rows], kind="stable")]
    levels = target.levels[rows]
    # Rows of a common value add little once they far outnumber the runner-up's.
    runner_up = np.sort(np.bincount(levels, minlength=2))[-2]
    most = min(shape.rows, max(2000, 20 * runner_up))
    rows = rows[np.arange(len(rows)) - np.searchsorted(levels, levels) < most]
    _, truth, counts = np.unique(target.levels[rows], return_inverse=True, return_counts=True)
    weights = 1 / np.maximum(counts, _FULL_WEIGHT_ROWS)[truth]
    weights /= weights.sum()
    chance = float(np.square(np.bincount(truth, weights)).sum())
    if not sources or len(counts) < 2:
        return Trial(chance, chance, {})

    hits = np.zeros((1 + len(sources), len(rows)))
    for fold in range(shape.folds):
        held_out = np.arange(len(rows)) % shape.folds == fold
        blocks = [inputs_of(source, rows, truth, weights, ~held_out) for source in sources]
        hits[:, held_out] = _hits(blocks, truth, weights, held_out, shape, random)

    losses = hits[0] - hits[1:]
    sizes = losses @ weights
    errors = np.sqrt(np.square(losses - sizes[:, None]) @ np.square(weights))
    drops = {s: Drop(float(size), float(e)) for s, size, e in zip(sources, sizes, errors, strict=True)}
    return Trial(float(hits[0] @ weights), chance, drops, float(1 / (weights @ weights)))


def _hits(
    blocks: list[list[np.ndarray]],
    truth: np.ndarray,
    weights: np.ndarray,
    held_out: np.ndarray,
    shape: ForestShape,
    random: np.random.Generator,
) -> np.ndarray:
    """The probability given to each held-out row's truth: as it is, then with each block scrambled."""
    from sklearn import config_context
    from sklearn.tree import DecisionTreeClassifier

    inputs = np.array([vector for block in blocks for vector in block], np.float32).T
    ends = np.cumsum([len(block) for block in blocks])
    owners = np.repeat(np.arange(len(blocks)), [len(block) for block in blocks])
    test, test_truth = np.ascontiguousarray(inputs[held_out]), truth[held_out]
    # Inputs are coarse, so most rows repeat. Trees grow much faster on one of each, with their weight.
    training = np.flatnonzero(~held_out)
    fingerprints = inputs[training] @ random.random(len(owners)) + truth[training]
    _, firsts, merged = np.unique(fingerprints, return_index=True, return_inverse=True)
    train, train_truth = np.asfortranarray(inputs[training[firsts]]), truth[training[firsts]]
    leaf = max(_RARE_ROWS_A_LEAF * weights.max(), _ROWS_A_LEAF * weights.min()) / weights[training].sum()

    hits = np.zeros((1 + len(blocks), len(test)))
    for leaves in shape.trees:
        bootstrap = random.exponential(size=len(training)) if len(shape.trees) > 1 else 1.0
        with config_context(skip_parameter_validation=True, assume_finite=True), warnings.catch_warnings():
            # With so few rows left, scikit-learn may take the classes for numbers.
            warnings.filterwarnings("ignore", "The number of unique classes")
            tree = DecisionTreeClassifier(
                max_leaf_nodes=leaves,
                min_weight_fraction_leaf=min(0.2, leaf),
                max_features=shape.max_features if inputs.shape[1] > 3 else None,
                random_state=int(random.integers(2**31)),
            ).fit(train, train_truth, np.bincount(merged, weights[training] * bootstrap), check_input=False)
        shares = np.zeros((tree.tree_.node_count, truth.max() + 1))
        shares[:, tree.classes_] = tree.tree_.value[:, 0]
        plain = shares[tree.tree_.apply(test), test_truth]
        hits += plain
        for used in np.unique(owners[tree.tree_.feature[tree.tree_.feature >= 0]]):
            span = slice(ends[used] - len(blocks[used]), ends[used])
            kept = test[:, span].copy()
            test[:, span] = kept[random.permutation(len(kept))]
            hits[1 + used] += shares[tree.tree_.apply(test), test_truth] - plain
            test[:, span] = kept
    return hits / len(shape.trees)
