"""What CSV files and workbooks share: a header near the top, then rows, with totals and remarks among them."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from purveyor.schemas.errors import UserError
from purveyor.schemas.files.report import FileSummary
from purveyor.schemas.files.sheets import Grid, folded, text_of

TOP = 50  # rows in which the header is looked for
TOTAL = r"(?:grand |sub-?)?totals?|summe|gesamt"
REMARK = r"\(?\d+ (?:rows?|records?)\b|(?:generated|exported|printed|created|end of|page) |(?:source|notes?):"
_TOTAL = re.compile(rf"(?:{TOTAL})(?: \(\d+\))?:?", re.IGNORECASE)
_REMARK = re.compile(REMARK, re.IGNORECASE)
_EITHER = re.compile(rf"\s*(?:$|{TOTAL}|{REMARK})", re.IGNORECASE)
_NOTES = 10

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

    def grid(self, numbers: Sequence[int], columns: Sequence[Any]) -> Grid:
        return Grid(rows=numbers, header=self.header, cells=columns, typed_by_hand=True, point=self._point)

    def sifted(self, rows: Iterable[Row]) -> Grid:
        """Without blank rows, repeats of the header, totals and remarks like "(121038 rows)"."""
        width, numbers, unreadable = len(self.header), [], []
        cells: list[Any] = []
        for number, row in rows:
            doubtful = len(row) != width or not isinstance(row[0], str) or _EITHER.match(row[0])
            if row == self.names or (doubtful and self._is_aside(number, row)):
                continue
            # A short row may have lost any of its cells, and a long one has a delimiter inside a value.
            if len(row) != width and (len(row) < self._named or _filled(row[width:])):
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
        if len(row) == len(self.header) and not _EITHER.match(first):
            return False
        first, *others = _filled(row)
        aside: object
        if others:
            # Total is also the name of a firm, but a row of sums has no other words.
            aside = _TOTAL.fullmatch(first) and not any(re.search(r"[^\W\d]|\d-\d", other) for other in others)
        else:
            aside = _REMARK.match(first) or (len(row) < self._named and re.fullmatch(r"[^;,|\t]+ [^;|\t]+", first))
        if aside and len(self._summary.notes) < _NOTES:
            self._summary.notes.append(f"row {number} is a total or a remark: {' '.join([first, *others])[:60]}")
        return bool(aside)


def _filled(row: Sequence[object]) -> list[str]:
    return [text for cell in row if (text := (text_of(cell) or "").strip())]
