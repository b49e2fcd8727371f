"""Backorder alerts: score each snapshot, and publish the changes of status."""

from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Any, cast

import msgspec
import numpy as np
import polars as pl
import structlog
from numpy.typing import NDArray

from purveyor.models.backorder.scoring import COLUMNS, BackorderScorer
from purveyor.schemas import tables
from purveyor.schemas.topics import ALERTS, SNAPSHOTS, message_id
from purveyor.streams.agents.suppliers import Suppliers
from purveyor.streams.kafka.batch import Batch
from purveyor.streams.kafka.cluster import Cluster
from purveyor.streams.kafka.producer import as_event
from purveyor.streams.kafka.topic_reader import reading
from purveyor.streams.runtime.job import Job, JobResult, LostMessages, WorkerContext
from purveyor.streams.state.alerts import BETWEEN, HIGH, MARK_BYTES, MARK_HEADER, ROW, AlertRows, AlertState, state_keys

_SUPPLIERS = 3  # named in an alert

log = structlog.get_logger()


@dataclass(frozen=True)
class ScoredSnapshots:
    scorer: BackorderScorer
    positions: NDArray[np.intp]  # in the batch
    skus: list[str]
    locations: list[str | None]
    keys: list[str]
    rows: AlertRows


class Backorder(Job[ScoredSnapshots]):
    name = "backorder"
    topics = remembers = (SNAPSHOTS,)
    answers_on = ALERTS
    batch_size, at_once = 16_000, 500

    def __init__(self, context: WorkerContext) -> None:
        super().__init__(context)
        self._model = context.serving.serve(self.name, lambda model: BackorderScorer(model, context.settings.backorder))
        self._state = AlertState(context.settings, self.ledger)

    async def start(self) -> None:
        await self._model.ready.wait()
        await self.context.items.ready.wait()

    def prepare(self, batch: Batch) -> ScoredSnapshots:
        scorer, snapshots = self._model.current, batch.snapshots()
        live = ~snapshots.history if snapshots.history.any() else slice(None)
        columns = snapshots.columns
        inputs = columns.numbers[live, : len(COLUMNS)].astype(np.float32)
        probability = scorer.probabilities(inputs)
        if not np.isfinite(probability).all():
            raise ValueError("the model gave no probability")
        rows = np.zeros(len(inputs), ROW)
        rows["as_of"], rows["sent"] = snapshots.as_of[live], snapshots.sent[live]
        rows["offset"] = snapshots.offsets[live]
        rows["level"] = np.where(probability >= scorer.threshold, HIGH, probability >= scorer.clear)
        rows["probability"], rows["inputs"] = probability, inputs
        skus, locations = columns.texts["sku"][live].tolist(), columns.texts["location"][live].tolist()
        return ScoredSnapshots(scorer, columns.positions[live], skus, locations, state_keys(skus, locations), rows)

    async def answer(self, batch: Batch, work: ScoredSnapshots) -> JobResult:
        causes, changes = await self._state.claim(batch, work.keys, work.rows)
        if not causes:
            return JobResult(remembered=True)
        alerts = _alerts(work, causes, changes)
        await self._name_suppliers(alerts)
        outputs, published = [], []
        for cause, change, alert in zip(causes, changes, alerts, strict=True):
            key, value, headers = as_event(ALERTS, alert, batch.records[work.positions[cause]])
            mark = change.tobytes()[:MARK_BYTES]
            outputs.append((key, value, [*headers, (MARK_HEADER, mark.hex().encode())]))
            published.append((work.keys[cause], mark, value or b""))
        return JobResult(outputs, partial(self._record, batch, published), work.scorer.basis)

    async def _record(self, batch: Batch, published: list[tuple[str, bytes, bytes]]) -> JobResult | None:
        again, outputs = await self._state.record(batch, published), []
        for _, mark, json in again:
            key, _, headers = as_event(ALERTS, alert := msgspec.json.decode(json))
            outputs.append((key, json, [*headers, (MARK_HEADER, mark.hex().encode())]))
        return JobResult(outputs, partial(self._record, batch, again), alert["basis"]) if again else None

    async def restore(self, recall: LostMessages) -> None:
        """What is open comes from the alerts that were published, since another model may be serving by now."""
        settings = self.context.settings
        async with reading(Cluster.of(settings), settings.topic(ALERTS.name)) as reader:
            async for _, records in reader.catch_up():
                published = []
                for record in records:
                    if record.value and (mark := dict(record.headers).get(MARK_HEADER)):
                        alert = msgspec.json.decode(record.value)
                        (key,) = state_keys([alert["sku"]], [alert["location"]])
                        published.append((key, bytes.fromhex(mark.decode()), record.value))
                await self._state.record(None, published)
        async for table in recall(SNAPSHOTS):
            for part in table.filter(~pl.col("history")).iter_slices(self.batch_size):
                rows = np.zeros(len(part), ROW)
                rows["as_of"] = part["as_of"].dt.epoch("us").to_numpy() / 1e6
                rows["sent"] = part[tables.RECEIVED_AT].dt.epoch("ms").to_numpy()
                rows["offset"], rows["level"] = part["offset"].to_numpy(), BETWEEN
                await self._state.claim(None, state_keys(part["sku"].to_list(), part["location"].to_list()), rows)

    async def _name_suppliers(self, alerts: list[dict[str, Any]]) -> None:
        """Tell the planner whom to ask, where a firing alert's SKU is in the catalogue."""
        catalogue = self.context.items.entries
        firing = [alert for alert in alerts if alert["status"] == "firing"]
        items = {alert["sku"]: item for alert in firing if (item := catalogue.get(alert["sku"]))}
        if not items:
            return
        try:
            found = await cast(Suppliers, self.context.jobs[Suppliers.name]).suggest(list(items.values()), _SUPPLIERS)
        except Exception:  # an alert without suppliers is better than none
            log.exception("no suppliers could be named for an alert")
            return
        suggestions = dict(zip(items, found, strict=True))
        for alert in firing:
            if suggestions.get(alert["sku"]):
                alert["suppliers"] = suggestions[alert["sku"]]


def _alerts(work: ScoredSnapshots, causes: list[int], changes: AlertRows) -> list[dict[str, Any]]:
    scorer = work.scorer
    explanations = scorer.explain(np.ascontiguousarray(changes["inputs"]), changes["probability"])
    facts = changes[["as_of", "level", "turn", "probability"]].tolist()
    return [
        {
            "id": message_id(work.keys[cause], repr(as_of), level, turn),
            "sku": work.skus[cause],
            "location": work.locations[cause] or None,
            "status": "firing" if level == HIGH else "resolved",
            "probability": probability,
            "as_of": datetime.fromtimestamp(as_of, UTC),
            **explanation,
            "model_version": scorer.version,
            "basis": scorer.basis,
        }
        for cause, (as_of, level, turn, probability), explanation in zip(causes, facts, explanations, strict=True)
    ]
