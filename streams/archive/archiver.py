"""From Kafka to the archive, in a consumer group of its own. An offset is committed once its record is in a file."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import polars as pl
import structlog

from purveyor.schemas import topics
from purveyor.schemas.settings import Settings
from purveyor.schemas.topics import Topic
from purveyor.streams import metrics
from purveyor.streams.archive.answers import ANSWERS, answer_table
from purveyor.streams.archive.current import Current, alert_records
from purveyor.streams.archive.files import Archive
from purveyor.streams.kafka.batch import Batch
from purveyor.streams.kafka.transport import Feed
from purveyor.streams.retry import retry_forever

ARCHIVED: tuple[Topic[Any], ...] = (*topics.INPUTS, *ANSWERS)
FLUSH_BYTES = 32 << 20  # of decoded rows
FLUSH_EVERY = 2  # seconds; under the time that a rebalance waits for batches in hand
_BATCH_SIZE = 8000

log = structlog.get_logger()


class Archiver:
    def __init__(self, settings: Settings, job: str, member: str, problems: list[str]) -> None:
        """It keeps a line in `problems` while the store is away."""
        self._archive, self._problems = Archive(settings), problems
        self.feed = Feed(settings, job, ARCHIVED, member, _BATCH_SIZE)
        self._waiting: defaultdict[Topic[Any], list[pl.DataFrame]] = defaultdict(list)
        self._current, self._alerts = Current(settings), list[pl.DataFrame]()
        self.written: Counter[str] = Counter()  # files, by topic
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
            whole = [await asyncio.to_thread(alert_records, batch)] if batch.topic.name == topics.ALERTS.name else []
            async with self._turn:
                self._waiting[batch.topic] += rows
                self._alerts += whole
                self._bytes += sum(part.estimated_size() for part in (*rows, *whole))
                self._unacknowledged.append(_only_ends(batch))
            if self._bytes >= FLUSH_BYTES:
                await self.flush()

    async def flush(self) -> None:
        async with self._turn:
            for topic, parts in list(self._waiting.items()):
                if parts:
                    await self._write(self._archive, topic, parts)
                    metrics.ARCHIVED.labels(topic.name).inc(sum(map(len, parts)))
                del self._waiting[topic]
            if self._alerts:
                await self._write(self._current, topics.ALERTS, self._alerts)
                self._alerts = []
            for batch in self._unacknowledged:
                self.feed.acknowledge(batch)
            self._unacknowledged, self._bytes = [], 0
        await self.feed.commit()

    async def _write(self, archive: Archive, topic: Topic[Any], parts: list[pl.DataFrame]) -> None:
        async def attempt() -> None:
            try:
                await asyncio.to_thread(archive.write, topic, pl.concat(parts))
            except OSError as error:
                self._problems[:] = [f"the store cannot be written ({error.strerror or type(error).__name__})"]
                raise

        await retry_forever("writing the archive", attempt)
        self._problems.clear()
        self.written[topic.name] += 1


def decoded(batch: Batch) -> list[pl.DataFrame]:
    """The valid records. One that breaks the decoder is left out: the workers make it a dead letter."""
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
