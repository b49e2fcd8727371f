"""The records that are in Kafka and not yet known to be in the archive."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from typing import Any

import polars as pl
from aiokafka import TopicPartition
from aiokafka.errors import KafkaError

from purveyor.schemas.settings import Settings
from purveyor.schemas.topics import ALERTS, Topic
from purveyor.streams.archive.archiver import FLUSH_BYTES, decoded
from purveyor.streams.archive.current import Current, alert_records
from purveyor.streams.archive.files import Archive
from purveyor.streams.kafka.batch import Batch
from purveyor.streams.kafka.cluster import Cluster, close
from purveyor.streams.kafka.consumer import Consumer, committed_offsets
from purveyor.streams.kafka.topic_reader import PartitionOffsets, TopicReader, reading
from purveyor.streams.kafka.transport import group_of


async def committed(settings: Settings, job: str | None, topic: Topic[Any]) -> dict[int, int]:
    """How far a job's consumer group has come in each partition in which it has committed."""
    if job is None:
        return {}
    async with Cluster.of(settings).admin() as admin:
        found = await committed_offsets(admin, group_of(settings, job), [settings.topic(topic.name)])
    return {where.partition: offset for where, offset in found.items() if offset}


async def tables_between(
    settings: Settings, topic: Topic[Any], reader: TopicReader, start: PartitionOffsets, stop: PartitionOffsets
) -> AsyncIterator[pl.DataFrame]:
    async for partition, records in reader.between(start, stop):
        batch = Batch(topic, records, [partition] * len(records), settings.mappings.get(topic.name))
        for table in await asyncio.to_thread(decoded, await batch.readable(settings)):
            yield table


async def catch_up(settings: Settings, wanted: Iterable[Topic[Any]]) -> None:
    """Archive what has been published up to now, without waiting for a trainer, which may not be running."""
    archive = Archive(settings)
    job = str(archive.job(create=True))

    async def of_topic(topic: Topic[Any]) -> None:
        start = await committed(settings, job, topic)
        async with reading(Cluster.of(settings), settings.topic(topic.name)) as reader:
            parts: list[pl.DataFrame] = []
            async for table in tables_between(settings, topic, reader, start, reader.end):
                parts.append(table)
                if sum(part.estimated_size() for part in parts) >= FLUSH_BYTES:
                    await asyncio.to_thread(archive.write, topic, pl.concat(parts))
                    parts = []
            if parts:
                await asyncio.to_thread(archive.write, topic, pl.concat(parts))
            if topic is ALERTS:
                await copy_alerts(settings, reader, start)
        if any(end > start.get(partition, 0) for partition, end in reader.end.items()):
            await _commit(settings, job, topic, reader.end)

    await asyncio.gather(*map(of_topic, wanted))


async def copy_alerts(settings: Settings, reader: TopicReader, start: PartitionOffsets) -> None:
    """Into `Current`, as the archiver does."""
    parts: list[pl.DataFrame] = []
    current = Current(settings)
    async for partition, records in reader.between(start, reader.end):
        parts.append(alert_records(Batch(ALERTS, records, [partition] * len(records))))  # type: ignore[arg-type]
        if sum(part.estimated_size() for part in parts) >= FLUSH_BYTES:
            await asyncio.to_thread(current.write, ALERTS, pl.concat(parts))
            parts = []
    if parts:
        await asyncio.to_thread(current.write, ALERTS, pl.concat(parts))


async def _commit(settings: Settings, job: str, topic: Topic[Any], ends: PartitionOffsets) -> None:
    """So that the same records are not archived again. Kafka refuses it while a trainer is in the group."""
    offsets = {TopicPartition(settings.topic(topic.name), partition): end for partition, end in ends.items() if end}
    if not offsets:
        return
    cluster = Cluster.of(settings)
    await cluster.start(consumer := Consumer(cluster, group_id=group_of(settings, job)))
    try:
        consumer.assign(list(offsets))
        with suppress(KafkaError, TimeoutError):
            await asyncio.wait_for(consumer.commit(offsets), 3)
    finally:
        await close(consumer)
