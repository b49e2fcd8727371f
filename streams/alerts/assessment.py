"""Items' records joined with orders, purchase orders, the catalogue and their other locations, as Redis has them."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Mapping
from time import time
from typing import Any

from purveyor.models.backorder.alerts import advice
from purveyor.models.backorder.alerts.message import Alert
from purveyor.models.backorder.alerts.scorer import BackorderScorer
from purveyor.models.backorder.alerts.supply import outstanding
from purveyor.models.backorder.alerts.tracking import Surroundings, Tracking
from purveyor.models.backorder.memory.batch import Catalogue
from purveyor.models.backorder.memory.records import ItemRecords
from purveyor.schemas.inputs import PurchaseOrder
from purveyor.schemas.topics import PURCHASE_ORDERS
from purveyor.streams.state.alerts import state_keys
from purveyor.streams.state.stock import Place, Stock, StoredItems

_MOST_LOCATIONS = 200  # of one SKU, among which stock is moved


class Assessment:
    def __init__(self, stock: Stock, catalogue: Catalogue) -> None:
        self._stock, self._catalogue = stock, catalogue
        self._purchases: dict[str, dict[str, PurchaseOrder]] = {}

    def update_purchases(self, changes: Mapping[str, PurchaseOrder | None]) -> None:
        """By the keys of `purchase-orders`. Only the open ones are kept."""
        for key, order in changes.items():
            named = PURCHASE_ORDERS.key_fields(key)
            own = self._purchases.setdefault(named["sku"], {})
            own.pop(named["order_id"], None)
            if order and outstanding(order):
                own[order.order_id] = order
            elif not own:
                del self._purchases[named["sku"]]

    async def surroundings(self, stored: StoredItems, skus: Any, locations: Any) -> Surroundings:
        demand = self._stock.demand
        calendar = await demand.calendar(stored.demand_version)
        if not (len(calendar.days) or self._purchases):
            return Surroundings(self._catalogue, calendar, {})
        counts: dict[str, set[str | None]] = defaultdict(set)
        known = (place for own in (await self._stock.places(skus)).values() for place in own)
        for sku, location in *known, *zip(skus, locations, strict=True):
            counts[sku].add(location)
        sole = [len(counts[sku]) == 1 for sku in skus]
        if not len(calendar.days):
            return Surroundings(self._catalogue, calendar, self._purchases, sole)
        # No series has an empty name.
        here = [key if location else "" for key, location in zip(stored.keys, locations, strict=True)]
        anywhere = [key if alone else "" for key, alone in zip(state_keys(skus, [None] * len(skus)), sole, strict=True)]
        series = await demand.series(here + anywhere)
        return Surroundings(self._catalogue, calendar, self._purchases, sole, series[: len(here)], series[len(here) :])

    async def add_neighbours(self, alerts: Iterable[Alert], records: ItemRecords) -> None:
        """Give firing alerts a transfer, and a warning where their SKU is also published in another letter case."""
        firing = [alert for alert in alerts if alert["status"] == "firing"]
        if not firing:
            return
        places = await self._stock.places(alert["sku"] for alert in firing)
        balances: dict[Place, float] = {}
        for sku, location, balance in zip(
            records.skus, records.locations, records.heads["balance"].tolist(), strict=True
        ):
            if (folded := sku.casefold()) in places:
                balances[sku, location] = balance
                places[folded].append((sku, location))
        nearby = {folded: list(dict.fromkeys(own))[:_MOST_LOCATIONS] for folded, own in places.items()}
        others = [place for own in nearby.values() for place in own if place not in balances]
        balances |= zip(others, (await self._stock.heads(others))["balance"].tolist(), strict=True)

        moves: dict[str, Mapping[str, object]] = {}
        for alert in firing:
            sku, location = alert["sku"], alert["location"]
            if len(own := nearby[sku.casefold()]) == 1:
                continue
            if sku not in moves:
                moves[sku] = advice.transfers([(at, balances[name, at]) for name, at in own if name == sku and at])
            alert["transfer"] = moves[sku].get(location)
            if twin := next((name for name, at in own if at == location and name != sku), None):
                alert["reasons"].append(f"{sku} is also published as {twin}, which counts as another item")

    async def current(self, scorer: BackorderScorer, keys: list[str]) -> tuple[list[Alert], Tracking]:
        """What each of these items' newest snapshots comes to, firing or not. Nothing is written."""
        stored = await self._stock.read(keys)
        records = stored.records()
        tracking = Tracking(scorer, records, await self.surroundings(stored, records.skus, records.locations))
        judgement = await asyncio.to_thread(tracking.review, time(), {}, everything=True)
        alerts = [alert for item, alert in judgement.current.items() if records.heads["known"][item]]
        await self.add_neighbours(alerts, records)
        return alerts, tracking
