"""How far each consumer group is behind, asked of the brokers, so that it is known with no worker running."""

from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack, aclosing
from dataclasses import dataclass
from time import monotonic
from typing import Any

from aiokafka import TopicPartition

from purveyor.schemas.settings import Settings
from purveyor.streams.consumer import Consumer
from purveyor.streams.feed import group_of
from purveyor.streams.kafka import Cluster, close
from purveyor.streams.reader import reading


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
    """`jobs` gives the topics of each group, by their names in the catalogue. It stays connected until `close`."""

    def __init__(self, settings: Settings, jobs: Mapping[str, Sequence[str]]) -> None:
        self._settings, self._jobs, self._cluster = settings, jobs, Cluster.of(settings)
        self._held = AsyncExitStack()
        self._clients: tuple[Any, Consumer] | None = None
        self._places: dict[tuple[str, TopicPartition], _Place] = {}

    async def close(self) -> None:
        self._clients = None
        await self._held.aclose()

    async def measure(self) -> dict[str, dict[str, Lag]]:
        """By job and topic."""
        try:
            return await self._measure(*(self._clients or await self._connect()))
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

    async def _measure(self, admin: Any, consumer: Consumer) -> dict[str, dict[str, Lag]]:
        names = {self._settings.topic(name) for own in self._jobs.values() for name in own}
        # Describing a missing topic could create it, with the broker's defaults.
        present = list(names & set(await admin.list_topics()))
        if not present:
            return {job: dict.fromkeys(topics, Lag()) for job, topics in self._jobs.items()}
        described = await admin.describe_topics(present)
        partitions = [
            TopicPartition(one["topic"], part["partition"]) for one in described for part in one["partitions"]
        ]
        committed = [await admin.list_consumer_group_offsets(group_of(self._settings, job)) for job in self._jobs]
        first, end = await consumer.beginning_offsets(partitions), await consumer.end_offsets(partitions)

        async def lag(job: str, topic: str, offsets: Mapping[TopicPartition, Any]) -> Lag:
            own = [
                await self._behind(job, at, max(first[at], offsets[at].offset if at in offsets else 0), end[at])
                for at in partitions
                if at.topic == self._settings.topic(topic)
            ]
            return Lag(sum(one.messages for one in own), max((one.stuck for one in own), default=0))

        return {
            job: {topic: await lag(job, topic, offsets) for topic in topics}
            for (job, topics), offsets in zip(self._jobs.items(), committed, strict=True)
        }

    async def _behind(self, job: str, where: TopicPartition, offset: int, end: int) -> Lag:
        place = self._places.get((job, where))
        if place is None or place.offset != offset:
            moving = place is not None
            place = self._places[job, where] = _Place(offset, offset)
            if moving:  # no need to look at what waits
                return Lag(max(0, end - offset))
        if place.waiting_since is None and end > place.empty_until:
            if await self._holds_messages(where, place.empty_until, end):
                place.waiting_since = monotonic()
            else:
                place.empty_until = end
        if place.waiting_since is None:
            return Lag()
        return Lag(max(0, end - place.empty_until), monotonic() - place.waiting_since)

    async def _holds_messages(self, where: TopicPartition, start: int, end: int) -> bool:
        """Offsets that hold only transaction markers or aborted messages are never committed, and are no lag."""
        async with reading(self._cluster, where.topic) as reader:
            chunks: Any = reader.between(reader.end | {where.partition: start}, {where.partition: end})
            async with aclosing(chunks):
                return await anext(chunks, None) is not None
