"""`oddsmith network`: which fields predict which, in a file or in the service's window."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from oddsmith.errors import UserError
from oddsmith.inputs import Inputs, progress_bar, with_inputs
from oddsmith.settings import Settings, with_settings
from oddsmith.text import printable

if TYPE_CHECKING:
    from oddsmith_core.importance import Network, Table
    from oddsmith_core.importance.ablation import Ranking

_EDGES_PRINTED, _FIELDS_PRINTED = 15, 5


@click.command()
@with_inputs
@click.option(
    "--out",
    type=click.Path(dir_okay=False, readable=False, path_type=Path),
    multiple=True,
    metavar="OUT.html|.svg|.graphml",
    help="Write an interactive page, a picture, or the graph. May be repeated.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the nodes, edges and advice as JSON.")
@with_settings(
    "kafka", "id_field", "time_field", "label_field", "ignore", "classes", "unlabelled", "wait", "files"
)
def command(
    settings: Settings,
    inputs: Inputs,
    out: tuple[Path, ...],
    as_json: bool,
) -> None:
    """Show which fields predict which, the label among them.

    It names fields that give the label away, repeat each other, or add nothing. FILE is read as by
    `backtest`, and needs no labels. With no FILE, the rows are the training window of the service at
    --brokers.
    """
    from oddsmith.network import forms
    from oddsmith_core.importance import FEWEST_ROWS, learn

    for path in out:
        if path.suffix.lower() not in forms.BY_SUFFIX:
            raise UserError(f"--out {path} names no known form. End it in {', '.join(forms.BY_SUFFIX)}.")
        if not path.parent.is_dir():
            raise UserError(
                f"--out {path} is in a folder that does not exist. Create it, or write elsewhere."
            )
        if path.exists() and any(each.exists() and path.samefile(each) for each in inputs.paths):
            raise UserError(f"--out {path} would write over the input. Name another file.")
    title, table, ranking = _of_files(settings, inputs) if inputs else _of_window(settings)
    if len(table.typical) < FEWEST_ROWS:
        raise UserError(
            f"A network needs at least {FEWEST_ROWS} rows, and {title} has {len(table.typical)}. "
            + ("Give a longer file." if inputs else "Try again once more labels have come.")
        )
    if not table.fields:
        raise UserError(f"There are no fields in {title}, other than ids, times and labels. Check --ignore.")
    with progress_bar("Growing trees", 1) as show:
        network = learn(table, ranking, show)
    for path in out:
        path.write_text(forms.BY_SUFFIX[path.suffix.lower()](network, title), "utf-8")
        click.echo(f"The network is in {path}", err=True)
    if as_json:
        click.echo(forms.to_json(network))
    else:
        _print(network, f"{title}: {forms.describe(network)}")


def _of_files(settings: Settings, inputs: Inputs) -> tuple[str, "Table", "Ranking | None"]:
    from oddsmith.network.file import study_file

    with (
        inputs.read(
            settings, labelled="label_field" in settings.given, any_order=True, packed=True
        ) as source,
        progress_bar("Sampling", 1) as show,
    ):
        return source.title if inputs.files else "the mail", *study_file(source, settings, show)


def _of_window(settings: Settings) -> tuple[str, "Table", "Ranking | None"]:
    from oddsmith.network.window import study_window
    from oddsmith.service.inspection import inspect_service

    if not settings.brokers:
        raise UserError("Give a FILE, or --brokers for the training window of a service.")
    with progress_bar("Reading the window", 1) as show:
        studied = inspect_service(settings, lambda service: study_window(service, settings, show))
    return f"the window of {settings.name}", *studied


def _print(network: "Network", headline: str) -> None:
    from rich.console import Console
    from rich.table import Column, Table

    console = Console(markup=False, highlight=False, emoji=False)
    console.print(printable(headline))
    if network.strongest:
        strongest = ", ".join(field.name for field in network.strongest[:_FIELDS_PRINTED])
        console.print(f"\nStrongest fields: {printable(strongest)}")
    label = next((node.name for node in network.nodes if node.kind == "label"), None)
    table = Table(
        *(Column(name, overflow="fold") for name in ("field", "helps to predict")),
        *(Column(name, justify="right") for name in ("drop in accuracy", "standard error")),
        box=None,
        pad_edge=False,
    )
    of_label = [edge for edge in network.edges if edge.target == label][:_EDGES_PRINTED]
    others = [edge for edge in network.edges if label not in (edge.source, edge.target)][:_EDGES_PRINTED]
    for edges in (of_label, others):
        for edge in edges:
            figures = f"{edge.importance:.2%}", f"{edge.uncertainty:.2%}"
            table.add_row(printable(edge.source), printable(edge.target), *figures)
    if table.rows:
        console.print("", table)
    if rest := len(network.edges) - len(table.rows):
        console.print(f"and {rest:,} more, which --out network.html and --json show.", style="dim")
    for advice in network.advice:
        console.print(f"\n{printable(advice.message)}")
