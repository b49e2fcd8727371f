"""The tables as each buyer's orders in time, and the cases that they give: what was known, and what came next."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import takewhile
from sys import intern

import polars as pl
from msgspec import structs

from purveyor.models.items.data.buyer_history import BuyerHistory, version_of
from purveyor.models.items.data.order_lines import Lines, less_returns, newest_time, order_hash, split, union
from purveyor.models.items.data.product_tree import Depth
from purveyor.schemas import topics
from purveyor.schemas.tables import RECEIVED_AT, Tables, table_of

CASES_PER_BUYER = 40  # the newest


@dataclass(frozen=True, slots=True)
class Basket:
    """All that a buyer ordered at one time, and did not return."""

    buyer: str
    at: int
    items: dict[str, Lines]

    def history(self) -> BuyerHistory:
        return BuyerHistory(self.items)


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
    histories: dict[str, BuyerHistory]  # of the same buyers, as the stream would hold them

    @classmethod
    def of(cls, tables: Tables, written: int = 0) -> "OrderLog":
        """`written` stands in for the time of receipt of products that have none."""
        orders, products = _orders_by_buyer(table_of(topics.ORDERS, tables)), table_of(topics.PRODUCTS, tables)
        received = pl.col(RECEIVED_AT).dt.epoch("ms") if RECEIVED_AT in products.columns else pl.lit(None)
        latest = products.with_columns(written=received.fill_null(written)).sort("written", maintain_order=True)
        latest = latest.unique(["buyer_id", "product_id"], keep="last", maintain_order=True)
        listed: dict[str, list[BuyerHistory]] = {buyer: [] for buyer in orders}
        for product in latest.iter_rows(named=True):
            listed.setdefault(product["buyer_id"], []).append(
                BuyerHistory.of_product(product, version_of(product["written"], 0))
            )
        menus = {buyer: BuyerHistory().merge(*listed[buyer]) for buyer in sorted(listed)}
        baskets = [basket for buyer, told in orders.items() for basket in _baskets(buyer, told)]
        histories = {buyer: menu.merge(*orders.get(buyer, ())) for buyer, menu in menus.items()}
        return cls(sorted(baskets, key=lambda basket: (basket.at, basket.buyer)), menus, histories)

    def by_buyer(self) -> dict[str, list[Basket]]:
        grouped = defaultdict(list)
        for basket in self.baskets:
            grouped[basket.buyer].append(basket)
        return grouped

    def buyer_counts(self) -> Counter[str]:
        """How many buyers have ordered each item."""
        return Counter(item for _, item in {(basket.buyer, item) for basket in self.baskets for item in basket.items})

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
            ordered = list(basket.items)
            yield Case(basket.buyer, basket.at, BuyerHistory(past.ordered, products), ordered, adopted, fresh)
            past = past.merge(basket.history())


def _orders_by_buyer(orders: pl.DataFrame) -> dict[str, list[BuyerHistory]]:
    told, copies = defaultdict(list), Counter[tuple[str, int]]()
    for row, order in enumerate(orders.iter_rows(named=True)):
        for line in order["lines"]:
            line["item_id"], line["quantity"] = (
                intern(line["item_id"]),
                1 if line["quantity"] is None else line["quantity"],
            )
        copy = 0
        if not order["ordered_at"]:
            copy = copies[same := (order["buyer_id"], order_hash(order, None))]
            copies[same] += 1
        told[order["buyer_id"]].append(BuyerHistory.of_order(order, row, copy))
    return told


def _baskets(buyer: str, orders: list[BuyerHistory]) -> list[Basket]:
    """Unlike a history, these have no bound."""
    bought, returned = defaultdict[str, list[Lines]](list), defaultdict[str, list[Lines]](list)
    for order in orders:
        for by_item, told in (bought, order.ordered), (returned, order.returned):
            for item, line in told.items():
                by_item[item].append(line)
    by_time = defaultdict[int, dict[str, Lines]](dict)
    for item in sorted(bought):
        lines = union(b"", b"".join(bought[item]))
        if item in returned:
            lines = less_returns(lines, union(b"", b"".join(returned[item])))
        for line in split(lines):
            items = by_time[newest_time(line)]
            items[item] = items.get(item, b"") + line
    return [Basket(buyer, at, items) for at, items in by_time.items()]
