"""From a table to its network, in four steps.

1. Copies and leaks are set aside, each linked only to what it repeats. Left in, they would hide the rest.
2. Trees predict each field from all the others, and scrambling proposes the pairs that might matter.
3. Pairs that other fields explain are dropped.
4. A forest predicts each field from its remaining partners. The drops that chance cannot explain are edges.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from oddsmith_core.importance.ablation import Importance, Ranking
from oddsmith_core.importance.advice import Advice, on_duplicates, on_leak, on_redundant, on_useless
from oddsmith_core.importance.chi_squared import RELATED, Associations
from oddsmith_core.importance.duplicates import SAME, duplicates_in
from oddsmith_core.importance.leaks import leaks_in
from oddsmith_core.importance.permutation import ForestShape, Trial, try_sources
from oddsmith_core.importance.pruning import unexplained
from oddsmith_core.importance.table import MISSING, Column, ColumnKind, Table

FEWEST_ROWS = 50

_FALSE_EDGE = 0.002
"""The chance that a network has any edge from noise, if drops followed Student's t."""
_HINT = 2.0
"""Standard errors of a drop that is worth a closer look."""
_PLAINLY_RELATED = 8.0
"""A z-score of the chi-squared test that noise does not reach. With it, `_HINT` is enough for the label."""
_WIDE, _MOST_SOURCES = 40, 12
"""In a wider table, trees for a field see only the few most related to it. The label's see `_WIDE`."""
_MOST_CELLS = 1_000_000
"""Rows times columns, past which trees for a field see fewer rows. The label's see all."""

# Each pair is for a field and for the label, which matters most and so gets more trees.
_PROPOSING = (
    ForestShape(2, (48,), max_features=1.0, rows=2500),
    ForestShape(3, (48,) * 4, max_features=0.7, rows=5000),
)
_MEASURING = (
    ForestShape(3, (48, 48), max_features=0.7, rows=5000),
    ForestShape(5, (8, 16, 16, 48) * 4, max_features=0.4, rows=10_000),
)


@dataclass(frozen=True)
class Node:
    name: str
    kind: ColumnKind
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
    strongest: tuple[Importance, ...] = ()
    """The fields that help the model."""


def learn(
    table: Table, ranking: Ranking | None = None, progress: Callable[[float], None] = lambda share: None
) -> Network:
    """The same table always gives the same network. `progress` hears what share of the work is done.

    `ranking` is that of a model of these rows. It learned from more of them than trees do, so a field that
    helps it is never said to add nothing.
    """
    columns = table.columns
    if len(table.typical) < FEWEST_ROWS:
        return Network((), (), (), table.rows, len(table.weights), table.omitted)
    random = np.random.default_rng(0)

    def attempt(target: Column, sources: Sequence[Column], shapes: tuple[ForestShape, ForestShape]) -> Trial:
        if target is table.label:
            return try_sources(target, sources, table.labelled, shapes[1], random)
        return try_sources(target, sources, table.typical[: _MOST_CELLS // len(columns)], shapes[0], random)

    leaks = leaks_in(table)
    varied = [column for column in columns if not column.constant]
    associations = Associations(table)
    copies = duplicates_in([each for each in varied if each is not table.label], table.typical, associations)
    anchors = {copy: original for copy, (original, likeness) in copies.items() if likeness >= SAME}
    if table.label is not None:
        anchors |= dict.fromkeys(leaks, table.label)
    active = [column for column in varied if column not in anchors]

    strongest = tuple(ranking.fields if ranking else ())
    helpful = {each.name for each in strongest}
    hints: dict[tuple[Column, Column], float] = {}
    for done, target in enumerate(active):
        progress(0.7 * done / len(active))
        others = [column for column in active if column is not target]
        related = {other: associations.between(other, target).z_score for other in others}
        if target is table.label:
            # Beside a strong field, the first trees may never get round to a faint one.
            hints |= {(other, target): _HINT for other in others if related[other] > RELATED}
            if ranking and len(others) > _WIDE:
                # The model has weighed every field, also those that a chi-squared test cannot judge.
                others = sorted(others, key=lambda other: (other.name not in helpful, -related[other]))[
                    :_WIDE
                ]
        elif len(others) > _WIDE:
            others = sorted(others, key=lambda other: -related[other])[:_MOST_SOURCES]
            others = [other for other in others if related[other] > RELATED]
        drops = attempt(target, others, _PROPOSING).drops
        hints |= {(source, target): drop.z_score for source, drop in drops.items() if drop.z_score > _HINT}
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
    spared = helpful | {field.name for field in chain(leaks, *groups.values())}
    advice = (
        *(on_leak(field, share) for field, share in leaks.items()),
        *map(on_duplicates, groups.values()),
        *_idle(table, edges, associations, spared),
    )
    return Network(nodes, edges, advice, table.rows, len(table.weights), table.omitted, strongest)


def _node(column: Column, trial: Trial, table: Table) -> Node:
    missing = float(np.mean(column.codes[table.typical] == MISSING))
    return Node(column.name, column.kind, column.values, missing, trial.accuracy, trial.chance)


def _edges(
    trials: Iterable[tuple[Column, Trial]], associations: Associations, columns: int
) -> tuple[Edge, ...]:
    from scipy.special import stdtrit

    # Every pair had its chance to be proposed by luck, so all of them share the allowance.
    allowance = _FALSE_EDGE / max(2, columns * (columns - 1))

    def needed(source: Column, target: Column, trial: Trial) -> float:
        plain = target.kind == "label" and associations.between(source, target).z_score > _PLAINLY_RELATED
        return _HINT if plain else -stdtrit(trial.effective_rows, allowance)

    edges = (
        Edge(source.name, target.name, drop.size, drop.error)
        for target, trial in trials
        for source, drop in trial.drops.items()
        if drop.z_score > needed(source, target, trial)
    )
    return tuple(sorted(edges, key=lambda edge: -edge.importance))


def _idle(table: Table, edges: Sequence[Edge], associations: Associations, spared: set[str]) -> list[Advice]:
    """On fields with no edge to the label, or, where nothing predicts a label, with none at all."""
    label = table.label if table.label and any(edge.target == table.label.name for edge in edges) else None
    pairs = ({edge.source, edge.target} for edge in edges)
    linked = {name for pair in pairs if label is None or label.name in pair for name in pair}
    idle = [field for field in table.fields if field.name not in linked | spared]
    if label is None:
        return on_useless(idle, 0)
    related = [field for field in table.fields if associations.between(field, label).z_score > RELATED]
    # One that is related to the label, but to no stronger field, is only faint. It gets no advice.
    covered = [
        field
        for field in idle
        if field in related and any(_covers(other, field, label, associations) for other in related)
    ]
    useless = on_useless([field for field in idle if field not in related], len(table.labelled))
    return [*useless, on_redundant(covered)] if covered else useless


def _covers(other: Column, field: Column, label: Column, associations: Associations) -> bool:
    """Whether `other` says more of the label than `field` does, and enough of `field` to account for it."""
    own, others = (associations.between(each, label).z_score for each in (field, other))
    return others > own and associations.between(field, other).z_score > max(own, _PLAINLY_RELATED)
