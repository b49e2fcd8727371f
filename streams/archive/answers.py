"""Answers as the archive keeps them: what was named, by which version and when, without scores or reasons."""

from datetime import datetime
from typing import Any

import msgspec
import polars as pl

from purveyor.schemas import topics
from purveyor.schemas.tables import RECEIVED_AT, TIME
from purveyor.streams.kafka.batch import Batch, time_of


class _Answer(msgspec.Struct, gc=False):
    id: str
    model_version: str | None


class _Supplier(msgspec.Struct, gc=False):
    supplier_id: str


class _Item(msgspec.Struct, gc=False):
    item_id: str


class _Ranking(_Answer):
    event_id: str
    suppliers: list[_Supplier]

    def row(self) -> tuple[object, ...]:
        return self.event_id, [entry.supplier_id for entry in self.suppliers]


class _Recommendation(_Answer):
    buyer_id: str
    new_items: list[_Item]
    next_order: list[_Item]

    def row(self) -> tuple[object, ...]:
        return self.buyer_id, [entry.item_id for entry in self.new_items], [entry.item_id for entry in self.next_order]


class _Alert(_Answer):
    sku: str
    location: str | None
    status: str
    as_of: datetime
    severity: str | None = None
    change: str | None = None

    def row(self) -> tuple[object, ...]:
        return self.sku, self.location, self.status, self.as_of, self.severity, self.change


_TEXT, _IDS = pl.String(), pl.List(pl.String)
_SHAPES: dict[str, tuple[Any, dict[str, pl.DataType]]] = {
    topics.RANKINGS.name: (_Ranking, {"event_id": _TEXT, "suppliers": _IDS}),
    topics.RECOMMENDATIONS.name: (_Recommendation, {"buyer_id": _TEXT, "new_items": _IDS, "next_order": _IDS}),
    topics.ALERTS.name: (
        _Alert,
        {"sku": _TEXT, "location": _TEXT, "status": _TEXT, "as_of": TIME, "severity": _TEXT, "change": _TEXT},
    ),
}
ANSWERS = (topics.RANKINGS, topics.RECOMMENDATIONS, topics.ALERTS)


def answer_table(batch: Batch) -> pl.DataFrame:
    """Records that are not answers are left out."""
    shape, columns = _SHAPES[batch.topic.name]
    decode, rows = msgspec.json.Decoder(shape).decode, []
    for partition, record in zip(batch.partitions, batch.records, strict=True):
        try:
            answer = decode(record.value or b"")
        except (msgspec.DecodeError, ValueError, RecursionError):
            continue
        rows.append((answer.id, answer.model_version, *answer.row(), partition, record.offset, time_of(record)))
    origin = {"partition": pl.Int32(), "offset": pl.Int64(), RECEIVED_AT: TIME}
    return pl.DataFrame(rows, {"id": _TEXT, "model_version": _TEXT, **columns, **origin}, orient="row")
