"""Finding the records that kill the process that reads them.

The last owner of a partition may have died of one of the next records. So a new owner first has a forked copy
of itself work on them. A death from outside is thus never blamed on a record, and nothing has to be stored.
"""

import logging
import math
import os
import resource
import signal
import time
from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np
from aiokafka import TopicPartition

from oddsmith.kafka.tasks import abandonable
from oddsmith.service import dead_letters
from oddsmith.service.avro.schemas import Decode
from oddsmith.service.batch_scoring import PartitionBatch, decoded
from oddsmith.service.budget import MOST_BYTES
from oddsmith.service.worker import Worker
from oddsmith_core.batches import Rejection
from oddsmith_core.kernels.ragged import Ragged

logger = logging.getLogger(__name__)

REJECTION_KIND = "crash"
_TIMEOUT_SECONDS = 40
_RETURN_SECONDS = 600.0
"""Such records seldom come alone, so after one all are screened for this long."""


class CrashScreen:
    def __init__(
        self,
        worker: Worker,
        take: Callable[[list[PartitionBatch]], None],
        inherited: Iterable[TopicPartition],
    ) -> None:
        self._worker, self._take = worker, take
        # The last owner may have been at work on a second turn while it committed the first.
        self._unscreened = dict.fromkeys(inherited, 2 * MOST_BYTES)
        self._found_at = -math.inf

    def note_caught_up(self, partitions: Iterable[TopicPartition]) -> None:
        """The last owner cannot have read what comes to these from now on."""
        for partition in partitions if self._unscreened else ():
            self._unscreened.pop(partition, None)

    async def survivors(
        self, batches: list[PartitionBatch], decoders: dict[bytes, Decode]
    ) -> list[PartitionBatch]:
        """Without the records that would kill this process, which become dead letters."""
        wary = time.monotonic() < self._found_at + _RETURN_SECONDS
        suspects = [each for each in batches if wary or self._unscreened.get(each.partition, 0) > 0]
        for each in suspects:
            if each.partition in self._unscreened:
                self._unscreened[each.partition] -= each.records.cost

        async def death(tried: list[PartitionBatch]) -> str | None:
            return await _death_of(lambda: self._take(decoded(tried, decoders)))

        async def search(batch: PartitionBatch, first: int, last: int) -> dict[int, str]:
            tried = [batch.only(slice(first, last))]
            if not (cause := await death(tried)):
                return {}
            if last - first == 1:
                return {first: cause} if await death(tried) else {}
            middle = (first + last) // 2
            return await search(batch, first, middle) | await search(batch, middle, last)

        # If a harmless record is fatal too, then the fault is not the records'.
        if suspects and await death(suspects) and not await death([_harmless(suspects[0])]):
            for each in suspects:
                if causes := await search(each, 0, len(each.records)):
                    self._refuse(each, causes)
        return [each for each in batches if len(each.records)]

    def _refuse(self, batch: PartitionBatch, causes: dict[int, str]) -> None:
        self._found_at, rejections = time.monotonic(), []
        for place, cause in causes.items():
            detail, offset = (
                f"it twice killed the process that read it ({cause})",
                batch.records.offsets[place],
            )
            logger.error("Offset %d of %s[%d] is a dead letter: %s.", offset, *batch.partition, detail)
            rejections.append(Rejection(place, REJECTION_KIND, detail))
        dead_letters.post(self._worker, batch.work, batch.partition, batch.records, rejections)
        kept = np.delete(np.arange(len(batch.records)), list(causes))
        batch.records, batch.times = batch.records[kept], batch.times[kept]


def _harmless(like: PartitionBatch) -> PartitionBatch:
    first = like.only(slice(1))
    return replace(first, records=replace(first.records, values=Ragged.from_bytes([b'{"a": "b"}'])))


async def _death_of(function: Callable[[], object]) -> str | None:
    try:
        child = os.fork()
    except OSError as error:
        logger.warning("Records cannot be tried apart from the worker: %s.", error)
        return None
    if child == 0:
        status = 1
        try:
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(_TIMEOUT_SECONDS)
            function()
            status = 0
        finally:
            os._exit(status)
    status = os.waitstatus_to_exitcode((await abandonable(os.waitpid, child, 0))[1])
    if status == -signal.SIGALRM:
        return f"it had not finished after {_TIMEOUT_SECONDS} s"
    if status < 0:
        return str(signal.strsignal(-status))
    return f"it ended with status {status}" if status else None
