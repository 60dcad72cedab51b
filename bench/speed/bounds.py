"""How soon the service recovers, and whether it grows."""

import time

import click
import psutil
from confluent_kafka.admin import OffsetSpec

from bench.speed.stage import Feed, broker, settle


@click.command()
@click.option("--waiting", default=1_000_000)
def recovery(waiting: int) -> None:
    """From a kill and a wiped disk to scores and joins."""
    with broker() as make, make() as service:
        worker, feed = service.start().ready(), Feed(service)
        feed.send(20_000, 10_000)
        settle(feed, worker)
        feed.send(waiting, 40_000, labelled=False)
        feed.finish()
        worker.until(lambda status: status["model"] and status["waiting"] == feed.sent, 600)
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


@click.command()
@click.option("--minutes", default=20)
@click.option("--rate", default=500)
def soak(minutes: int, rate: int) -> None:
    """Memory, cache and internal topics under ever-new ids."""
    with broker() as make, make(wait="1m", window=50_000) as service:
        worker, feed = service.start().ready(), Feed(service)
        for minute in range(1, minutes + 1):
            feed.send(60 * rate, rate)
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
