"""Telling whether an input partition is still the log that was read, and where to go on if it is not.

A topic can be made anew, and a leader that lacks the last records can be elected. aiokafka knows neither
topic ids nor leader epochs, so a checkpoint keeps a digest of the first and of the last record that were
read.
"""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from time import time_ns
from typing import Self

import numpy as np
from aiokafka import TopicPartition
from crc32c import crc32c

from oddsmith.kafka.consumer import Consumer, OutOfRange
from oddsmith.kafka.log import Log
from oddsmith.kafka.records import Records
from oddsmith.service.formats import Checkpoint
from oddsmith.settings import Settings

logger = logging.getLogger(__name__)

_PROBE_BYTES = 64 << 10


def after_reading(last: Checkpoint, records: Records, position: int, time: float, skew: float) -> Checkpoint:
    first = last.first_offset, last.first_digest
    latest, timestamp = (last.last_offset, last.last_digest), last.last_timestamp
    if count := len(records):
        first = _fingerprint(records, 0) if last.first_offset < 0 else first
        latest = _fingerprint(records, count - 1)
        # After a truncation, records up to this timestamp count as read. So it must not lie in the future.
        timestamp = max(timestamp, min(int(records.timestamps.max()), time_ns() // 1_000_000))
    return Checkpoint(position, time, 0, None, 0, skew, *first, *latest, timestamp)


class LogVerifier:
    def __init__(self, settings: Settings, partitions: Sequence[TopicPartition]) -> None:
        self._settings, self._consumer = settings, Consumer(settings, partitions, fetch_bytes=_PROBE_BYTES)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._consumer.__aexit__()

    async def changed(self, checkpoints: Mapping[TopicPartition, Checkpoint]) -> list[TopicPartition]:
        """Of logs that reach their checkpoints' positions, those that no longer have the last record read."""
        offsets = {each: last.last_offset for each, last in checkpoints.items() if last.last_offset >= 0}
        digests = await self._digests_at(offsets)
        return [each for each, digest in digests.items() if digest != checkpoints[each].last_digest]

    async def resume(self, partition: TopicPartition, last: Checkpoint) -> Checkpoint:
        """Where to go on in a log that has changed, or that ends before the checkpoint."""
        async with Log(self._settings, partition) as log:
            start, end = await log.start_offset(), await log.end_offset(stable=True)
            anew = not 0 <= last.first_offset < end
            if not anew:
                digest = (await self._digests_at({partition: last.first_offset})).get(partition)
                anew = digest not in (None, last.first_digest)
            if anew:
                logger.warning("%s[%d] has been made anew, and is read from its start.", *partition)
                return Checkpoint(start, last.time, skew=last.skew)
            # What was written after a truncation is stamped later than all that had been read.
            position = start
            async for records in log.read_backwards(min(end, last.position)):
                if len(read := np.flatnonzero(records.timestamps <= last.last_timestamp)):
                    position = int(records.offsets[read[-1]]) + 1
                    break
        if position < last.position:
            logger.warning(
                "Kafka has lost offsets %d to %d of %s[%d], after they were read. Reading resumes there.",
                *(position, last.position - 1, *partition),
            )
        return replace(last, position=position, last_offset=-1)

    async def _digests_at(self, offsets: Mapping[TopicPartition, int]) -> dict[TopicPartition, int | None]:
        """None where the log has a gap. Offsets that retention has deleted are left out."""
        digests: dict[TopicPartition, int | None] = {}
        waiting = dict(offsets)
        for partition, offset in offsets.items():
            self._consumer.seek(partition, offset)
        while waiting:
            try:
                for partition, fetched in (await self._consumer.fetch(1.0, only=waiting)).items():
                    if fetched.position > waiting[partition]:
                        found, digest = _fingerprint(fetched.records, 0) if len(fetched.records) else (-1, 0)
                        digests[partition] = digest if found == waiting.pop(partition) else None
            except OutOfRange as error:
                waiting.pop(error.partition, None)
        return digests


def _fingerprint(records: Records, index: int) -> tuple[int, int]:
    seed = int(records.timestamps[index]) & 0xFFFFFFFF
    return int(records.offsets[index]), crc32c(records.values.row(index).data, seed)
