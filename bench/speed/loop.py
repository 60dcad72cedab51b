"""The whole loop on real Kafka: score, join, count and retrain."""

import statistics
import subprocess
import sys
from collections.abc import Sequence

import click
import numpy as np
import orjson
import psutil
from confluent_kafka.admin import OffsetSpec

from bench.library.timing import Ratio, print_head, print_row
from bench.speed.stage import Feed, broker, cpu, retrains, run, settle
from oddsmith import setting_types
from oddsmith_core.data.metrics import measure
from tests.service.clients import until
from tests.service.workers import Service, Worker

_PARTITIONS = 4
_BARE = "Bare loop"
_PEERS = {
    _BARE: ("bare", "documented", None),
    "Bare loop, private bindings": ("bare", "private", None),
    "Bytewax": ("with_bytewax", "documented", "bytewax[kafka]==0.21.1"),
    "Quix Streams": ("with_quix", "documented", "quixstreams==3.28.1"),
    "Faust": ("with_faust", "documented", None),
}
"""Each one's program, its way into Vowpal Wabbit, and what it needs an environment of its own for."""


class Peer:
    """Reads a service's events and labels, and writes scores to a topic of its own."""

    def __init__(self, service: Service, name: str) -> None:
        program, interface, needs = _PEERS[name]
        self.scored = f"{service.scored}-{program}-{interface}"
        service.client.create(self.scored, _PARTITIONS)
        python = _python_with(service, needs) if needs else sys.executable
        arguments = service.settings["brokers"], service.events, service.labels, self.scored, interface
        self._log = service.folder / f"{self.scored}.log"
        with self._log.open("w") as log:
            command = [python, "-m", f"bench.speed.peers.{program}", *arguments]
            self.process = subprocess.Popen(command, stdout=log, stderr=log)
        service.callback(self.process.wait)
        service.callback(self.process.kill)

    def wait_for(self, count: int) -> None:
        """Until it has scored and learned from `count` events, which it reports by the thousand."""

        def done() -> bool:
            assert self.process.poll() is None, self._log.read_text()
            return f"taught {count // 1000 * 1000}\n" in self._log.read_text()

        until(done, 600, self._log.read_text)


@click.command()
@click.option("--rate", default=10_000, help="Events a second.")
@click.option("--rounds", default=10, help="Each lasts from one retrain to the next.")
@click.option("--retrain-every", default="1m")
def loop(rate: int, rounds: int, retrain_every: str) -> None:
    """CPU per event beside the bare loop. All read the same topics at once, so noise falls on all alike."""
    count = round(rate * setting_types.DURATION.parse(retrain_every))
    with broker() as make, make(retrain_every=retrain_every) as service:
        worker, feed = service.start().ready(), Feed(service)
        peers = {name: Peer(service, name) for name, (program, *_) in _PEERS.items() if program == "bare"}
        processes = {"oddsmith": worker.process} | {name: peer.process for name, peer in peers.items()}
        feed.send(count // 2, rate)
        earlier, clocks = retrains(worker), [[cpu(each) for each in processes.values()]]
        for number in range(1, rounds + 1):
            feed.send(count, rate)
            if number == rounds:
                settle(feed, worker)
                for peer in peers.values():
                    peer.wait_for(feed.sent)
            clocks.append([cpu(each) for each in processes.values()])
        costs, status = np.diff(clocks, axis=0) * 1e6 / count, worker.status()
        click.echo(
            f"\n{rounds * count:,} events at {rate:,} a second, and {retrains(worker) - earlier} retrains."
            f" The event loop took {costs[:, 0, 1].mean():.1f} µs an event, and"
            f" {status['events_stale'] / feed.sent:.1%} of events were scored without counts."
        )
        print_head("Contender", "µs an event", "Over ours", "By round", "Log loss, second half")
        topics = [service.scored, *(peer.scored for peer in peers.values())]
        for name, own, topic in zip(processes, costs[:, :, 0].T, topics, strict=True):
            ratio, by_round = own.mean() / costs[:, 0, 0].mean(), Ratio.of(own, costs[:, 0, 0])
            loss = _log_loss(service, topic, feed.labels[: feed.sent])
            print_row(name, f"{own.mean():.1f}", f"{ratio:.2f}x", by_round, f"{loss:.4f}")
        sizes = _internal_bytes(service, feed, worker, rate)
        parts = ", ".join(f"{size:.0f} to `{topic}`" for topic, size in sizes.items())
        click.echo(f"\nAn event writes {sum(sizes.values()):.0f} bytes to internal topics: {parts}.")


@click.command()
@click.option("--events", default=100_000, help="In each round.")
@click.option("--rounds", default=3)
def frameworks(events: int, rounds: int) -> None:
    """The stream frameworks beside the bare loop, in turns, each kept busy by a backlog."""
    costs: dict[str, list[float]] = {name: [] for name in _PEERS}
    with broker() as make:
        for _ in range(rounds):
            for name in _PEERS:
                with make() as service:
                    costs[name].append(_backlog_cost(service, name, events))
    print_head("Peer", "µs an event", "Over the bare loop")
    for name, own in costs.items():
        print_row(name, f"{statistics.median(own):.1f}", Ratio.of(own, costs[_BARE]))


def _internal_bytes(service: Service, feed: Feed, worker: Worker, rate: int) -> dict[str, float]:
    """What each event of some further traffic adds to the topics that grow with the events."""
    topics = {name: f"{service.name}.{name}" for name in ("observations", "examples", "counts")}
    starts = {topic: service.client.offsets(topic, OffsetSpec.latest) for topic in topics.values()}
    feed.send(count := 20 * rate, rate)
    settle(feed, worker)
    return {
        name: sum(map(len, service.client.stream(topic, starts=starts[topic]))) / count
        for name, topic in topics.items()
    }


def _backlog_cost(service: Service, name: str, events: int) -> float:
    for topic in (service.events, service.labels):
        service.client.create(topic, _PARTITIONS)
    peer, feed = Peer(service, name), Feed(service)

    watched = psutil.Process(peer.process.pid)

    def drain(count: int) -> float:
        watched.suspend()
        feed.send(count, 1e6)
        feed.finish()
        watched.resume()
        peer.wait_for(feed.sent)
        return cpu(peer.process)[0]

    before = drain(2000)
    return (drain(events) - before) * 1e6 / events


def _python_with(service: Service, needs: str) -> str:
    home = service.folder / needs.partition("==")[0]
    if not home.exists():
        run(["uv", "venv", "--python", sys.executable, home])
        run(["uv", "pip", "install", "--python", home, needs, "orjson", "vowpalwabbit"])
    return str(home / "bin" / "python")


def _log_loss(service: Service, topic: str, labels: Sequence[int]) -> float:
    """Fails unless every event has exactly one scored record."""
    probabilities, records = np.full(len(labels), np.nan), 0
    for message in service.client.stream(topic):
        record, records = orjson.loads(message.value()), records + 1
        probabilities[record["id"]] = record["probability"] or 0.5
    assert records == len(labels) == np.isfinite(probabilities).sum(), f"{topic} has {records} records"
    half = len(labels) // 2
    return measure(probabilities[half:], np.array(labels[half:])).log_loss
