"""The buy list: what to order today, from whom, and what it costs. No user's text becomes a formula."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any

from purveyor.ops.spreadsheet import advice_cells, csv_rows
from purveyor.schemas.errors import UserError

Line = dict[str, Any]

NO_SUPPLIER = "No supplier given"
# Each column's field, heading and width.
_ITEM = (("supplier_id", "Supplier", 30), ("sku", "SKU", 16), ("name", "Name", 28), ("location", "Location", 16))
_STATE = (
    ("stock", "Free stock", 11),
    ("counted_on", "Counted on", 12),
    ("daily_demand", "Daily demand", 13),
    ("runs_out_on", "Runs out on", 12),
)
_RISK = (("alert", "Alert", 11), ("value_at_risk", "Value at risk", 13), ("advice", "Also", 34), ("why", "Why", 56))
_ORDER = (
    ("order_quantity", "Order", 10),
    ("unit_cost", "Unit cost", 10),
    ("cost", "Cost", 13),
    ("order_by", "Order by", 12),
)
_BUY, _OTHERS = (*_ITEM, *_ORDER, *_STATE, *_RISK), (*_ITEM, *_STATE, *_RISK)
_FIGURES = (  # with their number formats
    dict.fromkeys(("order_quantity", "stock", "items"), "General")
    | dict.fromkeys(("unit_cost", "cost", "value_at_risk", "daily_demand"), "#,##0.00")
    | dict.fromkeys(("order_by", "runs_out_on", "counted_on"), "yyyy-mm-dd")
)


@dataclass(frozen=True)
class BuyList:
    suppliers: dict[str, list[Line]]  # the most pressing line first
    others: list[Line]  # alerts for which nothing is to be ordered, or no quantity can be given
    items: int
    notes: dict[str, int]  # what is unknown, and for how many items

    @classmethod
    def of(cls, rows: Iterable[Line]) -> "BuyList":
        """From each item's newest row, in the form of an alert."""
        wanted, notes, items = [], dict[str, int](), 0
        for items, row in enumerate(rows, 1):  # noqa: B007
            if row.get("order_quantity") or row.get("expedite") or row["status"] == "firing":
                wanted.append(_line(row))
            if row.get("order_quantity") is None and row.get("note"):
                notes[row["note"]] = notes.get(row["note"], 0) + 1
        wanted.sort(
            key=lambda line: (line["order_by"] or line["runs_out_on"] or date.max, line["sku"], line["location"] or "")
        )
        due = [line for line in wanted if line.get("order_quantity")]
        due.sort(key=lambda line: (line["supplier_id"] == NO_SUPPLIER, line["supplier_id"]))
        suppliers = {name: list(lines) for name, lines in groupby(due, lambda line: line["supplier_id"])}
        return cls(suppliers, [line for line in wanted if not line.get("order_quantity")], items, notes)

    @property
    def lines(self) -> list[Line]:
        return [line for lines in self.suppliers.values() for line in lines]


def total(lines: list[Line], name: str) -> float | None:
    """None if no line has that figure."""
    known = [line[name] for line in lines if line.get(name) is not None]
    return round(float(sum(known)), 2) if known else None


def _line(row: Line) -> Line:
    cells = advice_cells(row)
    moved = cells.pop("transfer")
    quantity, price = row.get("order_quantity"), row.get("unit_cost")
    advice = (
        row.get("too_late") and "A new order comes too late",
        row.get("expedite") and f"Expedite {row['expedite']}",
        moved and f"Move {moved}",
        row.get("note"),
    )
    return (
        row
        | cells
        | {
            "supplier_id": row.get("supplier_id") or NO_SUPPLIER,
            "cost": None if price is None or not quantity else round(quantity * price, 2),
            "alert": row["severity"] if row["status"] == "firing" else None,
            "advice": "; ".join(filter(None, advice)),
            "why": "; ".join(row["reasons"]) or "Due for ordering",
            "counted_on": row["as_of"].date(),
        }
    )


def write(rows: Iterable[Line], path: Path) -> BuyList:
    """A workbook, or a CSV file, which has the lines alone."""
    if path.suffix.lower() not in (".csv", ".xlsx"):
        raise UserError(f"{path}: a spreadsheet's name ends in .csv or .xlsx.")
    found = BuyList.of(rows)
    if path.suffix.lower() == ".xlsx":
        _write_workbook(found, path)
        return found
    with csv_rows(path) as add:
        add([heading for _, heading, _ in _BUY])
        for line in *found.lines, *found.others:
            add([line.get(name) for name, _, _ in _BUY])
    return found


def _totals(label: str, lines: list[Line]) -> Line:
    sums = {name: total(lines, name) for name in ("order_quantity", "cost", "value_at_risk")}
    unpriced = sum(line["cost"] is None for line in lines)
    remark = f"{unpriced:,} of {len(lines):,} lines have no unit_cost" if unpriced else None
    return sums | {"supplier_id": label, "advice": remark, "is_total": True}


def _write_workbook(found: BuyList, path: Path) -> None:
    from xlsxwriter import Workbook
    from xlsxwriter.exceptions import FileCreateError

    grouped = [
        line for name, lines in found.suppliers.items() for line in (*lines, _totals(f"Total for {name}", lines))
    ]
    notes = [{"items": count, "note": note} for note, count in found.notes.items()]
    sheets = {
        "Buy list": (_BUY, [*grouped, _totals("Total", found.lines)] if grouped else []),
        "Other alerts": (_OTHERS, found.others),
        "Missing data": ((("items", "Items", 10), ("note", "Have no order quantity, because", 150)), notes),
    }
    book = Workbook(path, {"constant_memory": True, "use_zip64": True})

    @cache
    def style(name: str, bold: bool) -> object:
        look = (
            {"num_format": _FIGURES[name], "align": "right"}
            if name in _FIGURES
            else {"text_wrap": True, "align": "left", "indent": 1}
        )
        return book.add_format(look | {"bold": bold, "top": int(bold), "valign": "top"})

    for title, (columns, lines) in sheets.items():
        if lines or title == "Buy list":
            sheet = book.add_worksheet(title)
            sheet.freeze_panes(1, 0)
            sheet.set_landscape()
            sheet.fit_to_pages(1, 0)
            for at, (name, heading, width) in enumerate(columns):
                sheet.set_column(at, at, width)
                sheet.write_string(0, at, heading, style(name, True))
            for number, line in enumerate(lines, 1):
                wrapped = max(
                    len(str(line.get(name) or "")) // width for name, _, width in columns if name not in _FIGURES
                )
                sheet.set_row(number, 15 * min(1 + wrapped, 10))  # not every program fits a row to its text
                for at, (name, _, _) in enumerate(columns):
                    cell = line.get(name)
                    put = sheet.write_string if isinstance(cell, str) else sheet.write
                    put(number, at, cell, style(name, "is_total" in line))
    try:
        book.close()
    except FileCreateError as error:
        raise UserError(f"{path} cannot be written: {error}.") from None
