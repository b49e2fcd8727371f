"""What CSV files and workbooks share: a header near the top, then rows, with totals and remarks among them."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from purveyor.schemas.errors import UserError
from purveyor.schemas.files.formats.totals import cells_of, total_rows
from purveyor.schemas.files.report import ASIDES_NAMED, FileSummary
from purveyor.schemas.files.sheets import Grid, folded, text_of

TOP = 50  # rows in which the header is looked for
REMARK = r"\(?\d+ (?:rows?|records?)\b|(?:generated|exported|printed|created|end of|page) |(?:source|notes?):"
RULE = r"[-=+_:`\u2500-\u257f]{3}"  # begins a line of a printed list's border
_REMARK = re.compile(REMARK, re.IGNORECASE)
_BORDER = re.compile(rf"(?=.*{RULE})[-=+_:`|\s\u2500-\u257f]+")
_ODD = re.compile(rf"\s*(?:$|{REMARK}|{RULE})", re.IGNORECASE)

Row = tuple[int, list[Any]]


@dataclass(frozen=True, order=True)
class HeaderFit:
    """The header is the row that names the most wanted columns or, failing that, has the most cells."""

    matches: int
    width: int
    height: int  # minus the row's position, so that the first of equals is the greatest

    @classmethod
    def best(cls, rows: Iterable[Sequence[object]], wanted: set[str]) -> "HeaderFit":
        names = ({folded((text_of(cell) or "")[:200]) for cell in row} - {""} for row in rows)
        return max((cls(len(own & wanted), len(own), -at) for at, own in enumerate(names)), default=cls(0, 0, 0))


class Body:
    """The rows under a header."""

    def __init__(self, top: Sequence[Row], summary: FileSummary, *, point: bool) -> None:
        """`top` runs from the first row to the header."""
        if not top or not _filled(top[-1][1]):
            raise UserError("it is empty.")
        number, self.names = top[-1]
        if any(_filled(row) for _, row in top[:-1]):
            summary.notes.append(f"the header is row {number}; what stands above it was not read")
        self.header = [(text_of(name) or "").strip() for name in self.names]
        self._named = max(at for at, name in enumerate(self.header, 1) if name)
        self._summary, self._point = summary, point
        self._last: list[str] = []

    def grid(self, numbers: Sequence[int], columns: Sequence[Any]) -> Grid:
        """Without totals."""
        totals = total_rows(columns, self._last)
        for at, text in totals.items():
            self._note(numbers[at], text)
        if totals:
            kept = [at for at in range(len(numbers)) if at not in totals]
            numbers = [numbers[at] for at in kept]
            columns = [own.gather(kept) if isinstance(own, pl.Series) else [own[at] for at in kept] for own in columns]
        if len(numbers):
            self._last = cells_of(columns, -1)
        return Grid(rows=numbers, header=self.header, cells=columns, typed_by_hand=True, point=self._point)

    def sifted(self, rows: Iterable[Row]) -> Grid:
        """Without blank rows, repeats of the header, borders, totals and remarks like "(121038 rows)"."""
        width, numbers, unreadable = len(self.header), [], []
        cells: list[Any] = []
        for number, row in rows:
            doubtful = len(row) != width or not isinstance(row[0], str) or _ODD.match(row[0])
            if row == self.names or (doubtful and self._is_aside(number, row)):
                continue
            # Some programs end a row at its last value. A long row has a delimiter inside a value.
            if len(row) != width and (len(row) == 1 < self._named or _filled(row[width:])):
                reason = f"has {len(row)} cells, but the header has {self._named}"
                unreadable.append((number, reason, text_of(row) or ""))
                continue
            numbers.append(number)
            cells += row if len(row) == width else (row + [""] * width)[:width]
        grid = self.grid(numbers, [cells[at::width] for at in range(width)])
        grid.unreadable += unreadable
        return grid

    def _is_aside(self, number: int, row: list[Any]) -> bool:
        first = next((cell for cell in row if cell is not None and str(cell).strip()), None)
        if not isinstance(first, str):
            return first is None
        if len(row) == len(self.header) and not _ODD.match(first):
            return False
        filled, is_short = _filled(row), len(row) < self._named
        if _BORDER.fullmatch("".join(filled)) or filled == _filled(self.names):
            return True
        is_remark = _REMARK.match(filled[0]) and (len(filled) == 1 or is_short)
        if is_remark or (is_short and len(filled) == 1 and re.fullmatch(r"[^;,|\t]+ [^;|\t]+", filled[0])):
            self._note(number, " ".join(filled))
            return True
        return False

    def _note(self, number: int, text: str) -> None:
        self._summary.asides += 1
        if self._summary.asides <= ASIDES_NAMED:
            self._summary.notes.append(f"row {number} is a total or a remark: {text[:60]}")


def _filled(row: Sequence[object]) -> list[str]:
    return [text for cell in row if (text := (text_of(cell) or "").strip())]
