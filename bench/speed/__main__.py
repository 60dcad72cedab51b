"""Speed beside the peers: `python -m bench.speed all FOLDER`, or one measure by its name."""

from pathlib import Path

import click

from bench.library import fit, sketch
from bench.library.data import folder_argument
from bench.speed import bounds, commands, joiner, latency, loop, mail, retrain, scaling, score

_MEASURES = {
    "loop": loop.loop,
    "frameworks": loop.frameworks,
    "backtest": commands.backtest,
    "pipeline": commands.against_pipeline,
    "retrain": retrain.retrain,
    "mail": mail.mail,
    "fit": fit.main,
    "sketch": sketch.main,
    "latency": latency.latency,
    "score": score.main,
    "idle": latency.idle,
    "start": commands.start,
    "shapes": scaling.shapes,
    "workers": scaling.workers,
}


@click.group(
    commands={**_MEASURES, "recovery": bounds.recovery, "soak": bounds.soak, "joiner": joiner.joiner},
    context_settings={"show_default": True},
)
def main() -> None:
    """Print Markdown tables of CPU time. A ratio is the median of the rounds, with the least and the most."""


@main.command("all")
@folder_argument
@click.pass_context
def every(context: click.Context, folder: Path) -> None:
    """Every measure but recovery, soak and joiner, in about 40 minutes. FOLDER holds the real streams."""
    for name, command in _MEASURES.items():
        click.echo(f"\n## {name}")
        real = any(parameter.name == "folder" for parameter in command.params)
        context.invoke(command, **({"folder": folder} if real else {}))


if __name__ == "__main__":
    main()
