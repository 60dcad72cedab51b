"""Our own requests to a real broker, when answers are lost, late or shared."""

import asyncio
import time
from collections import Counter

import pytest
from aiokafka import TopicPartition, errors
from aiokafka.protocol import fetch, metadata, produce, transaction, types
from hypothesis import given
from hypothesis import strategies as st

from oddsmith.kafka import line
from oddsmith.kafka.answers import decoder
from oddsmith.kafka.brokers import Brokers
from oddsmith.kafka.log import Log, Rounds
from oddsmith.kafka.transactions import Outbox, Writer
from tests.service.workers import settings_of

ANSWERED = fetch.FetchRequest, produce.ProduceRequest, metadata.MetadataRequest
SCHEMAS = [version.RESPONSE_TYPE.SCHEMA for request in ANSWERED for version in request._CLASSES]
SCHEMAS.append(transaction.AddPartitionsToTxnResponse_v0.SCHEMA)


def values_of(field):
    if isinstance(field, types.Schema):
        return st.tuples(*map(values_of, field.fields)).map(list)
    if isinstance(field, types.Array):
        return st.lists(values_of(field.array_of), max_size=2)
    if isinstance(field, types.String):
        return st.text(max_size=5)
    return {types.Bytes: st.binary(), types.Boolean: st.booleans()}.get(field, st.integers(-128, 127))


@given(st.sampled_from(SCHEMAS), st.data())
def test_we_decode_what_aiokafka_encodes_in_every_version(schema, data):
    values = data.draw(values_of(schema))
    assert list(decoder(schema)(memoryview(schema.encode(values)))) == values


def outbox_of(topic, values):
    outbox = Outbox()
    for number, value in enumerate(values):
        outbox.add(TopicPartition(topic, number % 2), value)
    return outbox


@pytest.fixture
def asked(monkeypatch):
    """The requests that were answered, by kind. Those that `lose` picks get an error in place of that."""
    ask, counts = line.Line.ask, Counter()
    counts.lose = lambda count: False

    async def counted(self, question, ending=()):
        answer, kind = await ask(self, question, ending), type(question._request).__name__
        counts[kind] += 1
        if counts.lose(kind):
            self.close()
            raise errors.KafkaConnectionError("lost")
        return answer

    monkeypatch.setattr(line.Line, "ask", counted)
    return counts


@pytest.mark.kafka
@pytest.mark.parametrize("transactional", [True, False])
def test_records_are_written_once_and_in_order_though_answers_are_lost(service, asked, transactional):
    service.client.create(service.events, partitions=2)
    values = [b"%06d" % number * 50 for number in range(60)]
    asked.lose = lambda kind: kind not in ("MetadataRequest", "FindCoordinatorRequest") and asked[kind] % 2

    async def write():
        async with Writer(settings_of(service), service.name if transactional else None, 2000) as writer:
            for first in (0, 30):
                await writer.send(outbox_of(service.events, values[first : first + 30]))
                await writer.commit()

    asyncio.run(write())
    assert asked["ProduceRequest"] >= 12 and asked["EndTxnRequest"] >= 4 * transactional
    read = sorted(service.client.read(service.events), key=lambda record: record.partition())
    assert [record.value() for record in read] == values[0::2] + values[1::2]


@pytest.mark.kafka
@pytest.mark.parametrize("newest", [{0: 3, 1: 5, 2: 2, 3: 4}, {0: 5, 1: 7, 2: 2, 3: 5}])
def test_the_request_versions_of_older_brokers_work(service, monkeypatch, newest):
    """By API key: produce, fetch, offsets and metadata, as Kafka 0.11 and 1.1 had them."""
    service.client.create(service.events, partitions=2)
    start = line.Line.__init__

    def older(self, *arguments):
        start(self, *arguments)
        self.versions |= {key: (0, version) for key, version in newest.items()}

    async def scenario():
        settings = settings_of(service)
        async with Writer(settings, service.name, 2000) as writer:
            await writer.send(outbox_of(service.events, [b"a", b"b", b"c"]))
            await writer.commit()
        async with Log(settings, TopicPartition(service.events, 0)) as log:
            parts = log.read(0, await log.end_offset())
            return [value async for records in parts for value in records.values.to_bytes()]

    monkeypatch.setattr(line.Line, "__init__", older)
    assert asyncio.run(scenario()) == [b"a", b"c"]


@pytest.mark.kafka
def test_a_batch_that_the_broker_refuses_fails_the_send(service):
    service.client.create(service.events, partitions=2, max_message_bytes=1000)

    async def write():
        async with Writer(settings_of(service), service.name, 5000) as writer:
            await writer.send(outbox_of(service.events, [b"small", bytes(2000)]))

    with pytest.raises(errors.MessageSizeTooLargeError):
        asyncio.run(write())


@pytest.mark.kafka
def test_a_request_with_no_answer_is_given_up_and_the_next_gets_its_own(service, monkeypatch):
    service.client.create(service.events)
    partition = TopicPartition(service.events, 0)

    def waiting(seconds):
        places = [(service.events, [(0, 0, 1000)])]
        return line.Question(fetch.FetchRequest(seconds * 1000, 1, 1000, 1, places))

    async def scenario():
        brokers = Brokers(settings_of(service))
        leader = await brokers.leader(partition)
        brokers.close()
        with monkeypatch.context() as patch, pytest.raises(errors.KafkaConnectionError, match="no answer"):
            patch.setattr(line, "REQUEST_SECONDS", 2)
            await brokers.ask(leader, waiting(20))
        answer = await brokers.ask(leader, waiting(0))
        brokers.close()
        return answer

    assert asyncio.run(scenario()).topics[0][0] == service.events


@pytest.mark.kafka
def test_logs_on_one_beat_share_a_fetch_and_none_depends_on_another(service, asked):
    service.client.create(service.events, partitions=3)
    for partition in range(3):
        service.client.send(service.events, [b"%d" % partition * 5000], partition=partition)

    async def fetch_all(logs, positions, cancelled=None):
        rounds, when = Rounds(), time.monotonic() + 0.1
        for log, position in zip(logs, positions, strict=True):
            await log.end_offset()
            log.position = position
        tasks = [asyncio.create_task(rounds.fetch(log, when, 1)) for log in logs]
        await asyncio.sleep(0)
        if cancelled is not None:
            tasks[cancelled].cancel()
        results = await asyncio.gather(*tasks, return_exceptions=True)
        return [type(r) if isinstance(r, BaseException) else r.records.values.to_bytes() for r in results]

    async def scenario():
        first, second, third = (
            Log(settings_of(service), TopicPartition(service.events, n)) for n in range(3)
        )
        zero, one, two = ([b"%d" % n * 5000] for n in range(3))
        async with first, second, third:
            logs = first, second, third
            assert await fetch_all(logs, (0, 1, 0)) == [zero, [], two]
            assert asked["FetchRequest"] == 1
            assert await fetch_all(logs, (9, 0, 0)) == [errors.OffsetOutOfRangeError, one, two]
            assert await fetch_all(logs, (0, 0, 0), cancelled=0) == [asyncio.CancelledError, one, two]
            assert await fetch_all(logs, (0, 0, 0), cancelled=1) == [zero, asyncio.CancelledError, two]

    asyncio.run(scenario())


@pytest.mark.kafka
def test_a_batch_that_is_damaged_on_the_brokers_disk_is_an_error_and_is_not_fetched_for_ever(service, kafka):
    service.client.create(service.events)
    service.client.send(service.events, [b"sound"])
    (segment,) = kafka._folder.glob(f"node-0/log/{service.events}-0/*.log")
    with segment.open("r+b") as file:
        file.seek(file.read().index(b"sound"))
        file.write(b"wound")

    async def read():
        async with Log(settings_of(service), TopicPartition(service.events, 0)) as log:
            await asyncio.wait_for(log.fetch(0), 20)

    with pytest.raises(errors.CorruptRecordException, match="offset 0 fails its checksum"):
        asyncio.run(read())
