"""Rows drawn from Bayesian networks whose edges are known: published ones, and random ones like them."""

import csv
import gzip
from dataclasses import dataclass
from pathlib import Path

import numpy as np


@dataclass(frozen=True)
class Known:
    name: str
    fields: list[str]
    rows: np.ndarray
    """The number of each field's state."""
    pairs: set[frozenset[str]]

    def save(self, path: Path) -> None:
        with path.open("w", newline="") as file:
            csv.writer(file).writerows([self.fields, *np.char.add("s", self.rows.astype(str))])

    def found(self, importances: dict[tuple[str, str], float]) -> int:
        """True edges among as many top pairs as there are true edges. A pair sums both its directions."""
        sums: dict[frozenset[str], float] = {}
        for edge, importance in importances.items():
            sums[frozenset(edge)] = sums.get(frozenset(edge), 0.0) + importance
        return len(self.pairs.intersection(sorted(sums, key=lambda pair: -sums[pair])[: len(self.pairs)]))


def published(folder: Path, name: str) -> Known:
    with gzip.open(folder / f"{name}.csv.gz", "rt") as file:
        fields, *rows = csv.reader(file)
    with (folder / f"{name}.edges.csv").open() as file:
        _, *edges = csv.reader(file)
    states = [np.unique(column, return_inverse=True)[1] for column in np.array(rows).T]
    return Known(name, fields, np.array(states).T, set(map(frozenset, edges)))


def generated(seed: int, nodes: int | None = None, rows: int = 10_000) -> Known:
    """Each node has 2 to 5 states and up to 3 parents. The seed also picks how sharp the tables are."""
    random = np.random.default_rng(seed)
    nodes = nodes or int(random.integers(15, 41))
    concentration = random.choice([0.2, 0.5, 1.0])
    states = random.choice([2, 3, 4, 5], nodes, p=[0.4, 0.3, 0.2, 0.1])
    fields = [f"n{place}" for place in random.permutation(nodes)]
    drawn = np.zeros((rows, nodes), np.int64)
    pairs = set()
    for node in range(nodes):
        parents = random.permutation(node)[: random.choice(4, p=[0.15, 0.4, 0.35, 0.1])]
        case = np.zeros(rows, np.int64)
        for parent in parents:
            case = case * states[parent] + drawn[:, parent]
            pairs.add(frozenset((fields[parent], fields[node])))
        table = random.dirichlet(np.full(states[node], concentration), int(states[parents].prod()))
        drawn[:, node] = (random.random((rows, 1)) > table.cumsum(axis=1)[case, :-1]).sum(axis=1)
    # Shuffled, so that the order of the columns says nothing of the edges.
    order = random.permutation(nodes)
    return Known(f"random-{seed}", [fields[node] for node in order], drawn[:, order], pairs)
