"""A child process that cannot outlive us, even if we are killed.

Between us and the child stands this file, run as a script. Its standard input is a pipe that only we hold,
so it reads the end of that pipe however we end, and then kills the child. Both are in a session of their own:
Ctrl-C reaches only us, and we stop things in the right order.
"""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path


class ChildProcess:
    """Runs `command`, with all its output in the file `log`."""

    def __init__(self, command: Sequence[str], log: Path, environment: Mapping[str, str] | None = None):
        self.log = log
        with log.open("wb") as output:
            self._guard = subprocess.Popen(
                [sys.executable, "-I", "-S", __file__, *command],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=subprocess.STDOUT,
                env=environment,
                start_new_session=True,
            )

    @property
    def status(self) -> int | None:
        """The exit status, or None while the child runs."""
        return self._guard.poll()

    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def stop(self, grace: float) -> None:
        """Sends SIGTERM, and kills the child if it is still there after `grace` seconds."""
        assert self._guard.stdin is not None
        try:
            if grace > 0:
                self._guard.terminate()
                self._guard.wait(grace)
        except subprocess.TimeoutExpired:
            pass
        finally:
            self._guard.stdin.close()
            self._guard.wait()


def _guard(command: Sequence[str]) -> None:
    early = []
    signal.signal(signal.SIGTERM, lambda *_: early.append(True))
    child = subprocess.Popen(command, stdin=subprocess.DEVNULL)
    signal.signal(signal.SIGTERM, lambda *_: child.terminate())
    if early:
        child.terminate()

    def kill_when_orphaned() -> None:
        os.read(0, 1)
        child.kill()

    threading.Thread(target=kill_when_orphaned, daemon=True).start()
    status = child.wait()
    sys.exit(status if status >= 0 else 128 - status)


if __name__ == "__main__":
    _guard(sys.argv[1:])
