"""Quix Streams, exactly once, with a commit every 100 ms."""

import gc
import sys

from quixstreams import Application

from bench.speed.peers.wabbit import Join

brokers, events, labels, scored, interface = sys.argv[1:]
join = Join(interface)
app = Application(
    brokers,
    consumer_group=scored,
    auto_offset_reset="earliest",
    processing_guarantee="exactly-once",
    commit_interval=0.1,
    consumer_extra_config={"fetch.min.bytes": 1 << 18, "fetch.wait.max.ms": 50, "fetch.queue.backoff.ms": 10},
    producer_extra_config={"linger.ms": 100},
)
output = app.topic(scored, value_serializer="bytes")
app.dataframe(app.topic(events, value_deserializer="bytes")).apply(join.score).to_topic(output)
app.dataframe(app.topic(labels, value_deserializer="bytes")).update(join.learn)
gc.freeze()
gc.set_threshold(100_000)
app.run()
