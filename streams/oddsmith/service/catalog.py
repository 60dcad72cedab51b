"""The small facts that all workers share, in one compacted topic that each of them follows.

definition.ID   what the service was created with; the earliest counts
settings        what a scorer was last started with
verdict.N       why model N passed or was refused, and where it is
state.N         where the learner's state after retrain N is
seed            the file that the service began with
forget.ID       labels that are taken back, and how far that has come
pin             the model that serves in place of the newest
counts.S        the latest snapshot of shard S
name.G          the field that a group of features comes from
value.K         the text of a value of a field in --slices
established     the service's topics have been made, and the ids of release 0.2.0 fenced
begun.ID        the share with that transactional id has a checkpoint
barrier         nothing; a new owner reads up to its own
"""

import asyncio
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from aiokafka.errors import OffsetOutOfRangeError, TopicAuthorizationFailedError

from oddsmith.kafka.consumer import Consumer, end_offsets
from oddsmith.kafka.log import Log
from oddsmith.kafka.records import Records
from oddsmith.kafka.topics import DEFAULT_MESSAGE_BYTES
from oddsmith.kafka.transactions import Outbox, Writer
from oddsmith.service.formats import (
    CountsSnapshot,
    Definition,
    Forgetting,
    Pin,
    Published,
    SavedState,
    Seeded,
)
from oddsmith.service.layout import Layout
from oddsmith.settings import Settings
from oddsmith_core import wire
from oddsmith_core.importance.ablation import Ranking, rank

_POLL_SECONDS, _GLANCE_SECONDS = 2.5, 10.0


class Catalog:
    def __init__(self, settings: Settings) -> None:
        self.definition: Definition | None = None
        self.latest: Definition | None = None
        self.verdicts: dict[int, Published] = {}
        self.states: dict[int, SavedState] = {}
        self.seeded: Seeded | None = None
        self.forgettings: dict[str, Forgetting] = {}
        self.pin: Pin | None = None
        self.counts: dict[int, CountsSnapshot] = {}
        self.names: dict[int, str] = {}
        self.established = self.upgraded = False
        self.begun: set[str] = set()
        self.values: dict[int, str] = {}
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
    def oldest_state(self) -> SavedState | None:
        return self.states[min(self.states)] if self.states else None

    @property
    def unfinished_forgettings(self) -> list[Forgetting]:
        return sorted(
            (each for each in self.forgettings.values() if not each.model), key=lambda each: each.time
        )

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
            "bytes": sum(each.size for each in verdict.locations) or None,
            "figures": {name: each for name, each in verdict.figures.items() if not isinstance(each, list)},
        }

    def ranking(self, verdict: Published | None) -> Ranking:
        """Which fields matter to a model."""
        return rank(verdict.figures if verdict else {}, self.names)

    def note_values(self, changes: Mapping[int, str | None]) -> None:
        """None forgets a value."""
        for key, text in changes.items():
            if text is None:
                self.values.pop(key, None)
            else:
                self.values[key] = text

    def add_names(self, outbox: Outbox, names: Mapping[int, str]) -> None:
        for group, name in names.items():
            outbox.add(self._partition, name.encode(errors="replace"), b"name.%d" % group)

    async def read(self, stable: bool = True) -> None:
        """Reads what has been committed so far. Unless `stable`, it waits for open transactions too."""
        await self.reach((await end_offsets(self._settings, [self._partition], stable))[self._partition])

    async def catch_up(self) -> None:
        """Waits until all that has been written so far is applied."""
        await self.read(stable=False)

    async def reach(self, end: int) -> None:
        """Waits until all before that offset is applied."""
        if self._following:
            return await self.until(lambda: self._position >= end)
        async with Log(self._settings, self._partition) as log:
            async for records in log.read(self._position, end):
                self._apply(records)
            self._position = log.position
        return None

    async def follow(self) -> None:
        self._following = True
        async with Log(self._settings, self._partition) as log:
            log.position = self._position
            while True:
                fetched = await log.fetch(_POLL_SECONDS)
                self._apply(fetched.records)
                self._position, self.heard_at = log.position, max(self.heard_at, fetched.time)
                async with self._changed:
                    self._changed.notify_all()

    async def until(self, condition: Callable[[], bool]) -> None:
        async with self._changed:
            await self._changed.wait_for(condition)

    async def write(self, key: str, value: object | None) -> int:
        """Writes one entry outside any transaction, or deletes it. Returns the offset after it."""
        outbox = Outbox()
        outbox.add(self._partition, None if value is None else wire.encode(value), key.encode())
        async with Writer(self._settings, None, DEFAULT_MESSAGE_BYTES) as writer:
            return (await writer.send(outbox))[self._partition] + 1

    def _apply(self, records: Records) -> None:
        for key, value in zip(records.keys.to_bytes(), records.values.to_bytes(), strict=True):
            # Kinds that a later release adds are passed over.
            match key.decode().split("."):
                case ["definition", _]:
                    self._define(wire.decode(value, Definition))
                case ["settings"]:
                    self.latest = wire.decode(value, Definition)
                case ["verdict", number] if value:
                    self.verdicts[int(number)] = wire.decode(value, Published)
                case ["verdict", number]:
                    self.verdicts.pop(int(number), None)
                case ["state", number] if value:
                    self.states[int(number)] = wire.decode(value, SavedState)
                case ["state", number]:
                    self.states.pop(int(number), None)
                case ["seed"]:
                    self.seeded = wire.decode(value, Seeded)
                case ["forget", identity]:
                    self.forgettings[identity] = wire.decode(value, Forgetting)
                case ["pin"]:
                    self.pin = wire.decode(value, Pin) if value else None
                case ["counts", shard]:
                    self.counts[int(shard)] = wire.decode(value, CountsSnapshot)
                case ["name", group]:
                    self.names[int(group)] = value.decode()
                case ["value", feature]:
                    self.note_values({int(feature): value.decode() or None})
                case ["established"]:
                    self.established = True
                case ["begun", *transactional_id]:
                    self.begun.add(".".join(transactional_id))

    def _define(self, new: Definition) -> None:
        """What a definition of release 0.2.0 leaves open is settled by the next."""
        self.definition = first = self.definition or new
        if not first.scorers:
            self.upgraded = True
            self.definition = replace(
                first, scorers=new.scorers, scored_topic=new.scored_topic, created=new.created
            )


async def definitions_of(settings: Settings, names: Iterable[str]) -> list[tuple[str, Definition]]:
    """What other services were created with, as far as their catalogs can be read in a few seconds."""
    unread, found = {Layout.of(replace(settings, name=name)).catalog: name for name in names}, []
    deadline = time.monotonic() + _GLANCE_SECONDS
    async with Consumer(settings, list(unread), poll_seconds=0.05) as consumer:
        while unread and time.monotonic() < deadline:
            try:
                fetches = await consumer.fetch(0.1, only=unread)
            except (OffsetOutOfRangeError, TopicAuthorizationFailedError) as error:
                unread = {each: name for each, name in unread.items() if each.topic != error.args[0]}
                continue
            for partition, fetched in fetches.items():
                for key, value in fetched.records.by_key():
                    # Another program's topic may also end in `.catalog`, and hold anything.
                    with suppress(wire.WireError):
                        if key.startswith(b"definition."):
                            found.append((unread[partition], wire.decode(value, Definition)))
                if fetched.time > 0 and not fetched.backlog:
                    del unread[partition]
    return found
