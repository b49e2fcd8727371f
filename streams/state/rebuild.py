"""Messages that were handled before, read again to rebuild lost state."""

import asyncio
from collections.abc import AsyncIterator

import polars as pl
import structlog

from purveyor.schemas.inputs import Message
from purveyor.schemas.settings import Settings
from purveyor.schemas.topics import Topic
from purveyor.streams.archive.catch_up import committed, tables_between
from purveyor.streams.archive.erasures import Erasures
from purveyor.streams.archive.files import ARCHIVED_AT, Archive, Damaged, parse
from purveyor.streams.kafka.batch import Batch, Positions
from purveyor.streams.kafka.cluster import Cluster
from purveyor.streams.kafka.topic_reader import reading

_SLICE = 20_000  # rows

log = structlog.get_logger()


async def read_lost(
    settings: Settings, start: Positions, stop: Positions, topic: Topic[Message]
) -> AsyncIterator[pl.DataFrame]:
    """A topic's valid messages from `start` to just before `stop`, in the form of `Batch.table`, some perhaps twice.

    They come from the archive as far as it goes, and then from Kafka. Those that were forgotten are left out.
    """
    until = {place[1]: offset for place, offset in stop.items() if place[0] == topic.name and offset > start[place]}
    if not until:
        return
    since = {partition: start[topic.name, partition] for partition in until}
    archive, form = Archive(settings), Batch(topic, [], []).table()
    forgotten = await asyncio.to_thread(Erasures.read, archive.store, topic)
    # Asked before the files are listed, so that every record before these offsets is in one of them.
    archived = await committed(settings, await asyncio.to_thread(archive.job), topic)

    first, end = (pl.col("partition").replace_strict(at, default=0, return_dtype=pl.Int64) for at in (since, until))
    contents = archive.contents(topic)
    while file := await asyncio.to_thread(next, contents, None):
        try:
            rows = await asyncio.to_thread(parse, *file)
        except Damaged as error:
            log.error("restoring from Kafka instead", reason=str(error))
            archived = {}
            continue
        rows = rows.filter(pl.col("offset").is_between(first, end, "left")).drop(ARCHIVED_AT)
        for part in pl.concat([form, rows], how="diagonal").iter_slices(_SLICE):
            yield await asyncio.to_thread(forgotten.scrub, topic, part)

    since = {partition: max(offset, archived.get(partition, 0)) for partition, offset in since.items()}
    if until := {partition: offset for partition, offset in until.items() if offset > since[partition]}:
        async with reading(Cluster.of(settings), settings.topic(topic.name)) as reader:
            async for table in tables_between(settings, topic, reader, since, until):
                yield await asyncio.to_thread(forgotten.scrub, topic, table)
