"""How far a job's state in Redis has come, kept beside that state so that the two are lost together.

A worker compares these offsets with its own in every call. A flush, a restart that lost the last writes, and a
failover to a replica that was behind all look the same: they are behind, and the gap is read again.
"""

from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from importlib.resources import files
from secrets import token_hex
from typing import Any

import msgspec
from redis.asyncio import Redis
from redis.exceptions import ResponseError

from purveyor.streams.kafka.batch import Batch, Positions


class StateLost(Exception):
    """Redis lacks messages that were already handled. The runtime restores them, and answers the batch again."""


@dataclass
class _Restore:
    """Redis counts a restore's scripts beside the offsets. If its count falls behind ours, it has lost some of them."""

    key: str
    counter: str
    scripts: int = 0


_restore: ContextVar[_Restore | None] = ContextVar("restore", default=None)


def lua(name: str) -> str:
    return files("purveyor.streams.state").joinpath("lua", f"{name}.lua").read_text()


def _fields(positions: Positions) -> dict[str, int]:
    return {f"{topic}:{partition}": offset for (topic, partition), offset in positions.items()}


class Script:
    """Lua that runs only on state that is whole. It calls `advance()` once the state holds its batch.

    Without a batch, as during a restore, there is no check and `advance()` does nothing. Give it a few thousand keys
    and arguments at most, and pack longer lists with msgpack.
    """

    def __init__(self, offsets: "StateOffsets", source: str) -> None:
        self._offsets = offsets
        self._run = offsets.redis.register_script(lua("offsets") + source)

    async def __call__(self, batch: Batch | None, keys: Sequence[str] = (), args: Sequence[Any] = ()) -> Any:
        reached, ends = ({}, {}) if batch is None else (batch.done, batch.ends)  # a sweep's batch is empty
        return await self.at(reached, ends, keys, args)

    async def at(self, reached: Positions, ends: Positions, keys: Sequence[str] = (), args: Sequence[Any] = ()) -> Any:
        needed, restore = _fields(self._offsets.kept(reached)), _restore.get()
        guard: list[object] = [needed, _fields(self._offsets.kept(ends))]
        if counted := restore if restore and restore.key == self._offsets.key else None:
            needed[counted.counter] = counted.scripts
            guard.append(counted.counter)
        try:
            reply = await self._run([self._offsets.key, *keys], [msgspec.msgpack.encode(guard), *args])
        except ResponseError as error:
            if "STATELOST" in str(error):
                raise StateLost from None
            raise
        if counted:
            counted.scripts += 1
        return reply


class StateOffsets:
    def __init__(self, redis: Redis, key: str, topics: Collection[str]) -> None:
        self.redis, self.key, self._topics = redis, key, topics
        self._advance = self.script("advance()")

    def script(self, source: str) -> Script:
        return Script(self, source)

    def kept(self, positions: Positions) -> Positions:
        """Those of the positions that are in topics which the job remembers."""
        return {place: offset for place, offset in positions.items() if place[0] in self._topics}

    async def check(self, reached: Positions) -> None:
        """Raises StateLost."""
        await self._advance.at(reached, {})

    async def advance(self, batch: Batch) -> None:
        """For a batch that changed nothing."""
        await self._advance(batch)

    @asynccontextmanager
    async def restoring(self, target: Positions) -> AsyncIterator[Positions]:
        """Gives the offsets to restore from. They move to `target` only if Redis lost nothing meanwhile."""
        restore = _Restore(self.key, f"restore-{token_hex(8)}")
        await self.redis.hset(self.key, restore.counter, "0")
        stored, token = await self.redis.hgetall(self.key), _restore.set(restore)
        try:
            yield {
                place: int(stored.get(name.encode(), 0)) for place, name in zip(target, _fields(target), strict=True)
            }
            await self._advance.at({}, target)
        finally:
            _restore.reset(token)
            await self.redis.hdel(self.key, restore.counter)
