"""Writing records to several partitions, all of them or none."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Self

import numpy as np
from aiokafka import AIOKafkaProducer, TopicPartition

from oddsmith.kafka.connection import client_options
from oddsmith.kafka.packing import BATCH_OVERHEAD, Message, Packed, Rows, runs, size_of
from oddsmith.kafka.tasks import together
from oddsmith.settings import Settings

TRANSACTION_SECONDS = 30
"""A transaction that takes longer is given up, here and by the broker."""
_CLOSE_SECONDS = 1.0


class Outbox:
    """The records of one transaction, by partition: single messages, or many in columns."""

    def __init__(self) -> None:
        self.messages: dict[TopicPartition, list[Message]] = defaultdict(list)
        self.rows: dict[TopicPartition, Rows] = {}
        self.size = 0
        """Bytes in the single messages."""

    def add(
        self,
        partition: TopicPartition,
        value: bytes | None,
        key: bytes | None = None,
        headers: Sequence[tuple[str, bytes]] = (),
    ) -> None:
        self.messages[partition].append((key, value, [*headers]))
        self.size += len(value or b"")

    def split_off(self, partition: TopicPartition) -> "Outbox":
        other = Outbox()
        if partition in self.messages:
            other.messages[partition] = self.messages.pop(partition)
        return other


class Writer:
    """A transactional producer. Starting it fences every earlier one with its id, and ends their transaction.

    With no id it only sends. Batches stay within `batch_bytes`, or their topic's entry in `limits`. After any
    error it is of no further use.
    """

    def __init__(
        self,
        settings: Settings,
        transactional_id: str | None,
        batch_bytes: int,
        limits: Mapping[str, int] | None = None,
    ) -> None:
        self._limits = defaultdict(lambda: batch_bytes, limits or {})
        self._transactional = transactional_id is not None
        self._producer = AIOKafkaProducer(
            **client_options(settings),
            transactional_id=transactional_id,
            transaction_timeout_ms=TRANSACTION_SECONDS * 1000,
            request_timeout_ms=TRANSACTION_SECONDS * 1000 // 2,
            retry_backoff_ms=20,
            enable_idempotence=True,
        )

    async def __aenter__(self) -> Self:
        try:
            await asyncio.wait_for(self._producer.start(), TRANSACTION_SECONDS)
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        # With the broker away, stopping would wait for ever to deliver what is left.
        try:
            with suppress(Exception):
                await asyncio.wait_for(self._producer.stop(), _CLOSE_SECONDS)
        finally:
            if sender := self._producer._sender.sender_task:
                sender.cancel()
            await self._producer.client.close()

    async def begin(self) -> None:
        await self._producer.begin_transaction()

    async def send(self, outbox: Outbox) -> None:
        """Returns once the brokers have every record."""
        async with together() as tasks:
            for partition in outbox.messages.keys() | outbox.rows.keys():
                tasks.create_task(self._send(partition, outbox))

    async def commit(self) -> None:
        await self._producer.commit_transaction()

    async def _send(self, partition: TopicPartition, outbox: Outbox) -> None:
        for batch in self._batches(partition, outbox):
            delivery = await self._producer.send_batch(batch, partition.topic, partition=partition.partition)
            # A commit would succeed after a refused batch, so each one's fate is awaited.
            await delivery

    def _batches(self, partition: TopicPartition, outbox: Outbox) -> Iterator[Packed]:
        room = self._limits[partition.topic] - BATCH_OVERHEAD
        if rows := outbox.rows.get(partition):
            yield from (Packed.of_rows(rows[run], self._transactional) for run in runs(rows.sizes, room))
        if messages := outbox.messages.get(partition):
            for run in runs(np.array([*map(size_of, messages)]), room):
                yield Packed.of_messages(messages[run], self._transactional)
