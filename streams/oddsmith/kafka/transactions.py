"""Writing records to several partitions, all of them or none."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager
from typing import Self

from aiokafka import TopicPartition, errors

from oddsmith.kafka.adapter import PackedBatch, Producer
from oddsmith.kafka.compression import CODECS
from oddsmith.kafka.connection import DENIED, producer_options
from oddsmith.kafka.packing import (
    BATCH_OVERHEAD,
    Headers,
    Message,
    Packed,
    RecordRows,
    pack_messages,
    pack_rows,
)
from oddsmith.settings import Settings

TRANSACTION_SECONDS = 30.0
_REQUEST_BYTES = 16 << 20
"""A request takes no further batch past this size."""


class Outbox:
    """The records of one transaction, by partition: single messages, or many in columns."""

    def __init__(self) -> None:
        self.messages: dict[TopicPartition, list[Message]] = defaultdict(list)
        self.rows: dict[TopicPartition, RecordRows] = {}
        self.row_headers: Headers = ()
        self.size = 0
        """Bytes in the single messages."""

    def add(
        self,
        partition: TopicPartition,
        value: bytes | memoryview | None,
        key: bytes | None = None,
        headers: Headers = (),
    ) -> None:
        self.messages[partition].append((key, value, headers))
        self.size += len(value or b"")

    def add_rows(self, partition: TopicPartition, rows: RecordRows) -> None:
        self.rows[partition] = (
            RecordRows.concatenate([self.rows[partition], rows]) if partition in self.rows else rows
        )

    def split_off(self, partition: TopicPartition) -> "Outbox":
        other = Outbox()
        if partition in self.messages:
            other.messages[partition] = self.messages.pop(partition)
        return other


class Writer:
    """A transactional producer. Starting it fences every earlier one with its id, and ends their transaction.

    With no id it only sends. Batches stay within `batch_bytes`, or their topic's entry in `limits`. The
    broker gives up a transaction after `seconds`, and the writer any one call. After an error it is of no
    further use.
    """

    def __init__(
        self,
        settings: Settings,
        transactional_id: str | None,
        batch_bytes: int,
        limits: Mapping[str, int] | None = None,
        seconds: float = TRANSACTION_SECONDS,
    ) -> None:
        self._settings, self._id, self._seconds = settings, transactional_id, seconds
        self._limits = defaultdict(lambda: batch_bytes, limits or {})
        self._codec = CODECS[settings.compression]
        self._in_transaction = False

    async def __aenter__(self) -> Self:
        self._producer = Producer(
            **producer_options(self._settings),
            transactional_id=self._id,
            transaction_timeout_ms=round(self._seconds * 1000),
        )
        async with self._step("Kafka gave no producer id; its transaction log may lack replicas"):
            await self._producer.__aenter__()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._producer.__aexit__()

    async def send(self, outbox: Outbox) -> dict[TopicPartition, int]:
        """Opens a transaction if none is open. Gives the first offsets, once the brokers have all."""
        queues = {each: self._batches(each, outbox) for each in outbox.messages.keys() | outbox.rows.keys()}
        offsets: dict[TopicPartition, int] = {}
        if not queues:
            return offsets
        async with self._step(f"no broker took the records for {', '.join(sorted({t for t, _ in queues}))}"):
            if self._id and not self._in_transaction:
                if self._producer.commit_unanswered:
                    # Its first copy would commit whatever part of this transaction it found (KIP-890).
                    raise errors.KafkaError("a commit got no answer at first, so the producer is replaced")
                await self._producer.begin_transaction()
                self._in_transaction = True
            while queues:
                offsets = await self._send_one_of_each(queues) | offsets
        return offsets

    async def commit(self) -> None:
        if self._in_transaction:
            async with self._step("the commit got no answer"):
                await self._producer.commit_transaction()
            self._in_transaction = False

    def _batches(self, partition: TopicPartition, outbox: Outbox) -> Iterator[Packed]:
        capacity = self._limits[partition.topic] - BATCH_OVERHEAD
        if rows := outbox.rows.get(partition):
            yield from pack_rows(rows, capacity, outbox.row_headers)
        if messages := outbox.messages.get(partition):
            yield from pack_messages(messages, capacity)

    async def _send_one_of_each(
        self, queues: dict[TopicPartition, Iterator[Packed]]
    ) -> dict[TopicPartition, int]:
        """A request holds one batch for each partition."""
        deliveries, size = {}, 0
        for partition, queue in list(queues.items()):
            if (packed := next(queue, None)) is None:
                del queues[partition]
                continue
            batch = PackedBatch(packed.compressed(self._codec), transactional=self._id is not None)
            deliveries[partition] = await self._producer.send_batch(
                batch, partition.topic, partition=partition.partition
            )
            if (size := size + packed.size) > _REQUEST_BYTES:
                break
        # A commit would succeed without a batch that was refused, so each is awaited.
        results = dict(
            zip(deliveries, await asyncio.gather(*deliveries.values(), return_exceptions=True), strict=True)
        )
        refusals = {partition: each for partition, each in results.items() if isinstance(each, BaseException)}
        for partition, error in sorted(refusals.items(), key=lambda each: not isinstance(each[1], DENIED)):
            error.args = error.args or (partition.topic,)
            raise error
        return {partition: result.offset for partition, result in results.items()}

    @asynccontextmanager
    async def _step(self, failure: str) -> AsyncIterator[None]:
        """aiokafka retries for as long as brokers are away, and asserts what it did not expect of them."""
        try:
            async with asyncio.timeout(self._seconds):
                yield
        except TimeoutError:
            raise errors.KafkaTimeoutError(f"after {self._seconds:.0f} s, {failure}") from None
        except (AssertionError, errors.IllegalOperation) as error:
            raise errors.KafkaError(f"{failure}: {error}") from error


async def fence(settings: Settings, transactional_id: str) -> None:
    """No earlier writer with that id can commit any more."""
    async with Writer(settings, transactional_id, 0):
        pass
