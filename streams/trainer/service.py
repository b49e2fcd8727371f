"""The trainer process: the archiver, its upkeep, and a loop for each kind of model."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from time import monotonic

import structlog
from redis.asyncio import Redis

from purveyor.models.kinds import KINDS, ModelKind, silent
from purveyor.schemas.settings import Settings
from purveyor.streams.archive.archiver import ARCHIVED, Archiver
from purveyor.streams.archive.compaction import compact
from purveyor.streams.archive.files import Archive, Damaged
from purveyor.streams.kafka.cluster import ensure_topics
from purveyor.streams.kafka.transport import Feed
from purveyor.streams.monitoring.reporter import Reporter
from purveyor.streams.registry.files import ModelFiles
from purveyor.streams.retry import TRANSIENT, retry_forever
from purveyor.streams.runtime.worker_id import worker_id
from purveyor.streams.shutdown import until_signal
from purveyor.streams.state.redis import connect_redis
from purveyor.streams.trainer.erase import finish_forgetting
from purveyor.streams.trainer.lease import Lease
from purveyor.streams.trainer.run import TrainingRunner
from purveyor.streams.trainer.run_log import RunLog
from purveyor.streams.trainer.schedule import ScheduleState, due, look_at
from purveyor.streams.trainer.subprocess import Failed, in_child
from purveyor.streams.trainer.tasks import Measure, is_federated

_LOOK_EVERY = 1  # seconds
_TIDY_EVERY = 10
_AFTER_ERROR = 60
_QUICK_CHECK = 2  # seconds; checks that take longer are that much rarer

log = structlog.get_logger()


class Trainer:
    def __init__(self, settings: Settings, redis: Redis, archiver: Archiver) -> None:
        self._settings, self._redis, self._archiver = settings, redis, archiver
        self._archive, self._journal, self._shelf = Archive(settings), RunLog(settings), ModelFiles(settings)
        self._one_child = asyncio.Lock()

    async def work(self) -> None:
        async with asyncio.TaskGroup() as duties:
            duties.create_task(self._archiver.take())
            duties.create_task(self._archiver.flush_regularly())
            duties.create_task(_regularly("tidying the archive", self._tidy, _TIDY_EVERY))
            await asyncio.sleep(self._settings.trainer.start_after_seconds)
            for kind in KINDS.values():
                duties.create_task(self._keep_current(kind))
                every = min(self._settings.trainer.check_seconds, _TIDY_EVERY)
                duties.create_task(_regularly(f"measuring {kind.name}", partial(self._measure, kind), every))

    async def _tidy(self) -> None:
        for topic in ARCHIVED:
            try:
                await asyncio.to_thread(compact, self._archive, topic)
            except Damaged as error:
                log.error("the archive cannot be tidied", topic=topic.name, reason=str(error))
        await finish_forgetting(self._settings, self._redis)

    async def _keep_current(self, kind: ModelKind) -> None:
        coach, settings, quiet_at = (
            TrainingRunner(self._settings, self._redis, kind),
            self._settings.trainer,
            monotonic(),
        )
        # A federation's run is mostly spent waiting for the others.
        turn: AbstractAsyncContextManager[None] = (
            nullcontext() if is_federated(self._settings, kind.name) else self._one_child
        )

        def trigger(standing: ScheduleState) -> str | None:
            nonlocal quiet_at
            now, newest = datetime.now(UTC), standing.seen.newest
            settled = newest is None or now - newest >= timedelta(seconds=settings.settle_seconds)
            if quiet := settled and self._archiver.has_caught_up(kind.learns_from):
                quiet_at = monotonic()
            return due(standing, settings, now, quiet, monotonic() - quiet_at)

        async def look() -> None:
            nonlocal quiet_at
            if trigger(await coach.standing()):
                async with turn:
                    if await coach.run(trigger):
                        quiet_at = monotonic()

        await _regularly(f"retraining {kind.name}", look, _LOOK_EVERY)

    async def _measure(self, kind: ModelKind) -> None:
        checks = await asyncio.to_thread(self._journal.checks, kind.name)
        if (checks.next_at and datetime.now(UTC) < checks.next_at) or self._one_child.locked():
            return
        seen = await asyncio.to_thread(look_at, self._archive, (*kind.learns_from, kind.answers_on))
        serving = (await asyncio.to_thread(self._shelf.releases, kind.name)).serving
        is_same = seen == checks.seen and checks.history and checks.history[-1].serving == serving
        if is_same or not (serving or kind.answers_on.name in seen.rows):
            return
        lease = Lease(self._redis, self._settings, f"{kind.name}-check")  # not renewed: a check twice does no harm
        async with self._one_child:
            if not await lease.hold():
                return
            began, settings = monotonic(), self._settings.trainer
            try:
                line, _ = await in_child(self._settings, Measure(kind=kind.name), silent, settings.niceness)
                checks.history += [line.check] if line.check else []
                checks.seen = seen
            except Failed as error:
                log.error("live quality cannot be measured", kind=kind.name, reason=str(error))
            rest = settings.check_seconds * max(1, (monotonic() - began) / _QUICK_CHECK)
            checks.next_at = datetime.now(UTC) + timedelta(seconds=rest)
            await asyncio.to_thread(self._journal.write_checks, kind.name, checks)
            await lease.release()


async def _regularly(doing: str, step: Callable[[], Awaitable[None]], every: float) -> None:
    """A step that fails, as on a damaged journal, must not stop the archiving."""
    while True:
        try:
            await retry_forever(doing, step)
        except Exception as error:
            log.error("failed", doing=doing, exc_info=error)
            await asyncio.sleep(_AFTER_ERROR)
        await asyncio.sleep(every)


async def run_trainer(settings: Settings) -> None:
    await until_signal(_serve(settings))


async def _serve(settings: Settings) -> None:
    feeds: dict[str, Feed] = {}
    excuses: list[str] = ["opening the archive"]
    apart = settings.model_copy(update={"data": os.path.join(settings.data, "trainer")})  # from the workers' names
    with worker_id(apart) as member:
        async with (
            connect_redis(settings) as redis,
            Reporter(settings, "trainer", member, feeds=feeds, excuses=excuses.copy).shown(),
        ):
            await retry_forever("connecting to Kafka", partial(ensure_topics, settings))
            job = await retry_forever(
                "opening the archive", partial(asyncio.to_thread, Archive(settings).job, create=True)
            )
            archiver = Archiver(settings, str(job), member, excuses)
            excuses.clear()
            feeds["archive"] = archiver.feed
            try:
                await Trainer(settings, redis, archiver).work()
            except ExceptionGroup as errors:
                raise errors.exceptions[0] from None
            finally:
                with suppress(*TRANSIENT):
                    await asyncio.wait_for(archiver.flush(), 3)
                await archiver.feed.stop()
