"""The latest shortlists and recommendations."""

from contextlib import suppress
from typing import Any

from aiokafka.errors import UnknownTopicOrPartitionError
from pydantic import ValidationError

from purveyor.schemas import topics
from purveyor.schemas.outputs import Answer
from purveyor.schemas.settings import Settings
from purveyor.streams.kafka.batch import time_of
from purveyor.streams.kafka.cluster import Cluster
from purveyor.streams.kafka.consumer import Record
from purveyor.streams.kafka.topic_reader import reading


async def answers(settings: Settings, topic: topics.Topic[Answer], count: int) -> list[dict[str, Any]]:
    """Newest first, each with the time `at` which it was published."""
    found: dict[str, dict[str, Any]] = {}
    for record in reversed(await _last(settings, topic.name, count)):
        with suppress(ValidationError):
            answer = topic.message.model_validate_json(record.value or b"").model_dump(mode="json")
            found.setdefault(topic.key_of(answer), answer | {"at": time_of(record).isoformat()})
        if len(found) == count:
            break
    return list(found.values())


async def _last(settings: Settings, topic: str, count: int) -> list[Record]:
    """The last records of each partition, oldest first."""
    with suppress(UnknownTopicOrPartitionError):
        async with reading(Cluster.of(settings), settings.topic(topic)) as reader:
            start = {number: end - count for number, end in reader.end.items()}
            found = [record async for _, records in reader.between(start, reader.end) for record in records]
        return sorted(found, key=lambda record: record.timestamp)
    return []
