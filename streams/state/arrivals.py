"""Snapshots from Kafka or from the archive, grouped by the item whose record they go into."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from purveyor.models.backorder.memory.batch import StockRows, Texts
from purveyor.models.backorder.memory.records import STAMP, Incoming
from purveyor.models.backorder.snapshots import STATED
from purveyor.schemas.tables import RECEIVED_AT
from purveyor.streams.kafka.snapshot_batch import NUMBERS, Snapshots
from purveyor.streams.state.alerts import state_keys

_TEXTS = ("sku", "location", "supplier_id")
_STATED, _RETIRED = [NUMBERS.index(name) for name in STATED], NUMBERS.index("discontinued")


@dataclass(frozen=True)
class Arrivals:
    incoming: Incoming
    positions: NDArray[np.intp]  # of each row in its batch
    # Of each item:
    keys: list[str]
    skus: Texts
    locations: Texts

    @classmethod
    def of_batch(cls, snapshots: Snapshots) -> Self:
        columns = snapshots.columns
        times = snapshots.as_of, snapshots.sent, snapshots.offsets
        texts, numbers = [columns.texts[name] for name in _TEXTS], columns.numbers.astype(np.float32)
        return cls._of(texts, numbers, times, ~np.isnan(columns.seconds), snapshots.history, columns.positions)

    @classmethod
    def of_table(cls, table: pl.DataFrame) -> Self:
        """In the form of `Batch.table`."""
        table = table.sort(RECEIVED_AT, "offset")
        times = table["as_of"].dt.epoch("us").to_numpy() / 1e6, table[RECEIVED_AT].dt.epoch("ms"), table["offset"]
        texts = [np.array(table[name].to_list(), object) for name in _TEXTS]
        numbers = table.select(NUMBERS).cast(pl.Float32).to_numpy()
        return cls._of(
            texts, numbers, times, table["dated"].to_numpy(), table["history"].to_numpy(), np.arange(len(table))
        )

    @classmethod
    def _of(
        cls, texts: list[Texts], numbers: Any, times: tuple[Any, ...], dated: Any, history: Any, positions: Any
    ) -> Self:
        skus, locations, suppliers = texts
        locations = np.where(locations.astype(bool), locations, None)  # type: ignore[call-overload]
        stamps = np.empty(len(skus), STAMP)
        stamps["as_of"], stamps["sent"], stamps["offset"] = times
        keys = state_keys(skus.tolist(), locations.tolist())
        distinct, items = list(dict.fromkeys(keys)), np.arange(len(keys))
        if len(distinct) < len(keys):
            places = {key: place for place, key in enumerate(distinct)}
            items = np.array([places[key] for key in keys], np.intp)
        rows = StockRows(skus, locations, suppliers, times[0], numbers[:, _STATED], numbers[:, _RETIRED] == 1)
        some = np.empty(len(distinct), np.intp)
        some[items] = np.arange(len(items))
        return cls(Incoming(rows, stamps, dated, history, items), positions, distinct, skus[some], locations[some])
