"""The latest events and their outcomes, in Redis. Every worker reads the changes, so an outcome counts at once."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, NamedTuple

import msgspec
from redis.asyncio import Redis

from purveyor.models.suppliers.data.history import stages_in
from purveyor.models.suppliers.data.names import NAME_SHOWN
from purveyor.models.suppliers.data.query import DAY, EventOutcome, Query, event_query
from purveyor.schemas.inputs import Participation, ProcurementEvent
from purveyor.schemas.settings import Settings
from purveyor.streams.kafka.batch import Batch
from purveyor.streams.state.offsets import StateOffsets, lua
from purveyor.streams.state.redis import redis_key

TEXT_KEPT = 4_000  # characters of an event's description
MOST_SUPPLIERS = 200  # of one event: those that came furthest
_AT_ONCE = 256  # events in one call


class EventNews(NamedTuple):
    """What one message tells of an event."""

    event_id: str
    heard: int  # seconds: the message's own time, or that of its sending if that is earlier
    described: tuple[Any, ...]  # sent at, offset, day, purchaser, and the rest of its query as JSON; or empty
    stages: dict[str, int]
    names: dict[str, str]

    @classmethod
    def of(cls, message: ProcurementEvent | Participation, sent: datetime, offset: int) -> "EventNews":
        described: tuple[Any, ...] = ()
        if isinstance(message, ProcurementEvent):
            at, names = message.created_at or sent, {one.supplier_id: one.name for one in message.supplier_names or ()}
            query = event_query(message)
            rest = query.text[:TEXT_KEPT], query.category, query.region, query.timezone, query.auction_type, query.value
            version = round(sent.timestamp() * 1000), offset
            described = *version, at.timestamp() / DAY, message.purchaser_id, msgspec.json.encode(rest).decode()
        else:
            at, names = message.at or sent, {message.supplier_id: message.supplier_name or ""}
        stages = stages_in(message)
        names = {supplier: name[:NAME_SHOWN] for supplier, name in names.items() if name and supplier in stages}
        return cls(message.event_id, int(min(at, sent).timestamp()), described, stages, names)


@dataclass(frozen=True)
class Changes:
    outcomes: list[EventOutcome]
    names: dict[str, str]
    last: int  # the number of the last of these changes


def _keys(settings: Settings) -> list[str]:
    parts = ("recent", "events"), ("recent", "times"), ("changes", "recent"), ("recent", "names")
    return [redis_key(settings, *part) for part in parts]


def _stages_prefix(settings: Settings) -> str:
    return redis_key(settings, "recent", "stages", "")


class RecentOutcomes:
    """Each call raises StateLost if Redis is behind the batch."""

    def __init__(self, settings: Settings, offsets: StateOffsets) -> None:
        self._keys, self._prefix = _keys(settings), _stages_prefix(settings)
        self._most = settings.suppliers.recent_events
        self._add, self._read = (offsets.script(lua("recent") + lua(name)) for name in ("recent_add", "recent_read"))

    async def add(self, batch: Batch | None, news: Sequence[EventNews]) -> None:
        for start in range(0, len(news), _AT_ONCE):
            some = msgspec.msgpack.encode(news[start : start + _AT_ONCE])
            await self._add(batch, self._keys, [self._prefix, self._most, MOST_SUPPLIERS, some])

    async def changes(self, batch: Batch | None, after: int) -> Changes | None:
        """The next few changes after the one with this number, if there are any."""
        found = msgspec.msgpack.decode(await self._read(batch, self._keys, [self._prefix, after, _AT_ONCE]))
        outcomes, names = [], dict[str, str]()
        for event_id, _, described, parts in found:
            query = None
            if described:
                *_, day, purchaser, rest = described
                text, category, region, timezone, auction_type, value = msgspec.json.decode(rest)
                query = Query(text, purchaser, category, region, timezone, auction_type, value, day)
            outcomes.append(EventOutcome(event_id, query, {supplier: stage for supplier, stage, _ in parts}))
            names |= {supplier: name for supplier, _, name in parts if name}
        return Changes(outcomes, names, int(found[-1][1])) if found else None


async def forget_in_recent(redis: Redis, settings: Settings, role: Literal["supplier", "purchaser"], who: str) -> None:
    script = redis.register_script(lua("recent") + lua("recent_forget"))
    await script(_keys(settings), [_stages_prefix(settings), role, who])
