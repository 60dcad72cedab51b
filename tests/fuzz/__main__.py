import os
import random
import time
from itertools import count
from pathlib import Path

import click

# numba reads these once. Its cache does not tell checked kernels from others, so they have their own.
os.environ["NUMBA_BOUNDSCHECK"] = "1"
os.environ["NUMBA_CACHE_DIR"] = str(Path(__file__).parent / "__pycache__" / "kernels")

from tests.fuzz.targets import TARGETS, assert_bounds_are_checked


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(TARGETS)))
@click.option("--seconds", default=480.0, show_default=True, help="Of CPU, shared among the targets.")
@click.option("--rounds", type=int, help="Run each target so many times instead.")
@click.option("--seed", default=0, show_default=True)
@click.option("--start", default=0, help="The first round, to repeat a failure.")
def main(names, seconds, rounds, seed, start):
    """Fuzz the named targets, or all. Each round's input follows from the seed and the round's number."""
    assert_bounds_are_checked()
    names = names or list(TARGETS)
    for name in names:
        deadline = None
        for done in count(1):
            turn = start + done - 1
            try:
                TARGETS[name](random.Random(f"{name} {seed} {turn}"))
            except BaseException:
                click.echo(f"To repeat: python -m tests.fuzz {name} --seed {seed} --start {turn} --rounds 1")
                raise
            # The first round compiles.
            deadline = deadline or time.process_time() + seconds / len(names)
            if done == rounds if rounds else time.process_time() > deadline:
                break
        click.echo(f"{name}: {done:,} rounds")


if __name__ == "__main__":
    main()
