"""Removing a supplier, purchaser or buyer from the archive, the state and the compacted topics."""

import asyncio
from contextlib import aclosing, suppress
from datetime import UTC, datetime
from typing import Any, Literal

import polars as pl
from pydantic import BaseModel
from redis.asyncio import Redis
from redis.exceptions import ResponseError

from purveyor.models.suppliers.data.history import outcomes
from purveyor.schemas import topics
from purveyor.schemas.settings import Settings
from purveyor.schemas.tables import Tables, table_of
from purveyor.schemas.topics import FORGOTTEN_HEADER, HISTORY_HEADER, Topic
from purveyor.streams.agents import JOBS
from purveyor.streams.archive import read_archive
from purveyor.streams.archive.catch_up import committed
from purveyor.streams.archive.compaction import tidy
from purveyor.streams.archive.erasures import NAMED_IN, ErasedRole, Erasure, hashed
from purveyor.streams.archive.files import Archive
from purveyor.streams.kafka.cluster import Cluster
from purveyor.streams.kafka.producer import Publisher
from purveyor.streams.kafka.topic_reader import reading
from purveyor.streams.runtime.continuity import archive_now
from purveyor.streams.state.redis import redis_key
from purveyor.streams.store import Store

_UNFINISHED = "forgotten/unfinished"
_PATIENCE = 30  # seconds


class _Unfinished(BaseModel):
    """Kept, with the plain id, until the workers are past all the messages that could put it back in Redis."""

    format: Literal[1] = 1
    identifier: str
    note: Erasure


async def forget(settings: Settings, redis: Redis, role: ErasedRole, identifier: str) -> dict[str, int]:
    """Gives the number of archived messages that named them, by topic. If it is cut short, it can be done again."""
    archive, inputs = Archive(settings), [topic for topic in NAMED_IN[role] if topic in topics.INPUTS]
    await archive_now(settings, inputs)
    found = _naming(await asyncio.to_thread(read_archive, settings, inputs), role, identifier)

    async with Publisher(Cluster.of(settings), patience=_PATIENCE) as publisher:
        for topic in inputs:
            if topic.compacted:
                keys = table_of(topic, found).to_dicts() if len(topic.key) > 1 else [{topic.key[0]: identifier}]
                headers = [(HISTORY_HEADER, b"1"), (FORGOTTEN_HEADER, b"1")]
                tombstones = [(topic.key_of(key).encode(), None, headers) for key in keys]
                # Producers spread keys in different ways, and compaction removes an entry only in its own partition.
                for partition in await _ends(settings, topic):
                    await publisher.send(settings.topic(topic.name), tombstones, partition=partition)

    ids = table_of(topics.EVENTS, found)["event_id"].to_list() if role == "purchaser" else [identifier]
    ends = {topic.name: await _ends(settings, topic) for topic in inputs}
    note = Erasure(role=role, at=datetime.now(UTC), ids=set(map(hashed, ids)), ends=ends)
    archive.store.write_document(f"{_UNFINISHED}/{note.name}", _Unfinished(identifier=identifier, note=note))
    archive.store.write(f"forgotten/{role}/{note.name}", note.model_dump_json().encode())
    await _clear_state(settings, redis, role, identifier)
    for topic in NAMED_IN[role]:
        await asyncio.to_thread(tidy, settings, topic)
    await redis.set(forgets_key(settings), note.name)
    if not await finish_forgetting(settings, redis):
        await _rewrite_redis_file(redis)
    return {name: len(table) for name, table in found.items() if len(table)}


def forgets_key(settings: Settings) -> str:
    """Its value changes with each `forget`, which tells the trainer to look in the store."""
    return redis_key(settings, "last-forget")


async def _clear_state(settings: Settings, redis: Redis, role: ErasedRole, identifier: str) -> None:
    for job in JOBS:
        if role in job.forgets:
            await job.forgets[role](redis, settings, identifier)


async def _rewrite_redis_file(redis: Redis) -> None:
    """The append-only file holds every past write, until it is rewritten. Another's Redis may not let us ask."""
    with suppress(ResponseError, TimeoutError):
        async with asyncio.timeout(_PATIENCE):
            while (info := await redis.info("persistence")).get("aof_rewrite_in_progress"):  # begun too early
                await asyncio.sleep(0.1)
        if info.get("aof_enabled"):
            await redis.bgrewriteaof()


async def finish_forgetting(settings: Settings, redis: Redis) -> bool:
    """Whether none is left unfinished."""
    store, finished = Store(settings), True
    for name in await asyncio.to_thread(store.names, _UNFINISHED):
        unfinished = _Unfinished.model_validate_json(await asyncio.to_thread(store.read, f"{_UNFINISHED}/{name}"))
        role, ends = unfinished.note.role, unfinished.note.ends
        read = [(job.name, topic) for job in JOBS if role in job.forgets for topic in job.remembers]
        behind = [await _is_behind(settings, job, topic, ends.get(topic.name, {})) for job, topic in read]
        if not any(behind):
            await _clear_state(settings, redis, role, unfinished.identifier)
            await _rewrite_redis_file(redis)
            await asyncio.to_thread(store.remove, f"{_UNFINISHED}/{name}")
        finished = finished and not any(behind)
    return finished


async def _is_behind(settings: Settings, job: str, topic: Topic[Any], ends: dict[int, int]) -> bool:
    """Offsets alone cannot tell, since those of transaction markers are never committed."""
    start = await committed(settings, job, topic)
    if all(start.get(partition, 0) >= end for partition, end in ends.items()):
        return False
    async with reading(Cluster.of(settings), settings.topic(topic.name)) as reader:
        chunks: Any = reader.between(start, ends)
        async with aclosing(chunks):
            return await anext(chunks, None) is not None


async def _ends(settings: Settings, topic: Topic[Any]) -> dict[int, int]:
    async with reading(Cluster.of(settings), settings.topic(topic.name), from_start=False) as reader:
        return reader.end


def _naming(tables: Tables, role: ErasedRole, identifier: str) -> Tables:
    column = f"{role}_id"
    found = {name: table.filter(pl.col(column) == identifier) for name, table in tables.items() if column in table}
    events = {topics.EVENTS.name: table_of(topics.EVENTS, tables)}
    if role == "supplier":
        found[topics.EVENTS.name] = outcomes(events).filter(supplier_id=identifier).unique("event_id")
    elif role == "purchaser":
        own = table_of(topics.EVENTS, found)
        found[topics.PARTICIPATIONS.name] = table_of(topics.PARTICIPATIONS, tables).join(own, "event_id", "semi")
    return found
