"""From Kafka to the archive, in a consumer group of its own. An offset is committed once its record is in a file."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import polars as pl
import structlog

from purveyor.schemas import topics
from purveyor.schemas.settings import Settings
from purveyor.schemas.topics import Topic
from purveyor.streams import metrics
from purveyor.streams.archive.answers import ANSWERS, answer_table
from purveyor.streams.archive.files import Archive
from purveyor.streams.kafka.batch import Batch
from purveyor.streams.kafka.transport import Feed
from purveyor.streams.retry import retry_forever

ARCHIVED: tuple[Topic[Any], ...] = (*topics.INPUTS, *ANSWERS)
FLUSH_BYTES = 32 << 20  # of decoded rows
_FLUSH_EVERY = 2  # seconds; under the time that a rebalance waits for batches in hand
_BATCH_SIZE = 8000

log = structlog.get_logger()


class Archiver:
    def __init__(self, settings: Settings, job: str, member: str, problems: list[str]) -> None:
        """It keeps a line in `problems` while the store is away."""
        self._archive, self._problems = Archive(settings), problems
        self.feed = Feed(settings, job, ARCHIVED, member, _BATCH_SIZE)
        self._waiting: defaultdict[Topic[Any], list[pl.DataFrame]] = defaultdict(list)
        self._unacknowledged: list[Batch] = []
        self._bytes = 0.0
        self._turn = asyncio.Lock()  # held while the store is away, so that nothing more is fetched

    def has_caught_up(self, wanted: Iterable[Topic[Any]]) -> bool:
        """Whether all that it knows to be in its partitions of these topics is in files."""
        lag = self.feed.lag()
        return self.feed.joined and not any(lag[topic.name] or topic in self._waiting for topic in wanted)

    async def take(self) -> None:
        async for batch in self.feed.batches():
            rows = await asyncio.to_thread(decoded, batch)
            async with self._turn:
                self._waiting[batch.topic] += rows
                self._bytes += sum(part.estimated_size() for part in rows)
                self._unacknowledged.append(_only_ends(batch))
            if self._bytes >= FLUSH_BYTES:
                await self.flush()

    async def flush_regularly(self) -> None:
        while True:
            await asyncio.sleep(_FLUSH_EVERY)
            await self.flush()

    async def flush(self) -> None:
        async with self._turn:
            for topic, parts in list(self._waiting.items()):
                if parts:
                    await retry_forever("writing the archive", partial(self._write, topic, pl.concat(parts)))
                    metrics.ARCHIVED.labels(topic.name).inc(sum(map(len, parts)))
                del self._waiting[topic]
            for batch in self._unacknowledged:
                self.feed.acknowledge(batch)
            self._unacknowledged, self._bytes = [], 0
        await self.feed.commit()

    async def _write(self, topic: Topic[Any], rows: pl.DataFrame) -> None:
        try:
            await asyncio.to_thread(self._archive.write, topic, rows)
        except OSError:
            self._problems[:] = ["the store cannot be written"]
            raise
        self._problems.clear()


def decoded(batch: Batch) -> list[pl.DataFrame]:
    """The valid records. One that breaks the decoder is left out: it is for the workers to bury."""
    try:
        return [batch.table() if batch.topic in topics.INPUTS else answer_table(batch)]
    except MemoryError:
        raise
    except Exception as error:
        if len(batch) > 1:
            return decoded(batch.part(0, len(batch) // 2)) + decoded(batch.part(len(batch) // 2, len(batch)))
        log.error("a message could not be archived", topic=batch.topic.name, exc_info=error)
        return []


def _only_ends(batch: Batch) -> Batch:
    """All that is needed to acknowledge it."""
    last = dict(zip(batch.partitions, batch.records, strict=True))
    return replace(batch, records=list(last.values()), partitions=list(last), rejected={})
