"""A worker: the Faust app, with one agent for each job."""

import asyncio
import tempfile
from collections.abc import Coroutine
from contextlib import AsyncExitStack
from functools import partial
from typing import Any

import faust
import mode
import structlog

from purveyor.schemas import topics
from purveyor.schemas.decoding import decode
from purveyor.schemas.settings import Settings
from purveyor.streams.agents import JOBS
from purveyor.streams.kafka.cluster import ensure_topics
from purveyor.streams.monitoring.reporter import Reporter
from purveyor.streams.registry.loader import ModelLoader
from purveyor.streams.registry.releases import Registry
from purveyor.streams.retry import retry_forever
from purveyor.streams.runtime.job import WorkerContext
from purveyor.streams.runtime.runner import PendingBatch, Runner
from purveyor.streams.runtime.worker_id import worker_id
from purveyor.streams.shutdown import cancel, on_signal
from purveyor.streams.state.redis import check_redis, connect_redis

_TOPICS_EVERY = 30  # seconds between looks for a topic that was deleted

log = structlog.get_logger()


class App(faust.App):
    """Faust runs the agents, and their feeds and publishers talk to Kafka (see feed.py)."""

    class BootStrategy(faust.app.BootStrategy):
        enable_kafka = False
        enable_web = False

    async def on_started(self) -> None:
        self.flow_control.resume()  # Faust would do this after recovering its tables, and there are none


class Worker:
    def __init__(self, settings: Settings, member: str) -> None:
        self.settings, self.member = settings, member
        for name, mapping in settings.mappings.items():  # one that does not fit would bury every message
            decode(topics.find(name, topics.INPUTS), [b"{}"], [mapping])
        redis = connect_redis(settings)
        serving = ModelLoader(settings, Registry(settings, redis))
        self.context = WorkerContext(settings, redis, serving)
        self.context.jobs.update({job.name: job(self.context) for job in JOBS})
        self.runners = [Runner(job, member) for job in self.context.jobs.values()]

    async def run(self, stop: asyncio.Event) -> None:
        """Answer until `stop` is set, then finish the batches in hand and commit. Any other end is an error."""
        async with AsyncExitStack() as stack:
            feeds = {runner.job.name: runner.feed for runner in self.runners}
            presence = Reporter(
                self.settings, "worker", self.member, feeds=feeds, serving=self.context.serving, excuses=self._restoring
            )
            await stack.enter_async_context(presence.shown())
            await stack.enter_async_context(self.context.redis)
            for runner in self.runners:
                await stack.enter_async_context(runner.publisher)
            working, stopping = asyncio.create_task(self._work()), asyncio.create_task(stop.wait())
            try:
                await asyncio.wait([working, stopping], return_when=asyncio.FIRST_COMPLETED)
            finally:
                await asyncio.gather(*(runner.feed.stop() for runner in self.runners))
                await cancel(working, stopping)
            if not working.cancelled():
                working.result()

    async def _work(self) -> None:
        greet = partial(check_redis, self.context.redis, self.settings)
        await asyncio.gather(self._ensure_topics(), retry_forever("connecting to Redis", greet))
        with tempfile.TemporaryDirectory(prefix="purveyor-") as unused:
            app = App("purveyor", datadir=unused, agent_supervisor=mode.CrashingSupervisor, web_enabled=False)
            failure: asyncio.Future[None] = asyncio.get_running_loop().create_future()

            async def agent(runner: Runner, stream: faust.StreamT[PendingBatch]) -> None:
                try:
                    await runner.agent(stream)
                except Exception as error:  # restarted in place, an agent would pass over the batch it failed on
                    failure.set_exception(error)

            channels = {runner: app.channel() for runner in self.runners}
            for runner, channel in channels.items():
                app.agent(channel, name=runner.job.name)(partial(agent, runner))
            await app.start()
        context = self.context
        duties: list[Coroutine[Any, Any, None]] = [
            context.serving.follow(),
            *(table.follow() for table in context.tables.values()),
            self._keep_topics(),
        ]
        for runner, channel in channels.items():
            duties += [
                _pump(runner, channel),
                runner.commit_regularly(),
                runner.watch_state(),
                runner.sweep_regularly(),
            ]
        tasks = [asyncio.create_task(duty) for duty in duties]
        try:
            await asyncio.gather(failure, *tasks)
        finally:
            await asyncio.gather(app.stop(), cancel(*tasks), return_exceptions=True)

    def _restoring(self) -> list[str]:
        """A long restore is no stall: restarting the worker would only begin it again."""
        return [f"restoring the state of {runner.job.name}" for runner in self.runners if runner.restoring]

    async def _ensure_topics(self) -> None:
        await retry_forever("connecting to Kafka", partial(ensure_topics, self.settings))

    async def _keep_topics(self) -> None:
        while True:
            await asyncio.sleep(_TOPICS_EVERY)
            await self._ensure_topics()


async def _pump(runner: Runner, channel: faust.ChannelT[Any]) -> None:
    async for underway in runner.intake():
        await channel.put(underway)  # type: ignore[arg-type]


async def run_worker(settings: Settings) -> None:
    stop = on_signal()
    with worker_id(settings) as member:
        log.info("starting", worker=member)
        await Worker(settings, member).run(stop)
