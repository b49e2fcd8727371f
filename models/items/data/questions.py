"""What is asked of the item job, and what it answers."""

from typing import Any, NamedTuple

from purveyor.models.items.data.buyer_history import BuyerHistory

DEFAULT_K = 10
PLAIN_RULE = "popular-and-repeats"
ItemEntry = dict[str, Any]  # a RecommendedItem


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
