"""Inventory snapshots as a matrix, with what is remembered of each item, and the quantities read off them."""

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
STATED = (*COLUMNS, "reserved_qty")
SPANS = ("short", "mid", "long")
MEMORY = (
    *(f"fall_{span}" for span in SPANS),  # units a day, while in stock and with no delivery
    *(f"level_{span}" for span in SPANS),
    *(f"deliveries_{span}" for span in SPANS),  # a day
    *(f"empty_{span}" for span in SPANS),  # the share of readings
    "fall_dispersion",  # the variance of a period's fall over its mean
    "last_stock",
    "lowest_stock",  # above zero
    "share_fell_further",  # of the falls, those that would empty the shelf now
    "share_unchanged",  # of the readings
    "readings",
    "refilled_at",  # the usual stock before a delivery
    "refilled_by",  # the usual rise
    "share_refilled_empty",  # the share of deliveries that came to an empty shelf
    "days_since_delivery",
    "days_since_fall",
    "days_since_empty",
    "days_seen_empty",  # since the first of the latest empty readings
    "days_between",  # readings
    "order_rate",  # units on a day of usual season
    "order_demand",  # units a day in the coming four weeks
    "order_dispersion",
    "days_since_order",
)
POOLED = (
    *(f"{group}_record" for group in ("location", "sku", "supplier")),  # the share of stocked snapshots that went short
    *(
        f"{group}_{what}" for group in ("location", "sku") for what in ("empty", "level")
    ),  # a share, and the usual stock
)
INPUTS = (*STATED, *MEMORY, *POOLED)
AT = {name: position for position, name in enumerate(INPUTS)}

DAYS_A_MONTH = 365.25 / 12
FORECASTS = {"forecast_3_month": 3, "forecast_6_month": 6, "forecast_9_month": 9}  # with the months that each covers
SALES = {"sales_3_month": 3, "sales_1_month": 1, "sales_6_month": 6, "sales_9_month": 9}
DORMANT_DAYS = 60  # seen empty for so long, with no order, an item is no longer missed
_FORGOTTEN_DAYS = 365  # the same, for one with no earlier snapshot

# Where `daily_demand` comes from.
UNKNOWN, FROM_SNAPSHOT, FROM_ORDERS, FROM_FALLS = range(4)


def matrix(table: pl.DataFrame) -> Floats:
    """[rows, INPUTS], with NaN for unknown and 0 or 1 for flags."""
    x = np.full((len(table), len(INPUTS)), np.nan, np.float32, order="F")
    for name in set(INPUTS).intersection(table.columns):
        if table[name].null_count() < len(table):
            x[:, AT[name]] = table[name].cast(pl.Float32).to_numpy()
    x[:, AT["national_inv"]] = free_stock(x)
    return x


def free_stock(stated: Floats) -> Floats:
    """What `national_inv` holds in a matrix: the units that are not promised to anybody."""
    return stated[:, AT["national_inv"]] - np.fmax(stated[:, AT["reserved_qty"]], 0)


def monthly(x: Floats, periods: dict[str, int]) -> Floats:
    """Units a month, from the first of the periods that is known."""
    rate = np.full(len(x), np.nan, np.float32)
    for name, months in periods.items():
        rate = np.where(np.isnan(rate), x[:, AT[name]] / months, rate)
    return rate


def _stated_demand(x: Floats) -> Floats:
    a_month: Floats = np.maximum(np.fmax(monthly(x, FORECASTS), monthly(x, SALES)), 0)
    return np.divide(a_month, DAYS_A_MONTH, dtype=np.float32)


def demand_and_source(x: Floats) -> tuple[Floats, NDArray[np.int8]]:
    """Units a day: the greater of the nearest forecast and recent sales, or else orders, or else falls in stock."""
    demand = _stated_demand(x)
    source = np.where(np.isnan(demand), UNKNOWN, FROM_SNAPSHOT).astype(np.int8)
    ordered, fall = x[:, AT["order_demand"]], x[:, AT["fall_long"]]
    better = (np.isnan(demand) & ~np.isnan(ordered)) | ((demand == 0) & (ordered > 0))
    demand[better], source[better] = ordered[better], FROM_ORDERS
    # An empty shelf sells nothing whatever the demand, and an order log may be that of one sales channel.
    understated = ((demand == 0) & (x[:, AT["national_inv"]] <= 0)) | (source == FROM_ORDERS)
    better = (np.isnan(demand) & ~np.isnan(fall)) | (understated & (fall > 2 * demand))
    demand[better], source[better] = fall[better], FROM_FALLS
    return demand, source


def daily_demand(x: Floats) -> Floats:
    """NaN where it is unknown."""
    return demand_and_source(x)[0]


def owed(x: Floats) -> Floats:
    """Units that customers are waiting for. Negative stock and `local_bo_qty` may tell of the same ones."""
    return np.fmax(np.fmax(x[:, AT["local_bo_qty"]], -x[:, AT["national_inv"]]), 0)


def out_of_stock(x: Floats) -> NDArray[np.bool_]:
    """Nothing is free, and the item is wanted. Where nothing is known of demand, it is taken to be."""
    out = x[:, AT["national_inv"]] <= 0
    x = x[out]
    asked_for = (_stated_demand(x) > 0) | (owed(x) > 0) | (x[:, AT["min_bank"]] > 0) | (x[:, AT["reserved_qty"]] > 0)
    empty_for, unordered_for = x[:, AT["days_seen_empty"]], x[:, AT["days_since_order"]]
    dormant = (empty_for >= DORMANT_DAYS) & ~(unordered_for < DORMANT_DAYS)
    dormant |= np.isnan(empty_for) & (unordered_for >= _FORGOTTEN_DAYS)
    stocked_lately = (x[:, AT["empty_long"]] < 1) & np.isnan(_stated_demand(x))
    out[out] = asked_for | (~dormant & ((daily_demand(x) != 0) | stocked_lately))
    return out
