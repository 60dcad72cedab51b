"""`oddsmith counts`: what the sketch holds for one value."""

import json
import time
from dataclasses import replace

import click

from oddsmith.errors import UserError
from oddsmith.setting_types import duration_text
from oddsmith.settings import Settings, with_settings
from oddsmith_core.data.config import Schema


@click.command()
@click.argument("feature", metavar="FIELD=VALUE")
@click.option("--word", is_flag=True, help="VALUE is one word of a text, and not the field's whole value.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with the longest half-life at the top.")
@with_settings("kafka")
def command(settings: Settings, feature: str, word: bool, as_json: bool) -> None:
    """Show how often a value was seen, and with which labels.

    Counts fade with age, so there is a row for each half-life. The sketch may overcount a rare value.
    """
    field, _, value = feature.partition("=")
    if not field or not value:
        raise UserError(f"{feature!r} is not FIELD=VALUE. Give both, as in site=news.example.")

    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    from oddsmith.service.inspection import ServiceInspector, inspect_service

    async def look_up(service: ServiceInspector) -> dict:
        key = _key(service.definition.schema, field, value, word)
        return (await service.replica()).counts.lookup(key, time.time())

    found = inspect_service(settings, look_up)
    if as_json:
        click.echo(json.dumps({"field": field, "value": value, **found}))
        return
    table = Table("half-life", box=None, pad_edge=False)
    for name in ("seen", *(f"label {name}" for name in found["classes"])):
        table.add_column(Text(name), justify="right")
    for seconds, counts in found["half_lives"].items():
        figures = counts["seen"], *counts["classes"].values()
        table.add_row(duration_text(float(seconds)), *(f"{figure:,.1f}" for figure in figures))
    Console().print(table)


def _key(schema: Schema, field: str, value: str, word: bool) -> int:
    """By reading an event that holds the value, so that it is spelled as in the stream."""
    from oddsmith_core.data.feature_keys import VALUE, VALUE_BITS
    from oddsmith_core.features.derived.fields import has_only_sizes
    from oddsmith_core.features.reader import Reader

    if has_only_sizes(field):
        raise UserError(f"{field!r} is a number whose exact values are not counted. Look up its source.")
    if field.startswith("mail."):
        event, word = {"mail": f"From: {value}\nTo: {value}\nSubject: {value} .\n\n{value} ."}, True
    else:
        event = {field: f"{value} ." if word else value}
    described = Reader(replace(schema, format="json")).describe(json.dumps(event).encode())
    own = {key: text for key, (name, text) in described.items() if name == field}
    if not own:
        raise UserError(
            f"{field!r} cannot be looked up: it is an id, a label, a time or ignored, "
            "or a part of mail other than mail.from, mail.to, mail.subject and mail.body."
        )
    for key, text in own.items():
        if text.casefold() == value.casefold() if word else key >> VALUE_BITS & 3 == VALUE:
            return key
    raise UserError(f"{value!r} is not counted as one piece of {field!r}. Give one word or two, with --word.")
