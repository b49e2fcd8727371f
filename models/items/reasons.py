"""Why an item is listed, in a buyer's words. Each reason states a fact that the ranker was given."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from purveyor.models.items.catalogue import Floats, Rows
from purveyor.models.items.context import Product
from purveyor.models.items.history import TIMES
from purveyor.models.items.plain_rule import POPULAR, times_ordered
from purveyor.models.items.questions import Entry
from purveyor.models.items.signals import SIGNALS, Signals
from purveyor.models.items.tree import words

_REPEATS = [
    "",
    *(times_ordered(times) for times in range(1, TIMES + 1)),
    "In the last order",
    *(f"{times_ordered(times)}, including in the last order" for times in range(2, TIMES + 1)),
]
_DEMAND = ["", POPULAR, "Selling faster lately", "Lately taken up by similar buyers"]


def explain(signals: Signals, columns: Rows, scores: Floats, values: Floats, lengths: Rows) -> list[list[Entry]]:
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
    facts = columns, scores.astype(float).round(4), repeats, companion, demand

    lists, ids, names = [], catalogue.ids, catalogue.names
    for row, buyer_facts in enumerate(zip(*(fact.tolist() for fact in facts), strict=True)):
        menu, strangers = signals.context.menus[row], list(signals.context.strangers[row])
        entries = []
        for place, column, score, repeat, other, wanted in zip(range(lengths[row]), *buyer_facts, strict=False):
            item = ids[column] if column < len(ids) else strangers[column - len(ids)]
            reasons = [_REPEATS[repeat]] if repeat else []
            if menu and (reason := _product_reason(signals, menu, item, column, value, (row, place))):
                reasons.insert(0, reason)
            if other >= 0:
                reasons.append(f"Often ordered with {names[other]}")
            if wanted:
                reasons.append(_DEMAND[wanted])
            entries.append({"item_id": item, "score": score, "reasons": reasons or ["Suits buyers like this one"]})
        lists.append(entries)
    return lists


def _product_reason(
    signals: Signals, menu: list[Product], item: str, column: int, value: Mapping[str, Any], cell: tuple[int, int]
) -> str | None:
    catalogue = signals.model.catalogue
    if value["fresh_item"][cell] or value["standing_item"][cell]:
        name = next(tree.name for tree, _ in menu if any(item == named for _, named in tree.ingredients))
        return f"An ingredient of {name}"
    fresh = [product.tree for product in menu if product.fresh]
    if value["fresh_category"][cell] and (category := catalogue.categories[catalogue.category_of[column]]):
        return f"The new {next(tree.name for tree in fresh if category in tree.branches())} needs {category}"
    if value["name_match"][cell] > 0.5:
        named = set(words(catalogue.names[column]))
        return f"Named in the new {max(fresh, key=lambda tree: len(named.intersection(words(tree.name)))).name}"
    if fresh and (value["ridge"][cell] > 1 or value["gres_lift"][cell] > 1):
        return f"Used for products like the new {fresh[0].name}" if len(fresh) == 1 else "Suits the new products"
    return None
