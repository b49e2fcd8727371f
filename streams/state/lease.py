"""The right to do one thing, held in Redis for as long as its holder keeps renewing it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from secrets import token_hex

from redis.asyncio import Redis
from redis.exceptions import LockError

from purveyor.schemas.settings import Settings
from purveyor.streams.retry import TRANSIENT, lost_connections
from purveyor.streams.shutdown import cancel
from purveyor.streams.state.redis import redis_key

RENEW_EVERY = 1  # seconds


class Lease:
    def __init__(self, redis: Redis, settings: Settings, name: str) -> None:
        self.token = token_hex(8)
        self._lock = redis.lock(redis_key(settings, "lease", name), settings.session_timeout, thread_local=False)

    async def is_free(self) -> bool:
        return not await self._lock.locked()

    async def hold(self) -> bool:
        """Renew it or take it, unless another has it. So work outlasts an emptied Redis."""
        with suppress(LockError):
            return await self._lock.reacquire()
        return await self._lock.acquire(blocking=False, token=self.token) or await self._lock.owned()

    async def keep(self) -> None:
        """Returns once another has it. While Redis is away, nobody can."""
        while True:
            await asyncio.sleep(RENEW_EVERY)
            with suppress(*TRANSIENT), lost_connections():
                if not await self.hold():
                    return

    async def release(self) -> None:
        with suppress(*TRANSIENT), lost_connections():
            await asyncio.wait_for(self._lock.release(), 1)

    @asynccontextmanager
    async def held(self) -> AsyncIterator[None]:
        """Wait for it. For work that is wasteful, but harmless, if two do it at once."""
        while not await self.hold():
            await asyncio.sleep(0.1)
        keeping = asyncio.create_task(self.keep())
        try:
            yield
        finally:
            await cancel(keeping)
            await self.release()
