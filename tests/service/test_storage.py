"""Large values, the shelf of models and the sharing of partitions, below the level of a whole service."""

import asyncio
from dataclasses import dataclass, replace
from types import SimpleNamespace

import numpy as np
import pytest
from aiokafka.errors import KafkaError
from confluent_kafka import TopicPartition
from hypothesis import given
from hypothesis import strategies as st

from oddsmith.errors import UserError
from oddsmith.kafka.connection import connect
from oddsmith.kafka.group import assign_evenly
from oddsmith.kafka.topics import DEFAULT_MESSAGE_BYTES, topic_configs
from oddsmith.kafka.transactions import Outbox, Writer
from oddsmith.service import chunks, model_retention
from oddsmith.service.catalog import Catalog
from oddsmith.service.creation import establish
from oddsmith.service.formats import Location, Pin, Published, SavedState
from oddsmith.service.layout import RECORD_BYTES, Layout
from oddsmith.settings import Settings
from oddsmith_core import wire
from oddsmith_core.training.window import Cutoff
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
        async def commit(outbox, _):
            offsets = await writer.send(outbox)
            await writer.commit()
            return offsets

        outbox, lease = Outbox(), SimpleNamespace(write=commit)
        location = await chunks.store(lease, layout.models, "model.1", Weights(values))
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
def test_a_catalog_that_was_deleted_is_not_made_anew_beside_old_checkpoints(service):
    asyncio.run(established(settings_of(service)))
    service.client.send(f"{service.name}.checkpoints", [b""], keys=[b"barrier"])
    service.client.delete(f"{service.name}.catalog")
    with pytest.raises(UserError, match=f"are gone from {service.name}.catalog"):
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
    catalog.pin, base = Pin(5, 0.0), None
    for number in range(1, 1500):
        location = Location("models", 0, 0, f"model.{number}", 1, 1) if number % 4 else None
        stored |= set(chunks.keys_of(location)) if location else set()
        base = location if number % 20 == 1 else base
        whole, difference = location and base, None if location is base else location
        outbox, verdict = Outbox(), Published(number, number * 600.0, bool(location), "", {}, 0, 0, whole)
        model_retention.add(outbox, layout, catalog, replace(verdict, difference=difference))
        for key, value, _ in outbox.messages[layout.catalog]:
            catalog.verdicts.pop(changed := int(key.split(b".")[1]), None)
            if value:
                catalog.verdicts[changed] = wire.decode(value, Published)
        stored -= {key for key, _, _ in outbox.messages[layout.models]}
    kept = [verdict for verdict in catalog.verdicts.values() if verdict.model]
    assert stored == {key for verdict in kept for each in verdict.locations for key in chunks.keys_of(each)}
    assert len(kept) <= 32 and len(catalog.verdicts) <= 52
    assert catalog.live.number == 5 and catalog.newest.number == 1499
    assert sorted(verdict.time for verdict in kept)[1] < 1499 * 600 - 6 * 86400


def test_models_that_come_every_two_seconds_leave_some_of_the_last_minutes():
    verdicts = [Published(number, 2.0 * number, True, "", {}, 0, 0, None) for number in range(1, 900)]
    ages = sorted(2 * (899 - number) for number in model_retention.worth_keeping(verdicts))
    assert len(ages) <= 22 and sum(60 < age < 600 for age in ages) >= 8


@pytest.mark.parametrize(("gap", "growth"), [(2.0, 0), (3600.0, 100), (60.0, 500_000)])
def test_few_states_are_kept_and_the_oldest_is_just_past_the_reach(gap, growth):
    settings, kept, location = Settings(forget_reach=7 * 86400), [], Location("models", 0, 0, "state", 1, 1)
    for number in range(400):
        state = SavedState(number, number * gap, number, 0, Cutoff(), number * growth, location, None, 1.0)
        kept = model_retention.states_worth_keeping([*kept, state], settings)
        assert kept[-1] == state and len(kept) <= 24
    age, behind = state.time - kept[0].time, state.remembered - kept[0].remembered
    reached = max(age / settings.forget_reach, behind / settings.forget_examples)
    assert reached < 1.2 and (reached >= 1 or kept[0].number == 0)


@given(st.integers(0, 12), st.lists(st.sets(st.integers(0, 14)), min_size=1, max_size=5))
def test_partitions_are_shared_evenly_and_then_stay(count, claims):
    shares = assign_evenly(range(count), {f"member{n}": held for n, held in enumerate(claims)})
    assert sorted(partition for given in shares.values() for partition in given) == list(range(count))
    assert max(map(len, shares.values())) - min(map(len, shares.values())) <= 1
    again = assign_evenly(range(count), {member: set(given) for member, given in shares.items()})
    assert {m: set(given) for m, given in again.items()} == {m: set(given) for m, given in shares.items()}
