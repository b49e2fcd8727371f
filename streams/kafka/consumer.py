"""A Kafka consumer that hands over whole record batches. It and the producer use aiokafka's internals."""

import asyncio
import struct
import weakref
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, Protocol

from aiokafka import AIOKafkaConsumer, TopicPartition, errors
from aiokafka.consumer import fetcher
from aiokafka.consumer.fetcher import FetchResult
from aiokafka.protocol.commit import OffsetFetchRequest
from aiokafka.record.default_records import _DefaultRecordBatchPy
from aiokafka.record.memory_records import MemoryRecords

from purveyor.streams.kafka.cluster import Cluster

Headers = Sequence[tuple[str, bytes | None]]

CHUNK = 1000  # records of one partition at a time


class Record(Protocol):
    """A record as aiokafka's compiled parser makes it."""

    offset: int
    timestamp: int  # milliseconds
    key: bytes | None
    value: bytes | None
    headers: Headers


class Consumer(AIOKafkaConsumer):  # type: ignore[misc]
    """Reads committed records only, and commits nothing by itself.

    `getmany()` gives lists of `Record`. For each partition it stops at the first record batch that brings it to
    `chunk` records, so a well-compressed fetch is unpacked a piece at a time.
    """

    def __init__(self, cluster: Cluster, *, chunk: int = CHUNK, **options: Any) -> None:
        self._chunk = chunk
        fixed = {"isolation_level": "read_committed", "enable_auto_commit": False, "auto_offset_reset": "earliest"}
        super().__init__(**cluster.options | fixed | {"fetch_max_bytes": 8 << 20} | options)

    async def start(self) -> None:
        await super().start()
        self._fetcher._records = _Fetched(self._chunk)
        if self._group_id is not None:
            self._coordinator._send_req = partial(self._ask_coordinator, self._coordinator._send_req)

    async def _ask_coordinator(self, send: Callable[[Any], Awaitable[Any]], request: Any) -> Any:
        """aiokafka reads a refusal to give the group's offsets as "there are none", and starts from the beginning."""
        response = await send(request)
        if isinstance(request, OffsetFetchRequest) and (code := getattr(response, "error_code", 0)):
            if code != errors.GroupLoadInProgressError.errno:
                self._coordinator.coordinator_dead()
            raise errors.for_code(code)()
        return response

    async def getmany(self, *partitions: TopicPartition, **options: Any) -> Any:
        for task in self._fetcher.error_future, self._client._sync_task:
            if task is None or task.done():  # aiokafka would go on returning nothing, for ever
                raise errors.KafkaError("the consumer's background work has stopped")
        return await super().getmany(*partitions, **options)

    def watch_partitions(self) -> None:
        """Rejoin when a topic gains partitions. A leader that restarts under its old name would not look for them."""
        if self._coordinator._group_subscription is None:
            self._coordinator._group_subscription = self.subscription()
            self._coordinator._metadata_snapshot = self._coordinator._get_metadata_snapshot()

    async def stop(self) -> None:
        if self._coordinator is not None:
            # aiokafka keeps a named member in its group, and the others would wait out its session.
            self._coordinator._group_instance_id = None
        try:
            await super().stop()
        except BaseException as error:  # cut short, since the broker is away: leave no task that would reconnect later
            if self._group_id is not None:
                await self._coordinator._stop_heartbeat_task()
                await self._coordinator._stop_commit_offsets_refresh_task()
            with suppress(asyncio.CancelledError):
                await self._fetcher.close()
            await self._client.close()
            # aiokafka cancels its fetches, and lets that escape from one that had not yet begun.
            if not isinstance(error, asyncio.CancelledError) or (
                (task := asyncio.current_task()) and task.cancelling()
            ):
                raise

    async def committed_offsets(self, partitions: Sequence[TopicPartition]) -> dict[TopicPartition, int]:
        """The group's offsets, in one request; 0 where it has none."""
        found = await self._coordinator.fetch_committed_offsets(partitions)
        return {where: max(0, found[where].offset) if where in found else 0 for where in partitions}

    async def partitions(self, topic: str) -> list[TopicPartition]:
        cluster = await self._client.fetch_all_metadata()
        return [TopicPartition(topic, partition) for partition in sorted(cluster.partitions_for_topic(topic) or ())]

    def lag(self, partition: TopicPartition) -> int:
        """Offsets not yet handed over. Transaction markers and open transactions do not count."""
        state = self._subscription.subscription.assignment.state_value(partition)
        return max(0, state.lso - state.position) if state and state.lso is not None and state.has_valid_position else 0


class _Fetched(OrderedDict[TopicPartition, Any]):
    """The fetcher's buffer, which makes each result that enters it skip the work that aiokafka does per record."""

    def __init__(self, chunk: int) -> None:
        super().__init__()
        self._chunk = chunk

    def __setitem__(self, partition: TopicPartition, result: Any) -> None:
        if isinstance(result, FetchResult):
            parts = result._partition_records
            parts._records = _WholeBatches(parts._records, parts.next_fetch_offset)
            parts._consumer_record = _records_of
            # Weak, or the cycle would hold the fetch's bytes until the next garbage collection.
            result.getall = partial(_take, weakref.proxy(result), self._chunk)
        super().__setitem__(partition, result)


class _Run(NamedTuple):
    """A batch's records, posing as its last one, so that aiokafka's own checks and transaction filter still apply."""

    offset: int
    records: list[Record]


class _Fetch:
    """aiokafka's parser of a fetch, with the bytes at hand for a batch that it cannot read."""

    def __init__(self, content: bytes) -> None:
        self._content, parser = content, MemoryRecords(content)
        self.has_next, self.next_batch, self.size_in_bytes = parser.has_next, parser.next_batch, parser.size_in_bytes

    def leniently(self, base_offset: int) -> list[Record]:
        """Brokers take a header name that is not UTF-8. Refusing it would stop every worker at that offset."""
        start = end = offset = 0
        while not end or offset != base_offset:
            offset, size = struct.unpack_from(">qi", self._content, start := end)
            end = start + 12 + size
        batch = iter(_DefaultRecordBatchPy(self._content[start:end]))  # which unpacks it
        batch._buffer = _Lenient(batch._buffer)
        return list(batch)


class _Lenient(bytearray):
    def __getitem__(self, where: Any) -> Any:
        found = super().__getitem__(where)
        return _Lenient(found) if isinstance(where, slice) else found

    def decode(self, encoding: str = "utf-8", errors: str = "replace") -> str:
        return super().decode(encoding, errors)


fetcher.MemoryRecords = _Fetch


class _WholeBatches:
    def __init__(self, source: Any, start: int) -> None:
        self._source, self._start = source, start
        self.has_next = source.has_next

    def next_batch(self) -> "_WholeBatches":
        self._batch = self._source.next_batch()
        return self

    def __getattr__(self, name: str) -> Any:
        return getattr(self._batch, name)

    def __next__(self) -> Record:
        record: Record = next(self._batch)
        return record

    def __iter__(self) -> Iterator[_Run]:
        try:
            records = list(self._batch)
        except UnicodeDecodeError:
            records = self._source.leniently(self._batch.base_offset)
        if records and records[0].offset < self._start:  # a fetch begins with the whole batch that holds its offset
            records = [record for record in records if record.offset >= self._start]
        if records:
            yield _Run(records[-1].offset, records)


def _records_of(partition: TopicPartition, run: _Run) -> list[Record]:
    return run.records


def _take(result: Any, chunk: int, max_records: int | None) -> list[Record]:
    records: list[Record] = []
    if result.has_more() and result.check_assignment(result._topic_partition):
        for run in result._partition_records:
            records += run
            if len(records) >= chunk:
                result._update_position()
                return records
        result._update_position()
        result._partition_records = None
    return records
