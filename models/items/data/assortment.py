"""What is known of the items now, and a model may not know: their names, and which of them can be had."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from purveyor.models.items.data.order_lines import Lines, usual_quantity
from purveyor.models.items.data.product_tree import NAME_LENGTH
from purveyor.models.items.data.questions import Lists
from purveyor.schemas.inputs import Item


@dataclass
class Assortment:
    names: dict[str, str] = field(default_factory=dict)
    removed: set[str] = field(default_factory=set)  # left out of every list
    discontinued: set[str] = field(default_factory=set)  # listed only for buyers who have ordered them, like the next
    sold_out: set[str] = field(default_factory=set)

    def update(self, entries: Mapping[str, Item | None]) -> None:
        """From the `items` topic. None is a tombstone."""
        for item, entry in entries.items():
            (self.removed.discard if entry else self.removed.add)(item)
            (self.discontinued.add if entry and entry.discontinued else self.discontinued.discard)(item)
            if entry:
                self.names[item] = entry.name[:NAME_LENGTH]

    def offers_as_new(self, item: str) -> bool:
        return not (item in self.removed or item in self.discontinued or item in self.sold_out)

    def describe(self, lists: Lists, purchases: Mapping[str, Lines]) -> None:
        """Give the entries their current names, and the buyer's own usual quantities."""
        for entry in *lists.new_items, *lists.next_order:
            item = entry["item_id"]
            if item in self.names:
                entry["name"] = self.names[item]
            if item in purchases:
                entry["quantity"] = usual_quantity(purchases[item]) or entry["quantity"]


def sold_out(available: Mapping[str, float]) -> set[str]:
    return {item for item, units in available.items() if units <= 0}


def add_stock(answers: Iterable[Lists], available: Mapping[str, float]) -> None:
    """`available` has the free units of the items whose stock is known."""
    for lists in answers if available else ():
        for entry in *lists.new_items, *lists.next_order:
            if (units := available.get(entry["item_id"])) is not None:
                entry["available"] = round(units, 3)
