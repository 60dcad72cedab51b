"""A network as boxes and arrows, ready for a template. Points are complex numbers, in pixels."""

from dataclasses import dataclass

import networkx as nx
import numpy as np
from rich.cells import cell_len, set_cell_size

from oddsmith.network.placing import place
from oddsmith.text import printable
from oddsmith_core.network import Edge, Network, Node

_LONGEST_NAME = 20
_BOX_HEIGHT, _ROW_HEIGHT, _GAP, _MARGIN = 26, 74, 34, 24
_TAG = 34 + 14j
_NARROWEST = 640
_LINKS_A_FIELD = 1.35
_MOST_OF_LABEL = 10
_BENDS = np.array([0, 18, -18, 40, -40, 70, -70, 110, -110])
_ALONG = np.linspace(0, 1, 161)


@dataclass(frozen=True)
class Box:
    node: Node
    text: str
    centre: complex
    size: complex
    advice: tuple[str, ...]
    """The kinds that name it."""


@dataclass(frozen=True)
class Arrow:
    """Two fields' edges. It points as the first does."""

    edges: list[Edge]
    source: int
    target: int
    curve: tuple[complex, complex, complex]
    """A quadratic Bézier curve."""
    head: tuple[complex, complex, complex]
    width: float
    tag: complex
    """Where its figure stands."""
    crowded: bool
    """Its figure would cover something, and shows only on demand."""


@dataclass(frozen=True)
class Picture:
    boxes: list[Box]
    arrows: list[Arrow]
    """The `main` ones first."""
    main: int
    """How many arrows can be read at once."""
    size: complex


def draw(network: Network) -> Picture:
    nodes = network.nodes
    places = {node.name: index for index, node in enumerate(nodes)}
    links, main = _links(network)
    ends = [(places[first.source], places[first.target]) for first, *_ in links]
    texts = [_shortened(printable(node.name)) for node in nodes]
    sizes = np.array([complex(max(44, _width(text) + 14), _BOX_HEIGHT) for text in texts])
    widest = sizes.real.max(initial=70)
    centres = place(len(nodes), ends[:main], (widest + _GAP, _ROW_HEIGHT)) @ np.array([1, 1j])
    size = complex(centres.real.max(initial=0) + widest, centres.imag.max(initial=0) + _BOX_HEIGHT)
    size += 2 * complex(_MARGIN, _MARGIN)
    spare = max(0, _NARROWEST - size.real)
    centres += complex(_MARGIN + (widest + spare) / 2, _MARGIN + _BOX_HEIGHT / 2)
    boxes = [
        Box(node, text, centre, each, tuple(a.kind for a in network.advice if node.name in a.fields))
        for node, text, centre, each in zip(nodes, texts, centres, sizes, strict=True)
    ]
    router = _Router(centres, sizes, size + spare)
    strongest = max((edge.importance for edge in network.edges), default=1)
    arrows = [
        router.arrow(edges, *pair, width=0.8 + 3.4 * np.sqrt(edges[0].importance / strongest))
        for edges, pair in zip(links, ends, strict=True)
    ]
    return Picture(boxes, arrows, main, size + spare)


def _links(network: Network) -> tuple[list[list[Edge]], int]:
    """The edges of each pair, and how many pairs are the main ones.

    Those are the strongest that hold the fields together, the label's strongest, and then others while there
    is room. A pair's first edge is the one into the label, or else the stronger.
    """
    label = next((node.name for node in network.nodes if node.kind == "label"), None)
    pairs: dict[frozenset[str], list[Edge]] = {}
    for edge in sorted(network.edges, key=lambda edge: edge.target != label):
        pairs.setdefault(frozenset((edge.source, edge.target)), []).append(edge)
    links = sorted(pairs.values(), key=lambda edges: -edges[0].importance)
    of_label = [first for first, *_ in links if first.target == label][:_MOST_OF_LABEL]
    joined, needed = nx.utils.UnionFind(), set()
    for first, *_ in links:
        if joined[first.source] != joined[first.target] or first in of_label:
            joined.union(first.source, first.target)
            needed.add(first)
    links.sort(key=lambda edges: (edges[0] not in needed, edges[0] not in of_label))
    return links, min(len(links), max(len(needed), round(_LINKS_A_FIELD * len(network.nodes))))


def _width(text: str) -> float:
    """An estimate that holds for the wider of the common sans-serif fonts."""
    return sum(12.5 if c in "MWmw@%…" else 9.2 if c.isupper() else 7.4 * cell_len(c) for c in text)


def _shortened(name: str) -> str:
    """Dotted names differ at their ends, so the middle goes."""
    if cell_len(name) <= _LONGEST_NAME:
        return name
    half = _LONGEST_NAME // 2
    return f"{set_cell_size(name, half - 1)}…{set_cell_size(name[::-1], half)[::-1]}"


class _Router:
    """Bends each arrow around the boxes, and finds its figure a place that earlier ones have left free."""

    def __init__(self, centres: np.ndarray, sizes: np.ndarray, size: complex) -> None:
        self._centres, self._sizes, self._size = centres, sizes, size
        self._tags: list[complex] = []

    def arrow(self, edges: list[Edge], source: int, target: int, width: float) -> Arrow:
        start, end = self._centres[[source, target]]
        handles = (start + end) / 2 + _BENDS * 1j * (end - start) / abs(end - start)
        curves = _at(start, handles[:, None], end, _ALONG)
        inside = _within(curves, self._centres, self._sizes + (8 + 8j))
        blocked = np.delete(inside, [source, target], axis=2).any(axis=2)
        astray = ~_within(curves, np.array([self._size / 2]), self._size)[..., 0]
        best = np.argmin((blocked | astray).sum(axis=1))
        free = curves[best, ~inside[best][:, [source, target]].any(axis=1)]

        tip = free[-1]
        heading = (tip - free[-min(6, len(free))]) or end - start
        heading *= (5 + 1.6 * width) / abs(heading)
        neck = tip - heading
        handle = 2 * free[len(free) // 2] - (free[0] + tip) / 2
        head = tip, neck + 0.45j * heading, neck - 0.45j * heading
        tag, crowded = self._tag(_at(free[0], handle, neck, np.array([0.5, 0.38, 0.62, 0.26, 0.74])))
        return Arrow(edges, source, target, (free[0], handle, neck), head, width, tag, crowded)

    def _tag(self, spots: np.ndarray) -> tuple[complex, bool]:
        covering = _within(spots, self._centres, self._sizes + _TAG).any(axis=1)
        covering |= _within(spots, np.array(self._tags), 2 * _TAG).any(axis=1)
        spot = spots[np.argmin(covering)]
        if not covering.all():
            self._tags.append(spot)
        return spot, bool(covering.all())


def _at(start: complex, handle: complex | np.ndarray, end: complex, shares: np.ndarray) -> np.ndarray:
    return (1 - shares) ** 2 * start + 2 * shares * (1 - shares) * handle + shares**2 * end


def _within(points: np.ndarray, centres: np.ndarray, sizes: complex | np.ndarray) -> np.ndarray:
    """Whether each point is in each rectangle, which is the last axis."""
    offsets = points[..., None] - centres
    return (np.abs(offsets.real) < sizes.real / 2) & (np.abs(offsets.imag) < sizes.imag / 2)
