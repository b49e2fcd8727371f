"""What GReS learns from: cases, each shown in the several ways in which a buyer might have told them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from purveyor.models.items.data.buyer_batch import BuyerBatch
from purveyor.models.items.data.buyer_history import BuyerHistory
from purveyor.models.items.data.catalogue import Catalogue, Floats, Rows, incidence
from purveyor.models.items.data.order_lines import line
from purveyor.models.items.data.order_log import Case, OrderLog
from purveyor.models.items.data.product_tree import Depth
from purveyor.models.model_file import Recipe

CASES = 60_000  # the newest
DEEPER: dict[Depth, int] = {"categories": 6_000, "items": 1_000}  # cases also shown so; BERT reads each anew


@dataclass(frozen=True)
class Examples:
    context: BuyerBatch
    buyers: list[str]
    at: Rows
    ordered: csr_array  # (examples, width)
    wanted: csr_array  # with what was taken up soon after, unless a product explains the order
    chance: Floats  # of being shown in an epoch
    plainest: NDArray[np.bool_]  # its fresh products are told by name only, as each case is once

    @classmethod
    def of(cls, log: OrderLog, cases: list[Case], catalogue: Catalogue, recipe: Recipe) -> "Examples":
        shown = _whole_histories(log) if recipe == "paper" else _next_orders(log, cases)
        told = [case for case, _ in shown]
        return cls(
            BuyerBatch.of([case.history for case in told], catalogue, 0, recipe),
            [case.buyer for case in told],
            np.array([case.at for case in told]),
            incidence([case.ordered for case in told], catalogue.row, catalogue.width),
            incidence(
                [case.ordered + case.adopted * (not case.fresh) for case in told], catalogue.row, catalogue.width
            ),
            np.array([chance for _, chance in shown], np.float32),
            np.array([not any(case.history.products[each].tree.ingredients for each in case.fresh) for case in told]),
        )


def _whole_histories(log: OrderLog) -> list[tuple[Case, float]]:
    """The paper knows no time: all of a buyer's products and orders predict those same orders."""
    histories = log.histories.items()
    return [(Case(buyer, 0, whole, items, [], ()), 1) for buyer, whole in histories if (items := [*whole.purchases()])]


def _next_orders(log: OrderLog, cases: list[Case]) -> list[tuple[Case, float]]:
    cases = sorted([*cases, *_ingredient_lists(log, cases)], key=lambda case: case.at)[-CASES:]
    per_buyer = Counter(case.buyer for case in cases)
    shown = []
    for case, tellings in zip(cases, told_in_depths(cases, DEEPER), strict=True):
        # Frequent buyers should not drown out the rest, but each product is a example of its own.
        chance = 1 if case.fresh else min(1, 2 / per_buyer[case.buyer] ** 0.5)
        shown += [(halved(telling), chance / len(tellings)) for telling in tellings]
    return shown


def told_in_depths(cases: Sequence[Case], deeper: dict[Depth, int]) -> list[list[Case]]:
    """Each case with its fresh products by name only, and the newest ones with more, as far as `deeper` allows."""
    room, told = Counter(deeper), []
    for case in reversed(cases):
        tellings = [case.cut("name")] if case.fresh else [case]
        for depth in +room if case.fresh else ():
            if (telling := case.cut(depth)) != tellings[-1]:
                tellings.append(telling)
                room[depth] -= 1
        told.append(tellings)
    return told[::-1]


def halved(case: Case) -> Case:
    """A first order has nothing before it, so half of its items stand in for a history."""
    if case.history.ordered or case.fresh or len(case.ordered) < 2:
        return case
    items = np.random.default_rng(case.at).permutation(case.ordered).tolist()
    known, rest = items[: len(items) // 2], items[len(items) // 2 :]
    adopted = sorted(set(case.adopted) - set(known))
    history = BuyerHistory(dict.fromkeys(known, line(case.at, 0, 0)))
    return replace(case, history=history, ordered=rest, adopted=adopted)


def _ingredient_lists(log: OrderLog, cases: list[Case]) -> list[Case]:
    """A product that names its items shows what such a product needs, unless an order already shows just that."""
    followed = {(case.buyer, product): case for case in cases for product in case.fresh}
    lists = []
    for buyer, menu in log.menus.items():
        for product, listing in menu.products.items():
            items = sorted({item for _, item in listing.tree.ingredients if item})
            order = followed.get((buyer, product))
            if items and not (order and items == order.ordered):
                # The list tells of the order that follows it, so the two are held out together.
                at = order.at if order else listing.listed_at
                lists.append(Case(buyer, at, BuyerHistory({}, {product: listing}), items, items, (product,)))
    return lists
