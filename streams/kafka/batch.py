"""Records of one input topic that are handled together."""

import asyncio
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, Generic, Self, TypeVar

import numpy as np
import polars as pl
from pydantic import BaseModel

from purveyor.schemas import tables, topics
from purveyor.schemas.decoding import DIRECTORIES, Deleted, Mappings, Rejected, carried_over, decode, decode_key
from purveyor.schemas.inputs import Message
from purveyor.schemas.mapping import UNMAPPED_HEADER, Mapping
from purveyor.schemas.settings import Settings
from purveyor.schemas.topics import HISTORY_HEADER, Topic
from purveyor.streams.kafka.consumer import Record
from purveyor.streams.kafka.snapshot_batch import EARLIEST_MS, LATEST_MS, Snapshots

M = TypeVar("M", bound=BaseModel)

_BRACE = ord("{")

Values = list[bytes | None]
Positions = dict[tuple[str, int], int]
"""The next offset to handle, by topic (its catalogue name) and partition."""


def time_of(record: Record) -> datetime:
    return datetime.fromtimestamp(min(max(record.timestamp or 0, EARLIEST_MS), LATEST_MS) / 1000, UTC)


def is_history(record: Record) -> bool:
    return any(name == HISTORY_HEADER for name, _ in record.headers)


@dataclass(frozen=True, slots=True)
class Received(Generic[M]):
    """A valid record. A deletion has no message, only the fields of its key."""

    position: int  # in its batch
    record: Record
    message: M | None  # with a missing time filled in from the record
    key: dict[str, str]
    dated: bool  # whether the message had a time of its own
    history: bool  # to be learned from, and not answered


@dataclass(frozen=True)
class Batch:
    topic: Topic[Message]
    records: list[Record]
    partitions: list[int]  # of each record
    mapping: Mapping | None = None
    done: Positions = field(default_factory=dict)  # how far this agent has come, shared by an assignment's batches
    rejected: dict[int, str] = field(default_factory=dict)  # reasons by position, for the dead letters
    unframed: tuple[Values, Values] | None = None  # the keys and values as JSON, where some were Avro or Protobuf

    def __len__(self) -> int:
        return len(self.records)

    def part(self, start: int, stop: int) -> Self:
        records, partitions = self.records[start:stop], self.partitions[start:stop]
        unframed = self.unframed and (self.unframed[0][start:stop], self.unframed[1][start:stop])
        return replace(self, records=records, partitions=partitions, rejected={}, unframed=unframed)

    async def readable(self, settings: Settings) -> Self:
        """With its Avro and Protobuf as JSON. Raises OSError while the Schema Registry is away."""
        if not settings.schema_registry.url or self.topic not in topics.INPUTS:
            return self
        from purveyor.streams.kafka.schema_registry import registry_of

        if all(record.value and record.value[0] == _BRACE for record in self.records):
            return self
        registry = registry_of(settings.schema_registry)
        return replace(self, unframed=await asyncio.to_thread(registry.unframed, self.topic, self.records))

    def values(self) -> Values:
        return self.unframed[1] if self.unframed else [record.value for record in self.records]

    def deleted_key(self, position: int) -> dict[str, str] | Rejected:
        """Debezium follows a delete with a tombstone, whose key alone may not say which entry is meant."""
        record = self.records[position]
        key, value = (own[position] for own in self.unframed) if self.unframed else (record.key, record.value)
        if value is None and position and (before := self.records[position - 1]).key == record.key:
            earlier = self.unframed[1][position - 1] if self.unframed else before.value
            if earlier and isinstance(decode(self.topic, [earlier])[0], Deleted):
                value = earlier
        return decode_key(self.topic, key, self.mapping, value)

    @cached_property
    def ends(self) -> Positions:
        last = dict(zip(self.partitions, self.records, strict=True))
        return {(self.topic.name, partition): record.offset + 1 for partition, record in last.items()}

    def messages(self) -> list[Received[Any]]:
        """Decode to pydantic objects, noting the invalid records in `rejected`."""
        topic = self.topic
        received: list[Received[Any]] = []
        decoded = decode(topic, self.values(), self._mappings())
        for position, (record, message) in enumerate(zip(self.records, decoded, strict=True)):
            if isinstance(message, Deleted):
                key = self.deleted_key(position)
                if isinstance(key, Rejected):
                    self.rejected[position] = key.reason
                else:
                    received.append(Received(position, record, None, key, False, is_history(record)))
            elif isinstance(message, Rejected):
                self.rejected[position] = message.reason
            elif isinstance(message, BaseModel):
                dated = topic.time is not None and getattr(message, topic.time) is not None
                if topic.time and not dated:
                    setattr(message, topic.time, time_of(record))
                history = is_history(record) or topic.carries_outcome(message)
                key = {name: getattr(message, name) for name in topic.key}
                received.append(Received(position, record, message, key, dated, history))
        return received

    def snapshots(self) -> Snapshots:
        """Decode inventory snapshots to arrays, noting the invalid records in `rejected`."""
        snapshots = Snapshots(
            self.values(),
            [record.timestamp for record in self.records],
            [record.offset for record in self.records],
            [record.headers for record in self.records],
            self._mappings(),
            self.deleted_key,
        )
        self.rejected.update(snapshots.columns.rejected)
        return snapshots

    def table(self) -> pl.DataFrame:
        """The valid records as the topic's table, with times filled in, and where each came from.

        The added columns are partition, offset, received_at, dated, history and deleted (see Received).
        """
        if self.topic is topics.SNAPSHOTS:
            flat = self.snapshots()
            rows, positions, offsets = flat.table(), flat.columns.positions, flat.offsets
            sent = flat.sent.astype(np.int64) * 1000
            flags: Any = np.c_[~np.isnan(flat.columns.seconds), flat.history, np.zeros(len(sent), bool)]
        else:
            received = self.messages()
            if self.topic in DIRECTORIES:
                received = [replace(one, message=one.message and carried_over(one.message, None)) for one in received]
            positions = np.array([one.position for one in received], np.intp)
            offsets = np.array([one.record.offset for one in received], np.int64)
            contents = [one.key if one.message is None else one.message.model_dump() for one in received]
            rows = pl.from_dicts(contents, schema=tables.schema(self.topic.message))
            sent = np.array([round(time_of(one.record).timestamp() * 1e6) for one in received], np.int64)
            flags = np.array([(one.dated, one.history, one.message is None) for one in received], bool).reshape(-1, 3)
        return rows.with_columns(
            pl.Series("partition", np.array(self.partitions, np.int32)[positions]),
            pl.Series("offset", offsets),
            pl.Series(tables.RECEIVED_AT, sent).cast(tables.TIME),
            *(pl.Series(name, flags[:, index]) for index, name in enumerate(("dated", "history", "deleted"))),
        )

    def _mappings(self) -> Mappings | None:
        if self.mapping is None:
            return None
        return [None if UNMAPPED_HEADER in dict(record.headers) else self.mapping for record in self.records]
