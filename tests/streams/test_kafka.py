from purveyor.ops.servers.kafka import Kafka
from purveyor.schemas.settings import Settings
from purveyor.streams.kafka import Cluster, existing


async def test_asking_which_topics_exist_creates_none(tmp_path):
    with Kafka(tmp_path, {"auto.create.topics.enable": "true"}) as kafka:
        cluster = Cluster.of(Settings(kafka=kafka.address))
        async with cluster.admin() as admin:
            assert await existing(admin, ["absent", "not a name"]) == set()
            await cluster.create_missing({"present": (1, {}), "other": (1, {})}, 1)
            assert await existing(admin, ["absent", "present"]) == {"present"}
            assert await existing(admin, ()) == set()
            assert set(await admin.list_topics()) == {"present", "other"}
