"""A Kafka consumer that hands over whole record batches, and the offsets that a group has committed."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol

from aiokafka import TopicPartition
from aiokafka.structs import OffsetAndMetadata

from purveyor.streams.kafka.aiokafka_patches import PatchedAdmin, PatchedConsumer, TopicInfo
from purveyor.streams.kafka.cluster import Cluster

Headers = Sequence[tuple[str, bytes | None]]

CHUNK = 1000  # records of one partition at a time
_MADE_IN = "topic:"  # begins the note on each commit, which names the topic by its id


class Record(Protocol):
    """A record as aiokafka's compiled parser makes it."""

    offset: int
    timestamp: int  # milliseconds
    key: bytes | None
    value: bytes | None
    headers: Headers


class Consumer(PatchedConsumer):
    """Reads committed records only, and commits nothing by itself. `getmany()` gives lists of `Record`."""

    def __init__(self, cluster: Cluster, *, chunk: int = CHUNK, **options: Any) -> None:
        fixed = {"isolation_level": "read_committed", "enable_auto_commit": False, "auto_offset_reset": "earliest"}
        super().__init__(chunk, **cluster.options | fixed | {"fetch_max_bytes": 8 << 20} | options)


def as_commit(offset: int, topic: TopicInfo) -> OffsetAndMetadata:
    return OffsetAndMetadata(offset, topic.id and _MADE_IN + topic.id)


def is_of_earlier_topic(commit: OffsetAndMetadata, topic: TopicInfo) -> bool:
    """A consumer that outlives its topic commits the old offsets under the name that a new topic has taken."""
    return bool(topic.id and (commit.metadata or "").startswith(_MADE_IN) and commit.metadata != _MADE_IN + topic.id)


def valid_offsets(
    commits: Mapping[TopicPartition, OffsetAndMetadata], topics: Mapping[str, TopicInfo]
) -> dict[TopicPartition, int]:
    return {
        where: commit.offset
        for where, commit in commits.items()
        if where.topic in topics and commit.offset >= 0 and not is_of_earlier_topic(commit, topics[where.topic])
    }


async def committed_offsets(admin: PatchedAdmin, group: str, names: Iterable[str]) -> dict[TopicPartition, int]:
    """For every partition of those of the topics that exist; 0 where the group has committed nothing."""
    topics = await admin.describe(names)
    start = {TopicPartition(name, number): 0 for name, topic in topics.items() for number in range(topic.partitions)}
    return start | valid_offsets(await admin.group_offsets(group), topics)
