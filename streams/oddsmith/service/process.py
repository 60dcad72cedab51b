"""One process of the service, from its start to its stop."""

import asyncio
import gc
import logging
import signal
import socket
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

from aiokafka import TopicPartition
from aiokafka.errors import KafkaError

from oddsmith.kafka.connection import connect
from oddsmith.kafka.group import Group
from oddsmith.kafka.tasks import abandonable, heed_cancellation, together
from oddsmith.kinds import Address
from oddsmith.service.creation import establish
from oddsmith.service.desk import Desk
from oddsmith.service.http import server
from oddsmith.service.joining import join_partition
from oddsmith.service.saving import save_shard
from oddsmith.service.scoring import score_partition
from oddsmith.service.training import train
from oddsmith.service.warming import warm_up
from oddsmith.service.worker import Worker
from oddsmith.settings import Settings

logger = logging.getLogger(__name__)

_STOP_SIGNALS = signal.SIGTERM, signal.SIGINT
_SLOW_START_SECONDS = 10.0


def run(settings: Settings, listener: socket.socket, check: Callable[[], None] | None = None) -> None:
    """Runs until SIGTERM or Ctrl-C. `check` is called every second, and may raise."""
    # Each kernel lets go of the GIL, and would wait 5 ms to get it back from a retrain's Python code.
    sys.setswitchinterval(0.0005)
    handlers = {number: signal.getsignal(number) for number in _STOP_SIGNALS}
    try:
        # Not uvloop: its write to a connection that has just closed raises an error that aiokafka dies of.
        with suppress(asyncio.CancelledError):
            asyncio.run(_serve(settings, listener, check))
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    logger.info("Stopped.")


async def _serve(settings: Settings, listener: socket.socket, check: Callable[[], None] | None) -> None:
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    assert task is not None
    loop.set_exception_handler(_report)
    for number in _STOP_SIGNALS:
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(task.cancel))

    address = Address(*listener.getsockname()[:2])
    async with connect(settings) as admin:
        worker = Worker(await establish(settings, admin), admin)
        async with server.serving(worker, listener), worker.agents, together() as tasks:
            logger.info("Kafka is at %s, and the status at http://%s/", settings.brokers, address)
            heed_cancellation()
            tasks.create_task(worker.catalog.follow())
            await _compile(worker)
            if worker.serving:
                tasks.create_task(worker.serving.run())
            for role in worker.roles:
                worker.groups[role] = _group(worker, role)
                tasks.create_task(worker.groups[role].run())
            while check:
                check()
                await asyncio.sleep(1)


def _report(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """aiokafka sets one error on several futures. It has been dealt with where it was awaited."""
    if not isinstance(context.get("exception"), KafkaError):
        loop.default_exception_handler(context)


async def _compile(worker: Worker) -> None:
    notice = asyncio.get_running_loop().call_later(
        _SLOW_START_SECONDS, logger.info, "Compiling kernels. Later starts find them in the cache."
    )
    await abandonable(warm_up, worker.settings, worker.state.note_kernel)
    notice.cancel()
    worker.state.compiled = True
    gc.collect()
    gc.freeze()


def _group(worker: Worker, role: str) -> Group:
    settings, layout = worker.settings, worker.layout
    works: dict[str, Callable[[Worker, TopicPartition], Awaitable[None]]]
    if role == "scorer":
        score = partial(score_partition, Desk(worker))
        works = {settings.events_topic: score, settings.labels_topic: score, layout.counts: save_shard}
    else:
        works = {layout.observations: join_partition} if role == "joiner" else {layout.examples.topic: train}

    async def work(partition: TopicPartition) -> None:
        await works[partition.topic](worker, partition)

    return Group(settings, f"{settings.name}.{role}", list(works), work)
