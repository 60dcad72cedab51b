"""Bytewax, a batch at a time. Its Kafka sink is at least once."""

import gc
import sys

from bytewax import operators
from bytewax.connectors.kafka import KafkaSink, KafkaSinkMessage, KafkaSource, KafkaSourceMessage
from bytewax.dataflow import Dataflow
from bytewax.run import cli_main

from bench.speed.peers.wabbit import Join

brokers, events, labels, scored, interface = sys.argv[1:]
join = Join(interface)


def take(messages: list[KafkaSourceMessage]) -> list[KafkaSinkMessage]:
    records = []
    for message in messages:
        if message.topic == events:
            records.append(KafkaSinkMessage(message.key, join.score(message.value)))
        else:
            join.learn(message.value)
    return records


flow = Dataflow("peer")
options = {"fetch.min.bytes": str(1 << 16), "fetch.wait.max.ms": "50", "fetch.queue.backoff.ms": "10"}
source = operators.input("read", flow, KafkaSource([brokers], [events, labels], add_config=options))
operators.output("write", operators.flat_map_batch("take", source, take), KafkaSink([brokers], scored))
gc.freeze()
gc.set_threshold(100_000)
cli_main(flow)
