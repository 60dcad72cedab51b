"""Rows go to Kafka as events, and their labels follow as records of their own, as they become known."""

import asyncio
import base64
import heapq
import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import orjson
import pyarrow as pa
from aiokafka import TopicPartition
from aiokafka.admin import AIOKafkaAdminClient

from oddsmith.errors import UserError
from oddsmith.files import Rows, parts
from oddsmith.kafka import packing
from oddsmith.kafka.connection import connect
from oddsmith.kafka.topics import DEFAULT_MESSAGE_BYTES, Topic, ensure_topics, topic_configs
from oddsmith.kafka.transactions import Outbox, Writer
from oddsmith.settings import Settings
from oddsmith_core.batches import NO_LABEL, Batch
from oddsmith_core.data.labels import AUDIT_FIELD
from oddsmith_core.features.marks import stand_in_ids
from oddsmith_core.features.reader import REPORTER_FIELD
from oddsmith_core.kernels.ragged import Ragged

_BARE_LABEL = r"0|-?[1-9][0-9]{0,8}|true|false"
_STEP_EVENTS = 8192
_STEP_SECONDS = 0.02
"""At a set rate, events go out in steps of about this long."""
_LAST = np.finfo(float).max
"""The time of a label that has none: it follows every event."""


@dataclass(frozen=True)
class Sent:
    """What the brokers have acknowledged."""

    events: int = 0
    labels: int = 0


async def publish(
    settings: Settings,
    batches: Iterable[Rows],
    classes: Sequence[str],
    *,
    label_records: Iterable[Rows] = (),
    rate: float | None = None,
    largest: tuple[int, int] = (0, 0),
    progress: Callable[[Sent], None] = lambda sent: None,
) -> Sent:
    """Send rows that are in time order, at most `rate` events a second. Missing topics are created.

    A label goes out once the rows' own clock has passed its time, and at the end all that are left do.
    `label_records` are labels with no row, in time order, as `Source.label_records` gives them.
    `largest` is `Source.largest`: if that row cannot pass, nothing is sent. Cancel the task to stop early.
    """
    topics = [Topic(name, settings.partitions) for name in (settings.events_topic, settings.labels_topic)]
    async with connect(settings) as admin:
        partitions = await ensure_topics(admin, topics)
        batch_bytes = await _batch_bytes(admin, settings, largest)
        async with Writer(settings, None, batch_bytes) as writer:
            sent, start = Sent(), time.monotonic()
            size = _STEP_EVENTS if rate is None else int(np.clip(rate * _STEP_SECONDS, 1, _STEP_EVENTS))
            for step in _steps(batches, size, label_records):
                hashes, quoted = stand_in_ids(
                    np.ones(len(step), np.bool_), step.ids, "", np.arange(len(step))
                )
                if isinstance(step, Rows):
                    if rate is not None:
                        await asyncio.sleep(start + (sent.events + len(step) - 1) / rate - time.monotonic())
                    topic, values = settings.events_topic, _event_values(step, settings)
                    after = Sent(sent.events + len(step), sent.labels)
                else:
                    topic, values = settings.labels_topic, _label_values(step, quoted, classes, settings)
                    after = Sent(sent.events, sent.labels + len(step))
                outbox = _outbox(topic, hashes % np.uint64(partitions[topic]), step.ids, values)
                await writer.send(outbox)
                progress(sent := after)
    return sent


async def _batch_bytes(admin: AIOKafkaAdminClient, settings: Settings, largest: tuple[int, int]) -> int:
    configs = await topic_configs(admin, [settings.events_topic, settings.labels_topic])
    limits = {
        name: int(each.get("max.message.bytes", DEFAULT_MESSAGE_BYTES)) for name, each in configs.items()
    }
    (size, row), limit = largest, limits[settings.events_topic]
    if size + packing.BATCH_OVERHEAD + packing.RECORD_OVERHEAD > limit:
        raise UserError(
            f"Row {row:,} takes {size:,} bytes, and the topic {settings.events_topic} allows {limit:,}. "
            "Nothing was sent. Raise the topic's max.message.bytes, or leave that row out."
        )
    return min(DEFAULT_MESSAGE_BYTES, *limits.values())


@dataclass(frozen=True)
class _Labels(Batch):
    times: np.ndarray
    ids: Ragged
    labels: np.ndarray
    audited: np.ndarray
    reporters: Ragged
    places: np.ndarray
    """Of their events in the stream, which settles ties."""


class _PendingLabels:
    """Labels whose time has not come: sorted runs, in a heap by their first."""

    def __init__(self) -> None:
        self._runs: list[tuple[float, int, _Labels]] = []
        self._rows = 0

    def add(self, rows: Rows, withdrawals: bool = False) -> None:
        """`withdrawals` says that a row with no label takes one back."""
        places = np.arange(self._rows, self._rows + len(rows))
        self._rows += len(rows)
        labelled = np.flatnonzero((rows.labels != NO_LABEL) | withdrawals)
        order = labelled[np.argsort(rows.label_times[labelled], kind="stable")]
        times = np.minimum(rows.label_times, _LAST)
        self._push(_Labels(times, rows.ids, rows.labels, rows.audited, rows.reporters, places)[order])

    def known_before(self, moment: float) -> Iterator[_Labels]:
        due = []
        while self._runs and self._runs[0][0] < moment:
            run = heapq.heappop(self._runs)[2]
            count = int(np.searchsorted(run.times, moment))
            due.append(run[:count])
            self._push(run[count:])
        if due:
            labels = _Labels.concatenate(due)
            order = np.lexsort((labels.places, labels.times))
            for first in range(0, len(order), _STEP_EVENTS):
                yield labels[order[first : first + _STEP_EVENTS]]

    def _push(self, run: _Labels) -> None:
        if len(run):
            heapq.heappush(self._runs, (run.times[0], run.places[0], run))


def _steps(
    batches: Iterable[Rows], size: int, label_records: Iterable[Rows] = ()
) -> Iterator[Rows | _Labels]:
    pending, records, read_until = _PendingLabels(), iter(label_records), -np.inf

    def known_before(moment: float) -> Iterator[_Labels]:
        nonlocal read_until
        while read_until < moment and (more := next(records, None)):
            pending.add(more, withdrawals=True)
            read_until = min(more.times[-1], _LAST)
            yield from pending.known_before(min(read_until, moment))
        yield from pending.known_before(moment)

    for rows in batches:
        pending.add(rows)
        for first in range(0, len(rows), size):
            yield from known_before(rows.times[first])
            yield rows[first : first + size]
    yield from known_before(np.inf)


def _event_values(rows: Rows, settings: Settings) -> Ragged:
    if settings.format == "json":
        return rows.events
    try:
        messages = [
            event["mail"].encode() if "mail" in event else base64.b64decode(event["mail_base64"])
            for event in map(orjson.loads, rows.events.to_bytes())
        ]
    except (KeyError, AttributeError, TypeError, ValueError):
        raise UserError(
            "--format rfc822 sends raw messages, and a row has no readable 'mail' or 'mail_base64' field. "
            "Give mail, or use --format json."
        ) from None
    return Ragged.from_bytes(messages)


def _label_values(labels: _Labels, quoted_ids: Ragged, classes: Sequence[str], settings: Settings) -> Ragged:
    present, codes = np.unique(2 * labels.labels.astype(np.int64) + labels.audited, return_inverse=True)
    tails = []
    for code in present.tolist():
        name, audited = classes[code // 2] if code >= 0 else None, code % 2
        value = orjson.Fragment(name) if name and re.fullmatch(_BARE_LABEL, name) else name
        members = {settings.label_field: value} | ({AUDIT_FIELD: True} if audited else {})
        tails.append(b"," + orjson.dumps(members)[1:])
    head = f"{{{orjson.dumps(settings.id_field).decode()}:"
    pieces = [head, parts.to_text(quoted_ids)]
    if len(labels.reporters.values):
        opening = f',"{REPORTER_FIELD}":'.encode()
        reporters = [each and opening + orjson.dumps(each.decode()) for each in labels.reporters.to_bytes()]
        pieces.append(pa.array(reporters, parts.TEXT))
    return parts.to_ragged(parts.joined(*pieces, pa.array(tails, parts.TEXT).take(codes)))


def _outbox(topic: str, partitions: np.ndarray, keys: Ragged, values: Ragged) -> Outbox:
    outbox, records = Outbox(), packing.RecordRows(keys, np.zeros(len(keys), np.bool_), values)
    for partition in np.unique(partitions).tolist():
        outbox.rows[TopicPartition(topic, partition)] = records[partitions == partition]
    return outbox
