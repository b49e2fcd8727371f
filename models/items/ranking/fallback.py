"""The answer before there is a model: the buyer's own repeats, its products' ingredients, and popular items."""

from bisect import bisect_left, insort
from collections.abc import Collection, Iterable, Iterator, Mapping
from heapq import nsmallest
from itertools import chain, islice

from purveyor.models.items.data.buyer_history import TIMES
from purveyor.models.items.data.questions import ItemEntry, Lists, Question

POPULAR = "Popular with other buyers"


def times_ordered(times: int) -> str:
    return "Ordered once before" if times == 1 else f"Ordered {times}{' or more' * (times == TIMES)} times"


class Popularity:
    def __init__(self, buyers: Mapping[str, int]) -> None:
        """How many buyers have ordered each item."""
        self._keys = {item: (-count, item) for item, count in buyers.items()}
        self._ranked = sorted(self._keys.values())

    def count(self, items: Iterable[str]) -> None:
        """One more buyer for each."""
        for item in items:
            if before := self._keys.get(item):
                del self._ranked[bisect_left(self._ranked, before)]
            self._keys[item] = (before[0] if before else 0) - 1, item
            insort(self._ranked, self._keys[item])

    def best_first(self) -> Iterator[str]:
        return (item for _, item in self._ranked)

    def recommend(self, questions: Iterable[Question], removed: Collection[str] = ()) -> list[Lists]:
        return [self._lists(question, removed) for question in questions]

    def _lists(self, question: Question, removed: Collection[str]) -> Lists:
        ordered, k = question.history.ordered, question.k
        needed: dict[str, str] = {}
        for listing in question.history.listings():
            for _, item in listing.tree.ingredients:
                if item and item not in ordered and item not in removed:
                    needed.setdefault(item, f"An ingredient of {listing.tree.name}")
        others = (
            item for item in self.best_first() if item not in ordered and item not in needed and item not in removed
        )
        new = list(islice(chain(needed.items(), ((item, POPULAR) for item in others)), k))
        repeats = ((-len(times), -times[0], item) for item, times in ordered.items() if item not in removed)
        repeats = [(item, times_ordered(-count)) for count, _, item in nsmallest(k, repeats)]
        return Lists(_entries(new), _entries([*repeats, *new][:k]))


def _entries(ranked: list[tuple[str, str]]) -> list[ItemEntry]:
    return [
        {"item_id": item, "score": round(1 / place, 4), "reasons": [reason]}
        for place, (item, reason) in enumerate(ranked, 1)
    ]
