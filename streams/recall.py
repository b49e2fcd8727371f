"""Messages that were handled before, read again to rebuild lost state."""

import asyncio
from collections.abc import AsyncIterator

import polars as pl

from purveyor.schemas.inputs import Message
from purveyor.schemas.settings import Settings
from purveyor.schemas.topics import Topic
from purveyor.streams.batch import Batch, Positions
from purveyor.streams.kafka import Cluster
from purveyor.streams.reader import reading


async def recall(
    settings: Settings, start: Positions, stop: Positions, topic: Topic[Message]
) -> AsyncIterator[pl.DataFrame]:
    """A topic's valid messages from `start` to just before `stop`, in the form of `Batch.table`."""
    until = {place[1]: offset for place, offset in stop.items() if place[0] == topic.name and offset > start[place]}
    if not until:
        return
    since = {partition: start[topic.name, partition] for partition in until}
    async with reading(Cluster.of(settings), settings.topic(topic.name)) as reader:
        async for partition, records in reader.between(since, until):
            batch = Batch(topic, records, [partition] * len(records), settings.mappings.get(topic.name))
            yield await asyncio.to_thread(batch.table)
