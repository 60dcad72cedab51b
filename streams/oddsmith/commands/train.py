"""`oddsmith train`: a model from history, with all that a service needs to go on from it."""

import json
from pathlib import Path

import click

from oddsmith.errors import UserError
from oddsmith.inputs import Inputs, progress_bar, with_inputs
from oddsmith.settings import Settings, with_settings
from oddsmith.text import printable
from oddsmith.writing import write_whole


@click.command()
@with_inputs
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    required=True,
    metavar="MODEL",
    help="The file to write.",
)
@click.option(
    "--labels-until",
    metavar="TIME",
    help="When the labels were collected. An event whose wait ends later may yet get one.  "
    "[default: the last time in the file]",
)
@click.option("--json", "as_json", is_flag=True, help="Print the figures as JSON.")
@with_settings(
    *("id_field", "time_field", "label_field", "label_time_field", "weight_field", "ignore", "classes"),
    *("default_label", "learning", "output", "files"),
)
def command(settings: Settings, inputs: Inputs, out: Path, labels_until: str | None, as_json: bool) -> None:
    """Learn from files on their own clock, with no broker.

    It reads what `oddsmith backtest` does. `oddsmith run --seed MODEL` starts a service from the result, and
    `oddsmith.exported.load` scores with it.
    """
    from oddsmith.backtest.history import History
    from oddsmith.backtest.replaying import replaying
    from oddsmith_core import wire

    if out.exists() and any(path.exists() and out.samefile(path) for path in inputs.paths):
        raise UserError(f"--out {out} would write over the input. Name another file.")
    if not out.parent.is_dir():
        raise UserError(f"--out {out} is in a folder that does not exist. Check the path.")
    with inputs.read(settings, labelled=True, packed=True) as source, replaying(source, settings) as replay:
        history = History(source, settings, replay, labels_until)
        with progress_bar("Learning", len(source)) as show:
            history.play(lambda rows: show(rows, f"{rows:,} rows, {len(replay.verdicts):,} retrains"))
            export = history.export()
    size = write_whole(out, wire.pieces(export))

    figures = export.figures
    examples = history.examples
    if as_json:
        counts = {"rows": len(source), "examples": examples, "unfinished": history.unfinished, "bytes": size}
        click.echo(json.dumps(counts | {name: figures[name] for name in ("features", "gain", "log_loss")}))
    else:
        click.echo(
            f"Learned from {examples:,} examples in the {len(source):,} rows of {printable(source.name)}. "
            f"The model has {figures['features']:,} features, and a held-out gain of {figures['gain']:.1f}%."
        )
        if history.unfinished:
            click.echo(f"The wait of {history.unfinished:,} had not ended. They count by their age.")
        click.echo(f"Wrote {out} ({size / 1e6:.1f} MB). Start a service from it with --seed.")
    if history.unknown_delays:
        click.echo(
            "Warning: The labels have no times, so the service will have to learn how long they take, and "
            "the model does not read the live counts. Give --label-time-field, or their usual --label-delay.",
            err=True,
        )
    if history.too_short:
        click.echo(
            "Warning: Even the oldest events were still getting labels when the history ended, so the share "
            "that is yet to come is a guess, and all probabilities may be far too low or too high. "
            "Give a history as long as --wait, or labels that were collected later, or shorten --wait.",
            err=True,
        )
    if history.rejected:
        click.echo(f"Warning: {history.rejected:,} rows are unreadable. {printable(history.why)}", err=True)
