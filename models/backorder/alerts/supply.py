"""Stock and deliveries against demand over time, and the plain rule that follows. A delivery helps once it arrives."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from purveyor.models.backorder.memory.series import DAY
from purveyor.models.backorder.snapshots import AT, Floats, demand_and_source, owed
from purveyor.schemas.inputs import PurchaseOrder
from purveyor.schemas.settings.backorder import BackorderSettings

Numbers = NDArray[np.float64]

_ABANDONED = 90  # days overdue; such an order has most likely come or been cancelled without anyone saying so


class OpenOrders(NamedTuple):
    counted: list[PurchaseOrder]
    note: str | None  # of one that is not


OnOrder = Mapping[int, OpenOrders]  # by row


def outstanding(order: PurchaseOrder) -> float:
    return max(0.0, order.quantity - (order.received or 0))


def open_orders(orders: Iterable[PurchaseOrder], location: str | None, sole: bool, at: float) -> OpenOrders:
    """Those of a SKU's orders that will come to this location. `sole` says that the SKU is stocked at no other."""
    counted, note = [], None
    for order in filter(outstanding, orders):
        if (order.location or None) != location and not (sole and not (order.location and location)):
            note = note if order.location else f"Purchase order {order.order_id} has no location, and is not counted."
        elif order.due_at and order.due_at.timestamp() < at - _ABANDONED * DAY:
            note = f"Purchase order {order.order_id} is over {_ABANDONED} days overdue, and is not counted."
        else:
            counted.append(order)
    return OpenOrders(counted, note)


class Supply:
    """Arrays have an entry for each row, or for each delivery in order of row and day. Days count from the snapshot.

    Units in transit are expected halfway through the lead time. An order that is overdue, or has no date, is expected
    at its end, as a new one would be.
    """

    FARTHEST = 3650  # days; what is further ahead is given no date

    def __init__(self, x: Floats, at: NDArray[Any], on_order: OnOrder, settings: BackorderSettings) -> None:
        demand, self.source = demand_and_source(x)
        self.demand: Numbers = demand.astype(np.float64)
        self.stock: Numbers = np.maximum(x[:, AT["national_inv"]], 0).astype(np.float64)
        self.owed: Numbers = owed(x).astype(np.float64)
        self.minimum: Numbers = np.fmax(x[:, AT["min_bank"]], 0).astype(np.float64)
        lead = (x[:, AT["lead_time"]].astype(np.float64) * 7).round(3)
        self.lead: Numbers = np.where(np.isnan(lead), settings.lead_time_days or np.nan, lead)  # NaN where unknown
        self.window: Numbers = np.maximum(np.nan_to_num(self.lead, nan=settings.horizon_days or 28), 1)

        listed = [(row, order) for row, orders in on_order.items() for order in orders.counted]
        rows = np.array([row for row, _ in listed], np.intp)
        quantities = np.array([outstanding(order) for _, order in listed], np.float64)
        due = np.array([order.due_at.timestamp() if order.due_at else np.nan for _, order in listed], np.float64)
        days = due // DAY - at[rows] // DAY
        overdue = days < 0
        days = np.where(days >= 0, days, self.window[rows])
        # The snapshot's units in transit are those same orders, as far as they go.
        transit = np.fmax(x[:, AT["in_transit_qty"]], 0) - np.bincount(rows, quantities, len(x))
        others = np.flatnonzero(transit > 0)
        rows, days = np.r_[rows, others], np.r_[days, self.window[others] / 2]
        order = np.lexsort((days, rows))
        self.rows, self.days, self.quantities = rows[order], days[order], np.r_[quantities, transit[others]][order]
        self.overdue = np.r_[overdue, np.zeros(len(others), bool)][order]
        self.orders = np.array([order for _, order in listed] + [None] * len(others), object)[order]

        self.incoming = np.bincount(self.rows, self.quantities, len(x))
        self.in_time = self.days <= self.window[self.rows]
        self.by_window = self.stock + np.bincount(self.rows, self.quantities * self.in_time, len(x))
        earlier = np.zeros(len(order))
        for place in np.flatnonzero(self.rows[1:] == self.rows[:-1]).tolist():
            earlier[place + 1] = earlier[place] + self.quantities[place]
        self.before = self.stock[self.rows] + earlier  # all that there is until just before each delivery

    def _worst(self, measure: Any, *, minimum: bool) -> Numbers:
        """The greatest measure of need and supply: just before each delivery, and at the end of the lead time."""
        demand, rows = np.nan_to_num(self.demand), self.rows[self.in_time]
        worst: Numbers = measure(np.maximum(demand * self.window, self.minimum * minimum) + self.owed, self.by_window)
        need = demand[rows] * self.days[self.in_time] + self.owed[rows]
        np.maximum.at(worst, rows, measure(need, self.before[self.in_time]))
        return worst

    def risk(self) -> Floats:
        """The plain rule: need over need plus supply, so 0.5 where they are equal. It is not calibrated."""
        return self._worst(lambda need, supply: need / np.maximum(need + supply, 1e-30), minimum=True).astype(
            np.float32
        )

    def short(self, *, minimum: bool = False) -> Numbers:
        """The units that will be missing before a new order could arrive."""
        return np.maximum(self._worst(np.subtract, minimum=minimum), 0)

    def days_left(self) -> Numbers:
        """Until nothing is free. NaN where that is unknown or never."""
        rate = np.where(self.demand > 0, self.demand, np.nan)
        left = (self.stock + self.incoming - self.owed) / rate
        lasts = (self.before - self.owed[self.rows]) / rate[self.rows]
        np.fmin.at(left, self.rows, np.where(lasts < self.days, lasts, np.nan))
        return np.where(self.stock <= self.owed, 0, left)
