"""Looking into a service through Kafka alone, for the commands. No worker has to be running."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from aiokafka.errors import OffsetOutOfRangeError

from oddsmith.errors import UserError
from oddsmith.exported import Export
from oddsmith.kafka.connection import connect
from oddsmith.service import chunks
from oddsmith.service.catalog import Catalog
from oddsmith.service.creation import find
from oddsmith.service.formats import Definition, Pin, Published
from oddsmith.service.replica import Replica
from oddsmith.settings import Settings
from oddsmith_core.model import Model
from oddsmith_core.wire import WireError

Result = TypeVar("Result")


def visit(settings: Settings, errand: Callable[["Visit"], Awaitable[Result]]) -> Result:
    async def run() -> Result:
        async with connect(settings) as admin:
            return await errand(Visit(settings, *await find(settings, admin)))

    return asyncio.run(run())


class Visit:
    def __init__(self, settings: Settings, catalog: Catalog, definition: Definition) -> None:
        self.catalog, self.definition = catalog, definition
        self._settings = settings

    async def itself(self) -> "Visit":
        return self

    def verdict(self, number: int | None) -> Published:
        """With no number, the live model's."""
        verdicts = self.catalog.verdicts
        if verdict := self.catalog.live if number is None else verdicts.get(number):
            return verdict
        if number is None:
            raise UserError(
                f"The service {self._settings.name!r} has no model yet. Its status page says why."
            )
        kept = ", ".join(map(str, sorted(verdicts))) or "none"
        raise UserError(f"There is no model {number}. Those that are kept: {kept}.")

    async def replica(self) -> Replica:
        replica = Replica(self._settings, self.definition.config, self.catalog)
        await replica.read()
        return replica

    async def export(self, number: int | None) -> Export:
        model, replica = await self._model(self.verdict(number)), await self.replica()
        schema, config = self.definition.schema, self.definition.config
        shards = [replica.counts.snapshot(shard) for shard in range(config.shards)]
        # A service that was stopped has counted nothing since, and its counts must not fade for that.
        clocks = [each.clock for each in replica.reports.values()] + [each.time for each in shards]
        return Export(schema, config, model, shards, max(0.0, *clocks), replica.stalled)

    async def pin(self, number: int) -> None:
        verdict = self.verdict(number)
        if verdict.retired:
            raise UserError(f"Model {number} is about to be deleted. Pin a later one.")
        await self._model(verdict)
        await self.catalog.write("pin", Pin(number, time.time()))

    async def unpin(self) -> "Visit":
        await self.catalog.write("pin", None)
        return self

    async def _model(self, verdict: Published) -> Model:
        if verdict.model is None:
            raise UserError(
                f"Model {verdict.number} was refused and not kept: {verdict.reason}. Choose another."
            )
        try:
            return await chunks.load(self._settings, verdict.model, Model)
        except (OffsetOutOfRangeError, WireError) as error:
            raise UserError(f"Model {verdict.number} cannot be loaded ({error}). Choose another.") from None
