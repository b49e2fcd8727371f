"""Messages as tables for people."""

import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from rich.table import Table

from purveyor.ops.cli.terminal import table
from purveyor.schemas import topics

Result = dict[str, Any]
TableRow = Sequence[object]

_AMOUNTS = {"quantity": "Usual quantity", "available": "In stock"}


def _listed(
    heading: str, entries: list[Result], key: str, most: int | None, note: str | None = None
) -> Iterator[TableRow]:
    for rank, entry in enumerate(entries[:most], 1):
        facts = [f"{word} {entry[name]:,.10g}" for name, word in _AMOUNTS.items() if entry.get(name) is not None]
        who = entry.get("name") or entry[key]
        if key == "item_id" and entry.get("name"):
            who += f" ({entry[key]})"
        yield heading if rank == 1 else "", rank, who, entry["score"], "; ".join([*entry["reasons"][:2], *facts])
    if note or not entries:
        yield "" if entries else heading, "", "", "", note or "None"


def _heading(name: str, answer: Result) -> str:
    return name if answer["basis"] == "model" else f"{name} (by rule: {answer['basis']})"


def _ranking(ranking: Result, most: int | None) -> Iterator[TableRow]:
    heading = _heading(ranking["event_id"], ranking)
    yield from _listed(heading, ranking["suppliers"], "supplier_id", most, ranking.get("note"))
    for lot in ranking.get("lots") or ():
        yield from _listed(f"  lot {lot['lot_id']}", lot["suppliers"], "supplier_id", most, lot.get("note"))


def _recommendation(answer: Result, most: int | None) -> Iterator[TableRow]:
    yield from _listed(f"{_heading(answer['buyer_id'], answer)}: new", answer["new_items"], "item_id", most)
    yield from _listed("  next order", answer["next_order"], "item_id", most)


def _alert(alert: Result, most: int | None) -> Iterator[TableRow]:
    quantity, moved = alert.get("order_quantity"), alert.get("transfer")
    reasons = list(alert["reasons"][:2])
    if alert.get("expedite"):
        reasons.append(f"Expedite {alert['expedite']}")
    if moved:
        reasons.append(f"Move {moved['quantity']:,.0f} from {moved['location']}")
    if alert.get("suppliers"):
        reasons.append("Ask " + ", ".join(one.get("name") or one["supplier_id"] for one in alert["suppliers"]))
    yield (
        _heading(" ".join(filter(None, (alert["sku"], alert.get("name")))), alert),
        alert["location"],
        alert["severity"] if alert["status"] == "firing" else alert["status"],
        f"{alert['probability']:.0%}",
        str(alert["as_of"])[:10],
        str(alert.get("runs_out_on") or ""),
        f"{quantity:,.10g}" if quantity else "",
        "; ".join(reasons),
    )


def _fields(*names: str) -> Callable[[Result, int | None], Iterator[TableRow]]:
    return lambda message, most: iter([[message.get(name) for name in names]])


_VIEWS: dict[str, tuple[Sequence[str], Callable[[Result, int | None], Iterator[TableRow]]]] = {
    topics.RANKINGS.name: (("Event", "#", "Supplier", "Score", "Why"), _ranking),
    topics.RECOMMENDATIONS.name: (("Buyer", "#", "Item", "Score", "Why"), _recommendation),
    topics.ALERTS.name: (("SKU", "Location", "Status", "Risk", "As of", "Runs out", "Order", "Why"), _alert),
    topics.RELEASES.name: (("Model", "Version", "At", "Why"), _fields("kind", "version", "at", "reason")),
    topics.DEAD_LETTERS.name: (
        ("Topic", "Partition", "Offset", "Why"),
        _fields("topic", "partition", "offset", "reason"),
    ),
}


def render(topic: str, messages: Sequence[Result], *, title: str | None = None, most: int | None = None) -> Table:
    """A topic's messages, with at most `most` entries of each list."""
    if topic not in _VIEWS:
        return table(["Message"], ([json.dumps(message, ensure_ascii=False)] for message in messages), title)
    columns, rows = _VIEWS[topic]
    return table(columns, (row for message in messages for row in rows(message, most)), title)
