"""Our reader and writer, and the adapter beneath them, against a real broker."""

import asyncio
import threading
import time

import pytest
from aiokafka import TopicPartition, errors
from aiokafka.conn import AIOKafkaConnection
from aiokafka.protocol.metadata import MetadataRequest

from oddsmith.embedded import EmbeddedKafka
from oddsmith.errors import UserError
from oddsmith.kafka.compression import CODECS
from oddsmith.kafka.connection import connect
from oddsmith.kafka.consumer import Consumer
from oddsmith.kafka.log import Log
from oddsmith.kafka.topics import Topic, ensure_topics, require_transactions, topic_configs
from oddsmith.kafka.transactions import Outbox, Writer
from oddsmith.service.layout import Layout
from oddsmith.settings import Settings
from tests.service.clients import Client
from tests.service.faults.network import END_TXN, PRODUCE, ProxiedKafka
from tests.service.workers import Service, settings_of

pytestmark = pytest.mark.kafka


@pytest.fixture(scope="module")
def proxied(tmp_path_factory):
    with ProxiedKafka(tmp_path_factory.mktemp("proxied")) as kafka:
        yield kafka


@pytest.fixture
def service(proxied, tmp_path):
    proxied.delay = lambda kind: None
    with Service(proxied.address, tmp_path, Client(proxied.internal_address)) as service:
        service.client.create(service.events, partitions=2, max_message_bytes=100_000)
        yield service


def outbox_of(topic, values):
    outbox = Outbox()
    for number, value in enumerate(values):
        outbox.add(TopicPartition(topic, number % 2), value)
    return outbox


def committed(service, least):
    return sorted(record.value() for record in service.client.read(service.events, least))


def segment_of(kafka, topic):
    return next(kafka._folder.glob(f"node-0/log/{topic}-0/*.log"))


@pytest.mark.parametrize("codec", CODECS)
def test_what_we_compress_is_smaller_on_the_broker_and_any_client_reads_it(proxied, service, codec):
    settings = Settings(brokers=proxied.address, compression=codec)
    values = [b"%06d" % number * 50 for number in range(600)]

    async def scenario():
        async with Writer(settings, service.name, 20_000) as writer:
            await writer.send(outbox_of(service.events, values))
            await writer.commit()
        async with Log(settings, TopicPartition(service.events, 0)) as log:
            return [value async for part in log.read(0, 300) for value in part.values.to_bytes()]

    assert asyncio.run(scenario()) == values[::2]
    assert committed(service, len(values)) == values
    assert (segment_of(proxied, service.events).stat().st_size < 30_000) == (codec != "none")


def test_a_consumer_gives_each_record_once_in_turns_of_the_size_asked_for(service):
    values = [b"%04d" % number * 100 for number in range(200)]
    service.client.send(service.events, values, keys=values)
    partitions = [TopicPartition(service.events, number) for number in range(2)]

    async def scenario():
        turns = []
        async with Consumer(settings_of(service), partitions) as consumer:
            while sum(map(len, turns)) < len(values):
                fetched = (await consumer.fetch(1.0, most=5000)).values()
                turns.append([value for each in fetched for value in each.records.values.to_bytes()])
        return turns

    turns = asyncio.run(scenario())
    assert sorted(value for turn in turns for value in turn) == values
    assert max(map(len, turns)) <= 11


def test_records_are_written_once_though_their_requests_arrive_twice(proxied, service):
    values, held = [b"%06d" % number * 50 for number in range(30)], []
    proxied.delay = lambda kind: kind == PRODUCE and (held.append(1) or len(held) % 2) and asyncio.sleep(0.2)

    async def write():
        async with Writer(settings_of(service), service.name, 2000) as writer:
            await writer.send(outbox_of(service.events, values))
            await writer.commit()

    asyncio.run(write())
    assert len(held) >= 6 and committed(service, len(values)) == values


def test_a_commit_that_arrives_late_cannot_commit_half_of_the_next_transaction(proxied, service):
    release, settings = threading.Event(), settings_of(service)

    def hold_one_commit(kind):
        if kind == END_TXN:
            proxied.delay = lambda kind: None
            return asyncio.to_thread(release.wait, 60)
        return None

    async def scenario():
        async with Writer(settings, service.name, 2000) as writer:
            await writer.send(outbox_of(service.events, [b"whole"]))
            proxied.delay = hold_one_commit
            await writer.commit()
            with pytest.raises(errors.KafkaError, match="no answer at first"):
                await writer.send(outbox_of(service.events, [b"half"]))
        async with Writer(settings, service.name, 2000) as successor:
            await successor.send(outbox_of(service.events, [b"half"]))
            release.set()
            await asyncio.sleep(1)

    asyncio.run(scenario())
    assert committed(service, 1) == [b"whole"]


def test_a_batch_that_the_broker_refuses_fails_the_send(service):
    async def write():
        async with Writer(settings_of(service), service.name, 500_000) as writer:
            await writer.send(outbox_of(service.events, [b"small", bytes(200_000)]))

    with pytest.raises(errors.MessageSizeTooLargeError, match=service.events):
        asyncio.run(write())


def test_a_writer_gives_up_and_leaves_no_task_behind_while_the_broker_does_not_answer(proxied, service):
    async def scenario():
        with pytest.raises(errors.KafkaTimeoutError, match=service.events):
            async with Writer(settings_of(service), service.name, 2000, seconds=2) as writer:
                proxied.delay = lambda kind: asyncio.sleep(5)
                await writer.send(outbox_of(service.events, [b"a"]))
        deadline = time.monotonic() + 20
        while len(asyncio.all_tasks()) > 1 and time.monotonic() < deadline:
            await asyncio.sleep(0.1)
        return asyncio.all_tasks() - {asyncio.current_task()}

    assert not asyncio.run(scenario())


def test_a_client_that_is_cancelled_as_it_asks_for_the_brokers_closes_its_connection(service, monkeypatch):
    send, asked = AIOKafkaConnection.send, []

    def send_and_cancel(connection, request):
        if isinstance(request, MetadataRequest):
            asked.append(connection)
            asyncio.current_task().cancel()
        return send(connection, request)

    async def read():
        async with Log(settings_of(service), TopicPartition(service.events, 0)) as log:
            await log.fetch(20)

    monkeypatch.setattr(AIOKafkaConnection, "send", send_and_cancel)
    with pytest.raises(asyncio.CancelledError):
        asyncio.run(read())
    assert [each.connected() for each in asked] == [False]


def test_a_batch_that_is_damaged_on_the_brokers_disk_is_an_error_and_is_not_fetched_for_ever(
    proxied, service
):
    service.client.send(service.events, [b"sound"], partition=0)
    with segment_of(proxied, service.events).open("r+b") as file:
        file.seek(file.read().index(b"sound"))
        file.write(b"wound")

    async def read():
        async with Log(settings_of(service), TopicPartition(service.events, 0)) as log:
            await log.fetch(20)

    with pytest.raises(errors.CorruptRecordException, match="offset 0 fails its checksum"):
        asyncio.run(read())


def test_topics_are_created_without_the_tuning_that_a_cluster_refuses(service):
    topic = Topic(service.labels, 1, {"cleanup.policy": "compact", "segment.bytes": 1})

    async def create():
        async with connect(settings_of(service)) as admin:
            await ensure_topics(admin, [topic])
            return await topic_configs(admin, [topic.name])

    assert asyncio.run(create())[topic.name]["cleanup.policy"] == "compact"
    # The least that Confluent Cloud takes.
    assert all(
        each.configs["segment.bytes"] >= 50 << 20 for each in Layout.of(Settings()).internal_topics(1, 1)
    )


def test_one_broker_with_the_default_replication_of_transactions_is_named(tmp_path):
    async def check(address):
        async with connect(Settings(brokers=address)) as admin:
            await require_transactions(admin)

    with (
        EmbeddedKafka(tmp_path, overrides={"transaction.state.log.replication.factor": 3}) as kafka,
        pytest.raises(
            UserError, match=r"transaction.state.log.replication.factor=3, and brokers that are up: 1"
        ),
    ):
        asyncio.run(check(kafka.address))
