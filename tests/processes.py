"""Running `oddsmith` as a user would, and seeing what it leaves behind."""

import contextlib
import subprocess
import sys

import psutil

ODDSMITH = (sys.executable, "-m", "oddsmith")


@contextlib.contextmanager
def started(*arguments, **options):
    """A running command with its standard output in a pipe. It is killed at the end if it still runs."""
    command = [*ODDSMITH, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def descendants(process):
    return psutil.Process(process.pid).children(recursive=True)


def survivors(processes, seconds=30):
    """Those still running at the deadline. An orphan that nobody has reaped is not running."""

    def runs(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        return False

    for _ in range(seconds * 10):
        if not any(map(runs, processes)):
            break
        psutil.wait_procs(processes, timeout=0.1)
    return list(filter(runs, processes))
