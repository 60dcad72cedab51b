"""A real Kafka whose clients and controllers are reached through proxies, which can hold or cut traffic."""

import asyncio
import re
import threading
from contextlib import contextmanager, suppress
from functools import partial

from oddsmith.embedded import EmbeddedKafka
from oddsmith.embedded.node import HOST, free_ports

PRODUCE, END_TXN = 0, 26


class ProxiedKafka(EmbeddedKafka):
    """`address` leads through the proxies, and `internal_address` does not."""

    def __init__(self, folder, nodes=1):
        super().__init__(folder, nodes=nodes)
        self.delay = lambda kind: None
        """Given a request's API key, it may return something to await. The client's connection then breaks
        at once, and the broker gets the request after that."""
        self._cut, self._links, self._servers = None, {}, []
        self._loop = asyncio.new_event_loop()
        ports = free_ports(2 * nodes)
        self._client_ports, self._controller_ports = ports[:nodes], ports[nodes:]

    @property
    def address(self):
        return ",".join(f"{HOST}:{port}" for port in self._client_ports)

    def __enter__(self):
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        for ports, serve in ((self._client_ports, self._client), (self._controller_ports, self._controller)):
            for number, port in enumerate(ports):
                self._servers.append(self._await(asyncio.start_server(partial(serve, number), HOST, port)))
        return super().__enter__()

    def __exit__(self, *error):
        super().__exit__(*error)
        self._await(self._close_proxies())
        self._loop.call_soon_threadsafe(self._loop.stop)

    @contextmanager
    def cut_off(self, number):
        """No traffic passes between that node and the others' controllers, or the others and its own."""
        self._cut = number
        for writer, ends in list(self._links.items()):
            if self._severed(ends):
                self._loop.call_soon_threadsafe(writer.close)
        try:
            yield
        finally:
            self._cut = None

    def _properties(self, node):
        client, voters = self._client_ports[node.number], self._controller_ports
        listeners = {"CLIENT": client, "INTERNAL": node.internal_port, "CONTROLLER": voters[node.number]}
        return super()._properties(node) | {
            "advertised.listeners": ",".join(f"{name}://{HOST}:{port}" for name, port in listeners.items()),
            "controller.quorum.voters": ",".join(f"{n}@{HOST}:{port}" for n, port in enumerate(voters)),
        }

    def _await(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def _severed(self, ends):
        return self._cut in ends and len(ends) == 2

    async def _close_proxies(self):
        for server in self._servers:
            server.close()
        for task in (tasks := asyncio.all_tasks() - {asyncio.current_task()}):
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _client(self, number, reader, writer):
        async def admit(request):
            if held := self.delay(int.from_bytes(request[4:6])):
                writer.close()
                await held
            return True

        await _relay(reader, writer, self._nodes[number].client_port, admit)

    async def _controller(self, number, reader, writer):
        async def admit(request):
            # A node's client id ends in its number.
            client_id = request[14 : 14 + int.from_bytes(request[12:14])]
            self._links[writer] = {number, int(re.findall(rb"\d+", client_id)[-1])}
            return not self._severed(self._links[writer])

        await _relay(reader, writer, self._nodes[number].controller_port, admit)
        self._links.pop(writer, None)


async def _relay(reader, writer, port, admit):
    """Passes on each request that is admitted, and all the answers."""

    async def answer(answers):
        with suppress(OSError):
            while data := await answers.read(1 << 20):
                writer.write(data)
        writer.close()

    answering = None
    with suppress(OSError, EOFError, asyncio.CancelledError):
        answers, onward = await asyncio.open_connection(HOST, port, limit=1 << 20)
        answering = asyncio.create_task(answer(answers))
        while not answering.done():
            size = await reader.readexactly(4)
            if not await admit(request := size + await reader.readexactly(int.from_bytes(size))):
                break
            onward.write(request)
            if writer.is_closing():
                await asyncio.wait([answering], timeout=1)
    writer.close()
    if answering:
        answering.cancel()
        onward.close()
