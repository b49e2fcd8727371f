"""Each of the patches to aiokafka, on a real Kafka. Commits over gaps are in test_runtime.py."""

import asyncio
import struct
import subprocess
import sys
from contextlib import closing

import aiokafka.consumer.fetcher
import aiokafka.record.memory_records
import confluent_kafka
import pytest
from aiokafka import AIOKafkaClient, AIOKafkaConsumer, AIOKafkaProducer, ConsumerRecord, errors
from aiokafka.protocol.commit import OffsetFetchRequest, OffsetFetchResponse_v3
from aiokafka.record.default_records import _DefaultRecordBatchBuilderPy
from confluent_kafka import TopicCollection
from confluent_kafka.admin import NewPartitions

from purveyor.schemas import limits
from purveyor.schemas.topics import ALERTS, SNAPSHOTS
from purveyor.streams.kafka import producer as publisher
from purveyor.streams.kafka.cluster import Cluster, close, ensure_topics
from purveyor.streams.kafka.consumer import Consumer
from purveyor.streams.kafka.record_batches import UnreadBatch, uncompressed
from purveyor.streams.kafka.topic_reader import reading
from purveyor.streams.kafka.transport import Feed, group_of
from tests.running import Subscriber, producer, send, wait_for


@pytest.fixture(autouse=True)
async def _topics(settings):
    await ensure_topics(settings, [SNAPSHOTS, ALERTS])


def run_out(settings, sku, **record):
    send(settings, SNAPSHOTS, [{"sku": sku, "national_inv": 0}], **record)


def feed_of(settings):
    return Feed(settings, "backorder", [SNAPSHOTS], "one", 100)


async def next_offsets(batches, feed):
    batch = await asyncio.wait_for(anext(batches), 60)
    feed.acknowledge(batch)
    await feed.commit()
    return [record.offset for record in batch.records]


async def test_a_coordinator_that_is_still_loading_does_not_send_a_group_back_to_the_start(settings, monkeypatch):
    run_out(settings, "a", partition=0)
    feed = feed_of(settings)
    assert await next_offsets(feed.batches(), feed) == [0]
    await feed.stop()
    ask, refusals = AIOKafkaClient.send, [errors.GroupLoadInProgressError, errors.NotCoordinatorForGroupError] * 2

    async def loading(client, node, request, **options):
        if isinstance(request, OffsetFetchRequest) and refusals:
            return OffsetFetchResponse_v3(0, [], refusals.pop().errno)
        return await ask(client, node, request, **options)

    monkeypatch.setattr(AIOKafkaClient, "send", loading)
    run_out(settings, "b", partition=0)
    feed = feed_of(settings)
    assert await next_offsets(feed.batches(), feed) == [1]
    assert not refusals
    await feed.stop()


@pytest.mark.parametrize("codec", [0, 1], ids=["plain", "gzip"])
async def test_a_header_name_that_is_not_utf8_stops_nothing(settings, codec):
    class Latin(str):
        def encode(self, _):
            return super().encode("latin-1")

    run_out(settings, "a", partition=0)
    async with AIOKafkaProducer(bootstrap_servers=settings.kafka) as producer:
        batch = producer.create_batch()
        batch._builder = _DefaultRecordBatchBuilderPy(2, codec, 0, -1, -1, 0, 100_000)
        for name in "plain", Latin("région"), "plain":
            batch.append(key=b"key", value=b"value" * 50, timestamp=None, headers=[(name, b"x")])
        await (await producer.send_batch(batch, settings.topic(SNAPSHOTS.name), partition=0))
    feed = feed_of(settings)
    batch = await asyncio.wait_for(anext(feed.batches()), 60)
    assert [list(record.headers) for record in batch.records[1:]] == [
        [(n, b"x")] for n in ("plain", "r\ufffdgion", "plain")
    ]
    assert len(batch.snapshots().sent) == 1 and set(batch.rejected) == {1, 2, 3}
    feed.acknowledge(batch)
    await feed.stop()


async def test_a_feed_whose_fetcher_has_died_connects_again(settings):
    run_out(settings, "a", partition=0)
    batches = (feed := feed_of(settings)).batches()
    assert await next_offsets(batches, feed) == [0]
    await feed._consumer._fetcher.close()
    run_out(settings, "b", partition=0)
    assert await next_offsets(batches, feed) == [1]
    await feed.stop()


async def test_a_leader_that_took_its_old_place_sees_new_partitions(settings, kafka_admin):
    run_out(settings, "a", partition=0)
    before, after = feed_of(settings), feed_of(settings)
    await next_offsets(before.batches(), before)
    await before._consumer._coordinator._stop_heartbeat_task()  # as if it were killed
    run_out(settings, "b", partition=0)
    await next_offsets(batches := after.batches(), after)  # the same name, so there is no rebalance
    topic = settings.topic(SNAPSHOTS.name)
    kafka_admin.create_partitions([NewPartitions(topic, settings.partitions + 1)])[topic].result()
    wait_for(lambda: len(kafka_admin.list_topics(topic).topics[topic].partitions) > settings.partitions)
    run_out(settings, "c", partition=settings.partitions)
    await after._consumer._client.force_metadata_update()  # which happens every 30 s
    assert await next_offsets(batches, after) == [0]
    await asyncio.gather(before.stop(), after.stop())


async def test_an_attempt_that_was_given_up_is_not_delivered_after_newer_messages(settings, monkeypatch):
    monkeypatch.setattr(publisher, "_TIMEOUT", 1)
    topic = settings.topic(ALERTS.name)
    async with publisher.Publisher(Cluster.of(settings)) as sender:
        await sender.send(topic, [(b"sku", b'{"id": "first"}', [])])
        client = (await sender.connect()).client

        async def away(*_, **__):
            raise errors.NodeNotReadyError

        with monkeypatch.context() as outage:
            outage.setattr(client, "send", away)
            outage.setattr(client, "force_metadata_update", lambda: None)
            await sender.send(topic, [(b"sku", b'{"id": "firing"}', [])])
        await sender.send(topic, [(b"sku", b'{"id": "resolved"}', [])])
        await asyncio.sleep(1)
    alerts = Subscriber(settings, ALERTS)
    alerts.until(3)
    alerts.poll(0.3)
    assert alerts.records[-1].value() == b'{"id": "resolved"}'


async def test_a_fetch_that_is_cancelled_at_a_stop_does_not_cancel_the_caller(settings):
    cluster = Cluster.of(settings)
    await cluster.start(consumer := Consumer(cluster, group_id=settings.prefix))
    consumer._fetcher._fetch_task.cancel()
    await asyncio.wait([consumer._fetcher._fetch_task])  # or it would clear the next away
    consumer._fetcher._pending_tasks.add(asyncio.create_task(asyncio.sleep(60)))
    await asyncio.wait([stopping := asyncio.create_task(close(consumer))])
    assert not stopping.cancelled()
    assert not any(connection.connected() for connection in consumer._client._conns.values())


async def test_a_named_member_that_stops_leaves_its_group(settings, kafka_admin):
    run_out(settings, "a", partition=0)
    await next_offsets((feed := feed_of(settings)).batches(), feed)
    assert feed.lag() == {SNAPSHOTS.name: 0}
    await feed.stop()
    group = group_of(settings, "backorder")
    assert kafka_admin.describe_consumer_groups([group])[group].result(30).members == []


async def test_other_users_of_aiokafka_see_no_change(settings):
    run_out(settings, "a", partition=0)
    await next_offsets((feed := feed_of(settings)).batches(), feed)
    await feed.stop()
    assert aiokafka.consumer.fetcher.MemoryRecords is aiokafka.record.memory_records.MemoryRecords
    topic = settings.topic(SNAPSHOTS.name)
    async with AIOKafkaConsumer(topic, bootstrap_servers=settings.kafka, auto_offset_reset="earliest") as theirs:
        assert isinstance(await theirs.getone(), ConsumerRecord)


async def test_topics_are_described_with_their_ids(settings, kafka_admin, monkeypatch):
    name = settings.topic(SNAPSHOTS.name)
    theirs = kafka_admin.describe_topics(TopicCollection([name]))[name].result(30).topic_id
    id = struct.pack(">qq", theirs.get_most_significant_bits(), theirs.get_least_significant_bits()).hex()
    async with Cluster.of(settings).admin() as admin:
        assert await admin.describe([name, settings.prefix + "absent"]) == {name: (id, settings.partitions)}
        for connection in admin._client._conns.values():
            connection._versions[3] = (0, 9)  # as before Kafka 2.8
        assert await admin.describe([name]) == {name: ("", settings.partitions)}


async def test_offsets_of_an_earlier_topic_of_the_same_name_skip_nothing(settings):
    for sku in "abc":
        run_out(settings, sku, partition=0)
    options = {"bootstrap.servers": settings.kafka, "group.id": group_of(settings, "backorder")}
    with closing(confluent_kafka.Consumer(options)) as outlived:
        stale = confluent_kafka.TopicPartition(settings.topic(SNAPSHOTS.name), 0, 2, "topic:0123")
        outlived.commit(offsets=[stale], asynchronous=False)
    feed = feed_of(settings)
    assert set((await feed.group_offsets()).values()) == {0}
    assert await next_offsets(feed.batches(), feed) == [0, 1, 2]
    assert (await feed.group_offsets())[SNAPSHOTS.name, 0] == 3
    await feed.stop()


async def test_a_groups_offsets_are_known_while_its_consumer_is_broken(settings):
    """A restore asks for them with a batch in hand, and so before the consumer can be repaired."""
    run_out(settings, "a", partition=0)
    await next_offsets((feed := feed_of(settings)).batches(), feed)
    coordinator = feed._consumer._coordinator
    coordinator.coordinator_dead()
    async with coordinator._coordinator_lookup_lock, asyncio.timeout(30):
        assert (await feed.group_offsets())[SNAPSHOTS.name, 0] == 1
    await feed.stop()


def produce(settings, codec, values):
    """In one record batch."""
    roomy = {"batch.size": 10**9, "message.max.bytes": 10**9, "linger.ms": 1000, "compression.type": codec}
    client = producer(settings, **roomy)
    client.list_topics(settings.topic(SNAPSHOTS.name))
    for value in values:
        client.produce(settings.topic(SNAPSHOTS.name), value, partition=0)
    assert client.flush(60) == 0


async def test_every_codec_is_read(settings):
    codecs = "none", "gzip", "snappy", "lz4", "zstd"
    for codec in codecs:
        produce(settings, codec, [codec.encode() * 200] * 3)
    async with reading(Cluster.of(settings), settings.topic(SNAPSHOTS.name)) as reader:
        values = [record.value async for _, records in reader.catch_up() for record in records]
    assert values == [codec.encode() * 200 for codec in codecs for _ in range(3)]


@pytest.mark.parametrize("codec", [1, 2, 3, 4], ids=["gzip", "snappy", "lz4", "zstd"])
def test_a_batch_past_the_limit_is_not_unpacked(codec, monkeypatch):
    builder = _DefaultRecordBatchBuilderPy(2, codec, 0, -1, -1, 0, 10**6)
    for offset in range(3):
        builder.append(offset, 5, None, bytes(100_000), [])
    content = bytes(builder.build())
    assert len(uncompressed(content)) > 300_000
    monkeypatch.setattr(limits, "BATCH_BYTES", 250_000)
    unread = uncompressed(content)
    assert isinstance(unread, UnreadBatch) and (unread.offset, unread.timestamp) == (2, 5)


READ_ALL = """
import asyncio, resource
from purveyor.schemas.settings import Settings
from purveyor.streams.kafka.cluster import Cluster
from purveyor.streams.kafka.topic_reader import reading

async def main(settings):
    async with reading(Cluster.of(settings), settings.topic("inventory-snapshots")) as reader:
        resource.setrlimit(resource.RLIMIT_DATA, (250 << 20,) * 2)
        async for _, records in reader.catch_up():
            print(*(type(record).__name__ for record in records))

asyncio.run(main(Settings()))
"""


def test_small_batches_that_unpack_to_gigabytes_are_read_under_a_memory_cap(settings):
    produce(settings, "zstd", [bytes(900_000)] * 300)
    for _ in range(12):
        produce(settings, "zstd", [bytes(900_000)] * 30)
    done = subprocess.run([sys.executable, "-c", READ_ALL], capture_output=True, text=True, timeout=120)
    assert done.stdout.split() == ["UnreadBatch", *["DefaultRecord"] * 360], done.stderr


async def test_idle_partitions_do_not_hold_up_the_fetching_of_a_backlog(settings):
    send(settings, SNAPSHOTS, [b"x" * 1000] * 20, partition=0)
    consumer = Consumer(cluster := Cluster.of(settings), fetch_max_wait_ms=900)
    await cluster.start(consumer)
    try:
        consumer.assign(await consumer.partitions(settings.topic(SNAPSHOTS.name)))
        waits, plan = [], consumer._fetcher._proc_fetch_request

        def noting(assignment, node, request):
            waits.append((bool(consumer._fetcher._records), consumer._fetcher._fetch_max_wait_ms))
            return plan(assignment, node, request)

        consumer._fetcher._proc_fetch_request = noting
        while not any(buffered for buffered, _ in waits):
            await asyncio.sleep(0.02)
        assert all(wait < 100 for buffered, wait in waits if buffered) and waits[0] == (False, 900)
    finally:
        await close(consumer)
