"""Writing records to several partitions, all of them or none.

A transaction is three requests: the coordinator is told the partitions, their leaders get the records, and
the coordinator commits. Each can be repeated when its answer is lost. A leader knows a repeated batch by its
sequence number, and refuses any from an epoch that a later producer with the same id has ended.
"""

import asyncio
import struct
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import Any, Self

from aiokafka import TopicPartition, errors
from aiokafka.protocol.produce import ProduceRequest
from aiokafka.protocol.transaction import AddPartitionsToTxnRequest, EndTxnRequest, InitProducerIdRequest
from aiokafka.protocol.types import String

from oddsmith.kafka.brokers import Brokers, check
from oddsmith.kafka.line import REQUEST_SECONDS, Address, Buffer, Question
from oddsmith.kafka.packing import BATCH_OVERHEAD, Message, Packed, Rows, pack_messages, pack_rows
from oddsmith.settings import Settings

TRANSACTION_SECONDS = 30
"""The broker gives up a transaction that takes longer, and a writer any one step of it."""
_ALL_REPLICAS = -1
_REQUEST_BYTES = 16 << 20
"""A request takes no further batch past this size."""
_SEQUENCES = 1 << 31
_COUNT, _BATCH = struct.Struct(">i"), struct.Struct(">ii")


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
        value: bytes | memoryview | None,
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
        self._id, self._brokers = transactional_id, Brokers(settings)
        self._limits = defaultdict(lambda: batch_bytes, limits or {})
        self._sequences: dict[TopicPartition, int] = defaultdict(int)
        self._enlisted: set[TopicPartition] = set()
        """The partitions of the open transaction."""
        self._enlisting: tuple[set[TopicPartition], Question] | None = None
        """The last request to add some. The next is mostly the same."""
        self._produce = Question(ProduceRequest(self._id, _ALL_REPLICAS, REQUEST_SECONDS * 1000, []))

    async def __aenter__(self) -> Self:
        try:
            question = Question(InitProducerIdRequest(self._id, TRANSACTION_SECONDS * 1000))
            granted = await self._insist(self._coordinate, question)
        except BaseException:
            self._brokers.close()
            raise
        self._producer = granted.producer_id, granted.producer_epoch
        self._end = Question(EndTxnRequest(self._id, *self._producer, True))
        return self

    async def __aexit__(self, *_: object) -> None:
        self._brokers.close()

    async def send(self, outbox: Outbox) -> None:
        """Returns once the brokers have every record. It opens a transaction if none is open."""
        queues = {each: self._batches(each, outbox) for each in outbox.messages.keys() | outbox.rows.keys()}
        if self._id and (new := queues.keys() - self._enlisted):
            await self._insist(self._enlist, new)
        # A request holds one batch for each partition, and the next batch waits for the answer.
        while queues:
            batches, size = {}, 0
            for partition, queue in list(queues.items()):
                if size > _REQUEST_BYTES:
                    break
                if batch := next(queue, None):
                    batches[partition], size = batch, size + batch.size
                else:
                    del queues[partition]
            if batches:
                await self._insist(self._deliver, batches)

    async def commit(self) -> None:
        if self._enlisted:
            await self._insist(self._coordinate, self._end)
            self._enlisted = set()

    def _batches(self, partition: TopicPartition, outbox: Outbox) -> Iterator[Packed]:
        room = self._limits[partition.topic] - BATCH_OVERHEAD
        rows, messages = outbox.rows.get(partition), outbox.messages.get(partition)
        for batches in (pack_rows(rows, room) if rows else (), pack_messages(messages or (), room)):
            for batch in batches:
                sequence = self._sequences[partition]
                self._sequences[partition] = (sequence + batch.count) % _SEQUENCES
                yield batch.sealed(*self._producer, sequence, transactional=self._id is not None)

    async def _insist(self, step: Callable[[Any], Awaitable[Any]], argument: object) -> Any:
        return await self._brokers.insist(partial(step, argument), _failed)

    async def _coordinate(self, question: Question) -> Any:
        if self._id is None:
            response = await self._brokers.ask_any(question)
        else:
            response = await self._brokers.ask(await self._brokers.coordinator(self._id), question)
        check(response.error_code, self._id or "")
        return response

    async def _enlist(self, partitions: set[TopicPartition]) -> None:
        assert self._id is not None
        if self._enlisting is None or self._enlisting[0] != partitions:
            topics = [
                (topic, [each.partition for each in own]) for topic, own in _by_topic(partitions).items()
            ]
            self._enlisting = (
                partitions,
                Question(AddPartitionsToTxnRequest(self._id, *self._producer, topics)),
            )
        response = await self._brokers.ask(await self._brokers.coordinator(self._id), self._enlisting[1])
        refused = [(code, topic) for topic, codes in response.errors for _, code in codes if code]
        # When one partition is refused, the others are only said not to have been tried.
        for code, topic in sorted(refused, key=lambda each: each[0] == errors.OperationNotAttempted.errno):
            self._check(code, topic)
        self._enlisted |= partitions

    async def _deliver(self, batches: dict[TopicPartition, Packed]) -> None:
        """Takes out each batch that its leader has, so that another attempt sends only the rest."""
        shares: dict[Address, list[TopicPartition]] = defaultdict(list)
        for partition in batches:
            shares[await self._brokers.leader(partition)].append(partition)
        requests = [self._deliver_to(leader, partitions, batches) for leader, partitions in shares.items()]
        if len(requests) == 1:
            await requests[0]
        else:
            for error in await asyncio.gather(*requests, return_exceptions=True):
                if error:
                    raise error
        # A commit would succeed without them.
        if batches:
            raise errors.KafkaError(f"no word of the records for {next(iter(batches)).topic}")

    async def _deliver_to(
        self, leader: Address, partitions: list[TopicPartition], batches: dict[TopicPartition, Packed]
    ) -> None:
        topics = _by_topic(partitions)
        pieces: list[Buffer] = [_COUNT.pack(len(topics))]
        for topic, own in topics.items():
            pieces += _encoded(topic), _COUNT.pack(len(own))
            for partition in own:
                pieces += (
                    _BATCH.pack(partition.partition, batches[partition].size),
                    *batches[partition].pieces,
                )
        refused = []
        for topic, answers in (await self._brokers.ask(leader, self._produce, pieces)).topics:
            for number, code, *_ in answers:
                if code in (0, errors.DuplicateSequenceNumber.errno):
                    del batches[TopicPartition(topic, number)]
                else:
                    refused.append((code, topic))
        for code, topic in refused:
            self._check(code, topic)

    def _check(self, code: int, topic: str) -> None:
        check(code, self._id if code == errors.TransactionalIdAuthorizationFailed.errno else topic)


def _failed(error: errors.KafkaError, seconds: float) -> None:
    if isinstance(error, errors.InvalidProducerEpoch):
        raise errors.ProducerFenced from None
    if not (error.retriable or isinstance(error, errors.ConcurrentTransactions)):
        raise error
    if seconds > TRANSACTION_SECONDS:
        raise errors.KafkaTimeoutError(f"no success in {TRANSACTION_SECONDS} s: {error}") from error


def _by_topic(partitions: Iterable[TopicPartition]) -> dict[str, list[TopicPartition]]:
    topics = defaultdict(list)
    for partition in partitions:
        topics[partition.topic].append(partition)
    return topics


_encoded = cache(String().encode)
