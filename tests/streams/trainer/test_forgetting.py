import asyncio
import time
from pathlib import Path

import polars as pl
import redis

from purveyor.models.suppliers import storage
from purveyor.ops.demo import freight
from purveyor.schemas import topics
from purveyor.streams.archive import read_archive
from purveyor.streams.archive.archiver import ARCHIVED
from purveyor.streams.archive.files import Archive, parse
from purveyor.streams.kafka.cluster import Cluster, ensure_topics
from purveyor.streams.kafka.topic_reader import reading
from purveyor.streams.registry.files import ModelFiles
from purveyor.streams.state.rebuild import read_lost
from purveyor.streams.state.redis import connect_redis
from purveyor.streams.trainer.erase import forget
from tests.running import Subscriber, purveyor, running, send, wait_for


def on_disk(settings):
    archive = Archive(settings)
    return "".join(parse(*file).write_json() for topic in ARCHIVED for file in archive.contents(topic))


def in_redis(settings):
    client = redis.Redis.from_url(settings.redis.get_secret_value())
    return [key.decode() for key in client.scan_iter(f"{settings.prefix}*", count=10_000)]


async def forgotten(settings, role, identifier):
    async with connect_redis(settings) as client:
        return await forget(settings, client, role, identifier)


async def recalled(settings, topic):
    places = [(topic.name, partition) for partition in range(settings.partitions)]
    tables = read_lost(settings, dict.fromkeys(places, 0), dict.fromkeys(places, 10**6), topic)
    return pl.concat([table async for table in tables])


async def test_a_buyer_goes_from_everywhere_and_can_start_anew(settings):
    await ensure_topics(settings)
    ahead = int(time.time() + 1800) * 1000  # a producer's clock must not decide
    for buyer in "leaver", "stayer":
        send(settings, topics.ORDERS, [{"buyer_id": buyer, "lines": [{"item_id": "milk"}]}], timestamp=ahead)
        send(settings, topics.PRODUCTS, [{"buyer_id": buyer, "product_id": "a/b", "name": "Tea"}])
        send(settings, topics.BUYERS, [{"buyer_id": buyer, "profile": "A cafe"}])
    assert await forgotten(settings, "buyer", "leaver") == {"orders": 1, "products": 1, "buyers": 1}
    assert "leaver" not in on_disk(settings) and "stayer" in on_disk(settings)
    async with reading(Cluster.of(settings), settings.topic(topics.PRODUCTS.name)) as reader:
        tombstones = [(at, one.key) async for at, records in reader.catch_up() for one in records if one.value is None]
    assert sorted(tombstones) == [(partition, b"leaver/a%2Fb") for partition in range(settings.partitions)]
    assert set((await recalled(settings, topics.ORDERS))["buyer_id"]) == {"stayer"}

    send(settings, topics.ORDERS, [{"buyer_id": "leaver", "lines": [{"item_id": "tea"}]}])
    assert (await recalled(settings, topics.ORDERS)).filter(buyer_id="leaver")["lines"].to_list() == [
        [{"item_id": "tea", "quantity": 1}]
    ]


async def test_a_purchaser_takes_its_events_and_their_bids_along(settings):
    await ensure_topics(settings)
    for who in "leaver", "stayer":
        send(settings, topics.EVENTS, [{"event_id": f"of-{who}", "purchaser_id": who, "description": "Salt"}])
        send(settings, topics.PARTICIPATIONS, [{"event_id": f"of-{who}", "supplier_id": "s", "status": "bid"}])
    assert await forgotten(settings, "purchaser", "leaver") == {"procurement-events": 1, "participations": 1}
    assert "leaver" not in on_disk(settings)
    assert read_archive(settings, [topics.PARTICIPATIONS])["participations"]["event_id"].to_list() == ["of-stayer"]


def test_a_supplier_leaves_the_archive_the_state_the_answers_and_the_next_model(settings):
    asyncio.run(ensure_topics(settings))
    events, model_files = freight.generate(150)[topics.EVENTS.name].to_dicts(), ModelFiles(settings)
    question = {name: events[-1][name] for name in ("purchaser_id", "description", "category", "region")}
    send(settings, topics.EVENTS, events)
    assert "Published suppliers" in purveyor("train", "suppliers").stderr  # with no trainer running
    first = model_files.releases("suppliers").serving

    with running(settings):
        rankings = Subscriber(settings, topics.RANKINGS)
        send(settings, topics.EVENTS, [question | {"event_id": "before"}])
        leaver = rankings.until(1)[0]["suppliers"][0]["supplier_id"]
        lot = {"participants": [leaver, "stayer"], "requirements": {"include": [leaver]}}
        send(settings, topics.EVENTS, [question | {"event_id": "lots", "lots": [lot]}])
        wait_for(lambda: any(key.endswith(leaver) for key in in_redis(settings)))
        assert "will now replace" in purveyor("forget", "supplier", leaver).stderr
        send(settings, topics.EVENTS, [question | {"event_id": "after"}])
        answers = rankings.until(lambda messages: any(one["event_id"] == "after" for one in messages))
        (after,) = (one for one in answers if one["event_id"] == "after")

        with running(settings, "trainer"):  # which reads Kafka from its start
            second = wait_for(lambda: {model_files.releases("suppliers").serving} - {first}, 200).pop()
            wait_for(lambda: read_archive(settings, [topics.RANKINGS]))
            wait_for(lambda: not list(Path(Archive(settings).store.locate("forgotten/unfinished")).iterdir()))
    assert f'"{leaver}"' not in on_disk(settings) and '"stayer"' in on_disk(settings)
    assert not any(key.endswith(leaver) for key in in_redis(settings))
    assert leaver in storage.load(model_files.model("suppliers", first)).suppliers
    assert leaver not in storage.load(model_files.model("suppliers", second)).suppliers
    assert after["model_version"] == first and leaver not in [one["supplier_id"] for one in after["suppliers"]]
