"""Supplier shortlists: answer each new procurement event, and learn from each outcome as it comes."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar, TypeVar

import polars as pl

from purveyor.models.model_file import ModelFile
from purveyor.models.suppliers import storage
from purveyor.models.suppliers.shortlist.fallback import MostActive
from purveyor.models.suppliers.shortlist.shortlist import Shortlister, SupplierEntry
from purveyor.models.suppliers.shortlist.supplier_index import SupplierIndex
from purveyor.schemas.inputs import Item, ProcurementEvent
from purveyor.schemas.tables import RECEIVED_AT, to_messages
from purveyor.schemas.topics import DECISIONS, EVENTS, PARTICIPATIONS, RANKINGS, Topic, message_id
from purveyor.streams.kafka.batch import Batch, Received, time_of
from purveyor.streams.kafka.producer import as_event
from purveyor.streams.runtime.job import Job, JobResult, LostMessages, WorkerContext
from purveyor.streams.state.recent_outcomes import Changes, EventNews, RecentOutcomes
from purveyor.streams.state.supplier_activity import ActivityState, forget_purchaser, forget_supplier
from purveyor.streams.state.supplier_directory import SupplierDirectory, publish_decisions

T = TypeVar("T")


@dataclass(frozen=True)
class Work:
    news: list[EventNews]
    asking: dict[str, Received[ProcurementEvent]]  # by the id of the answer


@dataclass
class Serving:
    """A version of the model, and how far it has followed the outcomes."""

    shortlister: Shortlister | None = None  # None for the plain rule
    names: dict[str, str] = field(default_factory=dict)  # that the directory has yet to be told
    last_change: int = 0


class Suppliers(Job[Work]):
    name = "suppliers"
    topics = remembers = (EVENTS, PARTICIPATIONS)
    answers_on = RANKINGS
    forgets: ClassVar = {"supplier": forget_supplier, "purchaser": forget_purchaser}
    batch_size = 256
    sweep_every = 1

    def __init__(self, context: WorkerContext) -> None:
        super().__init__(context)
        self._directory = SupplierDirectory(context.suppliers, context.table(DECISIONS))
        self._model = context.serving.serve(self.name, self._load)
        self._activity = ActivityState(context.settings, self.offsets)
        self._recent = RecentOutcomes(context.settings, self.offsets)
        self._plain_rule: tuple[dict[str, int], Shortlister] | None = None
        self._following = asyncio.Lock()

    @property
    def revision(self) -> tuple[object, ...]:
        """Changes when a block, the directory or the model does."""
        return self._directory.edits, self._model.card and self._model.card.version

    async def start(self) -> None:
        await self._model.ready.wait()
        await self._directory.wait()

    def prepare(self, batch: Batch) -> Work:
        news, asking = [], {}
        for one in batch.messages():
            if one.message is not None:
                record = one.record
                news.append(EventNews.of(one.message, time_of(record), record.offset))
                if batch.topic is EVENTS and not one.history:
                    # Of the record, not its content: an event that is published again gets a new answer.
                    asking[message_id(EVENTS.name, batch.partitions[one.position], record.offset, record.timestamp)] = (
                        one
                    )
        return Work(news, asking)

    async def answer(self, batch: Batch, work: Work) -> JobResult:
        # Merging again changes nothing, so it can come first, and history counts for the events in its own batch.
        await self._remember(batch, work.news)
        if not work.asking:
            return JobResult()
        return await self.use(partial(_rankings, work.asking), batch)

    async def sweep(self, batch: Batch) -> JobResult:
        """Keep up while no event comes, and put the directory's blocks where compaction leaves them alone."""
        if decisions := await self.compute(self._directory.uncopied):
            await publish_decisions(self.context.settings, decisions)
        await self.follow(batch)
        return JobResult(remembered=True)

    async def restore(self, lost: LostMessages) -> None:
        for topic in self.remembers:
            async for table in lost(topic):
                for part in table.iter_slices(2000):
                    await self._remember(None, await self.compute(_news, topic, part))

    async def suggest(self, items: Sequence[Item], k: int) -> list[list[SupplierEntry]]:
        """The suppliers best placed to supply each item."""
        texts = [(item.name, item.category) for item in items]
        return await self.use(lambda shortlister: shortlister.for_texts(texts, k))

    async def use(self, ask: Callable[[Shortlister], T], batch: Batch | None = None) -> T:
        """Call `ask`, on the job's thread, with a shortlister that knows the latest outcomes and blocks."""
        await self.start()
        shortlister = (await self.follow(batch)).shortlister or await self._by_rule(batch)
        return await self.use_directory(lambda _: ask(shortlister))

    async def use_directory(self, ask: Callable[[SupplierIndex], T]) -> T:
        """The same with the directory alone, which needs neither the model nor Redis."""

        def with_latest_blocks() -> T:
            self._directory.catch_up()
            return ask(self._directory.index)

        await self._directory.wait()
        return await self.compute(with_latest_blocks)

    async def follow(self, batch: Batch | None = None) -> Serving:
        """Tell the serving model of the outcomes that any worker has stored since it was last told."""
        async with self._following:
            serving = self._model.current
            if serving.names:
                await self.compute(self._directory.index.names.update, serving.names)
                serving.names = {}
            while changes := await self._recent.changes(batch, serving.last_change):
                await self.compute(self._learn, serving, changes)
            return serving

    def _learn(self, serving: Serving, changes: Changes) -> None:
        self._directory.catch_up()
        self._directory.index.names.update(changes.names)
        if serving.shortlister:
            serving.shortlister.learn(changes.outcomes)
        serving.last_change = changes.last

    async def _remember(self, batch: Batch | None, news: list[EventNews]) -> None:
        await self._activity.add(batch, {(one.event_id, supplier) for one in news for supplier in one.stages})
        await self._recent.add(batch, news)

    def _load(self, model: ModelFile | None) -> Serving:
        if model is None:
            return Serving()
        scorer, settings = storage.load(model), self.context.settings.suppliers
        # A trial builds the model's indexes off the job's thread, and refuses a model that cannot answer.
        if not Shortlister(scorer, SupplierIndex(), settings).for_texts([("trial", None)])[0]:
            raise ValueError("it gives no supplier a score")
        shortlister = Shortlister(scorer, self._directory.index, settings, model.card.version)
        return Serving(shortlister, storage.stored_names(model))

    async def _by_rule(self, batch: Batch | None) -> Shortlister:
        counts = await self._activity.most_active(batch)
        if self._plain_rule is None or self._plain_rule[0] != counts:
            settings = self.context.settings.suppliers
            self._plain_rule = counts, Shortlister(MostActive(counts), self._directory.index, settings)
        return self._plain_rule[1]


def _rankings(asking: dict[str, Received[Any]], shortlister: Shortlister) -> JobResult:
    answers = shortlister.answers([one.message for one in asking.values() if one.message], list(asking))
    outputs = [as_event(RANKINGS, answer, one.record) for one, answer in zip(asking.values(), answers, strict=True)]
    return JobResult(outputs, basis=shortlister.basis)


def _news(topic: Topic[Any], table: pl.DataFrame) -> list[EventNews]:
    table = table.filter(~pl.col("deleted"))
    return list(map(EventNews.of, to_messages(topic, table), table[RECEIVED_AT], table["offset"]))
