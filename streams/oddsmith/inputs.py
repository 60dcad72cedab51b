"""What the commands that read files share: their arguments, and the progress bar."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from oddsmith.settings import Settings

if TYPE_CHECKING:
    from oddsmith.files import Source

_PATH_FLAGS = {
    "labels": "A file or folder of labels, joined to the events by id.",
    "spam": "In place of FILE: an mbox, a Maildir or a folder of spam.",
    "ham": "In place of FILE: an mbox, a Maildir or a folder of ham.",
}


@dataclass(frozen=True)
class Inputs:
    """The files and folders that a command was given. False if there are none."""

    files: tuple[Path, ...] = ()
    labels: tuple[Path, ...] = ()
    spam: tuple[Path, ...] = ()
    ham: tuple[Path, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.paths)

    @property
    def paths(self) -> list[Path]:
        return [*self.files, *self.labels, *self.spam, *self.ham]

    @contextmanager
    def read(self, settings: Settings, **options: Any) -> Iterator["Source"]:
        """`open_rows`, with a progress bar while it reads."""
        from oddsmith.files import open_rows

        paths = {flag: getattr(self, flag) for flag in _PATH_FLAGS}
        with ExitStack() as stack:
            with progress_bar("Reading", 1) as show:
                source = stack.enter_context(
                    open_rows(self.files, settings, progress=show, **paths, **options)
                )
            yield source


def with_inputs(command: Callable[..., Any]) -> Callable[..., Any]:
    """Give a click command `FILE...`, `--labels`, `--spam` and `--ham`, and pass them as `inputs`."""

    @wraps(command)
    def wrapped(**options: Any) -> Any:
        inputs = Inputs(**{name: options.pop(name) for name in ("files", *_PATH_FLAGS)})
        return command(inputs=inputs, **options)

    path = click.Path(path_type=Path, allow_dash=True)
    for flag, meaning in reversed(_PATH_FLAGS.items()):
        click.option(f"--{flag}", type=path, multiple=True, help=f"{meaning} May be repeated.")(wrapped)
    return click.argument("files", type=path, nargs=-1, metavar="[FILE]...")(wrapped)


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
