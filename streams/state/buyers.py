"""Each buyer's history in Redis, and how many buyers have ordered each item, which the plain rule answers from."""

from collections.abc import Collection, Mapping
from hashlib import sha1
from typing import NamedTuple

import msgspec
from redis.asyncio import Redis

from purveyor.models.items.data.buyer_history import BuyerHistory
from purveyor.schemas.settings import Settings
from purveyor.streams.kafka.batch import Batch
from purveyor.streams.state.offsets import StateOffsets, lua
from purveyor.streams.state.redis import redis_key

MOST_POPULAR = 1000  # items that the plain rule chooses among
AT_ONCE = 1000  # buyers in one call


def _keys(settings: Settings) -> list[str]:
    return [redis_key(settings, "buyers"), redis_key(settings, "popular-items")]


class Change(NamedTuple):
    buyer: str
    read: bytes  # the stored value that `value` was made from
    value: bytes
    counts: dict[str, int]  # what it adds to each item's number of buyers

    @classmethod
    def of(cls, buyer: str, read: bytes, stored: BuyerHistory, merged: BuyerHistory) -> "Change":
        return cls(buyer, read, merged.to_bytes(), merged.items_changed(stored))


class BuyerState:
    """Each call raises StateLost if Redis is behind the batch."""

    def __init__(self, settings: Settings, offsets: StateOffsets) -> None:
        self._keys = _keys(settings)
        self._read = offsets.script("return #ARGV > 0 and redis.call('HMGET', KEYS[1], unpack(ARGV)) or {}")
        self._write = offsets.script(lua("buyer_write"))
        self._popular = offsets.script(f"return redis.call('ZREVRANGE', KEYS[2], 0, {MOST_POPULAR - 1}, 'WITHSCORES')")

    async def read(self, batch: Batch | None, buyers: Collection[str]) -> dict[str, bytes]:
        """For `BuyerHistory.from_bytes`."""
        values = await self._read(batch, self._keys, list(buyers))
        return {buyer: value or b"" for buyer, value in zip(buyers, values, strict=True)}

    async def write(self, batch: Batch | None, changes: list[Change]) -> None:
        """Two workers can hold one buyer, since orders and products are keyed differently. The slower merges again."""
        writes = [(each.buyer, sha1(each.read, usedforsecurity=False).hexdigest(), each.counts) for each in changes]
        values = [each.value for each in changes]
        if changed := await self._write(batch, self._keys, [msgspec.msgpack.encode(writes), *values]):
            await self.merge(batch, {changes[at].buyer: BuyerHistory.from_bytes(changes[at].value) for at in changed})

    async def merge(self, batch: Batch | None, histories: Mapping[str, BuyerHistory]) -> None:
        changes = []
        for buyer, read in (await self.read(batch, histories)).items():
            stored = BuyerHistory.from_bytes(read)
            if (merged := stored.merge(histories[buyer])) != stored:
                changes.append(Change.of(buyer, read, stored, merged))
        await self.write(batch, changes)

    async def popular(self, batch: Batch | None) -> dict[str, int]:
        flat = await self._popular(batch, self._keys)
        return {item.decode(): int(count) for item, count in zip(flat[::2], flat[1::2], strict=True)}


async def forget_buyer(redis: Redis, settings: Settings, buyer_id: str) -> None:
    buyers, popular = _keys(settings)
    removal, counts = redis.pipeline(), redis.pipeline()
    removal.hget(buyers, buyer_id)
    removal.hdel(buyers, buyer_id)
    stored, _ = await removal.execute()
    for item in BuyerHistory.from_bytes(stored or b"").purchases():
        counts.zincrby(popular, -1, item)
    counts.zremrangebyscore(popular, "-inf", 0)
    await counts.execute()
