"""`oddsmith explain`: why one event gets its score."""

import base64
import codecs
import json
import re
from typing import TYPE_CHECKING, Any, BinaryIO

import click

from oddsmith.errors import UserError
from oddsmith.mail import reasons
from oddsmith.settings import Settings, with_settings

if TYPE_CHECKING:
    from oddsmith.exported import ExportedModel

_MAIL = re.compile(rb"\s*(?:From |[A-Za-z][\w-]*[ \t]*:)")


@click.command()
@click.argument("event", type=click.File("rb"))
@click.option(
    "--model", metavar="N|FILE", help="A model's number, or an exported file.  [default: the live one]"
)
@click.option("--top", type=click.IntRange(1, 1000), default=10, show_default=True, help="Reasons to give.")
@click.option("--json", "as_json", is_flag=True, help="Print the scored record, with its reasons.")
@with_settings("kafka")
def command(settings: Settings, event: BinaryIO, model: str | None, top: int, as_json: bool) -> None:
    """Score one event, and name the features that moved it most.

    EVENT is a file with one record, as it would go to the events topic, or with one message; - is standard
    input. Effects are in log-odds, and those of mail are summed for each field. Nothing is learned.
    """
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    from oddsmith.exported import ExportedModel
    from oddsmith.service.inspection import export_of

    record = event.read().removeprefix(codecs.BOM_UTF8)
    scorer = ExportedModel(export_of(settings, model))
    try:
        explained = _explained(scorer, record, top)
    except ValueError as error:
        raise UserError(f"{event.name} cannot be scored: {error}. Give a file with one event.") from None
    if as_json:
        click.echo(json.dumps(explained))
        return
    in_words = any("reason" in each for each in explained["reasons"])
    of_class = f" of {_sides(scorer, explained)[1]}" if in_words or "class" in explained else ""
    click.echo(
        f"Probability{of_class} {explained['probability']:.4g}, at percentile {explained['percentile']:.1f} "
        f"(score {explained['score']:.2f}, model {explained['model']})\n"
    )
    columns = ["reason"] if in_words else ["field", "value"]
    table = Table(
        Column("effect", justify="right"),
        *(Column(name, overflow="fold") for name in columns),
        box=None,
        pad_edge=False,
    )
    for reason in explained["reasons"]:
        cells = [repr(str(reason[part]))[1:-1] for part in ("field", "value")]
        cells = [reason.get("reason") or " is ".join(cells)] if in_words else cells
        table.add_row(f"{reason['effect']:+.3f}", *map(Text, cells))
    Console().print(table)


def _explained(scorer: "ExportedModel", record: bytes, top: int) -> dict[str, Any]:
    try:
        explained = scorer.explain(record, reasons.EVERY_FEATURE)
    except ValueError:
        if not _MAIL.match(record):
            raise
        explained = scorer.explain({"mail_base64": base64.b64encode(record).decode()}, reasons.EVERY_FEATURE)
    return explained | {"reasons": reasons.by_field(explained["reasons"], top, *_sides(scorer, explained))}


def _sides(scorer: "ExportedModel", explained: dict[str, Any]) -> tuple[str, str]:
    """What a negative and a positive effect speak for, in a message."""
    if "class" in explained:
        return "other classes", explained["class"]
    negative, positive = scorer.classes
    return ("ham", "spam") if (negative, positive) == ("0", "1") else (negative, positive)
