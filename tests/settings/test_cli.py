import errno
import signal
import subprocess
import sys

import click
import pytest

from oddsmith import cli
from oddsmith.errors import UserError
from tests.processes import ODDSMITH


def oddsmith(*arguments):
    return subprocess.run([*ODDSMITH, *arguments], capture_output=True, text=True, timeout=120)


def test_help_lists_the_commands_and_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "oddsmith", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
    assert {"backtest", "broker", "send"} <= set(done.stdout.split())
    assert "click" in imported
    assert not imported & {"numpy", "numba", "pyarrow", "aiokafka", "faust", "sklearn", "rich"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["bactest"], "Did you mean 'backtest'?"),
        (["send", "--wait", "soon"], "Error: --wait cannot be 'soon'. Give a duration"),
        (["send", "--brokerz", "a"], "--brokers"),
    ],
)
def test_a_mistake_exits_2_with_no_traceback(arguments, message):
    done = oddsmith(*arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
    assert "Traceback" not in done.stderr


@pytest.fixture
def ending(monkeypatch):
    """The exit status of `main` around a command that does this."""

    def of(action):
        monkeypatch.setattr(cli, "group", click.Command("oddsmith", callback=action))
        monkeypatch.setattr(cli, "_abandon_output", lambda: None)
        monkeypatch.setattr(sys, "argv", ["oddsmith"])
        with pytest.raises(SystemExit) as exit:
            cli.main()
        return exit.value.code

    before = signal.getsignal(signal.SIGTERM)
    yield of
    signal.signal(signal.SIGTERM, before)


def raising(error):
    def action():
        raise error

    return action


@pytest.mark.parametrize(
    ("error", "status", "said"),
    [
        (UserError("Mend it."), 2, "Error: Mend it."),
        (
            OSError(errno.ENOSPC, ""),
            2,
            "Error: No space left on device. Free some space, or write elsewhere.",
        ),
        (OSError(errno.EACCES, "", "a.csv"), 2, "Error: Permission denied: a.csv. Check its permissions."),
        (KeyboardInterrupt(), 130, ""),
    ],
)
def test_each_ending_has_its_status_and_one_line(ending, capsys, error, status, said):
    assert (ending(raising(error)), capsys.readouterr().err.strip()) == (status, said)


def test_a_fault_of_ours_is_not_passed_off_as_the_users(ending):
    with pytest.raises(OSError, match="odd"):
        ending(raising(OSError(errno.EBADF, "odd")))


def test_sigterm_lets_a_command_clean_up(ending):
    cleaned = []

    def action():
        try:
            signal.raise_signal(signal.SIGTERM)
        finally:
            cleaned.append(True)

    assert (ending(action), cleaned) == (143, [True])
