"""Tasks that stand or fall together, and work that may be left behind."""

import asyncio
import signal
import sys
from collections.abc import AsyncIterator, Callable, Coroutine
from concurrent.futures import Future
from contextlib import asynccontextmanager
from threading import Thread
from typing import Any, TypeVar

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
    """aiokafka swallows a cancellation that comes while it closes something, and a task gets only one."""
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


def run_until_stopped(main: Coroutine[Any, Any, Result]) -> Result:
    """Like `asyncio.run`, but SIGTERM cancels `main` as Ctrl-C does, so that clients close in order."""
    with asyncio.Runner() as runner:
        loop = runner.get_loop()
        task = loop.create_task(main)
        usual = signal.signal(signal.SIGTERM, lambda *_: loop.call_soon_threadsafe(task.cancel))
        try:
            return runner.run(asyncio.wait_for(task, None))
        except asyncio.CancelledError:
            sys.exit(128 + signal.SIGTERM)
        finally:
            signal.signal(signal.SIGTERM, usual)
