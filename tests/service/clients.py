"""A user's side of Kafka, written with confluent-kafka: it shares no code with the service."""

import json
import time
from contextlib import suppress

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic, OffsetSpec

QUIET = {"log_level": 0}


def until(condition, seconds=120, explain=lambda: ""):
    """The first true value of `condition`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still not so after {seconds} s\n{explain()}"
        time.sleep(0.1)
    return value


class Client:
    def __init__(self, address, **options):
        self.options = {"bootstrap.servers": address, **QUIET, **options}
        self.admin = AdminClient(self.options)

    def create(self, topic, partitions=1, **configs):
        configs = {name.replace("_", "."): str(value) for name, value in configs.items()}
        self.admin.create_topics([NewTopic(topic, partitions, config=configs)])[topic].result()
        # A topic is listed before its leaders have opened their logs.
        self.offsets(topic)

    def delete(self, topic):
        self.admin.delete_topics([topic])[topic].result()
        until(lambda: not self.partitions(topic))

    def partitions(self, topic):
        found = self.admin.list_topics(timeout=30).topics.get(topic)
        return sorted(found.partitions) if found else []

    def offsets(self, topic, spec=OffsetSpec.earliest):
        """By partition, once every leader answers."""

        def ask():
            asked = [TopicPartition(topic, partition) for partition in self.partitions(topic)]
            with suppress(KafkaException):
                answers = self.admin.list_offsets({each: spec() for each in asked}) if asked else {}
                return [answers[each].result().offset for each in asked]
            return None

        return until(ask)

    def producer(self, **options):
        return Producer(
            {**self.options, "enable.idempotence": True, "message.max.bytes": 50 << 20, **options}
        )

    def send(self, topic, values, keys=None, options=None, **placing):
        """Dicts go as JSON, and bytes and None as they are."""
        producer, failures = self.producer(**(options or {})), []
        for index, value in enumerate(values):
            data = json.dumps(value).encode() if isinstance(value, dict) else value
            key = keys[index] if keys else None
            producer.produce(topic, data, key, on_delivery=lambda error, _: failures.append(error), **placing)
            if index % 20_000 == 0:
                producer.flush(60)
        assert producer.flush(60) == 0
        assert not any(failures)

    def stream(self, topic, isolation="read_committed", starts=None):
        """Every record that can be read now, or those from each partition's offset in `starts`."""
        unfinished = set(self.partitions(topic))
        options = {"isolation.level": isolation, "enable.partition.eof": True, "fetch.wait.max.ms": 20}
        options |= {"group.id": "tests", "enable.auto.commit": False, "fetch.queue.backoff.ms": 10}
        consumer, deadline = Consumer(self.options | options), time.monotonic() + 600
        try:
            consumer.assign(
                [TopicPartition(topic, each, starts[each] if starts else -2) for each in unfinished]
            )
            while unfinished:
                assert time.monotonic() < deadline
                for message in consumer.consume(1000, 0.05):
                    if message.error() is None:
                        yield message
                    elif message.error().code() == KafkaError._PARTITION_EOF:
                        unfinished.discard(message.partition())
        finally:
            consumer.close()

    def read(self, topic, least=0, explain=lambda: ""):
        """All the records, once there are `least`. A commit is answered before its records can be read."""

        def enough():
            records = list(self.stream(topic))
            return [records] if len(records) >= least else None

        return until(enough, explain=explain)[0]
