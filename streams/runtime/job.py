"""The shape that every job has, and what the worker lends it."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, TypeVar, TypeVarTuple

import polars as pl
from redis.asyncio import Redis

from purveyor.schemas.inputs import Item, Message, Supplier
from purveyor.schemas.outputs import Answer
from purveyor.schemas.settings import Settings
from purveyor.schemas.topics import ITEMS, SUPPLIERS, Topic
from purveyor.streams.archive.current import durable_table
from purveyor.streams.kafka.batch import Batch
from purveyor.streams.kafka.compacted_table import CompactedTable
from purveyor.streams.kafka.producer import Outgoing
from purveyor.streams.registry.loader import ModelLoader
from purveyor.streams.state.offsets import StateOffsets
from purveyor.streams.state.redis import redis_key

W = TypeVar("W")
T = TypeVar("T")
M = TypeVar("M", bound=Message)
J = TypeVar("J", bound="Job[Any]")
A = TypeVarTuple("A")

Forget = Callable[[Redis, Settings, str], Awaitable[None]]
"""Removes an id from a job's state."""

LostMessages = Callable[[Topic[Message]], AsyncIterator[pl.DataFrame]]
"""Gives a topic's lost messages in the form of `Batch.table`, in no set order, and perhaps some that were not lost."""


@dataclass(frozen=True)
class WorkerContext:
    """What the jobs of one worker share."""

    settings: Settings
    redis: Redis
    serving: ModelLoader
    jobs: dict[str, "Job[Any]"] = field(default_factory=dict)
    tables: dict[str, CompactedTable[Any]] = field(default_factory=dict)

    def table(self, topic: Topic[M]) -> CompactedTable[M]:
        """The current entries of a compacted topic. The worker follows those that jobs ask for in `__init__`."""
        if topic.name not in self.tables:
            self.tables[topic.name] = durable_table(self.settings, topic)
        return self.tables[topic.name]

    @property
    def suppliers(self) -> CompactedTable[Supplier]:
        return self.table(SUPPLIERS)

    @property
    def items(self) -> CompactedTable[Item]:
        return self.table(ITEMS)

    def job(self, kind: type[J]) -> J:
        """Another job of this worker. They are all there once `start` is called."""
        job = self.jobs[kind.name]
        assert isinstance(job, kind)
        return job


@dataclass(frozen=True)
class JobResult:
    outputs: Sequence[Outgoing] = ()
    remember: Callable[[], Awaitable[object]] | None = None
    """Writes the state, once the outputs are acknowledged, through a script of `offsets` that calls `advance()`.

    It may return a further JobResult, which is carried out in the same way.
    """
    basis: str = "model"
    """Of the outputs, for the metrics."""
    remembered: bool = False
    """There were no outputs, and the state is already written."""


class Job(Generic[W]):
    """A question that is asked of each message. Retries, dead letters and commits are the runtime's.

    An error in `retry.TRANSIENT` means "try again". Any other means that a message is bad: the batch is halved until
    it is found. So every step may be repeated, on the same messages or on some of them.
    """

    name: ClassVar[str]
    topics: ClassVar[tuple[Topic[Message], ...]]
    answers_on: ClassVar[Topic[Answer] | None] = None
    remembers: ClassVar[tuple[Topic[Message], ...]] = ()  # the topics that its state in Redis is made from
    forgets: ClassVar[Mapping[str, Forget]] = {}  # by role, for those whom its state can name
    batch_size: ClassVar[int]  # about what it can do in 100 ms
    at_once: ClassVar[int] = 0  # a batch this small is prepared on the loop, which is quicker than handing it over
    sweep_every: float | None = None  # seconds between calls of `sweep`; it may be set in `__init__`

    def __init__(self, context: WorkerContext) -> None:
        self.context = context
        key = redis_key(context.settings, "ledger", self.name)
        self.offsets = StateOffsets(context.redis, key, {topic.name for topic in self.remembers})
        self._thread = ThreadPoolExecutor(1, thread_name_prefix=self.name)

    def compute(self, function: Callable[[*A], T], *arguments: *A) -> asyncio.Future[T]:
        """Run on the job's one thread, where `prepare` runs too, so that neither the loop nor other jobs wait."""
        return asyncio.get_running_loop().run_in_executor(self._thread, function, *arguments)

    async def start(self) -> None:
        """Get ready to answer: wait for the model, and for any directory that it needs."""

    def prepare(self, batch: Batch) -> W:
        """Decode, and do whatever needs no state. This overlaps with the answering of the batch before."""
        raise NotImplementedError

    async def answer(self, batch: Batch, work: W) -> JobResult:
        raise NotImplementedError

    async def sweep(self, batch: Batch) -> JobResult:
        """Work that time makes due, with no message behind it. Every worker does it, between two batches.

        `batch` is empty, and is for the state's scripts. Do a bounded part: while there are outputs, it is called
        again at once.
        """
        return JobResult(remembered=True)

    async def restore(self, lost: LostMessages) -> None:
        """Merge lost messages into the state, answering none. Other workers may be writing to it meanwhile."""
