"""`oddsmith models`: the published models, the gate's verdicts, rollback and export."""

import json
from datetime import datetime
from pathlib import Path
from typing import Any

import click

from oddsmith.settings import Settings, with_settings

_as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
_number = click.argument("number", type=click.IntRange(1), required=False)
_STRONGEST = 10


@click.group()
def command() -> None:
    """List, inspect, pin and export the models."""


@command.command("list")
@_as_json
@with_settings("kafka")
def list_(settings: Settings, as_json: bool) -> None:
    """List the models that are kept, and why each passed or was refused."""
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    from oddsmith.service.visiting import Visit, visit

    models = visit(settings, Visit.itself).catalog.summaries()
    if as_json:
        click.echo(json.dumps(models))
    elif not models:
        click.echo("No model has been trained yet. The service's status page says why.")
    else:
        table = Table(
            Column("model", justify="right"), "trained", "state", "reason", box=None, pad_edge=False
        )
        for model in models:
            table.add_row(str(model["number"]), _when(model), _state(model), Text(model["reason"]))
        Console().print(table)


@command.command()
@_number
@_as_json
@with_settings("kafka")
def show(settings: Settings, number: int | None, as_json: bool) -> None:
    """Show a model's figures and its strongest fields. With no NUMBER, the live one's."""
    from oddsmith.service.visiting import Visit, visit

    service = visit(settings, Visit.itself)
    verdict = service.verdict(number)
    model = {**service.catalog.summary(verdict), **service.catalog.strongest(verdict)}
    if as_json:
        click.echo(json.dumps(model))
        return
    click.echo(
        f"Model {model['number']} ({_state(model)}), trained {_when(model)} in {model['seconds']:.1f} s"
    )
    click.echo(f"{model['reason']}\n")
    for name, value in model["figures"].items():
        click.echo(f"{name.replace('_', ' '):<24}{f'{value:.5g}' if isinstance(value, float) else value}")
    for kind in ("fields", "crosses"):
        if model[kind]:
            click.echo(f"\nStrongest {kind}:")
        for each in model[kind][:_STRONGEST]:
            click.echo(f"{each['strength']:>10.4f}  {repr(each['name'])[1:-1]}")


@command.command()
@click.argument("number", type=click.IntRange(1))
@with_settings("kafka")
def pin(settings: Settings, number: int) -> None:
    """Make every scorer use this model until `unpin`. Training goes on."""
    from oddsmith.service.visiting import visit

    visit(settings, lambda service: service.pin(number))
    click.echo(f"Pinned model {number}. Scorers use it until `oddsmith models unpin`.")


@command.command()
@with_settings("kafka")
def unpin(settings: Settings) -> None:
    """Let scorers follow the newest model again."""
    from oddsmith.service.visiting import Visit, visit

    pinned = visit(settings, Visit.unpin).catalog.pin
    click.echo(
        f"Unpinned model {pinned.number}. Scorers use the newest." if pinned else "No model was pinned."
    )


@command.command()
@_number
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The file to write.  [default: model-NUMBER.oddsmith]",
)
@with_settings("kafka")
def export(settings: Settings, number: int | None, out: Path | None) -> None:
    """Write a model and the present counts to a file. With no NUMBER, the live one.

    `oddsmith.exported.load` and `oddsmith explain --model` then score with it, with no broker.
    """
    from oddsmith.service.visiting import visit
    from oddsmith_core import wire

    exported = visit(settings, lambda service: service.export(number))
    out, data = out or Path(f"model-{exported.model.number}.oddsmith"), wire.encode(exported)
    with click.open_file(out, "wb", atomic=True) as file:
        file.write(data)
    click.echo(f"Wrote model {exported.model.number} with its counts to {out} ({len(data) / 1e6:.1f} MB).")


def _state(model: dict[str, Any]) -> str:
    return next((state for state in ("pinned", "live", "passed") if model[state]), "refused")


def _when(model: dict[str, Any]) -> str:
    return f"{datetime.fromtimestamp(model['time']):%Y-%m-%d %H:%M:%S}"
