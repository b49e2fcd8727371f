"""The cells of Excel and OpenDocument workbooks."""

import re
import zipfile
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import chain, islice
from typing import IO, Any

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from purveyor.schemas.errors import UserError
from purveyor.schemas.files.formats.grids import TOP, Body, HeaderFit
from purveyor.schemas.files.report import FileSummary
from purveyor.schemas.files.sheets import SHEET_ROWS, WORKBOOK_BYTES, Grid, text_of

Worksheets = dict[str, Callable[[], Iterator[list[Any]]]]


def grids(stream: IO[bytes], wanted: set[str], chosen: str | None, summary: FileSummary) -> Iterator[Grid]:
    sheets = _worksheets(stream)
    if chosen is not None:
        if chosen not in sheets:
            raise UserError(f"there is no sheet {chosen!r}. Its sheets: {', '.join(sheets)}.")
        sheets = {chosen: sheets[chosen]}
    fits = {name: HeaderFit.best(islice(rows(), TOP), wanted) for name, rows in sheets.items()}
    if not fits:
        raise UserError("it has no visible sheet.")
    name = max(fits, key=lambda name: fits[name])
    rivals = [other for other, fit in fits.items() if fit.matches == fits[name].matches > 0]
    if len(rivals) > 1:
        raise UserError(f"the sheets {', '.join(map(repr, rivals))} all have the columns. Choose one with --sheet.")
    summary.format = f"workbook, sheet {name!r}"
    if others := [repr(other) for other, fit in fits.items() if fit.width and other != name]:
        summary.notes.append(f"sheets not read: {', '.join(others)}")
    rows = enumerate(sheets[name](), 1)
    body = Body(list(islice(rows, 1 - fits[name].height)), summary, point=False)
    yield body.sifted(islice(rows, SHEET_ROWS))
    for first in rows:
        yield body.sifted(chain([first], islice(rows, SHEET_ROWS - 1)))


def _worksheets(stream: IO[bytes]) -> Worksheets:
    """For each visible sheet, a function that gives its rows from the first."""
    archive = zipfile.ZipFile(stream) if zipfile.is_zipfile(stream) else None
    pads_numbers = archive is not None and _inspect(archive)
    is_opendocument = archive is not None and "content.xml" in archive.namelist()
    stream.seek(0)
    try:
        book = CalamineWorkbook.from_filelike(stream)
    except CalamineError as error:
        raise UserError(f"it cannot be read as a workbook: {error}") from None
    load = cache(partial(book.get_sheet_by_name, load_merged_cells=not is_opendocument))
    return {
        sheet.name: partial(_rows, load, sheet.name, stream if pads_numbers else None)
        for sheet in book.sheets_metadata
        if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
    }


def _inspect(archive: zipfile.ZipFile) -> bool:
    """Whether a cell format such as 00000 shows numbers with leading zeros."""
    if sum(member.file_size for member in archive.infolist()) > WORKBOOK_BYTES:
        raise UserError(f"it unpacks to more than {WORKBOOK_BYTES:,} bytes. Save it as CSV.")
    for name in (name for name in archive.namelist() if name.startswith("xl/worksheets/")):
        with archive.open(name) as part:
            stated = re.search(rb'<dimension ref="\w+:([A-Z]{1,3})(\d{1,7})"', part.read(2000))
        if stated and _too_far(stated[1], stated[2]):  # or only says so, or has formatted its empty cells
            cells = re.findall(rb'<c r="([A-Z]{1,3})(\d{1,7})"[^>]*(?<!/)>', archive.read(name))
            column = max((own for own, _ in cells), key=lambda own: int(own, 36), default=b"A")
            row = max((own for _, own in cells), key=int, default=b"1")
            if _too_far(column, row):
                raise UserError(f"a sheet reaches to the cell {(column + row).decode()}. Save it as CSV.")
    return "xl/styles.xml" in archive.namelist() and bool(
        re.search(rb'formatCode="00+"', archive.read("xl/styles.xml"))
    )


def _too_far(column: bytes, row: bytes) -> bool:
    return (int(column, 36) - 9) * int(row) > WORKBOOK_BYTES // 20


def _rows(load: Callable[[str], CalamineSheet], name: str, padded: IO[bytes] | None) -> Iterator[list[Any]]:
    """`padded` is the file, if any of its formats has leading zeros."""
    try:
        sheet = load(name)
    except CalamineError as error:
        raise UserError(f"the sheet {name!r} cannot be read: {error}") from None
    if not sheet.start:
        return
    # Cells that are merged downwards hold their value in the top one only.
    merged = {(top, left): bottom for (top, left), (bottom, _) in sheet.merged_cell_ranges or () if bottom > top}
    carried: dict[int, tuple[int, object]] = {}
    widths = _padded_widths(padded, name) if padded else iter(())
    rows: Iterator[list[Any]] = sheet.iter_rows()
    for at, row in enumerate(rows):
        for column, width in next(widths, ()):
            if 0 <= (column := column - sheet.start[1]) < len(row):
                row[column] = (text_of(row[column]) or "").zfill(width)
        for column, cell in enumerate(row if merged else ()):
            if bottom := merged.get((at, column + sheet.start[1])):
                carried[column] = bottom, cell
            elif column in carried and at <= carried[column][0]:
                row[column] = carried[column][1]
        yield row


def _padded_widths(stream: IO[bytes], name: str) -> Iterator[list[tuple[int, int]]]:
    """For each row, the column and width of its padded numbers. openpyxl is slow, but calamine gives no formats."""
    from openpyxl import load_workbook

    sheet = load_workbook(stream, read_only=True, data_only=True)[name]
    sheet.reset_dimensions()  # which some programs state wrongly
    for row in sheet.iter_rows():
        numbers = (cell for cell in row if type(cell.value) in (int, float) and cell.value % 1 == 0 <= cell.value)
        yield [
            (cell.column - 1, len(cell.number_format)) for cell in numbers if re.fullmatch("00+", cell.number_format)
        ]
