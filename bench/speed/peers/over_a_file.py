"""Vowpal Wabbit over a CSV file. Prints the second half's log loss, with each label known 60 rows later."""

import math
import sys
from collections import deque
from functools import cache
from pathlib import Path

from bench.speed.peers.wabbit import COUNTS, TEMPLATE, WABBITS

_DELAY = 60


@cache
def size(count: str) -> int | None:
    return int(count).bit_length() if count else None


def main(path: str, interface: str) -> None:
    wabbit, waiting, chances = WABBITS[interface](), deque[tuple[str, int]](), []
    with Path(path).open() as rows:
        next(rows)
        for row in rows:
            *values, last = row.split(",")
            values[:COUNTS] = map(size, values[:COUNTS])
            line, label = TEMPLATE % tuple(values), int(last)
            if len(waiting) > _DELAY:
                wabbit.learn(*waiting.popleft())
            probability = wabbit.predict(line)
            chances.append(probability if label else 1 - probability)
            waiting.append((line, label))
    judged = chances[len(chances) // 2 :]
    print(-sum(map(math.log, judged)) / len(judged))


main(*sys.argv[1:])
