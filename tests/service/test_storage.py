"""Large values, the shelf of models and the sharing of partitions, below the level of a whole service."""

import asyncio
from dataclasses import dataclass

import numpy as np
import pytest
from aiokafka.errors import KafkaError
from confluent_kafka import TopicPartition
from hypothesis import given
from hypothesis import strategies as st

from oddsmith.errors import UserError
from oddsmith.kafka.connection import connect
from oddsmith.kafka.group import share
from oddsmith.kafka.topics import DEFAULT_MESSAGE_BYTES, topic_configs
from oddsmith.kafka.transactions import Outbox, Writer
from oddsmith.service import chunks, shelf
from oddsmith.service.catalog import Catalog
from oddsmith.service.creation import establish
from oddsmith.service.formats import Location, Pin, Published
from oddsmith.service.layout import RECORD_BYTES, Layout
from oddsmith.settings import Settings
from oddsmith_core import wire
from tests.service.workers import settings_of


@dataclass(frozen=True)
class Weights:
    values: np.ndarray


async def established(settings):
    async with connect(settings) as admin:
        return await establish(settings, admin)


@pytest.mark.kafka
def test_twenty_megabytes_load_on_a_default_broker_and_a_fenced_writers_never_do(service):
    settings = settings_of(service)
    layout, weights = Layout.of(settings), np.random.default_rng(0).random((2, 2_500_000))

    async def write(writer, values):
        outbox = Outbox()
        location = await chunks.store(settings, outbox, layout.models, "model.1", Weights(values))
        verdict = Published(1, values[0], True, "", {}, 0.0, 0, location)
        outbox.add(layout.catalog, wire.encode(verdict), b"verdict.1")
        await writer.send(outbox)

    async def scenario():
        catalog = (await established(settings)).catalog
        async with Writer(settings, service.name, DEFAULT_MESSAGE_BYTES) as frozen:
            await write(frozen, weights[0])
            async with Writer(settings, service.name, DEFAULT_MESSAGE_BYTES) as successor:
                with pytest.raises(KafkaError):
                    await frozen.commit()
                await catalog.catch_up()
                assert catalog.live is None
                await write(successor, weights[1])
                await successor.commit()
        await catalog.catch_up()
        return await chunks.load(settings, catalog.live.model, Weights)

    assert np.array_equal(asyncio.run(scenario()).values, weights[1])


@pytest.mark.kafka
def test_no_internal_topic_expires_by_the_clock(service):
    settings = settings_of(service)

    async def configs():
        await established(settings)
        async with connect(settings) as admin:
            return await topic_configs(
                admin, [topic.name for topic in Layout.of(settings).internal_topics(4, 4)]
            )

    found = asyncio.run(configs())
    assert len(found) == 7
    assert {(each["retention.ms"], each["retention.bytes"]) for each in found.values()} == {("-1", "-1")}


@pytest.mark.kafka
def test_scores_get_a_partition_for_each_of_the_events(service):
    service.client.create(service.events, partitions=6)
    assert asyncio.run(established(settings_of(service))).partitions[service.scored] == 6


@pytest.mark.kafka
def test_an_internal_topic_that_would_expire_is_refused(service):
    service.client.create(f"{service.name}.examples")
    with pytest.raises(UserError, match=r"examples has retention.ms=604800000.*Set retention.ms=-1"):
        asyncio.run(established(settings_of(service)))


@pytest.mark.kafka
def test_a_log_that_someone_else_trimmed_is_reported_and_not_passed_over(service):
    asyncio.run(established(settings_of(service)))
    examples = f"{service.name}.examples"
    service.client.send(examples, [b"gone"])
    (deletion,) = service.client.admin.delete_records([TopicPartition(examples, 0, -1)]).values()
    deletion.result()
    worker = service.start(role="trainer", partitions=4, shards=4, sketch_size="64MB")
    assert worker.process.wait(600) == 2
    assert f"are gone from {examples}" in worker.log.read_text().splitlines()[-1]


@given(st.lists(st.integers(0, 40), max_size=8))
def test_chunks_are_full_and_hold_every_byte_in_order(sizes):
    pieces = [np.arange(size * 10_000, dtype=np.int32) for size in sizes]
    cut = list(chunks._cut(pieces))
    assert b"".join(cut) == b"".join(pieces)
    assert all(len(chunk) == RECORD_BYTES for chunk in cut[:-1]) and all(map(len, cut))


def test_the_shelf_stays_bounded_reaches_back_days_and_keeps_the_pinned():
    settings = Settings()
    catalog, layout, stored = Catalog(settings), Layout.of(settings), set()
    catalog.pin = Pin(5, 0.0)
    for number in range(1, 1500):
        location = Location("models", 0, 0, f"model.{number}", 1, 1) if number % 4 else None
        stored |= set(chunks.keys_of(location)) if location else set()
        outbox = Outbox()
        shelf.add(
            outbox, layout, catalog, Published(number, number * 600.0, bool(location), "", {}, 0, 0, location)
        )
        for key, value, _ in outbox.messages[layout.catalog]:
            catalog.verdicts.pop(changed := int(key.split(b".")[1]), None)
            if value:
                catalog.verdicts[changed] = wire.decode(value, Published)
        stored -= {key for key, _, _ in outbox.messages[layout.models]}
    kept = [verdict for verdict in catalog.verdicts.values() if verdict.model]
    assert stored == {key for verdict in kept for key in chunks.keys_of(verdict.model)}
    assert len(kept) <= 32 and len(catalog.verdicts) <= 52
    assert catalog.live.number == 5 and catalog.newest.number == 1499
    assert sorted(verdict.time for verdict in kept)[1] < 1499 * 600 - 6 * 86400


@given(st.integers(0, 12), st.lists(st.sets(st.integers(0, 14)), min_size=1, max_size=5))
def test_partitions_are_shared_evenly_and_then_stay(count, claims):
    shares = share(range(count), {f"member{n}": held for n, held in enumerate(claims)})
    assert sorted(partition for given in shares.values() for partition in given) == list(range(count))
    assert max(map(len, shares.values())) - min(map(len, shares.values())) <= 1
    again = share(range(count), {member: set(given) for member, given in shares.items()})
    assert {m: set(given) for m, given in again.items()} == {m: set(given) for m, given in shares.items()}
