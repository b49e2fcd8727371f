"""How far a job's state in Redis has come, kept beside that state so that the two are lost together.

A worker compares the ledger with its own offsets in every call. A flush, a restart that lost the last writes, and a
failover to a replica that was behind all look the same: the ledger is behind, and the gap is read again from Kafka.
"""

from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager
from importlib.resources import files
from secrets import token_hex
from typing import Any

import msgspec
from redis.asyncio import Redis
from redis.exceptions import ConnectionError, ResponseError

from purveyor.streams.kafka.batch import Batch, Positions


class StateLost(Exception):
    """Redis lacks messages that were already handled. The runtime restores them, and answers the batch again."""


def lua(name: str) -> str:
    return files("purveyor.streams.state").joinpath("lua", f"{name}.lua").read_text()


def _fields(positions: Positions) -> dict[str, int]:
    return {f"{topic}:{partition}": offset for (topic, partition), offset in positions.items()}


class Script:
    """Lua that runs only on state that is whole. It calls `advance()` once the state holds its batch.

    Without a batch, as during a restore, there is no check and `advance()` does nothing. Give it a few thousand keys
    and arguments at most, and pack longer lists with msgpack.
    """

    def __init__(self, ledger: "StateOffsets", source: str) -> None:
        self._ledger = ledger
        self._run = ledger.redis.register_script(lua("offsets") + source)

    async def __call__(self, batch: Batch | None, keys: Sequence[str] = (), args: Sequence[Any] = ()) -> Any:
        return await self.at(batch.done if batch else {}, batch.ends if batch else {}, keys, args)

    async def at(self, reached: Positions, ends: Positions, keys: Sequence[str] = (), args: Sequence[Any] = ()) -> Any:
        guard = msgspec.msgpack.encode([_fields(self._ledger.kept(reached)), _fields(self._ledger.kept(ends))])
        try:
            return await self._run([self._ledger.key, *keys], [guard, *args])
        except ResponseError as error:
            if "STATELOST" in str(error):
                raise StateLost from None
            raise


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
        """Gives the offsets to restore from. The ledger moves to `target` only if Redis lost nothing meanwhile."""
        witness = (f"restore-{token_hex(8)}", 0)
        (field,) = _fields({witness: 0})
        run = await self._run_id()
        await self.redis.hset(self.key, field, "0")
        stored = await self.redis.hgetall(self.key)
        try:
            yield {
                place: int(stored.get(name.encode(), 0)) for place, name in zip(target, _fields(target), strict=True)
            }
            if await self._run_id() != run:
                raise ConnectionError("Redis restarted during a restore")
            await StateOffsets(self.redis, self.key, {witness[0], *self._topics})._advance.at({witness: 0}, target)
        finally:
            await self.redis.hdel(self.key, field)

    async def _run_id(self) -> object:
        return (await self.redis.info("server")).get("run_id")
