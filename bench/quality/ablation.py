"""What each mechanism of the learner is worth: `python -m bench.quality.ablation [FOLDER]`."""

import math
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import click
import numpy as np
import orjson

from bench.quality.scenarios import SCENARIOS, Scenario
from bench.quality.stream import Stream, files_at
from oddsmith.backtest.replaying import play, replaying
from oddsmith.files import open_rows
from oddsmith.settings import Settings
from oddsmith_core.data.metrics import entropy
from oddsmith_core.kernels.ragged import Ragged
from oddsmith_core.replay import Replay
from oddsmith_core.training.tuning import Tuning

WITHOUT = {
    name: replace(Tuning(), **{name: False}) for name, on in asdict(Tuning()).items() if on is True
} | {
    "crosses": Tuning(most_crosses=0),
    "trees": Tuning(most_trees=0),
    "pairs": Tuning(most_pairs=0),
    "changes": Tuning(most_changes=0),
    "surprise": Tuning(surprise_nats=math.inf),
    "weight_cap": Tuning(weight_cap=math.inf),
}


@click.command()
@click.argument("paths", nargs=-1, type=click.Path(exists=True, path_type=Path))
@click.option("--stream", "names", multiple=True, help="Only this stream or scenario.")
@click.option("--without", "switches", multiple=True, type=click.Choice([*WITHOUT]), help="Only this one.")
@click.option("--seed", default=0, show_default=True, help="Of the scenarios.")
def main(paths: tuple[Path, ...], names: tuple[str, ...], switches: tuple[str, ...], seed: int) -> None:
    """Print a Markdown table of the gain with every mechanism, and of its change without each.

    The rows are made-up scenarios and the streams at PATHS, which are files or folders of them. The second
    half is judged: a stream's by its labels, and a scenario's by its true probabilities.
    """
    files, switches = files_at(paths), switches or tuple(WITHOUT)
    every = [*SCENARIOS, *files]
    if unknown := set(names) - set(every):
        raise click.UsageError(f"No stream is named {min(unknown)}. There are {', '.join(every)}.")
    click.echo(f"| Stream | Gain | {' | '.join(switches)} |\n|---|{'--:|' * (1 + len(switches))}")
    for name in names or every:
        gain: Callable[[Tuning], float]
        if name in files:
            gain = partial(gain_on_stream, Stream.read(files[name]))
        else:
            gain = partial(gain_on_scenario, SCENARIOS[name](np.random.default_rng(seed)))
        whole = gain(Tuning())
        changes = " | ".join(f"{gain(WITHOUT[switch]) - whole:+z.2f}" for switch in switches)
        click.echo(f"| {name} | {whole:.2f} | {changes} |")


def gain_on_stream(stream: Stream, tuning: Tuning) -> float:
    """As in a backtest. A row that no model scored gets even odds."""
    settings = Settings(unlabelled="negative") if stream.silent else Settings()
    with open_rows(stream.path, settings, labelled=True) as source, replaying(source, settings) as replay:
        replay.trainer.tuning = tuning
        probabilities = np.concatenate([play(replay, rows).scored.probabilities for rows in source])
    return stream.judge(np.nan_to_num(probabilities[stream.half :], nan=1 / stream.classes)).gain or 0.0


def gain_on_scenario(scenario: Scenario, tuning: Tuning) -> float:
    settings, times = Settings(**scenario.settings), scenario.times
    replay = Replay(settings.schema(), settings.config())
    replay.trainer.tuning = tuning
    rows = zip(*(column.tolist() for column in scenario.columns.values()), strict=True)
    events = Ragged.from_bytes([orjson.dumps(dict(zip(scenario.columns, row, strict=True))) for row in rows])
    played = replay.play(
        events, times, scenario.labels, times + scenario.delays, np.zeros(len(times), np.bool_)
    )
    ours, truth = (each[len(times) // 2 :] for each in (played.scored.probabilities, scenario.truth))
    ours = np.nan_to_num(ours, nan=0.5)
    loss = -np.mean(truth * np.log(ours) + (1 - truth) * np.log1p(-ours))
    return 100 * (1 - loss / entropy(np.array([truth.sum(), (1 - truth).sum()])))


if __name__ == "__main__":
    main()
