"""Servers and processes that the suite starts for itself, and so may harm."""

import asyncio
import json
import os
import time
from contextlib import AbstractContextManager, contextmanager
from itertools import count
from secrets import token_hex

import redis
from confluent_kafka import ConsumerGroupState, ConsumerGroupTopicPartitions, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec

from purveyor.ops.servers.kafka import cluster
from purveyor.ops.servers.process import Child
from purveyor.ops.servers.redis import Redis
from purveyor.schemas.settings import Settings
from purveyor.schemas.topics import INPUTS, OUTPUTS
from purveyor.streams.agents import JOBS
from purveyor.streams.archive.files import Archive
from purveyor.streams.kafka.cluster import ensure_topics
from purveyor.streams.kafka.transport import group_of
from purveyor.streams.registry.releases import open_registry
from tests.faults.messages import PARTITIONS
from tests.running import PURVEYOR, release

GROUPS = {job.name: job.topics for job in JOBS}
WORKERS = 2
PATIENCE = 180  # seconds
_ASKING = 3  # seconds for one question to Kafka


class Stuck(AssertionError):
    """Only a person could get the service going again."""


def forget_own_settings():
    """A developer's variables and purveyor.toml could aim the faults at a store or topics that matter."""
    for name in [name for name in os.environ if name.upper().startswith("PURVEYOR_") and name != "PURVEYOR_MAVEN_URL"]:
        del os.environ[name]
    os.environ["PURVEYOR_CONFIG"] = os.devnull


class Servers(AbstractContextManager):
    def __init__(self, folder, brokers=1):
        self.brokers, self.redis = cluster(folder / "kafka", brokers), Redis(folder / "redis")
        self.address = ",".join(broker.address for broker in self.brokers)
        self.cache = redis.Redis.from_url(self.redis.url, socket_timeout=30)

    def __enter__(self):
        for server in *self.brokers, self.redis:
            server.launch()
        for server in *self.brokers, self.redis:
            server.wait_ready()
        self.reconnect()
        return self

    def reconnect(self):
        self.admin = AdminClient({"bootstrap.servers": self.address, "reconnect.backoff.max.ms": 300, "log_level": 0})

    def __exit__(self, *_):
        self.admin = None
        for server in *self.brokers, self.redis:
            server.kill()


class Deployment(AbstractContextManager):
    """Workers and a trainer. `given` are settings, and `launcher` is the command that takes `worker`."""

    def __init__(self, servers, folder, launcher=PURVEYOR, **given):
        self.servers, self.folder, self._launcher = servers, folder, launcher
        self.workers, self.trainer, self._started = [], None, count()
        (folder / "shelves").mkdir(parents=True)
        self._point_store_at(folder / "shelves")
        own = {"kafka": servers.address, "redis": servers.redis.url, "data": str(folder), "prefix": f"{token_hex(4)}."}
        self._given = own | {"web_port": 0, "partitions": PARTITIONS} | given
        self.settings = Settings(**self._given)
        asyncio.run(ensure_topics(self.settings))
        self.ends([*INPUTS, *OUTPUTS])  # until every partition has its leader

    def __exit__(self, *_):
        for child in self._children():
            child.kill()
        self.workers, self.trainer = [], None

    @contextmanager
    def store_away(self):
        (self.folder / "not-a-folder").touch()  # permissions would not stop root
        self._point_store_at(self.folder / "not-a-folder")
        yield
        self._point_store_at(self.folder / "shelves")

    def _point_store_at(self, target):
        (self.folder / "link").symlink_to(target)
        (self.folder / "link").replace(self.folder / "store")

    def stock(self, models, version):
        for kind, versions in models.items():
            for model in versions.values():
                release(self.settings, model)
            self.serve(kind, version)

    def serve(self, kind, version):
        """As a rollback, whose hold keeps the trainer from releasing models of its own."""

        async def roll():
            async with open_registry(self.settings) as registry:
                await registry.rollback(kind, version)

        asyncio.run(roll())

    def start_worker(self, launcher=None):
        self.workers.append(self._start(launcher or self._launcher, "worker"))
        return self.workers[-1]

    def start_trainer(self):
        self.trainer = self._start(PURVEYOR, "trainer")

    def until(self, condition, what, patience=PATIENCE):
        deadline = time.monotonic() + patience
        while True:
            for child in self._children():
                if child.status is not None:
                    raise Stuck(str(child.failure(f"ended by itself, with status {child.status}")))
            try:
                if result := condition():
                    return result
            except (KafkaException, TimeoutError):
                self.servers.reconnect()  # a client that has lost a group's coordinator may never find it again
            if time.monotonic() > deadline:
                raise Stuck(f"Waited {patience} s for {what}.")
            time.sleep(0.2)

    def members(self):
        """For each job, the ids of its group's members; none during a rebalance."""
        groups = [group_of(self.settings, job) for job in GROUPS]
        found = [one.result(_ASKING) for one in self.servers.admin.describe_consumer_groups(groups).values()]
        return [{m.member_id for m in group.members if group.state == ConsumerGroupState.STABLE} for group in found]

    def wait_for_workers(self):
        self.until(lambda: all(len(ids) == len(self.workers) for ids in self.members()), "every worker to join")

    def ends(self, topics):
        def ask():
            known, names = (
                self.servers.admin.list_topics(timeout=_ASKING).topics,
                [self.settings.topic(t.name) for t in topics],
            )
            if not all(name in known and known[name].partitions for name in names):
                return None
            asked = {TopicPartition(name, n): OffsetSpec.latest() for name in names for n in known[name].partitions}
            found = self.servers.admin.list_offsets(asked)
            return {(where.topic, where.partition): end.result(_ASKING).offset for where, end in found.items()}

        return self.until(ask, "Kafka to answer")

    def behind(self, ends, groups=GROUPS):
        """By job, how many offsets before `ends` it has not committed."""
        behind = {}
        for job, topics in groups.items():
            names = {self.settings.topic(topic.name) for topic in topics}
            own = [TopicPartition(*place) for place in ends if place[0] in names]
            request = ConsumerGroupTopicPartitions(group_of(self.settings, job), own)
            (answer,) = self.servers.admin.list_consumer_group_offsets([request]).values()
            committed = answer.result(_ASKING).topic_partitions
            behind[job] = sum(max(0, ends[at.topic, at.partition] - max(0, at.offset)) for at in committed)
        return behind

    def catch_up(self, groups=GROUPS, patience=PATIENCE):
        """Wait until every partition is committed as far as it reaches now."""
        ends = self.ends({topic for topics in groups.values() for topic in topics})
        try:
            self.until(lambda: not any(self.behind(ends, groups).values()), "work to resume", patience)
        except Stuck as stuck:
            raise Stuck(f"{stuck} Messages behind: {self.behind(ends, groups)}") from None

    def catch_up_archive(self):
        job = self.until(Archive(self.settings).job, "the trainer to start")
        self.catch_up({job: INPUTS})

    def _children(self):
        return [*self.workers, *filter(None, [self.trainer])]

    def _start(self, launcher, command):
        variables = {
            f"PURVEYOR_{name.upper()}": value if isinstance(value, str) else json.dumps(value)
            for name, value in self._given.items()
        }
        log = self.folder / f"{next(self._started):03}-{command}.log"
        return Child(f"A {command}", [*launcher, command], log=log, environment=os.environ | variables)
