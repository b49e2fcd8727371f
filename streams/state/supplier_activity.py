"""How many events each supplier has taken part in, in Redis. The plain rule answers from it until there is a model."""

from collections import defaultdict
from collections.abc import Iterable

import msgspec
from redis.asyncio import Redis

from purveyor.schemas.settings import Settings
from purveyor.streams.kafka.batch import Batch
from purveyor.streams.state.offsets import StateOffsets, lua
from purveyor.streams.state.recent_outcomes import forget_in_recent
from purveyor.streams.state.redis import redis_key

MOST_ACTIVE = 5000  # suppliers that the plain rule chooses among
_AT_ONCE = 1000  # suppliers in one call


def _ranking_key(settings: Settings) -> str:
    return redis_key(settings, "activity")


def _log_key(settings: Settings, supplier_id: str) -> str:
    return redis_key(settings, "activity", supplier_id)


class ActivityState:
    """Counts are estimates, to about 1%. Each call raises StateLost if Redis is behind the batch."""

    def __init__(self, settings: Settings, offsets: StateOffsets) -> None:
        self._settings = settings
        self._add = offsets.script(lua("activity_add"))
        self._read = offsets.script(f"return redis.call('ZREVRANGE', KEYS[1], 0, {MOST_ACTIVE - 1}, 'WITHSCORES')")

    async def add(self, batch: Batch | None, parts: Iterable[tuple[str, str]]) -> None:
        """Count pairs of event and supplier."""
        events = defaultdict(list)
        for event_id, supplier_id in parts:
            events[supplier_id].append(event_id)
        entries = list(events.items())
        for start in range(0, len(entries), _AT_ONCE):
            some = entries[start : start + _AT_ONCE]
            keys = [_ranking_key(self._settings), *(_log_key(self._settings, supplier) for supplier, _ in some)]
            await self._add(batch, keys, [msgspec.msgpack.encode(some)])

    async def most_active(self, batch: Batch | None) -> dict[str, int]:
        flat = await self._read(batch, [_ranking_key(self._settings)])
        return {supplier.decode(): int(count) for supplier, count in zip(flat[::2], flat[1::2], strict=True)}


async def forget_supplier(redis: Redis, settings: Settings, supplier_id: str) -> None:
    await redis.delete(_log_key(settings, supplier_id))
    await redis.zrem(_ranking_key(settings), supplier_id)
    await forget_in_recent(redis, settings, "supplier", supplier_id)


async def forget_purchaser(redis: Redis, settings: Settings, purchaser_id: str) -> None:
    await forget_in_recent(redis, settings, "purchaser", purchaser_id)
