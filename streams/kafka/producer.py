"""An idempotent producer that sends whole batches and returns only when the brokers have them."""

import asyncio
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from time import time
from typing import Any, Self
from zlib import crc32

import msgspec
from aiokafka import AIOKafkaProducer
from aiokafka.errors import MessageSizeTooLargeError, RecordListTooLargeError

from purveyor.schemas.outputs import Output
from purveyor.schemas.topics import Topic
from purveyor.streams.kafka.aiokafka_patches import PatchedProducer
from purveyor.streams.kafka.cluster import Cluster, close
from purveyor.streams.kafka.consumer import Headers, Record
from purveyor.streams.retry import retry_forever

Outgoing = tuple[bytes | None, bytes | None, Headers]  # key, value, headers

_BATCH_BYTES = 500_000  # half of what a broker takes by default
_TIMEOUT = 10  # seconds for one attempt
_PASSED_ON = re.compile(r"trace(parent|state)|.*(correlation|request)[-_.]?id", re.IGNORECASE)


class Oversize(Exception):
    """The broker will never take this message, so trying again is no use."""


def as_event(topic: Topic[Output], message: Mapping[str, Any], cause: Record | None = None) -> Outgoing:
    """An output, with CloudEvents headers and the trace and correlation id of the record that caused it."""
    headers: list[tuple[str, bytes | None]] = [
        ("ce_specversion", b"1.0"),
        ("ce_id", message["id"].encode()),
        ("ce_source", b"purveyor"),
        ("ce_type", b"purveyor." + topic.name.encode()),
        ("content-type", b"application/json"),
    ]
    if cause is not None:
        headers += [header for header in cause.headers if _PASSED_ON.fullmatch(header[0])]
    return topic.key_of(message).encode(), msgspec.json.encode(message), headers


class Publisher:
    """Use it with `async with`. It keeps trying for `patience` seconds, or for ever."""

    def __init__(self, cluster: Cluster, *, patience: float | None = None) -> None:
        self._cluster, self._patience = cluster, patience
        self._producer: AIOKafkaProducer | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        producer, self._producer = self._producer, None
        if producer is not None:
            await close(producer)

    async def send(
        self, topic: str, records: Sequence[Outgoing], *, timestamp: int | None = None, partition: int | None = None
    ) -> None:
        """Send to a topic, by its name in Kafka, keeping the order of each key. One call at a time."""
        if records:
            stamp = int(time() * 1000) if timestamp is None else timestamp
            attempt = partial(self._try, topic, records, stamp, partition)
            await retry_forever(f"publishing to {topic}", attempt, patience=self._patience)

    async def connect(self) -> AIOKafkaProducer:
        if self._producer is None:
            producer = PatchedProducer(**self._cluster.options, enable_idempotence=True, max_batch_size=_BATCH_BYTES)
            await self._cluster.start(producer)
            self._producer = producer
        return self._producer

    async def _try(self, topic: str, records: Sequence[Outgoing], timestamp: int, only: int | None) -> None:
        try:
            async with asyncio.timeout(_TIMEOUT + len(records) / 1000):
                await self._deliver(await self.connect(), topic, records, timestamp, only)
        except Exception as error:
            # After a failed batch, aiokafka's sequence numbers have a gap and the producer never recovers.
            await self.__aexit__()
            if isinstance(error, MessageSizeTooLargeError | RecordListTooLargeError):
                raise Oversize(f"a message is larger than the topic {topic} allows") from None
            raise

    @staticmethod
    async def _deliver(
        producer: AIOKafkaProducer, topic: str, records: Sequence[Outgoing], timestamp: int, only: int | None
    ) -> None:
        count = len(await producer.partitions_for(topic))
        batches: dict[int, list[Any]] = defaultdict(lambda: [producer.create_batch()])
        for key, value, headers in records:
            # CRC-32 is how librdkafka spreads keys, and is fifty times as quick as aiokafka's murmur2.
            own = batches[crc32(key or value or b"") % count if only is None else only]
            while own[-1].append(key=key, value=value, timestamp=timestamp, headers=headers) is None:
                own.append(producer.create_batch())
        receipts = []
        for turn in range(max(map(len, batches.values()))):
            for partition, own in batches.items():
                if turn < len(own):
                    receipts.append(await producer.send_batch(own[turn], topic, partition=partition))
        await asyncio.gather(*receipts)
