"""What the commands that read a file share: its arguments, and the progress bar."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from oddsmith.settings import Settings

if TYPE_CHECKING:
    from oddsmith.files import Source


def with_file(command: Callable[..., Any]) -> Callable[..., Any]:
    """Give a click command `file`, `spam` and `ham`."""
    for kind in ("ham", "spam"):
        click.option(
            f"--{kind}",
            type=click.Path(path_type=Path),
            multiple=True,
            help=f"In place of FILE: an mbox, a Maildir or a folder of {kind}. May be repeated.",
        )(command)
    return click.argument("file", type=click.Path(path_type=Path, allow_dash=True), required=False)(command)


@contextmanager
def read_file(
    file: Path | None, settings: Settings, spam: Sequence[Path], ham: Sequence[Path], **options: bool
) -> Iterator["Source"]:
    """`open_rows`, with a progress bar while it reads."""
    from oddsmith.files import open_rows

    with ExitStack() as stack:
        with progress_bar("Reading", 1) as show:
            source = stack.enter_context(
                open_rows(file, settings, spam=spam, ham=ham, progress=show, **options)
            )
        yield source


@contextmanager
def progress_bar(title: str, total: float) -> Iterator[Callable[..., None]]:
    """Yields `show(done, note="")`. The bar is drawn on standard error, only if that is a terminal."""
    from rich.console import Console
    from rich.progress import Progress, TextColumn

    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), TextColumn("{task.fields[note]}", markup=False))
    with Progress(
        *columns, console=console, transient=True, refresh_per_second=5, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task(title, total=total, note="")
        yield lambda done, note="": bar.update(task, completed=done, note=note)
