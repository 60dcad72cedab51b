"""The Faust app: an agent for each role, whose every event is a whole batch.

Faust's own consumer and producer handle records one by one, and its transactions do not hold, so it is
started without them.
"""

import asyncio
import logging
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self, TypeVar

import faust
import mode

Result = TypeVar("Result")


class _Call(NamedTuple):
    function: Callable[[], Any]
    done: asyncio.Future[Any]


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
            self._app.agent(channel, name=role)(self._work)

    async def __aenter__(self) -> Self:
        await self._app.start()
        self._app.flow_control.resume()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._app.stop()

    async def run(self, role: str, function: Callable[[], Result]) -> Result:
        """Has the role's agent work on one batch, after those that it has been given already."""
        done: asyncio.Future[Result] = asyncio.Future()
        await self._channels[role].put(_Call(function, done))  # type: ignore[arg-type]
        return await done

    async def _work(self, calls: faust.StreamT[_Call]) -> None:
        async for function, done in calls:
            if not done.cancelled():
                try:
                    done.set_result(function())
                except Exception as error:
                    # It goes to the partitions' owner, who drops all that it has built.
                    done.set_exception(error)
            # Commits and HTTP share the event loop.
            await asyncio.sleep(0)
