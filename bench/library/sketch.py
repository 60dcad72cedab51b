"""`CountSketch` beside Apache DataSketches' count-min: `python -m bench.library.sketch FOLDER`."""

import statistics
from collections import Counter, deque
from collections.abc import Callable
from pathlib import Path

import click
import numpy as np
from datasketches import count_min_sketch

from bench.library import data
from bench.library.timing import Ratio, alternate, print_head, print_row
from oddsmith_core import CountSketch
from oddsmith_core.library.count_sketch import RULES

CASES = (("newsgroups", 1 << 20), ("newsgroups", 1 << 18), ("criteo", 1 << 18), ("installs", 1 << 18))
_KEYS_A_ROUND = 50_000
_PEER_DEPTHS = (2, 3, 4, 5)


def peer(keys: list[str], asked: list[str], size: int, depth: int) -> np.ndarray:
    sketch = count_min_sketch(depth, size // (8 * depth))
    deque(map(sketch.update, keys), maxlen=0)
    return np.fromiter(map(sketch.get_estimate, asked), np.float64, len(asked))


def ours(keys: list[str], asked: list[str], size: int, update: str = "minimum") -> np.ndarray:
    sketch = CountSketch(size, update)
    sketch.add(keys)
    return sketch.estimate(asked)


def speed(keys: list[str], size: int, rounds: int = 5) -> tuple[Ratio, float]:
    """To make a sketch of three rows, add every key and estimate it: the ratio, and our seconds a key."""
    ours(keys[:9], keys[:9], size)
    repeats = range(max(_KEYS_A_ROUND // len(keys), 1))
    contenders: dict[str, Callable[[], object]] = {
        "peer": lambda: [peer(keys, keys, size, 3) for _ in repeats],
        "ours": lambda: [ours(keys, keys, size) for _ in repeats],
    }
    seconds = alternate(contenders, rounds)
    return Ratio.of(seconds["peer"], seconds["ours"]), statistics.median(seconds["ours"]) / len(keys) / len(
        repeats
    )


def errors(keys: list[str], size: int) -> dict[str, np.ndarray]:
    """Each distinct key's estimate less its count, under each rule and for the peer at its best depth."""
    counts = Counter(keys)
    asked, truth = list(counts), np.array(list(counts.values()))
    found = {rule: ours(keys, asked, size, rule) - truth for rule in RULES}
    return found | {
        "peer": min((peer(keys, asked, size, depth) - truth for depth in _PEER_DEPTHS), key=np.sum)
    }


@click.command(help=__doc__)
@data.folder_argument
def main(folder: Path) -> None:
    keys = {name: data.keys(folder, name) for name in dict(CASES)}
    print_head("Keys", "Memory", "Distinct", *RULES, "DataSketches", "`minimum` over DataSketches")
    for name, size in CASES:
        found = errors(keys[name], size)
        cells = [f"{np.abs(gaps).mean():.3g}" for gaps in found.values()]
        share = found["minimum"].sum() / found["peer"].sum()
        print_row(name, f"{size >> 10} KB", f"{len(found['peer']):,}", *cells, f"{share:.2f}")
    print_head("Keys", "Memory", "In a list", "ns to add and estimate a key", "Times as fast as DataSketches")
    for name, size in CASES:
        for count in (100, 1000, 10_000, 1_000_000):
            some = keys[name][:count]
            ratio, seconds = speed(some, size)
            print_row(name, f"{size >> 10} KB", f"{len(some):,}", f"{seconds * 1e9:.0f}", ratio)


if __name__ == "__main__":
    main()
