"""Backorder alerts: remember each item's stock and orders, score its snapshots, and publish what changes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from time import monotonic, time

import msgspec
import structlog

from purveyor.models.backorder.alerts.message import Alert
from purveyor.models.backorder.alerts.scorer import BackorderScorer
from purveyor.models.backorder.alerts.tracking import Judgement, Tracking
from purveyor.models.backorder.memory.records import ItemRecords
from purveyor.schemas.tables import is_timely
from purveyor.schemas.topics import ALERTS, ORDERS, PURCHASE_ORDERS, SNAPSHOTS
from purveyor.streams.agents.suppliers import Suppliers
from purveyor.streams.alerts.assessment import Assessment
from purveyor.streams.alerts.sweep import IDLE, Sweep
from purveyor.streams.kafka.batch import Batch
from purveyor.streams.kafka.cluster import Cluster
from purveyor.streams.kafka.consumer import Record
from purveyor.streams.kafka.producer import as_event
from purveyor.streams.kafka.topic_reader import reading
from purveyor.streams.runtime.job import Job, JobResult, LostMessages, WorkerContext
from purveyor.streams.state import demand
from purveyor.streams.state.alerts import MARK_HEADER, StoredAlert, published
from purveyor.streams.state.arrivals import Arrivals
from purveyor.streams.state.offsets import StateLost, StateOffsets
from purveyor.streams.state.redis import redis_key
from purveyor.streams.state.stock import Stock, StockWriter, StoredItems

_SUPPLIERS = 3  # named in an alert
_MARKERS = 3  # offsets at the end of a partition that may be those of transactions, not of messages

log = structlog.get_logger()


@dataclass(frozen=True)
class Judged:
    records: ItemRecords
    packed: list[bytes]
    judgement: Judgement


class Backorder(Job[Arrivals | list[demand.Line]]):
    name = "backorder"
    topics = remembers = (SNAPSHOTS, ORDERS)
    answers_on = ALERTS
    batch_size, at_once = 8000, 500
    sweep_every = IDLE

    def __init__(self, context: WorkerContext) -> None:
        super().__init__(context)
        settings, remembered = context.settings, {topic.name for topic in self.remembers}
        self.offsets = StateOffsets(context.redis, redis_key(settings, "ledger", "stock"), remembered)
        self._model = context.serving.serve(self.name, lambda model: BackorderScorer(model, settings.backorder))
        self._stock = Stock(settings, context.redis)
        self._writer, self._sweep = (
            StockWriter(settings, self._stock, self.offsets),
            Sweep(self._stock, self._is_caught_up),
        )
        self._assessment = Assessment(self._stock, context.items.entries)
        self._item_changes, self._purchase_changes = context.items.changes(), context.table(PURCHASE_ORDERS).changes()
        self._revision = 0  # of the catalogue and the purchase orders
        self._suggested: tuple[object, dict[str, object]] = None, {}

    async def start(self) -> None:
        for needed in self._model, self.context.items, self.context.table(PURCHASE_ORDERS):
            await needed.ready.wait()

    def prepare(self, batch: Batch) -> Arrivals | list[demand.Line]:
        if batch.topic is SNAPSHOTS:
            return Arrivals.of_batch(batch.snapshots())
        lines = demand.lines_of(batch.table())
        batch.rejected.clear()  # the items job writes their dead letters
        return lines

    async def answer(self, batch: Batch, work: Arrivals | list[demand.Line]) -> JobResult:
        if isinstance(work, list):
            await self._stock.demand.add(self.offsets, batch, work)
            return JobResult(remembered=True)
        self._sweep.busy_at = monotonic()
        self._follow_tables()
        while True:
            stored = await self._stock.read(work.keys)
            records = partial(ItemRecords, work.skus, work.locations, stored.packed)
            judged = await self._judge(stored, work, records, lambda tracking: tracking.observe(work.incoming))
            causes = [batch.records[work.positions[change.cause or 0]] for change in judged.judgement.changes]
            if result := await self._claim(batch, stored, judged, {}, causes):
                return result

    async def sweep(self, batch: Batch) -> JobResult:
        """One worker keeps every item's alert true between its snapshots."""
        self._follow_tables()
        result, sweep = None, self._sweep
        inputs = self._model.current.version, self.context.job(Suppliers).revision, self._revision
        if (SNAPSHOTS.name, 0) not in batch.done:
            self.sweep_every = IDLE
            return JobResult(remembered=True)
        keys = await sweep.step(inputs)
        while keys and not result:
            stored = await self._stock.read(keys)
            records = stored.records()
            sweep.saw(records)
            judged = await self._judge(stored, records, lambda: records, lambda own: own.review(time(), sweep.clocks))  # noqa: B023
            concerned = [keys[item] for item in judged.judgement.current]
            shown = dict(zip(concerned, await self._stock.shown(concerned), strict=True))
            result = await self._claim(batch, stored, judged, shown, [None] * len(judged.judgement.changes))
        self.sweep_every = sweep.pause()
        return result or JobResult(remembered=True)

    async def restore(self, lost: LostMessages) -> None:
        """What is open comes from the alerts that were published, since another model may be serving by now."""
        settings = self.context.settings
        async with reading(Cluster.of(settings), settings.topic(ALERTS.name)) as reader:
            async for _, records in reader.catch_up():
                await self._restore_alerts(list(published(records)))
        async for table in lost(SNAPSHOTS):
            timely = table.filter(is_timely("as_of"))
            for part in timely.iter_slices(self.batch_size):
                await self._restore_snapshots(await self.compute(Arrivals.of_table, part))
        async for table in lost(ORDERS):
            timely = table.filter(is_timely("ordered_at"))
            await self._stock.demand.add(self.offsets, None, await self.compute(demand.lines_of, timely))
        await self._writer.drop_format_1()

    async def _is_caught_up(self) -> bool:
        """Whether all workers together have handled every snapshot."""
        settings = self.context.settings
        async with reading(Cluster.of(settings), settings.topic(SNAPSHOTS.name), from_start=False) as reader:
            ends = {(SNAPSHOTS.name, number): end - _MARKERS for number, end in reader.end.items() if end > _MARKERS}
        try:
            await self.offsets.check(ends)
        except StateLost:
            return False
        return True

    def _follow_tables(self) -> None:
        items, purchases = self._item_changes(), self._purchase_changes()
        self._assessment.update_purchases(purchases)
        self._revision += bool(items or purchases)
        for sku in items:
            self._suggested[1].pop(sku, None)

    async def _judge(
        self,
        stored: StoredItems,
        items: Arrivals | ItemRecords,
        unpack: Callable[[], ItemRecords],
        judge: Callable[[Tracking], Judgement],
    ) -> Judged:
        scorer, around = self._model.current, await self._assessment.surroundings(stored, items.skus, items.locations)

        def work() -> Judged:
            records = unpack()
            judgement = judge(Tracking(scorer, records, around))
            return Judged(records, records.pack(), judgement)

        size = len(items.positions) if isinstance(items, Arrivals) else len(items)
        judged = work() if size <= self.at_once else await self.compute(work)
        changed = (change.alert for change in judged.judgement.changes)
        alerts = list({id(alert): alert for alert in (*changed, *judged.judgement.current.values())}.values())
        await self._assessment.add_neighbours(alerts, judged.records)
        await self._name_suppliers(alerts)
        return judged

    async def _claim(
        self,
        batch: Batch,
        stored: StoredItems,
        judged: Judged,
        shown: Mapping[str, bytes | None],
        causes: Sequence[Record | None],
    ) -> JobResult | None:
        """Write the records, with the changes in the outbox. None if another worker wrote one of them first."""
        keys, encode, judgement = stored.keys, msgspec.json.encode, judged.judgement
        changes = [StoredAlert(keys[one.item], one.number, one.mark, encode(one.alert)) for one in judgement.changes]
        now = {keys[item]: encode(one) if one["status"] == "firing" else b"" for item, one in judgement.current.items()}
        now = {key: json for key, json in now.items() if json != shown.get(key)}
        is_due = len(batch) or now or judged.packed != stored.packed
        if is_due and not await self._writer.write(batch, stored, judged.packed, now, changes):
            return None
        return self._sending(batch, [*stored.unsent, *changes], [*[None] * len(stored.unsent), *causes])

    def _sending(self, batch: Batch, alerts: list[StoredAlert], causes: Sequence[Record | None]) -> JobResult:
        async def sent() -> JobResult | None:
            again = await self._writer.sent(batch, alerts)
            return self._sending(batch, again, [None] * len(again)) if again else None

        outputs = []
        for alert, cause in zip(alerts, causes, strict=True):
            key, _, headers = as_event(ALERTS, alert.names(), cause)
            outputs.append((key, alert.json, [*headers, (MARK_HEADER, alert.mark.hex().encode())]))
        return JobResult(outputs, sent, self._model.current.basis) if alerts else JobResult(remembered=True)

    async def _restore_alerts(self, alerts: list[StoredAlert]) -> None:
        places = {key: item for item, key in enumerate(dict.fromkeys(alert.key for alert in alerts))}

        def merge(stored: StoredItems) -> tuple[list[bytes], list[StoredAlert]]:
            records = stored.records()
            taken = [alert for alert in alerts if records.restore(places[alert.key], alert.marks)]
            return records.pack(), taken

        while alerts:
            stored = await self._stock.read(list(places))
            packed, taken = await self.compute(merge, stored)
            shown = {alert.key: alert.json if alert.marks["status"]["level"][0] else b"" for alert in taken}
            if await self._writer.write(None, stored, packed, shown, taken):
                return

    async def _restore_snapshots(self, work: Arrivals) -> None:
        def merge(stored: StoredItems) -> list[bytes]:
            records = ItemRecords(work.skus, work.locations, stored.packed)
            records.take_lost(work.incoming)
            return records.pack()

        while True:
            stored = await self._stock.read(work.keys)
            if await self._writer.write(None, stored, await self.compute(merge, stored), {}, []):
                return

    async def _name_suppliers(self, alerts: list[Alert]) -> None:
        """Tell the planner whom to ask, where a firing alert's SKU is in the catalogue."""
        catalogue, suppliers = self.context.items.entries, self.context.job(Suppliers)
        if self._suggested[0] != suppliers.revision:
            self._suggested = suppliers.revision, {}
        known, firing = self._suggested[1], [alert for alert in alerts if alert["status"] == "firing"]
        items = {sku: item for alert in firing if (sku := alert["sku"]) not in known and (item := catalogue.get(sku))}
        try:
            if items:
                known.update(zip(items, await suppliers.suggest(list(items.values()), _SUPPLIERS), strict=True))
        except Exception:  # an alert without suppliers is better than none
            log.exception("no suppliers could be named for an alert")
        for alert in firing:
            if known.get(alert["sku"]):
                alert["suppliers"] = known[alert["sku"]]
