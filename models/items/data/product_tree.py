"""A product as the paper's tree-shaped meta structure: its name, its categories, and the items under each."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any, Literal

from msgspec import Struct

from purveyor.models.text import label, words

Depth = Literal["name", "categories", "items"]
NAME_LENGTH = 200  # characters kept of a name
INGREDIENTS = 100  # kept of a product's list


class Tree(Struct, frozen=True, order=True, array_like=True, cache_hash=True):
    name: str
    ingredients: tuple[tuple[str, str], ...] = ()  # sorted (category, item id); the id is "" where none is named

    @classmethod
    def of(cls, product: Mapping[str, Any]) -> "Tree":
        listed = (product.get("ingredients") or ())[:INGREDIENTS]
        pairs = {
            (label(ingredient["category"])[:NAME_LENGTH], ingredient.get("item_id") or "") for ingredient in listed
        }
        return cls(product["name"][:NAME_LENGTH], tuple(sorted(pairs)))

    def cut(self, depth: Depth) -> "Tree":
        """The tree as it would be if the buyer had told us no more than `depth`."""
        if depth == "items":
            return self
        return Tree(self.name, tuple((category, "") for category in self.branches() if depth == "categories"))

    def branches(self) -> dict[str, list[str]]:
        """The item ids under each category."""
        branches: dict[str, list[str]] = {}
        for category, item in self.ingredients:
            branches.setdefault(category, []).extend([item] if item else [])
        return branches

    def terms(self) -> list[str]:
        """The name's words and pairs of words."""
        named = stems(self.name)
        return [*named, *map(" ".join, pairwise(named))]


def stems(text: str) -> list[str]:
    """Rough stems, so that `tomatoes` finds `tomato`."""
    return [word.removesuffix("s")[:6] for word in words(text) if len(word) > 1 or not word.isascii()]
