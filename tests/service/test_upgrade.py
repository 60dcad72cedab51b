"""A service as release 0.2.0 left it: a transactional id for each partition, and no shares."""

import asyncio
import json
from dataclasses import replace

import pytest
from confluent_kafka import KafkaException

from oddsmith.kafka.connection import connect
from oddsmith.kafka.topics import ensure_topics
from oddsmith.service.formats import Checkpoint, Definition
from oddsmith.service.layout import Layout
from oddsmith_core import wire
from oddsmith_core.batches import Observations, Watermark
from tests.service.workers import clicks, settings_of


@pytest.mark.kafka
def test_its_positions_are_kept_its_frozen_worker_is_fenced_and_labels_go_on_joining(service):
    settings = replace(settings_of(service), shards=2, sketch_size=4 << 20)
    layout, client = Layout.of(settings), service.client

    async def create():
        async with connect(settings) as admin:
            await ensure_topics(admin, layout.internal_topics(1, 2))

    asyncio.run(create())
    for topic in (service.events, service.labels, service.scored):
        client.create(topic, partitions=6)
    definition = Definition(settings.schema(), settings.config(), service.events, service.labels, 1, "old")
    client.send(layout.catalog.topic, [wire.encode(definition)], [b"definition.old"])
    watermarks = tuple(
        Watermark(feed, number, 6, 1.0) for feed in ("events", "labels") for number in range(6)
    )
    client.send(layout.observations, [wire.encode(Observations(watermarks=watermarks))])
    events, labels = clicks(0, 100)
    client.send(service.events, events, partition=5)

    # It has committed the first 40 events, and freezes amid the next 20.
    old = client.producer(**{"transactional.id": f"{service.name}.scorer.{service.events}.5"})
    old.init_transactions()
    for first, last in ((0, 40), (40, 60)):
        old.begin_transaction()
        for event in events[first:last]:
            old.produce(service.scored, json.dumps(event), partition=5)
        old.produce(layout.checkpoints.topic, wire.encode(Checkpoint(last)), f"scorer.{service.events}.5")
        old.flush() if first else old.commit_transaction()

    worker = service.start().ready()
    with pytest.raises(KafkaException, match=r"(?i)fenced"):
        old.commit_transaction(30)
    service.send([], labels[40:])
    worker.until(lambda status: status["labels"].get("joined") == 60)
    assert service.ids(100) == list(range(100))
