"""From a table to its network, in four steps.

1. Copies and leaks are set aside, each linked only to what it repeats. Left in, they would hide the rest.
2. Trees predict each field from all the others, and scrambling proposes the pairs that might matter.
3. Pairs that other fields explain are dropped.
4. A forest predicts each field from its remaining partners. The drops that chance cannot explain are edges.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from oddsmith_core.network.advice import Advice, on_duplicates, on_leak, on_useless
from oddsmith_core.network.duplicates import SAME, duplicates_in
from oddsmith_core.network.leaks import leaks_in
from oddsmith_core.network.pruning import unexplained
from oddsmith_core.network.scramble import Effort, Trial, try_sources
from oddsmith_core.network.table import MISSING, Column, Kind, Table

FEWEST_ROWS = 50

_FALSE_EDGE = 0.01
"""The chance that a network has any edge from noise."""
_HINT = 2.0
"""Standard errors of a drop that is worth a closer look."""

# For a field and for the label, which is what users came for.
_PROPOSING = Effort(folds=2, trees=1, rows=2500), Effort(folds=3, trees=4, rows=5000)
_MEASURING = Effort(folds=3, trees=2, rows=5000), Effort(folds=5, trees=5, rows=10_000)


@dataclass(frozen=True)
class Node:
    name: str
    kind: Kind
    values: int
    """How many different values the sample has."""
    missing: float
    """The share of rows with none."""
    accuracy: float
    """On held-out rows, with every value counting alike."""
    chance: float
    """The accuracy with nothing to go on."""


@dataclass(frozen=True)
class Edge:
    """`source` helps to predict `target`."""

    source: str
    target: str
    importance: float
    """The drop in the target's accuracy when the source is scrambled."""
    uncertainty: float
    """The drop's standard error."""


@dataclass(frozen=True)
class Network:
    nodes: tuple[Node, ...]
    edges: tuple[Edge, ...]
    """The strongest first."""
    advice: tuple[Advice, ...]
    rows: int
    sampled_rows: int
    omitted_fields: int


def learn(table: Table, progress: Callable[[float], None] = lambda share: None) -> Network:
    """The same table always gives the same network. `progress` hears what share of the work is done."""
    columns = table.columns
    if len(table.typical) < FEWEST_ROWS:
        return Network((), (), (), table.rows, len(table.weights), table.omitted)
    random = np.random.default_rng(0)

    def attempt(target: Column, sources: Sequence[Column], efforts: tuple[Effort, Effort]) -> Trial:
        return try_sources(target, sources, table.rows_for(target), efforts[target is table.label], random)

    leaks = leaks_in(table)
    varied = [column for column in columns if not column.constant]
    copies = duplicates_in([field for field in varied if field is not table.label], table.typical)
    anchors = {copy: original for copy, (original, likeness) in copies.items() if likeness >= SAME}
    if table.label is not None:
        anchors |= dict.fromkeys(leaks, table.label)
    active = [column for column in varied if column not in anchors]

    hints: dict[tuple[Column, Column], float] = {}
    for done, target in enumerate(active):
        progress(0.7 * done / len(active))
        drops = attempt(target, [c for c in active if c is not target], _PROPOSING).drops
        hints |= {(source, target): drop.sureness for source, drop in drops.items() if drop.sureness > _HINT}
    partners = unexplained(hints, table)

    trials = []
    for done, target in enumerate(columns):
        progress(0.7 + 0.3 * done / len(columns))
        sources = [anchors[target]] if target in anchors else partners.get(target, [])
        trials.append((target, attempt(target, sources, _MEASURING)))
    nodes = tuple(_node(target, trial, table) for target, trial in trials)
    trials += [(anchor, attempt(anchor, [aside], _MEASURING)) for aside, anchor in anchors.items()]

    edges = _edges(trials, len(varied))
    groups: dict[Column, list[Column]] = {}
    for copy, (original, _) in copies.items():
        groups.setdefault(original, [original]).append(copy)
    advice = (
        *(on_leak(field, share) for field, share in leaks.items()),
        *map(on_duplicates, groups.values()),
        *_useless(table, trials, edges, {*leaks, *copies}),
    )
    return Network(nodes, edges, advice, table.rows, len(table.weights), table.omitted)


def _node(column: Column, trial: Trial, table: Table) -> Node:
    missing = float(np.mean(column.codes[table.typical] == MISSING))
    return Node(column.name, column.kind, column.values, missing, trial.accuracy, trial.chance)


def _edges(trials: Iterable[tuple[Column, Trial]], columns: int) -> tuple[Edge, ...]:
    # Every pair had its chance to be proposed by luck, so all of them share the allowance.
    needed = -NormalDist().inv_cdf(_FALSE_EDGE / max(2, columns * (columns - 1)))
    edges = (
        Edge(source.name, target.name, drop.size, drop.error)
        for target, trial in trials
        for source, drop in trial.drops.items()
        if drop.sureness > needed
    )
    return tuple(sorted(edges, key=lambda edge: -edge.importance))


def _useless(
    table: Table, trials: Sequence[tuple[Column, Trial]], edges: Sequence[Edge], advised: set[Column]
) -> list[Advice]:
    """Fields with no hint of help for the label, or, where nothing predicts a label, with no edge."""
    labelled = any(edge.target == table.label.name for edge in edges) if table.label else False
    if labelled:
        drops = (each for target, trial in trials if target is table.label for each in trial.drops.items())
        useful = {source.name for source, drop in drops if drop.sureness > _HINT}
    else:
        useful = {name for edge in edges for name in (edge.source, edge.target)}
    idle = [field for field in table.fields if field.name not in useful and field not in advised]
    return on_useless(idle, len(table.labelled) if labelled else 0)
