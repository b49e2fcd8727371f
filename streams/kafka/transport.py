"""A job's membership of its consumer group: batches in, offsets out."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from time import monotonic

from aiokafka import ConsumerRebalanceListener, TopicPartition
from aiokafka.errors import KafkaError, UnknownTopicOrPartitionError

from purveyor.schemas.inputs import Message
from purveyor.schemas.settings import Settings
from purveyor.schemas.topics import Topic
from purveyor.streams.kafka.aiokafka_patches import TopicInfo
from purveyor.streams.kafka.batch import Batch, Positions
from purveyor.streams.kafka.cluster import Cluster, close
from purveyor.streams.kafka.consumer import CHUNK, Consumer, Record, as_commit, committed_offsets, valid_offsets
from purveyor.streams.retry import lost_connections, retry_forever

_DESCRIBE_EVERY = 5  # seconds
_GRACE = 3  # seconds that a rebalance or a stop waits for batches in hand

Fetched = dict[TopicPartition, list[Record]]


def group_of(settings: Settings, job: str) -> str:
    return f"{settings.prefix}{job}"


@dataclass
class _Assignment:
    """Partitions held from one rebalance to the next. A batch that outlives its assignment commits nothing."""

    partitions: list[TopicPartition]
    done: Positions = field(default_factory=dict)
    committed: Positions | None = None  # until the group's offsets have been read
    topics: dict[str, TopicInfo] = field(default_factory=dict)
    described_at: float = field(default_factory=monotonic)


class Feed(ConsumerRebalanceListener):  # type: ignore[misc]
    """Each batch must be passed to `acknowledge`, in the order they came."""

    def __init__(
        self, settings: Settings, job: str, topics: Iterable[Topic[Message]], member: str, batch_size: int
    ) -> None:
        self._settings, self._job, self._member, self._batch_size = settings, job, member, batch_size
        self._topics = {settings.topic(topic.name): topic for topic in topics}
        self._consumer: Consumer | None = None
        self._assignment: _Assignment | None = None
        self._stopping = False
        self._in_hand = 0  # batches handed out and not yet acknowledged
        self._idle = asyncio.Event()
        self._idle.set()
        self.alive_at = monotonic()  # when a batch was last finished, or there was found to be none to do

    @property
    def joined(self) -> bool:
        return self._assignment is not None and self._assignment.committed is not None

    @property
    def done(self) -> Positions:
        return self._assignment.done if self._assignment else {}

    async def batches(self) -> AsyncIterator[Batch]:
        while not self._stopping:
            assignment, fetched = await retry_forever(f"reading for {self._job}", self._fetch)
            for batch in self._cut(fetched, assignment.done) if assignment else ():
                batch = await retry_forever("fetching schemas", partial(batch.readable, self._settings))
                if assignment is not self._assignment or self._stopping:
                    break  # the next owner starts from the committed offsets
                self._in_hand += 1
                self._idle.clear()
                yield batch

    def acknowledge(self, batch: Batch) -> None:
        batch.done.update(batch.ends)
        self.alive_at = monotonic()
        self._in_hand -= 1
        if not self._in_hand:
            self._idle.set()

    async def commit(self) -> None:
        await self._commit(self._assignment)

    async def group_offsets(self) -> Positions:
        """What the whole group has committed, in every partition of its topics.

        It is asked on a connection of its own. The group's consumer is repaired only when the next batch is fetched,
        so a batch in hand that waited for that consumer would wait for ever.
        """
        async with Cluster.of(self._settings).admin() as admin:
            return self._positions(await committed_offsets(admin, group_of(self._settings, self._job), self._topics))

    def lag(self) -> dict[str, int]:
        """Records waiting in this member's partitions, by topic."""
        waiting = {topic.name: 0 for topic in self._topics.values()}
        if self._consumer is not None and self._assignment is not None:
            for where in self._assignment.partitions:
                waiting[self._topics[where.topic].name] += self._consumer.lag(where)
        return waiting

    async def stop(self) -> None:
        self._stopping = True
        await self.on_partitions_revoked(())
        await self._disconnect()

    async def on_partitions_revoked(self, revoked: Iterable[TopicPartition]) -> None:
        assignment, self._assignment = self._assignment, None
        if assignment is not None:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._idle.wait(), _GRACE)
            await self._commit(assignment)

    async def on_partitions_assigned(self, assigned: Iterable[TopicPartition]) -> None:
        self._assignment = _Assignment(list(assigned))
        if self._consumer is not None:
            self._consumer.watch_partitions()

    async def _commit(self, assignment: _Assignment | None) -> None:
        """A failure only means repeats after a crash, and the next call tries again."""
        if self._consumer is None or assignment is None or assignment.committed in (None, assignment.done):
            return
        done, before = dict(assignment.done), assignment.committed or {}
        offsets = {}
        for (name, number), offset in done.items() - before.items():
            where = TopicPartition(self._settings.topic(name), number)
            offsets[where] = as_commit(offset, assignment.topics[where.topic])
        with suppress(KafkaError, OSError), lost_connections():
            await asyncio.wait_for(self._consumer.commit(offsets), _GRACE)
            assignment.committed = done

    async def _fetch(self) -> tuple[_Assignment | None, Fetched]:
        if self._stopping:
            return None, {}
        try:
            consumer = self._consumer or await self._connect()
            fetched: Fetched = await consumer.getmany(timeout_ms=500 if self.joined else 10)
            assignment = self._assignment
            if assignment is not None and assignment.committed is None:
                async with asyncio.timeout(self._settings.session_timeout):
                    for where in await self._begin(consumer, assignment):
                        fetched.pop(where, None)
            elif assignment is not None and monotonic() > assignment.described_at + _DESCRIBE_EVERY:
                assignment.described_at = monotonic()
                for name, topic in (await consumer.describe(self._topics)).items():
                    if topic.id != assignment.topics.get(name, topic).id:
                        raise KafkaError(f"the topic {name} was created anew")
        except Exception:
            await self._disconnect()
            raise
        if self._idle.is_set():
            self.alive_at = monotonic()
        return assignment, fetched

    async def _begin(self, consumer: Consumer, assignment: _Assignment) -> set[TopicPartition]:
        """Read the group's offsets. Gives the partitions that start again, because their topic was created anew."""
        assignment.topics = await consumer.describe(self._topics)
        if gone := {where.topic for where in assignment.partitions} - assignment.topics.keys():
            raise UnknownTopicOrPartitionError(min(gone))
        commits = await consumer.group_offsets(assignment.partitions)
        offsets = valid_offsets(commits, assignment.topics)
        if stale := commits.keys() - offsets.keys():
            await consumer.seek_to_beginning(*stale)
        assignment.committed = self._positions(dict.fromkeys(assignment.partitions, 0) | offsets)
        assignment.done.update(assignment.committed)
        return stale

    def _positions(self, offsets: dict[TopicPartition, int]) -> Positions:
        return {(self._topics[where.topic].name, where.partition): offset for where, offset in offsets.items()}

    async def _connect(self) -> Consumer:
        session_ms = int(self._settings.session_timeout * 1000)
        cluster = Cluster.of(self._settings)
        consumer = Consumer(
            cluster,
            chunk=max(CHUNK, self._batch_size // 8),
            group_id=group_of(self._settings, self._job),
            group_instance_id=self._member,  # so that a restarted worker need not wait for its old session to end
            session_timeout_ms=session_ms,
            request_timeout_ms=session_ms + 5000,
            heartbeat_interval_ms=1000,
        )
        await cluster.start(consumer)
        if self._stopping:  # meanwhile, and so nobody else would close it
            await close(consumer)
            raise KafkaError("the feed has stopped")
        consumer.subscribe(list(self._topics), listener=self)
        self._consumer = consumer
        return consumer

    async def _disconnect(self) -> None:
        consumer, self._consumer, self._assignment = self._consumer, None, None
        if consumer is not None:
            await close(consumer)

    def _cut(self, fetched: Fetched, done: Positions) -> Iterator[Batch]:
        for name, topic in self._topics.items():
            whole = Batch(topic, [], [], self._settings.mappings.get(topic.name), done)
            for where, records in fetched.items():
                if where.topic == name:
                    whole.records.extend(records)
                    whole.partitions.extend([where.partition] * len(records))
            for start in range(0, len(whole), self._batch_size):
                yield whole.part(start, start + self._batch_size)
