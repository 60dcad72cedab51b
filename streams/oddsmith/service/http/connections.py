"""Keeping idle connections from taking the process's descriptors. aiohttp has no limit of its own."""

import asyncio
import math
import resource
import socket
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web
from aiohttp.typedefs import Handler

IDLE_SECONDS = 120.0
_MOST, _SWEEP_SECONDS = 4096, 5.0


class ConnectionLimiter:
    """Closes a connection that has been idle too long, and the longest idle when there are too many."""

    def __init__(self) -> None:
        descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        self._most = _MOST if descriptors == resource.RLIM_INFINITY else min(_MOST, descriptors // 3)
        self._idle_since: dict[web.RequestHandler, float] = {}

    @web.middleware
    async def track(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        self._idle_since[request.protocol] = math.inf
        try:
            return await handler(request)
        finally:
            self._idle_since[request.protocol] = time.monotonic()

    @asynccontextmanager
    async def accepting(self, server: web.Server, listener: socket.socket) -> AsyncIterator[None]:
        def accept() -> web.RequestHandler:
            self._close_idle(server, before=-math.inf)
            self._idle_since[connection := server()] = time.monotonic()
            return connection

        async def sweep() -> None:
            while True:
                await asyncio.sleep(_SWEEP_SECONDS)
                self._close_idle(server, before=time.monotonic() - IDLE_SECONDS)
                self._idle_since = {each: self._since(each) for each in server.connections}

        listening = await asyncio.get_running_loop().create_server(accept, sock=listener)
        sweeping = asyncio.create_task(sweep())
        try:
            yield
        finally:
            sweeping.cancel()
            listening.close()

    def _close_idle(self, server: web.Server, before: float) -> None:
        if len(connections := server.connections) >= self._most or before > -math.inf:
            ranked = sorted((each for each in connections if each.transport), key=self._since)
            for rank, each in enumerate(ranked):
                if each.transport and (len(ranked) - rank >= self._most or self._since(each) < before):
                    each.transport.abort()

    def _since(self, connection: web.RequestHandler) -> float:
        return self._idle_since.get(connection) or time.monotonic()
