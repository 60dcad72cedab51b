"""A private Rspamd on loopback. It loads none of its modules, so it asks nothing of the network."""

import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import orjson

from oddsmith.embedded.node import free_ports

BAYES = """
classifier "bayes" {
  tokenizer { name = "osb"; }
  backend = "sqlite3"; min_tokens = 11; min_learns = 200;
  cache { backend = "sqlite3"; path = "$DBDIR/learned.sqlite"; }
  statfile { symbol = "BAYES_HAM"; spam = false; path = "$DBDIR/ham.sqlite"; }
  statfile { symbol = "BAYES_SPAM"; spam = true; path = "$DBDIR/spam.sqlite"; }
}
"""
"""Debian's settings, with SQLite in place of Redis."""
_CONFIG = """
options { filters = ""; disable_monitoring = true; dns { nameserver = ["127.0.0.1:%d"]; } }
logging { type = "file"; filename = "$LOGDIR/rspamd.log"; level = "error"; }
actions { reject = 1000; }
worker "controller" { bind_socket = "127.0.0.1:%d"; secure_ip = "127.0.0.1"; count = 1; }
"""
_START_SECONDS = 60


@contextmanager
def rspamd(config: str) -> Iterator[Callable[[str, bytes], Any]]:
    """Gives a function that posts a message to a path of the controller, and returns the answer."""
    (port,) = free_ports(1)
    with tempfile.TemporaryDirectory() as folder, socket.socket(type=socket.SOCK_DGRAM) as no_resolver:
        no_resolver.bind(("127.0.0.1", 0))
        path = Path(folder, "rspamd.conf")
        path.write_text(_CONFIG % (no_resolver.getsockname()[1], port) + config)
        folders = [f"--var={name}={folder}" for name in ("DBDIR", "RUNDIR", "LOGDIR", "LOCAL_CONFDIR")]
        with subprocess.Popen(["rspamd", "--no-fork", "--insecure", "-c", path, *folders]) as process:

            def post(endpoint: str, message: bytes) -> Any:
                with closing(HTTPConnection("127.0.0.1", port, timeout=_START_SECONDS)) as connection:
                    connection.request("POST", endpoint, message)
                    return orjson.loads(connection.getresponse().read() or b"{}")

            try:
                for _ in range(10 * _START_SECONDS):
                    with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
                        break
                    time.sleep(0.1)
                yield post
            finally:
                process.terminate()
