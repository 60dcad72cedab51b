"""All that we use of aiokafka beyond its public calls. Its version is capped for the sake of this file.

aiokafka makes every request. We step in at five places, for which it has no option:

1. Fetched record batches reach us as bytes, so that a kernel unpacks them and their inflation is bounded.
2. Batches that a kernel has packed go to `send_batch`.
3. No request for metadata creates a topic.
4. A producer tells us of a commit that got no answer, and clients can be closed while brokers are away.
5. A client that is cancelled as it starts closes its first connection.
"""

import asyncio
from collections.abc import Coroutine, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, Self

import aiokafka.admin.client
import aiokafka.client
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, errors
from aiokafka.conn import AIOKafkaConnection, create_conn
from aiokafka.consumer import fetcher
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.protocol.transaction import EndTxnRequest
from aiokafka.record.memory_records import MemoryRecords

from oddsmith.kafka.packing import Packed
from oddsmith.kafka.records import Batches

_SEQUENCES = 1 << 31
_STOP_SECONDS = 3.0
_stopping: set[asyncio.Task[None]] = set()


class BatchConsumer(AIOKafkaConsumer):
    """Its `getmany` gives one `Batches` for each partition, in place of records."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options, value_deserializer=Batches)


class _FetchedBytes:
    """Stands in for `MemoryRecords`, which does not give its bytes back."""

    def __init__(self, data: bytes) -> None:
        self.data = data

    def has_next(self) -> bool:
        return bool(self.data)

    def size_in_bytes(self) -> int:
        return len(self.data)


class _WholeFetch:
    """Stands in for `PartitionRecords`."""

    def __init__(self, batches: Batches) -> None:
        self._batches, self.next_fetch_offset = batches, batches.start

    def __iter__(self) -> Iterator[Batches]:
        self.next_fetch_offset = self._batches.end
        yield self._batches


def _partition_records(
    partition: Any, fetched: _FetchedBytes, aborted: Any, offset: int, keys: Any, values: Any, *rest: Any
) -> Any:
    if values is Batches:
        return _WholeFetch(Batches(fetched.data, offset, aborted or ()))
    return _PartitionRecords(partition, MemoryRecords(fetched.data), aborted, offset, keys, values, *rest)


_PartitionRecords = fetcher.PartitionRecords
fetcher.MemoryRecords, fetcher.PartitionRecords = _FetchedBytes, _partition_records
for _module in (aiokafka.client, aiokafka.admin.client):
    _module.MetadataRequest = partial(MetadataRequest, allow_auto_topic_creation=False)


async def _create_connection(*address: Any, **options: Any) -> AIOKafkaConnection:
    """A client asks for the brokers on a connection that it does not list, and so cannot close later."""
    connection = await create_conn(*address, **options)
    if "on_close" not in options:
        connection.send = partial(_send_or_close, connection)
    return connection


async def _send_or_close(connection: AIOKafkaConnection, *request: Any, **options: Any) -> Any:
    try:
        return await AIOKafkaConnection.send(connection, *request, **options)
    except asyncio.CancelledError:
        connection.close()
        raise


aiokafka.client.create_conn = _create_connection


class PackedBatch:
    """Stands in for `BatchBuilder`."""

    def __init__(self, packed: Packed, transactional: bool) -> None:
        self._packed, self._transactional = packed, transactional

    def record_count(self) -> int:
        return self._packed.count

    def closed(self) -> bool:
        return True

    def close(self) -> None:
        pass

    def _set_producer_state(self, producer: int, epoch: int, sequence: int) -> None:
        # aiokafka's sequence numbers wrap to negative ones, and Kafka's to zero.
        self._data = self._packed.sealed(producer, epoch, sequence % _SEQUENCES, self._transactional)

    def _build(self) -> bytes:
        return self._data


class Producer(AIOKafkaProducer):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.commit_unanswered = False
        """A commit was sent again, and its first copy may still arrive."""
        self._send_request, self.client.send = self.client.send, self._watched

    async def __aenter__(self) -> Self:
        try:
            return await super().__aenter__()
        except BaseException:
            await self.__aexit__()
            raise

    async def __aexit__(self, *_: object) -> None:
        """What has not been delivered is given up, where `stop` alone would try for ever."""
        self.client.send = self._refused
        await _stop(self.stop(), self.client)

    async def _watched(self, node: int, request: Any, **options: Any) -> Any:
        try:
            return await self._send_request(node, request, **options)
        except (errors.RequestTimedOutError, errors.KafkaConnectionError):
            self.commit_unanswered |= isinstance(request, EndTxnRequest)
            raise

    async def _refused(self, *_: Any, **__: Any) -> None:
        # It is the one error after which aiokafka retries nothing.
        raise errors.IncompatibleBrokerVersion("the producer is closed")


async def stop_consumer(consumer: AIOKafkaConsumer) -> None:
    await _stop(consumer.stop(), consumer._client)


async def _stop(stopping: Coroutine[Any, Any, None], client: aiokafka.AIOKafkaClient) -> None:
    """`stop` can wait for an absent broker, or raise the cancellation of one of the client's own tasks."""

    async def finish() -> None:
        with suppress(Exception, asyncio.CancelledError):
            await stopping
        await client.close()

    _stopping.add(task := asyncio.create_task(finish()))
    task.add_done_callback(_stopping.discard)
    await asyncio.wait([task], timeout=_STOP_SECONDS)
