"""The servers, and one contender at a time running against them."""

import asyncio
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from itertools import count, islice
from pathlib import Path
from time import perf_counter

import psutil
import redis
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition

from benchmarks.stream.workload import Job, Workload
from purveyor.models.model_file import ModelFile
from purveyor.ops.servers.process import Child
from purveyor.schemas.settings import Settings
from purveyor.schemas.topics import SNAPSHOTS
from purveyor.streams.kafka.cluster import Cluster, ensure_topics
from purveyor.streams.registry.files import RegistryEntry
from purveyor.streams.registry.releases import open_registry
from purveyor.streams.state.redis import redis_key

ROOT = Path(__file__).parents[2]
_runs = count()


@dataclass(frozen=True)
class Contender:
    name: str
    form: str
    arguments: tuple[str, ...]  # of `python -m`, where {aim} is throughput or latency
    backlog: int  # enough to keep it busy for several seconds
    environment: dict[str, str] = field(default_factory=dict)
    job: Job = "ours"


class Rig:
    def __init__(self, kafka: str, redis_url: str, folder: Path, workload: Workload) -> None:
        self.kafka, self.redis_url, self.folder, self.workload = kafka, redis_url, folder, workload
        self.redis = redis.Redis.from_url(redis_url, socket_timeout=60)
        self._originals = redis.Redis.from_url(redis_url.removesuffix("/0") + "/1", socket_timeout=60)
        self.producer = Producer({"bootstrap.servers": kafka, "log_level": 2})
        self._backlogs: dict[int, str] = {}
        self._states: dict[Job, list[str]] = {}

    def backlog(self, size: int) -> str:
        """A topic that holds the first `size` snapshots, for any number of contenders to read."""
        if size not in self._backlogs:
            topic = self._backlogs[size] = f"bench-{os.getpid()}-backlog-{next(_runs)}"
            settings = Settings(kafka=self.kafka)
            asyncio.run(Cluster.of(settings).create_missing({topic: (settings.partitions, {})}, 1))
            filler = Producer({"bootstrap.servers": self.kafka, "linger.ms": 20, "batch.size": 100_000})
            for start in range(0, size, 50_000):
                self.produce(topic, start, min(size, start + 50_000), filler)
                filler.flush()
        return self._backlogs[size]

    def produce(self, topic: str, start: int, stop: int, producer: Producer | None = None) -> None:
        work, send = self.workload, (self.producer if producer is None else producer).produce
        for position in range(start, min(stop, len(work.values))):
            send(topic, work.values[position], work.keys[position], work.partitions[position])

    @contextmanager
    def trial(self, source: str | None = None, *more_models: ModelFile, job: Job = "ours") -> Iterator["Trial"]:
        """Fresh topics and groups, the model, and the items' past. `source` is a backlog to read instead."""
        with ExitStack() as stack:
            trial = Trial(self, source, stack, (self.workload.model, *more_models), job)
            stack.callback(self.redis.flushdb)
            for name in self._state(job):
                self._originals.copy(f"{job}:{name}", redis_key(trial.settings, name), destination_db="0")
            yield trial

    def _state(self, job: Job) -> list[str]:
        """The names of the job's hashes, which are loaded once."""
        if job not in self._states:
            hashes = self.workload.state(job)
            for name, entries in hashes.items():
                self._originals.delete(f"{job}:{name}")
                pairs = iter(entries.items())
                while some := dict(islice(pairs, 20_000)):
                    self._originals.hset(f"{job}:{name}", mapping=some)
            self._states[job] = list(hashes)
        return self._states[job]


class Trial:
    def __init__(self, rig: Rig, source: str | None, stack: ExitStack, models: tuple[ModelFile, ...], job: Job) -> None:
        self.rig, self._stack, self.job = rig, stack, job
        prefix = f"bench-{os.getpid()}-{next(_runs)}."
        given = {"kafka": rig.kafka, "redis": rig.redis_url, "prefix": prefix, "data": str(rig.folder / prefix)}
        renamed = {SNAPSHOTS.name: source} if source else {}
        self.settings = Settings(**given, topics=renamed)
        self._variables = {f"PURVEYOR_{name.upper()}": value for name, value in given.items()}
        self._variables["PURVEYOR_TOPICS__INVENTORY_SNAPSHOTS"] = self.source = self.settings.topic(SNAPSHOTS.name)
        self.children: list[Child] = []
        asyncio.run(self._set_up(models))

    def start(self, contender: Contender, aim: str = "throughput") -> psutil.Process:
        threads = dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "POLARS_MAX_THREADS"), "1")
        own = {name: value for name, value in os.environ.items() if not name.startswith("PURVEYOR_")}
        child = Child(
            contender.name,
            [sys.executable, "-m", *(argument.format(aim=aim) for argument in contender.arguments)],
            log=self.rig.folder / f"{self.settings.prefix}{len(self.children)}.log",
            folder=ROOT,
            environment=own | threads | self._variables | {"PURVEYOR_WEB_PORT": "0"} | contender.environment,
        )
        self._stack.callback(child.kill)
        self.children.append(child)
        return psutil.Process(child.pid)

    def subscribe(self, topic: str) -> Consumer:
        consumer = Consumer({"bootstrap.servers": self.rig.kafka, "group.id": "none", "enable.auto.commit": False})
        name = self.settings.topic(topic)
        consumer.assign([TopicPartition(name, number, OFFSET_BEGINNING) for number in range(self.settings.partitions)])
        self._stack.callback(consumer.close)
        return consumer

    def check(self, deadline: float) -> None:
        for child in self.children:
            if child.status is not None or perf_counter() > deadline:
                raise child.failure("stopped" if child.status is not None else "did not give every expected answer")

    async def _set_up(self, models: tuple[ModelFile, ...]) -> None:
        await ensure_topics(self.settings)
        async with open_registry(self.settings) as registry:
            for model in models:
                await registry.publish(model, RegistryEntry(card=model.card, decision="released", reason="benchmark"))
