"""Partitions that are read together get what each would get alone."""

import asyncio

import numpy as np
import pytest
from aiokafka import TopicPartition
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from oddsmith.kafka.connection import connect
from oddsmith.kafka.packing import pack_messages
from oddsmith.kafka.records import unpack
from oddsmith.service.creation import establish
from oddsmith.service.desk import Desk, Share
from oddsmith.service.lease import Work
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


def share_of(topic, number, pairs):
    (packed,) = pack_messages([(key, value, []) for key, value in pairs], 1 << 30)
    found, _ = unpack(b"".join(packed.sealed(0, 0, 0, False).pieces), 0, (), 1 << 30)
    # The last partition is an hour behind.
    clock = 1e9 - 3600 * (number == 3)
    return Share(TopicPartition(topic, number), found, clock + np.arange(len(found)), clock, Work())


def outcome(worker, share):
    outbox = share.work.outbox
    outbox.split_off(worker.layout.catalog)
    rows = {target: wire.encode(each) for target, each in outbox.rows.items()}
    return rows, outbox.messages, wire.encode(share.observed) if share.observed else None


@pytest.mark.kafka
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], deadline=None)
@given(st.lists(records, min_size=2, max_size=4), st.booleans())
def test_each_partition_gets_its_own_records_ids_and_dead_letters(worker, partitions, events):
    desk, topic = Desk(worker), worker.settings.events_topic if events else worker.settings.labels_topic
    take = desk.score_events if events else desk.read_labels
    together = take([share_of(topic, *each) for each in enumerate(partitions)])
    alone = [take([share_of(topic, *each)])[0] for each in enumerate(partitions)]
    assert [outcome(worker, share) for share in together] == [outcome(worker, share) for share in alone]


@pytest.mark.kafka
def test_an_event_with_no_id_and_no_key_is_named_by_its_own_partition_and_offset(worker):
    topic = worker.settings.events_topic
    shares = Desk(worker).score_events([share_of(topic, n, [(None, b"["), (None, b"{}")]) for n in (1, 2)])
    for number, share in zip((1, 2), shares, strict=True):
        (text,) = share.work.outbox.rows[worker.settings.scored_topic, number].values.to_bytes()
        assert text.startswith(f'{{"id":"{topic}:{number}:1",'.encode())
