"""A network as boxes and arrows, ready for a template. Points are complex numbers, in pixels."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import networkx as nx
import numpy as np
from rich.cells import cell_len, set_cell_size

from oddsmith.network.placing import place
from oddsmith.network.routing import Route, Router
from oddsmith.text import printable
from oddsmith_core.importance import Edge, Network, Node

_LONGEST_NAME = 20
_BOX_HEIGHT, _ROW_HEIGHT, _GAP, _MARGIN = 26, 74, 34, 12
_NARROWEST = 290
"""The legend's width, which fits a phone."""
_LINKS_A_FIELD = 1.35
_MOST_OF_LABEL = 10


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
    width: float
    route: Route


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
    texts = _short_names([printable(node.name) for node in nodes])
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
    router, arrows = Router(centres, sizes), []
    strongest = max((edge.importance for edge in network.edges), default=1)
    for edges, pair in zip(links, ends, strict=True):
        width = 0.8 + 3.4 * np.sqrt(edges[0].importance / strongest)
        arrows.append(Arrow(edges, *pair, width, router.route(*pair, head=5 + 1.6 * width)))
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


def _short_names(names: Sequence[str]) -> list[str]:
    """Long names lose their middles. Where that makes some alike, each shows where it differs instead."""
    texts = [*map(_shortened, names)]
    for text, count in Counter(texts).items():
        alike = [i for i, each in enumerate(texts) if each == text] if count > 1 else []
        for i in alike:
            shared = max(_shared_start(names[i], names[other]) for other in alike if other != i)
            texts[i] = _shortened(f"…{names[i][max(0, shared - 3) :]}")
    return [
        f"{text} ({texts[:i].count(text) + 1})" if texts.count(text) > 1 else text
        for i, text in enumerate(texts)
    ]


def _shared_start(a: str, b: str) -> int:
    return next((i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))


def _shortened(name: str) -> str:
    if cell_len(name) <= _LONGEST_NAME:
        return name
    half = _LONGEST_NAME // 2
    return f"{set_cell_size(name, half - 1)}…{set_cell_size(name[::-1], half)[::-1]}"
