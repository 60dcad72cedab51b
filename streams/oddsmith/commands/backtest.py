"""`oddsmith backtest`: how well the service would have done on a file."""

import json
import os
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

import click

from oddsmith.errors import UserError
from oddsmith.inputs import progress_bar, read_file, with_file
from oddsmith.settings import Settings, with_settings
from oddsmith.text import printable

if TYPE_CHECKING:
    from oddsmith.backtest.summary import Summary

_OUTPUT = click.Path(dir_okay=False, readable=False, allow_dash=True, path_type=Path)
_STANDARD_OUTPUT = Path("-")


@click.command()
@with_file
@click.option(
    "--scores", type=_OUTPUT, metavar="OUT.jsonl", help="Write a scored record for each row, in row order."
)
@click.option("--report", type=_OUTPUT, metavar="OUT.html", help="Write a self-contained page with plots.")
@click.option("--json", "as_json", is_flag=True, help="Print the figures as JSON.")
@with_settings(
    *("id_field", "time_field", "label_field", "label_time_field", "weight_field", "ignore", "classes"),
    *("learning", "output", "files"),
)
def command(
    settings: Settings,
    file: Path | None,
    spam: tuple[Path, ...],
    ham: tuple[Path, ...],
    scores: Path | None,
    report: Path | None,
    as_json: bool,
) -> None:
    """Replay a file with no broker, and report quality.

    FILE is CSV, TSV, JSON Lines or Parquet, plain or gzipped; - is standard input. Rows are played in time
    order through the service's own scorer, joiner and trainer. Each is scored before it is learned from,
    and the second half is judged.
    """
    from oddsmith.backtest.run import Backtest, waiting_room
    from oddsmith.backtest.scores import writing_scores
    from oddsmith.backtest.summary import summarize

    _check_outputs([*filter(None, [file]), *spam, *ham], scores, report, as_json)
    with ExitStack() as stack:
        source = stack.enter_context(read_file(file, settings, spam, ham, labelled=True, packed=True))
        archive = stack.enter_context(waiting_room(source, settings))
        backtest = Backtest(source, settings, archive, sliced=report is not None)
        page, lines = (path and stack.enter_context(click.open_file(path, "wb")) for path in (report, scores))
        writer = stack.enter_context(writing_scores(lines, source.in_order)) if lines else None
        with progress_bar("Replaying", len(source)) as show:
            backtest.run(
                writer, lambda rows: show(rows, f"{rows:,} rows, {len(backtest.replay.verdicts):,} retrains")
            )
        table = backtest.sample.table(backtest.replay.reader.names, settings.label_field)
        summary = summarize(backtest, table)
        if page:
            from oddsmith.backtest.report import render

            page.write(render(backtest, summary, table).encode(errors="replace"))
    if as_json:
        click.echo(json.dumps(summary.figures, indent=2))
    else:
        _print(summary, source.name, to_error=_STANDARD_OUTPUT in (scores, report))
    for warning in summary.warnings:
        click.echo(f"Warning: {printable(warning)}", err=True)
    if report and report != _STANDARD_OUTPUT:
        click.echo(f"The report is in {report}", err=True)


def _check_outputs(inputs: list[Path], scores: Path | None, report: Path | None, as_json: bool) -> None:
    def identity(path: Path) -> object:
        return path.stat()[1:3] if path.exists() else os.path.realpath(path)

    holders = {identity(path): "the input" for path in inputs if path != _STANDARD_OUTPUT}
    if as_json:
        holders[identity(_STANDARD_OUTPUT)] = "--json"
    for flag, path in (("--scores", scores), ("--report", report)):
        if path and holders.setdefault(identity(path), flag) != flag:
            raise UserError(f"{flag} {path} would write over {holders[identity(path)]}. Name another file.")


def _print(summary: "Summary", name: str, to_error: bool) -> None:
    from rich.console import Console
    from rich.table import Column, Table

    console = Console(stderr=to_error, markup=False, highlight=False, emoji=False)
    table = Table.grid(
        Column(no_wrap=True),
        Column(justify="right", style="bold", no_wrap=True),
        Column(style="dim"),
        padding=(0, 2),
    )
    for line in summary.lines:
        table.add_row(*line)
    console.print(f"{printable(name)}: {summary.headline}")
    if summary.lines:
        console.print("", table)
    if strongest := [each["field"] for each in summary.figures["fields"][:5]]:
        console.print(f"\nStrongest fields: {printable(', '.join(strongest))}")
