"""Partitions that are read together get what each would get alone."""

import asyncio

import numpy as np
import pytest
from aiokafka import TopicPartition
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from oddsmith.kafka.connection import connect
from oddsmith.kafka.packing import pack_messages
from oddsmith.kafka.records import Batches
from oddsmith.service.batch_scoring import BatchScorer, PartitionBatch, ScorerWork
from oddsmith.service.creation import establish
from oddsmith.service.worker import Worker
from oddsmith_core import wire
from tests.service.workers import settings_of

VALUES = [b'{"id": 4, "label": 1}', b'{"a": "b"}', b'{"id": "x", "label": "maybe"}', b"[", None]
records = st.lists(
    st.tuples(st.sampled_from([None, b"key", bytes(900)]), st.sampled_from(VALUES)), min_size=1
)


@pytest.fixture
def worker(service):
    service.client.create(service.scored, partitions=4, max_message_bytes=800)

    async def start():
        async with connect(settings_of(service)) as admin:
            return Worker(await establish(settings_of(service), admin), admin)

    return asyncio.run(start())


def batch_of(topic, number, pairs, work):
    (packed,) = pack_messages([(key, value, []) for key, value in pairs], 1 << 30)
    found = Batches(packed.sealed(0, 0, 0, False), 0).unpack_next().records
    # The first partition is an hour behind.
    clock = 1e9 - 3600 * (number == 0)
    return PartitionBatch(TopicPartition(topic, number), found, clock + np.arange(len(found)), clock, work)


def outcomes(worker, topic, partitions, together):
    """What comes of two shares, the first two partitions and the rest."""
    scorer, works = BatchScorer(worker), [ScorerWork(), ScorerWork()]
    take = scorer.score_events if topic == worker.settings.events_topic else scorer.read_labels
    batches = [batch_of(topic, number, pairs, works[number // 2]) for number, pairs in enumerate(partitions)]
    for some in [batches] if together else [[each] for each in batches]:
        take(some)
    for work in works:
        work.outbox.split_off(worker.layout.catalog)
        yield {target: wire.encode(each) for target, each in work.outbox.rows.items()}, work.outbox.messages
        yield work.observed and wire.encode(type(work.observed[0]).concatenate(work.observed))


@pytest.mark.kafka
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], deadline=None)
@given(st.lists(records, min_size=2, max_size=4), st.booleans())
def test_each_share_gets_its_own_records_ids_and_dead_letters(worker, partitions, events):
    topic = worker.settings.events_topic if events else worker.settings.labels_topic
    assert [*outcomes(worker, topic, partitions, True)] == [*outcomes(worker, topic, partitions, False)]


@pytest.mark.kafka
def test_an_event_with_no_id_and_no_key_is_named_by_its_own_partition_and_offset(worker):
    topic, work = worker.settings.events_topic, ScorerWork()
    BatchScorer(worker).score_events(
        [batch_of(topic, n, [(None, b"["), (None, b"{}")], work) for n in (1, 2)]
    )
    for number in (1, 2):
        (text,) = work.outbox.rows[worker.settings.scored_topic, number].values.to_bytes()
        assert text.startswith(f'{{"id":"{topic}:{number}:1",'.encode())
