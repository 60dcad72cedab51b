"""The way of each arrow around the boxes, and a place for its figure. Points are complex numbers.

An arrow takes the shortest path through a visibility graph of boxes' corners. Only the boxes that were in its
way so far enter that graph, which keeps it small.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.sparse.csgraph import dijkstra

_CLEARANCE = 4
_TURN_DISTANCES = (9, 14, 11.5)
"""How far from a corner an arrow turns. Arrows use these in rotation, so that few lie on top of each
other."""
_ROUNDING = 12
_CORNERS = np.array([1 + 1j, 1 - 1j, -1 + 1j, -1 - 1j])
_TAG = 34 + 14j
_TAG_SPOTS = np.array(sorted(np.linspace(0.1, 0.9, 21), key=lambda share: abs(share - 0.5)))


@dataclass(frozen=True)
class Route:
    start: complex
    turns: list[tuple[complex, complex, complex]]
    """Each is a quadratic Bézier curve, and straight lines join them."""
    end: complex
    head: tuple[complex, complex, complex]
    tag: complex
    """Where its figure stands."""
    crowded: bool
    """Its figure would cover something, and shows only while one of its ends is chosen."""


class Router:
    def __init__(self, centres: np.ndarray, sizes: np.ndarray) -> None:
        self._centres, self._sizes = centres, sizes
        self._ends = np.zeros((0, 2), np.int64)
        self._tags, self._shown = np.zeros(0, complex), np.zeros(0, np.bool_)

    def route(self, source: int, target: int, head: float) -> Route:
        """Between two boxes. `head` is the length of the arrowhead."""
        points = self._path(source, target)
        for end, following, box in ((0, 1, source), (-1, -2, target)):
            _, leaves = self._crossings(points[end], points[following], np.array([box]))
            points[end] += leaves[0] * (points[following] - points[end])
        tip, heading = points[-1], _towards(points[-2], points[-1], head)
        points[-1] = neck = tip - heading
        turns = [
            (turn + _towards(turn, before, _ROUNDING), turn, turn + _towards(turn, after, _ROUNDING))
            for before, turn, after in zip(points, points[1:], points[2:], strict=False)
        ]
        wings = neck + 0.45j * heading, neck - 0.45j * heading
        return Route(points[0], turns, neck, (tip, *wings), *self._tag(points, source, target))

    def _path(self, source: int, target: int) -> np.ndarray:
        others = np.delete(np.arange(len(self._centres)), [source, target])
        points = ends = self._centres[[source, target]]
        obstacles, distance = others[:0], _TURN_DISTANCES[len(self._tags) % len(_TURN_DISTANCES)]
        while len(
            hit := np.setdiff1d(others[self._blocked(points[:-1], points[1:], others).any(0)], obstacles)
        ):
            obstacles = np.append(obstacles, hit)
            reach = self._sizes[obstacles, None] / 2 + complex(distance, distance)
            corners = (
                self._centres[obstacles, None] + reach.real * _CORNERS.real + 1j * reach.imag * _CORNERS.imag
            )
            stops = np.append(ends, corners)
            free = ~self._blocked(stops[:, None], stops, obstacles).any(axis=2)
            _, following = dijkstra(
                np.abs(stops[:, None] - stops) * free, indices=1, return_predecessors=True
            )
            way = [0]
            while way[-1] != 1:
                way.append(following[way[-1]])
            points = stops[way]
        return points

    def _blocked(self, starts: np.ndarray, ends: np.ndarray, boxes: np.ndarray) -> np.ndarray:
        enters, leaves = self._crossings(starts, ends, boxes)
        return np.maximum(enters, 0) < np.minimum(leaves, 1)

    def _crossings(
        self, starts: np.ndarray, ends: np.ndarray, boxes: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The shares of each segment at which its line enters and leaves each box, which is the last axis."""
        offsets, spans = (
            self._centres[boxes] - starts[..., None],
            (ends - starts)[..., None] + 1e-9 * (1 + 1j),
        )
        reach = self._sizes[boxes] / 2 + complex(_CLEARANCE, _CLEARANCE)
        middles = offsets.real / spans.real, offsets.imag / spans.imag
        halves = reach.real / np.abs(spans.real), reach.imag / np.abs(spans.imag)
        return np.maximum(*np.subtract(middles, halves)), np.minimum(*np.add(middles, halves))

    def _tag(self, points: np.ndarray, source: int, target: int) -> tuple[complex, bool]:
        """The figures of one box's arrows show together, so above all it keeps clear of those."""
        lengths = np.cumsum([0, *(abs(b - a) for a, b in pairwise(points))])
        spots = np.interp(_TAG_SPOTS * lengths[-1], lengths, points)
        on_tags = _within(spots, self._tags, 2 * _TAG)
        on_siblings = on_tags[:, np.isin(self._ends, [source, target]).any(axis=1)].any(axis=1)
        on_boxes = _within(spots, self._centres, self._sizes + _TAG).any(axis=1)
        costs = 4 * on_siblings + 2 * on_boxes + on_tags[:, self._shown].any(axis=1)
        spot, crowded = spots[costs.argmin()], bool(costs.min())
        self._ends = np.vstack([self._ends, [source, target]])
        self._tags, self._shown = np.append(self._tags, spot), np.append(self._shown, not crowded)
        return spot, crowded


def _towards(start: complex, end: complex, length: float) -> complex:
    """A step of that length, or of half the way if that is less."""
    return (end - start) * min(0.5, length / (abs(end - start) + 1e-9))


def _within(points: np.ndarray, centres: np.ndarray, sizes: complex | np.ndarray) -> np.ndarray:
    """Whether each point is in each rectangle, which is the last axis."""
    offsets = points[..., None] - centres
    return (np.abs(offsets.real) < sizes.real / 2) & (np.abs(offsets.imag) < sizes.imag / 2)
