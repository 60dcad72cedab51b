"""A real broker, the service, paced traffic, and the clocks."""

import resource
import subprocess
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil

from bench.speed.traffic import FIELDS, Traffic
from oddsmith.embedded import EmbeddedKafka
from tests.service.workers import QUICK, Service, Worker

_TICKS_A_SECOND = 100
_LABEL_TICKS = 100
"""A label follows its event by a second."""
_STOCK = 2000


@contextmanager
def broker() -> Iterator[Callable[..., Service]]:
    """Gives a maker of services, each with its own topics and with the default settings but those named."""
    with tempfile.TemporaryDirectory() as folder, EmbeddedKafka(Path(folder, "kafka")) as kafka:
        yield lambda **settings: Service(kafka.address, Path(folder), **dict.fromkeys(QUICK) | settings)


class Feed:
    """Sends events at a steady rate, and a label for each."""

    def __init__(self, service: Service, fields: int = FIELDS, classes: int = 2) -> None:
        self.sent = 0
        self.labels: list[int] = []
        self._service, self._traffic = service, Traffic(fields, classes)
        self._producer = service.client.producer(**{"linger.ms": 5, "queue.buffering.max.messages": 0})
        self._stock: list[bytes] = []
        self._unlabelled: deque[range] = deque()

    def send(self, count: int, rate: float, labelled: bool = True) -> None:
        """The last second's labels follow with the next call, or with `finish`."""
        first, start, step = self.sent, time.monotonic(), max(1, round(rate / _TICKS_A_SECOND))
        while self.sent < first + count:
            numbers = range(self.sent, min(self.sent + step, first + count))
            values = self._take(len(numbers))
            time.sleep(max(0, start + (self.sent - first) / rate - time.monotonic()))
            for number, value in zip(numbers, values, strict=True):
                self._producer.produce(self._service.events, value, b"%d" % number)
            self.sent = numbers.stop
            if labelled:
                self._unlabelled.append(numbers)
            self._label(_LABEL_TICKS)

    def finish(self) -> None:
        self._label(0)
        self._producer.flush()

    def _take(self, count: int) -> list[bytes]:
        if len(self._stock) < count:
            clicks = self._traffic.take(max(count, _STOCK))
            self._stock += clicks.events().to_bytes()
            self.labels += clicks.labels.tolist()
        taken, self._stock = self._stock[:count], self._stock[count:]
        return taken

    def _label(self, keep: int) -> None:
        while len(self._unlabelled) > keep:
            for number in self._unlabelled.popleft():
                label = b'{"id":%d,"label":%d}' % (number, self.labels[number])
                self._producer.produce(self._service.labels, label, b"%d" % number)
        self._producer.poll(0)


def settle(feed: Feed, *workers: Worker) -> None:
    """Waits until every label has become an example, and the trainer has read them all."""
    feed.finish()
    workers[0].until(lambda _: sum(worker.status()["examples"] for worker in workers) == feed.sent, 600)
    for worker in workers:
        worker.until(lambda status: not any(status["lag"].values()), 600)


def retrains(worker: Worker) -> int:
    return sum(worker.status()["retrains"].values())


def cpu(process: subprocess.Popen) -> np.ndarray:
    """Seconds so far in all of a process's threads, and in its first: for us, the event loop."""
    watched = psutil.Process(process.pid)
    (first,) = (thread for thread in watched.threads() if thread.id == process.pid)
    return np.array([sum(watched.cpu_times()[:2]), first.user_time + first.system_time])


def run(command: Sequence[object], given: bytes = b"", fine: Sequence[int] = (0,)) -> tuple[bytes, float]:
    """A whole command's output, and its CPU seconds."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    done = subprocess.run(list(map(str, command)), input=given, capture_output=True)
    if done.returncode not in fine:
        raise RuntimeError(f"{command} failed: {done.stderr.decode()}")
    return done.stdout, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
