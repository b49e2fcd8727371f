"""How far each consumer group is behind, asked of the brokers, so that it is known with no worker running."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from itertools import chain
from time import monotonic
from typing import Any

from aiokafka import TopicPartition

from purveyor.schemas.settings import Settings
from purveyor.streams.kafka.cluster import Cluster, close
from purveyor.streams.kafka.consumer import Consumer, valid_offsets
from purveyor.streams.kafka.transport import group_of

_PATIENCE = 10  # seconds

GroupOffsets = Mapping[TopicPartition, int]
Jobs = Mapping[str, Sequence[str]]  # the topics of each job, by their names in the catalogue


@dataclass(frozen=True)
class Lag:
    messages: int = 0
    stuck: float = 0  # seconds for which a partition with messages waiting has not moved


@dataclass
class _Place:
    """A group's offset in a partition, for as long as it stays the same."""

    offset: int
    empty_until: int  # no message lies between the offset and this
    waiting_since: float | None = None


class LagMeter:
    """It stays connected until `close`."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._cluster = settings, Cluster.of(settings)
        self._held = AsyncExitStack()
        self._clients: tuple[Any, Consumer] | None = None
        self._places: dict[str, dict[TopicPartition, _Place]] = {}

    async def close(self) -> None:
        self._clients = None
        await self._held.aclose()

    async def measure(self, jobs: Jobs) -> dict[str, dict[str, Lag]]:
        """By job and topic."""
        try:
            return await self._measure(jobs, *(self._clients or await self._connect()))
        except BaseException:
            self._places.clear()  # an outage is no stall
            await self.close()
            raise

    async def _connect(self) -> tuple[Any, Consumer]:
        admin, consumer = await self._held.enter_async_context(self._cluster.admin()), Consumer(self._cluster)
        await self._cluster.start(consumer)
        self._held.push_async_callback(close, consumer)
        self._clients = admin, consumer
        return self._clients

    async def _measure(self, jobs: Jobs, admin: Any, consumer: Consumer) -> dict[str, dict[str, Lag]]:
        known = await admin.describe({self._settings.topic(name) for own in jobs.values() for name in own})
        if not known:
            return {job: dict.fromkeys(topics, Lag()) for job, topics in jobs.items()}
        partitions = [TopicPartition(name, number) for name in known for number in range(known[name].partitions)]
        first, end = await consumer.beginning_offsets(partitions), await consumer.end_offsets(partitions)

        async def of_job(job: str) -> dict[str, Lag]:
            own = {name: [at for at in partitions if at.topic == self._settings.topic(name)] for name in jobs[job]}
            committed = valid_offsets(await admin.group_offsets(group_of(self._settings, job)), known)
            offsets = {at: max(first[at], committed.get(at, 0)) for at in chain(*own.values())}
            lags = await self._behind(job, offsets, end)
            return {
                name: Lag(sum(lags[at].messages for at in ats), max((lags[at].stuck for at in ats), default=0))
                for name, ats in own.items()
            }

        return dict(zip(jobs, await asyncio.gather(*map(of_job, jobs)), strict=True))

    async def _behind(self, job: str, offsets: GroupOffsets, end: GroupOffsets) -> dict[TopicPartition, Lag]:
        """Offsets that hold only transaction markers or aborted messages are never committed, and are no lag."""
        known, now = self._places.get(job, {}), monotonic()
        places = {at: _Place(offset, offset) for at, offset in offsets.items()}
        moved = {at for at, place in known.items() if place.offset != offsets.get(at)}
        places |= {at: place for at, place in known.items() if at not in moved}
        doubtful = {
            at: place.empty_until
            for at, place in places.items()
            if at not in moved and place.waiting_since is None and place.empty_until < end[at]
        }
        waiting = await self._with_messages(doubtful, end) if doubtful else set()
        for at in doubtful:
            if at in waiting:
                places[at].waiting_since = now
            else:
                places[at].empty_until = end[at]
        self._places[job] = places
        return {at: Lag(max(0, end[at] - of.empty_until), now - (of.waiting_since or now)) for at, of in places.items()}

    async def _with_messages(self, start: GroupOffsets, end: GroupOffsets) -> set[TopicPartition]:
        consumer = Consumer(self._cluster, chunk=1, fetch_max_wait_ms=20)
        found: set[TopicPartition] = set()
        await self._cluster.start(consumer)
        try:
            consumer.assign(list(start))
            for at, offset in start.items():
                consumer.seek(at, offset)
            async with asyncio.timeout(_PATIENCE):
                while [at for at in start.keys() - found if await consumer.position(at) < end[at]]:
                    found |= set(await consumer.getmany(timeout_ms=20))
                    consumer.pause(*found)
            return found
        finally:
            await close(consumer)
