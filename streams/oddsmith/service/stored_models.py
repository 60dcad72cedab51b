"""Storing and loading models: now and then a whole one, and otherwise its difference from that."""

import asyncio
from typing import TYPE_CHECKING

from aiokafka import TopicPartition

from oddsmith.service import chunks
from oddsmith.service.formats import Location, Published
from oddsmith.settings import Settings
from oddsmith_core.model.difference import Difference
from oddsmith_core.model.model import Model

if TYPE_CHECKING:
    from oddsmith.service.lease import Lease


class ModelWriter:
    def __init__(self, lease: "Lease", home: TopicPartition) -> None:
        self._lease, self._home = lease, home
        self._base: tuple[Location, Model] | None = None
        self._keys_written = 0

    async def store(self, model: Model) -> tuple[Location, Location | None]:
        """Where the whole model is, and the difference from it if there is one.

        Differences grow, so a whole model is stored again once they have added up to the size of one.
        """
        name = f"model.{model.number}"
        if self._base and (difference := await asyncio.to_thread(Difference.between, self._base[1], model)):
            self._keys_written += len(difference.places)
            if self._keys_written < len(model.keys):
                return self._base[0], await chunks.store(self._lease, self._home, name, difference)
        self._base, self._keys_written = (await chunks.store(self._lease, self._home, name, model), model), 0
        return self._base[0], None


class ModelReader:
    """It keeps the last whole model, which the next difference is likely to need."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._base: tuple[Location, Model] | None = None

    async def load(self, verdict: Published) -> Model:
        """Of a verdict that passed. Raises what `chunks.load` does."""
        assert verdict.model is not None
        if not self._base or self._base[0] != verdict.model:
            self._base = verdict.model, await chunks.load(self._settings, verdict.model, Model)
        if verdict.difference is None:
            return self._base[1]
        difference = await chunks.load(self._settings, verdict.difference, Difference)
        return await asyncio.to_thread(difference.applied_to, self._base[1])
