"""A user's Faust agent, run as a job, and so with the same retries, dead letters and commits."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any

from purveyor.schemas.topics import Topic
from purveyor.streams.kafka.batch import Batch
from purveyor.streams.runtime.job import Job, JobResult, WorkerContext

AgentFunction = Callable[[AsyncIterator[Any]], Coroutine[Any, Any, None]]


class OwnAgent(Job[list[Any]]):
    """A message is done once the function asks for the next. If the function raises, it is started again."""

    batch_size = at_once = 1  # so that finding a bad message repeats no other

    def __init__(self, context: WorkerContext, function: AgentFunction) -> None:
        super().__init__(context)
        self._function = function
        self._running: asyncio.Task[None] | None = None

    @classmethod
    def of(cls, name: str, topics: tuple[Topic[Any], ...]) -> type["OwnAgent"]:
        return type(name, (cls,), {"name": f"agent-{name}", "topics": topics})

    def prepare(self, batch: Batch) -> list[Any]:
        return [one.message for one in batch.messages() if one.message and not one.history]

    async def answer(self, batch: Batch, work: list[Any]) -> JobResult:
        for message in work:
            if self._running is None or self._running.done():
                self._inbox: asyncio.Queue[tuple[Any, asyncio.Future[None]]] = asyncio.Queue()
                self._running = asyncio.create_task(self._function(self._stream()))
            handled: asyncio.Future[None] = asyncio.Future()
            self._inbox.put_nowait((message, handled))
            await asyncio.wait([handled, self._running], return_when=asyncio.FIRST_COMPLETED)
            if not handled.done():
                self._running.result()
                raise RuntimeError("the agent returned before it had asked for its next message")
        return JobResult()

    def close(self) -> None:
        if self._running is not None:
            self._running.cancel()

    async def _stream(self) -> AsyncIterator[Any]:
        while True:
            message, handled = await self._inbox.get()
            yield message
            handled.set_result(None)
