"""Generated daily counts of a warehouse that sends nothing but the units on hand, as most stock exports do.

Each item is reordered at a level of its own, and its delivery comes after a lead time that is never stated.
"""

from datetime import datetime, timedelta

import numpy as np
import polars as pl

from purveyor.ops.demo import END
from purveyor.ops.demo.stock import PARTS
from purveyor.schemas import topics
from purveyor.schemas.tables import Tables, schema

DAYS = 150
LOCATION = "Bilbao"
_WARM_UP = 60  # days


def generate(size: int = 30_000, seed: int = 0, end: datetime = END, days: int = DAYS) -> Tables:
    """About `size` snapshots with no label: one a day for each item."""
    count, rng = max(1, size // days), np.random.default_rng(seed)
    rate, lead = rng.lognormal(1.5, 1, count), rng.integers(5, 25, count)
    reorder_at = np.ceil(rate * lead * rng.uniform(0.9, 2.2, count))
    lot = np.ceil(rate * (lead + rng.uniform(15, 50, count)))
    stock, due, trend, levels = reorder_at + np.floor(lot * rng.random(count)), np.full(count, -1), np.zeros(count), []
    for day in range(_WARM_UP + days):
        trend = 0.97 * trend + rng.normal(0, 0.06, count)
        stock = np.maximum(stock + lot * (due == day) - rng.poisson(rate * np.exp(trend)), 0)
        due = np.where((stock <= reorder_at) & (due <= day), day + lead + rng.poisson(2, count), due)
        levels.append(stock)
    rows = pl.DataFrame(
        {
            "sku": [f"{PARTS[n % len(PARTS)]}-{5000 + n}" for n in range(count)] * days,
            "location": LOCATION,
            "as_of": pl.Series([end - timedelta(days=back) for back in range(days)][::-1]).repeat_by(count).explode(),
            "national_inv": np.concatenate(levels[_WARM_UP:]),
        }
    )
    return {topics.SNAPSHOTS.name: pl.concat([schema(topics.SNAPSHOTS.message).to_frame(), rows], how="diagonal")}
