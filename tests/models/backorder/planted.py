"""Generated snapshots whose true risk is known."""

from datetime import UTC, datetime, timedelta
from functools import cache

import numpy as np
import polars as pl

from purveyor.models.backorder.training import train
from purveyor.schemas import topics
from purveyor.schemas.inputs import BackorderOutcome, InventorySnapshot
from purveyor.schemas.settings import Settings
from purveyor.schemas.tables import schema

START = datetime(2026, 1, 5, tzinfo=UTC)


def quick(**federation):
    return Settings(federation={"rounds": 30} | federation)


def day(number):
    return START + timedelta(days=number)


def snapshots(*rows):
    return pl.from_dicts([{"sku": "a"} | row for row in rows], schema=schema(InventorySnapshot))


def outcomes(*rows):
    return pl.from_dicts([{"sku": "a"} | row for row in rows], schema=schema(BackorderOutcome))


def tables(table):
    return {topics.SNAPSHOTS.name: table}


@cache
def planted(size=6000, seed=0):
    """Risk rises as the forecast outgrows the stock, and with a known problem at the source. Returns it too."""
    rng = np.random.default_rng(seed)
    forecast = np.ceil(rng.lognormal(3, 1, size))
    stock, problem = np.floor(forecast * rng.lognormal(0.5, 1, size)), rng.random(size) < 0.1
    risk = 1 / (1 + np.exp(3.5 + 1.8 * np.log((stock + 1) / (forecast + 1)) - 2.5 * problem))
    known = pl.DataFrame(
        {
            "sku": [f"{seed}-{number}" for number in range(size)],
            "location": rng.choice(["north", "south", "west"], size),
            "national_inv": stock,
            "forecast_3_month": forecast,
            "sales_3_month": np.round(forecast * rng.lognormal(0, 0.3, size)),
            "lead_time": rng.choice([2.0, 8.0], size),
            "potential_issue": problem,
            "deck_risk": rng.random(size) < 0.3,
            "went_on_backorder": rng.random(size) < risk,
        }
    )
    return pl.concat([snapshots(), known], how="diagonal"), risk


@cache
def trained():
    return train(tables(planted()[0]), quick(rounds=80))
