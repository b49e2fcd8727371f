"""What a running service knows of suppliers, for commands and processes that are not its workers."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from typing import Any

import polars as pl
from redis.asyncio import Redis

from purveyor.models.suppliers.data.history import events_in_order
from purveyor.schemas.errors import UserError
from purveyor.schemas.inputs import ProcurementEvent, SupplierDecision
from purveyor.schemas.settings import Settings
from purveyor.schemas.tables import Tables, table_of, to_messages, to_table
from purveyor.schemas.topics import DECISIONS, EVENTS, SUPPLIERS
from purveyor.streams.agents.suppliers import Suppliers
from purveyor.streams.archive import read_archive
from purveyor.streams.archive.current import durable_table
from purveyor.streams.kafka.batch import Batch
from purveyor.streams.kafka.cluster import Cluster, ensure_topics
from purveyor.streams.kafka.topic_reader import reading
from purveyor.streams.registry.loader import ModelLoader
from purveyor.streams.registry.releases import Registry
from purveyor.streams.retry import TRANSIENT
from purveyor.streams.runtime.job import WorkerContext
from purveyor.streams.shutdown import cancel
from purveyor.streams.state.redis import connect_redis
from purveyor.streams.state.supplier_directory import SupplierDirectory, as_decision

_PATIENCE = 120  # seconds for a command to read the directory and the model


def supplier_job(settings: Settings, redis: Redis) -> Suppliers:
    """The workers' own job, to be asked with `use` while `follow` runs. It consumes and publishes nothing."""
    return Suppliers(WorkerContext(settings, redis, ModelLoader(settings, Registry(settings, redis))))


async def follow(job: Suppliers) -> None:
    await asyncio.gather(job.context.serving.follow(), *(table.follow() for table in job.context.tables.values()))


@asynccontextmanager
async def _once_ready(ready: Coroutine[Any, Any, None], *duties: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    tasks = [asyncio.create_task(work) for work in (ready, *duties)]
    try:
        done, _ = await asyncio.wait(tasks, timeout=_PATIENCE, return_when=asyncio.FIRST_COMPLETED)
        if not done:
            raise TimeoutError
        done.pop().result()
        yield
    finally:
        await cancel(*tasks)


@asynccontextmanager
async def asking(settings: Settings) -> AsyncIterator[Suppliers]:
    """The supplier job for the length of one command."""
    await ensure_topics(settings)
    async with connect_redis(settings) as redis:
        job = supplier_job(settings, redis)
        async with _once_ready(job.start(), follow(job)):
            yield job


async def _directory_in_kafka(settings: Settings) -> Tables:
    await ensure_topics(settings)
    entries, decisions = durable_table(settings, SUPPLIERS), durable_table(settings, DECISIONS)
    directory = SupplierDirectory(entries, decisions)
    async with _once_ready(directory.wait(), entries.follow(), decisions.follow()):
        directory.catch_up()
    standing, now = directory.index.standing, datetime.now(UTC)
    decided = [
        *(as_decision(supplier, ruling) for supplier, ruling in standing.rulings.items()),
        *(SupplierDecision(supplier_id=supplier, blocked=True, at=now) for supplier in standing.forgotten),
        *(one for one in decisions.entries.values() if one and one.same_as),
    ]
    listed = to_table(SUPPLIERS, filter(None, entries.entries.values()))
    return {SUPPLIERS.name: listed, DECISIONS.name: to_table(DECISIONS, decided)}


async def with_directory(settings: Settings, tables: Tables, warn: Callable[[str], object]) -> Tables:
    """The tables, with the service's directory, blocks and merges before their own. With no Kafka, the archive's.

    A block holds whether the service or the tables have it, unless the tables' own decisions lift it.
    """
    known: Tables | None = None
    if settings.kafka:
        try:
            known = await _directory_in_kafka(settings)
        except TRANSIENT:
            warn(f"Kafka at {settings.kafka} is not answering, so blocks are taken from the archive.")
    if known is None:
        known = await asyncio.to_thread(read_archive, settings, [SUPPLIERS, DECISIONS])
    entries = table_of(SUPPLIERS, tables)
    blocks = entries.drop_nulls("blocked").unique("supplier_id", keep="last").filter("blocked")
    # Decisions with no time count as the latest, in the order of their rows.
    decisions = [table_of(DECISIONS, known), blocks.select("supplier_id", "blocked"), table_of(DECISIONS, tables)]
    return {
        **tables,
        SUPPLIERS.name: pl.concat([table_of(SUPPLIERS, known), entries], how="diagonal"),
        DECISIONS.name: pl.concat(decisions, how="diagonal"),
    }


async def published_event(settings: Settings, event_id: str) -> ProcurementEvent:
    """The last message about it in Kafka, or else in the archive."""
    found: list[tuple[int, int, ProcurementEvent]] = []
    async with reading(Cluster.of(settings), settings.topic(EVENTS.name)) as reader:
        async for partition, records in reader.catch_up():
            batch = Batch(EVENTS, records, [partition] * len(records), settings.mappings.get(EVENTS.name))
            for one in (await batch.readable(settings)).messages():
                if one.message and one.message.event_id == event_id:
                    found.append((one.record.timestamp, one.record.offset, one.message))
    if found:
        return max(found, key=lambda copy: copy[:2])[2]
    archived = events_in_order(await asyncio.to_thread(read_archive, settings, [EVENTS])).filter(event_id=event_id)
    if archived.is_empty():
        raise UserError(f"No event {event_id!r} has been published. Give its id, or a file of events with --file.")
    return to_messages(EVENTS, archived)[0]
