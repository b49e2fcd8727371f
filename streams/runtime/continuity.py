"""Noticing that Kafka or the store was lost, replaced or put back to an older copy, and setting the rest right.

Workers and trainers check this before they begin, and every few seconds after. Each start of a new generation makes
all of them start again, with state that is rebuilt from the archive.
"""

import asyncio
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime, timedelta
from secrets import token_hex
from typing import Any

import msgspec
import polars as pl
import structlog
from aiokafka import TopicPartition
from redis.asyncio import Redis

from purveyor.schemas.settings import Settings
from purveyor.schemas.tables import RECEIVED_AT
from purveyor.schemas.topics import ALERTS, Topic
from purveyor.streams.archive.archiver import ARCHIVED
from purveyor.streams.archive.catch_up import catch_up, copy_alerts
from purveyor.streams.archive.current import Current
from purveyor.streams.archive.files import Archive, Damaged, parse
from purveyor.streams.archive.origin import ENDS, GENERATION, MISSED, Gap, Generation, KafkaEnds, Missed, TopicEnds
from purveyor.streams.kafka.cluster import Cluster, close, ensure_topics
from purveyor.streams.kafka.consumer import Consumer, committed_offsets
from purveyor.streams.kafka.producer import Publisher
from purveyor.streams.kafka.topic_reader import reading
from purveyor.streams.kafka.transport import group_of
from purveyor.streams.retry import retry_forever
from purveyor.streams.state.lease import Lease
from purveyor.streams.state.redis import connect_redis, redis_key, unlink_all
from purveyor.streams.store import Store

CHECK_EVERY = 10  # seconds
_STORE_SLACK = timedelta(minutes=1)  # by which its record may be behind that of Redis
_ALERT_STATE = "alerts", "stock", "demand"  # keys that, if ahead of Kafka, would hold back alerts that nobody has had
_KEPT_GAPS = 200
_AT_ONCE = 5000  # alerts

log = structlog.get_logger()


class NewGeneration(Exception):
    """What this process has in memory rests on offsets that no longer mean the same."""


class Continuity:
    """`jobs` are the process's consumer groups, with their topics."""

    def __init__(self, settings: Settings, redis: Redis, jobs: Mapping[str, Iterable[Topic[Any]]]) -> None:
        self._settings, self._redis, self.jobs = settings, redis, jobs
        self._archive, self._cluster = Archive(settings), Cluster.of(settings)
        self._store, self._key = self._archive.store, redis_key(settings, "kafka-ends")
        self._generation: str | None = None

    async def check(self) -> str:
        """Gives the generation's name. Raises NewGeneration if that is not what it was."""
        name = await retry_forever("checking Kafka against the store", self._check)
        if self._generation not in (None, name):
            raise NewGeneration
        self._generation = name
        return name

    async def _check(self) -> str:
        if await self._look(repair=False):
            async with Lease(self._redis, self._settings, "continuity").held():
                await self._look(repair=True)
        return (await asyncio.to_thread(self._store.document, Generation, GENERATION)).name

    async def _look(self, *, repair: bool) -> bool:
        """Whether a repair is due."""
        # Redis and the store are read in the reverse of the order in which they are written, and Kafka last.
        cached = KafkaEnds.model_validate_json(await self._redis.get(self._key) or b"{}")
        stored = await asyncio.to_thread(self._store.document, KafkaEnds, ENDS)
        known = stored if stored.at else await asyncio.to_thread(self._ends_in_archive)
        now, first = await self._ask_kafka()
        lost = {
            name
            for earlier in (cached, known)
            for name, topic in earlier.topics.items()
            if name in now.topics and now.topics[name].has_lost(topic)
        }
        store_is_older = bool(cached.at and stored.at and stored.at + _STORE_SLACK < cached.at)
        if lost or store_is_older:
            if not repair:
                return True
            await self._begin_generation(lost, store_is_older)
        try:
            if not lost:
                await self._note_missed(first)
            if (stored.at is None and known.topics) or store_is_older:  # the archiver is past alerts that it lacks
                async with reading(self._cluster, self._settings.topic(ALERTS.name)) as reader:
                    await copy_alerts(self._settings, reader, {})
            if not now.topics == stored.topics == cached.topics or store_is_older:
                await asyncio.to_thread(self._store.write_document, ENDS, now)
                await self._redis.set(self._key, now.model_dump_json())
        except OSError as error:
            if lost or store_is_older:
                raise
            log.warning("the store cannot be written", error=error.strerror)  # which need not stop a worker
        return False

    async def _ask_kafka(self) -> tuple[KafkaEnds, dict[TopicPartition, int]]:
        """With each partition's first offset."""
        names = {self._settings.topic(topic.name): topic.name for topic in ARCHIVED}
        await self._cluster.start(consumer := Consumer(self._cluster))
        try:
            found = await consumer.describe(names)
            partitions = [TopicPartition(name, number) for name in found for number in range(found[name].partitions)]
            first, ends = await consumer.beginning_offsets(partitions), await consumer.end_offsets(partitions)
        finally:
            await close(consumer)
        topics = {
            names[name]: TopicEnds(id=topic.id, ends={at.partition: ends[at] for at in partitions if at.topic == name})
            for name, topic in found.items()
        }
        return KafkaEnds(at=datetime.now(UTC), topics=topics), first

    def _ends_in_archive(self) -> KafkaEnds:
        """For a store that has no record of them."""
        topics = {}
        for topic in ARCHIVED:
            for file in self._archive.files(topic)[-1:]:
                try:
                    rows = parse(file, self._store.read(file.path))
                except Damaged:
                    continue
                ends = rows.group_by("partition").agg(pl.col("offset").max() + 1)
                topics[topic.name] = TopicEnds(ends=dict(ends.iter_rows()))
        return KafkaEnds(topics=topics)

    async def _begin_generation(self, lost: set[str], store_is_older: bool) -> None:
        """Each step may be repeated, since the new ends are recorded only after the last."""
        log.warning("recovering", topics_that_lost_records=sorted(lost), store_is_older=store_is_older)
        if store_is_older:  # with a new consumer group, the archiver takes all that Kafka has
            for name in await asyncio.to_thread(self._store.names, "archive/group"):
                await asyncio.to_thread(self._store.remove, f"archive/group/{name}")
        if ALERTS.name in lost:
            await self._refill_alerts()
            await unlink_all(self._redis, self._settings, *_ALERT_STATE)
        await unlink_all(self._redis, self._settings, "ledger")
        before, now = await asyncio.to_thread(self._store.document, Generation, GENERATION), datetime.now(UTC)
        generation = Generation(name=token_hex(4), at=now, since=before.since | dict.fromkeys(lost, now))
        await asyncio.to_thread(self._store.write_document, GENERATION, generation)

    async def _refill_alerts(self) -> None:
        """Publish again each item's last alert, where the topic lacks a firing one or has an older one."""
        if (rows := await asyncio.to_thread(Current(self._settings).entries, ALERTS)).is_empty():
            return
        name, sent = self._settings.topic(ALERTS.name), dict[bytes | None, int]()
        async with reading(self._cluster, name) as reader:
            async for _, records in reader.catch_up():
                sent |= {record.key: record.timestamp for record in records}
        due = [
            (key, value, msgspec.msgpack.decode(headers, type=list[tuple[str, bytes | None]]))
            for key, value, headers, at in rows.select(
                "key", "value", "headers", pl.col(RECEIVED_AT).dt.epoch("ms")
            ).iter_rows()
            if (sent[key] < at if key in sent else b'"status":"firing"' in (value or b""))
        ]
        async with Publisher(self._cluster) as publisher:
            for start in range(0, len(due), _AT_ONCE):
                await publisher.send(name, due[start : start + _AT_ONCE])

    async def _note_missed(self, first: Mapping[TopicPartition, int]) -> None:
        """A consumer would skip what has expired without a word. One offset may be only a transaction's marker."""
        gaps, now = [], datetime.now(UTC)
        if not any(first.values()):
            return
        async with self._cluster.admin() as admin:
            for job, topics in self.jobs.items():
                names = {self._settings.topic(topic.name): topic.name for topic in topics}
                for at, start in (await committed_offsets(admin, group_of(self._settings, job), names)).items():
                    if 0 < start < (stop := first.get(at, 0)) - 1:
                        gaps.append(
                            Gap(at=now, job=job, topic=names[at.topic], partition=at.partition, start=start, stop=stop)
                        )
        if gaps:
            missed = await asyncio.to_thread(self._store.document, Missed, MISSED)
            by_start = {(gap.job, gap.topic, gap.partition, gap.start): gap for gap in (*missed.gaps, *gaps)}
            await asyncio.to_thread(self._store.write_document, MISSED, Missed(gaps=[*by_start.values()][-_KEPT_GAPS:]))
            log.error("messages expired before they were read", offsets=sum(gap.stop - gap.start for gap in gaps))


async def archive_now(settings: Settings, topics: Iterable[Topic[Any]]) -> None:
    """For a command: archive all that has been published, whether or not a trainer is running."""
    await asyncio.to_thread(Store(settings).check)
    await ensure_topics(settings)
    async with connect_redis(settings) as redis:
        await redis.ping()  # a person is waiting, and should be told if it is away
        await Continuity(settings, redis, {}).check()
    await catch_up(settings, topics)
