"""Purveyor's Faust transport, and the app that boots on it.

Faust's own Kafka driver acknowledges a message whose agent raised, reads aborted transactions, and costs more for each
message than scoring it does. In this one, each agent has a consumer group of its own, an event carries a whole batch,
only `event.ack()` moves an offset, and `topic.send()` returns once the brokers have the message.
"""

import asyncio
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable
from typing import Any

import faust
import mode
from faust.transport import base, drivers
from faust.types import TP, ConsumerMessage, RecordMetadata

from purveyor.schemas.settings import Settings
from purveyor.streams.kafka.batch import Batch
from purveyor.streams.kafka.cluster import Cluster
from purveyor.streams.kafka.producer import Publisher
from purveyor.streams.kafka.transport import Feed

_COMMIT_EVERY = 0.5  # seconds; it bounds the repeats after a crash


class BatchMessage(ConsumerMessage):
    __slots__ = ("batch", "feed")

    def __init__(self, feed: Feed, batch: Batch, generation: int) -> None:
        last = batch.records[-1]
        place = batch.topic.name, batch.partitions[-1], last.offset
        super().__init__(*place, (last.timestamp or 0) / 1000, 0, None, None, None, None, generation_id=generation)
        self.feed, self.batch = feed, batch
        self.incref()


class Consumer(mode.Service):
    def __init__(self, transport: "Transport", *, beacon: Any, **_: Any) -> None:
        super().__init__(beacon=beacon)
        self._app: Any = transport.app
        self.unacked = self._unacked_messages = set[BatchMessage]()  # Faust's streams look for these

    def subscribe(self, channel: faust.ChannelT[Any], feed: Feed, values: AsyncIterable[tuple[Batch, object]]) -> None:
        """Send an agent's channel an event for each batch of its feed, with the value that comes with the batch."""

        async def deliver() -> None:
            async for batch, value in values:
                message = BatchMessage(feed, batch, self._app.consumer_generation_id)
                await channel.put(faust.Event(self._app, None, value, None, message))

        async def commit() -> None:
            while True:
                await asyncio.sleep(_COMMIT_EVERY)
                await feed.commit()

        for duty in deliver, commit:
            self.add_future(self._app.vital(duty))

    def ack(self, message: BatchMessage) -> bool:
        message.acked = True
        message.feed.acknowledge(message.batch)
        return True

    def assignment(self) -> set[TP]:
        """None that Faust must pause or recover tables for: each feed sees to its own rebalances."""
        return set()


class Producer(base.Producer):
    async def on_start(self) -> None:
        app: Any = self.app
        self._publisher = await self.add_async_context(Publisher(Cluster.of(app.settings)))
        self._turn = asyncio.Lock()

    async def send_and_wait(
        self, topic: str, key: Any, value: Any, partition: int | None, timestamp: float | None, headers: Any, **_: Any
    ) -> RecordMetadata:
        record = key, value, list(headers.items() if isinstance(headers, dict) else headers or ())
        stamp = None if timestamp is None else round(timestamp * 1000)
        async with self._turn:
            await self._publisher.send(topic, [record], timestamp=stamp, partition=partition)
        return RecordMetadata(topic, -1, TP(topic, -1), -1)  # batches are sent whole, so a record's place is not known

    async def send(self, *arguments: Any, **options: Any) -> Awaitable[RecordMetadata]:
        sent = self.loop.create_future()
        sent.set_result(await self.send_and_wait(*arguments, **options))
        return sent


class Transport(base.Transport):
    Consumer = Consumer  # type: ignore[assignment]
    Producer = Producer
    driver_version = "purveyor"


drivers.TRANSPORTS.aliases["purveyor"] = f"{__name__}:Transport"


class App(faust.App):
    """A Faust app on this transport. An error in any agent, task or timer ends it: see `run`."""

    class BootStrategy(faust.app.BootStrategy):
        def server(self) -> Iterable[mode.ServiceT]:
            return self.app.producer, self.app.consumer, self.app.agents  # no web server, and no tables

    def __init__(self, settings: Settings) -> None:
        super().__init__("purveyor", broker="purveyor://", agent_supervisor=mode.CrashingSupervisor, web_enabled=False)
        self.settings = settings
        self._failures: asyncio.Queue[BaseException] = asyncio.Queue()

    async def run(self) -> None:
        """Until it is cancelled, or something fails."""
        try:
            await self.start()
            raise await self._failures.get()
        finally:
            await self.stop()

    async def vital(self, work: Callable[[], Awaitable[object]]) -> None:
        """Faust would restart a failed agent past its batch, and would let a stray cancellation end a task unseen."""
        try:
            await work()
        except asyncio.CancelledError as error:
            await self.crash(RuntimeError("a task was cancelled", error))  # unread, if the app is stopping
            raise
        except Exception as error:
            await self.crash(error)

    def duty(self, work: Callable[[], Awaitable[object]]) -> None:
        """Run this from the app's start to its end."""
        self.task(lambda: self.vital(work), traced=False)

    def every(self, seconds: float, step: Callable[[], Awaitable[object]]) -> None:
        """A Faust timer. A step is never begun while the last one runs."""
        self.timer(seconds, traced=False)(lambda: self.vital(step))

    async def crash(self, reason: BaseException) -> None:
        self._failures.put_nowait(reason)

    async def on_first_start(self) -> None:
        """Faust would make folders for its tables."""

    async def on_started(self) -> None:
        self.flow_control.resume()  # Faust would do this after recovering its tables
        await self.on_started_init_extra_tasks()
