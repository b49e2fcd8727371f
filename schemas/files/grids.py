"""CSV files and workbooks: a header somewhere near the top, then rows, then perhaps a footer."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import IO, Any

import polars as pl

from purveyor.schemas import limits
from purveyor.schemas.errors import UserError
from purveyor.schemas.files.report import FileSummary
from purveyor.schemas.files.sheets import SHEET_CHARACTERS, SHEET_ROWS, Grid, folded, text_of

_TOP = 50  # rows in which the header is looked for
_FOOT = 10  # rows that a footer may have
_DELIMITERS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars"}
_TOTAL = re.compile(r"(grand |sub-?)?totals?( \(\d+\))?:?|sum(me)?:?|gesamt:?", re.IGNORECASE)

Row = tuple[int, list[Any]]


@dataclass(frozen=True, order=True)
class Header:
    """The row that names the most wanted columns or, failing that, has the most cells."""

    matches: int
    width: int
    height: int  # negative, so that the first of equals is the greatest

    @classmethod
    def among(cls, rows: Iterable[Sequence[object]], wanted: set[str]) -> "Header":
        names = ({folded((text_of(cell) or "")[:200]) for cell in row} - {""} for row in rows)
        return max((cls(len(own & wanted), len(own), -at) for at, own in enumerate(names)), default=cls(0, 0, 0))


def csv_grids(lines: Iterator[str], wanted: set[str], summary: FileSummary) -> Iterator[Grid]:
    csv.field_size_limit(limits.MESSAGE_BYTES)
    top = list(islice(lines, _TOP))

    def header_with(delimiter: str) -> Header:
        rows = (next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True), []) for line in top)
        return Header.among(rows, wanted)

    delimiter = max(_DELIMITERS, key=header_with)
    summary.format = f"text separated by {_DELIMITERS[delimiter]}, {summary.format}"
    reader = csv.reader(chain(top, lines), delimiter=delimiter, skipinitialspace=True, strict=True)
    broken: list[tuple[int, str, str]] = []

    def rows() -> Iterator[Row]:
        line = 1
        while True:
            try:
                for row in reader:
                    yield line, row
                    line = reader.line_num + 1
                return
            except csv.Error as error:
                broken.append(
                    (line, f"a quotation mark is out of place in lines {line} to {reader.line_num}: {error}", "")
                )
                line = reader.line_num + 1

    for header, numbers, cells in _stretches(rows(), wanted, summary, broken):
        flat = pl.Series(cells, dtype=pl.String)
        columns = [flat.gather_every(len(header), at) for at in range(len(header))]
        yield Grid(
            rows=numbers, header=header, cells=columns, typed_by_hand=True, point=delimiter == ",", unreadable=broken[:]
        )
        broken.clear()


def workbook_grids(stream: IO[bytes], wanted: set[str], chosen: str | None, summary: FileSummary) -> Iterator[Grid]:
    from purveyor.schemas.files.workbooks import worksheets

    sheets = worksheets(stream)
    if chosen is not None:
        if chosen not in sheets:
            raise UserError(f"there is no sheet {chosen!r}. Its sheets: {', '.join(sheets)}.")
        sheets = {chosen: sheets[chosen]}
    headers = {name: Header.among(islice(rows(), _TOP), wanted) for name, rows in sheets.items()}
    name = max(headers, key=lambda name: headers[name])
    rivals = [other for other, header in headers.items() if header.matches == headers[name].matches > 0]
    if len(rivals) > 1:
        raise UserError(f"the sheets {', '.join(map(repr, rivals))} all have the columns. Choose one with --sheet.")
    summary.format = f"workbook, sheet {name!r}"
    broken: list[tuple[int, str, str]] = []
    for header, numbers, cells in _stretches(enumerate(sheets[name](), 1), wanted, summary, broken):
        columns = [cells[at :: len(header)] for at in range(len(header))]
        yield Grid(rows=numbers, header=header, cells=columns, typed_by_hand=True, point=False, unreadable=broken[:])
        broken.clear()


def _stretches(
    rows: Iterator[Row], wanted: set[str], summary: FileSummary, broken: list[tuple[int, str, str]]
) -> Iterator[tuple[list[str], list[int], list[Any]]]:
    """The header, with the numbers and the cells, row after row, of each stretch of the rows under it."""
    top = list(islice(rows, _TOP))
    best = Header.among((row for _, row in top), wanted)
    if not best.width:
        raise UserError("it is empty.")
    line, names = top[-best.height]
    if any(_filled(row) for _, row in top[: -best.height]):
        summary.notes.append(f"the header is row {line}; what stands above it was not read")
    broken[:] = [problem for problem in broken if problem[0] > line]
    header = [(text_of(name) or "").strip() for name in names]
    width, named = len(header), max(at for at, name in enumerate(header, 1) if name)
    numbers: list[int] = []
    cells: list[Any] = []
    most = SHEET_ROWS
    for number, row in _without_footer(chain(top[1 - best.height :], rows), summary):
        if row == names:
            continue
        if len(row) != width:
            # A short row may have lost any of its cells, and a long one has a delimiter inside a value.
            if len(row) < named or _filled(row[width:]):
                broken.append((number, f"has {len(row)} cells, but the header has {named}", text_of(row) or ""))
                continue
            row = (row + [""] * width)[:width]
        numbers.append(number)
        cells += row
        if len(numbers) % 128 == 1:
            most = min(most, SHEET_CHARACTERS // (len(str(row)) + 20 * width) + 1)
        if len(numbers) + len(broken) >= most:
            yield header, numbers, cells
            numbers, cells, most = [], [], SHEET_ROWS
    yield header, numbers, cells


def _filled(row: Sequence[object]) -> list[str]:
    return [text for cell in row if (text := (text_of(cell) or "").strip())]


def _without_footer(rows: Iterable[Row], summary: FileSummary) -> Iterator[Row]:
    """Leaves out blank rows, and the totals and remarks, like "(121038 rows)", that end a file."""
    waiting: list[Row] = []
    for numbered in rows:
        row = numbered[1]
        if (row and isinstance(row[0], str) and row[0].strip()) or _filled(row):
            waiting.append(numbered)
            if len(waiting) > 1000:
                yield from waiting[:-_FOOT]
                del waiting[:-_FOOT]
    end = len(waiting)
    while end > max(0, len(waiting) - _FOOT):
        filled = _filled(waiting[end - 1][1])
        if not (_TOTAL.fullmatch(filled[0]) or (len(filled) == 1 and " " in filled[0])):
            break
        end -= 1
    summary.notes += [f"row {number} is a footer: {' '.join(_filled(row))[:60]}" for number, row in waiting[end:]]
    yield from waiting[:end]
