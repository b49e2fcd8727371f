"""Kafka, Redis and the store, lost or put back to older copies in each combination, under a real worker."""

import asyncio
import json
import shutil
from collections import Counter
from datetime import timedelta
from pathlib import Path

import pytest
import redis
from confluent_kafka import OFFSET_END, ConsumerGroupTopicPartitions, TopicPartition

from purveyor.ops.status.survey import Survey
from purveyor.schemas import topics
from purveyor.schemas.errors import UserError
from purveyor.schemas.topics import ALERTS, EVENTS, ORDERS, RANKINGS, RECOMMENDATIONS, SNAPSHOTS, SUPPLIERS
from purveyor.streams.archive import read_archive
from purveyor.streams.archive.archiver import ARCHIVED
from purveyor.streams.archive.backup import back_up, restore
from purveyor.streams.archive.origin import ENDS, GENERATION, Generation, KafkaEnds
from purveyor.streams.kafka.cluster import ensure_topics
from purveyor.streams.kafka.transport import group_of
from purveyor.streams.runtime.continuity import Continuity, NewGeneration, archive_now
from purveyor.streams.state.alerts import open_alerts_key
from purveyor.streams.state.redis import connect_redis, redis_key
from purveyor.streams.store import Store
from purveyor.streams.trainer.erase import forget
from tests.running import Subscriber, send, wait_for
from tests.streams.in_process import working
from tests.watching import eventually

USED = ALERTS, EVENTS, ORDERS, SNAPSHOTS, SUPPLIERS
EVENT = {"purchaser_id": "p", "description": "salt"}


@pytest.fixture
def settings(settings):
    return settings.model_copy(update={"partitions": 1})


def run_out(settings, sku):
    send(settings, SNAPSHOTS, [{"sku": sku, "national_inv": 0, "lead_time": 4, "sales_1_month": 100}])


def order(settings, buyer, item):
    send(settings, ORDERS, [{"buyer_id": buyer, "lines": [{"item_id": item}]}])


async def answer(settings, topic, **fields):
    def found(messages):
        return [one for one in messages if one.items() >= fields.items()]

    return found(await asyncio.to_thread(Subscriber(settings, topic).until, found, 60))[-1]


async def lose_topics(settings, admin, lost=(*topics.INPUTS, *topics.OUTPUTS)):
    names = [settings.topic(topic.name) for topic in lost]
    for deleted in admin.delete_topics(names).values():
        deleted.result()
    await asyncio.to_thread(wait_for, lambda: not set(names) & admin.list_topics(timeout=30).topics.keys())
    await ensure_topics(settings)


def lose_redis(settings):
    client = redis.Redis.from_url(settings.redis.get_secret_value())
    client.unlink(*client.scan_iter(f"{settings.prefix}*", count=10_000))


@pytest.mark.parametrize("lost", ["kafka", "kafka redis store", "kafka store", "redis store"])
async def test_what_was_archived_comes_back(settings, kafka_admin, tmp_path, lost):
    """A lost store is restored from a backup, which lacks the last alert."""
    await ensure_topics(settings)
    send(settings, EVENTS, [EVENT | {"event_id": "past", "participants": ["good", "blocked"]}])
    send(settings, SUPPLIERS, [{"supplier_id": "blocked", "blocked": True}])
    order(settings, "buyer", "milk")
    run_out(settings, "early")
    async with working(settings):
        await answer(settings, ALERTS, sku="early")
        await answer(settings, RECOMMENDATIONS, buyer_id="buyer")
        await archive_now(settings, USED)
        back_up(settings, str(tmp_path / "backup"))
        run_out(settings, "late")
        await answer(settings, ALERTS, sku="late")
        await archive_now(settings, USED)

    if "kafka" in lost:
        await lose_topics(settings, kafka_admin)
    if "redis" in lost:
        lose_redis(settings)
    if "store" in lost:
        shutil.rmtree(Path(settings.data, "store"))
        restore(settings, str(tmp_path / "backup"))

    send(settings, EVENTS, [EVENT | {"event_id": "new"}])
    order(settings, "buyer", "tea")
    for sku in "early", "late", "last":  # `late` must fire anew only where its alert was lost for good
        run_out(settings, sku)
    async with working(settings):
        assert [one["supplier_id"] for one in (await answer(settings, RANKINGS, event_id="new"))["suppliers"]] == [
            "good"
        ]
        await answer(settings, ALERTS, sku="last")
        lists = await asyncio.to_thread(Subscriber(settings, RECOMMENDATIONS).until, 1 if "kafka" in lost else 2)
    assert {one["item_id"] for one in lists[-1]["next_order"]} == {"milk", "tea"}
    fired = Counter(alert["sku"] for alert in Subscriber(settings, ALERTS).until(3))
    assert fired == {"early": 1, "late": 1, "last": 1}
    assert redis.Redis.from_url(settings.redis.get_secret_value()).hlen(open_alerts_key(settings)) == 3
    await archive_now(settings, USED)
    assert set(read_archive(settings, [SNAPSHOTS])[SNAPSHOTS.name]["sku"]) == {"early", "late", "last"}


async def test_a_buyer_who_was_forgotten_can_order_again_on_a_new_kafka(settings, kafka_admin):
    await ensure_topics(settings)
    order(settings, "leaver", "milk")
    async with connect_redis(settings) as client:
        await forget(settings, client, "buyer", "leaver")
    await lose_topics(settings, kafka_admin, [ORDERS])
    order(settings, "leaver", "tea")
    await archive_now(settings, [ORDERS])
    (lines,) = read_archive(settings, [ORDERS])[ORDERS.name]["lines"].to_list()
    assert [line["item_id"] for line in lines] == ["tea"]


async def test_a_running_process_notices_an_older_kafka_or_an_older_store(settings):
    await ensure_topics(settings)
    run_out(settings, "a")
    await archive_now(settings, [SNAPSHOTS])
    store = Store(settings)
    async with connect_redis(settings) as client:
        await (continuity := Continuity(settings, client, {})).check()
        ahead = store.document(KafkaEnds, ENDS)
        ahead.topics[SNAPSHOTS.name].ends[0] += 1
        await client.set(redis_key(settings, "kafka-ends"), ahead.model_dump_json())
        with pytest.raises(NewGeneration):
            await continuity.check()
        assert set(store.document(Generation, GENERATION).since) == {SNAPSHOTS.name}

        await (continuity := Continuity(settings, client, {})).check()
        older = store.document(KafkaEnds, ENDS)
        store.write_document(ENDS, older.model_copy(update={"at": older.at - timedelta(hours=1)}))
        shutil.rmtree(store.locate("archive/inventory-snapshots"))
        with pytest.raises(NewGeneration):
            await continuity.check()
    await archive_now(settings, [SNAPSHOTS])
    assert len(read_archive(settings, [SNAPSHOTS])[SNAPSHOTS.name]) == 1


async def test_expired_entries_stay_and_expired_messages_are_reported(settings, kafka_admin):
    """Debezium's topics, like those that brokers create by themselves, are not compacted."""
    settings = settings.model_copy(update={"topics": {SUPPLIERS.name: settings.prefix + "theirs"}})
    await ensure_topics(settings.model_copy(update={"topics": {ORDERS.name: settings.prefix + "theirs"}}), [ORDERS])
    await ensure_topics(settings)
    send(settings, SUPPLIERS, [{"supplier_id": "blocked", "blocked": True}])
    await archive_now(settings, [SUPPLIERS])
    for sku in "abcd":
        run_out(settings, sku)
    place = TopicPartition(settings.topic(SNAPSHOTS.name), 0, 1)
    for done in kafka_admin.alter_consumer_group_offsets(
        [ConsumerGroupTopicPartitions(group_of(settings, "backorder"), [place])]
    ).values():
        done.result()
    expiring = [TopicPartition(settings.topic(topic.name), 0, OFFSET_END) for topic in (SUPPLIERS, SNAPSHOTS)]
    for done in kafka_admin.delete_records(expiring).values():
        done.result()
    send(
        settings,
        EVENTS,
        [EVENT | {"event_id": "past", "participants": ["good", "blocked"]}, EVENT | {"event_id": "new"}],
    )
    async with working(settings), Survey(settings) as survey:
        assert [one["supplier_id"] for one in (await answer(settings, RANKINGS, event_id="new"))["suppliers"]] == [
            "good"
        ]
        await survey.refresh()
    assert survey.summary()["state"] != "ok"
    assert "up to 3 of inventory-snapshots expired before the backorder" in json.dumps(survey.summary()["findings"])


async def test_a_backup_follows_removals_and_overwrites_nothing_else(settings, tmp_path):
    await ensure_topics(settings)
    order(settings, "leaver", "milk")
    await archive_now(settings, ARCHIVED)
    (tmp_path / "documents").mkdir()
    (tmp_path / "documents" / "thesis").touch()
    for place in tmp_path / "documents", Path(settings.data, "store", "inside"):
        with pytest.raises(UserError, match="empty folder"):
            back_up(settings, str(place))
    back_up(settings, place := str(tmp_path / "backup"))
    assert list(Path(place).glob("archive/orders/*"))
    async with connect_redis(settings) as client:
        await forget(settings, client, "buyer", "leaver")
    back_up(settings, place)
    assert not list(Path(place).glob("archive/orders/*"))
    order(settings, "newer", "tea")
    await archive_now(settings, [ORDERS])
    with pytest.raises(UserError, match="backup lacks"):
        restore(settings, place)


async def test_a_store_that_the_first_release_wrote_is_enough_on_a_new_kafka(settings):
    shutil.copytree(Path(__file__).parents[1] / "released/store", Path(settings.data, "store"))
    await ensure_topics(settings)
    async with working(settings):
        await eventually(lambda: Store(settings).document(Generation, GENERATION).name)
        send(settings, EVENTS, [EVENT | {"event_id": "new"}])
        order(settings, "buyer", "tea")
        ranking, lists = await answer(settings, RANKINGS), await answer(settings, RECOMMENDATIONS)
    assert [one["supplier_id"] for one in ranking["suppliers"]] == ["good"]
    assert {one["item_id"] for one in lists["next_order"]} == {"milk", "tea"}
