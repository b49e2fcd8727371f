"""Judging on the latest orders. A case is a buyer's first recent order, with all that was known before it."""

from collections.abc import Sequence
from datetime import datetime

import numpy as np
import polars as pl
from numpy.typing import NDArray

from purveyor.models import ranking_metrics
from purveyor.models.items.data.buyer_history import DAY
from purveyor.models.items.data.order_log import Case, OrderLog, order_times
from purveyor.models.items.data.questions import Lists, Question
from purveyor.models.items.scoring import ranker_of
from purveyor.models.kinds import NotEnoughData
from purveyor.models.model_file import ModelFile
from purveyor.schemas import topics
from purveyor.schemas.settings import Settings
from purveyor.schemas.tables import RECEIVED_AT, Tables, table_of

RECENT = 0.15  # of the orders
LEAST_PAST, LEAST_RECENT = 20, 5


def split(tables: Tables, settings: Settings, since: datetime | None = None) -> tuple[Tables, Tables]:
    orders, products = table_of(topics.ORDERS, tables), table_of(topics.PRODUCTS, tables)
    at = order_times(orders)
    cut = int(at.quantile(1 - RECENT, "lower") or 0)
    is_recent = at > cut if (at > cut).any() else at >= cut
    if since is not None:
        received = orders[RECEIVED_AT] if RECEIVED_AT in orders.columns else orders["ordered_at"]
        is_recent &= (received > since).fill_null(False)
    past, recent = orders.filter(~is_recent), orders.filter(is_recent)
    if len(past) < LEAST_PAST or len(recent) < LEAST_RECENT:
        raise NotEnoughData(
            f"Judging item recommendations needs {LEAST_PAST} orders and then {LEAST_RECENT} later ones, "
            f"and there are {len(past)} and {len(recent)}."
        )
    # A product's ingredients can tell of the orders that follow it, so a model must not learn from the later ones.
    listed, buyer = pl.col("listed_at").dt.epoch("ms").fill_null(0), pl.col("buyer_id")
    last = past.select(buyer, at=at.filter(~is_recent)).group_by("buyer_id").max()
    is_fresh = listed > buyer.replace_strict(last["buyer_id"], last["at"], default=-1)
    is_later = (listed >= at.filter(is_recent).min()) | (is_fresh & buyer.is_in(recent["buyer_id"].implode()))
    return (
        {**tables, topics.ORDERS.name: past, topics.PRODUCTS.name: products.filter(~is_later)},
        {topics.ORDERS.name: recent, topics.PRODUCTS.name: products.filter(is_later)},
    )


def judge(
    model: ModelFile | None, past: Tables, recent: Tables, settings: Settings, *, shuffled: bool = False
) -> NDArray[np.float64]:
    """NDCG@10 for each buyer: the mean over the two lists, or that of `next_order` if the buyer tried nothing new."""
    cases = [case.cut("name") for case in recent_cases(past, recent, settings)]
    lists = ranker_of(model, OrderLog.of(past)).recommend([Question(case.buyer, case.history) for case in cases])
    if shuffled:
        cases = [cases[place] for place in np.random.default_rng(0).permutation(len(cases))]
    new, following = (ranking_metrics.ndcg(*found, 10) for found in outcomes(lists, cases, 10).values())
    return np.where([bool(case.adopted) for case in cases], (new + following) / 2, following)


def recent_cases(past: Tables, recent: Tables, settings: Settings) -> list[Case]:
    learned = topics.ORDERS, topics.PRODUCTS
    both = {
        each.name: pl.concat([table_of(each, past), table_of(each, recent)], how="diagonal_relaxed") for each in learned
    }
    log, orders = OrderLog.of(both), both[topics.ORDERS.name]
    later = orders.select("buyer_id", at=order_times(orders)).slice(len(table_of(topics.ORDERS, past)))
    starts, cases = dict(later.group_by("buyer_id").min().iter_rows()), []
    for buyer, baskets in sorted(log.by_buyer().items()):
        if buyer in starts and (first := sum(basket.at < starts[buyer] for basket in baskets)) < len(baskets):
            cases.append(next(log.cases_of(baskets, first, settings.items.horizon_days * DAY)))
    if not cases:
        raise NotEnoughData("Judging item recommendations needs recent orders that are not all returns.")
    return cases


def outcomes(
    lists: Sequence[Lists], cases: Sequence[Case], k: int
) -> dict[str, tuple[ranking_metrics.Hits, NDArray[np.int64]]]:
    """For each of the two lists: its hits, and how many items each case wanted."""
    found = {}
    for name, wanted in zip(Lists._fields, ([c.adopted for c in cases], [c.ordered for c in cases]), strict=True):
        rankings = [[entry["item_id"] for entry in getattr(each, name)] for each in lists]
        found[name] = ranking_metrics.hits(rankings, list(map(set, wanted)), k), np.array(list(map(len, wanted)))
    return found
