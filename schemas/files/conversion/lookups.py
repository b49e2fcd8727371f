"""Columns that a mapping takes from a second file."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

import polars as pl

from purveyor.schemas.errors import UserError
from purveyor.schemas.files.conversion.cells import bare, tidied, whole_ids
from purveyor.schemas.files.sheets import STRUCTURED, Sheet, folded, text_of
from purveyor.schemas.mapping import Lookup

_KEY, _ROW, _NUMBER = "@key", "@row", "@number "


class LookupTable:
    """The second file's wanted columns, held in memory."""

    def __init__(self, lookup: Lookup, sheets: Iterable[Sheet], wanted: set[str]) -> None:
        self._lookup = lookup
        self._names: dict[str, str] = {}
        pieces = []
        for sheet in sheets:
            for row, reason, _ in sheet.unreadable:
                raise UserError(f"row {row} {reason}.")
            if not sheet.names:
                continue
            columns = {_KEY: _keys(sheet, lookup.to or lookup.on), _ROW: pl.Series(sheet.rows, dtype=pl.Int64)}
            for name in sheet.names:
                if folded(name) in wanted and (cells := sheet.column(name)) is not None:
                    self._names[folded(name)] = name
                    columns[folded(name)] = tidied(cells, sheet)
                    columns[_NUMBER + folded(name)] = _for_numbers(sheet, name)
            pieces.append(pl.DataFrame(columns))
        if not pieces:
            raise UserError("it is empty.")
        self._table = pl.concat(pieces, how="diagonal").drop_nulls(_KEY)

    def joined(self, sheet: Sheet) -> tuple[Sheet, int]:
        """The sheet with the columns that it lacks, and the number of its rows that have no match."""
        if not sheet.names:
            return sheet, 0
        lacking = [key for key in self._names if key not in map(folded, sheet.names)]
        keys = _keys(sheet, self._lookup.on).to_frame(_KEY)
        table = self._table.join(keys, on=_KEY, how="semi", maintain_order="left")
        table = table.unique([_KEY, *lacking], keep="first", maintain_order=True)
        for key, rows in (
            table.filter(pl.col(_KEY).is_duplicated()).group_by(_KEY, maintain_order=True).agg(_ROW).rows()
        ):
            raise UserError(f"rows {rows[0]} and {rows[1]} of {self._lookup.file} are both for {key!r}, and differ.")
        found = keys.join(table, on=_KEY, how="left", maintain_order="left")
        added = sheet.added | {key: partial(_cells, found, key) for key in lacking}
        return replace(sheet, added=added), found[_ROW].null_count()


def _keys(sheet: Sheet, names: Sequence[str]) -> pl.Series:
    parts = []
    for name in names:
        if (cells := sheet.column(name)) is None:
            raise UserError(f"there is no column {name!r} to look up by. Its columns: {', '.join(sheet.names[:100])}.")
        parts.append(pl.lit(whole_ids(bare(tidied(cells, sheet)))))
    joined = pl.concat_str([part.fill_null("") for part in parts], separator=STRUCTURED)
    return pl.select(pl.when(pl.any_horizontal(part.is_not_null() for part in parts)).then(joined)).to_series()


def _for_numbers(sheet: Sheet, name: str) -> pl.Series:
    cells = sheet.column(name, as_number=True)
    assert cells is not None
    if cells.dtype == pl.String:
        return tidied(cells, sheet)
    return pl.Series([text_of(number, as_number=True) for number in cells], dtype=pl.String)


def _cells(table: pl.DataFrame, key: str, as_number: bool) -> pl.Series:
    return table[_NUMBER + key if as_number else key]
