"""Snapshots joined with all that was known of their items at the time. Files and the stream both come through here."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from purveyor.models.backorder.memory import orders, readings
from purveyor.models.backorder.memory.orders import Calendar
from purveyor.models.backorder.memory.series import Series
from purveyor.models.backorder.snapshots import AT, INPUTS, STATED, Floats, free_stock
from purveyor.schemas.inputs import Item

Texts = NDArray[np.object_]  # None where unknown
Catalogue = Mapping[str, Item | None]

_CHUNK = 2000  # rows at a time, so that their windows stay in the processor's cache


@dataclass(frozen=True)
class StockRows:
    """Snapshots, with an entry in each array for each."""

    skus: Texts
    locations: Texts
    suppliers: Texts
    at: NDArray[np.float64]  # seconds since 1970
    x: Floats  # [rows, STATED] as published, and [rows, INPUTS] from `Memory.inputs`
    retired: NDArray[np.bool_]

    def __len__(self) -> int:
        return len(self.at)

    def __getitem__(self, rows: Any) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))


@dataclass(frozen=True)
class Memory:
    readings: Series  # of free stock
    orders: Series  # of the units ordered on each day
    calendar: Calendar
    catalogue: Catalogue

    def inputs(self, rows: StockRows, items: NDArray[Any], ordered: NDArray[Any]) -> StockRows:
        """Fill in the memory and the catalogue's terms. A row's item has a number in `readings` and one in `orders`."""
        x = np.full((len(rows), len(INPUTS)), np.nan, np.float32, order="F")
        x[:, : len(STATED)] = rows.x
        x[:, AT["national_inv"]] = stock = free_stock(rows.x)
        order = np.argsort(items, kind="stable")  # a chunk then needs only its own part of the series
        for start in range(0, len(rows), _CHUNK):
            some = order[start : start + _CHUNK]
            at = rows.at[some]
            earlier = self.readings.before(items[some], at)
            known = readings.summary(stock[some], earlier)
            if len(self.orders.items) and len(self.calendar.days):
                known |= orders.summary(at, stock[some], self.orders.before(ordered[some], at), earlier, self.calendar)
            for name, values in known.items():
                x[:, AT[name]][some] = values

        suppliers, retired = rows.suppliers, rows.retired
        if self.catalogue:
            terms = [_terms(self.catalogue.get(sku)) for sku in rows.skus]
            usual_supplier, lead_time, discontinued = np.array(terms, object).reshape(-1, 3).T
            np.copyto(x[:, AT["lead_time"]], lead_time.astype(np.float32), where=np.isnan(x[:, AT["lead_time"]]))
            suppliers = np.where(suppliers.astype(bool), suppliers, usual_supplier)
            retired = retired | discontinued.astype(bool)
        return StockRows(rows.skus, rows.locations, suppliers, rows.at, x, retired)


def _terms(item: Item | None) -> tuple[str | None, float | None, bool | None]:
    return (item.supplier_id, item.lead_time, item.discontinued) if item else (None, None, None)
