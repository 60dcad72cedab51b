"""The life of the mail listeners, and who may call them."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, suppress
from ipaddress import IPv6Address, ip_address

from oddsmith.kafka.tasks import together
from oddsmith.kafka.topics import ensure_topics
from oddsmith.mail import milter, spamd
from oddsmith.mail.filter import Filter
from oddsmith.mail.intake import MESSAGE_SECONDS, Arriving, Intake
from oddsmith.mail.publisher import Publisher
from oddsmith.service.worker import Worker
from oddsmith.setting_types import Address, Network

logger = logging.getLogger(__name__)

CONNECTIONS = 256
"""Of each listener."""

Conversation = Callable[[Filter, Arriving, asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]
_PROTOCOLS: dict[str, Conversation] = {"spamd": spamd.converse, "milter": milter.converse}


@asynccontextmanager
async def serving(worker: Worker, sockets: Mapping[str, socket.socket]) -> AsyncIterator[None]:
    """Answers on `sockets`, which are by the name of their protocol."""
    if not sockets:
        yield
        return
    publisher, intake = Publisher(worker.settings, worker.state.mail), Intake()
    await ensure_topics(worker.admin, [publisher.topic])
    mail = Filter(worker, publisher)
    # Outside the group, which cancels its tasks at once, so that the queue can still be sent at a stop.
    publishing = asyncio.create_task(publisher.run())
    try:
        async with together() as tasks, AsyncExitStack() as stack:
            stack.callback(tasks.create_task(_outcome(publishing)).cancel)
            for name, listening in sockets.items():
                listener = _Listener(mail, intake, name)
                stack.callback(listener.hang_up)
                stack.callback((await asyncio.start_server(listener.accept, sock=listening)).close)
                logger.info("Listening as %s at %s.", name, Address(*listening.getsockname()[:2]))
            yield
    finally:
        if not publishing.done():
            await publisher.drain()
            publishing.cancel()
            await asyncio.wait([publishing])


async def _outcome(task: asyncio.Task[None]) -> None:
    await asyncio.shield(task)


def may_call(host: str, networks: tuple[Network, ...]) -> bool:
    address = ip_address(host)
    if isinstance(address, IPv6Address) and address.ipv4_mapped:
        address = address.ipv4_mapped
    return address.is_loopback or any(address in network for network in networks)


class _Listener:
    def __init__(self, mail: Filter, intake: Intake, protocol: str) -> None:
        self._mail, self._intake, self._converse = mail, intake, _PROTOCOLS[protocol]
        self._conversations: set[asyncio.Task[None]] = set()

    def accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        peer = writer.get_extra_info("peername")
        if (
            peer
            and may_call(peer[0], self._mail.settings.mail_networks)
            and len(self._conversations) < CONNECTIONS
        ):
            self._conversations.add(task := asyncio.create_task(self._answer(reader, writer)))
            task.add_done_callback(self._conversations.discard)
        else:
            self._mail.counts["turned_away"] += 1
            writer.transport.abort()

    def hang_up(self) -> None:
        for task in self._conversations:
            task.cancel()

    async def _answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError, EOFError), self._intake.message() as message, ExitStack() as unless_done:
            unless_done.callback(writer.transport.abort)
            await self._converse(self._mail, message, reader, writer)
            writer.close()
            await asyncio.wait_for(writer.wait_closed(), MESSAGE_SECONDS)
            unless_done.pop_all()
