"""Deleting the records of internal topics that no restart needs, beside the roles and until it works."""

import asyncio
import logging
from collections.abc import Mapping
from functools import partial

from aiokafka import TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, RecordsToDelete

from oddsmith.kafka.connection import DENIED, from_any_broker
from oddsmith.kafka.group import INTERRUPTIONS
from oddsmith.kafka.tasks import heed_cancellation

logger = logging.getLogger(__name__)

_ANSWER_SECONDS, _RETRY_SECONDS = 10.0, 10.0


class Trimmer:
    def __init__(self, admin: AIOKafkaAdminClient, failures: dict[str, str]) -> None:
        """`failures` gets the cause for each topic whose last trim failed."""
        self._admin, self._failures = admin, failures
        self._pending: dict[TopicPartition, int] = {}
        self._asked = asyncio.Event()

    def request(self, trims: Mapping[TopicPartition, int]) -> None:
        if trims:
            self._pending.update(trims)
            self._asked.set()

    async def run(self) -> None:
        while await self._asked.wait():
            trims, self._pending = self._pending, {}
            self._asked.clear()
            if failed := {
                each: offset for each, offset in trims.items() if not await self._trim(each, offset)
            }:
                self.request(failed | self._pending)
                await asyncio.sleep(_RETRY_SECONDS)

    async def _trim(self, partition: TopicPartition, offset: int) -> bool:
        heed_cancellation()
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                await from_any_broker(
                    partial(self._admin.delete_records, {partition: RecordsToDelete(offset)})
                )
        except INTERRUPTIONS as error:
            cause = "no permission; grant Delete" if isinstance(error, DENIED) else type(error).__name__
            if self._failures.get(partition.topic) != cause:
                logger.error("Cannot trim %s, which grows until that works: %s.", partition.topic, cause)
            self._failures[partition.topic] = cause
            return False
        self._failures.pop(partition.topic, None)
        return True
