"""The answer before there is a model: the buyer's own repeats, its products' ingredients, and popular items."""

from bisect import bisect_left, insort
from collections.abc import Iterable, Iterator, Mapping
from heapq import nsmallest
from itertools import chain, islice

from purveyor.models.items.data.assortment import Assortment
from purveyor.models.items.data.buyer_history import TIMES
from purveyor.models.items.data.order_lines import newest_time, order_count
from purveyor.models.items.data.questions import ItemEntry, Lists, Question, item_entry

POPULAR = "Popular with other buyers"


def times_ordered(times: int) -> str:
    return "Ordered once before" if times == 1 else f"Ordered {times}{' or more' * (times == TIMES)} times"


class Popularity:
    def __init__(self, buyers: Mapping[str, int]) -> None:
        """How many buyers have ordered each item."""
        self._keys = {item: (-count, item) for item, count in buyers.items()}
        self._ranked = sorted(self._keys.values())

    def count(self, changes: Mapping[str, int]) -> None:
        """Add to the items' numbers of buyers."""
        for item, buyers in changes.items():
            if before := self._keys.pop(item, None):
                del self._ranked[bisect_left(self._ranked, before)]
            if (count := buyers - (before[0] if before else 0)) > 0:
                self._keys[item] = -count, item
                insort(self._ranked, self._keys[item])

    def best_first(self) -> Iterator[str]:
        return (item for _, item in self._ranked)

    def recommend(self, questions: Iterable[Question], assortment: Assortment | None = None) -> list[Lists]:
        return [self._lists(question, assortment or Assortment()) for question in questions]

    def _lists(self, question: Question, assortment: Assortment) -> Lists:
        ordered, k = question.history.purchases(), question.k

        def is_new(item: str) -> bool:
            return item not in ordered and assortment.offers_as_new(item)

        needed: dict[str, str] = {}
        for listing in question.history.listings():
            for _, item in listing.tree.ingredients:
                if item and is_new(item):
                    needed.setdefault(item, f"An ingredient of {listing.tree.name}")
        others = ((item, POPULAR) for item in self.best_first() if item not in needed and is_new(item))
        new = list(islice(chain(needed.items(), others), k))
        own = (
            (-order_count(ordered[item]), -newest_time(ordered[item]), item)
            for item in ordered.keys() - assortment.removed
        )
        repeats = [(item, times_ordered(-count)) for count, _, item in nsmallest(k, own)]
        lists = Lists(_entries(new), _entries([*repeats, *new][:k]))
        assortment.describe(lists, ordered)
        return lists


def _entries(ranked: list[tuple[str, str]]) -> list[ItemEntry]:
    return [item_entry(item, round(1 / place, 4), [reason]) for place, (item, reason) in enumerate(ranked, 1)]
