"""The `oddsmith` command: finds a subcommand, runs it, and turns how it ended into an exit status."""

import errno
import os
import pkgutil
import signal
import sys
from difflib import get_close_matches
from importlib import import_module
from types import FrameType
from typing import NoReturn

import click

from oddsmith import commands
from oddsmith.allocator import tune_memory
from oddsmith.errors import UserError

_WAYS_OUT = {
    errno.ENOSPC: "Free some space, or write elsewhere.",
    errno.EDQUOT: "Free some space, or write elsewhere.",
    errno.EFBIG: "Raise the limit on file sizes, or write elsewhere.",
    errno.EROFS: "Choose a place that can be written.",
    errno.EACCES: "Check its permissions.",
    errno.ENOENT: "Check the path.",
    errno.ENOTDIR: "Check the path.",
    errno.EISDIR: "Name a file.",
    errno.EMFILE: "Raise the limit with ulimit -n.",
}


class _Commands(click.Group):
    """Each module of `oddsmith.commands` is a subcommand, imported when it is needed."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [module.name for module in pkgutil.iter_modules(commands.__path__)]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        names = self.list_commands(ctx)
        if cmd_name not in names:
            close = get_close_matches(cmd_name, names, 1)
            ctx.fail(f"No such command {cmd_name!r}." + (f" Did you mean {close[0]!r}?" if close else ""))
        return import_module(f"{commands.__name__}.{cmd_name}").command


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(package_name="oddsmith")
def group() -> None:
    """Calibrated spam and click probabilities for Kafka events, learned from late labels.

    Start with `oddsmith demo`, or try your own log with `oddsmith backtest FILE`.
    """


def main() -> None:
    signal.signal(signal.SIGTERM, _terminate)
    tune_memory()
    try:
        status = group.main(prog_name="oddsmith", standalone_mode=False)
        sys.stdout.flush()
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    except click.Abort:
        sys.exit(128 + signal.SIGINT)
    except UserError as error:
        _fail(str(error))
    except BrokenPipeError:
        _abandon_output()
        sys.exit(1)
    except OSError as error:
        if error.errno not in _WAYS_OUT:
            raise
        _abandon_output()
        where = f": {error.filename}" if error.filename else ""
        _fail(f"{os.strerror(error.errno)}{where}. {_WAYS_OUT[error.errno]}")
    sys.exit(status if isinstance(status, int) else 0)


def _terminate(number: int, frame: FrameType | None) -> NoReturn:
    # An exception, unlike the default action, lets `with` blocks stop what they started.
    sys.exit(128 + number)


def _fail(message: str) -> NoReturn:
    click.echo(f"Error: {message}", err=True)
    sys.exit(2)


def _abandon_output() -> None:
    # Python flushes once more at exit, and would report the same failure again.
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
