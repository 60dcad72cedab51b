"""Whole commands, from the start of Python to its end."""

import statistics
import sys
import tempfile
import time
from pathlib import Path

import click
import numpy as np
import orjson
from threadpoolctl import threadpool_limits

from bench.library.data import folder_argument
from bench.library.timing import Ratio, print_head, print_row
from bench.quality import ours, pipeline
from bench.quality.stream import Stream, files_at
from bench.speed.stage import run
from bench.speed.traffic import write_csv
from tests.processes import ODDSMITH

_PEERS = {"Vowpal Wabbit": "documented", "Vowpal Wabbit, private bindings": "private"}


@click.command()
@click.option("--rows", default=1_000_000)
@click.option("--rounds", default=3)
@click.option("--bursty", is_flag=True, help="Traffic on which the second stage serves.")
def backtest(rows: int, rounds: int, bursty: bool) -> None:
    """`oddsmith backtest` beside Vowpal Wabbit, driven from Python over the same file."""
    seconds: dict[str, list[float]] = {name: [] for name in ("oddsmith", *_PEERS)}
    losses = {}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "clicks.csv")
        write_csv(path, min(rows, 150_000))
        run([*ODDSMITH, "backtest", path])  # Compiles the kernels.
        truth = -np.log(write_csv(path, rows, bursty)[rows // 2 :]).mean()
        for _ in range(rounds):
            output, spent = run([*ODDSMITH, "backtest", path, "--json"])
            figures = orjson.loads(output)
            seconds["oddsmith"].append(spent)
            losses["oddsmith"] = figures["log_loss"]
            for name, interface in _PEERS.items():
                output, spent = run([sys.executable, "-m", "bench.speed.peers.over_a_file", path, interface])
                seconds[name].append(spent)
                losses[name] = float(output)
    click.echo(f"\n{rows:,} rows, and {figures['models']} models. The truth's log loss is {truth:.4f}.")
    print_head("Contender", "CPU seconds", "Over ours", "Log loss, second half")
    for name, own in seconds.items():
        ratio = Ratio.of(own, seconds["oddsmith"])
        print_row(name, f"{statistics.median(own):.1f}", ratio, f"{losses[name]:.4f}")


@click.command()
@folder_argument
@click.option("--stream", "name", default="flights", help="By its file's name up to the dot.")
@click.option("--rounds", default=3)
def against_pipeline(folder: Path, name: str, rounds: int) -> None:
    """`oddsmith backtest` beside the pipeline of trees over linear models, on one of FOLDER's tables.

    Our time is the whole command's. The pipeline's begins once Python has started and the rows are read.
    """
    stream = Stream.read(files_at([folder])[name])
    with tempfile.TemporaryDirectory() as home:
        write_csv(path := Path(home, "clicks.csv"), 2000)
        pipeline.pipeline(Stream.read(path))  # Compiles its kernels, as the next line does ours.
    scores = {"oddsmith": ours.backtest(stream)}
    seconds: dict[str, list[float]] = {"oddsmith": [], "Pipeline": []}
    for _ in range(rounds):
        seconds["oddsmith"].append(run([*ODDSMITH, "backtest", stream.path, "--json"])[1])
        with threadpool_limits(1):
            started = time.process_time()
            scores["Pipeline"] = pipeline.pipeline(stream)
            seconds["Pipeline"].append(time.process_time() - started)
    click.echo(f"\n{len(stream.events):,} rows of {name}.")
    print_head("Contender", "CPU seconds", "Over ours", "Gain, second half")
    for contender, own in seconds.items():
        ratio, gain = Ratio.of(own, seconds["oddsmith"]), stream.judge(scores[contender]).gain
        print_row(contender, f"{statistics.median(own):.1f}", ratio, f"{gain:.2f}")


@click.command()
@click.option("--rounds", default=5)
def start(rounds: int) -> None:
    """How long the shortest commands take, once kernels are cached."""
    print_head("Command", "Seconds", "Least and most", "CPU seconds")
    with tempfile.TemporaryDirectory() as folder:
        write_csv(path := Path(folder, "clicks.csv"), 1000)
        for name, arguments in {"`--help`": ["--help"], "`backtest`, 1,000 rows": ["backtest", path]}.items():
            _, *rest = [_timed([*ODDSMITH, *arguments]) for _ in range(1 + rounds)]
            wall, spent = np.array(rest).T
            spread = f"{wall.min():.2f} to {wall.max():.2f}"
            print_row(name, f"{np.median(wall):.2f}", spread, f"{np.median(spent):.2f}")


def _timed(command: list[object]) -> tuple[float, float]:
    started = time.perf_counter()
    _, spent = run(command)
    return time.perf_counter() - started, spent
