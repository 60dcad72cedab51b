"""The joiner alone, with its writes to disk and without Kafka."""

import resource
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
import numpy as np

from oddsmith.disk_archive import DiskArchive
from oddsmith_core import wire
from oddsmith_core.batches import NO_LABEL, CountUpdates, Labels, Observations, Sightings, Watermark
from oddsmith_core.data import evidence
from oddsmith_core.data.config import Config
from oddsmith_core.joining.joiner import Joiner, JoinerState
from oddsmith_core.kernels.ragged import Ragged
from oddsmith_core.sketch.tally import Tally

PER_SECOND = 1000


def traffic(total: int, size: int, share: float, delay: float, fields: int = 40) -> Iterator[Observations]:
    """Batches of new events. A share of them get a label, on average `delay` seconds later."""
    rng = np.random.default_rng(0)
    keys = (rng.zipf(1.3, (size, fields)) % 100_000 + (np.arange(fields) << 40)).astype(np.uint64)
    headers = np.zeros(size, evidence.HEADER)
    headers["weight"] = 1
    rows = Ragged(np.arange(size + 1) * fields, keys.ravel())
    packed = evidence.pack(headers, rows, rows)
    for first in range(0, total, size):
        ids = np.arange(first, first + size, dtype=np.uint64)
        times, audited, until = ids / PER_SECOND, np.zeros(size, bool), (first + size) / PER_SECOND
        said = Labels(ids, times + rng.exponential(delay, size), np.ones(size, np.int16), audited)
        yield Observations(
            Sightings(ids, times, np.full(size, NO_LABEL, np.int16), audited, packed),
            said[rng.random(size) < share],
            (Watermark("events", 0, 1, until), Watermark("labels", 0, 1, until)),
        )


def join(joiner: Joiner, log: Iterator[Observations] | list[Observations]) -> None:
    for position, record in enumerate(log):
        joiner.observe(record, position)
        joiner.drain()
        while joiner.busy:
            joiner.drain()
        if position % 100 == 0:
            joiner.trim()


class TimedTally(Tally):
    seconds = 0.0

    def sum(self, *entries: Any, withdrawn: bool) -> CountUpdates:
        started = time.process_time()
        updates = super().sum(*entries, withdrawn=withdrawn)
        self.seconds += time.process_time() - started
        return updates


def speed(folder: Path) -> None:
    cases = [("skip", 1.0, 1.0), ("negative", 0.2, 1.0), ("skip", 0.2, 200.0)]
    for (unlabelled, share, delay), size in [(case, size) for case in cases for size in (4096, 1)]:
        config = Config(unlabelled=unlabelled, wait=100 * delay)
        log = list(traffic(min(size * 10_000, 1 << 20), size, share, delay))
        joiner = Joiner(config, DiskArchive(folder))
        joiner._tally = tally = TimedTally(config)
        started = time.process_time()
        join(joiner, log)
        own, each = time.process_time() - started - tally.seconds, 1e6 / (len(log) * size)
        print(
            f"{unlabelled}, {share:.0%} labelled after {delay:.0f} s, batches of {size}: "
            f"{own * each:.2f} µs an event, and {tally.seconds * each:.2f} for the counts"
        )


def peak() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000


def memory(folder: Path) -> None:
    before, joiner = peak(), Joiner(Config(), DiskArchive(folder))
    join(joiner, traffic(12_000_000, 4000, 0.2, 1.0, fields=2))
    print(f"{joiner.status()['waiting']:,} waiting: {peak() - before:.0f} MB above {before:.0f} MB at start")
    started = time.process_time()
    size = len(wire.encode(joiner.snapshot()))
    seconds = time.process_time() - started
    print(f"snapshot: {size / 1e6:.0f} MB in {seconds:.1f} s, peak {peak() - before:.0f} MB")


def restore(folder: Path) -> None:
    log = list(traffic(1_000_000, 500, 0.2, 1.0))
    joiner = Joiner(Config(), DiskArchive(folder / "kept"))
    join(joiner, log)
    stored = wire.encode(joiner.snapshot())
    for disk in ("kept", "wiped"):
        started = time.process_time()
        joiner = Joiner(Config(), DiskArchive(folder / disk), wire.decode(stored, JoinerState))
        for position in joiner.missing():
            joiner.refill(log[position], position)
        print(f"disk {disk}: {joiner.status()['waiting']:,} waiting in {time.process_time() - started:.2f} s")


_MEASURES = {measure.__name__: measure for measure in (speed, memory, restore)}


@click.command(help=__doc__)
@click.argument("measure", type=click.Choice(list(_MEASURES)))
def joiner(measure: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        join(Joiner(Config(), DiskArchive(Path(scratch))), traffic(5000, 100, 1.0, 1.0))
        _MEASURES[measure](Path(scratch))
