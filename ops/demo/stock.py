"""Generated weekly stock snapshots, from a simulation of demand, reordering and late deliveries.

An item goes on backorder when the next week leaves more demand unmet than before. Days of cover foresee only part
of that: what is on its way, an unreliable source and a surge in the forecast tell the rest.
"""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any

import numpy as np
import polars as pl

from purveyor.ops.demo import END
from purveyor.schemas import topics
from purveyor.schemas.tables import Tables, schema

WEEKS = 20
PARTS = ("BEARING", "VALVE", "GASKET", "FILTER", "PUMP", "SENSOR", "RELAY", "BELT", "MOTOR", "HOSE", "CLAMP", "FUSE")
LOCATIONS = ("Rotterdam", "Lyon", "Poznan")
_WARM_UP = 39  # weeks, so that the first snapshot has nine months of sales behind it
_MONTH = 13 / 3  # weeks


def generate(size: int = 30_000, seed: int = 0, end: datetime = END) -> Tables:
    """About `size` labelled snapshots: WEEKS of them for each item at each location."""
    count = max(1, size // WEEKS)
    items = pl.DataFrame(
        {
            "sku": [f"{PARTS[n % len(PARTS)]}-{1000 + n}" for n in (i // len(LOCATIONS) for i in range(count))],
            "location": [LOCATIONS[i % len(LOCATIONS)] for i in range(count)],
        }
    )
    weeks = [
        items.hstack(pl.DataFrame(columns, nan_to_null=True)).with_columns(as_of=end - timedelta(weeks=WEEKS - week))
        for week, columns in enumerate(_simulate(count, np.random.default_rng(seed)), 1)
    ]
    columns = schema(topics.SNAPSHOTS.message)
    return {
        topics.SNAPSHOTS.name: pl.concat([pl.DataFrame(schema=columns), *weeks], how="diagonal_relaxed")
        .select(columns.names())
        .cast(columns)
    }


def _simulate(count: int, rng: np.random.Generator) -> Iterator[dict[str, Any]]:
    rate = rng.lognormal(2.2, 1.1, count)  # units a week
    lead_time = rng.choice((2, 4, 8, 12), count, p=(0.3, 0.25, 0.35, 0.1))
    on_time = rng.beta(9, 1.5, count)
    min_bank = np.ceil(rate * (1 + np.sqrt(lead_time)) * rng.uniform(0.8, 2.2, count))
    manual = rng.random(count) < 0.1  # reordered only when a planner gets round to it
    flags = {name: rng.random(count) < 0.05 for name in ("deck_risk", "oe_constraint", "ppap_risk", "rev_stop")}
    lead_time_known, source_rated = rng.random((2, count)) > 0.04

    stock = np.ceil(min_bank + rate * (lead_time + rng.uniform(0, 6, count)))
    due = np.zeros((_WARM_UP + WEEKS + 14, count))  # deliveries by the week they were promised for
    sales = np.zeros((_WARM_UP + WEEKS, count))
    overdue, trend, disrupted = np.zeros(count), np.zeros(count), np.zeros(count, bool)
    for week in range(_WARM_UP + WEEKS):
        trend = 0.92 * trend + rng.normal(0, 0.07, count) + 0.9 * (rng.random(count) < 0.006)
        expected = rate * np.exp(trend)
        disrupted = rng.random(count) < np.where(disrupted, 0.85, 0.003)
        position = stock + overdue + due[week:].sum(axis=0)
        reorder_point = min_bank + expected * lead_time
        reorders = (position < reorder_point) & (rng.random(count) < np.where(manual, 0.3, 1))
        due[week + lead_time, np.arange(count)] += reorders * np.ceil(reorder_point - position + 4 * expected)

        snapshot = {
            "national_inv": stock,
            "lead_time": np.where(lead_time_known, lead_time, np.nan),
            "in_transit_qty": due[week] + due[week + 1],
            **{
                f"forecast_{months}_month": np.round(months * _MONTH * rate * np.exp(trend * (3 / months)))
                for months in (3, 6, 9)
            },
            **{
                f"sales_{months}_month": sales[max(0, week - round(months * _MONTH)) : week].sum(axis=0)
                for months in (1, 3, 6, 9)
            },
            "min_bank": min_bank,
            "potential_issue": disrupted,
            "pieces_past_due": overdue,
            "perf_6_month_avg": np.where(source_rated, (on_time + rng.normal(0, 0.04, count)).clip(0, 1).round(2), -99),
            "perf_12_month_avg": np.where(source_rated, on_time.round(2), -99),
            "local_bo_qty": np.maximum(-stock, 0),
            "stop_auto_buy": manual,
            **flags,
        }
        arrives = ~disrupted & (rng.random(count) < on_time)
        awaited = overdue + due[week]
        sales[week] = rng.poisson(expected * rng.gamma(4, 1 / 4, count))
        before, stock, overdue = stock, stock + arrives * awaited - sales[week], ~arrives * awaited
        if week >= _WARM_UP:
            yield snapshot | {"went_on_backorder": stock < np.minimum(before, 0)}
        rushed = (stock < 0) & (rng.random(count) < 0.75)  # most backorders are met with an emergency shipment
        stock = np.where(rushed, np.ceil(2 * expected), stock)
