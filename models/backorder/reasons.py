"""Why a snapshot is risky: the facts whose removal lowers the model's answer most, in a planner's words."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from purveyor.models.backorder.network import Network
from purveyor.models.backorder.snapshots import AT, COLUMNS, FORECASTS, SALES, Floats, daily_demand

SnapshotValues = Mapping[str, float]  # the known columns, with "cover" in days where that is known
MOST = 3
LEAST_EFFECT = 0.1  # in log-odds


def amount(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _counted(value: float, unit: str) -> str:
    return f"{amount(value)} {unit}{'' if value == 1 else 's'}"


def stock(row: SnapshotValues) -> str:
    units = row["national_inv"]
    if units <= 0:
        return f"Oversold by {_counted(-units, 'unit')}" if units else "Out of stock"
    cover = f", {_counted(round(row['cover']), 'day')} of cover" if "cover" in row else ""
    return f"{_counted(units, 'unit')} in stock{cover}"


def lead_time(row: SnapshotValues) -> str:
    return f"Lead time of {_counted(row['lead_time'], 'week')}"


def minimum(row: SnapshotValues) -> str:
    return f"Minimum stock is {_counted(row['min_bank'], 'unit')}"


def _demand(periods: dict[str, int], words: str) -> Callable[[SnapshotValues], str]:
    def say(row: SnapshotValues) -> str:
        name = next(name for name in periods if row.get(name, 0) > 0)
        return f"{_counted(row[name], 'unit')} {words} {'month' if periods[name] == 1 else f'{periods[name]} months'}"

    return say


def _transit(row: SnapshotValues) -> str:
    return (
        f"{_counted(row['in_transit_qty'], 'unit')} in transit" if row["in_transit_qty"] > 0 else "Nothing in transit"
    )


def _performance(row: SnapshotValues) -> str:
    score = row["perf_6_month_avg"] if row.get("perf_6_month_avg", -1) >= 0 else row["perf_12_month_avg"]
    return f"The source's performance is {score:.0%}"


@dataclass(frozen=True)
class Fact:
    columns: tuple[str, ...]
    say: Callable[[SnapshotValues], str]
    without: float = np.nan  # what the columns hold once the fact is taken away


def _flag(column: str, words: str) -> Fact:
    return Fact((column,), lambda row: words, 0)


FACTS = (
    Fact(("national_inv",), stock),  # never unknown, so it is compared with ample stock
    Fact(tuple(FORECASTS), _demand(FORECASTS, "forecast for the next")),
    Fact(tuple(SALES), _demand(SALES, "sold in the last")),
    Fact(("in_transit_qty",), _transit),
    Fact(("lead_time",), lead_time),
    Fact(("perf_6_month_avg", "perf_12_month_avg"), _performance, 1),
    Fact(("min_bank",), minimum, 0),
    Fact(("pieces_past_due",), lambda row: f"{_counted(row['pieces_past_due'], 'unit')} overdue from the source", 0),
    Fact(("local_bo_qty",), lambda row: f"{_counted(row['local_bo_qty'], 'unit')} already on backorder", 0),
    _flag("potential_issue", "The source has a known problem"),
    _flag("deck_risk", "Flagged for deck risk"),
    _flag("oe_constraint", "Flagged for an OE constraint"),
    _flag("ppap_risk", "Flagged for part approval (PPAP) risk"),
    _flag("stop_auto_buy", "Automatic buying is stopped"),
    _flag("rev_stop", "Flagged for a revision stop"),
)
_TOUCHES = np.array([[name in fact.columns for name in COLUMNS] for fact in FACTS])
_WITHOUT = np.array([fact.without for fact in FACTS], np.float32)
# A value at or under its floor is no reason: no demand, say, or a performance that means unknown.
_FLOORS = np.array([{"national_inv": -np.inf, "in_transit_qty": -1}.get(name, 0) for name in COLUMNS])


def strongest(network: Network, x: Floats) -> list[list[Fact]]:
    """For each row, its facts that raise the risk most, strongest first. The stock is named if none does."""
    stated = (x > _FLOORS)[:, None] & (x[:, None] != _WITHOUT[:, None]) & _TOUCHES  # [rows, FACTS, COLUMNS]
    rows, facts = np.nonzero(stated.any(axis=2))
    changed = np.where(_TOUCHES[facts], _WITHOUT[facts, None], x[rows])
    ample = np.maximum(x[:, AT["national_inv"]], 0) + np.fmax(180 * daily_demand(x), 10)
    changed[facts == 0, AT["national_inv"]] = ample
    logits = network.logits(np.concatenate([x, changed]))
    effects = np.zeros((len(x), len(FACTS)), np.float32)
    effects[rows, facts] = logits[rows] - logits[len(x) :]
    order = np.argsort(-effects, axis=1)[:, :MOST]
    counts = (effects >= LEAST_EFFECT).sum(axis=1)
    return [
        [FACTS[fact] for fact in best[:count]] or [FACTS[0]]
        for best, count in zip(order.tolist(), counts.tolist(), strict=True)
    ]


def of_rule(row: SnapshotValues) -> list[str]:
    """What the plain rule went by."""
    if "cover" in row:
        return [stock(row), lead_time(row) if "lead_time" in row else "Lead time unknown"]
    return [stock(row), minimum(row)] if row.get("min_bank") else [stock(row)]
