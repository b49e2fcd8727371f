"""The latest entry for each key of a compacted topic, kept in every worker's memory."""

import asyncio
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from time import monotonic
from typing import Any, Generic, TypeVar

from purveyor.schemas.decoding import DIRECTORIES, carried_over
from purveyor.schemas.inputs import Message, Supplier
from purveyor.schemas.settings import Settings
from purveyor.schemas.topics import FORGOTTEN_HEADER, SUPPLIERS, Topic
from purveyor.streams.kafka.batch import Batch, Received
from purveyor.streams.kafka.cluster import Cluster
from purveyor.streams.kafka.consumer import Record
from purveyor.streams.kafka.topic_reader import reading
from purveyor.streams.retry import retry_forever

M = TypeVar("M", bound=Message)

_REVISIT = 30  # seconds between looks for new partitions


class CompactedTable(Generic[M]):
    def __init__(self, settings: Settings, topic: Topic[M]) -> None:
        self._settings, self._topic = settings, topic
        self._stamps: dict[str, tuple[int, int, int]] = {}
        self._queues: list[deque[str]] = []
        self.entries: dict[str, M | None] = {}  # by `Topic.key_of`; None where removed; other threads use only `get`
        self.watchers: list[Callable[[Received[M]], None]] = []  # told of every record that wins, as it comes
        self.ready = asyncio.Event()  # set once everything published before the start is in

    def changes(self) -> Callable[[], dict[str, M | None]]:
        """A function, safe on any one thread, that gives the entries changed since its last call; at first, all."""
        queue = deque(self.entries.copy())
        self._queues.append(queue)
        return lambda: {key: self.entries[key] for key in [queue.popleft() for _ in range(len(queue))]}

    async def follow(self) -> None:
        while True:
            await retry_forever(f"following {self._topic.name}", self._read)

    async def _read(self) -> None:
        async with reading(Cluster.of(self._settings), self._settings.topic(self._topic.name)) as reader:
            async for chunk in reader.catch_up():
                await self._apply(*chunk)
            self.ready.set()
            while not await reader.outgrown():
                until = monotonic() + _REVISIT
                while monotonic() < until:
                    for chunk in await reader.poll():
                        await self._apply(*chunk)

    async def _apply(self, partition: int, records: list[Record]) -> None:
        batch = Batch(self._topic, records, [partition] * len(records), self._settings.mappings.get(self._topic.name))
        batch = await batch.readable(self._settings)
        for received in await asyncio.to_thread(batch.messages):  # the `checks` job buries the invalid ones
            key = self._topic.key_of(received.key)
            if received.message and self._topic in DIRECTORIES:
                received = replace(received, message=carried_over(received.message, self.entries.get(key)))
            stamp = partition, received.record.offset, received.record.timestamp
            if self._is_newer(stamp, self._stamps.get(key)):
                self._stamps[key], self.entries[key] = (
                    stamp,
                    received.message or self._in_place_of(key, received.record),
                )
                for watcher in self.watchers:
                    watcher(received)
                for queue in self._queues:
                    queue.append(key)

    def _in_place_of(self, key: str, tombstone: Record) -> Any:
        """The serving model still knows a supplier that was forgotten, and must not list it."""
        forgotten = self._topic is SUPPLIERS and FORGOTTEN_HEADER in dict(tombstone.headers)
        return Supplier(supplier_id=key, blocked=True) if forgotten else None

    @staticmethod
    def _is_newer(new: tuple[int, int, int], old: tuple[int, int, int] | None) -> bool:
        """Offsets decide within a partition. Producers that partition differently leave only their clocks.

        So does a topic that was deleted and made anew, whose offsets start again.
        """
        if old is None:
            return True
        return new[1] > old[1] or new[2] > old[2] if new[0] == old[0] else (new[2], new[0]) > (old[2], old[0])
