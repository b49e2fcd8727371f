from purveyor.ops.servers.kafka import Kafka
from purveyor.schemas.settings import Settings
from purveyor.streams.kafka.cluster import Cluster


async def test_asking_which_topics_exist_creates_none(tmp_path):
    with Kafka(tmp_path, {"auto.create.topics.enable": "true"}) as kafka:
        cluster = Cluster.of(Settings(kafka=kafka.address))
        async with cluster.admin() as admin:
            assert set(await admin.describe(["absent", "not a name"])) == set()
            await cluster.create_missing({"present": (1, {}), "other": (1, {})}, 1)
            assert set(await admin.describe(["absent", "present"])) == {"present"}
            assert set(await admin.describe(())) == set()
            assert set(await admin.list_topics()) == {"present", "other"}
