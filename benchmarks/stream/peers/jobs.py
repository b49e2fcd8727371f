"""The backorder job for peers to run, written twice on purpose: as a skilled user would, and with our own code."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Sequence
from operator import attrgetter
from types import SimpleNamespace
from typing import Any

import numpy as np
import redis
from pydantic import ValidationError

from benchmarks.stream.peers import SETTINGS
from purveyor.models.backorder.scoring import COLUMNS, BackorderScorer
from purveyor.schemas.inputs import InventorySnapshot
from purveyor.streams.agents.backorder import Backorder
from purveyor.streams.kafka.producer import Outgoing
from purveyor.streams.kafka.snapshot_batch import Snapshots
from purveyor.streams.registry.files import ModelFiles
from purveyor.streams.state.redis import connect_redis

_shelf = ModelFiles(SETTINGS)
SCORER = BackorderScorer(_shelf.model("backorder", _shelf.releases("backorder").serving or ""), SETTINGS.backorder)


class UsualJob:
    """Pydantic objects, one matrix for the batch, one HMGET and one HSET."""

    def __init__(self) -> None:
        self._redis = redis.Redis.from_url(SETTINGS.redis.get_secret_value())
        self._hash = SETTINGS.prefix + "state"
        self._inputs = attrgetter(*COLUMNS)

    def decide(self, values: Sequence[bytes]) -> tuple[list[Outgoing], Callable[[], object]]:
        """The alerts, and what to call once they are acknowledged."""
        snapshots = []
        for value in values:
            try:
                snapshots.append(InventorySnapshot.model_validate_json(value))
            except ValidationError:
                continue
        inputs = np.array([self._inputs(snapshot) for snapshot in snapshots], np.float32)
        risks = SCORER.probabilities(inputs)
        keys = [f"{snapshot.sku}/{snapshot.location}" for snapshot in snapshots]
        written: dict[str, bytes] = {}
        changed = []
        stored = self._redis.hmget(self._hash, keys)
        for row, (key, snapshot, risk, old) in enumerate(zip(keys, snapshots, risks.tolist(), stored, strict=True)):
            state, as_of = written.get(key, old), snapshot.as_of.timestamp()
            if state and float(state[1:]) >= as_of:
                continue
            was_firing = bool(state) and state[:1] == b"F"
            firing = risk >= (SCORER.clear if was_firing else SCORER.threshold)
            written[key] = b"%s%f" % (b"F" if firing else b"-", as_of)
            if firing != was_firing:
                changed.append(row)
        alerts = []
        for row, explanation in zip(
            changed, SCORER.explain(inputs[changed], risks[changed]) if changed else (), strict=True
        ):
            alert = {
                "sku": snapshots[row].sku,
                "location": snapshots[row].location,
                "status": "firing" if risks[row] >= SCORER.threshold else "resolved",
                "probability": float(risks[row]),
                "as_of": snapshots[row].as_of.isoformat(),
                **explanation,
            }
            alerts.append((keys[row].encode(), json.dumps(alert).encode(), []))
        return alerts, lambda: written and self._redis.hset(self._hash, mapping=written)


class OurJob:
    """Purveyor's agent without its runtime, fed the four columns that it reads from a batch of records."""

    def __init__(self) -> None:
        context = SimpleNamespace(
            settings=SETTINGS,
            redis=connect_redis(SETTINGS),
            serving=SimpleNamespace(serve=lambda kind, build: SimpleNamespace(current=SCORER)),
            items=SimpleNamespace(entries={}),
        )
        self._job = Backorder(context)

    async def decide(self, *columns: Sequence[Any]) -> tuple[Sequence[Outgoing], Callable[[], Awaitable[object]]]:
        """Takes values, timestamps, offsets and headers."""
        untraced = [SimpleNamespace(headers=())] * len(columns[0])
        batch = SimpleNamespace(snapshots=lambda: Snapshots(*columns), records=untraced, done={}, ends={})
        reply = await self._job.answer(batch, self._job.prepare(batch))
        return reply.outputs, reply.remember or (lambda: asyncio.sleep(0))


def confluent_columns(messages: Sequence[Any]) -> tuple[list[Any], ...]:
    return (
        [message.value() for message in messages],
        [message.timestamp()[1] for message in messages],
        [message.offset() for message in messages],
        [message.headers() for message in messages],
    )
