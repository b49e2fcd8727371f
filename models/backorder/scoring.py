"""`score backorder`: a folder of tables replayed in time order, with an answer for each snapshot."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from purveyor.models.backorder.alerts import advice
from purveyor.models.backorder.alerts.message import Alert, alerts, mark_stale
from purveyor.models.backorder.alerts.scorer import BackorderScorer, Scored
from purveyor.models.backorder.alerts.status import CLOSED, RHYTHMIC, patience
from purveyor.models.backorder.alerts.supply import open_orders
from purveyor.models.backorder.memory.replay import Replay
from purveyor.models.backorder.snapshots import AT, COLUMNS, matrix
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
    for some, scored in run.scored(np.arange(len(run.replay.snapshots))):
        yield from run.answers(some, scored)


def latest(model: ModelFile | None, tables: Tables, settings: Settings) -> Iterator[Alert]:
    """An answer for each item's newest snapshot, as it stands when the data ends."""
    run = _Run(model, tables, settings)
    for some, scored in run.scored(run.latest):
        (stale_after, closed_after), rows = patience(scored.rows.x[:, AT["days_between"]]), scored.rows
        silence = np.array([run.clocks[place or ""] for place in rows.locations]) - rows.at
        silence *= rows.x[:, AT["readings"]] + 1 >= RHYTHMIC
        for place, alert in enumerate(run.answers(some, scored)):
            if silence[place] > stale_after[place]:
                mark_stale(alert, silence[place], ended=silence[place] > closed_after[place])
            yield alert


class _Run:
    """Purchase orders and transfers tell of the present, so only an item's newest snapshot gets them."""

    def __init__(self, model: ModelFile | None, tables: Tables, settings: Settings) -> None:
        self.scorer, self.replay = BackorderScorer(model, settings.backorder), Replay(tables)
        self.latest, self.clocks = self.replay.latest(), self.replay.clocks
        self._purchases: dict[str, list[PurchaseOrder]] = defaultdict(list)
        purchases = table_of(topics.PURCHASE_ORDERS, tables).unique(
            ("order_id", "sku"), keep="last", maintain_order=True
        )
        for order in to_messages(topics.PURCHASE_ORDERS, purchases):
            self._purchases[order.sku].append(order)
        self._transfers = self._find_transfers()

    def answers(self, some: NDArray[Any], scored: Scored) -> list[Alert]:
        written = alerts(self.scorer, scored, self.replay.memory)
        for row, alert in zip(some.tolist(), written, strict=True):
            alert["transfer"] = self._transfers.get(row)
        return written

    def scored(self, chosen: NDArray[Any]) -> Iterator[tuple[NDArray[Any], Scored]]:
        for start in range(0, len(chosen), _SLICE):
            some = chosen[start : start + _SLICE]
            rows = self.replay.rows(some)
            on_order = {
                row: open_orders(
                    self._purchases[rows.skus[row]], rows.locations[row], self.replay.sole[some[row]], rows.at[row]
                )
                for row in (np.flatnonzero(np.isin(some, self.latest)).tolist() if self._purchases else ())
            }
            yield some, self.scorer(rows, on_order)

    def _find_transfers(self) -> dict[int, object]:
        skus = self.replay.snapshots["sku"][self.latest]
        by_sku: dict[str, dict[str, tuple[int, float]]] = defaultdict(dict)
        for some, scored in self.scored(self.latest[skus.is_duplicated().to_numpy()]):
            rows, balances = scored.rows, advice.balances(scored.supply, scored.calls > CLOSED, self.scorer.settings)
            balances *= max(self.clocks.values()) - rows.at <= patience(rows.x[:, AT["days_between"]])[0]
            for place in np.flatnonzero((balances != 0) & rows.locations.astype(bool) & ~rows.retired).tolist():
                by_sku[rows.skus[place]][rows.locations[place]] = int(some[place]), float(balances[place])
        return {
            places[location][0]: transfer
            for places in by_sku.values()
            for location, transfer in advice.transfers([(name, units) for name, (_, units) in places.items()]).items()
        }
