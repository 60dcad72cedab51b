"""`oddsmith explain`: why one event gets its score."""

import codecs
import json
from pathlib import Path
from typing import BinaryIO

import click

from oddsmith.errors import UserError
from oddsmith.settings import Settings, with_settings


@click.command()
@click.argument("event", type=click.File("rb"))
@click.option(
    "--model", metavar="N|FILE", help="A model's number, or an exported file.  [default: the live one]"
)
@click.option("--top", type=click.IntRange(1, 1000), default=10, show_default=True, help="Features to name.")
@click.option("--json", "as_json", is_flag=True, help="Print the scored record, with its reasons.")
@with_settings("kafka")
def command(settings: Settings, event: BinaryIO, model: str | None, top: int, as_json: bool) -> None:
    """Score one event, and name the features that moved it most.

    EVENT is a file with one record, as it would go to the events topic; - is standard input. Effects are in
    log-odds. Nothing is learned.
    """
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    from oddsmith import exported
    from oddsmith.service.visiting import visit
    from oddsmith_core.wire import WireError

    record = event.read().removeprefix(codecs.BOM_UTF8)
    if model is None or model.isdecimal():
        number = None if model is None else int(model)
        scorer = exported.ExportedModel(visit(settings, lambda service: service.export(number)))
    else:
        try:
            scorer = exported.load(Path(model))
        except WireError as error:
            raise UserError(
                f"{model} is no exported model. {error}. Write one with `oddsmith models export`."
            ) from None
    try:
        explained = scorer.explain(record, top)
    except ValueError as error:
        raise UserError(f"{event.name} cannot be scored: {error}. Give a file with one event.") from None
    if as_json:
        click.echo(json.dumps(explained))
        return
    of_class = f" of {explained['class']}" if "class" in explained else ""
    click.echo(
        f"Probability{of_class} {explained['probability']:.4g}, at percentile {explained['percentile']:.1f} "
        f"(score {explained['score']:.2f}, model {explained['model']})\n"
    )
    table = Table(
        Column("effect", justify="right"), "field", Column("value", overflow="fold"), box=None, pad_edge=False
    )
    for reason in explained["reasons"]:
        table.add_row(
            f"{reason['effect']:+.3f}", *(Text(repr(str(reason[part]))[1:-1]) for part in ("field", "value"))
        )
    Console().print(table)
