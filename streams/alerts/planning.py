"""Today's advice for any item of the running service, at risk or not, for the buy list and an item's page."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from typing import Any, Self

from redis.asyncio import Redis

from purveyor.models.backorder.alerts.message import Alert
from purveyor.models.backorder.alerts.scorer import BackorderScorer
from purveyor.models.backorder.alerts.supply import Supply
from purveyor.models.backorder.memory.series import DAY
from purveyor.schemas.settings import Settings
from purveyor.schemas.topics import ITEMS, PURCHASE_ORDERS
from purveyor.streams.alerts.assessment import Assessment
from purveyor.streams.archive.current import durable_table
from purveyor.streams.registry.files import ModelFiles
from purveyor.streams.shutdown import cancel
from purveyor.streams.state.alerts import state_keys
from purveyor.streams.state.stock import Stock

_STEP = 5000  # items


class Planner:
    def __init__(self, settings: Settings, redis: Redis) -> None:
        self._settings, self._stock = settings, Stock(settings, redis)
        self._items, self._purchases = durable_table(settings, ITEMS), durable_table(settings, PURCHASE_ORDERS)
        self._assessment, self._changes = Assessment(self._stock, self._items.entries), self._purchases.changes()
        self._scorer = BackorderScorer(None, settings.backorder)

    @classmethod
    @asynccontextmanager
    async def open(cls, settings: Settings, redis: Redis) -> AsyncIterator[Self]:
        """It follows the catalogue and the purchase orders meanwhile. A call waits until they have been read."""
        planner = cls(settings, redis)
        following = [asyncio.create_task(table.follow()) for table in (planner._items, planner._purchases)]
        try:
            yield planner
        finally:
            await cancel(*following)

    async def everything(self) -> list[Alert]:
        await self._catch_up()
        cursor, seen, rows = None, set[str](), []
        while cursor != 0:
            cursor, keys = await self._stock.scan(cursor or 0, _STEP)
            keys = [key for key in keys if key not in seen]  # a scan can give a key twice
            seen.update(keys)
            rows += (await self._assessment.current(self._scorer, keys))[0]
        return rows

    async def item(self, sku: str, location: str | None) -> dict[str, Any] | None:
        """`advice` in the form of an alert, `readings` and `projection` as [time, free stock], and `deliveries`."""
        await self._catch_up()
        alerts, tracking = await self._assessment.current(self._scorer, state_keys([sku], [location]))
        if not alerts:
            return None
        start, supply = tracking.scored.rows.at[0], tracking.scored.supply
        deliveries = zip(supply.days, supply.quantities.tolist(), supply.orders, supply.overdue.tolist(), strict=True)
        return {
            "advice": alerts[0],
            "readings": [(_time(at), stock) for at, stock, _ in tracking.records.readings.points.tolist()],
            "projection": [(_time(start + days * DAY), round(stock, 1)) for days, stock in _projection(supply)],
            "deliveries": [
                {
                    "at": _time(start + days * DAY),
                    "quantity": units,
                    "order_id": order and order.order_id,
                    "overdue": late,
                }
                for days, units, order, late in deliveries
                if days < Supply.FARTHEST
            ],
        }

    async def _catch_up(self) -> None:
        await self._items.ready.wait()
        await self._purchases.ready.wait()
        self._assessment.update_purchases(self._changes())
        files = ModelFiles(self._settings)
        if (version := (await asyncio.to_thread(files.releases, "backorder")).serving) != self._scorer.version:
            model = await asyncio.to_thread(files.model, "backorder", version) if version else None
            self._scorer = BackorderScorer(model, self._settings.backorder)


def _projection(supply: Supply) -> list[tuple[float, float]]:
    """The corners of one row's stock over the coming days, until it is gone for good or a year has passed."""
    demand, day, stock = float(supply.demand[0]), 0.0, float(supply.stock[0] - supply.owed[0])
    if demand != demand:
        return []
    corners = [(day, stock)]
    for arrival, quantity in *zip(supply.days.tolist(), supply.quantities.tolist(), strict=True), (365.0, 0.0):
        arrival = min(arrival, 365.0)
        if 0 < stock < demand * (arrival - day):
            corners.append((day + stock / demand, 0))
        day, stock = arrival, max(stock - demand * (arrival - day), min(stock, 0))
        if arrival == 365:
            return corners + [(day, stock)] * (stock > 0)
        corners += [(day, stock), (day, stock := stock + quantity)]
    return corners


def _time(at: float) -> datetime:
    return datetime.fromtimestamp(at, UTC)
