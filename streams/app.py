"""A worker: the Faust app, with an agent for each job."""

import asyncio
import runpy
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import Any

import faust
import structlog

from purveyor.schemas import topics
from purveyor.schemas.decoding import decode
from purveyor.schemas.errors import UserError
from purveyor.schemas.settings import TOPIC_NAMES, Settings
from purveyor.streams.agents import JOBS
from purveyor.streams.kafka.cluster import ensure_topics
from purveyor.streams.monitoring.reporter import Reporter
from purveyor.streams.registry.loader import ModelLoader
from purveyor.streams.registry.releases import Registry
from purveyor.streams.retry import retry_forever
from purveyor.streams.runtime.continuity import CHECK_EVERY, Continuity, NewGeneration
from purveyor.streams.runtime.driver import App
from purveyor.streams.runtime.job import Job, WorkerContext
from purveyor.streams.runtime.own_agent import AgentFunction, OwnAgent
from purveyor.streams.runtime.runner import Runner
from purveyor.streams.runtime.worker_id import worker_id
from purveyor.streams.shutdown import cancel, on_signal
from purveyor.streams.state.redis import Evicting, check_redis, connect_redis, unlink_all
from purveyor.streams.store import Store

log = structlog.get_logger()


class WorkerApp(App):
    """What the `register` function of a user's file is given."""

    consumer: Any

    def __init__(self, context: WorkerContext, member: str) -> None:
        super().__init__(context.settings)
        self.context, self.runners, self._member = context, list[Runner](), member

    def add_job(self, job: Job[Any]) -> None:
        runner = Runner(job, self._member)

        async def answer(stream: Any) -> None:
            self.consumer.subscribe(stream.channel, runner.feed, runner.intake())
            async for event in stream.noack().events():
                await runner.settle(event.value)  # outputs acknowledged, then state written
                event.ack()

        @super().agent(self.topic(*(topic.name for topic in job.topics)), name=job.name)
        async def agent(stream: Any) -> None:
            await self.vital(partial(answer, stream))

        self.duty(runner.watch_state)
        self.duty(runner.sweep_regularly)
        self.context.jobs[job.name] = job
        self.runners.append(runner)

    def topic(self, *names: str, **options: Any) -> faust.TopicT:
        """Purveyor's own topics go by their usual names, without the prefix."""
        return super().topic(*(self.settings.topic(name) if name in TOPIC_NAMES else name for name in names), **options)

    def agent(self, channel: faust.TopicT, *, name: str | None = None) -> Callable[[AgentFunction], None]:  # type: ignore[override]
        """For a user's agent, whose stream gives the messages of Purveyor's topics one by one."""
        known: tuple[topics.Topic[Any], ...] = (*topics.INPUTS, *topics.OUTPUTS)
        read = tuple(topics.find(self.settings.topic_named(each), known) for each in channel.topics)

        def add(function: AgentFunction) -> None:
            job = OwnAgent.of(name or function.__name__, read)(self.context, function)
            if job.name in self.context.jobs:
                raise UserError(f"Two agents are called {name or function.__name__}. Rename one.")
            self.exit_stack.callback(job.close)
            self.add_job(job)

        return add


class Worker:
    def __init__(self, settings: Settings, member: str) -> None:
        self.settings, self.member = settings, member
        for name, mapping in settings.mappings.items():  # one that does not fit would reject every message
            decode(topics.find(name, topics.INPUTS), [b"{}"], [mapping])
        redis = connect_redis(settings)
        self.context = context = WorkerContext(settings, redis, ModelLoader(settings, Registry(settings, redis)))
        self.app = app = WorkerApp(context, member)
        for job in JOBS:
            app.add_job(job(context))
        for file in settings.agents:
            if not callable(register := runpy.run_path(str(file)).get("register")):
                raise UserError(f"{file} has no function register(app). See docs/agents.md.")
            register(app)
        app.duty(context.serving.follow)
        for table in context.tables.values():
            app.duty(table.follow)
        self._continuity = Continuity(settings, redis, {name: job.topics for name, job in context.jobs.items()})
        self._waiting: str | None = "waiting for Kafka, Redis and the store"
        app.every(CHECK_EVERY, self._check_servers)

    async def run(self, stop: asyncio.Event) -> None:
        """Answer until `stop` is set, then finish the batches in hand and commit. Any other end is an error."""
        async with AsyncExitStack() as stack:
            feeds = {runner.job.name: runner.feed for runner in self.app.runners}
            reporter = Reporter(
                self.settings, "worker", self.member, feeds=feeds, serving=self.context.serving, excuses=self._excuses
            )
            await stack.enter_async_context(reporter.shown())
            await stack.enter_async_context(self.context.redis)
            for runner in self.app.runners:
                await stack.enter_async_context(runner.publisher)
            working, stopping = asyncio.create_task(self._work()), asyncio.create_task(stop.wait())
            try:
                await asyncio.wait([working, stopping], return_when=asyncio.FIRST_COMPLETED)
            finally:
                await asyncio.gather(*(feed.stop() for feed in feeds.values()))
                await cancel(working, stopping)
            if not working.cancelled():
                if isinstance(working.exception(), Evicting):  # so that whatever Redis has dropped is rebuilt
                    await unlink_all(self.context.redis, self.settings, "ledger")
                working.result()

    async def _work(self) -> None:
        await retry_forever("opening the store", partial(asyncio.to_thread, Store(self.settings).check))
        if generation := await self._check_servers():
            for job in self.context.jobs.values():
                job.offsets.key += f":{generation}"
        self._waiting = None
        await self.app.run()

    async def _check_servers(self) -> str:
        """Gives the name of the generation."""
        redis = self.context.redis
        await retry_forever("connecting to Kafka", partial(ensure_topics, self.settings))
        await retry_forever("connecting to Redis", partial(check_redis, redis, self.settings))
        return await self._continuity.check()

    def _excuses(self) -> list[str]:
        """Reasons to stand still that restarting the worker would not cure."""
        return list(filter(None, [self._waiting, *(runner.excuse for runner in self.app.runners)]))


async def run_worker(settings: Settings) -> None:
    stop = on_signal()
    with worker_id(settings) as member:
        while not stop.is_set():
            log.info("starting", worker=member)
            with suppress(NewGeneration):
                await Worker(settings, member).run(stop)
