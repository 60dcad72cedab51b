"""Task groups, cancellation, and threads that do not hold up the exit."""

import asyncio
import signal
import sys
from collections.abc import AsyncIterator, Callable, Coroutine
from concurrent.futures import Future
from contextlib import asynccontextmanager
from functools import cache
from threading import Thread
from typing import Any, TypeVar

from aiokafka.errors import KafkaError

Result = TypeVar("Result")


@asynccontextmanager
async def together() -> AsyncIterator[asyncio.TaskGroup]:
    """A task group that raises its first error as itself, since callers decide by an error's type."""
    try:
        async with asyncio.TaskGroup() as tasks:
            yield tasks
    except BaseExceptionGroup as group:
        error = group.exceptions[0]
        raise error from error.__cause__


def heed_cancellation() -> None:
    """Raises if the task has been cancelled. aiokafka swallows a cancellation while it closes something."""
    task = asyncio.current_task()
    if task is not None and task.cancelling():
        raise asyncio.CancelledError


async def abandonable(function: Callable[..., Result], *arguments: Any) -> Result:
    """Like `asyncio.to_thread`, but the process does not wait for it at exit."""
    future: Future[Result] = Future()
    future.set_running_or_notify_cancel()

    def call() -> None:
        try:
            future.set_result(function(*arguments))
        except BaseException as error:
            future.set_exception(error)

    Thread(target=call, daemon=True).start()
    return await asyncio.wrap_future(future)


async def in_background_loop(work: Coroutine[Any, Any, Result]) -> Result:
    """Runs it on a second event loop, which goes on while the caller's is busy."""
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, _background_loop()))


@cache
def _background_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    loop.set_exception_handler(report_unless_handled)
    Thread(target=loop.run_forever, name="heartbeats", daemon=True).start()
    return loop


def report_unless_handled(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """aiokafka sets one error on several futures. It has been dealt with where it was awaited."""
    if not isinstance(context.get("exception"), KafkaError):
        loop.default_exception_handler(context)


def run_until_stopped(main: Coroutine[Any, Any, Result]) -> Result:
    """Like `asyncio.run`, but SIGTERM cancels `main` as Ctrl-C does, so that clients close in order."""
    with asyncio.Runner() as runner:
        loop = runner.get_loop()
        loop.set_exception_handler(report_unless_handled)
        task = loop.create_task(main)
        usual = signal.signal(signal.SIGTERM, lambda *_: loop.call_soon_threadsafe(task.cancel))
        try:
            return runner.run(asyncio.wait_for(task, None))
        except asyncio.CancelledError:
            sys.exit(128 + signal.SIGTERM)
        finally:
            signal.signal(signal.SIGTERM, usual)
