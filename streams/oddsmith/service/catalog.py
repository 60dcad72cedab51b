"""The small facts that all workers share, in one compacted topic that each of them follows.

definition.ID   what the service was created with; the earliest counts
settings        what a scorer was last started with
verdict.N       why model N passed or was refused, and where it is
pin             the model that serves in place of the newest
counts.S        the latest snapshot of shard S
name.G          the field that a group of features comes from
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from aiokafka import AIOKafkaProducer

from oddsmith.kafka.connection import client_options
from oddsmith.kafka.log import Log
from oddsmith.kafka.records import Records
from oddsmith.service.formats import CountsSnapshot, Definition, Pin, Published
from oddsmith.service.layout import Layout
from oddsmith.settings import Settings
from oddsmith_core import wire

_POLL_SECONDS = 5.0


class Catalog:
    def __init__(self, settings: Settings) -> None:
        self.definition: Definition | None = None
        self.latest: Definition | None = None
        self.verdicts: dict[int, Published] = {}
        self.pin: Pin | None = None
        self.counts: dict[int, CountsSnapshot] = {}
        self.names: dict[int, str] = {}
        self.heard_at = time.time()
        """When the brokers last answered."""
        self._settings = settings
        self._partition = Layout.of(settings).catalog
        self._position = 0
        self._following = False
        self._changed = asyncio.Condition()

    @property
    def newest(self) -> Published | None:
        """The last model that passed the gate."""
        passed = [number for number, verdict in self.verdicts.items() if verdict.passed]
        return self.verdicts[max(passed)] if passed else None

    @property
    def live(self) -> Published | None:
        """The model that should be serving."""
        return (self.pin and self.verdicts.get(self.pin.number)) or self.newest

    @property
    def calibrated_by_audits(self) -> bool:
        live = self.live
        return bool(live and live.figures.get("calibrated_by_audits"))

    def summaries(self) -> list[dict[str, Any]]:
        """Newest first."""
        return [self.summary(self.verdicts[number]) for number in sorted(self.verdicts, reverse=True)]

    def summary(self, verdict: Published) -> dict[str, Any]:
        """A verdict with its plain figures, ready for JSON."""
        return {
            "number": verdict.number,
            "time": verdict.time,
            "passed": verdict.passed,
            "live": verdict is self.live,
            "pinned": self.pin is not None and self.pin.number == verdict.number,
            "reason": verdict.reason,
            "seconds": verdict.seconds,
            "bytes": verdict.model.size if verdict.model else None,
            "figures": {name: each for name, each in verdict.figures.items() if not isinstance(each, list)},
        }

    def strongest(self, verdict: Published) -> dict[str, list[dict[str, Any]]]:
        """A model's fields and crosses by name, strongest first."""

        def ranked(entries: list[dict[str, Any]]) -> list[dict[str, Any]]:
            strengths: dict[str, float] = defaultdict(float)
            for entry in entries:
                groups = entry.get("groups") or [entry["group"]]
                strengths[" * ".join(self.names.get(each, f"#{each}") for each in groups)] += entry[
                    "strength"
                ]
            return [
                {"name": n, "strength": s} for n, s in sorted(strengths.items(), key=lambda item: -item[1])
            ]

        figures = verdict.figures
        return {"fields": ranked(figures.get("groups", [])), "crosses": ranked(figures.get("crosses", []))}

    async def read(self, stable: bool = True) -> None:
        """Reads what has been committed so far. Unless `stable`, it waits for open transactions too."""
        async with Log(self._settings, self._partition) as log:
            async for records in log.read(self._position, await log.end_offset(stable)):
                self._apply(records)
            self._position = log.position

    async def follow(self) -> None:
        self._following = True
        async with Log(self._settings, self._partition) as log:
            log.position = self._position
            while True:
                self._apply((await log.fetch(_POLL_SECONDS)).records)
                self._position, self.heard_at = log.position, time.time()
                async with self._changed:
                    self._changed.notify_all()

    async def catch_up(self) -> None:
        """Waits until all that has been written so far is applied."""
        if not self._following:
            return await self.read(stable=False)
        async with Log(self._settings, self._partition) as log:
            end = await log.end_offset()
        return await self.until(lambda: self._position >= end)

    async def until(self, condition: Callable[[], bool]) -> None:
        async with self._changed:
            await self._changed.wait_for(condition)

    async def write(self, key: str, value: object | None) -> None:
        """Writes one entry outside any transaction, or deletes it."""
        async with AIOKafkaProducer(**client_options(self._settings), acks="all") as producer:
            data = None if value is None else wire.encode(value)
            await producer.send_and_wait(self._partition.topic, data, key.encode(), self._partition.partition)

    def _apply(self, records: Records) -> None:
        for key, value in zip(records.keys.to_bytes(), records.values.to_bytes(), strict=True):
            # Kinds that a later release adds are passed over.
            match key.decode().split("."):
                case ["definition", _]:
                    self.definition = self.definition or wire.decode(value, Definition)
                case ["settings"]:
                    self.latest = wire.decode(value, Definition)
                case ["verdict", number] if value:
                    self.verdicts[int(number)] = wire.decode(value, Published)
                case ["verdict", number]:
                    self.verdicts.pop(int(number), None)
                case ["pin"]:
                    self.pin = wire.decode(value, Pin) if value else None
                case ["counts", shard]:
                    self.counts[int(shard)] = wire.decode(value, CountsSnapshot)
                case ["name", group]:
                    self.names[int(group)] = value.decode()
