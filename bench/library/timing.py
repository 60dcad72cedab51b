"""CPU times of contenders that take turns, so that a busy moment falls on all of them alike."""

import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from threadpoolctl import threadpool_limits


@dataclass(frozen=True)
class Ratio:
    """A peer's time over ours, in each round."""

    rounds: list[float]

    @classmethod
    def of(cls, peer: list[float], ours: list[float]) -> "Ratio":
        return cls([theirs / own for theirs, own in zip(peer, ours, strict=True)])

    @property
    def median(self) -> float:
        return statistics.median(self.rounds)

    def __str__(self) -> str:
        return f"{self.median:.2f}x ({min(self.rounds):.2f} to {max(self.rounds):.2f})"


def alternate(contenders: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, list[float]]:
    """Each contender's seconds in each round, on one thread."""
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    with threadpool_limits(1):
        for _ in range(rounds):
            for name, run in contenders.items():
                start = time.process_time()
                run()
                seconds[name].append(time.process_time() - start)
    return seconds


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_head(*cells: str) -> None:
    print()
    print_row(*cells)
    print("|---" * len(cells) + "|")
