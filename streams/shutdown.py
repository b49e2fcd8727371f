"""Ending a long-running process in order."""

import asyncio
import signal
from collections.abc import Coroutine
from typing import Any


def on_signal() -> asyncio.Event:
    """An event that SIGTERM and Ctrl-C set."""
    stop = asyncio.Event()
    for number in signal.SIGTERM, signal.SIGINT:
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    return stop


async def cancel(*tasks: asyncio.Task[Any]) -> None:
    """Cancel tasks and wait for them. aiokafka can swallow a cancellation, so it is repeated until it takes."""
    for task in tasks:
        task.cancel()
    while (await asyncio.wait(tasks, timeout=2))[1]:
        for task in asyncio.all_tasks() - {asyncio.current_task()}:  # a task group tells its members only once
            if task.cancelling():
                task.cancel()


async def until_signal(work: Coroutine[Any, Any, None]) -> None:
    """Run until SIGTERM or Ctrl-C. Any other end is an error."""
    working, stopping = asyncio.create_task(work), asyncio.create_task(on_signal().wait())
    await asyncio.wait([working, stopping], return_when=asyncio.FIRST_COMPLETED)
    await cancel(working, stopping)
    error = None if working.cancelled() else working.exception()
    while isinstance(error, ExceptionGroup):  # so that a refused login is shown as a sentence
        error = error.exceptions[0]
    if error:
        raise error
