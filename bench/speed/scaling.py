"""How the service's cost for an event changes with the events, the topics and the workers."""

from collections.abc import Sequence

import click
import numpy as np

from bench.library.timing import print_head, print_row
from bench.speed.stage import Feed, broker, cpu, settle
from tests.service.workers import Service

_CASES = {
    "39 fields, 4 partitions, 2 classes": ({}, {}),
    "1,000 events a second": ({"rate": 1000}, {}),
    "50,000 events a second": ({"rate": 50_000}, {}),
    "5 fields": ({"fields": 5}, {}),
    "200 fields": ({"fields": 200}, {}),
    "1 partition": ({}, {"partitions": 1}),
    "64 partitions": ({}, {"partitions": 64}),
    "20 classes": ({"classes": 20}, {"classes": ",".join(map(str, range(20)))}),
}
"""How the traffic and the settings differ from the defaults."""
_TEAMS = {
    "1 worker": ["all"],
    "2 workers": ["all"] * 2,
    "4 workers": ["all"] * 4,
    "A scorer, a joiner and a trainer": ["scorer", "joiner", "trainer"],
    "The same with 2 scorers": ["scorer", "scorer", "joiner", "trainer"],
}
_rate = click.option("--rate", default=10_000, help="Events a second.")
_seconds = click.option("--seconds", default=15)


@click.command()
@_rate
@_seconds
def shapes(rate: int, seconds: int) -> None:
    """CPU per event by rate, fields, partitions and classes, between retrains."""
    print_head(f"At {rate:,} events a second", "µs an event")
    with broker() as make:
        for name, (traffic, settings) in _CASES.items():
            with make(**settings) as service:
                (cost,) = _costs(service, ["all"], seconds, **{"rate": rate} | traffic)
            print_row(name, f"{cost:.1f}")


@click.command()
@_rate
@_seconds
def workers(rate: int, seconds: int) -> None:
    """CPU per event by the number of processes and their roles, between retrains."""
    print_head(f"At {rate:,} events a second", "µs an event", "By process")
    with broker() as make:
        for name, roles in _TEAMS.items():
            with make() as service:
                costs = _costs(service, roles, seconds, rate)
            print_row(name, f"{costs.sum():.1f}", ", ".join(f"{cost:.1f}" for cost in costs))


def _costs(service: Service, roles: Sequence[str], seconds: int, rate: int, **traffic: int) -> np.ndarray:
    """In each process, with a model serving."""
    team = [service.start(role=role, retrain_every="1h") for role in roles]
    for worker in team * 2:  # The last to join takes partitions from the first.
        worker.ready()
    feed = Feed(service, **traffic)
    feed.send(20_000, 1e6)
    settle(feed, *team)
    team[0].until(lambda status: status["model"])
    before = [cpu(worker.process)[0] for worker in team]
    feed.send(seconds * rate, rate)
    settle(feed, *team)
    return np.subtract([cpu(worker.process)[0] for worker in team], before) * 1e6 / (seconds * rate)
