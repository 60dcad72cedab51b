"""Gradient boosting of trees (Friedman 2001), with Newton steps and splits found in histograms.

Two forests grow side by side, each on half of the periods of time. Each is judged on the other's half, which
says when to stop and gives every row an out-of-fold score. Their mean serves.
"""

from collections.abc import Mapping

import numpy as np

from oddsmith_core.data.feature_keys import SIZE, VALUE, magnitudes_of
from oddsmith_core.data.groups import GroupReader
from oddsmith_core.kernels.jit import inline, kernel
from oddsmith_core.kernels.lanes import read, write
from oddsmith_core.model.forest import DEPTH, NODES, SPLITS, Forest, TreeInputs
from oddsmith_core.training.cross_search import single_valued
from oddsmith_core.training.window import WindowRows

_BINS = 32
_SAMPLED_ROWS = 4000
_MOST_FIELDS = 64
_COMMON = 0.01
"""The share of the rows from which a value has a rate of its own."""
_EARLIEST, _FEWEST_EARLIEST = 0.1, 8
_RATE, _PRECISION, _LEAST_HESSIAN = 0.2, 20.0, 10.0
_COLUMN_SHARE, _FEWEST_COLUMNS = 0.4, 16
_PATIENCE = 4
_LEAST_SAVED = 10.0
"""The nats that the trees must save out of fold. It is above 0, since the same rows choose when to stop."""


def inputs_for(
    rows: WindowRows, chances: np.ndarray, weights: np.ndarray, strengths: Mapping[int, float], cycles: int
) -> TreeInputs:
    """With the strongest fields that are numbers, or that have common values.

    The rows are in time order. A value's rate is the mean of the held-out `chances` of its earliest ones.
    Later chances come from models that knew the labels before them, and would give those away.
    """
    chosen = rows.spaced(min(_SAMPLED_ROWS, rows.affordable(100 * _SAMPLED_ROWS) + 100))
    sample, weights, chances = rows.keys[chosen], weights[chosen], chances[chosen]
    candidates = single_valued(sample, strengths)[:_MOST_FIELDS]
    groups, missing, all_keys, all_rates = [], [], [np.empty(0, np.uint64)], [np.empty(0)]
    for group, column in zip(candidates, GroupReader(candidates).columns(sample), strict=True):
        if group & 3 == SIZE:
            # A field that is never missing here is taken at its median where it is.
            magnitudes = magnitudes_of(column[column != 0])
            missing.append(np.median(magnitudes) if column.all() else magnitudes.min() - 1)
            groups.append(group)
        elif group & 3 == VALUE:
            keys, codes, counts = np.unique(column, return_inverse=True, return_counts=True)
            common = (counts >= _COMMON * len(column)) & (keys != 0)
            if counts[common].sum() >= len(column) / 4:
                order = codes.argsort(kind="stable")
                ranks = order.argsort() - (counts.cumsum() - counts)[codes]
                earliest = weights * (ranks < np.maximum(_EARLIEST * counts, _FEWEST_EARLIEST)[codes])
                rates = np.bincount(codes, earliest * chances) / (np.bincount(codes, earliest) + 1e-30)
                others = ~common[codes] | common.all()
                missing.append(np.average(chances[others], weights=weights[others] + 1e-30))
                groups.append(group)
                all_keys.append(keys[common])
                all_rates.append(rates[common])
    keys, rates = np.concatenate(all_keys), np.concatenate(all_rates, dtype=np.float32)
    return TreeInputs(tuple(groups), np.array(missing, np.float32), keys, rates, cycles)


def boost(
    inputs: TreeInputs,
    matrix: np.ndarray,
    offsets: np.ndarray,
    positive: np.ndarray,
    weights: np.ndarray,
    halves: np.ndarray,
    most: int,
    random: np.random.Generator,
) -> tuple[Forest, np.ndarray]:
    """Trees that add to the `offsets`, and what they add to each row out of fold."""
    sample = np.sort(matrix[:: len(matrix) // _SAMPLED_ROWS + 1].T, axis=1)
    edges = np.ascontiguousarray(sample[:, sample.shape[1] * np.arange(1, _BINS) // _BINS])
    varying, bins = np.flatnonzero(sample[:, 0] < sample[:, -1]).astype(np.uint16), _bin(matrix, edges)
    columns, cuts = np.zeros((most, 2, SPLITS), np.uint16), np.full((most, 2, SPLITS), _BINS - 1, np.uint8)
    steps, scores = np.zeros((most, 2, NODES), np.float32), np.tile(offsets, (2, 1))
    members = [np.flatnonzero(halves == half).astype(np.uint32) for half in range(2)]
    signs = np.where(positive, np.float32(-1), np.float32(1))
    best, losses, kept = offsets, [], 0
    for count in range(most + 1):
        held_out = np.where(halves, scores[0], scores[1])
        losses.append(float(weights @ np.log1p(np.exp(np.minimum(signs * held_out, 50)))))
        if losses[-1] < losses[kept]:
            best, kept = held_out, count
        if count == most or count - kept >= _PATIENCE + kept // 8 or not len(varying):
            break
        for half, own in enumerate(members):
            chances = 1 / (1 + np.exp(-scores[half, own].clip(-30, 30)))
            derivatives = (
                np.column_stack([positive[own] - chances, chances * (1 - chances)]) * weights[own, None]
            )
            tried = np.sort(
                random.permutation(varying)[: max(int(_COLUMN_SHARE * len(varying)), _FEWEST_COLUMNS)]
            )
            tree = columns[count, half], cuts[count, half], steps[count, half]
            _grow(bins, own, derivatives, tried, *tree)
            _add(bins, *tree, scores[half])
    # Served scores lack what has since been learned of each value, which is worth up to a nat to the trees.
    if losses[0] - losses[kept] < _LEAST_SAVED + len(inputs.keys):
        best, kept = offsets, 0
    columns, cuts = columns[:kept].reshape(-1, SPLITS), cuts[:kept].reshape(-1, SPLITS)
    thresholds = np.pad(edges, ((0, 0), (0, 1)), constant_values=np.inf)[columns, cuts]
    return Forest(inputs, columns, thresholds, steps[:kept].reshape(-1, NODES) / 2), best - offsets


@kernel
def _bin(matrix: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """How many of its column's edges each number is above."""
    bins, across = np.zeros(matrix.shape, np.uint8), edges.T.copy()
    for row in range(len(matrix)):
        for edge in across:
            for column in range(len(edge)):
                bins[row, column] += np.uint8(matrix[row, column] > edge[column])
    return bins


@kernel
def _grow(
    bins: np.ndarray,
    rows: np.ndarray,
    derivatives: np.ndarray,
    tried: np.ndarray,
    columns: np.ndarray,
    cuts: np.ndarray,
    steps: np.ndarray,
) -> None:
    """One tree, level by level. Of two children only the lighter is counted: the other is the rest."""
    histograms = np.zeros((SPLITS, len(tried), _BINS, 2), np.float32)
    nodes, counted, values = np.zeros(len(rows), np.uint8), np.zeros(NODES, np.bool_), np.zeros(NODES)
    counted[0], pair = True, (np.float32(0), np.float32(0))
    for depth in range(DEPTH):
        for i, row in enumerate(rows):
            node = nodes[i]
            if depth:
                node = nodes[i] = np.uint8(2 * node + 1 + (bins[row, columns[node]] > cuts[node]))
            if counted[node]:
                own, first = read(derivatives, 2 * i, pair), node * len(tried) * _BINS
                for j, column in enumerate(tried):
                    at = 2 * (first + j * _BINS + bins[row, column])
                    write(histograms, at, read(histograms, at, pair) + own)
        for node in range(2**depth - 1, 2 ** (depth + 1) - 1):
            if not counted[node]:
                whole, other = histograms[(node - 1) // 2].ravel(), histograms[(node - 1 ^ 1) + 1].ravel()
                rest = histograms[node].ravel()
                for at in range(len(rest)):
                    rest[at] = whole[at] - other[at]
            _split(histograms[node], tried, node, columns, cuts, values, counted)
    for node in range(1, NODES):
        steps[node] = _RATE * (values[node] - values[(node - 1) // 2])


@inline
def _split(
    histogram: np.ndarray,
    tried: np.ndarray,
    node: int,
    columns: np.ndarray,
    cuts: np.ndarray,
    values: np.ndarray,
    counted: np.ndarray,
) -> None:
    """Choose a node's cut, and its children's values. Where no cut helps, all rows go to the first."""
    gradient, hessian = histogram[0, :, 0].sum(), histogram[0, :, 1].sum()
    left, right, best = 2 * node + 1, 2 * node + 2, gradient**2 / (hessian + _PRECISION)
    values[left], values[right], counted[right] = values[node], values[node], True
    for j in range(len(tried) if hessian >= 2 * _LEAST_HESSIAN else 0):
        below, weight = 0.0, 0.0
        for cut in range(_BINS - 1):
            below += histogram[j, cut, 0]
            weight += histogram[j, cut, 1]
            if histogram[j, cut, 1] > 0 and min(weight, hessian - weight) >= _LEAST_HESSIAN:
                low = below / (weight + _PRECISION)
                high = (gradient - below) / (hessian - weight + _PRECISION)
                gain = low * below + high * (gradient - below)
                if gain > best:
                    best, columns[node], cuts[node] = gain, tried[j], cut
                    values[left], values[right] = low, high
                    counted[left], counted[right] = 2 * weight < hessian, 2 * weight >= hessian


@kernel
def _add(
    bins: np.ndarray, columns: np.ndarray, cuts: np.ndarray, steps: np.ndarray, scores: np.ndarray
) -> None:
    for row in range(len(bins)):
        node, total = np.uint8(0), np.float32(0)
        for _ in range(DEPTH):
            node = np.uint8(2 * node + 1 + (bins[row, columns[node]] > cuts[node]))
            total += steps[node]
        scores[row] += total
