"""Backorder risk for a batch of snapshots, and the level of alert that each calls for."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from purveyor.models.backorder.alerts.status import CRITICAL, DOUBTFUL, HIGH, MEDIUM, NEAR, SAFE
from purveyor.models.backorder.alerts.supply import OnOrder, Supply
from purveyor.models.backorder.memory import track_records
from purveyor.models.backorder.memory.batch import StockRows
from purveyor.models.backorder.network import Network, sigmoid
from purveyor.models.backorder.snapshots import POOLED, Floats, matrix, out_of_stock
from purveyor.models.model_file import ModelFile
from purveyor.schemas.settings.backorder import BackorderSettings

RULE = "days-of-cover"
_CALLS = np.array([SAFE, DOUBTFUL, NEAR, MEDIUM, HIGH, CRITICAL], np.int8)
_ODDS = np.array([1 / 4, 1 / 2, 1, 3, 9])  # of the threshold's, at which each call but the first begins
_HIGHEST_CLEARING = 0.8  # of the threshold


@dataclass(frozen=True)
class Scored:
    rows: StockRows
    supply: Supply
    probabilities: Floats
    out_of_stock: NDArray[np.bool_]
    calls: NDArray[np.int8]  # a level, or NEAR, DOUBTFUL or SAFE
    on_order: OnOrder

    def part(self, chosen: Sequence[int], settings: BackorderSettings) -> Self:
        rows, some = self.rows[list(chosen)], list(chosen)
        on_order = {place: self.on_order[row] for place, row in enumerate(chosen) if row in self.on_order}
        supply = Supply(rows.x, rows.at, on_order, settings)
        return type(self)(rows, supply, self.probabilities[some], self.out_of_stock[some], self.calls[some], on_order)


class BackorderScorer:
    """With no model, it is the plain rule."""

    def __init__(self, model: ModelFile | None, settings: BackorderSettings) -> None:
        self.settings, self._tensors = settings, model.tensors if model else {}
        self.network = Network(model.tensors) if model else None
        self.version = model.card.version if model else None
        self.basis = "model" if model else RULE
        if settings.threshold is not None:
            threshold = settings.threshold
        elif model is None:
            threshold = 0.5  # a cost ratio needs real probabilities
        else:
            threshold = 1 / (1 + settings.cost_ratio) if settings.cost_ratio else model.tensors["threshold"][0]
        # Exact as float32, so that a comparison comes out the same in either precision.
        self.threshold = float(np.float32(threshold))
        steps = _ODDS * threshold / (1 - threshold + _ODDS * threshold)
        steps[:3] = *np.minimum(steps[:2], _HIGHEST_CLEARING * threshold), self.threshold
        self._steps = steps.astype(np.float32)

    def probabilities(self, x: Floats) -> Floats:
        """[rows, INPUTS] to [rows]."""
        if self.network:
            return sigmoid(self.network.logits(x))
        return self._rule(Supply(x, np.zeros(len(x)), {}, self.settings), out_of_stock(x))

    def __call__(self, rows: StockRows, on_order: OnOrder) -> Scored:
        """An empty shelf and waiting customers are facts, and the probability decides the rest."""
        x, names = rows.x, (rows.locations, rows.skus, rows.suppliers)
        track_records.look_up(self._tensors, x, rows.at, names)
        supply, out = Supply(x, rows.at, on_order, self.settings), out_of_stock(x) & ~rows.retired
        probabilities = self.probabilities(x) if self.network else self._rule(supply, out)
        if not np.isfinite(probabilities).all():
            raise ValueError("the model gave no probability")
        probabilities[rows.retired] = 0
        calls = _CALLS[self._steps.searchsorted(probabilities, "right")]
        calls[supply.stock <= 0] = SAFE
        calls[out | (supply.owed > supply.stock)] = CRITICAL
        calls[rows.retired] = SAFE
        return Scored(rows, supply, probabilities, out, calls, on_order)

    def labelled(self, table: pl.DataFrame) -> Scored:
        """Rows that have their memory already. Any that have track records keep them."""
        names = "sku", "location", "supplier_id"
        skus, locations, suppliers = (np.array(table[name].to_list(), object) for name in names)
        at: Any = table["as_of"].dt.epoch("s").fill_null(2**32).to_numpy() * (POOLED[0] not in table.columns)
        return self(StockRows(skus, locations, suppliers, at, matrix(table), np.zeros(len(table), bool)), {})

    @staticmethod
    def _rule(supply: Supply, out: NDArray[np.bool_]) -> Floats:
        return np.where(supply.stock > 0, supply.risk(), out).astype(np.float32)
