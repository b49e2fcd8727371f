"""A mapping at work: sheets of a user's rows in, rows of a topic's table out. Files and topics share it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from difflib import SequenceMatcher
from functools import cached_property
from itertools import islice

import polars as pl

from purveyor.schemas import limits, tables
from purveyor.schemas.errors import UserError
from purveyor.schemas.files import parts, stock
from purveyor.schemas.files.conversion.cells import CellReader, blanked, flags
from purveyor.schemas.files.conversion.filters import filtered
from purveyor.schemas.files.conversion.notation import Ambiguous, Notation
from purveyor.schemas.files.conversion.sources import Plan, Sources
from purveyor.schemas.files.fields import PARTS, RowField, row_fields, stand_in
from purveyor.schemas.files.sheets import STRUCTURED, JsonRecords, Sheet, folded
from purveyor.schemas.inputs import Message
from purveyor.schemas.mapping import FILE_NAME, Mapping
from purveyor.schemas.topics import EVENTS, SNAPSHOTS, Topic

Problems = dict[int, tuple[str, ValueError]]
"""The field and error of each bad row, by position in the sheet."""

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
    refused: pl.DataFrame  # what could be read of the bad rows
    retired: pl.DataFrame  # a discontinued snapshot for each dropped row that retires its item
    problems: Problems
    dropped: int
    given: list[str]  # the fields that the sheet has


@dataclass(frozen=True)
class Conversion:
    topic: Topic[Message]
    mapping: Mapping
    keep: Sequence[str] = ()
    file_name: str | None = None  # None on a topic
    is_one_location: bool = False  # of a file with a column for each, where an empty cell means that it is not stocked

    def __post_init__(self) -> None:
        mapping = self.mapping
        numbers = [*mapping.multiply, *mapping.sum]
        for name in (*mapping.columns, *mapping.constants, *mapping.values, *mapping.extract, *numbers):
            if name not in self.fields:
                hint = _nearest(name, self.fields)
                raise UserError(f"{self.topic.name} has no field {name!r}.{hint} Its fields: {', '.join(self.fields)}.")
        for name in numbers:
            if not self.fields[name].dtype.is_numeric():
                raise UserError(f"{name} is not a number, so it cannot be multiplied or added up.")
        if mapping.locations and self.topic is not SNAPSHOTS:
            raise UserError(f"`locations` is for {SNAPSHOTS.name} only.")
        if self.file_name is None and (mapping.locations or mapping.lookup):
            raise UserError("`locations` and `lookup` are for files, and cannot be in a topic's mapping.")

    @property
    def fields(self) -> dict[str, RowField]:
        return row_fields(self.topic)

    @cached_property
    def plan(self) -> Plan:
        return Plan(self.mapping, self.fields)

    @cached_property
    def each_location(self) -> list["Conversion"]:
        mappings = map(self.mapping.at_location, self.mapping.locations)
        return [replace(self, mapping=mapping, is_one_location=True) for mapping in mappings]

    @cached_property
    def wanted(self) -> set[str]:
        """The folded names of all columns that would be read."""
        if self.each_location:
            return set().union(*(one.wanted for one in self.each_location))
        columns = [column for name in self.fields for column in self.plan.named_for(name)]
        columns = self.plan.inputs([*columns, *self.mapping.drop, *self.mapping.only, *self.keep])
        columns += [column for lookup in self.mapping.lookup for column in (*lookup.on, *lookup.to)]
        return {folded(name) for column in columns for name in (column, column.partition(".")[0])}

    @cached_property
    def _schema(self) -> pl.Schema:
        dtypes = {name: field.dtype for name, field in self.fields.items()}
        return pl.Schema({parts.ROW: pl.Int64(), **dict.fromkeys(self.keep, pl.String()), **dtypes})

    def check_columns(self, sheet: Sheet) -> None:
        """Refuse a file that lacks a column which the mapping names or the topic needs."""
        if self.each_location:
            for one in self.each_location:
                one.check_columns(sheet)
            return
        mapping, plan = self.mapping, self.plan
        names = list(dict.fromkeys(sheet.names))
        listing = f"Its columns: {', '.join(names[:100])}."
        named = [column for name in mapping.columns for column in plan.named_for(name)]
        kept = [column for column in self.keep if column not in self.fields]
        for column in plan.inputs([*named, *mapping.computed, *mapping.drop, *mapping.only, *kept]):
            if column != FILE_NAME and sheet.column(column) is None and not plan.is_optional(column):
                raise UserError(f"there is no column {column!r}.{_nearest(column, names)} {listing}")
        sources = Sources(plan, sheet, Notation(mapping))
        for name, field in self.fields.items():
            choices = [name, *filter(None, [stand_in(self.topic, name)])]
            if field.required and all(sources.cells(choice) is None for choice in choices):
                asked = "item_id" if name == "lines" else name
                hint = _nearest(asked, [own for own in names if folded(own) not in self.wanted], cutoff=0)
                raise UserError(f"no column is {asked}.{hint} Name it with --column {asked}=COLUMN. {listing}")

    def convert(self, sheet: Sheet, notation: Notation) -> Converted:
        if self.each_location:
            return _together([one.convert(sheet, notation) for one in self.each_location])
        if isinstance(sheet, JsonRecords) and self.topic.name in PARTS:
            sheet = self._spread(sheet)
        sources = Sources(self.plan, sheet, notation, self.file_name or "")
        wanted, retiring = filtered(sources, skip_absent=self.file_name is not None)
        dropped = int((~wanted).sum())
        undecided = set(sources.problems)  # rows for which a filter could not be computed
        if self.is_one_location and (held := sources.cells("national_inv")) is not None:
            stocked = held.is_not_null() | pl.int_range(len(held), eager=True).is_in(list(sources.problems))
            wanted &= stocked
        retiring &= self.topic is SNAPSHOTS
        rows, problems, given = self._read(sources, wanted, retiring)
        retired = _retirements(rows, retiring, problems) if retiring.any() else rows.clear()
        problems = {
            at: own for at, own in problems.items() if wanted[at] or at in undecided or isinstance(own[1], Ambiguous)
        }
        if self.topic is SNAPSHOTS and self.file_name is not None:
            rows = rows.with_columns(_lots(sources).alias(stock.LOT))
        bad = sorted(problems)
        good = wanted.clone().scatter(bad, False) if bad else wanted
        return Converted(
            sheet,
            rows if good.all() else rows.filter(good),
            rows[bad] if bad else rows.clear(),
            retired,
            problems,
            dropped,
            given,
        )

    def _spread(self, sheet: JsonRecords) -> JsonRecords:
        for name in (*PARTS[self.topic.name].model_fields, *self.mapping.sum):
            if name in self.mapping.columns or self.plan.position(name) is not None:
                for column in self.plan.inputs(self.plan.named_for(name)):
                    sheet = sheet.spread(column)
        return sheet

    def _read(
        self, sources: Sources, wanted: pl.Series, retiring: pl.Series
    ) -> tuple[pl.DataFrame, Problems, list[str]]:
        """Every row of the sheet, with nulls in those that are not wanted."""
        sheet, unwanted = sources.sheet, ~wanted
        columns = {parts.ROW: sheet.row_numbers()}
        problems: Problems = {}
        for name in self.fields:
            if (cells := sources.cells(name)) is not None:
                cells = blanked(cells, unwanted & ~retiring if name in _OF_A_RETIREMENT else unwanted)
                columns[name], errors = self._values(name, cells, sources, columns)
                problems = {at: (name, error) for at, error in errors.items()} | problems
        given = list(columns)[1:]
        extra = [name for name in self.keep if name not in self.fields]
        columns |= {name: cells for name in extra if (cells := sources.column(name)) is not None}
        rows = pl.DataFrame(columns).match_to_schema(self._schema, missing_columns="insert")
        rows = parts.completed(self.topic, rows, given)
        for name, field in self.fields.items():
            if field.required and rows[name].has_nulls():
                if sheet.typed_by_hand and not field.check([""])[1]:
                    rows = rows.with_columns(pl.col(name).fill_null(""))
                missing = (stand_in(self.topic, name) if name not in given else None) or name, ValueError("is missing")
                problems = dict.fromkeys((rows[name].is_null() & wanted).arg_true(), missing) | problems
        kept = dict.fromkeys([*tables.schema(self.topic.message), *self.keep, parts.ROW])
        kept |= dict.fromkeys(parts.BID if self.topic is EVENTS else ())
        return rows.select(list(kept)), problems | sources.problems, given

    def _values(
        self, name: str, cells: pl.Series, sources: Sources, earlier: dict[str, pl.Series]
    ) -> tuple[pl.Series, dict[int, ValueError]]:
        factor = self.mapping.multiply.get(name, 1) * (
            _WEEKS[self.mapping.lead_time_unit] if name == "lead_time" else 1
        )
        reader = CellReader(name, self.fields[name], sources.notation, sources.sheet, factor)
        if name == "received" and cells.dtype == pl.String and "quantity" in earlier:
            whole = flags(cells, digits=False)
            units, errors = reader.read(blanked(cells, whole.is_not_null()))
            return units.fill_null(earlier["quantity"] * whole), errors
        values, errors = reader.read(cells)
        if name == self.topic.time and self.file_name is not None:  # a message is judged by its record's time
            for at in (values > datetime.now(UTC) + limits.AHEAD).arg_true():
                errors[at] = ValueError(f"{values[at]:%Y-%m-%d} is more than {limits.AHEAD.days} days in the future")
        return values, errors


def _lots(sources: Sources) -> pl.Series:
    """Null where a row names none."""
    names = filter(stock.is_lot_column, dict.fromkeys(sources.sheet.names))
    columns = [pl.lit(cells) for name in names if (cells := sources.column(name)) is not None]
    if not columns:
        return pl.Series(dtype=pl.UInt64).clear(len(sources.sheet.rows))
    lots = pl.concat_str([cells.fill_null("") for cells in columns], separator=STRUCTURED).hash()
    return pl.select(pl.when(pl.any_horizontal(cells.is_not_null() for cells in columns)).then(lots)).to_series()


def _retirements(rows: pl.DataFrame, retiring: pl.Series, problems: Problems) -> pl.DataFrame:
    unplaced = sorted(at for at, (name, _) in problems.items() if name in ("sku", "location", "as_of"))
    retiring = retiring.clone().scatter(unplaced, False) if unplaced else retiring
    held = pl.col("national_inv").fill_nan(0).fill_null(0).clip(-limits.MAGNITUDE, limits.MAGNITUDE)
    placed = rows.filter(retiring, pl.col("sku").is_not_null(), pl.col("went_on_backorder").is_null())
    return placed.with_columns(held, discontinued=True)


def _together(each: list[Converted]) -> Converted:
    return replace(
        each[0],
        table=pl.concat(one.table for one in each).sort(parts.ROW, maintain_order=True),
        refused=pl.concat(one.refused for one in each),
        retired=pl.concat(one.retired for one in each),
        problems={at: problem for one in reversed(each) for at, problem in one.problems.items()},
    )


def _nearest(name: str, among: Iterable[str], cutoff: float = 0.5) -> str:
    def likeness(own: str) -> float:
        known = (name, *_ALSO_CALLED.get(name, ()))
        return max(SequenceMatcher(None, folded(one), folded(own[:100])).ratio() for one in known)

    nearest = max(islice(among, 1000), key=likeness, default=None)
    return f" The nearest is {nearest!r}." if nearest and likeness(nearest) > cutoff else ""
