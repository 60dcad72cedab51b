"""Input records that cannot be used, with where they came from and why."""

from collections.abc import Sequence

from aiokafka import TopicPartition

from oddsmith.kafka.packing import BATCH_OVERHEAD, Message, size_of
from oddsmith.kafka.records import Records
from oddsmith.service.avro.records import explained
from oddsmith.service.lease import Work
from oddsmith.service.worker import Worker
from oddsmith_core.batches import Rejection

_REASON_BYTES = 500


def post(
    worker: Worker, work: Work, source: TopicPartition, records: Records, rejections: Sequence[Rejection]
) -> None:
    topic = worker.layout.dead_letters
    target = TopicPartition(topic, source.partition % worker.deployment.partitions[topic])
    capacity = worker.deployment.message_bytes[topic] - BATCH_OVERHEAD
    rejections = explained(records, rejections)
    for rejection in rejections:
        key, value, headers = _letter(source, records, rejection)
        if key is None and worker.deployment.compacted[topic]:
            key = f"{source.topic}:{source.partition}:{records.offsets[rejection.index]}".encode()
        key, value, headers = _cut_to_fit((key, value, headers), capacity)
        work.outbox.add(target, value, key, headers)
    work.after.append(lambda: worker.state.rejected(rejections))


def _letter(source: TopicPartition, records: Records, rejection: Rejection) -> Message:
    index = rejection.index
    headers = {
        "reason": f"{rejection.kind}: {rejection.detail}"[:_REASON_BYTES],
        "topic": source.topic,
        "partition": source.partition,
        "offset": records.offsets[index],
    }
    return (
        None if records.keyless[index] else records.keys.row(index).tobytes(),
        None if records.tombstones[index] else records.values.row(index).tobytes(),
        [(name, str(value).encode(errors="replace")) for name, value in headers.items()],
    )


def _cut_to_fit(letter: Message, capacity: int) -> Message:
    if size_of(letter) <= capacity:
        return letter
    key, value, headers = letter
    headers = [*headers, ("truncated", b"%d" % len(value or b""))]
    capacity = max(0, capacity - size_of((None, None, headers)))
    key = key and key[: capacity // 2]
    return key, value and value[: capacity - len(key or b"")], headers
