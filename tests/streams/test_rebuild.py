import asyncio

from confluent_kafka import OFFSET_END, TopicPartition

from purveyor.schemas import topics
from purveyor.streams.archive.archiver import Archiver
from purveyor.streams.archive.catch_up import committed
from purveyor.streams.archive.files import Archive
from purveyor.streams.kafka.cluster import ensure_topics
from purveyor.streams.state.rebuild import read_lost
from tests.running import send

PLACE = topics.SNAPSHOTS.name, 0


async def offsets(settings, start, stop):
    tables = read_lost(settings, {PLACE: start}, {PLACE: stop}, topics.SNAPSHOTS)
    return sorted([offset async for table in tables for offset in table["offset"]])


async def test_it_joins_the_archive_to_kafka_with_every_repeat_and_nothing_past_the_stop(
    settings, kafka_admin, monkeypatch
):
    await ensure_topics(settings)
    same = {"sku": "a", "national_inv": 1, "as_of": "2026-01-01"}
    send(settings, topics.SNAPSHOTS, [same] * 6, partition=0)
    assert await offsets(settings, 1, 4) == [1, 2, 3]

    archive = Archive(settings)
    archiver = Archiver(settings, job := archive.job(create=True), "test", [])
    taking = asyncio.create_task(archiver.take())
    async with asyncio.timeout(90):
        while await committed(settings, job, topics.SNAPSHOTS) != {0: 6}:
            await archiver.flush()
    await archiver.feed.stop()
    taking.cancel()
    for expired in kafka_admin.delete_records([TopicPartition(settings.topic(PLACE[0]), 0, OFFSET_END)]).values():
        expired.result()
    send(settings, topics.SNAPSHOTS, [same] * 4, partition=0)
    assert await offsets(settings, 2, 9) == list(range(2, 9))
    assert await offsets(settings, 0, 3) == [0, 1, 2]

    with monkeypatch.context() as patch:
        patch.delattr(Archive, "files")  # a short gap that Kafka still has needs no file
        assert await offsets(settings, 7, 9) == [7, 8]

    archive.store.write(archive.files(topics.SNAPSHOTS)[0].path, b"damaged")
    assert await offsets(settings, 0, 10) == [6, 7, 8, 9]
