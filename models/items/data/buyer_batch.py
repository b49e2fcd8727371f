"""A batch of buyers' histories as matrices over the catalogue. Training and serving both start here."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from purveyor.models.items.data.buyer_history import BuyerHistory
from purveyor.models.items.data.catalogue import SPARE, Catalogue, scale_rows, unit_rows
from purveyor.models.items.data.order_lines import Lines, newest_time
from purveyor.models.items.data.product_tree import Tree
from purveyor.models.items.features.repeats import Repeats
from purveyor.models.model_file import Recipe

STRONGEST = 96  # of a buyer's items stand for its taste


class ListedProduct(NamedTuple):
    tree: Tree
    fresh: bool  # listed since the buyer's last order, so no order reflects it yet


def products_of(history: BuyerHistory, recipe: Recipe) -> list[ListedProduct]:
    """Newest first. The paper treats all products alike."""
    if not history.products:
        return []
    last = newest_time(max(purchases.values())) if (purchases := history.purchases()) else -1
    return [
        ListedProduct(listing.tree, recipe == "paper" or listing.listed_at > last) for listing in history.listings()
    ]


@dataclass(frozen=True)
class BuyerBatch:
    repeats: Repeats
    taste: csr_array  # (buyers, width)
    unknown_items: list[dict[str, int]]  # the spare column of each of a buyer's items that the catalogue lacks
    menus: list[list[ListedProduct]]
    products: list[ListedProduct]  # each once
    fresh: csr_array  # (buyers, products): weights
    standing: csr_array  # the same, for products that are not fresh

    @classmethod
    def of(cls, histories: Sequence[BuyerHistory], catalogue: Catalogue, until: int, recipe: Recipe) -> "BuyerBatch":
        """`until` is the end of the model's data. The answer is as of then, or of the buyer's last order if later."""
        menus = [products_of(history, recipe) for history in histories]
        items, lines, unknown_items = [], [], []
        for history, menu in zip(histories, menus, strict=True):
            ordered = history.purchases()
            columns = list(map(catalogue.row.get, ordered, repeat(-1)))
            spare = _unknown_items(ordered, menu, catalogue) if menu or -1 in columns else {}
            if -1 in columns:
                ordered = {item: at for item, at in ordered.items() if item in catalogue.row or item in spare}
                columns = [spare[item] if item in spare else catalogue.row[item] for item in ordered]
            items.append(columns)
            lines.append(ordered.values())
            unknown_items.append(spare)
        repeats = Repeats.of(items, lines, until)
        return cls(repeats, _taste(repeats, catalogue, recipe), unknown_items, menus, *_product_weights(menus, recipe))

    @property
    def size(self) -> int:
        return len(self.menus)


def _unknown_items(purchases: dict[str, Lines], menu: list[ListedProduct], catalogue: Catalogue) -> dict[str, int]:
    def unknown(products: list[ListedProduct]) -> list[str]:
        named = (item for product in products for _, item in product.tree.ingredients)
        return [item for item in named if item and item not in catalogue.row]

    ordered = [item for item in purchases if item not in catalogue.row]
    ordered.sort(key=lambda item: (newest_time(purchases[item]), item), reverse=True)
    needed = dict.fromkeys([*unknown([product for product in menu if product.fresh]), *ordered, *unknown(menu)])
    return dict(zip(needed, range(len(catalogue.ids), len(catalogue.ids) + SPARE), strict=False))


def _taste(repeats: Repeats, catalogue: Catalogue, recipe: Recipe) -> csr_array:
    buyers = repeats.buyers
    kept = repeats.rank < STRONGEST if recipe == "default" else np.ones(len(repeats.rank), bool)
    weights = repeats.strength if recipe == "default" else repeats.times
    starts = np.searchsorted(repeats.buyer[kept], np.arange(buyers + 1)).astype(np.int32)
    entries = weights[kept].astype(np.float32), repeats.item[kept].astype(np.int32), starts
    taste = csr_array(entries, (buyers, catalogue.width))
    return scale_rows(taste, 1 / np.sqrt(np.bincount(repeats.buyer[kept], entries[0] ** 2, buyers) + 1))


def _product_weights(
    menus: list[list[ListedProduct]], recipe: Recipe
) -> tuple[list[ListedProduct], csr_array, csr_array]:
    column: dict[ListedProduct, int] = {}
    columns = np.array([column.setdefault(product, len(column)) for menu in menus for product in menu], np.int32)
    is_fresh = np.array([product.fresh for menu in menus for product in menu], np.float32)
    starts = np.cumsum([0, *map(len, menus)], dtype=np.int32)
    place = np.arange(len(columns)) - np.repeat(starts[:-1], np.diff(starts))
    shape = len(menus), len(column)
    fresh = csr_array((is_fresh, columns, starts), shape, copy=True)
    standing = csr_array((((1 - is_fresh) / np.sqrt(1 + place)).astype(np.float32), columns, starts), shape)
    fresh.eliminate_zeros()
    standing.eliminate_zeros()
    return list(column), fresh if recipe == "paper" else unit_rows(fresh), unit_rows(standing, norm=1)
