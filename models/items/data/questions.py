"""What is asked of the item job, and what it answers."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from purveyor.models.items.data.buyer_history import BuyerHistory

DEFAULT_K = 10
PLAIN_RULE = "popular-and-repeats"
ItemEntry = dict[str, Any]  # a RecommendedItem


def item_entry(
    item: str, score: float, reasons: Sequence[str], name: str | None = None, quantity: float | None = None
) -> ItemEntry:
    return {"item_id": item, "name": name, "score": score, "quantity": quantity, "available": None, "reasons": reasons}


class Question(NamedTuple):
    buyer: str
    history: BuyerHistory
    k: int = DEFAULT_K


class Lists(NamedTuple):
    new_items: list[ItemEntry]
    next_order: list[ItemEntry]

    def as_answer(self, answer_id: str, buyer: str, version: str | None) -> dict[str, Any]:
        """An ItemRecommendation. Without a model's version, it is the plain rule's."""
        return {
            "id": answer_id,
            "model_version": version,
            "basis": "model" if version else PLAIN_RULE,
            "buyer_id": buyer,
            "new_items": self.new_items,
            "next_order": self.next_order,
        }
