"""One record as the scanner lays it out: its cells, and the objects and lists that hold them.

Both are rows of int64. No row holds its dotted name: that follows from its own name and its parents'.
"""

from typing import NamedTuple

import numpy as np

from oddsmith_core.features import limits
from oddsmith_core.features.cells import CELL_COLUMNS
from oddsmith_core.kernels.bytes import copy, helper
from oddsmith_core.kernels.jit import bare_kernel

U = np.uint64

PARENT, NAME_START, NAME_END, POSITION = range(CELL_COLUMNS, NODE_COLUMNS := CELL_COLUMNS + 4)
"""After a cell's own columns: its container's row, the span of its name, and its place among its siblings.

A container has the same columns. Its `CUT` is its closing bracket, and its span is that of the rows of
the cells in it, at any depth.
"""
SIZE, KEY_CELL, KEY_RANK = range(NODE_COLUMNS, CONTAINER_COLUMNS := NODE_COLUMNS + 3)
"""More columns of a container: how many members it has, and two that `derived.arrays` works in."""
NONE = -1
"""In place of the parent of the record itself, and of the name of a list's item."""

CELLS, CONTAINERS, SPARE = range(3)
OBJECT, LIST, _DOT = b"}]."


class Tree(NamedTuple):
    text: np.ndarray
    cells: np.ndarray
    containers: np.ndarray
    used: np.ndarray
    """How many `CELLS` and `CONTAINERS` there are, and where the `SPARE` end of `text` begins."""


@helper
def put_origin(nodes: np.ndarray, row: int, parent: int, start: int, end: int, position: int) -> None:
    nodes[U(row), PARENT], nodes[U(row), POSITION] = parent, position
    nodes[U(row), NAME_START], nodes[U(row), NAME_END] = start, end


@helper
def write_name(tree: Tree, cell: int, path: np.ndarray, longest: int) -> int:
    """Write a cell's dotted name to `path`. Returns its length, or -1 if that is past `longest`."""
    # The name is met last piece first, so it is written backwards into the second half of `path`.
    end = at = len(path) // 2 + longest + 1
    nodes, row = tree.cells, cell
    while row != NONE:
        if nodes[row, NAME_START] != NONE:
            if end - at + nodes[row, NAME_END] - nodes[row, NAME_START] > longest:
                return -1
            for i in range(nodes[row, NAME_END] - 1, nodes[row, NAME_START] - 1, -1):
                at -= 1
                path[at] = tree.text[i]
            at -= 1
            path[at] = _DOT
        nodes, row = tree.containers, nodes[row, PARENT]
    return copy(path, at + 1, end, path, 0)


def name_of(tree: Tree, cell: int) -> str:
    """The dotted name of a cell that is not derived."""
    path = np.empty(4 * limits.NAME_BYTES, np.uint8)
    return str(path.data[: _write_whole_name(*tree, cell, path)], "utf-8")


@bare_kernel
def _write_whole_name(
    text: np.ndarray, cells: np.ndarray, containers: np.ndarray, used: np.ndarray, cell: int, path: np.ndarray
) -> int:
    return write_name(Tree(text, cells, containers, used), cell, path, limits.NAME_BYTES)
