"""The tables as each buyer's orders in time, and the cases that they give: what was known, and what came next."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import takewhile

import polars as pl
from msgspec import structs

from purveyor.models.items.data.buyer_history import BuyerHistory, version_of
from purveyor.models.items.data.product_tree import Depth
from purveyor.schemas import topics
from purveyor.schemas.tables import RECEIVED_AT, Tables, table_of

CASES_PER_BUYER = 40  # the newest


@dataclass(frozen=True, slots=True)
class Basket:
    """All that a buyer ordered at one time."""

    buyer: str
    at: int
    items: list[str]

    def history(self) -> BuyerHistory:
        return BuyerHistory(dict.fromkeys(self.items, (self.at,)))


@dataclass(frozen=True, slots=True)
class Case:
    buyer: str
    at: int
    history: BuyerHistory  # just before the order
    ordered: list[str]
    adopted: list[str]  # first ordered in it, or within the horizon after it
    fresh: tuple[str, ...]  # products listed since the order before

    def cut(self, depth: Depth) -> "Case":
        """With less told of the fresh products. A list of ingredients may have been filled in from this very order."""
        products = self.history.products.copy()
        for product in self.fresh:
            products[product] = structs.replace(products[product], tree=products[product].tree.cut(depth))
        return replace(self, history=BuyerHistory(self.history.ordered, products))


def order_times(orders: pl.DataFrame) -> pl.Series:
    """Milliseconds. Orders with no time come before all others, in the order of their rows."""
    return orders.select(pl.col("ordered_at").dt.epoch("ms").fill_null(pl.int_range(1, pl.len() + 1))).to_series()


@dataclass(frozen=True)
class OrderLog:
    baskets: list[Basket]  # oldest first
    menus: dict[str, BuyerHistory]  # each buyer's products; every buyer in orders or products is here

    @classmethod
    def of(cls, tables: Tables, written: int = 0) -> "OrderLog":
        """`written` stands in for the time of receipt of products that have none."""
        orders, products = table_of(topics.ORDERS, tables), table_of(topics.PRODUCTS, tables)
        baskets = (
            orders.select("buyer_id", "lines", at=order_times(orders))
            .explode("lines")
            .unnest("lines")
            .filter(pl.col("quantity").fill_null(1) > 0, pl.col("item_id").is_not_null())
            .group_by("buyer_id", "at")
            .agg(pl.col("item_id").unique().sort())
            .sort("at", "buyer_id")
        )
        received = pl.col(RECEIVED_AT).dt.epoch("ms") if RECEIVED_AT in products.columns else pl.lit(None)
        latest = products.with_columns(written=received.fill_null(written)).sort("written", maintain_order=True)
        latest = latest.unique(["buyer_id", "product_id"], keep="last", maintain_order=True)
        listed: dict[str, list[BuyerHistory]] = {buyer: [] for buyer in orders["buyer_id"].unique(maintain_order=True)}
        for product in latest.iter_rows(named=True):
            listed.setdefault(product["buyer_id"], []).append(
                BuyerHistory.of_product(product, version_of(product["written"], 0))
            )
        menus = {buyer: BuyerHistory().merge(*listed[buyer]) for buyer in sorted(listed)}
        return cls([Basket(*row) for row in baskets.iter_rows()], menus)

    def by_buyer(self) -> dict[str, list[Basket]]:
        grouped = defaultdict(list)
        for basket in self.baskets:
            grouped[basket.buyer].append(basket)
        return grouped

    def buyer_counts(self) -> Counter[str]:
        """How many buyers have ordered each item."""
        return Counter(item for _, item in {(basket.buyer, item) for basket in self.baskets for item in basket.items})

    def histories(self) -> dict[str, BuyerHistory]:
        grouped = self.by_buyer()
        return {buyer: menu.merge(*map(Basket.history, grouped[buyer])) for buyer, menu in self.menus.items()}

    def cases(self, horizon: float, since: int = 0) -> list[Case]:
        """A case for each basket from `since` on, oldest first."""
        cases: list[Case] = []
        for baskets in self.by_buyer().values():
            first = max(sum(basket.at < since for basket in baskets), len(baskets) - CASES_PER_BUYER)
            cases += self.cases_of(baskets, first, horizon)
        return sorted(cases, key=lambda case: (case.at, case.buyer))

    def cases_of(self, baskets: list[Basket], first: int, horizon: float) -> Iterator[Case]:
        """The cases of one buyer's baskets, from the position `first` on."""
        past = BuyerHistory().merge(*map(Basket.history, baskets[:first]))
        for position, basket in enumerate(baskets[first:], first):
            menu = self.menus[basket.buyer].products
            products = {product: listing for product, listing in menu.items() if listing.listed_at <= basket.at}
            previous, end = baskets[position - 1].at if position else -1, basket.at + horizon
            soon = takewhile(lambda later: later.at <= end, baskets[position:])  # noqa: B023
            adopted = sorted({item for later in soon for item in later.items} - past.ordered.keys())
            fresh = tuple(product for product, listing in products.items() if listing.listed_at > previous)
            yield Case(basket.buyer, basket.at, BuyerHistory(past.ordered, products), basket.items, adopted, fresh)
            past = past.merge(basket.history())
