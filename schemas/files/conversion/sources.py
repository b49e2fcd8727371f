"""The cells that a mapping gives each field: from a column, an expression, a pattern or a constant."""

import re
from dataclasses import dataclass, field
from functools import cached_property

import polars as pl

from purveyor.schemas.files.conversion import expressions
from purveyor.schemas.files.conversion.cells import bare, blanked, by_row, comparable, numbers_of, tidied, whole_ids
from purveyor.schemas.files.conversion.notation import Notation
from purveyor.schemas.files.fields import RowField
from purveyor.schemas.files.sheets import STRUCTURED, Grid, Sheet, folded, typed_cells
from purveyor.schemas.mapping import FILE_NAME, Mapping

_PLACEHOLDER = re.compile(r"\{([^{}]+)\}")


@dataclass(frozen=True)
class Plan:
    """Which columns each field is made from."""

    mapping: Mapping
    fields: dict[str, RowField]

    def named_for(self, name: str) -> list[str]:
        """The columns as the mapping names them, computed ones included."""
        sources = [] if name in self.mapping.constants else self.mapping.columns.get(name, [name])
        return [column for source in sources for column in _PLACEHOLDER.findall(source) or [source]]

    def inputs(self, columns: list[str], before: int | None = None) -> list[str]:
        """The file's own columns behind these. An expression sees only the computed columns that are `before` it."""
        found = []
        for column in columns:
            at = self.position(column, before)
            found += [column] if at is None else self.inputs(self.computed[at].columns, at)
        return found

    def position(self, column: str, before: int | None = None) -> int | None:
        names = [folded(name) for name in self.mapping.computed][:before]
        return names.index(folded(column)) if folded(column) in names else None

    @cached_property
    def computed(self) -> list[expressions.Expression]:
        texts = {
            folded(column)
            for name, own in self.fields.items()
            if not own.dtype.is_numeric() and own.dtype != pl.Boolean
            for column in self.named_for(name)
        }
        found: list[expressions.Expression] = []
        for name, text in reversed(self.mapping.computed.items()):
            found.insert(0, expression := expressions.parsed(name, text, folded(name) in texts))
            texts |= {folded(column) for column in expression.columns if column not in expression.numbers}
        return found

    def is_optional(self, column: str) -> bool:
        return folded(column) in map(folded, self.mapping.optional)


@dataclass
class Sources:
    """A plan at work on one sheet."""

    plan: Plan
    sheet: Sheet
    notation: Notation
    file_name: str = ""
    problems: dict[int, tuple[str, ValueError]] = field(default_factory=dict)  # of computed columns, by position

    def cells(self, name: str) -> pl.Series | None:
        """A field's cells as text or, for a number, perhaps as floats. None if the sheet has no column for it."""
        mapping, dtype = self.plan.mapping, self.plan.fields[name].dtype
        if name in mapping.constants:
            constant = self.repeated(mapping.constants[name])
            plain = constant.cast(pl.Float64, strict=False)
            return plain if dtype.is_numeric() and not plain.has_nulls() else constant
        sources, values, part = mapping.columns.get(name, [name]), mapping.values.get(name), mapping.extract.get(name)
        as_number = dtype.is_numeric() and not values and not part
        found = [cells for source in sources if (cells := self._source(source, as_number)) is not None]
        if len(found) > 1 and as_number:
            found = [cells for source in sources if (cells := self._source(source, False)) is not None]
        if not found:
            return None
        cells = found[0] if len(found) == 1 else _joined(found)
        if part:
            cells = _extracted(bare(cells), part, dtype == pl.List(pl.String))
        if isinstance(self.sheet, Grid) and self.plan.fields[name].is_id:
            cells = whole_ids(cells)
        if values:
            swaps = dict(zip(comparable(pl.Series(list(values))), values.values(), strict=True))
            unlisted = blanked(self.repeated(values["*"]), cells.is_null()) if "*" in values else cells
            cells = comparable(cells).replace_strict(swaps, default=unlisted, return_dtype=pl.String)
        return cells

    def column(
        self, name: str, as_number: bool = False, raw: bool = False, before: int | None = None
    ) -> pl.Series | None:
        """Tidy text or, `as_number`, perhaps floats. `raw` keeps the cells that mean unknown."""
        if (at := self.plan.position(name, before)) is not None:
            result = self._computed(at)
            return None if result is None else typed_cells(result, as_number)
        cells = self.repeated(self.file_name) if name == FILE_NAME else self.sheet.column(name, as_number)
        if cells is None:
            return None
        plain = self.notation.plain_numbers(cells) if as_number else None
        cells = tidied(cells, self.sheet) if plain is None else plain
        if self.plan.mapping.missing and not raw:
            missing = pl.Series(self.plan.mapping.missing)
            unknown = bare(cells).is_in(missing.cast(cells.dtype, strict=False).implode())
            if as_number:  # -99 is also -99.0
                as_floats = missing.cast(pl.Float64, strict=False).implode()
                unknown |= cells.cast(pl.Float64, strict=False).is_in(as_floats)
            cells = blanked(cells, unknown)
        return cells

    def repeated(self, text: str | None) -> pl.Series:
        return pl.repeat(text, len(self.sheet.rows), dtype=pl.String, eager=True)

    def _computed(self, at: int) -> pl.Series | None:
        expression, name = self.plan.computed[at], list(self.plan.mapping.computed)[at]
        found = {column: self.column(column, column in expression.numbers, before=at) for column in expression.columns}
        if isinstance(self.sheet, Grid) and all(cells is None for cells in found.values()):
            return None
        columns, errors = {}, dict[int, ValueError]()
        for column, given in found.items():
            cells = self.repeated(None) if given is None else given
            if column in expression.numbers:
                columns[column], unread = numbers_of(cells, self.notation, self.sheet)
                errors = by_row(cells, unread) | errors
            else:
                columns[column] = whole_ids(cells) if isinstance(self.sheet, Grid) else bare(cells)
        result, failures = expression.evaluate(pl.DataFrame(columns))
        self.problems = {row: (name, error) for row, error in (failures | errors).items()} | self.problems
        return blanked(result, result == "") if result.dtype == pl.String else result

    def _source(self, source: str, as_number: bool) -> pl.Series | None:
        pieces = _PLACEHOLDER.split(source)  # text, column, text, ...
        if len(pieces) == 1:
            return self.column(source, as_number)
        cells, filled = self.repeated(pieces[0]), []
        for column, text in zip(pieces[1::2], pieces[2::2], strict=True):
            part = self.column(column)
            part = self.repeated(None) if part is None else part
            cells = cells + (whole_ids(part) if isinstance(self.sheet, Grid) else bare(part)).fill_null("") + text
            if column != FILE_NAME:
                filled.append(part.is_not_null())
        return blanked(cells, ~pl.select(pl.any_horizontal(filled)).to_series()) if filled else cells


def _joined(columns: list[pl.Series]) -> pl.Series:
    texts = [bare(cells) for cells in columns]
    for at in range(len(texts) - 1, 0, -1):
        for earlier in texts[:at]:
            texts[at] = blanked(texts[at], texts[at] == earlier)
    joined = pl.concat_str([pl.lit(cells) for cells in texts], separator=" | ", ignore_nulls=True)
    return pl.select(pl.when(pl.any_horizontal(cells.is_not_null() for cells in texts)).then(joined)).to_series()


def _extracted(cells: pl.Series, pattern: str, is_list: bool) -> pl.Series:
    """The pattern's first group, or all of the match if it has none. A list takes every match."""
    group = min(re.compile(pattern).groups, 1)
    if not is_list:
        return cells.str.extract(pattern, group).str.strip_chars()
    found = cells.str.extract_all(pattern).list.eval(pl.element().str.extract(pattern, group).str.strip_chars())
    as_json = found.to_frame("list").to_struct().struct.json_encode().str.strip_prefix('{"list":').str.strip_suffix("}")
    return blanked(STRUCTURED + as_json, found.list.len().fill_null(0) == 0)
