"""How soon the service recovers, and whether it grows."""

import sys
import time
from collections.abc import Sequence

import click
import numpy as np
import psutil

from bench.speed.stage import Feed, broker, settle

_SAMPLE_SECONDS, _LEVEL = 2, 1.03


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
@click.option("--minutes", default=30)
@click.option("--rate", default=10_000, help="At this rate, --max-waiting is reached after 17 minutes.")
@click.option("--fields", default=8, help="More take more disk: about 60 bytes each for every event.")
@click.option("--set", "settings", multiple=True, metavar="NAME=VALUE", help="A setting beside the defaults.")
def soak(minutes: int, rate: int, fields: int, settings: Sequence[str]) -> None:
    """Whether memory is level under ever-new ids, once the window and the waiting events are at their limits.

    It is if the last sixth of the run took at most 3% more than the sixth before. The exit status says so
    too.
    """
    with broker() as make, make(**dict(each.split("=", 1) for each in settings)) as service:
        worker, feed, memory = service.start().ready(), Feed(service, fields), []
        process = psutil.Process(worker.process.pid)
        for minute in range(1, minutes + 1):
            for _ in range(60 // _SAMPLE_SECONDS):
                feed.send(_SAMPLE_SECONDS * rate, rate)
                # The cache's files are mapped, and the system takes their pages back when it needs them.
                memory.append((info := process.memory_info()).rss - getattr(info, "shared", 0))
            status = worker.until(lambda status: status["trainer"])
            cache = sum(file.stat().st_size for file in service.folder.rglob("*.spool"))
            click.echo(
                f"minute {minute}: memory {memory[-1] / 1e6:,.0f} MB, {process.num_fds()} descriptors, "
                f"cache {cache / 1e6:,.0f} MB, {status['waiting']:,} waiting, "
                f"{status['trainer']['examples']:,} examples, lag {sum(status['lag'].values()):,}"
            )
    before, last = (np.median(part) for part in np.array_split(memory, 6)[-2:])
    level = last <= _LEVEL * before
    click.echo(
        f"Memory is {'level' if level else 'NOT level'}: {before / 1e6:,.0f} MB, then {last / 1e6:,.0f} MB, "
        f"with a peak of {max(memory) / 1e6:,.0f} MB."
    )
    sys.exit(not level)
