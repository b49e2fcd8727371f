"""The backorder job for peers to run, written twice on purpose: as a skilled user would, and with our own code."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from operator import attrgetter
from types import SimpleNamespace
from typing import Any

import redis

from benchmarks.stream import usual_job
from benchmarks.stream.peers import SETTINGS, STYLE
from purveyor.models.backorder.alerts.scorer import BackorderScorer
from purveyor.models.backorder.memory.series import LENGTH
from purveyor.schemas.topics import SNAPSHOTS
from purveyor.streams.agents.backorder import Backorder
from purveyor.streams.kafka.producer import Outgoing
from purveyor.streams.kafka.snapshot_batch import Snapshots
from purveyor.streams.registry.files import ModelFiles
from purveyor.streams.state.redis import connect_redis, redis_key

_files = ModelFiles(SETTINGS)
SCORER = BackorderScorer(_files.model("backorder", _files.releases("backorder").serving or ""), SETTINGS.backorder)


class UsualJob:
    """One HMGET and one HSET for a batch."""

    def __init__(self) -> None:
        self._redis, self._hash = redis.Redis.from_url(SETTINGS.redis.get_secret_value()), redis_key(SETTINGS, "state")
        self._kept = 1 if STYLE == "no-memory" else LENGTH + 1

    def decide(self, values: Sequence[bytes], *, in_order: bool = True) -> tuple[list[Outgoing], Callable[[], object]]:
        """The alerts, and what to call once they are acknowledged."""
        snapshots = usual_job.parse(values)
        if not in_order:
            snapshots.sort(key=attrgetter("as_of"))
        alerts, states = usual_job.decide(SCORER, snapshots, partial(self._redis.hmget, self._hash), self._kept)
        return alerts, lambda: states and self._redis.hset(self._hash, mapping=states)


class _Columns:
    """Stands in for a Batch."""

    topic = SNAPSHOTS

    def __init__(self, *columns: Sequence[Any]) -> None:
        self.snapshots, self.done, self.ends = partial(Snapshots, *columns), {}, {}
        self.records = [SimpleNamespace(headers=())] * len(columns[0])

    def __len__(self) -> int:
        return len(self.records)


class OurJob:
    """Purveyor's agent without its runtime, fed the four columns that it reads from a batch of records."""

    def __init__(self) -> None:
        empty = SimpleNamespace(entries={}, changes=lambda: dict, revision=0)
        context = SimpleNamespace(
            settings=SETTINGS,
            redis=connect_redis(SETTINGS),
            serving=SimpleNamespace(serve=lambda kind, build: SimpleNamespace(current=SCORER)),
            items=empty,
            table=lambda topic: empty,
            job=lambda kind: empty,
        )
        self._job = Backorder(context)
        self._job.at_once = 1 << 30  # a peer has nothing else to do meanwhile, so a thread would only cost it time

    async def decide(self, *columns: Sequence[Any]) -> tuple[Sequence[Outgoing], Callable[[], Awaitable[object]]]:
        """Takes values, timestamps, offsets and headers."""
        batch = _Columns(*columns)
        reply = await self._job.answer(batch, self._job.prepare(batch))
        return reply.outputs, reply.remember or (lambda: asyncio.sleep(0))


def confluent_columns(messages: Sequence[Any]) -> tuple[list[Any], ...]:
    return (
        [message.value() for message in messages],
        [message.timestamp()[1] for message in messages],
        [message.offset() for message in messages],
        [message.headers() for message in messages],
    )
