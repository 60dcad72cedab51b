"""From a table to its network, in four steps.

1. Copies and leaks are set aside, each linked only to what it repeats. Left in, they would hide the rest.
2. Trees predict each field from all the others, and scrambling proposes the pairs that might matter.
3. Pairs that other fields explain are dropped.
4. A forest predicts each field from its remaining partners. The drops that chance cannot explain are edges.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from statistics import NormalDist

import numpy as np

from oddsmith_core.network.advice import Advice, on_duplicates, on_leak, on_redundant, on_useless
from oddsmith_core.network.counting import RELATED, Associations
from oddsmith_core.network.duplicates import SAME, duplicates_in
from oddsmith_core.network.leaks import leaks_in
from oddsmith_core.network.pruning import unexplained
from oddsmith_core.network.scramble import Effort, Trial, try_sources
from oddsmith_core.network.table import MISSING, Column, Kind, Table

FEWEST_ROWS = 50

_FALSE_EDGE = 0.002
"""The chance that a network has any edge from noise, if drops were normal. With few rows it is higher."""
_HINT = 2.0
"""Standard errors of a drop that is worth a closer look."""
_PLAINLY_RELATED = 8.0
"""A sureness by counting that noise does not reach. With it, a hint is enough for an edge to the label."""
_MOST_SOURCES = 40
"""In a wider table, trees for a field see only those most related to it. The label's see all."""

# For a field and for the label, which is what users came for.
_PROPOSING = Effort(2, (48,), choice=1.0, rows=2500), Effort(3, (48,) * 4, choice=0.7, rows=5000)
_MEASURING = (
    Effort(3, (48, 48), choice=0.7, rows=5000),
    Effort(5, (8, 16, 16, 48) * 4, choice=0.4, rows=10_000),
)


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

    associations = Associations(table)
    hints: dict[tuple[Column, Column], float] = {}
    for done, target in enumerate(active):
        progress(0.7 * done / len(active))
        others = [column for column in active if column is not target]
        related = {other: associations.between(other, target).sureness for other in others}
        if target is table.label:
            # Beside a strong field, the first trees may never get round to a faint one.
            hints |= {(other, target): _HINT for other in others if related[other] > RELATED}
        elif len(others) > _MOST_SOURCES:
            others = sorted(others, key=lambda other: -related[other])[:_MOST_SOURCES]
        drops = attempt(target, others, _PROPOSING).drops
        hints |= {(source, target): drop.sureness for source, drop in drops.items() if drop.sureness > _HINT}
    partners = unexplained(hints, associations, table.label)

    trials = []
    for done, target in enumerate(columns):
        progress(0.7 + 0.3 * done / len(columns))
        sources = [anchors[target]] if target in anchors else partners.get(target, [])
        trials.append((target, attempt(target, sources, _MEASURING)))
    nodes = tuple(_node(target, trial, table) for target, trial in trials)
    trials += [(anchor, attempt(anchor, [aside], _MEASURING)) for aside, anchor in anchors.items()]

    edges = _edges(trials, associations, len(varied))
    groups: dict[Column, list[Column]] = {}
    for copy, (original, _) in copies.items():
        groups.setdefault(original, [original]).append(copy)
    advice = (
        *(on_leak(field, share) for field, share in leaks.items()),
        *map(on_duplicates, groups.values()),
        *_idle(table, edges, associations, leaks, groups.values()),
    )
    return Network(nodes, edges, advice, table.rows, len(table.weights), table.omitted)


def _node(column: Column, trial: Trial, table: Table) -> Node:
    missing = float(np.mean(column.codes[table.typical] == MISSING))
    return Node(column.name, column.kind, column.values, missing, trial.accuracy, trial.chance)


def _edges(
    trials: Iterable[tuple[Column, Trial]], associations: Associations, columns: int
) -> tuple[Edge, ...]:
    # Every pair had its chance to be proposed by luck, so all of them share the allowance.
    sure = -NormalDist().inv_cdf(_FALSE_EDGE / max(2, columns * (columns - 1)))

    def needed(source: Column, target: Column) -> float:
        plain = target.kind == "label" and associations.between(source, target).sureness > _PLAINLY_RELATED
        return _HINT if plain else sure

    edges = (
        Edge(source.name, target.name, drop.size, drop.error)
        for target, trial in trials
        for source, drop in trial.drops.items()
        if drop.sureness > needed(source, target)
    )
    return tuple(sorted(edges, key=lambda edge: -edge.importance))


def _idle(
    table: Table,
    edges: Sequence[Edge],
    associations: Associations,
    leaks: Iterable[Column],
    duplicates: Iterable[list[Column]],
) -> list[Advice]:
    """On fields with no edge to the label, or, where nothing predicts a label, with none at all."""
    label = table.label if table.label and any(edge.target == table.label.name for edge in edges) else None
    pairs = ({edge.source, edge.target} for edge in edges)
    linked = {name for pair in pairs if label is None or label.name in pair for name in pair}
    advised = {*leaks, *chain.from_iterable(duplicates)}
    idle = [field for field in table.fields if field.name not in linked and field not in advised]
    related = [field for field in idle if label and associations.between(field, label).sureness > RELATED]
    useless = on_useless(
        [field for field in idle if field not in related], len(table.labelled) if label else 0
    )
    return [*useless, on_redundant(related)] if related else useless
