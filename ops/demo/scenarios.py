"""The demo's three stories. Each parts its generated data into a past to learn from and a recent part to replay."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta

import polars as pl

from purveyor.models.kinds import KINDS, ModelKind
from purveyor.ops.demo import catering, counts, freight, stock
from purveyor.schemas import topics
from purveyor.schemas.tables import Tables

_SNAPSHOTS_A_STEP = 300


@dataclass(frozen=True)
class Step:
    title: str
    asked: Tables  # published for an answer
    told: Tables = field(default_factory=dict)  # published as history, once the answer is in
    caption: str | None = None


@dataclass(frozen=True)
class Scenario:
    kind: ModelKind
    generate: Callable[[int, int, datetime], Tables]
    size: int
    replayed: timedelta
    steps: Callable[[Tables], Iterator[Step]]
    always_answered: bool = True
    waits_for_model: bool = True

    def tables(self, end: datetime) -> tuple[Tables, Tables]:
        """The past, which has the catalogues too, and the recent part."""
        past, recent = dict(self.generate(self.size, 0, end)), {}
        for topic in self.kind.learns_from:
            if topic.time and topic.name in past:
                is_recent = pl.col(topic.time) > end - self.replayed
                recent[topic.name] = past[topic.name].filter(is_recent)
                past[topic.name] = past[topic.name].filter(~is_recent)
        return past, recent


def _without_outcomes(table: pl.DataFrame, names: tuple[str, ...]) -> pl.DataFrame:
    return table.with_columns(pl.lit(None, table.schema[name]).alias(name) for name in names)


def _tenders(recent: Tables) -> Iterator[Step]:
    for row in recent[topics.EVENTS.name].iter_slices(1):
        event = row.row(0, named=True)
        yield Step(
            f"Whom to invite: {event['purchaser_id']} tenders “{event['description']}”",
            asked={topics.EVENTS.name: _without_outcomes(row, topics.EVENTS.outcomes)},
            told={topics.EVENTS.name: row},
            caption=f"Went on to bid: {', '.join(event['participants'])}",
        )


def _warehouses(size: int, seed: int, end: datetime) -> Tables:
    """Three that send every column each week, and one that sends its daily counts alone."""
    tables = stock.generate(size, seed, end), counts.generate(size // 3, seed, end, days=200)
    rows = pl.concat(table[topics.SNAPSHOTS.name] for table in tables)
    return {topics.SNAPSHOTS.name: rows.sort("as_of", maintain_order=True)}


def _snapshots(recent: Tables) -> Iterator[Step]:
    for rows in recent[topics.SNAPSHOTS.name].iter_slices(_SNAPSHOTS_A_STEP):
        yield Step(
            f"What will run out: alerts that change with {len(rows)} stock snapshots",
            asked={topics.SNAPSHOTS.name: _without_outcomes(rows, topics.SNAPSHOTS.outcomes)},
            told={topics.OUTCOMES.name: rows.select(topics.OUTCOMES.message.model_fields.keys()).drop_nulls()},
        )


def _dishes(recent: Tables) -> Iterator[Step]:
    orders, products = recent[topics.ORDERS.name], recent[topics.PRODUCTS.name]
    for at, row in enumerate(products.iter_slices(1)):
        dish = row.row(0, named=True)
        is_due = pl.col("ordered_at") <= products["listed_at"][min(at + 1, len(products) - 1)]
        yield Step(
            f"What to offer: {dish['buyer_id']} puts “{dish['name']}” on its menu",
            asked={topics.PRODUCTS.name: row},
            told={topics.ORDERS.name: orders.filter(is_due)},
        )
        orders = orders.filter(~is_due)


# The quickest to train comes first.
SCENARIOS = (
    Scenario(KINDS["backorder"], _warehouses, 60_000, timedelta(weeks=8), _snapshots, always_answered=False),
    Scenario(KINDS["suppliers"], freight.generate, 2000, timedelta(days=30), _tenders),
    Scenario(KINDS["items"], catering.generate, 1600, timedelta(weeks=4), _dishes, waits_for_model=False),
)
