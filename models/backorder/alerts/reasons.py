"""Why a snapshot is risky, in a planner's words. For a model, the facts whose removal lowers its answer most."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from functools import cache

import numpy as np
from numpy.typing import NDArray

from purveyor.models.backorder.network import Network
from purveyor.models.backorder.snapshots import (
    AT,
    FORECASTS,
    FROM_FALLS,
    FROM_ORDERS,
    INPUTS,
    SALES,
    SPANS,
    Floats,
    daily_demand,
)

MOST = 3
LEAST_EFFECT = 0.1  # in log-odds
_PLACES = {name: place for place, name in enumerate((*INPUTS, "demand", "source", "lead"))}


@dataclass(slots=True)
class Figures:
    """A row's INPUTS, "demand", "source" and "lead" in days. NaN where unknown."""

    values: NDArray[np.float64]

    def __getitem__(self, name: str) -> float:
        return self.values.item(_PLACES[name])


def amount(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:.3g}" if abs(value) >= 0.001 else "0"


def counted(value: float, unit: str) -> str:
    shown = amount(value)
    return f"{shown} {unit}{'' if shown == '1' else 's'}"


def _days(value: float) -> str:
    return counted(round(value), "day")


def stock(row: Figures) -> str:
    free, reserved = row["national_inv"], row["reserved_qty"]
    held = f"{counted(free + reserved, 'unit')} in stock and {amount(reserved)} reserved" if reserved > 0 else ""
    if free <= 0:
        state = f"Oversold by {counted(-free, 'unit')}" if free else "Out of stock"
        return f"{state}: {held}" if held else state
    held = held or f"{counted(free, 'unit')} in stock"
    if not row["demand"] > 0:
        return held
    cover = free / row["demand"]
    return f"{held}, {_days(cover) if cover >= 1 else 'under a day'} of cover"


def _lead_time(row: Figures) -> str:
    return f"Lead time of {counted(round(row['lead'], 1), 'day')}"


def _minimum(row: Figures) -> str:
    return f"Minimum stock is {counted(row['min_bank'], 'unit')}"


def _backorders(row: Figures) -> str:
    return f"{counted(row['local_bo_qty'], 'unit')} already on backorder"


def _stated(periods: dict[str, int], words: str) -> Callable[[Figures], str]:
    def say(row: Figures) -> str:
        name = next(name for name in periods if row[name] > 0)
        return f"{counted(row[name], 'unit')} {words} {'month' if periods[name] == 1 else f'{periods[name]} months'}"

    return say


_forecast, _sales = _stated(FORECASTS, "forecast for the next"), _stated(SALES, "sold in the last")


def _pace(daily: float) -> str:
    return f"{counted(daily, 'unit')} a day" if daily >= 1 else f"{counted(daily * 365.25 / 12, 'unit')} a month"


def _falls(row: Figures) -> str:
    return f"Stock has been falling by {_pace(row['fall_long'])}"


def _orders(row: Figures) -> str:
    return f"Orders come to {_pace(row['order_demand'])}"


def _transit(row: Figures) -> str:
    units = row["in_transit_qty"]
    return f"{counted(units, 'unit')} in transit" if units > 0 else "Nothing in transit"


def _performance(row: Figures) -> str:
    score = row["perf_6_month_avg"] if row["perf_6_month_avg"] >= 0 else row["perf_12_month_avg"]
    return f"The source's performance is {score:.0%}"


@dataclass(frozen=True)
class Fact:
    columns: tuple[str, ...]  # it holds if one of these is above its floor
    say: Callable[[Figures], str]
    without: float = np.nan  # what the columns hold once the fact is taken away
    also: tuple[str, ...] = ()  # columns that tell the same, and become unknown


def _flag(column: str, words: str) -> Fact:
    return Fact((column,), lambda row: words, 0)


def _record(column: str, whose: str) -> Fact:
    return Fact((column,), lambda row: f"{whose}, {row[column]:.0%} of past counts were followed by a stock-out", 0.01)


FACTS = (
    Fact(("national_inv",), stock),  # never unknown, so it is compared with ample stock
    Fact(tuple(FORECASTS), _forecast),
    Fact(tuple(SALES), _sales),
    Fact(("in_transit_qty",), _transit),
    Fact(("lead_time",), _lead_time),
    Fact(("perf_6_month_avg", "perf_12_month_avg"), _performance, 1),
    Fact(("min_bank",), _minimum, 0),
    Fact(("pieces_past_due",), lambda row: f"{counted(row['pieces_past_due'], 'unit')} overdue from the source", 0),
    Fact(("local_bo_qty",), _backorders, 0),
    _flag("potential_issue", "The source has a known problem"),
    _flag("deck_risk", "Flagged for deck risk"),
    _flag("oe_constraint", "Flagged for an OE constraint"),
    _flag("ppap_risk", "Flagged for part approval (PPAP) risk"),
    _flag("stop_auto_buy", "Automatic buying is stopped"),
    _flag("rev_stop", "Flagged for a revision stop"),
    Fact(("fall_long",), _falls, also=("fall_short", "fall_mid")),
    Fact(("order_demand",), _orders, also=("order_rate",)),
    Fact(
        ("empty_long",),
        lambda row: f"It was last out of stock {_days(row['days_since_empty'])} ago",
        0,
        ("empty_short", "empty_mid", "days_since_empty", "share_refilled_empty"),
    ),
    Fact(
        ("days_since_delivery",),
        lambda row: f"No delivery in the last {_days(row['days_since_delivery'])}",
        also=tuple(f"deliveries_{span}" for span in SPANS),
    ),
    _record("location_record", "At this location"),
    _record("sku_record", "For this SKU"),
    _record("supplier_record", "With this supplier"),
)
_TOUCHES = np.array([[name in fact.columns for name in INPUTS] for fact in FACTS])
_OF_FACT, _COLUMNS = np.nonzero(_TOUCHES)  # all facts' columns, one fact after another
_FIRST_COLUMNS = _OF_FACT.searchsorted(range(len(FACTS)))
_BLANKS = np.array([[name in fact.also for name in INPUTS] for fact in FACTS])
_WITHOUT = np.array([fact.without for fact in FACTS], np.float32)
# A value at or under its floor is no reason: no demand, say, or a performance that means unknown.
_FLOOR_OF = {"national_inv": -np.inf, "in_transit_qty": -1, "days_since_delivery": 7}
_FLOORS = np.array([_FLOOR_OF.get(name, 0.05 if name.endswith("_record") else 0) for name in INPUTS])


def strongest(network: Network, x: Floats) -> list[list[Fact]]:
    """For each row, its facts that raise the risk most, strongest first."""
    holds = (x > _FLOORS)[:, _COLUMNS] & (x[:, _COLUMNS] != _WITHOUT[_OF_FACT])
    facts, rows = np.nonzero(np.logical_or.reduceat(holds.T, _FIRST_COLUMNS))
    changed = np.where(_TOUCHES[facts], _WITHOUT[facts, None], np.where(_BLANKS[facts], np.nan, x[rows]))
    ample = np.maximum(x[:, AT["national_inv"]], 0) + np.fmax(180 * daily_demand(x), 10)
    changed[facts == 0, AT["national_inv"]] = ample
    logits = network.logits(np.concatenate([x, changed]))
    effects = np.zeros((len(x), len(FACTS)), np.float32)
    effects[rows, facts] = logits[rows] - logits[len(x) :]
    effects[:, 0] = np.inf  # a planner always wants to know the stock
    order = np.argsort(-effects, axis=1)[:, :MOST]
    counts = (effects >= LEAST_EFFECT).sum(axis=1)
    return [[FACTS[fact] for fact in best[:count]] for best, count in zip(order.tolist(), counts.tolist(), strict=True)]


def plain(row: Figures) -> list[str]:
    """What the plain rule goes by."""
    said = [stock(row)]
    if row["local_bo_qty"] > 0:
        said.append(_backorders(row))
    if row["demand"] > 0:
        if row["source"] in (FROM_ORDERS, FROM_FALLS):
            said.append(_orders(row) if row["source"] == FROM_ORDERS else _falls(row))
        else:
            said.append(f"Demand is {_pace(row['demand'])}")
        said.append(_lead_time(row) if row["lead"] >= 0 else "Lead time unknown")
    if row["min_bank"] > 0:
        said.append(_minimum(row))
    return said


def delivery(quantity: float, order_id: str | None, due: date | None, overdue: bool) -> str:
    if order_id is None:
        return f"{counted(quantity, 'unit')} in transit"
    when = f"{'overdue since' if overdue else 'due on'} {due}" if due else "with no due date"
    return f"{counted(quantity, 'unit')} on order {order_id}, {when}"


@cache
def missing(demand: bool, lead_time: bool) -> str | None:
    """What to publish, for the advice that cannot be given without it."""
    notes = [
        "Demand is unknown: publish sales_1_month, orders for this location, or its stock on a second day." * demand,
        "Lead time is unknown: publish lead_time here or on items, or set backorder.lead_time_days." * lead_time,
    ]
    return " ".join(filter(None, notes)) or None
