"""A stretch of rows as the file has them, with columns that are found whatever their case and spacing."""

import json
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from functools import cached_property, lru_cache
from itertools import chain, groupby
from types import NoneType
from typing import Any

import polars as pl
from pydantic_core import to_json

from purveyor.schemas import limits
from purveyor.schemas.errors import UserError

WORKBOOK_BYTES = limits.UNPACKED_FILE_BYTES // 10  # unpacked; a workbook is held in memory whole
RECORD_CHARACTERS = 100 * limits.MESSAGE_BYTES  # one record of a JSON file may be a whole OCDS package
SHEET_ROWS = 20_000
SHEET_CHARACTERS = 16_000_000  # ends a sheet of long rows early
STRUCTURED = "\x1e"  # begins a cell that holds a list, an object or a flag, as JSON
JsonObject = dict[str, Any]


@lru_cache(maxsize=4096)
def folded(name: str) -> str:
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", name).casefold()))


def text_of(value: object, as_number: bool = False) -> str | None:
    """A typed cell as text. With `as_number`, a fraction gets an exponent, so that its point cannot be mistaken."""
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, float | Decimal):
        if abs(float(value)) < 1e16 and value == int(value):
            return str(int(value))
        return f"{float(value):.17e}" if as_number else str(value)
    return value.isoformat() if isinstance(value, date) else json.dumps(value, default=str, ensure_ascii=False)


def series_of(values: Sequence[object], as_number: bool) -> pl.Series:
    kinds = set(map(type, values)) - {NoneType}
    if kinds <= {str}:
        return pl.Series(values, dtype=pl.String)
    if as_number and kinds <= {int, float}:
        numbers = pl.Series(values, dtype=pl.Float64, strict=False)
        if not numbers.has_nulls() or numbers.null_count() == values.count(None):
            return numbers
    if kinds == {bool}:
        return STRUCTURED + pl.Series(values, dtype=pl.Boolean).cast(pl.String)
    texts = [
        STRUCTURED + to_json(value).decode() if isinstance(value, dict | list | bool) else text_of(value, as_number)
        for value in values
    ]
    return pl.Series(texts, dtype=pl.String)


def typed_cells(cells: pl.Series, as_number: bool) -> pl.Series:
    if as_number and cells.dtype.is_numeric():
        return cells.cast(pl.Float64).fill_nan(None)
    if cells.dtype == pl.Datetime:
        times = cells.drop_nulls().unique()
        return cells.replace_strict(times, times.dt.to_string("iso:strict"), default=None, return_dtype=pl.String)
    plain = cells.dtype.is_integer() or cells.dtype in (pl.String, pl.Binary, pl.Boolean, pl.Categorical, pl.Date)
    return cells.cast(pl.String) if plain else series_of(cells.to_list(), as_number)


@dataclass(kw_only=True)
class Sheet:
    rows: Sequence[int]
    point: bool = True  # whether the format's custom is to read 1.234 as a fraction
    typed_by_hand: bool = False  # cells may be padded, and an empty one is a missing one
    unreadable: list[tuple[int, str, str]] = field(default_factory=list)  # row, reason and content
    # Columns from other rows or another file, by folded name. They are given `as_number`, and outrank the sheet's own.
    added: dict[str, Callable[[bool], pl.Series]] = field(default_factory=dict)

    @property
    def names(self) -> Sequence[str]:
        raise NotImplementedError

    def column(self, name: str, as_number: bool = False) -> pl.Series | None:
        """The cells as text, or perhaps as floats if `as_number`. None if there is no such column."""
        added = self.added.get(folded(name))
        return added(as_number) if added else self._column(name, as_number)

    def row_numbers(self) -> pl.Series:
        if isinstance(self.rows, range):
            return pl.int_range(self.rows.start, self.rows.stop, eager=True)
        return pl.Series(self.rows, dtype=pl.Int64)

    def _column(self, name: str, as_number: bool) -> pl.Series | None:
        raise NotImplementedError

    def content(self, index: int) -> str:
        raise NotImplementedError


@dataclass(kw_only=True)
class Grid(Sheet):
    """Rows under a header."""

    header: Sequence[str]
    cells: Sequence[pl.Series | Sequence[object]]  # a column each

    @property
    def names(self) -> Sequence[str]:
        return [name for name in self.header if name]

    @cached_property
    def _places(self) -> dict[str, list[int]]:
        places: dict[str, list[int]] = {}
        for at, name in enumerate(self.header):
            if name:
                places.setdefault(folded(name), []).append(at)
        return places

    def _column(self, name: str, as_number: bool) -> pl.Series | None:
        alike = self._places.get(folded(name), [])
        found = [self.cells[at] for at in [at for at in alike if self.header[at] == name] or alike]
        if not found:
            return None
        if any(list(other) != list(found[0]) for other in found[1:]):
            raise UserError(f"several columns are named {name!r}, and they differ. Rename all but one.")
        cells = found[0]
        return typed_cells(cells, as_number) if isinstance(cells, pl.Series) else series_of(cells, as_number)

    def content(self, index: int) -> str:
        row = {name: text_of(cells[index]) for name, cells in zip(self.header, self.cells, strict=True)}
        return json.dumps(row, ensure_ascii=False)


@dataclass(kw_only=True)
class JsonRecords(Sheet):
    """JSON objects. A dotted name reaches into nested ones."""

    records: Sequence[JsonObject]

    @cached_property
    def _shapes(self) -> list[tuple[str, ...]]:
        return [shape for shape, _ in groupby(map(tuple, self.records))]

    @cached_property
    def names(self) -> Sequence[str]:
        return [name for shape in dict.fromkeys(self._shapes) for name in shape]

    @cached_property
    def _columns(self) -> dict[str, Sequence[object]]:
        """Of records that are all alike. One pass over them is far quicker than one for each column."""
        if len(self._shapes) != 1:
            return {}
        cells = list(chain.from_iterable(map(dict.values, self.records)))
        return {name: cells[at :: len(self.names)] for at, name in enumerate(self.names)}

    @cached_property
    def _spellings(self) -> dict[str, list[str]]:
        spellings: dict[str, list[str]] = {}
        for name in dict.fromkeys(self.names):
            spellings.setdefault(folded(name), []).append(name)
        return spellings

    def _column(self, name: str, as_number: bool) -> pl.Series | None:
        spellings = self._spellings.get(folded(name), [])
        if len(spellings) == 1 and "." not in name:
            spelling = spellings[0]
            return series_of(self._columns.get(spelling) or [one.get(spelling) for one in self.records], as_number)
        if not spellings and folded(name.partition(".")[0]) not in self._spellings:
            return None
        values = [_dig(record, name) for record in self.records]
        return series_of(values, as_number) if spellings or any(value is not None for value in values) else None

    def content(self, index: int) -> str:
        return text_of(self.records[index]) or ""

    def spread(self, name: str) -> "JsonRecords":
        """Where the dotted name passes through a list, such as an order's lines, make a record of each element."""
        origins, records = [], []
        for at, record in enumerate(self.records):
            parts = _spread(record, name)
            origins += [at] * len(parts)
            records += parts

        def repeated(cells: Callable[[bool], pl.Series]) -> Callable[[bool], pl.Series]:
            return lambda as_number: cells(as_number).gather(origins)

        added = {key: repeated(cells) for key, cells in self.added.items()}
        return JsonRecords(
            rows=[self.rows[at] for at in origins], records=records, unreadable=self.unreadable, added=added
        )


def _key(record: JsonObject, name: str) -> str | None:
    return name if name in record else next((key for key in record if folded(key) == folded(name)), None)


def _dig(value: object, path: str) -> object:
    if isinstance(value, list):
        return [found for element in value if (found := _dig(element, path)) is not None]
    if not isinstance(value, dict):
        return None
    if (key := _key(value, path)) is not None:
        return value[key]
    first, dot, rest = path.partition(".")
    key = _key(value, first)
    return _dig(value[key], rest) if dot and key is not None else None


def _spread(record: JsonObject, path: str) -> list[JsonObject]:
    first, dot, rest = path.partition(".")
    key = _key(record, first)
    if key is None:
        return [record]
    inner = record[key]
    if isinstance(inner, list):
        return [{**record, key: element} for element in inner or [None]]
    return [{**record, key: part} for part in _spread(inner, rest)] if dot and isinstance(inner, dict) else [record]
