"""Supplier shortlists: answer each new procurement event, and count who took part in the past ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from purveyor.models.model_file import ModelFile
from purveyor.models.suppliers import storage
from purveyor.models.suppliers.data.history import outcomes, suppliers_in
from purveyor.models.suppliers.shortlist.fallback import MostActive
from purveyor.models.suppliers.shortlist.shortlist import Shortlister, SupplierEntry
from purveyor.models.suppliers.shortlist.supplier_index import SupplierIndex
from purveyor.schemas.inputs import Item, ProcurementEvent
from purveyor.schemas.topics import EVENTS, PARTICIPATIONS, RANKINGS, message_id
from purveyor.streams.kafka.batch import Batch, Received
from purveyor.streams.kafka.producer import Outgoing, as_event
from purveyor.streams.runtime.job import Job, JobResult, LostMessages, WorkerContext
from purveyor.streams.state.supplier_activity import ActivityState


@dataclass(frozen=True)
class Work:
    parts: set[tuple[str, str]]  # event and supplier
    asking: list[Received[ProcurementEvent]]


class Suppliers(Job[Work]):
    name = "suppliers"
    topics = remembers = (EVENTS, PARTICIPATIONS)
    answers_on = RANKINGS
    batch_size = 256

    def __init__(self, context: WorkerContext) -> None:
        super().__init__(context)
        self._directory = SupplierIndex()  # touched only on the job's thread
        self._changes = context.suppliers.changes()
        self._edits = 0
        context.suppliers.watchers.append(self._note_edit)
        self._model = context.serving.serve(self.name, self._load)
        self._activity = ActivityState(context.settings, self.ledger)
        self._plain_rule: tuple[dict[str, int], Shortlister] | None = None

    @property
    def revision(self) -> tuple[object, ...]:
        """Changes when a block, the directory or the model does."""
        return self._edits, self._model.card and self._model.card.version

    def _note_edit(self, _: Received[Any]) -> None:
        self._edits += 1

    async def start(self) -> None:
        await self._model.ready.wait()
        await self.context.suppliers.ready.wait()
        await self.compute(self._update_directory)

    def prepare(self, batch: Batch) -> Work:
        received = [one for one in batch.messages() if one.message is not None]
        parts = {(one.key["event_id"], supplier) for one in received for supplier in suppliers_in(one.message)}
        return Work(parts, [one for one in received if batch.topic is EVENTS and not one.history])

    async def answer(self, batch: Batch, work: Work) -> JobResult:
        # Counting again changes nothing, so it can come first, and history counts for the events in its own batch.
        await self._activity.add(batch, work.parts)
        if not work.asking:
            return JobResult()
        shortlister = await self._shortlister(batch)
        return JobResult(await self.compute(self._rankings, shortlister, work.asking), basis=shortlister.basis)

    async def suggest(self, items: Sequence[Item], k: int) -> list[list[SupplierEntry]]:
        """The suppliers best placed to supply each item."""
        await self._model.ready.wait()
        await self.context.suppliers.ready.wait()
        shortlister = await self._shortlister(None)
        await self.compute(self._update_directory)
        return await self.compute(shortlister.for_texts, [(item.name, item.category) for item in items], k)

    async def restore(self, recall: LostMessages) -> None:
        for topic in self.remembers:
            async for table in recall(topic):
                parts = outcomes({topic.name: table}).select("event_id", "supplier_id")
                await self._activity.add(None, parts.iter_rows())

    def _load(self, model: ModelFile | None) -> Shortlister | None:
        if model is None:
            return None
        scorer, settings = storage.load(model), self.context.settings.suppliers
        # A trial builds the model's indexes off the job's thread, and refuses a model that cannot answer.
        Shortlister(scorer, SupplierIndex(), settings).for_texts([("trial", None)])
        return Shortlister(scorer, self._directory, settings, model.card.version)

    async def _shortlister(self, batch: Batch | None) -> Shortlister:
        if self._model.current is not None:
            return self._model.current
        counts = await self._activity.most_active(batch)
        if self._plain_rule is None or self._plain_rule[0] != counts:
            self._plain_rule = counts, Shortlister(MostActive(counts), self._directory, self.context.settings.suppliers)
        return self._plain_rule[1]

    def _update_directory(self) -> None:
        for supplier_id, entry in self._changes().items():
            if entry is None:
                self._directory.remove(supplier_id)
            else:
                self._directory.put(entry)

    def _rankings(self, shortlister: Shortlister, asking: list[Received[Any]]) -> list[Outgoing]:
        self._update_directory()
        ids = [message_id(EVENTS.name, one.record.value) for one in asking]
        answers = shortlister.answer([one.message for one in asking if one.message], ids)
        return [as_event(RANKINGS, answer, one.record) for one, answer in zip(asking, answers, strict=True)]
