"""A worker in the test's own process, where its jobs can be patched."""

import asyncio
from contextlib import asynccontextmanager

from purveyor.streams import app


@asynccontextmanager
async def working(settings):
    stop = asyncio.Event()
    task = asyncio.create_task(app.Worker(settings, "test").run(stop))
    try:
        yield task
    finally:
        stop.set()
        await task
