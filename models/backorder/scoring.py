"""`score backorder`: a folder of tables replayed in time order, with an answer for each snapshot."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from purveyor.models.backorder.alerts import advice
from purveyor.models.backorder.alerts.message import Alert, alerts
from purveyor.models.backorder.alerts.scorer import BackorderScorer, Scored
from purveyor.models.backorder.alerts.status import CLOSED
from purveyor.models.backorder.alerts.supply import open_orders
from purveyor.models.backorder.memory.replay import Replay
from purveyor.models.backorder.snapshots import COLUMNS, matrix
from purveyor.models.model_file import ModelFile
from purveyor.schemas import topics
from purveyor.schemas.inputs import PurchaseOrder
from purveyor.schemas.settings import Settings
from purveyor.schemas.tables import Tables, table_of, to_messages

__all__ = ["COLUMNS", "BackorderScorer", "latest", "matrix", "score"]

_SLICE = 20_000  # rows


def score(model: ModelFile | None, tables: Tables, settings: Settings) -> Iterator[Alert]:
    """An answer for every snapshot, in the order given."""
    run = _Run(model, tables, settings)
    return run.answers(np.arange(len(run.replay.snapshots)))


def latest(model: ModelFile | None, tables: Tables, settings: Settings) -> Iterator[Alert]:
    """An answer for each item's newest snapshot."""
    run = _Run(model, tables, settings)
    return run.answers(run.latest)


class _Run:
    """Purchase orders and transfers tell of the present, so only an item's newest snapshot gets them."""

    def __init__(self, model: ModelFile | None, tables: Tables, settings: Settings) -> None:
        self.scorer, self.replay = BackorderScorer(model, settings.backorder), Replay(tables)
        self.latest = self.replay.latest()
        self._purchases: dict[str, list[PurchaseOrder]] = defaultdict(list)
        purchases = table_of(topics.PURCHASE_ORDERS, tables).unique(
            ("order_id", "sku"), keep="last", maintain_order=True
        )
        for order in to_messages(topics.PURCHASE_ORDERS, purchases):
            self._purchases[order.sku].append(order)
        self._transfers = self._find_transfers()

    def answers(self, chosen: NDArray[Any]) -> Iterator[Alert]:
        for some, scored in self._scored(chosen):
            for row, alert in zip(some.tolist(), alerts(self.scorer, scored, self.replay.memory), strict=True):
                alert["transfer"] = self._transfers.get(row)
                yield alert

    def _scored(self, chosen: NDArray[Any]) -> Iterator[tuple[NDArray[Any], Scored]]:
        for start in range(0, len(chosen), _SLICE):
            some = chosen[start : start + _SLICE]
            rows = self.replay.rows(some)
            on_order = {
                row: open_orders(self._purchases[rows.skus[row]], rows.locations[row], self.replay.sole[some[row]])
                for row in (np.flatnonzero(np.isin(some, self.latest)).tolist() if self._purchases else ())
            }
            yield some, self.scorer(rows, on_order)

    def _find_transfers(self) -> dict[int, object]:
        skus = self.replay.snapshots["sku"][self.latest]
        by_sku: dict[str, dict[str, tuple[int, float]]] = defaultdict(dict)
        for some, scored in self._scored(self.latest[skus.is_duplicated().to_numpy()]):
            rows, balances = scored.rows, advice.balances(scored.supply, scored.calls > CLOSED, self.scorer.settings)
            for place in np.flatnonzero((balances != 0) & rows.locations.astype(bool) & ~rows.retired).tolist():
                by_sku[rows.skus[place]][rows.locations[place]] = int(some[place]), float(balances[place])
        return {
            places[location][0]: transfer
            for places in by_sku.values()
            for location, transfer in advice.transfers([(name, units) for name, (_, units) in places.items()]).items()
        }
