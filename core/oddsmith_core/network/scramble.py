"""How much worse trees predict a field, on rows they have not seen, once another field is scrambled.

*Accuracy* is the probability that the trees give the true value, averaged within each value of the target
and then over the values. So a class with 0.2% of the rows counts as much as the other 99.8%, and a field
that shifts the odds without changing the likeliest value still shows.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from oddsmith_core.network.inputs import inputs_of
from oddsmith_core.network.table import Column

_LEAF_WEIGHT = 3
"""In rows of the rarest value: a leaf must not be built around a single one."""
_FULL_WEIGHT_ROWS = 20
"""A value with fewer rows counts for less, or a handful of rows would decide everything."""


@dataclass(frozen=True)
class Effort:
    folds: int
    trees: tuple[int, ...]
    """The most leaves of each tree in a fold. Small trees see faint effects, large ones intricate."""
    choice: float
    """The share of the inputs that a split may choose from."""
    rows: int
    """The most with one value of the target."""


@dataclass(frozen=True)
class Drop:
    size: float
    error: float
    """One standard error."""

    @property
    def sureness(self) -> float:
        return self.size / self.error if self.error else 0.0


@dataclass(frozen=True)
class Trial:
    accuracy: float
    chance: float
    """The accuracy of trees with nothing to go on."""
    drops: dict[Column, Drop]


def try_sources(
    target: Column, sources: Sequence[Column], rows: np.ndarray, effort: Effort, random: np.random.Generator
) -> Trial:
    """Predict `target` from `sources` in `rows`, each row by trees that were grown on the other folds."""
    # Sorted by value, the rows are dealt out so that each fold gets its share of a rare one.
    rows = random.permutation(rows)
    rows = rows[np.argsort(target.levels[rows], kind="stable")]
    levels = target.levels[rows]
    # Rows of a common value add little once they far outnumber the runner-up's.
    runner_up = np.sort(np.bincount(levels, minlength=2))[-2]
    most = min(effort.rows, max(2000, 20 * runner_up))
    rows = rows[np.arange(len(rows)) - np.searchsorted(levels, levels) < most]
    _, truth, counts = np.unique(target.levels[rows], return_inverse=True, return_counts=True)
    weights = 1 / np.maximum(counts, _FULL_WEIGHT_ROWS)[truth]
    weights /= weights.sum()
    chance = float(np.square(np.bincount(truth, weights)).sum())
    if not sources or len(counts) < 2:
        return Trial(chance, chance, {})

    hits = np.zeros((1 + len(sources), len(rows)))
    for fold in range(effort.folds):
        held_out = np.arange(len(rows)) % effort.folds == fold
        blocks = [inputs_of(source, rows, truth, weights, ~held_out) for source in sources]
        hits[:, held_out] = _hits(blocks, truth, weights, held_out, effort, random)

    losses = hits[0] - hits[1:]
    sizes = losses @ weights
    errors = np.sqrt(np.square(losses - sizes[:, None]) @ np.square(weights))
    drops = {s: Drop(float(size), float(e)) for s, size, e in zip(sources, sizes, errors, strict=True)}
    return Trial(float(hits[0] @ weights), chance, drops)


def _hits(
    blocks: list[list[np.ndarray]],
    truth: np.ndarray,
    weights: np.ndarray,
    held_out: np.ndarray,
    effort: Effort,
    random: np.random.Generator,
) -> np.ndarray:
    """The probability given to each held-out row's truth: as it is, then with each block scrambled."""
    from sklearn.tree import DecisionTreeClassifier

    inputs = np.array([vector for block in blocks for vector in block], np.float32).T
    ends = np.cumsum([len(block) for block in blocks])
    owners = np.repeat(np.arange(len(blocks)), [len(block) for block in blocks])
    taught, tried, answers = np.asfortranarray(inputs[~held_out]), inputs[held_out], truth[held_out]
    tried = np.ascontiguousarray(tried)
    hits = np.zeros((1 + len(blocks), len(tried)))
    for leaves in effort.trees:
        emphasis = weights[~held_out]
        if len(effort.trees) > 1:
            emphasis = emphasis * random.exponential(size=len(taught))
        tree = DecisionTreeClassifier(
            max_leaf_nodes=leaves,
            min_samples_leaf=5,
            min_weight_fraction_leaf=min(
                0.2, _LEAF_WEIGHT * weights.max() * effort.folds / (effort.folds - 1)
            ),
            max_features=effort.choice if inputs.shape[1] > 3 else None,
            random_state=int(random.integers(2**31)),
        ).fit(taught, truth[~held_out], emphasis, check_input=False)
        shares = np.zeros((tree.tree_.node_count, truth.max() + 1))
        shares[:, tree.classes_] = tree.tree_.value[:, 0]
        plain = shares[tree.tree_.apply(tried), answers]
        hits += plain
        for used in np.unique(owners[tree.tree_.feature[tree.tree_.feature >= 0]]):
            span = slice(ends[used] - len(blocks[used]), ends[used])
            kept = tried[:, span].copy()
            tried[:, span] = kept[random.permutation(len(kept))]
            hits[1 + used] += shares[tree.tree_.apply(tried), answers] - plain
            tried[:, span] = kept
    return hits / len(effort.trees)
