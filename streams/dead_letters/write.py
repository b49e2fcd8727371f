"""Inputs that could not be answered, kept whole on `dead-letters`."""

from base64 import b64encode
from collections.abc import Mapping
from typing import Any, Literal

from purveyor.schemas import topics
from purveyor.schemas.outputs import DeadLetter
from purveyor.schemas.settings import Settings
from purveyor.streams import metrics
from purveyor.streams.kafka.batch import Batch, time_of
from purveyor.streams.kafka.producer import Oversize, Publisher, as_event
from purveyor.streams.kafka.record_batches import UnreadBatch

NOT_COPIED = " (too large to copy here; it is still at its offset)"
_REASON_LENGTH = 2000


async def write_dead_letters(
    publisher: Publisher,
    settings: Settings,
    batch: Batch,
    reasons: Mapping[int, str],
    stage: Literal["decode", "model"],
) -> None:
    """Publish a letter for each position in `reasons`."""
    source, destination = settings.topic(batch.topic.name), settings.topic(topics.DEAD_LETTERS.name)
    letters = []
    for position, reason in sorted(reasons.items()):
        record: Any = batch.records[position]
        partition = batch.partitions[position]
        if isinstance(record, UnreadBatch):
            reason = record.reason
        letter = DeadLetter(
            id=topics.message_id(source, partition, record.offset, record.timestamp),
            topic=source,
            partition=partition,
            offset=record.offset,
            at=time_of(record),
            stage=stage,
            reason=reason[:_REASON_LENGTH].encode(errors="replace").decode(),
            key=_base64(record.key),
            value=_base64(record.value),
            headers=[(name, _base64(value)) for name, value in record.headers],
        )
        letters.append((letter.model_dump(), record))
    try:
        await publisher.send(destination, [as_event(topics.DEAD_LETTERS, *letter) for letter in letters])
    except Oversize:
        for fields, record in letters:
            try:
                await publisher.send(destination, [as_event(topics.DEAD_LETTERS, fields, record)])
            except Oversize:
                brief: dict[str, object] = dict(
                    fields, key=None, value=None, headers=[], reason=fields["reason"] + NOT_COPIED
                )
                await publisher.send(destination, [as_event(topics.DEAD_LETTERS, brief)])
    metrics.DEAD_LETTERS.labels(batch.topic.name, stage).inc(len(letters))


def _base64(content: bytes | None) -> str | None:
    return None if content is None else b64encode(content).decode()
