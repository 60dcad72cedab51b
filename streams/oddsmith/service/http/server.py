"""The routes, and the server's life."""

import logging
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import orjson
from aiohttp import web
from aiohttp.http import HttpProcessingError
from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.aiohttp import make_aiohttp_handler

from oddsmith.service.http.access import guard
from oddsmith.service.http.connections import ConnectionLimiter
from oddsmith.service.http.scores import BODY_BYTES, ScoreEndpoint
from oddsmith.service.watch.metrics import Metrics
from oddsmith.service.watch.page import HEADERS, render
from oddsmith.service.watch.status import status, unready
from oddsmith.service.worker import Worker

logger = logging.getLogger(__name__)
# A malformed request is the caller's mistake, and its text may hold the token.
logger.addFilter(
    lambda record: (
        not isinstance(record.exc_info and record.exc_info[1], HttpProcessingError | web.RequestPayloadError)
    )
)


@asynccontextmanager
async def serving(worker: Worker, listener: socket.socket) -> AsyncIterator[None]:
    async def page(_: web.Request) -> web.Response:
        return web.Response(text=await render(worker), content_type="text/html", headers=HEADERS)

    async def healthz(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def readyz(_: web.Request) -> web.Response:
        reason = unready(worker)
        return web.Response(text=f"{reason or 'ok'}\n", status=503 if reason else 200)

    async def status_json(_: web.Request) -> web.Response:
        return web.json_response(body=orjson.dumps(status(worker)))

    registry = CollectorRegistry()
    registry.register(Metrics(worker))
    ProcessCollector(namespace="oddsmith", registry=registry)
    connections = ConnectionLimiter()
    middlewares = [connections.track, guard(worker.settings.http_token)]
    app = web.Application(middlewares=middlewares, client_max_size=BODY_BYTES)
    app.router.add_get("/", page)
    app.router.add_get("/healthz", healthz)
    app.router.add_get("/readyz", readyz)
    app.router.add_get("/status", status_json)
    app.router.add_get("/metrics", make_aiohttp_handler(registry))
    app.router.add_post("/score", ScoreEndpoint(worker).answer)
    runner = web.AppRunner(app, access_log=None, logger=logger, shutdown_timeout=1.0)
    await runner.setup()
    try:
        assert runner.server is not None
        async with connections.accepting(runner.server, listener):
            yield
    finally:
        await runner.cleanup()
