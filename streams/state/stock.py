"""Each item's record and alert, in Redis. But for `places`, every hash has a field for each item and location.

stock:items    its record (models/backorder/memory/records.py)
stock:places   for each SKU in lower case, a line of JSON for each of its spellings and locations
alerts:open    the JSON of a firing alert, as of the newest snapshot, model and suppliers
alerts:outbox  changes that are not yet known to be on the topic
alerts:last    its last change

A worker reads records, works out what follows, and writes it all at once if none has changed meanwhile. So two workers
that hold snapshots of one item cannot both fire, and a change whose worker died is published by the next one.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from secrets import token_hex
from typing import Any

import hiredis
import msgspec
import numpy as np
from numpy.typing import NDArray
from redis.asyncio import Redis

from purveyor.models.backorder.memory.records import ItemRecords, heads_of
from purveyor.models.backorder.snapshots import free_stock
from purveyor.schemas.settings import Settings
from purveyor.streams.kafka.batch import Batch
from purveyor.streams.state.alerts import DIGITS, StoredAlert, item_of, open_alerts_key, state_keys
from purveyor.streams.state.demand import Demand
from purveyor.streams.state.offsets import Script, StateOffsets, lua
from purveyor.streams.state.redis import redis_key

Place = tuple[str, str | None]  # a SKU and a location

_PLACES = msgspec.json.Decoder(Place)
_FORMAT_1 = ("ledger:backorder", *(f"alerts:{name}" for name in ("seen", "turned", "pending", "closed", "overtaken")))


@dataclass(frozen=True)
class StoredItems:
    keys: list[str]
    packed: list[bytes | None]
    token: bytes
    demand_version: bytes | None
    unsent: list[StoredAlert]  # of these items, in order

    def records(self) -> ItemRecords:
        skus, locations = np.array([item_of(key) for key in self.keys], object).reshape(-1, 2).T
        return ItemRecords(skus, locations, self.packed)


class Stock:
    """The reading side, which needs no worker."""

    def __init__(self, settings: Settings, redis: Redis) -> None:
        self.redis, self.demand = redis, Demand(settings, redis)
        self.token, self.items, self.places_key = (
            redis_key(settings, "stock", name) for name in ("token", "items", "places")
        )
        self.open, self.outbox = open_alerts_key(settings), redis_key(settings, "alerts", "outbox")
        self.last = redis_key(settings, "alerts", "last")

    async def read(self, keys: list[str]) -> StoredItems:
        (token, version), packed, outbox = await _round_trip(
            self.redis,
            ("MGET", self.token, self.demand.version_key),  # the token first, so that it is never too new
            ("HMGET", self.items, *(keys or [""])),
            ("HGETALL", self.outbox),
        )
        wanted = set(keys if outbox else ())
        unsent = [StoredAlert.unpack(field[DIGITS:].decode(), entry) for field, entry in sorted(outbox.items())]
        return StoredItems(
            keys, packed[: len(keys)], token or b"", version, [one for one in unsent if one.key in wanted]
        )

    async def version(self) -> object:
        """It changes with every write."""
        return await self.redis.mget(self.token, self.demand.version_key)

    async def scan(self, cursor: int, count: int) -> tuple[int, list[str]]:
        """The next cursor, which is 0 at the end, and some keys."""
        cursor, found = await self.redis.hscan(self.items, cursor, count=count)
        return cursor, [key.decode() for key in found if isinstance(key, bytes)]

    async def places(self, skus: Iterable[str]) -> dict[str, list[Place]]:
        """By the SKU in lower case, where it has been seen and how it was spelled."""
        folded = list({sku.casefold() for sku in skus})
        found = await self._fields(self.places_key, folded)
        return {sku: _PLACES.decode_lines(lines or b"") for sku, lines in zip(folded, found, strict=True)}

    async def heads(self, places: Sequence[Place]) -> NDArray[np.void]:
        keys = state_keys([sku for sku, _ in places], [location for _, location in places])
        return heads_of(await self._fields(self.items, keys))

    async def shown(self, keys: Sequence[str]) -> list[Any]:
        """The JSON of each of these open alerts."""
        return await self._fields(self.open, keys)

    async def _fields(self, key: str, fields: Sequence[str]) -> list[Any]:
        return (await _round_trip(self.redis, ("HMGET", key, *fields)))[0] if fields else []


async def available(redis: Redis, settings: Settings, skus: Collection[str]) -> dict[str, float]:
    """The free units of each of these SKUs that has had a snapshot, over all locations. A retired item has none."""
    stock, wanted, units = Stock(settings, redis), set(skus), defaultdict[str, float](float)
    places = [place for own in (await stock.places(wanted)).values() for place in own if place[0] in wanted]
    heads = await stock.heads(places)
    marks, free = heads["mark"], np.maximum(free_stock(heads["stated"]), 0) * heads["known"]
    told = heads["known"] | (marks["retired"]["as_of"] + marks["removed"]["as_of"] > 0)  # history alone tells nothing
    for (sku, _), is_told, own in zip(places, told, free.tolist(), strict=True):
        if is_told:
            units[sku] += own
    return dict(units)


class _RecordsScript(Script):
    """A script whose last argument is a list of fields and records, which are written if it returns 1.

    Lua hashes every byte that passes through it, which for records takes several times as long as storing them. So a
    plain HSET in the same transaction writes them, under a name that the hash has only while the script allows it.
    """

    def __init__(self, offsets: StateOffsets, source: str) -> None:
        super().__init__(offsets, source)
        self._redis, self._sources = offsets.redis, (lua("offsets") + source, lua("stock_finish"))
        self._run: Any = self._transaction

    async def _transaction(self, keys: list[str], arguments: list[Any]) -> Any:
        (_, token, items, writing, *_), (_, _, new_token, *_, records) = keys, arguments
        *_, replies = await _round_trip(
            self._redis,
            ("MULTI",),
            ("EVAL", self._sources[0], len(keys), *keys, *arguments[:-1]),
            *[("HSET", writing, *records)] * bool(records),
            ("EVAL", self._sources[1], 3, token, items, writing, new_token),
            ("EXEC",),
        )
        for reply in replies:
            if isinstance(reply, Exception):
                raise reply
        return replies[0]


class StockWriter:
    def __init__(self, settings: Settings, stock: Stock, offsets: StateOffsets) -> None:
        self._settings, self._stock = settings, stock
        self._write, self._sent = _RecordsScript(offsets, lua("stock_write")), offsets.script(lua("alert_sent"))
        self._writing, self._contended = redis_key(settings, "stock", "writing"), False

    async def write(
        self,
        batch: Batch | None,
        before: StoredItems,
        packed: Sequence[bytes],
        shown: Mapping[str, bytes],
        changes: Sequence[StoredAlert],
    ) -> bool:
        """False if another worker came first. An empty entry of `shown` closes. Without a batch, nothing is to send."""
        keys, old, stock = before.keys, before.packed, self._stock
        places: dict[str, bytes] = defaultdict(bytes)
        for sku, location in [item_of(key) for key, record in zip(keys, old, strict=True) if record is None]:
            places[sku.casefold()] += msgspec.json.encode((sku, location)) + b"\n"
        written = [item for item, record in enumerate(packed) if record != old[item] or keys[item] in shown]
        records: list[Any] = [None] * (2 * len(written))
        records[::2], records[1::2] = [keys[item] for item in written], [packed[item] for item in written]
        arguments = [before.token, token_hex(8)]
        outbox = {change.field: change.pack() for change in changes if batch is not None}
        for entries in places, shown, outbox, {change.key: change.pack() for change in changes}:
            arguments += _entries(entries)
        hashes = stock.token, stock.items, self._writing, stock.places_key, stock.open, stock.outbox, stock.last
        # A lone worker need not send the old records.
        if not self._contended and await self._write(batch, hashes, [*arguments, records]):
            return True
        self._contended = await stock.redis.get(stock.token) != (before.token or None)
        expected = _entries({keys[item]: old[item] or b"" for item in written})
        return bool(await self._write(batch, hashes, [*arguments, *expected, records]))

    async def sent(self, batch: Batch, alerts: Sequence[StoredAlert]) -> list[StoredAlert]:
        """Note alerts that the broker has. Returns those that must go out once more, to be their item's last."""
        fields = msgspec.msgpack.encode([alert.field for alert in alerts])
        again = await self._sent(batch, (self._stock.outbox, self._stock.last), [DIGITS, fields])
        return [StoredAlert.unpack(key.decode(), entry) for key, entry in again]

    async def drop_format_1(self) -> None:
        """Its keys, once they have been rebuilt from the archive and the topic."""
        await self._stock.redis.unlink(*(redis_key(self._settings, name) for name in _FORMAT_1))


async def _round_trip(redis: Redis, *commands: tuple[Any, ...]) -> list[Any]:
    """A pipeline, without the client's look at each of many thousand arguments."""
    connection = await redis.connection_pool.get_connection()
    try:
        await connection.send_packed_command(list(map(hiredis.pack_command, commands)))
        return [await redis.parse_response(connection, command[0]) for command in commands]
    except BaseException:
        await connection.disconnect(nowait=True)  # it may have replies left
        raise
    finally:
        await redis.connection_pool.release(connection)


def _entries(values: Mapping[str, bytes]) -> tuple[bytes, bytes]:
    """Redis's msgpack has no type for bytes."""
    return msgspec.msgpack.encode((list(values), list(map(len, values.values())))), b"".join(values.values())
