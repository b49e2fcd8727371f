"""The stock of the items that are being recommended, from the state that the backorder job keeps."""

from collections.abc import Collection
from time import monotonic

from redis.asyncio import Redis

from purveyor.models.items.data.assortment import sold_out
from purveyor.schemas.settings import Settings
from purveyor.streams.state.stock import available

_AT_ONCE = 5_000  # items in one call, and sold-out items that are checked again in a second


class ItemStock:
    """Ranking needs the sold-out items beforehand, and a catalogue is too large to look up for each batch.

    So those that were found sold out are remembered, and checked again every second or so.
    """

    def __init__(self, redis: Redis, settings: Settings, known_sold_out: set[str]) -> None:
        self._redis, self._settings, self._sold_out = redis, settings, known_sold_out
        self._next_check = 0.0

    async def look_up(self, items: Collection[str]) -> dict[str, float]:
        """The free units of those whose stock is known. It also brings the sold-out items up to date."""
        items, units = list(items), dict[str, float]()
        for start in range(0, len(items), _AT_ONCE):
            units |= await available(self._redis, self._settings, items[start : start + _AT_ONCE])
        self._sold_out.difference_update(items)
        self._sold_out.update(sold_out(units))
        return units

    async def notice_deliveries(self) -> None:
        if monotonic() >= self._next_check:
            await self.look_up(self._sold_out)
            self._next_check = monotonic() + 1 + len(self._sold_out) / _AT_ONCE
