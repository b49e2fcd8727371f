"""Retiring an item by hand. It is a tombstone on `inventory-snapshots`, so it is archived like any other."""

import asyncio

from purveyor.schemas.errors import UserError
from purveyor.schemas.settings import Settings
from purveyor.schemas.topics import SNAPSHOTS
from purveyor.streams.kafka.cluster import Cluster
from purveyor.streams.kafka.producer import Outgoing, Publisher
from purveyor.streams.state.redis import connect_redis
from purveyor.streams.state.stock import Stock

_PATIENCE = 15  # seconds, for Kafka
_WAITS, _WAIT = 100, 0.05  # for a worker


async def retire(settings: Settings, sku: str, location: str | None) -> dict[str | None, bool]:
    """At one location or all. For each, whether a worker has done it yet."""
    async with connect_redis(settings) as redis:
        stock = Stock(settings, redis)
        seen = (await stock.places([sku]))[sku.casefold()]
        places = [(name, place) for name, place in seen if name == sku and location in (None, place or "")]
        heads = await stock.heads(places)
        live = heads["known"] | (heads["mark"]["status"]["level"] > 0)
        if not (places := [place for place, is_live in zip(places, live, strict=True) if is_live]):
            where = f" at {location!r}" if location else ""
            raise UserError(f"There is no current snapshot of {sku!r}{where}. See `purveyor alerts list --all`.")
        keys = (SNAPSHOTS.key_of({"sku": sku, "location": place}) for _, place in places)
        tombstones: list[Outgoing] = [(key.encode(), None, []) for key in keys]
        async with Publisher(Cluster.of(settings), patience=_PATIENCE) as publisher:
            await publisher.send(settings.topic(SNAPSHOTS.name), tombstones)
        for _ in range(_WAITS):
            done = (await stock.heads(places))["mark"]["removed"]["sent"] > heads["mark"]["removed"]["sent"][live]
            if done.all():
                break
            await asyncio.sleep(_WAIT)
        return dict(zip((place for _, place in places), done.tolist(), strict=True))
