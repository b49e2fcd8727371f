"""Item recommendations: merge each order or product into its buyer's history, and answer from that."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import TYPE_CHECKING, Any, ClassVar

from purveyor.models.items.data.assortment import Assortment, add_stock, sold_out
from purveyor.models.items.data.buyer_history import BuyerHistory, milliseconds, version_of
from purveyor.models.items.data.questions import DEFAULT_K, PLAIN_RULE, Lists, Question
from purveyor.models.items.ranking.fallback import Popularity
from purveyor.models.model_file import ModelFile
from purveyor.schemas.tables import RECEIVED_AT
from purveyor.schemas.topics import ORDERS, PRODUCTS, RECOMMENDATIONS, message_id
from purveyor.streams.agents.item_stock import ItemStock
from purveyor.streams.kafka.batch import Batch, Received, time_of
from purveyor.streams.kafka.consumer import Record
from purveyor.streams.kafka.producer import Outgoing, as_event
from purveyor.streams.runtime.job import Job, JobResult, LostMessages, WorkerContext
from purveyor.streams.state.buyers import AT_ONCE, BuyerState, Change, forget_buyer

if TYPE_CHECKING:
    from purveyor.models.items.ranking.recommender import Recommender
    from purveyor.streams.agents.encoder_process import EncoderProcess


@dataclass(frozen=True, slots=True)
class BuyerUpdate:
    """What one message tells of a buyer."""

    buyer: str
    told: BuyerHistory
    record: Record
    k: int
    answer_id: str | None  # None for history


class Decoded:
    """Recent buyers' stored histories, each also merged with the model's. Redis still decides: its bytes must match."""

    MOST_BYTES = 6_000_000  # as stored; some five times as much in memory

    def __init__(self) -> None:
        self._recommender: Recommender | None = None
        self._held: dict[str, tuple[bytes, BuyerHistory, BuyerHistory]] = {}
        self._bytes = 0

    def get(self, buyer: str, value: bytes, recommender: "Recommender | None") -> tuple[BuyerHistory, BuyerHistory]:
        if recommender is not self._recommender or self._bytes > self.MOST_BYTES:
            self._recommender, self._held, self._bytes = recommender, {}, 0
        if (held := self._held.get(buyer)) and held[0] == value:
            return held[1:]
        live = BuyerHistory.from_bytes(value)
        return live, recommender.model.history(buyer).merge(live) if recommender else live

    def put(self, buyer: str, value: bytes, live: BuyerHistory, whole: BuyerHistory) -> None:
        if held := self._held.get(buyer):
            self._bytes -= len(held[0])
        elif self._recommender:
            self._bytes += len(self._recommender.model.histories.get(buyer, b""))
        self._held[buyer] = value, live, whole
        self._bytes += len(value)


class Items(Job[list[BuyerUpdate]]):
    name = "items"
    topics = remembers = (ORDERS, PRODUCTS)
    answers_on = RECOMMENDATIONS
    forgets: ClassVar = {"buyer": forget_buyer}
    batch_size = 256

    def __init__(self, context: WorkerContext) -> None:
        super().__init__(context)
        self._model = context.serving.serve(self.name, self._load)
        self._state = BuyerState(context.settings, self.offsets)
        self._encoder: EncoderProcess | None = None
        self._catalogue_changes = context.items.changes()
        self._assortment, self._decoded = Assortment(), Decoded()  # touched only in `answer`, one step at a time
        self._stock = ItemStock(context.redis, context.settings, self._assortment.sold_out)

    async def start(self) -> None:
        await self._model.ready.wait()
        await self.context.items.ready.wait()

    def prepare(self, batch: Batch) -> list[BuyerUpdate]:
        return [_update(batch, one) for one in batch.messages() if one.message or batch.topic is PRODUCTS]

    async def answer(self, batch: Batch, work: list[BuyerUpdate]) -> JobResult:
        recommender, version = self._model.current or (None, None)
        stored = await self._state.read(batch, {update.buyer: None for update in work})
        popular = {} if recommender else await self._state.popular(batch)
        await self._stock.notice_deliveries()
        for attempt in count():
            lists, changes = await self.compute(self._rank, work, stored, recommender, popular)
            listed = {entry["item_id"] for answer in lists for entries in answer for entry in entries}
            thought_in_stock = listed - self._assortment.sold_out
            available = await self._stock.look_up(listed)
            if thought_in_stock.isdisjoint(sold_out(available)):
                break
            if attempt:  # what took their places was sold out too, so many may be
                await self._stock.look_up(recommender.model.catalogue.ids if recommender else popular)
        outputs = await self.compute(_outputs, work, lists, available, version)
        return JobResult(outputs, partial(self._state.write, batch, changes), "model" if version else PLAIN_RULE)

    async def restore(self, lost: LostMessages) -> None:
        for topic in self.remembers:
            async for table in lost(topic):
                for part in table.iter_slices(AT_ONCE):
                    await self._state.merge(None, await self.compute(_by_buyer, part.to_dicts()))

    def _load(self, file: ModelFile | None) -> "tuple[Recommender, str] | None":
        if file is None:
            return None
        from purveyor.models.items.model import ItemModel
        from purveyor.models.items.ranking.recommender import Recommender
        from purveyor.streams.agents.encoder_process import EncoderProcess

        self._encoder = self._encoder or EncoderProcess()
        model = ItemModel.from_tensors(file.tensors)
        recommender = Recommender(model, self._encoder.reader(model.variant, eager=bool(model.products)))
        # A trial builds the model's indexes off the job's thread, and refuses a model that cannot answer.
        recommender.recommend([Question("", BuyerHistory())])
        return recommender, file.card.version

    def _rank(
        self,
        work: list[BuyerUpdate],
        read: dict[str, bytes],
        recommender: "Recommender | None",
        popular: dict[str, int],
    ) -> tuple[list[Lists], list[Change]]:
        """Each message is answered from the stored state and the messages before it, however the batches fall."""
        self._assortment.update(self._catalogue_changes())
        popularity = Popularity(popular)
        stored = {buyer: self._decoded.get(buyer, value, recommender) for buyer, value in read.items()}
        merged, questions, lists = stored.copy(), [], []
        for update in work:
            live, whole = merged[update.buyer]
            merged[update.buyer] = live.merge(update.told), whole.merge(update.told)
            if not recommender:
                popularity.count(merged[update.buyer][0].items_changed(live))
            question = Question(update.buyer, merged[update.buyer][1], update.k)
            if update.answer_id and recommender:
                questions.append(question)
            elif update.answer_id:
                lists += popularity.recommend([question], self._assortment)
        if recommender:
            lists = recommender.recommend(questions, self._assortment)
        changes = []
        for buyer, (live, whole) in merged.items():
            if live != stored[buyer][0]:
                changes.append(Change.of(buyer, read[buyer], stored[buyer][0], live))
                self._decoded.put(buyer, changes[-1].value, live, whole)
        return lists, changes


def _outputs(
    work: list[BuyerUpdate], lists: list[Lists], available: dict[str, float], version: str | None
) -> list[Outgoing]:
    add_stock(lists, available)
    return [
        as_event(RECOMMENDATIONS, answer.as_answer(update.answer_id or "", update.buyer, version), update.record)
        for update, answer in zip((update for update in work if update.answer_id), lists, strict=True)
    ]


def _update(batch: Batch, one: Received[Any]) -> BuyerUpdate:
    record = one.record
    fields: dict[str, Any] = one.message.model_dump() if one.message else one.key
    fields |= {"deleted": not one.message, "dated": one.dated, "history": one.history}
    told = _told(fields | {RECEIVED_AT: time_of(record), "offset": record.offset})
    # By its place in Kafka: the same message, published again, may be due another answer.
    answer_id = message_id(batch.topic.name, batch.partitions[one.position], record.offset, record.timestamp)
    return BuyerUpdate(
        one.key["buyer_id"], told, record, fields.get("k") or DEFAULT_K, None if one.history else answer_id
    )


def _told(row: Mapping[str, Any]) -> BuyerHistory:
    """Of a row of `Batch.table`."""
    if "product_id" in row:
        written = version_of(milliseconds(row[RECEIVED_AT]), row["offset"])
        if row["deleted"]:
            return BuyerHistory.of_removal(row["product_id"], written)
        return BuyerHistory.of_product(row, written)
    if row["deleted"]:
        return BuyerHistory()
    # When history was uploaded says nothing of its orders. They stay undated, as they are in the file.
    undated = row["history"] and not row["dated"]
    return BuyerHistory.of_order({**row, "ordered_at": None} if undated else row, row["offset"])


def _by_buyer(rows: list[dict[str, Any]]) -> dict[str, BuyerHistory]:
    told = defaultdict(list)
    for row in rows:
        told[row["buyer_id"]].append(_told(row))
    return {buyer: BuyerHistory().merge(*parts) for buyer, parts in told.items()}
