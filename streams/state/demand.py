"""The units that were ordered of each item on its latest days, in Redis, and the volume of all orders by day.

A line is known by a fingerprint for some weeks, so that it counts once however often it is published.
"""

from collections.abc import Sequence
from hashlib import blake2b
from secrets import token_hex

import msgspec
import polars as pl
from redis.asyncio import Redis

from purveyor.models.backorder.memory.orders import Calendar, volume
from purveyor.models.backorder.memory.replay import LINE, order_lines
from purveyor.models.backorder.memory.series import DAY, LENGTH
from purveyor.schemas.settings import Settings
from purveyor.schemas.tables import RECEIVED_AT
from purveyor.streams.kafka.batch import Batch
from purveyor.streams.state.alerts import state_keys
from purveyor.streams.state.offsets import StateOffsets, lua
from purveyor.streams.state.redis import redis_key

_REMEMBERED = 14 * DAY  # a line for a day that had no other for so long is taken for a repeat
_STEP = 1000  # lines for each call, so that Redis is never held up for long
_PARTS = 1000  # of a unit of volume; whole numbers add up the same in any order
_MOST = 1e9  # units that a line adds to the volume, so that sums stay exact

Line = tuple[str, int, float, float, int, str, str]  # fingerprint, day, units, volume, sent, and the two series


def lines_of(orders: pl.DataFrame) -> list[Line]:
    """From the form of `Batch.table`. When a file of history was uploaded says nothing of when its orders were made."""
    lines = order_lines(orders.filter(pl.col("dated") | ~pl.col("history")))
    own_time = pl.when(pl.col("dated") | pl.col("order_id").is_null()).then(pl.col("ordered_at").dt.epoch())
    names = lines.select(*LINE, own_time).iter_rows()
    prints = [blake2b(msgspec.msgpack.encode(name), digest_size=8).hexdigest() for name in names]
    weight = (volume(pl.col("quantity").clip(upper_bound=_MOST)) * _PARTS).round().alias("volume")
    figures = lines.select("day", "quantity", weight, pl.col(RECEIVED_AT).dt.epoch("s")).get_columns()
    skus = lines["item_id"].to_list()
    series = state_keys(skus, [None] * len(skus)), state_keys(skus, lines["location"].to_list())
    return list(zip(prints, *(column.to_list() for column in figures), *series, strict=True))


class Demand:
    def __init__(self, settings: Settings, redis: Redis) -> None:
        self._settings, self._redis = settings, redis
        self._series, self._days, self.version_key = (
            redis_key(settings, "demand", name) for name in ("series", "calendar", "version")
        )
        self._calendar: tuple[bytes | None, Calendar] = None, Calendar({})

    async def calendar(self, version: bytes | None) -> Calendar:
        """`version` is what `version_key` holds."""
        if version != self._calendar[0]:
            days = await self._redis.hgetall(self._days)
            self._calendar = version, Calendar({int(day): int(parts) / _PARTS for day, parts in days.items()})
        return self._calendar[1]

    async def series(self, keys: Sequence[str]) -> list[bytes]:
        found = await self._redis.hmget(self._series, keys) if keys else []
        return [series if isinstance(series, bytes) else b"" for series in found]

    async def add(self, offsets: StateOffsets, batch: Batch | None, lines: Sequence[Line]) -> None:
        script = offsets.script(lua("demand_add"))
        for start in range(0, max(len(lines), 1), _STEP):
            some = lines[start : start + _STEP]
            sets = {day: number for number, day in enumerate({line[1] for line in some}, 1)}
            keys = [self._series, self._days, self.version_key]
            keys += [redis_key(self._settings, "demand", "lines", str(day)) for day in sets]
            packed = msgspec.msgpack.encode([(sets[line[1]], *line) for line in some])
            ends = batch.ends if batch is not None and start + _STEP >= len(lines) else {}
            await script.at(
                {} if batch is None else batch.done, ends, keys, [LENGTH + 1, _REMEMBERED, packed, token_hex(8)]
            )
