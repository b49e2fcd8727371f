"""What every agent does with a batch, and in what order. Written once, for all jobs."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from time import monotonic, time
from typing import Any

import structlog

from purveyor.streams import metrics
from purveyor.streams.dead_letters.write import write_dead_letters
from purveyor.streams.kafka.batch import Batch, Positions
from purveyor.streams.kafka.cluster import Cluster
from purveyor.streams.kafka.producer import Publisher
from purveyor.streams.kafka.transport import Feed
from purveyor.streams.retry import TRANSIENT, Refused, retry_forever
from purveyor.streams.runtime.job import Job, JobResult
from purveyor.streams.state.offsets import StateLost
from purveyor.streams.state.rebuild import read_lost

AT_ONCE_BYTES = 500_000
_ANSWERS_FOR_A_FAILURE = 10  # so many answers make up for one dead letter, on the way to `failure_limit`
_HALTED_RETRY = 5  # seconds

log = structlog.get_logger()


class Fatal(Exception):
    """Neither a bad message nor an outage. The worker ends, having acknowledged nothing that it did not answer."""


@dataclass(frozen=True)
class PendingBatch:
    """A batch, and its job's `prepare`, which may still be running."""

    batch: Batch
    work: Awaitable[Any]


class Runner:
    def __init__(self, job: Job[Any], member: str) -> None:
        self.job, self._settings = job, job.context.settings
        self.feed = Feed(self._settings, job.name, job.topics, member, job.batch_size)
        self.publisher = Publisher(Cluster.of(self._settings))
        self._ahead = asyncio.Semaphore(3)  # one batch being answered, one ready, and one being prepared
        self._turn = asyncio.Lock()
        self._failures = 0.0
        self.excuse: str | None = None  # why it stands still, if it does

    async def intake(self) -> AsyncIterator[tuple[Batch, PendingBatch]]:
        """Fetch no further ahead than the agent can use, so that memory does not grow with the backlog."""
        await asyncio.gather(self.job.start(), retry_forever("connecting to Kafka", self.publisher.connect))
        await self._ahead.acquire()
        async for batch in self.feed.batches():
            yield batch, self._prepare(batch)
            await self._ahead.acquire()

    async def settle(self, pending: PendingBatch) -> None:
        """Once this returns, the batch may be acknowledged."""
        batch = pending.batch
        async with self._turn:
            await self._settle(pending)
        self._ahead.release()
        metrics.MESSAGES.labels(batch.topic.name).inc(len(batch))
        metrics.LATENCY.labels(batch.topic.name).observe(max(0, time() - (batch.records[0].timestamp or 0) / 1000))

    async def watch_state(self) -> None:
        """Notice lost state even when no message comes."""
        while self.job.remembers:
            if self.feed.joined:
                async with self._turn:
                    done = self.feed.done
                    await self._on_whole_state(done, partial(self.job.offsets.check, done))
            await asyncio.sleep(1 if self.feed.joined else 0.01)

    async def sweep_regularly(self) -> None:
        while self.job.sweep_every is not None:
            await asyncio.sleep(self.job.sweep_every)
            while self.feed.joined and await self._sweep():
                pass

    async def _sweep(self) -> bool:
        """Whether it had outputs."""
        result = JobResult()

        async def step() -> None:
            nonlocal result
            await self._carry_out(empty, result := await self.job.sweep(empty))

        async with self._turn:
            empty = Batch(self.job.topics[0], [], [], done=self.feed.done)
            await self._on_whole_state(empty.done, step)
        return bool(result.outputs)

    def _prepare(self, batch: Batch) -> PendingBatch:
        job = self.job

        async def on_the_loop() -> Any:
            return job.prepare(batch)

        # Heartbeats wait for the loop, so it takes only work that is sure to be brief.
        quick = len(batch) <= job.at_once and not batch.mapping
        quick = quick and sum(len(record.value or b"") for record in batch.records) <= AT_ONCE_BYTES
        return PendingBatch(batch, asyncio.create_task(on_the_loop()) if quick else job.compute(job.prepare, batch))

    async def _settle(self, pending: PendingBatch) -> None:
        """Answer a batch. If that fails for good, narrow it down to the messages at fault, and make dead letters."""
        batch = pending.batch
        if (error := await self._attempt(pending)) is None:
            self._failures = max(0, self._failures - len(batch) / _ANSWERS_FOR_A_FAILURE)
        elif len(batch) > 1:
            for half in batch.part(0, len(batch) // 2), batch.part(len(batch) // 2, len(batch)):
                await self._settle(self._prepare(half))
                half.done.update(half.ends)
        elif self._failures >= self._settings.failure_limit:
            await self._halt(batch, error)
        else:
            self._failures += 1
            log.error("a message could not be answered", job=self.job.name, exc_info=error)
            await write_dead_letters(self.publisher, self._settings, batch, {0: _told(error)}, "model")
            await self._on_whole_state(batch.done, partial(self._remember, batch, JobResult()))

    async def _attempt(self, pending: PendingBatch) -> Exception | None:
        try:
            work = await pending.work
            await self._on_whole_state(pending.batch.done, partial(self._deliver, pending.batch, work))
        except (Fatal, MemoryError, Refused):
            raise
        except Exception as error:
            return error
        return None

    async def _halt(self, batch: Batch, error: Exception) -> None:
        """So many failures are not the messages' fault. Try the model before; failing that, wait for a repair."""

        async def is_answered() -> bool:
            return await self._attempt(self._prepare(batch)) is None

        self.excuse = f"the {self.job.name} job has halted, as it fails on message after message ({_told(error)[:200]})"
        if not await self.job.context.serving.fall_back(self.job.name, _told(error), is_answered):
            log.error("halted", job=self.job.name, exc_info=error)
            while not await is_answered():
                await asyncio.sleep(_HALTED_RETRY)
        self.excuse, self._failures, self.feed.alive_at = None, 0, monotonic()

    async def _deliver(self, batch: Batch, work: Any) -> None:
        """The order that loses nothing: outputs acknowledged, then state written. Offsets come last, in the agent."""
        await self._carry_out(batch, await self.job.answer(batch, work))

    async def _carry_out(self, batch: Batch, reply: JobResult) -> None:
        if reply.outputs and self.job.answers_on:
            await self.publisher.send(self._settings.topic(self.job.answers_on.name), reply.outputs)
            metrics.OUTPUTS.labels(self.job.answers_on.name, reply.basis).inc(len(reply.outputs))
        if batch.rejected:
            await write_dead_letters(self.publisher, self._settings, batch, batch.rejected, "decode")
            batch.rejected.clear()
        if isinstance(
            correction := await retry_forever("writing state", partial(self._remember, batch, reply)), JobResult
        ):
            await self._carry_out(batch, correction)

    async def _remember(self, batch: Batch, reply: JobResult) -> object:
        if reply.remember is not None:
            return await reply.remember()
        if not reply.remembered and batch.topic in self.job.remembers:
            await self.job.offsets.advance(batch)
        return None

    async def _on_whole_state(self, done: Positions, step: Callable[[], Awaitable[object]]) -> None:
        """Do a step, waiting out servers that are away and restoring state that Redis has lost."""
        while True:
            try:
                await retry_forever(f"answering for {self.job.name}", step)
                return
            except StateLost:
                before, self.excuse = self.excuse, f"restoring the state of {self.job.name}"
                await retry_forever(self.excuse, partial(self._restore, done))
                self.excuse, self.feed.alive_at = before, monotonic()

    async def _restore(self, done: Positions) -> None:
        """Bring the state up to what has been answered, by this worker and by the others."""
        began, offsets = monotonic(), self.job.offsets
        committed = await self.feed.group_offsets()
        target = offsets.kept({place: max(committed.get(place, 0), done.get(place, 0)) for place in committed | done})
        try:
            async with offsets.restoring(target) as start:
                await self.job.restore(partial(read_lost, self._settings, start, target))
        except StateLost:
            return  # lost again meanwhile, as the caller's next step will find
        except TRANSIENT:
            raise
        except Exception as error:
            raise Fatal(f"the state of {self.job.name} cannot be restored") from error
        if missing := sum(max(0, target[place] - start[place]) for place in target):
            metrics.RESTORES.labels(self.job.name).inc()
            log.warning(
                "restored lost state", job=self.job.name, offsets=missing, seconds=round(monotonic() - began, 1)
            )


def _told(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"
