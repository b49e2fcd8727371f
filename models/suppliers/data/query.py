"""What suppliers are ranked for: an event, or one of its lots."""

import math
from dataclasses import dataclass, replace

from purveyor.schemas.inputs import Lot, ProcurementEvent, Requirements

DAY = 86_400  # seconds
TEXT_READ = 20_000  # characters; the rest of a description is not looked at
CONTEXT_READ = 500


@dataclass(slots=True)
class Query:
    text: str
    purchaser: str | None = None
    category: str | None = None
    region: str | None = None
    timezone: str | None = None
    auction_type: str | None = None
    value: float | None = None
    day: float = math.nan  # since 1970
    context: str = ""  # for a lot, the event's description, which counts for less than its own
    requirements: Requirements | None = None


def event_query(event: ProcurementEvent) -> Query:
    text = event.description
    if event.lots:
        text = "\n".join([text, *(lot.description for lot in event.lots if lot.description)])
    return Query(
        text[:TEXT_READ],
        event.purchaser_id,
        event.category,
        event.region,
        event.timezone,
        event.auction_type,
        event.value,
        event.created_at.timestamp() / DAY if event.created_at else math.nan,
        requirements=event.requirements,
    )


def lot_ids(event: ProcurementEvent) -> list[tuple[str, Lot]]:
    """Each lot with its id, or else with its position from 1."""
    return [(lot.lot_id or str(number), lot) for number, lot in enumerate(event.lots or (), 1)]


def lot_query(event: ProcurementEvent, whole: Query, lot: Lot) -> Query:
    """What the lot leaves out is taken from `whole`, the event's query."""
    return replace(
        whole,
        text=(lot.description or event.description)[:TEXT_READ],
        context=event.description[:CONTEXT_READ],
        category=lot.category or event.category,
        region=lot.region or event.region,
        value=event.value if lot.value is None else lot.value,
        requirements=_inherited(lot.requirements, event.requirements),
    )


def _inherited(own: Requirements | None, events: Requirements | None) -> Requirements | None:
    if own is None or events is None:
        return own or events
    # A supplier that is excluded from the event is excluded from each of its lots.
    excluded = [*(own.exclude or ()), *(events.exclude or ())]
    return events.model_copy(update={**own.model_dump(exclude_none=True), "exclude": excluded})
