"""`oddsmith models`: the published models, the gate's verdicts, rollback and export."""

import json
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

import click

from oddsmith.errors import UserError
from oddsmith.inputs import Inputs, with_inputs
from oddsmith.settings import Settings, with_settings
from oddsmith.text import printable, share_text, slice_text
from oddsmith.writing import write_whole

_as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
_number = click.argument("number", type=click.IntRange(1), required=False)
_STRONGEST = 10


@click.group()
def command() -> None:
    """List, inspect, compare, pin and export the models."""


@command.command("list")
@_as_json
@with_settings("kafka")
def list_(settings: Settings, as_json: bool) -> None:
    """List the models that are kept, and why each passed or was refused."""
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    from oddsmith.service.inspection import ServiceInspector, inspect_service

    catalog = inspect_service(settings, ServiceInspector.itself).catalog
    models = catalog.summaries()
    for each in catalog.unfinished_forgettings:
        click.echo(f"The trainer has yet to forget the labels {each.description}.", err=as_json)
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
    from oddsmith.service.inspection import ServiceInspector, inspect_service

    service = inspect_service(settings, ServiceInspector.itself)
    verdict = service.verdict(number)
    model = {**service.catalog.summary(verdict), **service.catalog.ranking(verdict).as_json()}
    if as_json:
        click.echo(json.dumps(model))
        return
    click.echo(
        f"Model {model['number']} ({_state(model)}), trained {_when(model)} in {model['seconds']:.1f} s"
    )
    click.echo(f"{model['reason']}\n")
    for name, value in model["figures"].items():
        click.echo(f"{name.replace('_', ' '):<24}{_figure(value)}")
    for kind in ("fields", "crosses"):
        if model[kind]:
            click.echo(f"\nStrongest {kind}:")
        for each in model[kind][:_STRONGEST]:
            click.echo(f"{each['strength']:>10.4f}  {repr(each['name'])[1:-1]}")


@command.command()
@click.argument("first", metavar="A")
@click.argument("second", metavar="B")
@with_inputs
@_as_json
@with_settings("kafka", "schema_registry")
def diff(settings: Settings, first: str, second: str, inputs: Inputs, as_json: bool) -> None:
    """Say why scores moved from model A to model B.

    Each is a model's number, or an exported file. Both score the newest events of FILE, or else of the
    service's events topic. It names the change in level, and the fields and values whose effect changed most.
    """
    from oddsmith import model_diff
    from oddsmith.exported import ExportedModel
    from oddsmith.service.inspection import export_of, inspect_service
    from oddsmith_core.features.reader import Reader

    if not inputs and not settings.brokers:
        raise UserError(
            "A model holds only hashes, which events give names to. Give a FILE of events, or --brokers."
        )
    before, after = export_of(settings, first), export_of(settings, second)
    if first.isdecimal() and second.isdecimal():
        # The counts of a running service move between two reads.
        before = replace(after, model=before.model)
    if inputs:
        with inputs.read(settings, verbatim=True) as source:
            records, schema = model_diff.newest_in_file(source), replace(after.schema, format="json")
    else:
        records = inspect_service(
            settings, lambda service: model_diff.newest_in_topic(settings, service.definition.events_topic)
        )
        schema = after.schema
    found = model_diff.diff(ExportedModel(before), ExportedModel(after), records, Reader(schema))
    if as_json:
        click.echo(json.dumps(found))
    else:
        _print_diff(found)


@command.command()
@click.argument("number", type=click.IntRange(1))
@with_settings("kafka")
def pin(settings: Settings, number: int) -> None:
    """Make every scorer use this model until `unpin`. Training goes on."""
    from oddsmith.service.inspection import inspect_service

    inspect_service(settings, lambda service: service.pin(number))
    click.echo(f"Pinned model {number}. Scorers use it until `oddsmith models unpin`.")


@command.command()
@with_settings("kafka")
def unpin(settings: Settings) -> None:
    """Let scorers follow the newest model again."""
    from oddsmith.service.inspection import ServiceInspector, inspect_service

    pinned = inspect_service(settings, ServiceInspector.unpin).catalog.pin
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
    from oddsmith.service.inspection import inspect_service
    from oddsmith_core import wire

    exported = inspect_service(settings, lambda service: service.export(number))
    out, data = out or Path(f"model-{exported.model.number}.oddsmith"), wire.encode(exported)
    write_whole(out, [data])
    click.echo(f"Wrote model {exported.model.number} with its counts to {out} ({len(data) / 1e6:.1f} MB).")


def _print_diff(found: dict[str, Any]) -> None:
    (first, second), levels = found["models"], found["level"]
    click.echo(f"From model {first} to model {second}, on {found['events']:,} events.\n")
    for each in sorted(levels, key=lambda each: -abs(each["after"] - each["before"]))[:_STRONGEST]:
        of_class = f" of {printable(each['class'])}" if len(levels) > 1 else ""
        rates = f"from {share_text(each['before'])} to {share_text(each['after'])}"
        click.echo(
            f"Level{of_class}: the mean probability went {rates} ({each['after'] / each['before'] - 1:+.1%})."
        )
    if not found["fields"]:
        click.echo("No field's effect changed.")
        return
    click.echo("\nFields, by the typical change of their effect in log-odds:")
    for each in found["fields"][:_STRONGEST]:
        click.echo(f"{each['change']:>8.2f}  {printable(each['field'])}")
    click.echo("\nValues, with their change and their share of the events:")
    for each in found["values"][:_STRONGEST]:
        of_class = f", for {printable(each['class'])}" if len(levels) > 1 else ""
        click.echo(f"{each['change']:>+8.2f}  {share_text(each['share']):>7}  {slice_text(each)}{of_class}")


def _figure(value: Any) -> str:
    if isinstance(value, dict):
        parts = ((printable(name), _figure(each), isinstance(each, dict)) for name, each in value.items())
        return ", ".join(f"{name} ({text})" if nested else f"{name} {text}" for name, text, nested in parts)
    return f"{value:.5g}" if isinstance(value, float) else str(value)


def _state(model: dict[str, Any]) -> str:
    return next((state for state in ("pinned", "live", "passed") if model[state]), "refused")


def _when(model: dict[str, Any]) -> str:
    return f"{datetime.fromtimestamp(model['time']):%Y-%m-%d %H:%M:%S}"
