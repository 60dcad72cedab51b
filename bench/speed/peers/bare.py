"""A bare confluent-kafka loop, with a transaction every 100 ms."""

import gc
import sys
import time

from confluent_kafka import Consumer, Producer

from bench.speed.peers.wabbit import Join

brokers, events, labels, scored, interface = sys.argv[1:]
join = Join(interface)
consumer = Consumer(
    {
        "bootstrap.servers": brokers,
        "group.id": scored,
        "enable.auto.commit": False,
        "auto.offset.reset": "earliest",
        "fetch.min.bytes": 1 << 18,
        "fetch.wait.max.ms": 50,
        "fetch.queue.backoff.ms": 10,
    }
)
producer = Producer({"bootstrap.servers": brokers, "transactional.id": scored, "linger.ms": 100})
producer.init_transactions()
consumer.subscribe([events, labels])
gc.disable()

while True:
    deadline = time.monotonic() + 0.1
    if not (messages := consumer.consume(2000, 0.1)):
        continue
    producer.begin_transaction()
    while messages:
        for message in messages:
            if message.topic() == events:
                producer.produce(scored, join.score(message.value()), message.key())
            else:
                join.learn(message.value())
        messages = consumer.consume(2000, 0) if time.monotonic() < deadline else []
    positions = consumer.position(consumer.assignment())
    producer.send_offsets_to_transaction(positions, consumer.consumer_group_metadata())
    producer.commit_transaction()
