"""`oddsmith demo` as a process, and HTTP as its users call it."""

import json
import re
import subprocess
import urllib.error
import urllib.request
from contextlib import contextmanager
from dataclasses import dataclass
from email.message import Message

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.processes import ODDSMITH, descendants
from tests.service.clients import until

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@dataclass
class Reply:
    status: int
    headers: Message
    text: str

    @property
    def json(self):
        return json.loads(self.text)


def call(url, body=None, method=None, **headers):
    """A dict or a list goes as JSON. Underscores in the names of headers become dashes."""
    data = json.dumps(body).encode() if isinstance(body, dict | list) else body
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    try:
        response = _DIRECT.open(urllib.request.Request(url, data, headers, method=method), timeout=120)
    except urllib.error.HTTPError as error:
        response = error
    with response:
        return Reply(response.status, response.headers, response.read().decode())


def answer(url):
    """None while nothing answers there with 200."""
    try:
        reply = call(url)
    except OSError:
        return None
    return reply if reply.status == 200 else None


def samples(text):
    """A scrape as {(name, *label values): value}."""
    families = text_string_to_metric_families(text)
    return {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}


class Demo:
    def __init__(self, process, folder):
        self.process, self._folder = process, folder

    @property
    def progress(self):
        return (self._folder / "stderr").read_text()

    @property
    def summary(self):
        return (self._folder / "stdout").read_text()

    @property
    def leftovers(self):
        return list((self._folder / "tmp").glob("oddsmith*"))

    def playing(self):
        """Waits until the service is up. A first start has kernels to compile."""

        def announced():
            ended, found = self.process.poll(), re.search(r"Kafka is at (\S+), .* at (\S+)/\n", self.progress)
            assert found or ended is None, self.progress
            return found

        self.brokers, self.url = until(announced, 900, lambda: self.progress).groups()
        self.children = descendants(self.process)
        return self

    def until(self, condition):
        def check():
            status = call(f"{self.url}/status").json
            return status if condition(status) else None

        return until(check, 180, lambda: self.progress)

    def finished(self, status=0):
        assert self.process.wait(900) == status, self.progress
        assert not re.search("Traceback|ERROR|Warning", self.progress), self.progress
        return self


@contextmanager
def demo(folder, *arguments, program=ODDSMITH):
    """It runs in `folder`, and has its temporary files there."""
    command = [*program, "demo", "--http=127.0.0.1:0", f"--data-dir={folder / 'tmp'}", *map(str, arguments)]
    with (
        (folder / "stdout").open("w") as stdout,
        (folder / "stderr").open("w") as stderr,
        subprocess.Popen(command, stdout=stdout, stderr=stderr, cwd=folder) as process,
    ):
        try:
            yield Demo(process, folder)
        finally:
            process.kill()


@pytest.fixture(scope="module")
def endless_demo(tmp_path_factory):
    with demo(tmp_path_factory.mktemp("demo"), "--events=0", "--rate=2000") as running:
        yield running.playing()
