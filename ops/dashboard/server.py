"""The dashboard's process."""

import asyncio
import signal

from purveyor.schemas.settings import Settings
from purveyor.streams.presence import Presence


async def run_dashboard(settings: Settings) -> None:
    stop = asyncio.Event()
    for number in signal.SIGTERM, signal.SIGINT:
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with Presence(settings, "dashboard").shown():
        await stop.wait()
