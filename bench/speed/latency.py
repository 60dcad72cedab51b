"""How soon the service answers, and what it costs to wait."""

import time
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import click
import numpy as np
from confluent_kafka import OFFSET_END, Consumer, TopicPartition

from bench.library.timing import print_head, print_row
from bench.speed.stage import Feed, broker, cpu, settle
from tests.service.workers import Service


@click.command()
@click.option("--rate", default=5000)
@click.option("--seconds", default=60)
@click.option("--retrain-every", default="5s")
def latency(rate: int, seconds: int, retrain_every: str) -> None:
    """From an event's timestamp until a `read_committed` consumer has its scored record."""
    with broker() as make, make(retrain_every=retrain_every) as service, ThreadPoolExecutor(1) as threads:
        worker, feed, done = service.start().ready(), Feed(service), Event()
        feed.send(5 * rate, rate)
        first, watching = feed.sent + rate, threads.submit(_arrivals, service, done)
        try:
            feed.send((1 + seconds) * rate, rate)
            settle(feed, worker)
        finally:
            done.set()
        arrived = watching.result()
        events = [event for event in service.client.stream(service.events) if int(event.key()) >= first]
        sent = np.array([event.timestamp()[1] / 1000 for event in events])
        delays = 1000 * (np.array([arrived[event.key()] for event in events]) - sent)
        spans = [(each["time"], each["time"] + each["seconds"]) for each in worker.status()["models"]]
    during = np.any([(start <= sent) & (sent <= end) for start, end in spans], axis=0)
    print_head(f"At {rate:,} events a second", "Events", "Median, ms", "p99, ms", "Most, ms")
    for name, some in {"All": delays, "During retrains": delays[during]}.items():
        print_row(name, f"{len(some):,}", *(f"{each:.0f}" for each in np.percentile(some, [50, 99, 100])))


def _arrivals(service: Service, done: Event) -> dict[bytes, float]:
    client, topic, times = service.client, service.scored, {}
    consumer = Consumer(
        client.options | {"group.id": "bench", "enable.auto.commit": False, "fetch.wait.max.ms": 100}
    )
    consumer.assign([TopicPartition(topic, number, OFFSET_END) for number in client.partitions(topic)])
    while not done.is_set():
        messages, now = consumer.consume(10_000, 0.005), time.time()
        times.update((message.key(), now) for message in messages)
    consumer.close()
    return times


@click.command()
@click.option("--seconds", default=30)
def idle(seconds: int) -> None:
    """The share of a core that the service takes, once traffic has stopped."""
    with broker() as make, make() as service:
        worker, feed = service.start().ready(), Feed(service)
        feed.send(10_000, 10_000)
        settle(feed, worker)
        time.sleep(20)
        before = cpu(worker.process)
        time.sleep(seconds)
        click.echo(f"\nIdle: {(cpu(worker.process) - before)[0] / seconds:.1%} of a core.")
