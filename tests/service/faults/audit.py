"""Compares the topics with what was sent.

It reads with librdkafka, and takes nothing from the service but the record format and the hash of a feature.
"""

import json
import threading
from collections import Counter, defaultdict

import numpy as np
from confluent_kafka import Consumer, KafkaError, TopicPartition
from confluent_kafka.admin import OffsetSpec

from oddsmith_core import wire
from oddsmith_core.batches import CountUpdates, Examples
from oddsmith_core.data.config import Schema
from oddsmith_core.data.evidence import keys_of
from oddsmith_core.features.reader import Reader
from oddsmith_core.kernels.ragged import Ragged
from tests.core.count_updates import full_amounts
from tests.service.clients import until
from tests.service.faults.traffic import BATCH, NONE


def keys_for(field, values):
    events, _ = Reader(Schema()).events(Ragged.from_bytes([json.dumps({field: v}).encode() for v in values]))
    assert len(events.features.values) == len(values)
    return events.features.values


class Index:
    """Finds keys among known ones."""

    def __init__(self, keys):
        self._order = np.argsort(keys)
        self._sorted = keys[self._order]

    def find(self, keys):
        """Which of `keys` are known, and their numbers."""
        places = np.minimum(self._sorted.searchsorted(keys), len(self._sorted) - 1)
        known = self._sorted[places] == keys
        return known, self._order[places[known]]


class Audit(threading.Thread):
    """Collects the examples and the counts while the run lasts, since the service soon trims both."""

    def __init__(self, service, traffic):
        super().__init__(daemon=True)
        self._service, self._traffic = service, traffic
        batches = -(-traffic.count // BATCH)
        # Among a million keys of 38 bits a few are the same, so an event is known by both of its keys.
        self._batch_keys = keys_for("batch", [f"b{n}" for n in range(batches)])
        number_keys = keys_for("number", [f"n{n}" for n in range(traffic.count)])
        self._groups = np.array([number_keys[0], self._batch_keys[0]]) >> np.uint64(38)
        self._events = Index(
            number_keys * np.uint64(1_000_003) + self._batch_keys.repeat(BATCH)[: traffic.count]
        )
        self._batches = Index(self._batch_keys)
        self._labels = np.full(traffic.count, NONE)
        self._revisions = np.full(traffic.count, -1)
        self._totals = np.zeros((batches, 3))
        self._messages = []
        self._troubles, self._reached, self._stopping = Counter(), {}, False
        self._behind = False

    def run(self):
        client, name = self._service.client, self._service.name
        options = {"group.id": "audit", "enable.auto.commit": False, "enable.partition.eof": True}
        options |= {
            "auto.offset.reset": "error",
            "reconnect.backoff.max.ms": 200,
            "fetch.queue.backoff.ms": 10,
        }
        options |= {"queued.max.messages.kbytes": 1 << 20}
        consumer = Consumer(client.options | options)
        topics = f"{name}.examples", f"{name}.counts"
        consumer.assign([TopicPartition(t, p, 0) for t in topics for p in client.partitions(t)])
        while not self._stopping:
            for message in consumer.consume(10_000, 0.1):
                if (error := message.error()) is None:
                    self._messages.append(message)
                elif error.code() == KafkaError._AUTO_OFFSET_RESET:
                    self._behind = True
                if error is None or error.code() == KafkaError._PARTITION_EOF:
                    self._reached[message.topic(), message.partition()] = message.offset()
        consumer.close()

    def stop(self):
        self._stopping = True
        self.join()

    def discrepancies(self):
        """How many of each kind, once the service has dealt with all the traffic. Empty if all is well."""
        service, traffic = self._service, self._traffic
        for topic in (f"{service.name}.examples", f"{service.name}.counts"):
            for place, end in enumerate(service.client.offsets(topic, OffsetSpec.latest)):
                until(lambda: self._reached.get((topic, place), -1) >= end or self._behind)  # noqa: B023
        self.stop()
        assert not self._behind, "The audit fell behind the trimming, so it cannot judge this run."
        for message in self._messages:
            (self._examples if message.topic().endswith(".examples") else self._counts)(message)

        scored, dead = np.zeros(traffic.count, int), np.zeros(traffic.count, int)
        newest, fallen = defaultdict(int), 0
        for record in service.client.stream(service.scored):
            value = json.loads(record.value())
            scored[value["id"]] += 1
            fallen += (value["model"] or 0) < newest[record.partition()]
            newest[record.partition()] = value["model"] or 0
        for record in service.client.stream(f"{service.name}.dead-letters"):
            dead[int(record.key())] += 1

        sound, final = ~traffic.broken, np.where(traffic.broken, NONE, traffic.final)
        columns = (sound, final == 0, final == 1)
        expected = np.column_stack([np.bincount(np.arange(traffic.count) // BATCH, each) for each in columns])
        found = {
            "events missing": np.sum(scored[sound] == 0),
            "events repeated": np.sum(scored > sound),
            "dead letters missing or repeated": np.sum(dead != traffic.broken),
            "final labels wrong": np.sum(self._labels != final),
            "features miscounted": np.sum((self._totals.round() != expected).any(axis=1)),
            "falls of the model number": fallen,
            "runs with no model": not any(newest.values()),
        }
        return {kind: int(count) for kind, count in (found | self._troubles).items() if count}

    def _examples(self, message):
        examples = wire.decode(message.value(), Examples)
        examples = examples[~examples.waiting]
        keys = keys_of(examples.evidence).values
        number_keys, batch_keys = (keys[keys >> np.uint64(38) == group] for group in self._groups)
        known, numbers = self._events.find(number_keys * np.uint64(1_000_003) + batch_keys)
        assert known.all()
        for number, label, revision in zip(numbers, examples.labels, examples.revisions, strict=True):
            if revision <= self._revisions[number]:
                self._troubles["examples repeated"] += 1
            self._labels[number], self._revisions[number] = label, revision

    def _counts(self, message):
        if message.key() is None:
            updates = wire.decode(message.value(), CountUpdates)
            known, batches = self._batches.find(updates.keys)
            longest = full_amounts(updates, 4)[known, :3, -1]
            np.add.at(self._totals, batches, -longest if updates.withdrawn else longest)
