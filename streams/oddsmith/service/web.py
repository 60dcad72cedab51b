"""The HTTP endpoints. None changes any state."""

import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import orjson
from aiohttp import web
from prometheus_client import CollectorRegistry
from prometheus_client.aiohttp import make_aiohttp_handler

from oddsmith.service.metrics import Metrics
from oddsmith.service.status import status, unready
from oddsmith.service.worker import Worker


@asynccontextmanager
async def serving(worker: Worker, listener: socket.socket) -> AsyncIterator[None]:
    async def healthz(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def readyz(_: web.Request) -> web.Response:
        reason = unready(worker)
        return web.Response(text=f"{reason or 'ok'}\n", status=503 if reason else 200)

    async def status_json(_: web.Request) -> web.Response:
        return web.json_response(body=orjson.dumps(status(worker)))

    registry = CollectorRegistry()
    registry.register(Metrics(worker))
    app = web.Application()
    app.router.add_get("/healthz", healthz)
    app.router.add_get("/readyz", readyz)
    app.router.add_get("/status", status_json)
    app.router.add_get("/metrics", make_aiohttp_handler(registry))
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1.0)
    await runner.setup()
    try:
        await web.SockSite(runner, listener).start()
        yield
    finally:
        await runner.cleanup()
