"""One process of the service, from its start to its stop."""

import asyncio
import gc
import logging
import signal
import socket
import sys
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress

from oddsmith.kafka.connection import connect
from oddsmith.kafka.group import Group, Partitions
from oddsmith.kafka.tasks import abandonable, heed_cancellation, report_unless_handled, together
from oddsmith.mail import server as mail
from oddsmith.service.creation import establish
from oddsmith.service.http import server
from oddsmith.service.joining import join_partition
from oddsmith.service.saving import save_shards
from oddsmith.service.scoring import score_partitions
from oddsmith.service.training import train
from oddsmith.service.warming import warm_up
from oddsmith.service.watch.cluster import watch_cluster
from oddsmith.service.worker import Worker
from oddsmith.setting_types import Address
from oddsmith.settings import Settings

logger = logging.getLogger(__name__)

_STOP_SIGNALS = signal.SIGTERM, signal.SIGINT
_SLOW_START_SECONDS = 10.0


def run(
    settings: Settings,
    listener: socket.socket,
    mail_sockets: Mapping[str, socket.socket],
    check: Callable[[], None] | None = None,
) -> None:
    """Runs until SIGTERM or Ctrl-C. `check` is called every second, and may raise."""
    # Each kernel lets go of the GIL, and would wait 5 ms to get it back from a retrain's Python code.
    sys.setswitchinterval(0.0005)
    handlers = {number: signal.getsignal(number) for number in _STOP_SIGNALS}
    try:
        # Not uvloop: its write to a connection that has just closed raises an error that aiokafka dies of.
        with suppress(asyncio.CancelledError):
            asyncio.run(_serve(settings, listener, mail_sockets, check))
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    logger.info("Stopped.")


async def _serve(
    settings: Settings,
    listener: socket.socket,
    mail_sockets: Mapping[str, socket.socket],
    check: Callable[[], None] | None,
) -> None:
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    assert task is not None
    loop.set_exception_handler(report_unless_handled)
    for number in _STOP_SIGNALS:
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(task.cancel))

    address = Address(*listener.getsockname()[:2])
    async with connect(settings) as admin:
        worker = Worker(await establish(settings, admin), admin)
        async with (
            server.serving(worker, listener),
            mail.serving(worker, mail_sockets),
            worker.agents,
            together() as tasks,
        ):
            logger.info("Kafka is at %s, and the status at http://%s/", settings.brokers, address)
            heed_cancellation()
            tasks.create_task(worker.catalog.follow())
            tasks.create_task(watch_cluster(worker))
            tasks.create_task(worker.trimmer.run())
            await _compile(worker)
            if worker.serving:
                tasks.create_task(worker.serving.run())
            for role in worker.roles:
                worker.groups[role] = _group(worker, role)
                tasks.create_task(worker.groups[role].run())
            while check:
                check()
                await asyncio.sleep(1)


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
    settings, layout, name = worker.settings, worker.layout, f"{worker.settings.name}.{role}"
    if role == "joiner":
        return Group(settings, name, [layout.observations], lambda own: join_partition(worker, *own))
    if role == "trainer":
        return Group(settings, name, [layout.examples.topic], lambda own: train(worker, *own))

    def work(own: Partitions) -> Awaitable[None]:
        return (save_shards if own[0].topic == layout.counts else score_partitions)(worker, own)

    return Group(
        settings, name, [settings.events_topic, settings.labels_topic, layout.counts], work, settings.scorers
    )
