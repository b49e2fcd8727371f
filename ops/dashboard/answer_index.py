"""The latest answer for each event and buyer, copied from the topics into a temporary database on disk.

Kafka cannot look a key up. The copy is made again at each start, and holds what the topics still hold.
"""

import asyncio
import sqlite3
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any, TypeVar

import msgspec

from purveyor.schemas.settings import Settings
from purveyor.schemas.topics import EVENTS, RANKINGS, RECOMMENDATIONS, Topic
from purveyor.streams.kafka.batch import Batch
from purveyor.streams.kafka.cluster import Cluster
from purveyor.streams.kafka.consumer import Record
from purveyor.streams.kafka.topic_reader import reading
from purveyor.streams.retry import retry_forever

T = TypeVar("T")
Entry = tuple[Record, str, str, str, bytes]  # with its key, its caption, its purchaser and what is kept of its value

MOST_RECORDS = 1_000_000  # of a topic, the latest; it bounds the disk, and the time that a start takes
_CAPTION = 300  # characters
_REOPEN = 60  # seconds between looks for new partitions and expired records
_SCHEMA = """
PRAGMA journal_mode = OFF;
CREATE TABLE latest (
    topic, key, at, partition, offset, caption, purchaser, searched, value, PRIMARY KEY (topic, key)
);
CREATE INDEX newest ON latest (topic, at DESC, key);
CREATE INDEX oldest ON latest (topic, partition, offset);
"""
_WITH_EVENT = "latest answer LEFT JOIN latest event ON (event.topic, event.key) = (:about, answer.key)"
_SUMMARY = "answer.key, answer.at, coalesce(event.caption, answer.caption), event.purchaser"


class _Listed(msgspec.Struct, gc=False):
    name: str | None = None
    supplier_id: str = ""
    item_id: str = ""


class _Answer(msgspec.Struct, gc=False):
    id: str
    event_id: str = ""
    buyer_id: str = ""
    suppliers: list[_Listed] = []
    new_items: list[_Listed] = []
    next_order: list[_Listed] = []


def _answers(records: list[Record]) -> Iterator[Entry]:
    for record in records:
        with suppress(ValueError, RecursionError):  # what is no answer is left out
            answer = msgspec.json.decode(value := record.value or b"", type=_Answer)
            listed = [*answer.suppliers, *answer.next_order, *answer.new_items][:3]
            caption = ", ".join(one.name or one.supplier_id or one.item_id for one in listed)
            if key := answer.event_id or answer.buyer_id:
                yield record, key, caption[:_CAPTION], "", zlib.compress(value, 1)


def _summary(row: tuple[Any, ...]) -> dict[str, Any]:
    return {"key": row[0], "at": row[1] / 1000, "caption": row[2], "purchaser_id": row[3]}


class AnswerIndex:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._thread = settings, ThreadPoolExecutor(1, thread_name_prefix="answers")
        self._database = sqlite3.connect("", check_same_thread=False)  # SQLite removes its file
        self._database.executescript(_SCHEMA)
        followed: tuple[Topic[Any], ...] = RANKINGS, RECOMMENDATIONS, EVENTS
        self._reached: dict[Topic[Any], dict[int, int]] = {topic: {} for topic in followed}
        self.opened = {topic: asyncio.Event() for topic in followed}
        self.caught_up = {topic: asyncio.Event() for topic in followed}

    async def follow(self) -> None:
        async def keep(topic: Topic[Any]) -> None:
            while True:
                await retry_forever(f"following {topic.name}", partial(self._read, topic))

        try:
            await asyncio.gather(*map(keep, self._reached))
        finally:
            self._thread.submit(self._database.close)

    async def latest(self, topic: Topic[Any], key: str) -> tuple[dict[str, Any], bytes] | None:
        """A summary of the answer, and the answer as it was published."""
        query = f"SELECT {_SUMMARY}, answer.value FROM {_WITH_EVENT} WHERE answer.topic = :topic AND answer.key = :key"
        rows = await self._select(query, topic, key=key)
        return (_summary(rows[0]), zlib.decompress(rows[0][-1])) if rows else None

    async def search(self, topic: Topic[Any], text: str, start: int, size: int) -> tuple[int, list[dict[str, Any]]]:
        """How many answers have every word of the text, and summaries of some: an exact id, then the newest."""
        words = {f"word{number}": word for number, word in enumerate(text.casefold().split()[:20])}
        holding = (f" AND (instr(answer.searched, :{word}) OR instr(event.searched, :{word}))" for word in words)
        matching = f"WHERE answer.topic = :topic{''.join(holding)}"
        counted = _WITH_EVENT if words else "latest answer"
        ((total,),) = await self._select(f"SELECT count(*) FROM {counted} {matching}", topic, **words)
        order = f"ORDER BY {'answer.key = :text DESC, ' * bool(words)}answer.at DESC, answer.key"
        query = f"SELECT {_SUMMARY} FROM {_WITH_EVENT} {matching} {order} LIMIT :size OFFSET :start"
        rows = await self._select(query, topic, text=text.strip(), start=start, size=size, **words)
        return total, list(map(_summary, rows))

    async def _select(self, query: str, topic: Topic[Any], **given: object) -> list[Any]:
        given |= {"topic": topic.name, "about": EVENTS.name if topic is RANKINGS else None}
        return await self._on_thread(lambda: self._database.execute(query, given).fetchall())

    async def _on_thread(self, work: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, work)

    async def _read(self, topic: Topic[Any]) -> None:
        reached = self._reached[topic]

        async def add(partition: int, records: list[Record]) -> None:
            batch = Batch(topic, records, [partition] * len(records), self._settings.mappings.get(topic.name))
            await self._on_thread(partial(self._add, topic, partition, await batch.readable(self._settings)))
            reached[partition] = records[-1].offset + 1

        async with reading(Cluster.of(self._settings), self._settings.topic(topic.name)) as reader:
            for partition, end in reader.end.items():
                first = max(reader.first[partition], end - MOST_RECORDS // len(reader.end))
                if reached.get(partition, 0) > end:  # the topic was made anew
                    reached[partition] = 0
                reached[partition] = max(reached.get(partition, 0), first)
                await self._on_thread(partial(self._keep_only, topic, partition, first, reached[partition]))
            reader.seek(reached)
            self.opened[topic].set()
            async for chunk in reader.catch_up():
                await add(*chunk)
            self.caught_up[topic].set()
            until = monotonic() + _REOPEN
            while monotonic() < until:
                for chunk in await reader.poll():
                    await add(*chunk)

    def _keep_only(self, topic: Topic[Any], partition: int, first: int, end: int) -> None:
        with self._database as database:
            for outside, bound in ("<", first), (">=", end):
                removal = f"DELETE FROM latest WHERE topic = ? AND partition = ? AND offset {outside} ?"
                database.execute(removal, (topic.name, partition, bound))

    def _events(self, batch: Batch) -> Iterator[Entry]:
        """What each event was about, since its shortlist does not say."""
        for one in batch.messages():
            if (event := one.message) and not one.history:
                yield one.record, event.event_id, event.description[:_CAPTION], event.purchaser_id, b""

    def _add(self, topic: Topic[Any], partition: int, batch: Batch) -> None:
        entries = self._events(batch) if topic is EVENTS else _answers(batch.records)
        rows = [
            (
                topic.name,
                key,
                record.timestamp,
                partition,
                record.offset,
                *told,
                " ".join([key, *told]).casefold(),
                value,
            )
            for record, key, *told, value in entries
        ]
        with self._database as database:
            database.executemany(
                "REPLACE INTO latest SELECT ?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9 WHERE NOT EXISTS "
                "(SELECT 1 FROM latest WHERE topic = ?1 AND key = ?2 AND partition != ?4 AND at > ?3)",
                rows,
            )
