"""Messages that were handled before, read again to rebuild lost state."""

import asyncio
from collections.abc import AsyncIterator
from datetime import datetime

import polars as pl
import structlog

from purveyor.schemas.inputs import Message
from purveyor.schemas.settings import Settings
from purveyor.schemas.topics import Topic
from purveyor.streams.archive.catch_up import committed, tables_between
from purveyor.streams.archive.erasures import Erasures
from purveyor.streams.archive.files import ARCHIVED_AT, Archive, Damaged, parse
from purveyor.streams.archive.origin import GENERATION, Generation
from purveyor.streams.kafka.batch import Batch, Positions
from purveyor.streams.kafka.cluster import Cluster
from purveyor.streams.kafka.topic_reader import reading

_SLICE = 20_000  # rows
_SHORT_GAP = 500_000  # offsets

log = structlog.get_logger()


async def read_lost(
    settings: Settings, start: Positions, stop: Positions, topic: Topic[Message]
) -> AsyncIterator[pl.DataFrame]:
    """A topic's valid messages from `start` to just before `stop`, in the form of `Batch.table`, some perhaps twice.

    A short gap is read from Kafka. Others come from the archive as far as it goes, and then from Kafka. State that
    is built from nothing also gets all that was archived from an earlier Kafka. Whoever was forgotten is left out.
    """
    until = {place[1]: offset for place, offset in stop.items() if place[0] == topic.name and offset > start[place]}
    since = {partition: start[topic.name, partition] for partition in until}
    archive = Archive(settings)
    earlier = None
    if not any(offset for place, offset in start.items() if place[0] == topic.name):
        earlier = (await asyncio.to_thread(archive.store.document, Generation, GENERATION)).since.get(topic.name)
    if not (until or earlier):
        return
    forgotten = await asyncio.to_thread(Erasures.read, archive.store, topic)
    async with reading(Cluster.of(settings), settings.topic(topic.name)) as reader:
        is_short = sum(until.values()) - sum(since.values()) <= _SHORT_GAP
        is_in_kafka = all(reader.first.get(partition, 0) <= offset for partition, offset in since.items())
        if earlier or not (is_short and is_in_kafka):
            # Asked before the files are listed, so that every record before these offsets is in one of them.
            archived = await committed(settings, await asyncio.to_thread(archive.job), topic)
            async for table in _from_archive(archive, topic, since, until, earlier):
                if table is None:
                    archived = {}
                else:
                    yield await asyncio.to_thread(forgotten.scrub, topic, table)
            since = {partition: max(offset, archived.get(partition, 0)) for partition, offset in since.items()}
        if until := {partition: offset for partition, offset in until.items() if offset > since[partition]}:
            async for table in tables_between(settings, topic, reader, since, until):
                yield await asyncio.to_thread(forgotten.scrub, topic, table)


async def _from_archive(
    archive: Archive, topic: Topic[Message], since: dict[int, int], until: dict[int, int], earlier: datetime | None
) -> AsyncIterator[pl.DataFrame | None]:
    """None stands for a file that is damaged."""
    form = Batch(topic, [], []).table()
    first, end = (pl.col("partition").replace_strict(at, default=0, return_dtype=pl.Int64) for at in (since, until))
    wanted = pl.col("offset").is_between(first, end, "left")
    if earlier:
        wanted |= pl.col(ARCHIVED_AT) < earlier
    contents = archive.contents(topic)
    while file := await asyncio.to_thread(next, contents, None):
        try:
            rows = await asyncio.to_thread(parse, *file)
        except Damaged as error:
            log.error("restoring from Kafka instead", reason=str(error))
            yield None
            continue
        rows = rows.filter(wanted).drop(ARCHIVED_AT)
        for part in pl.concat([form, rows], how="diagonal_relaxed").iter_slices(_SLICE):
            yield part
