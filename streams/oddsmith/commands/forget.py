"""`oddsmith forget`: take labels back, whatever the wait."""

import json
import math
import sys
import time
import uuid
from typing import TYPE_CHECKING

import click

from oddsmith.errors import UserError
from oddsmith.setting_types import epoch_seconds
from oddsmith.settings import Settings, with_settings
from oddsmith.text import printable, time_text

if TYPE_CHECKING:
    from oddsmith_core.batches import Selection

_MOST_NAMES = 50_000
"""Their hashes must fit one record."""
_LATEST = 1e11
"""A larger number is no time in seconds."""


@click.command()
@click.option("--from", "since", metavar="TIME", help="Labels that came at this time or later.")
@click.option(
    "--to", "until", metavar="TIME", help="Labels that came at this time or earlier.  [default: now]"
)
@click.option(
    "--reporter", "reporters", metavar="NAME", multiple=True, help="Who gave them. May be repeated."
)
@click.option("--id", "ids", metavar="ID", multiple=True, help="Their event's id. May be repeated.")
@click.option("--dry-run", is_flag=True, help="Only say what would be removed.")
@click.option("--yes", is_flag=True, help="Do not ask, even on a terminal.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@with_settings("kafka")
def command(
    settings: Settings,
    since: str | None,
    until: str | None,
    reporters: tuple[str, ...],
    ids: tuple[str, ...],
    dry_run: bool,
    yes: bool,
    as_json: bool,
) -> None:
    """Take labels out of the model and the counts, also after their wait.

    It removes the labels that fit all that is given. TIME is such as 2024-01-31T10:15, in UTC unless it names
    a zone, or epoch seconds. The trainer then learns again without them, which `oddsmith models list` shows.
    """
    import numpy as np

    from oddsmith.service.formats import Forgetting
    from oddsmith.service.inspection import inspect_service

    selection = _selection(since, until, reporters, ids)
    description = _description(selection)
    service, found = inspect_service(settings, lambda service: service.search(selection))
    reach = service.reach
    beyond = f"Labels from before {_when(reach)} may be out of reach." if reach > selection.start else ""
    if service.catalog.seeded:
        beyond = f"{beyond} Those of the seed are not searched.".strip()
    if found.position is None:
        raise UserError(
            f"The service holds no labels {description}, so nothing was changed. {beyond}".strip()
        )

    names = service.definition.config.classes
    classes = {names[label]: int(count) for label, count in enumerate(np.bincount(found.labels)) if count}
    if as_json:
        earliest = reach if math.isfinite(reach) else None
        click.echo(json.dumps({"labels": len(found.labels), "classes": classes, "reach": earliest}))
    else:
        click.echo(f"This removes {len(found.labels):,} labels {description}.")
        for name, count in classes.items():
            click.echo(f"{count:>12,} of class {printable(name)}")
        if len(found.times):
            click.echo(
                f"The first came at {_when(found.times.min())}, the last at {_when(found.times.max())}."
            )
        if selection.is_range and service.definition.config.unlabelled == "negative":
            click.echo("The events of that time are left out of training too, as they are in an outage.")
        if beyond:
            click.echo(beyond)
    if dry_run:
        return
    if not yes and sys.stdin.isatty():
        click.confirm("It cannot be undone. Go on?", abort=True, err=True)
    request = Forgetting(uuid.uuid4().hex, time.time(), selection, description)
    inspect_service(settings, lambda service: service.catalog.write(request.key, request))
    click.echo(
        "The trainer now learns again without them. `oddsmith models list` shows the result.", err=True
    )
    if pin := service.catalog.pin:
        click.echo(f"Model {pin.number} is pinned, and serves until `oddsmith models unpin`.", err=True)


def _selection(
    since: str | None, until: str | None, reporters: tuple[str, ...], ids: tuple[str, ...]
) -> "Selection":
    import numpy as np

    from oddsmith_core.batches import Selection
    from oddsmith_core.data.labels import reporter_hash
    from oddsmith_core.features.marks import stand_in_ids
    from oddsmith_core.kernels.ragged import Ragged

    if since is None and not reporters and not ids:
        raise UserError("Say which labels: give --from TIME, --reporter NAME or --id ID.")
    if not all(name.strip() for name in (*reporters, *ids)):
        raise UserError("A --reporter or an --id is empty. Give its name.")
    if len(reporters) + len(ids) > _MOST_NAMES:
        raise UserError(f"One call takes up to {_MOST_NAMES:,} ids and reporters. Divide them among several.")
    first = -math.inf if since is None else _time(since, "--from")
    last = min(math.inf if until is None else _time(until, "--to"), time.time())
    if first > last:
        raise UserError(f"--from {since} is later than {_when(last)}. A time with no zone is in UTC.")
    keys = Ragged.from_bytes([each.encode(errors="surrogateescape") for each in ids])
    hashes = stand_in_ids(np.ones(len(ids), np.bool_), keys, "", np.zeros(len(ids), np.int64))[0]
    return Selection(first, last, np.array([*map(reporter_hash, reporters)], np.uint64), hashes)


def _time(text: str, flag: str) -> float:
    if (seconds := epoch_seconds(text, flag)) > _LATEST:
        raise UserError(f"{flag} {text} is thousands of years away. Give seconds, not milliseconds.")
    return seconds


def _description(selection: "Selection") -> str:
    """They are kept with the verdict, so they name no reporter and no id."""
    counted = ("by", len(selection.reporters), "reporter"), ("for", len(selection.ids), "id")
    parts = [f"{word} {count:,} {noun}{'s' * (count > 1)}" for word, count, noun in counted if count]
    if selection.start > -math.inf:
        parts.append(f"from {_when(selection.start)}")
    return " ".join([*parts, f"up to {_when(selection.end)}"])


def _when(seconds: float) -> str:
    return time_text(seconds, "%Y-%m-%d %H:%M:%S UTC")
