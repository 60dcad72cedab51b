"""The Faust app: an agent for each role, whose every event is a whole batch.

Faust's own consumer and producer handle records one by one, and its transactions do not hold, so it is
started without them.
"""

import asyncio
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

import faust
import mode

Result = TypeVar("Result")


@dataclass
class _Turn:
    take: Callable[[], Any]
    done: asyncio.Future[Any] = field(default_factory=asyncio.Future)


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
            self._app.agent(channel, name=role)(_take_turns)

    async def __aenter__(self) -> Self:
        await self._app.start()
        self._app.flow_control.resume()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._app.stop()

    async def run(self, role: str, take: Callable[[], Result]) -> Result:
        """What the role's agent makes of one batch. Its partitions take turns."""
        turn = _Turn(take)
        await self._channels[role].put(turn)  # type: ignore[arg-type]
        return await turn.done


async def _take_turns(turns: faust.StreamT[_Turn]) -> None:
    async for turn in turns:
        if not turn.done.cancelled():
            try:
                turn.done.set_result(turn.take())
            except Exception as error:
                # It goes to the partition's owner, who drops all that it has built.
                turn.done.set_exception(error)
        # Heartbeats, commits and HTTP share the event loop.
        await asyncio.sleep(0)
