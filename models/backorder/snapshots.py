"""Inventory snapshots as a matrix, and the quantities that a planner reads off them."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from purveyor.schemas.inputs import InventorySnapshot
from purveyor.schemas.tables import schema

Floats = NDArray[np.float32]

LABEL = "went_on_backorder"
COLUMNS = tuple(
    name
    for name, dtype in schema(InventorySnapshot).items()
    if dtype in (pl.Float64, pl.Boolean) and name not in (LABEL, "reserved_qty", "discontinued")
)
AT = {name: position for position, name in enumerate(COLUMNS)}

DAYS_A_MONTH = 365.25 / 12
FORECASTS = {"forecast_3_month": 3, "forecast_6_month": 6, "forecast_9_month": 9}  # with the months that each covers
SALES = {"sales_3_month": 3, "sales_1_month": 1, "sales_6_month": 6, "sales_9_month": 9}
USUAL_LEAD_WEEKS = 4  # what the plain rule takes where the lead time is unknown


def matrix(table: pl.DataFrame) -> Floats:
    """[rows, COLUMNS], with NaN for unknown and 0 or 1 for flags."""
    return table.select(COLUMNS).cast(pl.Float32).to_numpy()


def monthly(x: Floats, periods: dict[str, int]) -> Floats:
    """Units a month, from the first of the periods that is known."""
    rate = np.full(len(x), np.nan, np.float32)
    for name, months in periods.items():
        rate = np.where(np.isnan(rate), x[:, AT[name]] / months, rate)
    return rate


def daily_demand(x: Floats) -> Floats:
    """The greater of the nearest forecast and recent sales; NaN where neither is known."""
    a_month: Floats = np.maximum(np.fmax(monthly(x, FORECASTS), monthly(x, SALES)), 0)
    return np.divide(a_month, DAYS_A_MONTH, dtype=np.float32)


def _position(x: Floats) -> Floats:
    return x[:, AT["national_inv"]] + np.fmax(x[:, AT["in_transit_qty"]], 0)


def days_of_cover(x: Floats) -> NDArray[np.float64]:
    """NaN where demand is unknown or zero."""
    demand = daily_demand(x).astype(np.float64)
    return np.maximum(x[:, AT["national_inv"]], 0) / np.where(demand > 0, demand, np.nan)


def shortfall(x: Floats) -> Floats:
    """Demand within the lead time, less stock and deliveries on their way. NaN where either is unknown."""
    return np.maximum(daily_demand(x) * x[:, AT["lead_time"]] * 7 - _position(x), 0)


def cover_rule(x: Floats) -> Floats:
    """The plain rule: the share that `need` has of need plus supply, so 0.5 where cover equals the lead time.

    Need is the demand within the lead time or, where demand is unknown, the minimum stock. With neither, only an
    empty shelf is a risk. It orders items, and is not a calibrated probability.
    """
    lead_days = np.maximum(np.nan_to_num(x[:, AT["lead_time"]], nan=USUAL_LEAD_WEEKS) * 7, 1)
    need = daily_demand(x) * lead_days
    need = np.where(np.isnan(need), np.maximum(x[:, AT["min_bank"]], 0), need)
    position = _position(x)
    need = np.where(np.isnan(need), position <= 0, need) + np.maximum(-position, 0)
    return np.divide(need, np.maximum(need + np.maximum(position, 0), 1e-30), dtype=np.float32)
