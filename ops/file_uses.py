"""What a file makes possible, told from the fields that it fills."""

from collections.abc import Iterator

from purveyor.schemas import topics
from purveyor.schemas.inputs import Message
from purveyor.schemas.topics import Topic

_PLAIN = {
    topics.PARTICIPATIONS.name: "Shortlists learn from these outcomes, together with their events.",
    topics.SUPPLIERS.name: "Shortlists get names, and can be held to regions and capabilities.",
    topics.DECISIONS.name: "Shortlists follow these blocks and merges.",
    topics.PRODUCTS.name: "Each product gets item recommendations for its buyer.",
    topics.BUYERS.name: "Item recommendations use these profiles for buyers with few orders.",
    topics.OUTCOMES.name: "The backorder model learns from these outcomes, together with their snapshots.",
}


def uses(topic: Topic[Message], filled: set[str], history: bool) -> Iterator[str]:
    """A sentence for each answer that the rows allow, and for each that needs more."""
    if history:
        yield "With --history these messages are learned from, and get none of the answers below."
    if topic is topics.SNAPSHOTS:
        yield from _of_stock(filled)
    elif topic is topics.EVENTS and filled.intersection(topic.outcomes):
        yield "Events with bidders or winners train the supplier model. Only those without get a shortlist."
    elif topic is topics.EVENTS:
        yield "Each event gets a shortlist. To learn from them, map `supplier_name`, `participants` or `winners`."
    elif topic is topics.ORDERS:
        yield "Each order gets item recommendations, and counts as demand for the SKUs that equal its item ids."
        if "ordered_at" not in filled:
            yield "With no `ordered_at`, all orders count as of now, so repeats and rates of demand are unknown."
    elif topic is topics.ITEMS:
        yield "Recommendations and alerts get the items' names."
        if filled & {"lead_time", "min_order", "pack_size", "unit_cost", "unit_price"}:
            yield "Order advice uses the items' lead times, packs and prices, where given."
    elif topic is topics.PURCHASE_ORDERS:
        yield "Open lines count as incoming stock" + (", from their `due_at`." if "due_at" in filled else ".")
    elif topic.name in _PLAIN:
        yield _PLAIN[topic.name]


def _of_stock(filled: set[str]) -> Iterator[str]:
    if "went_on_backorder" in filled:
        yield "Labelled rows train the backorder model, and get no alert."
    elif "as_of" in filled:
        yield "The backorder model can train on these rows, once they follow the same items over several dates."
    if any(name.startswith(("sales_", "forecast_")) for name in filled):
        yield "Early warnings and order quantities are possible from the first snapshot."
    else:
        yield "There are no sales or forecasts, so early warnings wait for `orders`, or for several counts of an item."
        if filled & {"min_bank", "reserved_qty", "local_bo_qty"}:
            yield "Stock under its minimum, or under what is promised, raises an alert at once."
    if "lead_time" not in filled:
        yield "There is no `lead_time`. It is taken from `items`, or else assumed."
