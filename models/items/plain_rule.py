"""The answer before there is a model: the buyer's own repeats, its products' ingredients, and popular items."""

from collections.abc import Collection, Iterable
from heapq import nsmallest
from itertools import chain, islice

from purveyor.models.items.history import TIMES
from purveyor.models.items.questions import Entry, Lists, Question

POPULAR = "Popular with other buyers"


def times_ordered(times: int) -> str:
    return "Ordered once before" if times == 1 else f"Ordered {times}{' or more' * (times == TIMES)} times"


def recommend(question: Question, popular: Iterable[str], removed: Collection[str] = ()) -> Lists:
    """`popular` comes best first."""
    ordered, k = question.history.ordered, question.k
    needed: dict[str, str] = {}
    for listing in question.history.listings():
        for _, item in listing.tree.ingredients:
            if item and item not in ordered and item not in removed:
                needed.setdefault(item, f"An ingredient of {listing.tree.name}")
    others = (item for item in popular if item not in ordered and item not in needed and item not in removed)
    new = list(islice(chain(needed.items(), ((item, POPULAR) for item in others)), k))
    habits = ((-len(times), -times[0], item) for item, times in ordered.items() if item not in removed)
    repeats = [(item, times_ordered(-count)) for count, _, item in nsmallest(k, habits)]
    return Lists(_entries(new), _entries([*repeats, *new][:k]))


def _entries(ranked: list[tuple[str, str]]) -> list[Entry]:
    return [
        {"item_id": item, "score": round(1 / place, 4), "reasons": [reason]}
        for place, (item, reason) in enumerate(ranked, 1)
    ]
