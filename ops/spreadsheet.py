"""Results as a CSV file or a workbook that a planner can open. No user's text becomes a formula."""

import csv
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, date, datetime
from itertools import chain, islice
from operator import itemgetter
from pathlib import Path
from typing import Any

from purveyor.schemas.errors import UserError

RowWriter = Callable[[Sequence[object]], object]
SheetResult = dict[str, Any]
SheetRow = tuple[Any, ...]

SHEET_ROWS = 1_048_575  # Excel's limit, less the header
_FORMULA_SIGNS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")
_RISK = ("sku", "location", "probability", "alert", "severity", "days_of_cover", "shortfall", "as_of", "reasons")
_ADVICE: tuple[str, ...] = (
    "name",
    "stock",
    "daily_demand",
    "runs_out_on",
    "order_by",
    "order_quantity",
    "supplier_id",
    "value_at_risk",
)
_ADVICE += ("expedite", "transfer", "note")
_ALERT = (
    *("sku", "name", "location", "severity", "stock", "daily_demand", "runs_out_on", "order_by", "order_quantity"),
    *("supplier_id", "supplier_name", "value_at_risk", "expedite", "transfer", "shortfall", "probability", "as_of"),
    *("snoozed_until", "reasons", "note"),
)
_SUPPLIER = ("supplier_id", "name", "score")
_ITEM = ("item_id", "name", "score", "quantity", "available")
_ORIGIN = ("basis", "model_version")
_WIDTHS = {"reasons": 80, "note": 40, "name": 36, "event_id": 28, "supplier_id": 32, "as_of": 18, "rank": 7}


def _ranked(entries: Iterable[SheetResult], *fields: str) -> Iterator[SheetRow]:
    return ((rank, *map(entry.get, fields), "; ".join(entry["reasons"])) for rank, entry in enumerate(entries, 1))


def _supplier_rows(results: Iterable[SheetResult]) -> Iterator[SheetRow]:
    for result in results:
        for part in (result, *(result.get("lots") or ())):
            for entry in list(_ranked(part["suppliers"], *_SUPPLIER)) or [(None,) * (len(_SUPPLIER) + 2)]:
                yield result["event_id"], part.get("lot_id"), *entry, part.get("note"), *map(result.get, _ORIGIN)


def _item_rows(results: Iterable[SheetResult]) -> Iterator[SheetRow]:
    for result in results:
        for name in ("new_items", "next_order"):
            for entry in _ranked(result[name], *_ITEM):
                yield result["buyer_id"], name.replace("_", " "), *entry, *map(result.get, _ORIGIN)


def advice_cells(result: SheetResult) -> SheetResult:
    """Those fields of an alert that are not a cell as they come."""
    days = {name: result.get(name) for name in ("runs_out_on", "order_by")}
    cells: SheetResult = {name: date.fromisoformat(day) if isinstance(day, str) else day for name, day in days.items()}
    moved = result.get("transfer")
    return cells | {"transfer": moved and f"{moved['quantity']:,.0f} from {moved['location']}"}


def _risk_cells(result: SheetResult) -> SheetResult:
    as_of = result.get("as_of")
    cells = {
        "alert": "yes" if result.get("status") == "firing" else "no",
        "as_of": datetime.fromisoformat(as_of) if isinstance(as_of, str) else as_of,
        "reasons": "; ".join(result.get("reasons") or ()),
    }
    return result | cells | advice_cells(result)


def _risk_rows(results: Iterable[SheetResult]) -> Iterable[SheetRow]:
    rows = (tuple(map(_risk_cells(result).get, _RISK + _ORIGIN + _ADVICE)) for result in results)
    return sorted(rows, key=itemgetter(_RISK.index("probability")), reverse=True)


def _alert_rows(results: Iterable[SheetResult]) -> Iterable[SheetRow]:
    return (tuple(map(_risk_cells(result).get, _ALERT)) for result in results)


_LAYOUTS: dict[str, tuple[tuple[str, ...], Callable[[Iterable[SheetResult]], Iterable[SheetRow]]]] = {
    "suppliers": (("event_id", "lot_id", "rank", *_SUPPLIER, "reasons", "note", *_ORIGIN), _supplier_rows),
    "items": (("buyer_id", "list", "rank", *_ITEM, "reasons", *_ORIGIN), _item_rows),
    "backorder": (_RISK + _ORIGIN + _ADVICE, _risk_rows),
    "alerts": (_ALERT, _alert_rows),
}


def sheet_of(results: Iterable[SheetResult], kind: str) -> tuple[Sequence[str], Iterable[SheetRow]]:
    """The header, and the rows that `write` gives a file."""
    header, rows_of = _LAYOUTS[kind]
    return header, rows_of(results)


def write(results: Iterable[SheetResult], kind: str, path: Path) -> None:
    """A row for each ranked supplier or item, best first, or for each snapshot, riskiest first.

    Open `alerts` keep their order.
    """
    header, rows = sheet_of(results, kind)
    if path.suffix.lower() == ".xlsx":
        _write_workbook(header, iter(rows), kind, path)
    elif path.suffix.lower() == ".csv":
        with csv_rows(path) as add:
            add(header)
            for row in rows:
                add(row)
    else:
        raise UserError(f"{path}: a spreadsheet's name ends in .csv or .xlsx.")


@contextmanager
def csv_rows(path: Path) -> Iterator[RowWriter]:
    def inert(cell: object) -> object:
        if isinstance(cell, date):
            return cell.isoformat()
        return "'" + cell if isinstance(cell, str) and cell.lstrip().startswith(_FORMULA_SIGNS) else cell

    try:
        # Without the byte-order mark, Excel reads the file in the system's code page.
        file = path.open("w", encoding="utf-8-sig", newline="")
    except OSError as error:
        raise UserError(f"{path} cannot be written: {error.strerror}.") from None
    with file:
        # Quoted, a text stays one cell where the list separator is a semicolon or a tab.
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        yield lambda row: writer.writerow(map(inert, row))


def _write_workbook(header: Sequence[str], rows: Iterator[SheetRow], title: str, path: Path) -> None:
    from xlsxwriter import Workbook
    from xlsxwriter.exceptions import FileCreateError

    book = Workbook(path, {"constant_memory": True, "use_zip64": True, "nan_inf_to_errors": True})
    bold = book.add_format({"bold": True})
    styles = {"probability": "0.0%", "score": "0.000", "days_of_cover": "0.0", "as_of": "yyyy-mm-dd hh:mm"}
    styles |= {"day": "yyyy-mm-dd", "value_at_risk": "#,##0.00"}
    formats = {name: book.add_format({"num_format": style}) for name, style in styles.items()}
    ahead = list(islice(rows, 1))
    while ahead or not book.worksheets():
        sheet, count = book.add_worksheet(f"{title} {len(book.worksheets()) + 1}".removesuffix(" 1")), 0
        for column, name in enumerate(header):
            sheet.set_column(column, column, _WIDTHS.get(name, 15), formats.get(name))
            sheet.write_string(0, column, name, bold)
        for count, row in enumerate(islice(chain(ahead, rows), SHEET_ROWS), 1):
            for column, cell in enumerate(row):
                if isinstance(cell, str):
                    sheet.write_string(count, column, cell)
                elif isinstance(cell, datetime):
                    sheet.write_datetime(count, column, cell.astimezone(UTC).replace(tzinfo=None), formats["as_of"])
                elif isinstance(cell, date):
                    sheet.write_datetime(count, column, cell, formats["day"])
                elif cell is not None:
                    sheet.write_number(count, column, cell)
        sheet.freeze_panes(1, 0)
        sheet.autofilter(0, 0, count, len(header) - 1)
        ahead = list(islice(rows, 1))
    try:
        book.close()
    except FileCreateError as error:
        raise UserError(f"{path} cannot be written: {error}.") from None
