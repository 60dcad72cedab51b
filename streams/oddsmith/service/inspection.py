"""Looking into a service through Kafka alone, for the commands. No worker has to be running."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TypeVar

from aiokafka.errors import OffsetOutOfRangeError

from oddsmith.errors import UserError
from oddsmith.exported import Export, open_export
from oddsmith.kafka.connection import connect
from oddsmith.kafka.log import Log
from oddsmith.service.catalog import Catalog
from oddsmith.service.creation import find
from oddsmith.service.example_log import ExampleLog
from oddsmith.service.formats import Definition, Pin, Published
from oddsmith.service.layout import Layout
from oddsmith.service.replica import Replica
from oddsmith.service.stored_models import ModelReader
from oddsmith.settings import Settings
from oddsmith.text import time_text
from oddsmith_core.batches import Selection
from oddsmith_core.model.model import Model
from oddsmith_core.training.forgetting import FoundLabels
from oddsmith_core.training.window import Cutoff
from oddsmith_core.wire import WireError

Result = TypeVar("Result")


def inspect_service(settings: Settings, query: Callable[["ServiceInspector"], Awaitable[Result]]) -> Result:
    async def run() -> Result:
        async with connect(settings) as admin:
            return await query(ServiceInspector(settings, *await find(settings, admin)))

    return asyncio.run(run())


def export_of(settings: Settings, model: str | None) -> Export:
    """By its number in the service, or the path of an exported file. With neither, the live model's."""
    if model is None or model.isdecimal():
        return inspect_service(
            settings, lambda service: service.export(None if model is None else int(model))
        )
    return open_export(Path(model))


class ServiceInspector:
    def __init__(self, settings: Settings, catalog: Catalog, definition: Definition) -> None:
        self.catalog, self.definition = catalog, definition
        self._settings = settings

    async def itself(self) -> "ServiceInspector":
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
        verdict = self.verdict(number)
        model, replica = await self._model(verdict), await self.replica()
        schema, config = self.definition.schema, self.definition.config
        shards = [replica.counts.snapshot(shard) for shard in range(config.shards)]
        # A service that was stopped has counted nothing since, and its counts must not fade for that.
        clocks = [each.clock for each in replica.reports.values()] + [each.time for each in shards]
        described = self.catalog.names, verdict.figures
        return Export(schema, config, model, shards, max(0.0, *clocks), replica.stalled, *described)

    @property
    def reach(self) -> float:
        """Every label since this time can still be taken back."""
        oldest = self.catalog.oldest_state
        return min(oldest.time, oldest.left.time + self.definition.config.wait) if oldest else -math.inf

    async def search(self, selection: Selection) -> tuple["ServiceInspector", FoundLabels]:
        catalog, oldest = self.catalog, self.catalog.oldest_state
        if -math.inf < selection.start < self.reach:
            since = time_text(math.ceil(self.reach), "%Y-%m-%dT%H:%M:%SZ")
            raise UserError(
                f"Labels from before {since} are past --forget-reach or --forget-examples, and cannot be "
                f"taken out of the model any more. Give --from {since}, or start a new service from "
                "`oddsmith train` on mended logs."
            )
        async with Log(self._settings, Layout.of(self._settings).examples) as log:
            examples = ExampleLog(log, self.definition.config, catalog.forgettings.values(), catalog.seeded)
            span = await log.start_offset(), await log.end_offset(stable=True)
            return self, await examples.search(selection, oldest.left if oldest else Cutoff(), *span)

    async def pin(self, number: int) -> None:
        await self._model(self.verdict(number))
        # Retrains may have come while it was loaded.
        await self.catalog.read()
        if self.verdict(number).retired:
            raise UserError(f"Model {number} is about to be deleted. Pin a later one.")
        await self.catalog.write("pin", Pin(number, time.time()))

    async def unpin(self) -> "ServiceInspector":
        await self.catalog.write("pin", None)
        return self

    async def _model(self, verdict: Published) -> Model:
        if verdict.model is None:
            raise UserError(
                f"Model {verdict.number} was refused and not kept: {verdict.reason} Choose another."
            )
        try:
            return await ModelReader(self._settings).load(verdict)
        except (OffsetOutOfRangeError, WireError) as error:
            raise UserError(f"Model {verdict.number} cannot be loaded ({error}). Choose another.") from None
