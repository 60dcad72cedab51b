"""The ground that the service stands on: aiokafka's transactions, on the Kafka that we pin."""

import asyncio

import pytest
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.errors import ProducerFenced

from tests.brokers import console_consumer, console_producer
from tests.service.clients import Client

pytestmark = pytest.mark.kafka


async def read_until(address, topic, last, isolation_level):
    values = []
    consumer = AIOKafkaConsumer(
        bootstrap_servers=address, isolation_level=isolation_level, auto_offset_reset="earliest"
    )
    async with consumer, asyncio.timeout(60):
        consumer.assign([TopicPartition(topic, 0)])
        while last not in values:
            values.append((await consumer.getone()).value)
    return values


def test_an_aborted_transaction_is_written_but_hidden_from_committed_readers(kafka):
    Client(kafka.address).create("ground")

    async def scenario():
        async with AIOKafkaProducer(bootstrap_servers=kafka.address, transactional_id="ground") as producer:
            for value in (b"first", b"aborted", b"last"):
                await producer.begin_transaction()
                await producer.send_and_wait("ground", value)
                await (producer.abort_transaction() if value == b"aborted" else producer.commit_transaction())
        return [
            await read_until(kafka.address, "ground", b"last", level)
            for level in ("read_committed", "read_uncommitted")
        ]

    assert asyncio.run(scenario()) == [[b"first", b"last"], [b"first", b"aborted", b"last"]]


def test_a_fenced_producer_cannot_commit(kafka):
    Client(kafka.address).create("fenced")

    async def scenario():
        def producer():
            return AIOKafkaProducer(bootstrap_servers=kafka.address, transactional_id="fenced")

        async with producer() as old:
            await old.begin_transaction()
            await old.send_and_wait("fenced", b"old")
            async with producer() as new:
                with pytest.raises(ProducerFenced):
                    await old.commit_transaction()
                async with new.transaction():
                    await new.send_and_wait("fenced", b"new")
        return await read_until(kafka.address, "fenced", b"new", "read_committed")

    assert asyncio.run(scenario()) == [b"new"]


def test_kafkas_console_tools_run(kafka):
    console_producer(kafka.address, "console", ["one", "two"])
    assert console_consumer(kafka.address, "console", 2) == ["one", "two"]
