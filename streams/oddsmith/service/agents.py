"""The Faust app: an agent for each role, whose every event is a whole batch.

Faust's own consumer and producer handle records one by one, and its transactions do not hold, so it is
started without them.
"""

import asyncio
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import faust
import mode

Item = TypeVar("Item")
Result = TypeVar("Result")

_Take = Callable[[list[Any]], Sequence[Any]]

_TURN_COST = 4 << 20
"""A turn takes no further batch past this."""
_LINGER_SECONDS = 0.003


@dataclass
class _Turn:
    take: _Take
    company: int
    waiting: list[tuple[Any, asyncio.Future[Any]]]
    cost: int


class _App(faust.App):
    logger = logging.getLogger("faust.app")

    class BootStrategy(faust.app.BootStrategy):
        enable_kafka = enable_web = enable_sensors = False

    async def on_first_start(self) -> None:
        """There are no tables, so it needs no folders."""


class Agents:
    def __init__(self, name: str, roles: Sequence[str]) -> None:
        self._app = _App(name, agent_supervisor=mode.CrashingSupervisor, loop=asyncio.get_running_loop())
        self._channels = {role: self._app.channel() for role in roles}
        for role, channel in self._channels.items():
            self._app.agent(channel, name=role)(self._take_turns)
        self._open: dict[_Take, _Turn] = {}

    async def __aenter__(self) -> Self:
        await self._app.start()
        self._app.flow_control.resume()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._app.stop()

    async def run(
        self,
        role: str,
        take: Callable[[list[Item]], Sequence[Result]],
        item: Item,
        cost: int,
        company: int = 1,
    ) -> Result:
        """What the role's agent makes of one batch. Its partitions take turns.

        Batches that wait for the same `take` share a turn. It waits a moment for `company` of them.
        """
        done: asyncio.Future[Result] = asyncio.Future()
        turn = self._open.get(take)
        if turn is not None and turn.cost + cost <= _TURN_COST:
            turn.waiting.append((item, done))
            turn.cost += cost
        else:
            turn = self._open[take] = _Turn(take, company, [(item, done)], cost)
            await self._channels[role].put(turn)  # type: ignore[arg-type]
        return await done

    async def _take_turns(self, turns: faust.StreamT[_Turn]) -> None:
        async for turn in turns:
            if len(turn.waiting) < turn.company:
                await asyncio.sleep(_LINGER_SECONDS)
            if self._open.get(turn.take) is turn:
                del self._open[turn.take]
            if waiting := [(item, done) for item, done in turn.waiting if not done.cancelled()]:
                try:
                    results = turn.take([item for item, _ in waiting])
                except Exception as error:
                    # It goes to the partitions' owners, who drop all that they have built.
                    for _, done in waiting:
                        done.set_exception(error)
                else:
                    for (_, done), result in zip(waiting, results, strict=True):
                        done.set_result(result)
            # Heartbeats, commits and HTTP share the event loop.
            await asyncio.sleep(0)
