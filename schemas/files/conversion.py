"""A mapping at work: sheets of a user's rows in, rows of a topic's table out. Files and topics share it."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from difflib import SequenceMatcher
from functools import cached_property, partial
from itertools import islice

import polars as pl

from purveyor.schemas import limits, tables
from purveyor.schemas.errors import UserError
from purveyor.schemas.files import parts, stock
from purveyor.schemas.files.cells import CellReader, bare, blanked, comparable, flags, tidied
from purveyor.schemas.files.fields import PARTS, RowField, row_fields, stand_in
from purveyor.schemas.files.filters import filtered
from purveyor.schemas.files.notation import Ambiguous, Notation
from purveyor.schemas.files.sheets import STRUCTURED, JsonRecords, Sheet, folded
from purveyor.schemas.inputs import Message
from purveyor.schemas.mapping import FILE_NAME, Mapping
from purveyor.schemas.topics import SNAPSHOTS, Topic

_PLACEHOLDER = re.compile(r"\{([^{}]+)\}")
# For the hint in an error only: a column is never chosen by a guess.
_ALSO_CALLED = {
    "sku": ("part no", "item code", "product code", "material", "reference"),
    "national_inv": ("on hand", "stock", "quantity", "inventory"),
    "event_id": ("tender id", "proposal id", "rfq"),
    "purchaser_id": ("buyer", "organisation", "department"),
    "buyer_id": ("customer id", "account"),
    "item_id": ("sku", "item code", "product code"),
}
_OF_A_RETIREMENT = ("sku", "location", "as_of", "national_inv", "went_on_backorder")
_WEEKS = {"days": 1 / 7, "weeks": 1, "months": 365.25 / 12 / 7}


@dataclass(frozen=True)
class Converted:
    sheet: Sheet
    table: pl.DataFrame  # the good rows, with the column parts.ROW
    retired: pl.DataFrame  # a discontinued snapshot for each dropped row that retires its item
    problems: dict[int, tuple[str, ValueError]]  # the field and error of each bad row, by position in the sheet
    dropped: int
    given: list[str]  # the fields that the sheet has


@dataclass(frozen=True)
class Conversion:
    topic: Topic[Message]
    mapping: Mapping
    keep: Sequence[str] = ()
    file_name: str | None = None  # None on a topic

    def __post_init__(self) -> None:
        mapping = self.mapping
        for name in (*mapping.columns, *mapping.constants, *mapping.values, *mapping.multiply):
            if name not in self.fields:
                hint = _nearest(name, self.fields)
                raise UserError(f"{self.topic.name} has no field {name!r}.{hint} Its fields: {', '.join(self.fields)}.")
        for name in mapping.multiply:
            if not self.fields[name].dtype.is_numeric():
                raise UserError(f"{name} is not a number, so it cannot be multiplied.")

    @property
    def fields(self) -> dict[str, RowField]:
        return row_fields(self.topic)

    @cached_property
    def wanted(self) -> set[str]:
        """The folded names of all columns that would be read."""
        columns = [column for name in self.fields for column in self.columns_of(name)]
        columns += [*self.mapping.drop, *self.mapping.only, *self.keep]
        return {folded(name) for column in columns for name in (column, column.partition(".")[0])}

    def columns_of(self, name: str) -> list[str]:
        sources = [] if name in self.mapping.constants else self.mapping.columns.get(name, [name])
        return [column for source in sources for column in _PLACEHOLDER.findall(source) or [source]]

    def check_columns(self, sheet: Sheet) -> None:
        """Refuse a file that lacks a column which the mapping names or the topic needs."""
        names = list(dict.fromkeys(sheet.names))
        listing = f"Its columns: {', '.join(names[:100])}."
        named = [column for name in self.mapping.columns for column in self.columns_of(name)]
        for column in (*named, *self.mapping.drop, *self.mapping.only, *self.keep):
            if column not in self.fields.keys() & set(self.keep) and self._column(sheet, column) is None:
                raise UserError(f"there is no column {column!r}.{_nearest(column, names)} {listing}")
        for name, field in self.fields.items():
            choices = [name, *filter(None, [stand_in(self.topic, name)])]
            if field.required and all(self._cells(sheet, choice) is None for choice in choices):
                asked = "item_id" if name == "lines" else name
                hint = _nearest(asked, [own for own in names if folded(own) not in self.wanted], cutoff=0)
                raise UserError(f"no column is {asked}.{hint} Name it with --column {asked}=COLUMN. {listing}")

    def convert(self, sheet: Sheet, notation: Notation) -> Converted:
        if isinstance(sheet, JsonRecords) and self.topic.name in PARTS:
            mapped = [name for name in PARTS[self.topic.name].model_fields if name in self.mapping.columns]
            for column in (column for name in mapped for column in self.columns_of(name)):
                sheet = sheet.spread(column)
        wanted, retiring = filtered(self.mapping, partial(self._filter_cells, sheet), len(sheet.rows))
        retiring &= self.topic is SNAPSHOTS
        unwanted = ~wanted
        columns = {parts.ROW: pl.Series(sheet.rows, dtype=pl.Int64)}
        problems: dict[int, tuple[str, ValueError]] = {}
        for name in self.fields:
            if (cells := self._cells(sheet, name, notation)) is not None:
                cells = blanked(cells, unwanted & ~retiring if name in _OF_A_RETIREMENT else unwanted)
                columns[name], errors = self._values(name, cells, sheet, notation, columns)
                problems = {at: (name, error) for at, error in errors.items()} | problems
        given = list(columns)[1:]
        extra = [name for name in self.keep if name not in self.fields]
        columns |= {name: cells for name in extra if (cells := self._column(sheet, name)) is not None}
        absent = {name: field.dtype for name, field in self.fields.items()} | dict.fromkeys(extra, pl.String())
        rows = pl.DataFrame(columns).with_columns(
            pl.lit(None, dtype).alias(name) for name, dtype in absent.items() if name not in columns
        )
        rows = parts.completed(self.topic, rows, given)
        for name, field in self.fields.items():
            if field.required and rows[name].has_nulls():
                if sheet.typed_by_hand and not field.check([""])[1]:
                    rows = rows.with_columns(pl.col(name).fill_null(""))
                missing = (stand_in(self.topic, name) if name not in given else None) or name, ValueError("is missing")
                problems = dict.fromkeys((rows[name].is_null() & wanted).arg_true(), missing) | problems
        rows = rows.select(list(dict.fromkeys([*tables.schema(self.topic.message), *self.keep, parts.ROW])))
        retired = _retirements(rows, retiring, problems) if retiring.any() else rows.clear()
        problems = {at: own for at, own in problems.items() if wanted[at] or isinstance(own[1], Ambiguous)}
        good = wanted.clone().scatter(sorted(problems), False) if problems else wanted
        if self.topic is SNAPSHOTS and self.file_name is not None:
            rows = rows.with_columns(self._lots(sheet).alias(stock.LOT))
        return Converted(sheet, rows.filter(good), retired, problems, int(unwanted.sum()), given)

    def _values(
        self, name: str, cells: pl.Series, sheet: Sheet, notation: Notation, earlier: dict[str, pl.Series]
    ) -> tuple[pl.Series, dict[int, ValueError]]:
        reader = CellReader(name, self.fields[name], notation, sheet, self._factor(name))
        if name == "received" and cells.dtype == pl.String and "quantity" in earlier:
            whole = flags(cells, digits=False)
            units, errors = reader.read(blanked(cells, whole.is_not_null()))
            return units.fill_null(earlier["quantity"] * whole), errors
        values, errors = reader.read(cells)
        if name == self.topic.time and self.file_name is not None:  # a message is judged by its record's time
            for at in (values > datetime.now(UTC) + limits.AHEAD).arg_true():
                errors[at] = ValueError(f"{values[at]:%Y-%m-%d} is more than {limits.AHEAD.days} days in the future")
        return values, errors

    def _factor(self, name: str) -> float:
        return self.mapping.multiply.get(name, 1) * (_WEEKS[self.mapping.lead_time_unit] if name == "lead_time" else 1)

    def _lots(self, sheet: Sheet) -> pl.Series:
        lots = _repeated("", sheet)
        for name in filter(stock.is_lot_column, dict.fromkeys(sheet.names)):
            lots += self._filter_cells(sheet, name).fill_null("") + STRUCTURED
        return lots.hash()

    def _filter_cells(self, sheet: Sheet, name: str) -> pl.Series:
        cells = self._column(sheet, name, raw=True)
        return _repeated("", sheet) if cells is None else cells

    def _column(self, sheet: Sheet, name: str, numbers: Notation | None = None, raw: bool = False) -> pl.Series | None:
        """Tidy text or, given the notation of its numbers, perhaps floats. `raw` keeps the cells that mean unknown."""
        cells = _repeated(self.file_name or "", sheet) if name == FILE_NAME else sheet.column(name, numbers is not None)
        if cells is None:
            return None
        plain = numbers.plain_numbers(cells) if numbers else None
        cells = tidied(cells, sheet) if plain is None else plain
        if self.mapping.missing and not raw:
            missing = pl.Series(self.mapping.missing)
            unknown = bare(cells).is_in(missing.cast(cells.dtype, strict=False).implode())
            if numbers:  # -99 is also -99.0
                as_floats = missing.cast(pl.Float64, strict=False).implode()
                unknown |= cells.cast(pl.Float64, strict=False).is_in(as_floats)
            cells = blanked(cells, unknown)
        return cells

    def _cells(self, sheet: Sheet, name: str, notation: Notation | None = None) -> pl.Series | None:
        if name in self.mapping.constants:
            constant = _repeated(self.mapping.constants[name], sheet)
            plain = constant.cast(pl.Float64, strict=False)
            return plain if self.fields[name].dtype.is_numeric() and not plain.has_nulls() else constant
        sources, values = self.mapping.columns.get(name, [name]), self.mapping.values.get(name)
        numbers = notation if self.fields[name].dtype.is_numeric() and len(sources) == 1 and not values else None
        found = [cells for source in sources if (cells := self._source(sheet, source, numbers)) is not None]
        if not found:
            return None
        cells = found[0]
        if len(found) > 1:
            texts = (
                pl.concat_list(pl.lit(bare(cells)) for cells in found)
                .list.drop_nulls()
                .list.unique(maintain_order=True)
            )
            cells = pl.select(pl.when(texts.list.len() > 0).then(texts.list.join(" | "))).to_series()
        if values:
            swaps = dict(zip(comparable(pl.Series(list(values))), values.values(), strict=True))
            unlisted = blanked(_repeated(values["*"], sheet), cells.is_null()) if "*" in values else cells
            cells = comparable(cells).replace_strict(swaps, default=unlisted, return_dtype=pl.String)
        return cells

    def _source(self, sheet: Sheet, source: str, numbers: Notation | None) -> pl.Series | None:
        pieces = _PLACEHOLDER.split(source)  # text, column, text, ...
        if len(pieces) == 1:
            return self._column(sheet, source, numbers)
        cells = _repeated(pieces[0], sheet)
        for column, text in zip(pieces[1::2], pieces[2::2], strict=True):
            if (part := self._column(sheet, column)) is None:
                return None
            cells = cells + bare(part) + text
        return cells


def _retirements(rows: pl.DataFrame, retiring: pl.Series, problems: dict[int, tuple[str, ValueError]]) -> pl.DataFrame:
    unplaced = sorted(at for at, (name, _) in problems.items() if name != "national_inv")
    retiring = retiring.clone().scatter(unplaced, False) if unplaced else retiring
    stock_held = pl.col("national_inv").fill_nan(0).fill_null(0).clip(-limits.MAGNITUDE, limits.MAGNITUDE)
    placed = rows.filter(retiring, pl.col("sku").is_not_null(), pl.col("went_on_backorder").is_null())
    return placed.with_columns(stock_held, discontinued=True)


def _repeated(text: str, sheet: Sheet) -> pl.Series:
    return pl.repeat(text, len(sheet.rows), dtype=pl.String, eager=True)


def _nearest(name: str, among: Iterable[str], cutoff: float = 0.5) -> str:
    def likeness(own: str) -> float:
        known = (name, *_ALSO_CALLED.get(name, ()))
        return max(SequenceMatcher(None, folded(one), folded(own[:100])).ratio() for one in known)

    nearest = max(islice(among, 1000), key=likeness, default=None)
    return f" The nearest is {nearest!r}." if nearest and likeness(nearest) > cutoff else ""
