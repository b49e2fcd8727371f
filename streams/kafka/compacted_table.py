"""The latest entry for each key of a compacted topic, kept in every worker's memory."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from time import monotonic
from types import SimpleNamespace
from typing import Any, Generic, TypeVar

import polars as pl
from pydantic import ValidationError

from purveyor.schemas.decoding import DIRECTORIES, carried_over
from purveyor.schemas.inputs import Message
from purveyor.schemas.settings import Settings
from purveyor.schemas.tables import RECEIVED_AT
from purveyor.schemas.topics import Topic
from purveyor.streams.kafka.batch import Batch, Received
from purveyor.streams.kafka.cluster import Cluster
from purveyor.streams.kafka.consumer import Record
from purveyor.streams.kafka.topic_reader import reading
from purveyor.streams.retry import retry_forever

M = TypeVar("M", bound=Message)

_REVISIT = 30  # seconds between looks for new partitions


Stamp = tuple[int, int, int]
"""A record's partition, offset and timestamp."""


def supersedes(new: Stamp, old: Stamp) -> bool:
    """Which record of a key stands: whether `new`, which was come upon later, takes the place of `old`.

    Offsets decide within a partition. Producers that partition differently leave only their clocks, and so does a
    topic that was deleted and made anew, whose offsets start again.
    """
    return new[1] > old[1] or new[2] > old[2] if new[0] == old[0] else (new[2], new[0]) > (old[2], old[0])


class CompactedTable(Generic[M]):
    """`archived` gives the store's entries, as rows of the archive. It may block, and raise OSError."""

    def __init__(
        self, settings: Settings, topic: Topic[M], archived: Callable[[], pl.DataFrame] = pl.DataFrame
    ) -> None:
        self._settings, self._topic, self._archived = settings, topic, archived
        self._stamps: dict[str, Stamp] = {}
        self._changed: list[dict[str, None]] = []  # for each reader, the keys that it has yet to see
        self.entries: dict[str, M | None] = {}  # by `Topic.key_of`; None where removed; other threads use only `get`
        self.watchers: list[Callable[[Received[M]], None]] = []  # told of every record that wins, as it comes
        self.ready = asyncio.Event()  # set once everything published before the start is in

    def changes(self) -> Callable[[], dict[str, M | None]]:
        """A function, safe on any one thread, that gives the entries changed since its last call; at first, all."""
        self._changed.append(changed := dict.fromkeys(self.entries.copy()))

        def take() -> dict[str, M | None]:
            keys = [changed.popitem()[0] for _ in range(len(changed))]
            return {key: self.entries[key] for key in reversed(keys)}

        return take

    async def follow(self) -> None:
        while True:
            await retry_forever(f"following {self._topic.name}", self._read)

    async def _read(self) -> None:
        async with reading(Cluster.of(self._settings), self._settings.topic(self._topic.name)) as reader:
            async for chunk in reader.catch_up():
                await self._apply(*chunk)
            if not self.ready.is_set():
                for stamp, received in await asyncio.to_thread(self._only_archived):
                    self._put(self._topic.key_of(received.key), stamp, received)
            self.ready.set()
            while not await reader.outgrown():
                until = monotonic() + _REVISIT
                while monotonic() < until:
                    for chunk in await reader.poll():
                        await self._apply(*chunk)

    async def _apply(self, partition: int, records: list[Record]) -> None:
        batch = Batch(self._topic, records, [partition] * len(records), self._settings.mappings.get(self._topic.name))
        batch = await batch.readable(self._settings)
        for received in await asyncio.to_thread(batch.messages):  # the `checks` job reports the invalid ones
            key = self._topic.key_of(received.key)
            if received.message and self._topic in DIRECTORIES:
                received = replace(received, message=carried_over(received.message, self.entries.get(key)))
            stamp = partition, received.record.offset, received.record.timestamp
            if key not in self._stamps or supersedes(stamp, self._stamps[key]):
                self._put(key, stamp, received)

    def _only_archived(self) -> list[tuple[Stamp, Received[M]]]:
        """Entries and deletions that Kafka has lost: to retention, to compaction, or with the whole topic."""
        if (rows := self._archived()).is_empty():
            return []
        topic, lost = self._topic, {}
        stamps = rows.select("partition", "offset", pl.col(RECEIVED_AT).dt.epoch("ms")).iter_rows()
        for at, (fields, stamp) in enumerate(zip(rows.select(topic.key).iter_rows(named=True), stamps, strict=True)):
            known = self._stamps.get(topic.key_of(fields))
            if known is None or (known != stamp and not supersedes(known, stamp)):
                lost[at] = stamp
        found = []
        for stamp, row in zip(lost.values(), rows[list(lost)].iter_rows(named=True), strict=True):
            record: Any = SimpleNamespace(offset=stamp[1], timestamp=stamp[2], key=None, value=None, headers=())
            given = {name: value for name, value in row.items() if value is not None}
            with suppress(ValidationError):
                message = None if row["deleted"] else topic.message.model_validate(given)
                key = {name: row[name] for name in topic.key if message or name in given}
                found.append((stamp, Received(0, record, message, key, row["dated"], row["history"])))
        return found

    def _put(self, key: str, stamp: Stamp, received: Received[M]) -> None:
        entry, self._stamps[key] = received.message, stamp
        if key not in self.entries or entry != self.entries[key]:
            self.entries[key] = entry
            for changed in self._changed:
                changed[key] = None
        for watcher in self.watchers:
            watcher(received)
