"""Where each field stands in the picture.

Fields stand in the cells of a grid laid like bricks, so two names can never overlap. A spring layout gives
the rough shape. Then fields move or swap while that shortens the links and uncrosses them.
"""

import math
from collections.abc import Sequence

import networkx as nx
import numpy as np
from scipy.optimize import linear_sum_assignment

_CELLS_A_FIELD = 2.0
_ASPECT = 1.45
_SWEEPS = 4
_CELLS_TRIED = 14
_CROSSING = 0.8
"""What a crossing costs, in links of the shortest length."""


def place(count: int, links: Sequence[tuple[int, int]], cell: tuple[float, float]) -> np.ndarray:
    """The centre of each field, from (0, 0). Those with no link stand in rows at the bottom."""
    graph = nx.Graph(links)
    linked, alone = sorted(graph), [field for field in range(count) if field not in graph]
    width, height = cell
    columns = max(2, round(math.sqrt(_CELLS_A_FIELD * count * _ASPECT * height / width)))
    centres = np.zeros((count, 2))
    if linked:
        rows, across = np.divmod(
            np.arange(math.ceil(_CELLS_A_FIELD * len(linked) / columns) * columns), columns
        )
        cells = np.stack([(across + rows % 2 / 2) * width, rows * height], axis=1)
        cost = np.square(_sprung(graph, linked)[:, None] * cells.max(axis=0) - cells).sum(axis=2)
        taken = _untangled(
            linear_sum_assignment(cost)[1], np.searchsorted(linked, links), cells / math.sqrt(width * height)
        )
        centres[linked] = cells[taken] - cells[taken].min(axis=0)
    rows, across = np.divmod(np.arange(len(alone)), columns)
    top = centres[:, 1].max() + height if linked else 0
    centres[alone] = np.stack([across * width, top + rows * height * 0.6], axis=1)
    return centres


def _sprung(graph: nx.Graph, fields: list[int]) -> np.ndarray:
    """Places in the unit square, with the long side of the shape across."""
    hops = nx.floyd_warshall_numpy(graph, fields)
    hops[np.isinf(hops)] = hops[np.isfinite(hops)].max() * 0.7 + 1
    distances = {a: dict(zip(fields, row, strict=True)) for a, row in zip(fields, hops, strict=True)}
    found = nx.kamada_kawai_layout(graph, distances)
    places = np.array([found[field] for field in fields])
    places = places @ np.linalg.svd(places - places.mean(axis=0), full_matrices=False)[2].T
    return (places - places.min(axis=0)) / np.maximum(np.ptp(places, axis=0), 1e-6)


def _untangled(taken: np.ndarray, links: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """`taken` is each field's cell."""
    points = cells @ [1, 1j]

    def cost(places: np.ndarray, moved: np.ndarray) -> float:
        a, b = points[places[links]].T
        start, span = a[moved, None], (b - a)[moved, None]
        parts_them = ((a - start) * span.conj()).imag * ((b - start) * span.conj()).imag < -1e-9
        parted = ((start - a) * (b - a).conj()).imag * ((start + span - a) * (b - a).conj()).imag < -1e-9
        return float((np.abs(span) ** 1.3).sum() + _CROSSING * np.count_nonzero(parts_them & parted))

    for _ in range(_SWEEPS):
        for field in range(len(taken)):
            middle = points[taken[links[(links == field).any(axis=1)]]].mean()
            for cell in np.argsort(np.abs(points - middle), kind="stable")[:_CELLS_TRIED]:
                swapped = np.where(taken == cell, taken[field], taken)
                swapped[field] = cell
                moved = (swapped != taken)[links].any(axis=1)
                if cost(swapped, moved) < cost(taken, moved):
                    taken = swapped
    return taken
