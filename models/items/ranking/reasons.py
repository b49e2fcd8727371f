"""Why an item is listed, in a buyer's words. Each reason states a fact that the ranker was given."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from purveyor.models.items.data.buyer_batch import ListedProduct
from purveyor.models.items.data.buyer_history import TIMES
from purveyor.models.items.data.catalogue import Floats, Rows
from purveyor.models.items.data.product_tree import stems
from purveyor.models.items.data.questions import ItemEntry, item_entry
from purveyor.models.items.features.assemble import ItemFeatures
from purveyor.models.items.features.names import SIGNALS
from purveyor.models.items.ranking.fallback import POPULAR, times_ordered

_REPEATS = [
    "",
    *(times_ordered(times) for times in range(1, TIMES + 1)),
    "In the last order",
    *(f"{times_ordered(times)}, including in the last order" for times in range(2, TIMES + 1)),
]
_DEMAND = ["", POPULAR, "Selling faster lately", "Lately taken up by similar buyers"]
_BY_TASTE = ("Suits buyers like this one",)


def explain(
    signals: ItemFeatures, columns: Rows, scores: Floats, values: Floats, lengths: Rows
) -> list[list[ItemEntry]]:
    """Each buyer's list. `columns` and `scores` are (buyers, k), and `values` has their signals."""
    catalogue, rows = signals.model.catalogue, signals.rows
    value = dict(zip(SIGNALS, values, strict=True))
    repeats = (np.exp(value["times"]).round() * value["ordered"] + TIMES * value["in_last"]).astype(int)
    companions = signals.model.companions[columns]
    held = (signals.entry[rows[..., None], companions] >= 0) & (companions != columns[..., None])
    companion = np.where(held.any(2), np.take_along_axis(companions, held.argmax(2)[..., None], 2)[..., 0], -1)
    rising = (value["orders_weeks"] > 0) & (value["orders_weeks"] > value["popularity"] + 0.5)
    demand = np.where(rising, 2, value["popularity"] > 0.7)
    demand[value["peers"] > np.maximum(value["adoptions_weeks"], 0.5) + 0.7] = 3
    demand[columns >= len(catalogue.ids)] = 0  # nothing is known of the demand for these

    # Most entries share their reasons with another, so each set of facts is put into words once.
    facts, which = np.unique(((companion + 1) * len(_REPEATS) + repeats) * len(_DEMAND) + demand, return_inverse=True)
    others, *said = np.unravel_index(facts, (catalogue.width + 1, len(_REPEATS), len(_DEMAND)))
    worded = [
        tuple(
            filter(
                None, (_REPEATS[repeat], other and f"Often ordered with {catalogue.names[other - 1]}", _DEMAND[wanted])
            )
        )
        or _BY_TASTE
        for other, repeat, wanted in zip(others.tolist(), *(each.tolist() for each in said), strict=True)
    ]
    cells = (
        catalogue.id_array[columns].ravel().tolist(),
        scores.astype(float).round(4).ravel().tolist(),
        map(worded.__getitem__, which.ravel().tolist()),
        catalogue.name_array[columns].ravel().tolist(),
        [quantity or None for quantity in signals.model.quantities[columns].ravel().tolist()],
    )
    entries = list(map(item_entry, *cells))
    lists = [
        entries[start : start + length]
        for start, length in zip((rows[:, 0] * columns.shape[1]).tolist(), lengths.tolist(), strict=True)
    ]

    for row, (menu, spare) in enumerate(zip(signals.context.menus, signals.context.unknown_items, strict=True)):
        for place, entry in enumerate(lists[row] if menu or spare else ()):
            column = columns[row, place]
            entry["item_id"] = entry["item_id"] or list(spare)[column - len(catalogue.ids)]
            if reason := _product_reason(signals, menu, entry["item_id"], column, value, (row, place)):
                entry["reasons"] = reason, *(() if entry["reasons"] is _BY_TASTE else entry["reasons"])
    return lists


def _product_reason(
    signals: ItemFeatures,
    menu: list[ListedProduct],
    item: str,
    column: int,
    value: Mapping[str, Any],
    cell: tuple[int, int],
) -> str | None:
    catalogue = signals.model.catalogue
    if value["fresh_item"][cell] or value["standing_item"][cell]:
        name = next(tree.name for tree, _ in menu if any(item == named for _, named in tree.ingredients))
        return f"An ingredient of {name}"
    fresh = [product.tree for product in menu if product.fresh]
    if value["fresh_category"][cell] and (category := catalogue.categories[catalogue.category_of[column]]):
        return f"The new {next(tree.name for tree in fresh if category in tree.branches())} needs {category}"
    if value["name_match"][cell] > 0.5:
        named = set(stems(catalogue.names[column]))
        return f"Named in the new {max(fresh, key=lambda tree: len(named.intersection(stems(tree.name)))).name}"
    if fresh and (value["ridge"][cell] > 1 or value["gres_lift"][cell] > 1):
        return f"Used for products like the new {fresh[0].name}" if len(fresh) == 1 else "Suits the new products"
    return None
