"""The trainer process: a Faust app whose timers archive, tidy, retrain and measure."""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext, suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from time import monotonic
from typing import Any

import structlog
from redis.asyncio import Redis

from purveyor.models.kinds import KINDS, ModelKind, silent
from purveyor.schemas.settings import Settings
from purveyor.schemas.topics import Topic
from purveyor.streams.archive.archiver import ARCHIVED, FLUSH_EVERY, Archiver
from purveyor.streams.archive.compaction import tidy
from purveyor.streams.archive.files import Archive, Damaged
from purveyor.streams.federation.summons import Summons
from purveyor.streams.kafka.cluster import ensure_topics
from purveyor.streams.kafka.transport import Feed
from purveyor.streams.monitoring.reporter import Reporter
from purveyor.streams.registry.files import ModelFiles
from purveyor.streams.retry import TRANSIENT, retry_forever
from purveyor.streams.runtime.continuity import CHECK_EVERY, Continuity, NewGeneration
from purveyor.streams.runtime.driver import App
from purveyor.streams.runtime.worker_id import worker_id
from purveyor.streams.shutdown import until_signal
from purveyor.streams.state.lease import Lease
from purveyor.streams.state.redis import connect_redis
from purveyor.streams.trainer.erase import finish_forgetting, forgets_key
from purveyor.streams.trainer.run import TrainingRunner
from purveyor.streams.trainer.run_log import RunLog
from purveyor.streams.trainer.schedule import ScheduleState, due, look_at
from purveyor.streams.trainer.tasks import Failed, Measure, in_child, is_federated

_LOOK_EVERY = 1  # seconds
_TIDY_EVERY = 10
_LIST_EVERY = 600  # seconds between listings of a folder that is not known to have changed; S3 charges for each
_AFTER_ERROR = 60
_LONGEST_WAIT = 60  # seconds that one kind's work waits for another's before it runs beside it
_QUICK_CHECK = 2  # seconds; checks that take longer are that much rarer

log = structlog.get_logger()


class Trainer(App):
    def __init__(self, settings: Settings, redis: Redis, archiver: Archiver, warnings: dict[str, str]) -> None:
        super().__init__(settings)
        self._redis, self._archiver, self._warnings = redis, archiver, warnings
        self._archive, self._run_log, self._files = Archive(settings), RunLog(settings), ModelFiles(settings)
        self._one_child, self._training_from = asyncio.Lock(), monotonic() + settings.trainer.start_after_seconds
        self._tidied: dict[str, object] = {}
        self._measured: dict[str, object] = {}
        self.duty(archiver.take)
        self.every(FLUSH_EVERY, archiver.flush)
        self._regularly("tidying the archive", _TIDY_EVERY, self._tidy)
        for kind in KINDS.values():
            self._regularly(f"retraining {kind.name}", _LOOK_EVERY, self._retrainer(kind))
            every = min(settings.trainer.check_seconds, _TIDY_EVERY / 2)
            self._regularly(f"measuring {kind.name}", every, partial(self._measure, kind))

    def _regularly(self, doing: str, seconds: float, step: Callable[[], Awaitable[None]]) -> None:
        """A step that fails, as on a damaged file, must not stop the archiving."""

        async def guarded() -> None:
            try:
                await retry_forever(doing, step)
                self._warnings.pop(doing, None)
            except Exception as error:
                log.error("failed", doing=doing, exc_info=error)
                self._warnings[doing] = f"fails at {doing}: {str(error)[:300].rstrip('.')}"
                await self.sleep(_AFTER_ERROR)

        self.every(seconds, guarded)

    async def _changes(self, topics: Sequence[Topic[Any]]) -> object:
        """A value that differs from the last whenever these topics' files may have changed."""
        written = [self._archiver.written[topic.name] for topic in topics]
        return written, await self._redis.get(forgets_key(self.settings)), monotonic() // _LIST_EVERY

    async def _tidy(self) -> None:
        damaged = None
        for topic in ARCHIVED:
            if self._tidied.get(topic.name) != (changes := await self._changes([topic])):
                try:
                    await asyncio.to_thread(tidy, self.settings, topic)
                    self._tidied[topic.name] = changes
                except Damaged as error:
                    damaged = error
        changes = await self._changes([])
        if self._tidied.get("forgetting") != changes and await finish_forgetting(self.settings, self._redis):
            self._tidied["forgetting"] = changes
        if damaged:
            raise damaged

    def _retrainer(self, kind: ModelKind) -> Callable[[], Awaitable[None]]:
        runner, settings = TrainingRunner(self.settings, self._redis, kind), self.settings.trainer
        summons = Summons(self.settings) if is_federated(self.settings, kind.name) else None
        quiet_at = self._training_from
        listed: tuple[object, ScheduleState] | None = None

        def trigger(state: ScheduleState) -> str | None:
            nonlocal quiet_at
            now, newest = datetime.now(UTC), state.seen.newest
            settled = newest is None or now - newest >= timedelta(seconds=settings.settle_seconds)
            if quiet := settled and self._archiver.has_caught_up(kind.learns_from):
                quiet_at = monotonic()
            return (summons and summons.reason) or due(state, settings, now, quiet, monotonic() - quiet_at)

        async def look() -> None:
            nonlocal quiet_at, listed
            if monotonic() < self._training_from:
                return
            if summons:
                await summons.look()
            changes = await self._changes(kind.learns_from)
            listed = changes, await runner.state(listed[1] if listed and listed[0] == changes else None)
            if trigger(listed[1]):
                # A federation's run is mostly spent waiting for the others.
                turn: AbstractAsyncContextManager[None] = nullcontext() if summons else self._turn()
                async with turn:
                    if await runner.run(trigger):
                        quiet_at = monotonic()
                        if summons:
                            summons.answered()
                listed = None

        return look

    @asynccontextmanager
    async def _turn(self) -> AsyncIterator[None]:
        """One child at a time saves memory, but a long run must not hold up the other kinds."""
        alone = False
        with suppress(TimeoutError):
            async with asyncio.timeout(_LONGEST_WAIT):
                alone = await self._one_child.acquire()
        try:
            yield
        finally:
            if alone:
                self._one_child.release()

    async def _measure(self, kind: ModelKind) -> None:
        read = *kind.learns_from, kind.answers_on
        releases = await asyncio.to_thread(self._files.releases, kind.name)
        serving, task = releases.serving, Measure(kind=kind.name, has_shadow=releases.shadow is not None)
        changes = await self._changes(read), serving
        if monotonic() < self._training_from or self._measured.get(kind.name) == changes:
            return
        checks = await asyncio.to_thread(self._run_log.checks, kind.name)
        if checks.next_at and datetime.now(UTC) < checks.next_at:
            return
        seen = await asyncio.to_thread(look_at, self._archive, read)
        self._measured[kind.name] = changes
        is_same = seen == checks.seen and checks.history and checks.history[-1].serving == serving
        if is_same or not (serving or kind.answers_on.name in seen.rows):
            return
        lease = Lease(self._redis, self.settings, f"{kind.name}-check")  # not renewed: a check twice does no harm
        async with self._turn():
            if not await lease.hold():
                return
            began, settings = monotonic(), self.settings.trainer
            try:
                check, checks.comparison = await in_child(self.settings, task, silent, settings.niceness)
                checks.history, checks.seen = [*checks.history, check], seen
                self._warnings.pop(kind.name, None)
            except Failed as error:
                log.error("live quality cannot be measured", kind=kind.name, reason=str(error))
                self._warnings[kind.name] = f"cannot measure the {kind.name} model: {str(error)[:300].rstrip('.')}"
            rest = settings.check_seconds * max(1, (monotonic() - began) / _QUICK_CHECK)
            checks.next_at = datetime.now(UTC) + timedelta(seconds=rest)
            await asyncio.to_thread(self._run_log.write_checks, kind.name, checks)
            await lease.release()


async def run_trainer(settings: Settings) -> None:
    async def serve(member: str) -> None:
        while True:
            with suppress(NewGeneration):
                await _serve(settings, member)

    apart = settings.model_copy(update={"data": os.path.join(settings.data, "trainer")})  # from the workers' names
    with worker_id(apart) as member:
        await until_signal(serve(member))


async def _serve(settings: Settings, member: str) -> None:
    feeds: dict[str, Feed] = {}
    excuses: list[str] = ["opening the archive"]
    warnings: dict[str, str] = {}
    reporter = Reporter(settings, "trainer", member, feeds=feeds, excuses=excuses.copy, warnings=warnings.values)
    async with connect_redis(settings) as redis, reporter.shown():
        archive = Archive(settings)
        await retry_forever("opening the store", partial(asyncio.to_thread, archive.store.check))
        await retry_forever("connecting to Kafka", partial(ensure_topics, settings))
        job = await retry_forever("opening the archive", partial(asyncio.to_thread, archive.job, create=True))
        continuity = Continuity(settings, redis, {str(job): ARCHIVED})
        await continuity.check()
        if job != await retry_forever("opening the archive", partial(asyncio.to_thread, archive.job)):
            raise NewGeneration
        archiver = Archiver(settings, str(job), member, excuses)
        excuses.clear()
        feeds["archive"] = archiver.feed
        trainer = Trainer(settings, redis, archiver, warnings)
        trainer.every(CHECK_EVERY, continuity.check)
        try:
            await trainer.run()
        finally:
            with suppress(*TRANSIENT):
                await asyncio.wait_for(archiver.flush(), 3)
            await archiver.feed.stop()
