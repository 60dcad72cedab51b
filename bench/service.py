"""What one `oddsmith run` costs on real Kafka, with default settings and events of 39 fields.

python -m bench.service load --rate 20000     CPU per event for the whole loop, and the latency of scores
python -m bench.service idle                  share of a core with no traffic
python -m bench.service recovery              from a kill and a wiped disk to scores and joins
python -m bench.service soak                  memory, cache and internal topics under ever-new ids
"""

import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Thread

import click
import numpy as np
import psutil
from confluent_kafka import OFFSET_END, Consumer, TopicPartition
from confluent_kafka.admin import OffsetSpec

from oddsmith.embedded import EmbeddedKafka
from tests.service.workers import QUICK, Service, Worker

_POOL = 200_000


class Traffic:
    """Shaped like Criteo's: 13 counts and 26 categories with long tails. Each event gets a label."""

    def __init__(self, service: Service) -> None:
        random = np.random.default_rng(0)
        sizes = np.geomspace(4, 1e6, 26).astype(int)
        columns = {f"I{n}": (random.pareto(1.0, _POOL) * n).astype(int) for n in range(1, 14)}
        columns |= {f"C{n}": random.zipf(1.3, _POOL) % size for n, size in enumerate(sizes, 1)}
        log_odds = sum(0.25 * random.normal(size=4096)[column % 4096] for column in columns.values())
        self._chances = 1 / (1 + np.exp(1.3 - (log_odds - np.mean(log_odds))))
        texts = [
            [
                f'"{name}":{v}' if name[0] == "I" else f'"{name}":"{v * 2654435761 % 2**32:08x}"'
                for v in column.tolist()
            ]
            for name, column in columns.items()
        ]
        self._bodies = [",".join(row).encode() for row in zip(*texts, strict=True)]
        self._service, self._random, self.sent = service, random, 0
        self._producer = service.client.producer(**{"linger.ms": 5, "queue.buffering.max.messages": 0})

    def send(self, count: int, rate: float, labelled: bool = True) -> None:
        first, start, step = self.sent, time.monotonic(), max(1, round(rate / 100))
        while self.sent < first + count:
            time.sleep(max(0, start + (self.sent - first) / rate - time.monotonic()))
            numbers = range(self.sent, min(self.sent + step, first + count))
            for number, draw in zip(numbers, self._random.random(step), strict=False):
                key, row = b"%d" % number, number % _POOL
                self._producer.produce(self._service.events, b'{"id":%s,%s}' % (key, self._bodies[row]), key)
                if labelled:
                    label = b'{"id":%s,"label":%d}' % (key, int(draw < self._chances[row]))
                    self._producer.produce(self._service.labels, label, key)
            self.sent = numbers.stop
            self._producer.poll(0)
        self._producer.flush()


@contextmanager
def running(**settings: object) -> Iterator[tuple[Service, Worker]]:
    with (
        tempfile.TemporaryDirectory() as folder,
        EmbeddedKafka(Path(folder) / "kafka") as kafka,
        Service(kafka.address, Path(folder), **dict.fromkeys(QUICK) | settings) as service,
    ):
        yield service, service.start().ready()


def cpu(worker: Worker) -> np.ndarray:
    """Seconds in the whole process, and in its event loop."""
    process = psutil.Process(worker.process.pid)
    return np.array([sum(process.cpu_times()[:2]), sum(process.threads()[0][1:])])


@click.group(context_settings={"show_default": True})
def main() -> None:
    pass


@main.command()
@click.option("--rate", default=5000)
@click.option("--seconds", default=30)
@click.option("--retrain-every", default="1m")
def load(rate: int, seconds: int, retrain_every: str) -> None:
    with running(retrain_every=retrain_every) as (service, worker):
        traffic = Traffic(service)
        traffic.send(4 * rate, rate)
        worker.until(lambda status: status["model"] and status["examples"] == traffic.sent)
        first, before, earlier = traffic.sent, cpu(worker), worker.status()
        click.echo(f"worker {worker.process.pid}", err=True)
        arrivals = _Arrivals(service)
        traffic.send(seconds * rate, rate)
        status = worker.until(
            lambda status: status["examples"] == traffic.sent and not status["lag"]["trainer"]
        )
        whole, loop = (cpu(worker) - before) * 1e6 / (traffic.sent - first)
        retrains = sum(status["retrains"].values()) - sum(earlier["retrains"].values())
        stale = (status["events_stale"] - earlier["events_stale"]) / (traffic.sent - first)
        click.echo(f"{whole:.1f} µs an event, {loop:.1f} of them in the event loop")
        click.echo(f"{retrains} retrains; {stale:.0%} of events scored without counts")
        middle, high = np.percentile(arrivals.delays(), [50, 99]) * 1000
        click.echo(f"from an event's timestamp to a committed reader: p50 {middle:.0f} ms, p99 {high:.0f} ms")


class _Arrivals(Thread):
    """Notes when each scored record could first be read."""

    def __init__(self, service: Service) -> None:
        super().__init__(daemon=True)
        self._service, self._times, self._done = service, {}, False  # type: ignore[var-annotated]
        self.start()

    def run(self) -> None:
        client, topic = self._service.client, self._service.scored
        consumer = Consumer(
            client.options | {"group.id": "bench", "enable.auto.commit": False, "fetch.wait.max.ms": 100}
        )
        consumer.assign([TopicPartition(topic, number, OFFSET_END) for number in client.partitions(topic)])
        while not self._done:
            messages, now = consumer.consume(10_000, 0.005), time.time()
            self._times.update((message.key(), now) for message in messages)
        consumer.close()

    def delays(self) -> list[float]:
        self._done = True
        self.join()
        events = self._service.client.stream(self._service.events)
        return [self._times[e.key()] - e.timestamp()[1] / 1000 for e in events if e.key() in self._times]


@main.command()
def idle() -> None:
    with running() as (service, worker):
        Traffic(service).send(10_000, 10_000)
        worker.until(lambda status: status["model"])
        time.sleep(20)
        before = cpu(worker)
        click.echo(f"worker {worker.process.pid}", err=True)
        time.sleep(30)
        click.echo(f"{(cpu(worker) - before)[0] / 30:.1%} of a core")


@main.command()
@click.option("--waiting", default=1_000_000)
def recovery(waiting: int) -> None:
    with running() as (service, worker):
        traffic = Traffic(service)
        traffic.send(20_000, 10_000)
        worker.until(lambda status: status["model"])
        traffic.send(waiting, 40_000, labelled=False)
        worker.until(lambda status: status["waiting"] == traffic.sent, 600)
        worker.kill()
        service.send([{"id": "next"}], [{"id": 20_000, "label": 1}])
        time.sleep(11)  # Until the groups have dropped it.
        start, worker = time.monotonic(), service.start()
        for what, done in {
            "scored": lambda status: status["events_scored"],
            "joined a label to the oldest waiting event": lambda status: status["labels"].get("joined"),
        }.items():
            worker.until(done, 600)
            click.echo(
                f"{time.monotonic() - start:.1f} s after its start, a worker with an empty disk {what}"
            )


@main.command()
@click.option("--minutes", default=20)
@click.option("--rate", default=500)
def soak(minutes: int, rate: int) -> None:
    with running(wait="1m", window=50_000) as (service, worker):
        traffic = Traffic(service)
        for minute in range(1, minutes + 1):
            traffic.send(60 * rate, rate)
            memory = psutil.Process(worker.process.pid).memory_info().rss
            cache = sum(file.stat().st_size for file in service.folder.rglob("*.spool"))
            kept = {
                name: sum(service.client.offsets(topic, OffsetSpec.latest))
                - sum(service.client.offsets(topic))
                for name in ("observations", "examples", "counts", "snapshots")
                for topic in [f"{service.name}.{name}"]
            }
            click.echo(
                f"minute {minute}: memory {memory / 1e6:.0f} MB, cache {cache / 1e6:.0f} MB, offsets {kept}"
            )


if __name__ == "__main__":
    main()
