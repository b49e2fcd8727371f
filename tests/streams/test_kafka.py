import asyncio

from purveyor.ops.servers.kafka import Kafka
from purveyor.schemas.settings import Settings
from purveyor.streams.kafka.cluster import Cluster, close, existing
from purveyor.streams.kafka.consumer import Consumer


async def test_asking_which_topics_exist_creates_none(tmp_path):
    with Kafka(tmp_path, {"auto.create.topics.enable": "true"}) as kafka:
        cluster = Cluster.of(Settings(kafka=kafka.address))
        async with cluster.admin() as admin:
            assert await existing(admin, ["absent", "not a name"]) == set()
            await cluster.create_missing({"present": (1, {}), "other": (1, {})}, 1)
            assert await existing(admin, ["absent", "present"]) == {"present"}
            assert await existing(admin, ()) == set()
            assert set(await admin.list_topics()) == {"present", "other"}


async def test_a_fetch_that_is_cancelled_at_a_stop_does_not_cancel_the_caller(settings):
    cluster = Cluster.of(settings)
    await cluster.start(consumer := Consumer(cluster, group_id=settings.prefix))
    consumer._fetcher._fetch_task.cancel()
    await asyncio.wait([consumer._fetcher._fetch_task])  # or it would clear the next away
    consumer._fetcher._pending_tasks.add(asyncio.create_task(asyncio.sleep(60)))
    await asyncio.wait([stopping := asyncio.create_task(close(consumer))])
    assert not stopping.cancelled()
    assert not any(connection.connected() for connection in consumer._client._conns.values())
