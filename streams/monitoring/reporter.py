"""What makes a process visible: its metrics, its health checks and its heartbeat."""

import asyncio
import socket
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from time import monotonic
from typing import TYPE_CHECKING, NamedTuple

import structlog
from redis.asyncio import Redis

from purveyor.schemas.errors import UserError
from purveyor.schemas.settings import Settings
from purveyor.streams import metrics
from purveyor.streams.kafka.cluster import Cluster
from purveyor.streams.monitoring import heartbeat
from purveyor.streams.monitoring.health import Consuming, Watch
from purveyor.streams.monitoring.http import endpoints
from purveyor.streams.retry import TRANSIENT, lost_connections
from purveyor.streams.state.redis import connect_redis

if TYPE_CHECKING:
    from purveyor.streams.registry.loader import ModelLoader

_EVERY = 1  # seconds between heartbeats, and between probes of Kafka
_PATIENCE = 5  # seconds that a server has to answer
_WINDOW = 4  # heartbeats that rates are taken over

log = structlog.get_logger()


class _Counts(NamedTuple):
    at: float
    messages: dict[tuple[str, ...], float]
    seconds: float  # of latency, summed over the batches
    batches: float


class Reporter:
    """`excuses` gives the reasons, if any, why the process is not ready and its consumers may stand still."""

    def __init__(
        self,
        settings: Settings,
        role: str,
        name: str | None = None,
        *,
        feeds: Mapping[str, Consuming] | None = None,
        serving: "ModelLoader | None" = None,
        excuses: Callable[[], Iterable[str]] = tuple,
        warnings: Callable[[], Iterable[str]] = tuple,
    ) -> None:
        self._settings, self._role, self._name = settings, role, name or socket.gethostname()
        self._serving, self._excuses, self._warnings = serving, excuses, warnings
        self._watch = Watch({} if feeds is None else feeds, settings.web.stalled_after)
        self._started = monotonic()
        self._counts: deque[_Counts] = deque(maxlen=_WINDOW)
        self._up: dict[str, bool | None] = {  # None until the first answer
            server: None for server, address in (("Kafka", settings.kafka), ("Redis", settings.redis)) if address
        }
        self.health = self._watch.health
        metrics.LIVE.labels(role).set_function(lambda: self.health().live)
        metrics.READY.labels(role).set_function(lambda: self.health().ready)

    @asynccontextmanager
    async def shown(self, link: str | None = None) -> AsyncIterator[None]:
        """A process that serves the endpoints itself gives its link."""
        async with AsyncExitStack() as stack:
            if link is None:
                link = stack.enter_context(endpoints(self._settings, self.health))
                log.info("serving metrics and health checks", at=link)
            duties = [self._look_regularly()]
            if self._settings.kafka:
                duties.append(self._probe_kafka())
            if self._settings.redis:
                redis = await stack.enter_async_context(connect_redis(self._settings))
                stack.push_async_callback(self._leave, redis)
                duties.append(self._beat_regularly(redis, link))
            tasks = [asyncio.create_task(duty) for duty in duties]
            try:
                yield
            finally:
                for task in tasks:
                    task.cancel()
                await asyncio.wait(tasks, timeout=1)

    async def _look_regularly(self) -> None:
        while True:
            was = self.health()
            away = [f"{server} is not answering" for server, up in self._up.items() if up is False]
            starting = ["starting"] if None in self._up.values() else []
            self._watch.look([*starting, *away, *self._excuses()])
            if was.live and not self.health().live:
                log.error("stalled", problems=self.health().problems)
            await asyncio.sleep(0.25)

    def _note(self, server: str, up: bool) -> None:
        self._up[server] = up
        metrics.SERVER_UP.labels(server.lower()).set(up)

    async def _probe_kafka(self) -> None:
        """An idle consumer cannot tell a quiet topic from a broker that is gone."""
        while True:
            with suppress(*TRANSIENT, UserError), lost_connections():
                async with asyncio.timeout(_PATIENCE) as limit, Cluster.of(self._settings).admin() as admin:
                    while True:
                        await admin.describe(())
                        self._note("Kafka", True)
                        limit.reschedule(asyncio.get_running_loop().time() + _EVERY + _PATIENCE)
                        await asyncio.sleep(_EVERY)
            self._note("Kafka", False)
            await asyncio.sleep(_EVERY)

    async def _beat_regularly(self, redis: Redis, link: str) -> None:
        while True:
            try:
                with lost_connections():
                    await asyncio.wait_for(heartbeat.beat(redis, self._settings, self._heartbeat(link)), _PATIENCE)
                self._note("Redis", True)
            except TRANSIENT:
                self._note("Redis", False)
            await asyncio.sleep(_EVERY)

    async def _leave(self, redis: Redis) -> None:
        with suppress(*TRANSIENT), lost_connections():
            await asyncio.wait_for(heartbeat.leave(redis, self._settings, self._role, self._name), 1)

    def _heartbeat(self, link: str) -> heartbeat.Heartbeat:
        served = self._serving.models.items() if self._serving else ()
        models = {kind: one.card.version if one.card else None for kind, one in served if one.ready.is_set()}
        metrics.replace(metrics.MODEL, {(kind, version or "none"): 1 for kind, version in models.items()})
        seconds, batches = (sum(metrics.totals(metrics.LATENCY, part).values()) for part in ("_sum", "_count"))
        self._counts.append(now := _Counts(monotonic(), metrics.totals(metrics.MESSAGES), seconds, batches))
        then, health = self._counts[0], self.health()
        handled = {topic[0]: count - then.messages.get(topic, 0) for topic, count in now.messages.items()}
        return heartbeat.Heartbeat(
            role=self._role,
            name=self._name,
            link=link,
            uptime=now.at - self._started,
            live=health.live,
            problems=list(health.problems),
            warnings=[*self._warnings(), *(self._serving.problems() if self._serving else ())],
            models=models,
            rates={topic: count / (now.at - then.at) for topic, count in handled.items() if count},
            latency=(seconds - then.seconds) / (batches - then.batches) if batches > then.batches else None,
        )
