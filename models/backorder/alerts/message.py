"""Scored snapshots as messages of `backorder-alerts`. The stream, `score` and `plan` all write them here."""

from collections.abc import Iterator, Sequence
from datetime import UTC, date, datetime, timedelta
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from purveyor.models.backorder.alerts import advice, reasons
from purveyor.models.backorder.alerts.scorer import BackorderScorer, Scored
from purveyor.models.backorder.alerts.status import CLOSED, Status
from purveyor.models.backorder.alerts.supply import Supply
from purveyor.models.backorder.memory.batch import Memory
from purveyor.models.backorder.memory.series import DAY
from purveyor.models.backorder.snapshots import AT, DORMANT_DAYS
from purveyor.schemas.inputs import Item
from purveyor.schemas.outputs import SEVERITIES
from purveyor.schemas.topics import message_id

Alert = dict[str, Any]

DISCONTINUED = "Discontinued"
_NO_TERMS = Item.model_construct(item_id="", name=None)  # type: ignore[arg-type]


def alerts(
    scorer: BackorderScorer,
    scored: Scored,
    memory: Memory,
    statuses: Sequence[Status] | None = None,
) -> list[Alert]:
    """A message for each row. Without `statuses`, each has the level that it calls for by itself."""
    rows, supply, x = scored.rows, scored.supply, scored.rows.x
    level = np.maximum(scored.calls, CLOSED) if statuses is None else np.array([one.level for one in statuses], np.int8)
    today, demand = rows.at // DAY, supply.demand
    left = np.where(scored.out_of_stock | (supply.stock > 0), supply.days_left(), np.nan)
    left = np.where((left < Supply.FARTHEST) & ~(supply.lead > Supply.FARTHEST), left.round(3), np.nan)
    known = ~np.isnan(supply.lead) & (~np.isnan(demand) | (supply.owed > 0))
    quantity = advice.order_quantities(rows, supply, memory.calendar, scorer.settings)
    quantity[rows.retired | ((supply.stock <= 0) & ~scored.out_of_stock)] = 0
    columns = (
        rows.skus.tolist(),
        rows.locations.tolist(),
        rows.suppliers.tolist(),
        rows.at.tolist(),
        level.tolist(),
        [None] * len(rows) if statuses is None else statuses,
        scored.probabilities.tolist(),
        _reasons(scorer, scored, level),
        scored.out_of_stock.tolist(),
        _listed(x[:, AT["national_inv"]], 3),
        _listed(demand, 3),
        _listed(supply.stock / np.where(demand > 0, demand, np.nan), 1),
        _listed(np.where(known, supply.short(), np.nan), 1),
        map(_date, _listed(today + np.floor(left))),
        map(_date, _listed(today + np.floor(left - supply.lead))),
        _listed(left - supply.lead, 3),
        _listed(quantity),
        _expedited(supply, left),
        _notes(scored, quantity),
    )
    return list(_messages(scorer, memory, zip(*columns, strict=True)))


def _messages(scorer: BackorderScorer, memory: Memory, rows: Iterator[tuple[Any, ...]]) -> Iterator[Alert]:
    for sku, location, supplier, at, level, status, probability, why, out, stock, demand, *advised in rows:
        cover, shortfall, runs_out_on, order_by, slack, quantity, expedite, note = advised
        terms = memory.catalogue.get(sku) or _NO_TERMS
        worth = terms.unit_cost if terms.unit_price is None else terms.unit_price
        yield {
            **_essentials(scorer, sku, location, at, level, status, probability, why),
            "name": terms.name,
            "out_of_stock": out,
            "stale": False,
            "stock": stock,
            "daily_demand": demand,
            "days_of_cover": cover,
            "shortfall": shortfall,
            "runs_out_on": runs_out_on,
            "order_by": order_by,
            "too_late": None if slack is None else slack < 0,
            "expedite": expedite,
            "order_quantity": quantity and advice.in_packs(quantity, terms.min_order, terms.pack_size),
            "supplier_id": supplier,
            "unit_cost": terms.unit_cost,
            "value_at_risk": None if worth is None or shortfall is None else round(shortfall * worth, 2),
            "transfer": None,
            "note": note,
        }


def closing(scorer: BackorderScorer, sku: str, location: str | None, status: Status, why: str) -> Alert:
    """For an item that has no snapshot to speak for it any more."""
    return _essentials(scorer, sku, location, status.changed_at, CLOSED, status, 0.0, [why])


def mark_stale(alert: Alert, silence: float, *, ended: bool) -> None:
    """After so many seconds without a snapshot. Nothing is ordered for an item that has `ended`."""
    alert["stale"] = True
    alert["reasons"].insert(0, f"No snapshot for {reasons.counted(silence // DAY, 'day')}")
    if ended:
        alert |= {
            "status": "resolved",
            "severity": SEVERITIES[CLOSED],
            "order_quantity": None,
            "transfer": None,
            "note": None,
        }


def _essentials(
    scorer: BackorderScorer,
    sku: str,
    location: str | None,
    at: float,
    level: int,
    status: Status | None,
    probability: float,
    why: list[str],
) -> Alert:
    """The id is that of the last change. It has the change's number, since a date can come again."""
    return {
        "id": message_id(sku, location, level, *((status.changed_at, status.number) if status else (at, 1))),
        "model_version": scorer.version,
        "basis": scorer.basis,
        "sku": sku,
        "location": location,
        "status": "firing" if level else "resolved",
        "probability": probability,
        "severity": SEVERITIES[level],
        "as_of": _time(at),
        "reasons": why,
        "change": status and status.change,
        "notice": status and status.notice,
    }


def _reasons(scorer: BackorderScorer, scored: Scored, level: NDArray[Any]) -> list[list[str]]:
    """Only alerts have reasons, and rows that a reader might expect to be one."""
    x, supply = scored.rows.x, scored.supply
    said: list[list[str]] = [[] for _ in range(len(x))]
    dormant = (supply.stock <= 0) & ~scored.out_of_stock & (x[:, AT["days_seen_empty"]] >= DORMANT_DAYS)
    for row in np.flatnonzero(dormant).tolist():
        said[row] = [f"Empty for {DORMANT_DAYS} days or more, with no sign of demand"]
    for row in np.flatnonzero(scored.rows.retired).tolist():
        said[row] = [DISCONTINUED]

    firing = np.flatnonzero(level)
    judged = firing[(supply.stock[firing] > supply.owed[firing])]
    facts = {}
    if scorer.network and judged.size:
        facts = dict(zip(judged.tolist(), reasons.strongest(scorer.network, x[judged]), strict=True))
    values = np.column_stack([x[firing], supply.demand[firing], supply.source[firing], supply.lead[firing]])
    for row, figures in zip(firing.tolist(), map(reasons.Figures, values), strict=True):
        said[row] = [fact.say(figures) for fact in facts[row]] if row in facts else reasons.plain(figures)

    first = np.flatnonzero((level[supply.rows] > 0) & (np.diff(supply.rows, prepend=-1) != 0))
    for place, row in zip(first.tolist(), supply.rows[first].tolist(), strict=True):
        order = supply.orders[place]
        if order or row not in facts:
            due = order and order.due_at and order.due_at.date()
            said[row].append(
                reasons.delivery(supply.quantities[place], order and order.order_id, due, supply.overdue[place])
            )
    for row in np.flatnonzero(level > np.maximum(scored.calls, CLOSED)).tolist():
        said[row].append("Held until the recovery is clear and lasts")
    return said


def _notes(scored: Scored, quantity: NDArray[Any]) -> list[str | None]:
    supply = scored.supply
    notes = list(map(reasons.missing, np.isnan(supply.demand).tolist(), np.isnan(supply.lead).tolist()))
    for row in np.flatnonzero(scored.out_of_stock & (quantity == 0) & (supply.incoming == 0)).tolist():
        notes[row] = "It sells so slowly that the service level needs no stock. Set min_bank to hold some."
    for row, orders in scored.on_order.items():
        notes[row] = " ".join(filter(None, (notes[row], orders.note))) or None
    return notes


def _expedited(supply: Supply, left: NDArray[Any]) -> list[str | None]:
    """For a row that runs out first, the earliest purchase order that comes after that."""
    named: list[str | None] = [None] * len(left)
    late = supply.days > left[supply.rows]
    for place in np.flatnonzero(late & supply.orders.astype(bool))[::-1].tolist():
        named[supply.rows[place]] = supply.orders[place].order_id
    return named


def _listed(values: NDArray[Any], digits: int = 0) -> list[Any]:
    """With None for NaN."""
    return [own if own == own else None for own in values.astype(np.float64).round(digits).tolist()]


@lru_cache(10_000)
def _date(day: float | None) -> date | None:
    return None if day is None else date(1970, 1, 1) + timedelta(days=day)


@lru_cache(10_000)
def _time(at: float) -> datetime:
    return datetime.fromtimestamp(at, UTC)
