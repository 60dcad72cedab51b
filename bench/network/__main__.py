"""`oddsmith network` beside scikit-learn's forest, on known networks: `python -m bench.network`."""

import json
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import click

from bench.network.networks import Known, generated, published

_COLUMNS = (
    "Network",
    "Fields",
    "True edges",
    "Found, ours",
    "Found, peer",
    "CPU s, ours",
    "CPU s, peer",
    "Ratio",
)


@click.command()
@click.argument("folder", required=False, type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--random", "count", default=6, show_default=True, help="How many networks to generate.")
@click.option("--seed", default=0, show_default=True, help="That of the first generated network.")
@click.option("--repeats", default=5, show_default=True, help="The peer's n_repeats. 5 is its default.")
def main(folder: Path | None, count: int, seed: int, repeats: int) -> None:
    """Print a Markdown table. FOLDER holds pairs of NAME.csv.gz and NAME.edges.csv.

    Each contender is a whole command on one thread, from a CSV file to JSON. "Found" counts the true edges
    among as many top pairs as there are true edges.
    """
    names = (
        sorted(path.name.removesuffix(".edges.csv") for path in folder.glob("*.edges.csv")) if folder else []
    )
    networks = [published(folder, name) for name in names if folder]
    networks += [generated(each) for each in range(seed, seed + count)]
    click.echo(f"| {' | '.join(_COLUMNS)} |\n|---|{'--:|' * (len(_COLUMNS) - 1)}")
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "rows.csv")
        for known in networks:
            known.save(path)
            ours = "oddsmith", "network", str(path), "--json"
            if known is networks[0]:
                _run(known, *ours)  # Kernels are compiled once, on first use.
            found, seconds = _run(known, *ours)
            peer_found, peer_seconds = _run(known, "bench.network.peer", str(path), str(repeats))
            click.echo(
                f"| {known.name} | {len(known.fields)} | {len(known.pairs)} | {found} | {peer_found} "
                f"| {seconds:.1f} | {peer_seconds:.1f} | {seconds / peer_seconds:.2f} |"
            )


def _run(known: Known, *command: str) -> tuple[int, float]:
    """The true edges that a module found, and its CPU seconds."""
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    output = subprocess.check_output([sys.executable, "-m", *command], env=environment)
    seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    edges = json.loads(output)["edges"]
    return known.found({(edge["source"], edge["target"]): edge["importance"] for edge in edges}), seconds


if __name__ == "__main__":
    main()
