"""The right to train one kind of model, held in Redis for as long as its holder keeps renewing it."""

import asyncio
from contextlib import suppress
from secrets import token_hex

from redis.asyncio import Redis

from purveyor.schemas.settings import Settings
from purveyor.streams.retry import TRANSIENT
from purveyor.streams.state.redis import redis_key

RENEW_EVERY = 1  # seconds

# A lease that is missing is taken again, so a run outlasts an emptied Redis.
_HOLD = """
local holder = redis.call('GET', KEYS[1])
if holder and holder ~= ARGV[1] then return 0 end
redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
return 1
"""
_RELEASE = "if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end"


class Lease:
    def __init__(self, redis: Redis, settings: Settings, name: str) -> None:
        self.token = token_hex(8)
        self._redis, self._key = redis, redis_key(settings, "lease", name)
        self._lasts_ms = int(settings.session_timeout * 1000)

    async def is_free(self) -> bool:
        return not await self._redis.exists(self._key)

    async def hold(self) -> bool:
        """Take it or renew it, unless another has it."""
        return bool(await self._redis.register_script(_HOLD)([self._key], [self.token, self._lasts_ms]))

    async def keep(self) -> None:
        """Returns once another has it. While Redis is away, nobody can."""
        while True:
            await asyncio.sleep(RENEW_EVERY)
            with suppress(*TRANSIENT):
                if not await self.hold():
                    return

    async def release(self) -> None:
        with suppress(*TRANSIENT):
            await asyncio.wait_for(self._redis.register_script(_RELEASE)([self._key], [self.token]), 1)
