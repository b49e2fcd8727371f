"""Reading a topic outside any consumer group."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from time import monotonic

from aiokafka import TopicPartition
from aiokafka.errors import UnknownTopicOrPartitionError

from purveyor.streams.kafka.cluster import Cluster, close
from purveyor.streams.kafka.consumer import Consumer, Record

PartitionOffsets = Mapping[int, int]  # by partition
_STUCK = 15  # seconds without progress towards an offset that is known to exist


class TopicReader:
    """One topic's records, as (partition, records). `first` and `end` are its bounds when it was opened."""

    def __init__(self, consumer: Consumer, first: Mapping[TopicPartition, int], end: Mapping[TopicPartition, int]):
        self._consumer = consumer
        self._partitions = {partition.partition: partition for partition in first}
        self.first = {partition.partition: offset for partition, offset in first.items()}
        self.end = {partition.partition: offset for partition, offset in end.items()}
        self.seek({})

    def seek(self, start: PartitionOffsets) -> None:
        """Go to these offsets, and to the beginning of the other partitions."""
        for number, partition in self._partitions.items():
            self._consumer.seek(partition, max(self.first[number], start.get(number, 0)))

    async def poll(self, timeout: float = 1) -> list[tuple[int, list[Record]]]:
        fetched = await self._consumer.getmany(timeout_ms=timeout * 1000)
        return [(partition.partition, records) for partition, records in fetched.items()]

    async def follow(self) -> AsyncIterator[tuple[int, list[Record]]]:
        while True:
            for chunk in await self.poll():
                yield chunk

    async def catch_up(self) -> AsyncIterator[tuple[int, list[Record]]]:
        """Everything up to `end`, and perhaps some more. `follow` goes on from there."""
        progressed = monotonic()
        while await self._unfinished(self.end):
            for chunk in await self.poll(0.05):  # short, because a last transaction marker wakes nobody
                yield chunk
                progressed = monotonic()
            if monotonic() - progressed > _STUCK:
                raise TimeoutError("Kafka stopped delivering records")

    async def between(self, start: PartitionOffsets, stop: PartitionOffsets) -> AsyncIterator[tuple[int, list[Record]]]:
        """The records before `stop`, in the partitions that it names."""
        self.seek(start)
        self._consumer.resume(*self._partitions.values())
        self.end = {number: min(end, stop.get(number, 0)) for number, end in self.end.items()}
        async for number, records in self.catch_up():
            if records[-1].offset >= self.end[number]:
                self._consumer.pause(self._partitions[number])
                records = [record for record in records if record.offset < self.end[number]]
            if records:
                yield number, records

    async def outgrown(self) -> bool:
        """Whether the topic has gained partitions, which only a new reader would see."""
        return len(await self._consumer.partitions(self._partitions[0].topic)) > len(self._partitions)

    async def _unfinished(self, stop: PartitionOffsets) -> bool:
        for number, partition in self._partitions.items():
            if await self._consumer.position(partition) < stop[number]:
                return True
        return False


@asynccontextmanager
async def reading(cluster: Cluster, topic: str, *, from_start: bool = True) -> AsyncIterator[TopicReader]:
    """Open a topic, by its name in Kafka, at its beginning or at its end."""
    consumer = Consumer(cluster)
    await cluster.start(consumer)
    try:
        partitions = await consumer.partitions(topic)
        if not partitions:
            raise UnknownTopicOrPartitionError(topic)
        # The bounds come first: once partitions are assigned, a request would queue behind an idle fetch.
        first, end = await consumer.beginning_offsets(partitions), await consumer.end_offsets(partitions)
        consumer.assign(partitions)
        yield TopicReader(consumer, first if from_start else end, end)
    finally:
        await close(consumer)
