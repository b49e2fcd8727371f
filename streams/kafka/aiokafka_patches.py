"""All that reaches into aiokafka's internals, which is why its minor version is pinned.

Each patch is on a subclass or an instance of our own, so other users of aiokafka in the process see no change.
tests/streams/test_aiokafka_patches.py has a test for each.
"""

import asyncio
import struct
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from io import BytesIO
from types import FunctionType, MethodType
from typing import Any, NamedTuple

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition, errors
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.client import ConnectionGroup
from aiokafka.consumer import fetcher
from aiokafka.protocol import types
from aiokafka.protocol.api import RequestStruct, Response
from aiokafka.protocol.commit import OffsetFetchRequest
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.record.default_records import DefaultRecordBatch, _DefaultRecordBatchPy
from aiokafka.record.memory_records import MemoryRecords
from aiokafka.structs import OffsetAndMetadata

from purveyor.streams.kafka.record_batches import UnreadBatch, uncompressed

_BUSY_WAIT_MS = 15
_BYTES_AT_ONCE = 16 << 20  # once so much is unpacked, `getmany` leaves the rest for the next call


class PatchedConsumer(AIOKafkaConsumer):  # type: ignore[misc]
    """`getmany()` gives lists of the compiled parser's own records, skipping the work that aiokafka does for each.

    For each partition it stops at the first record batch that brings it to `chunk` records.
    """

    def __init__(self, chunk: int, **options: Any) -> None:
        self._allowance = _Allowance(chunk)
        super().__init__(**options)

    async def start(self) -> None:
        await super().start()
        # Copies of two of the fetcher's methods, in which the names of its helper classes mean ours.
        allowance = self._allowance
        ours = {
            "MemoryRecords": partial(_Fetch, allowance),
            "PartitionRecords": _PartitionRuns,
            "FetchResult": _FetchResult,
        }
        for method in fetcher.Fetcher._proc_fetch_request, fetcher.Fetcher.fetched_records:
            copy = FunctionType(method.__code__, vars(fetcher) | ours, None, method.__defaults__)
            setattr(self._fetcher, method.__name__, MethodType(copy, self._fetcher))
        plan, usual_wait = self._fetcher._get_actions_per_node, self._fetcher._fetch_max_wait_ms
        self._fetcher._get_actions_per_node = partial(self._plan_fetches, plan, usual_wait)
        if self._group_id is not None:
            self._coordinator._send_req = partial(self._ask_coordinator, self._coordinator._send_req)

    def _plan_fetches(self, plan: Callable[[Any], Any], usual_wait: int, assignment: Any) -> Any:
        """A broker gets one fetch at a time, and it leaves out partitions whose records are not yet handed over.

        If the rest are idle, the fetch would wait its full time for them, and hold up the next one for the backlog.
        """
        self._fetcher._fetch_max_wait_ms = min(usual_wait, _BUSY_WAIT_MS) if self._fetcher._records else usual_wait
        return plan(assignment)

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
        self._allowance.bytes = _BYTES_AT_ONCE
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
            task = asyncio.current_task()
            if not isinstance(error, asyncio.CancelledError) or (task and task.cancelling()):
                raise

    async def group_offsets(self, partitions: Sequence[TopicPartition]) -> dict[TopicPartition, OffsetAndMetadata]:
        """What the group has committed, in one request."""
        return dict(await self._coordinator.fetch_committed_offsets(partitions))

    async def describe(self, names: Iterable[str]) -> "dict[str, TopicInfo]":
        # On the usual connection, the request would queue behind an idle fetch.
        return await _describe(self._client, names, ConnectionGroup.COORDINATION if self.assignment() else None)

    async def partitions(self, topic: str) -> list[TopicPartition]:
        """Empty if the topic does not exist."""
        found = (await self.describe([topic])).get(topic)
        return [TopicPartition(topic, number) for number in range(found.partitions if found else 0)]

    def lag(self, partition: TopicPartition) -> int:
        """Offsets not yet handed over. Transaction markers and open transactions do not count."""
        state = self._subscription.subscription.assignment.state_value(partition)
        return max(0, state.lso - state.position) if state and state.lso is not None and state.has_valid_position else 0


class PatchedProducer(AIOKafkaProducer):  # type: ignore[misc]
    async def stop(self) -> None:
        """Drop what a failed attempt left unsent. aiokafka would keep trying, and deliver it after newer messages."""
        self._closed = True
        if (sending := self._sender.sender_task) is not None:
            sending.cancel()
            await asyncio.wait([sending], timeout=0.1)
            sending.cancel()  # this one reaches a request that is under way
        await self.client.close()


class PatchedAdmin(AIOKafkaAdminClient):  # type: ignore[misc]
    async def describe(self, names: Iterable[str]) -> "dict[str, TopicInfo]":
        return await _describe(self._client, names)

    async def group_offsets(self, group: str) -> dict[TopicPartition, OffsetAndMetadata]:
        """aiokafka's own call reads a coordinator's refusal as "there are none"."""
        response = await self._send_request(OffsetFetchRequest(group, None), await self.find_coordinator(group))
        found = {TopicPartition(topic, row[0]): row[1:] for topic, rows in response.topics for row in rows}
        if code := max([getattr(response, "error_code", 0), *(code for *_, code in found.values())]):
            raise errors.for_code(code)(group)
        return {where: OffsetAndMetadata(offset, note) for where, (offset, note, _) in found.items()}


# Describing topics. aiokafka has no request that gives their ids, and its own would create those that are missing.


class TopicInfo(NamedTuple):
    id: str  # empty on brokers before Kafka 2.8
    partitions: int


async def _describe(client: Any, names: Iterable[str], group: Any = None) -> dict[str, TopicInfo]:
    """Those of the topics that exist."""
    request = _MetadataRequest(list(names))
    response = await client.send(client.get_random_node(), request, group=group or ConnectionGroup.DEFAULT)
    if refused := [name for code, name, *_ in response.topics if code == errors.TopicAuthorizationFailedError.errno]:
        raise errors.TopicAuthorizationFailedError(", ".join(sorted(refused)))
    if response.API_VERSION < _MetadataWithIds.API_VERSION:
        return {name: TopicInfo("", len(parts)) for code, name, *_, parts in response.topics if not code}
    return {name: TopicInfo(id, len(parts)) for code, name, id, _, parts, *_ in response.topics if not code}


class _Uuid:
    @staticmethod
    def encode(value: str) -> bytes:
        return bytes.fromhex(value).rjust(16, b"\0")

    @staticmethod
    def decode(data: BytesIO) -> str:
        return raw.hex() if any(raw := data.read(16)) else ""


def _rows(*fields: Any) -> Any:
    """A list in Kafka's flexible encoding, whose rows each end with tagged fields."""
    return types.CompactArray(*((str(at), field) for at, field in enumerate((*fields, types.TaggedFields))))


_TEXT, _NUMBERS = types.CompactString("utf-8"), types.CompactArray(types.Int32)


class _MetadataResponseWithIds(Response):  # type: ignore[misc]
    API_KEY, API_VERSION = 3, 10
    _PARTITIONS = _rows(types.Int16, types.Int32, types.Int32, types.Int32, _NUMBERS, _NUMBERS, _NUMBERS)
    SCHEMA = types.Schema(
        ("throttle_time_ms", types.Int32),
        ("brokers", _rows(types.Int32, _TEXT, types.Int32, _TEXT)),
        ("cluster_id", _TEXT),
        ("controller_id", types.Int32),
        ("topics", _rows(types.Int16, _TEXT, _Uuid, types.Boolean, _PARTITIONS, types.Int32)),
    )


class _MetadataWithIds(RequestStruct):  # type: ignore[misc]
    API_KEY, API_VERSION, FLEXIBLE_VERSION, RESPONSE_TYPE = 3, 10, True, _MetadataResponseWithIds
    SCHEMA = types.Schema(
        ("topics", _rows(_Uuid, _TEXT)),
        ("allow_auto_topic_creation", types.Boolean),
        ("include_cluster_authorized_operations", types.Boolean),
        ("include_topic_authorized_operations", types.Boolean),
        ("tags", types.TaggedFields),
    )


class _MetadataRequest(NamedTuple):
    names: list[str]

    def prepare(self, versions: dict[int, tuple[int, int]]) -> Any:
        oldest, newest = versions.get(MetadataRequest.API_KEY, (0, 0))
        if oldest <= _MetadataWithIds.API_VERSION <= newest:
            return _MetadataWithIds([("", name, {}) for name in self.names], False, False, False, {})
        return MetadataRequest(self.names, allow_auto_topic_creation=False).prepare(versions)


# Fetching whole record batches.


class _Allowance:
    """What one `getmany` may still unpack: records for each partition, and bytes in all."""

    def __init__(self, records: int) -> None:
        self.records, self.bytes = records, _BYTES_AT_ONCE


class _Run(NamedTuple):
    """A batch's records, posing as its last one, so that aiokafka's own checks and transaction filter still apply."""

    offset: int
    records: list[Any]


class _Fetch:
    """A partition's fetched bytes. It poses as aiokafka's parser of them, and as each batch that that gives."""

    def __init__(self, allowance: _Allowance, content: bytes) -> None:
        self.allowance, self._content, self._parser = allowance, content, MemoryRecords(content)
        self.has_next, self.size_in_bytes = self._parser.has_next, self._parser.size_in_bytes
        self._start = self._end = 0  # of the batch in hand
        self.first_offset = 0

    def next_batch(self) -> "_Fetch":
        self._batch, self._start = self._parser.next_batch(), self._end
        self._end += 12 + struct.unpack_from(">i", self._content, self._start + 8)[0]
        return self

    def __getattr__(self, name: str) -> Any:
        return getattr(self._batch, name)

    def __next__(self) -> Any:
        return next(self._batch)

    def __iter__(self) -> Iterator[_Run]:
        records = self._records() if isinstance(self._batch, DefaultRecordBatch) else list(self._batch)
        if records and records[0].offset < self.first_offset:  # a fetch begins with the whole batch of its offset
            records = [record for record in records if record.offset >= self.first_offset]
        if records:
            yield _Run(records[-1].offset, records)

    def _records(self) -> list[Any]:
        content = uncompressed(self._content[self._start : self._end])
        if isinstance(content, UnreadBatch):
            self.allowance.bytes = 0
            return [content]
        self.allowance.bytes -= len(content)
        try:
            return list(DefaultRecordBatch(content))
        except UnicodeDecodeError:  # brokers take a header name that is not UTF-8, and it must not stop every worker
            batch = _DefaultRecordBatchPy(content)
            batch._buffer = _Lenient(batch._buffer)
            return list(batch)


class _Lenient(bytearray):
    def __getitem__(self, where: Any) -> Any:
        found = super().__getitem__(where)
        return _Lenient(found) if isinstance(where, slice) else found

    def decode(self, encoding: str = "utf-8", errors: str = "replace") -> str:
        return super().decode(encoding, errors)


class _PartitionRuns(fetcher.PartitionRecords):  # type: ignore[misc]
    def _unpack_records(self) -> Any:
        self._records.first_offset = self.next_fetch_offset
        return super()._unpack_records()

    def _consumer_record(self, partition: TopicPartition, run: _Run) -> list[Any]:
        return run.records


class _FetchResult(fetcher.FetchResult):  # type: ignore[misc]
    _partition_records: Any

    def getall(self, max_records: int | None = None) -> list[Any]:
        records: list[Any] = []
        if not (self.has_more() and self.check_assignment(self._topic_partition)):
            return records
        allowance = self._partition_records._records.allowance
        run: list[Any] | None = []
        while allowance.bytes > 0 and len(records) < allowance.records and run is not None:
            records += (run := next(self._partition_records, None)) or ()
        self._update_position()
        if run is None:
            self._partition_records = None
        return records
