"""POST /score: the stream's own model and counts, for callers that cannot wait for Kafka.

It shares the event loop with the stream. So a large body is read in a thread, and scored a slice at a time.
"""

import asyncio
import re
import time
from typing import Any

import msgspec
import orjson
import pybase64
from aiohttp import web

from oddsmith.kafka.tasks import abandonable
from oddsmith.service.serving import Serving
from oddsmith.service.worker import Worker
from oddsmith_core.batches import Events, Rejection
from oddsmith_core.features.limits import RECORD_BYTES
from oddsmith_core.features.reader import Reader
from oddsmith_core.kernels.ragged import Ragged
from oddsmith_core.scoring.scorer import Scorer

BODY_BYTES = RECORD_BYTES
MOST_EVENTS = 10_000
STATUSES = (200, 400, 404, 408, 413, 429, 503)

_SMALL_BYTES = 16 << 10
_LARGE_AT_ONCE = 64
_SHARE_BYTES = 10 << 20
"""A body counts as one large body for each so many bytes that it may have."""
_BODY_SECONDS = 30.0
_SLICE_FEATURES = 8192
_PAUSE_SECONDS = 0.001
"""Between slices. A commit takes many turns of the loop, and should not wait for a slice in each."""
_LIST = re.compile(rb"\s*\[")
_members = msgspec.json.Decoder(list[msgspec.Raw])


class _Refusal(Exception):
    def __init__(self, status: int, reason: str, error: str) -> None:
        self.status, self.body = status, _error(reason, error)


class ScoreEndpoint:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        # Not the stream's reader, whose names of fields get published. Each is for one thread.
        self._reader, self._large_reader = (Reader(worker.settings.schema()) for _ in range(2))
        self._one_at_a_time = asyncio.Lock()
        self._large = 0

    async def answer(self, request: web.Request) -> web.Response:
        started = time.perf_counter()
        try:
            status, body = 200, await self._admit(request)
        except _Refusal as refusal:
            status, body = refusal.status, refusal.body
        self._worker.state.answered(status, time.perf_counter() - started)
        headers = {"Retry-After": "1"} if status in (429, 503) else None
        return web.json_response(body=body, status=status, headers=headers)

    async def _admit(self, request: web.Request) -> bytes:
        serving, size = self._worker.serving, request.content_length
        if serving is None:
            raise _Refusal(404, "no_scorer", f"this process is a {self._worker.roles[0]}; call a scorer")
        if not serving.ready.is_set():
            raise _Refusal(503, "not_ready", "the model and the counts are not loaded yet; see /readyz")
        if size is not None and size > BODY_BYTES:
            raise _too_large()
        most = BODY_BYTES if size is None or "Content-Encoding" in request.headers else size
        shares = -(-most // _SHARE_BYTES) if most > _SMALL_BYTES else 0
        if self._large + shares > _LARGE_AT_ONCE:
            raise _Refusal(429, "busy", "too many large bodies are in hand already; try again")
        self._large += shares
        try:
            body = await _body_of(request)
            if len(body) <= _SMALL_BYTES:
                return await self._score(serving, *_read(self._reader, body, request.content_type))
            async with self._one_at_a_time:
                read = await abandonable(_read, self._large_reader, body, request.content_type)
                return await self._score(serving, *read)
        finally:
            self._large -= shares

    async def _score(
        self, serving: Serving, values: Ragged, events: Events, rejections: list[Rejection], listed: bool
    ) -> bytes:
        if not listed and not len(events):
            kind = rejections[0].kind
            raise _Refusal(413 if kind == "too_large" else 400, kind, rejections[0].detail)
        config, now = self._worker.config, time.time()
        scorer, stale = Scorer(config, serving.replica.counts, self._reader), serving.stale(now)
        scorer.predictor = serving.scorer.predictor
        # Naming the reasons reads each event again, in Python.
        features = _SLICE_FEATURES // 32 if config.reasons else _SLICE_FEATURES
        step = features * len(events) // (len(events.features.values) + len(events) + 1) + 1
        answers = {each.index: _error(each.kind, each.detail) for each in rejections}
        for first in range(0, len(events), step):
            if first:
                await asyncio.sleep(_PAUSE_SECONDS)
            part = events if step >= len(events) else events[first : first + step]
            records = scorer.records(part, scorer.score(part, now, stale), values)
            answers.update(zip(part.indices.tolist(), records.to_bytes(), strict=True))
        return b"[%b]" % b",".join(answers[index] for index in range(len(values))) if listed else answers[0]


async def _body_of(request: web.Request) -> bytes:
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            return await request.read()
    except web.HTTPRequestEntityTooLarge:
        raise _too_large() from None
    except TimeoutError:
        raise _Refusal(408, "too_slow", f"the body did not arrive within {_BODY_SECONDS:.0f} s") from None
    except (web.RequestPayloadError, ConnectionError):
        raise _Refusal(400, "bad_body", "the body is cut short, or not in its Content-Encoding") from None


def _read(reader: Reader, body: bytes, content_type: str) -> tuple[Ragged, Events, list[Rejection], bool]:
    """The records in a body, what they hold, and whether they came as a list."""
    records: list[Any] = [body]
    listed = False
    if reader.schema.format == "json":
        if content_type == "message/rfc822":
            records = [b'{"mail_base64":"%b"}' % pybase64.b64encode(body)]
        elif listed := bool(_LIST.match(body)):
            records = _split(body)
    values = Ragged.from_bytes(records)
    return values, *reader.events(values, origin="http"), listed


def _split(body: bytes) -> list[Any]:
    """Each member as it was written, so that it is read exactly as a record of the stream would be."""
    try:
        members = _members.decode(body)
    except (msgspec.DecodeError, RecursionError) as error:
        raise _Refusal(400, "bad_json", f"the list cannot be read: {error}") from None
    if len(members) > MOST_EVENTS:
        detail = f"the list has {len(members):,} events; send at most {MOST_EVENTS:,} at a time"
        raise _Refusal(413, "too_large", detail)
    return members


def _too_large() -> _Refusal:
    return _Refusal(413, "too_large", f"a body may have {BODY_BYTES >> 20} MB; send fewer events at a time")


def _error(reason: str, error: str) -> bytes:
    return orjson.dumps({"error": error.encode(errors="replace").decode(), "reason": reason})
