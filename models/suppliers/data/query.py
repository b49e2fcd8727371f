"""What suppliers are ranked for: an event, or one of its lots."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from purveyor.schemas.inputs import Lot, ProcurementEvent, Requirements

DAY = 86_400  # seconds
TEXT_READ = 20_000  # characters; the rest of a description is not looked at
CONTEXT_READ = 500
INHERITED_READ = 200_000  # characters of an event's description, over all of the lots that have none of their own


@dataclass(frozen=True, slots=True)
class Conditions:
    """Requirements as they apply to a query. A lot shares its event's lists, which may be long, and copies none."""

    regions: Sequence[str] = ()
    capabilities: Sequence[str] = ()
    include: Sequence[str] = ()
    exclude: tuple[Sequence[str], ...] = ()  # the event's list, then the lot's

    def with_own(self, own: Requirements | None) -> "Conditions":
        if own is None:
            return self
        return Conditions(
            self.regions if own.regions is None else own.regions,
            self.capabilities if own.capabilities is None else own.capabilities,
            self.include if own.include is None else own.include,
            (*self.exclude, own.exclude) if own.exclude else self.exclude,
        )


NO_CONDITIONS = Conditions()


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
    conditions: Conditions = NO_CONDITIONS
    event_id: str = ""  # its own outcome never counts for it


@dataclass(frozen=True, slots=True)
class EventOutcome:
    """All that is known so far of who took part in an event. It replaces what was known before."""

    event_id: str
    query: Query | None  # None where only participations have come
    stages: Mapping[str, int]  # by supplier, the furthest that it reached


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
        conditions=NO_CONDITIONS.with_own(event.requirements),
        event_id=event.event_id,
    )


def lot_ids(event: ProcurementEvent) -> list[tuple[str, Lot]]:
    """Each lot with its id, or else with its position from 1."""
    return [(lot.lot_id or str(number), lot) for number, lot in enumerate(event.lots or (), 1)]


def lot_query(event: ProcurementEvent, whole: Query, lot: Lot) -> Query:
    """What the lot leaves out is taken from `whole`, the event's query."""
    return replace(
        whole,
        text=(lot.description or event.description[: INHERITED_READ // len(event.lots or [lot])])[:TEXT_READ],
        context=event.description[:CONTEXT_READ],
        category=lot.category or event.category,
        region=lot.region or event.region,
        value=event.value if lot.value is None else lot.value,
        conditions=whole.conditions.with_own(lot.requirements),
    )
