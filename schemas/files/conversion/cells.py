"""A column of raw cells as a field's values. Each distinct cell is read once and checked by the pydantic model."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import polars as pl
from pydantic_core import from_json

from purveyor.schemas import limits
from purveyor.schemas.files.conversion.notation import Notation
from purveyor.schemas.files.fields import RowField
from purveyor.schemas.files.sheets import STRUCTURED, Sheet
from purveyor.schemas.tables import TIME

# "NA" and "none" may well be a region or a name, so they are missing only where a text cannot stand.
_NO_TEXT = ["", "NULL", "\\N", "#N/A"]
_NO_VALUE = {"", "null", "\\n", "#n/a", "n/a", "na", "n.a.", "nan", "nat", "none", "-", "--", "\u2013", "\u2014", "?"}
_UNTIDY = r"^[\s=']|\s$|[^\n -~]|^(?:NULL|\\N|#N/A)?$"
_NO_ID = ("#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!")
_ROUNDED_ID = re.compile(r"\d[.,]\d+E\+\d+")
_YES = "1 1.0 yes y true t x ja oui si sí sì sim wahr vrai verdadero vero"  # SAP marks a flag with an X
_NO = "0 0.0 no n false f nein non não nee falsch faux falso"
_YES_NO = dict.fromkeys(_YES.split(), "yes") | dict.fromkeys(_NO.split(), "no")

_FEW_TIMES = 300  # are quicker one by one

Errors = dict[Any, ValueError]  # by cell


def tidied(cells: pl.Series, sheet: Sheet) -> pl.Series:
    """Without the padding and the spreadsheet's guards (="007", '007) that are no part of a value."""
    if not sheet.typed_by_hand or cells.dtype != pl.String:
        return cells
    distinct = cells.unique()
    untidy = distinct.filter(distinct.str.contains(_UNTIDY))
    if untidy.is_empty():
        return cells
    tidy = (
        untidy.str.normalize("NFC")
        .str.replace_all("[\0\u200b\ufeff]", "")
        .str.replace_all("[\u00a0\u202f]", " ")
        .str.replace_all("\r\n?", "\n")
        .str.strip_chars()
        .str.replace(r"""^="(.*)"$|^'([\d=+@-].*)$""", "$1$2")
    )
    return cells.replace(untidy, blanked(tidy, tidy.is_in(_NO_TEXT)))


def blanked(cells: pl.Series, where: pl.Series) -> pl.Series:
    return cells.set(where.fill_null(False), None) if where.any() else cells


def bare(cells: pl.Series) -> pl.Series:
    return cells.str.strip_prefix(STRUCTURED) if cells.dtype == pl.String else cells


def whole_ids(cells: pl.Series) -> pl.Series:
    """A program that took a column of ids for numbers writes 20001 as 20001.0."""
    return cells.str.replace(r"^([1-9]\d*|0)\.0$", "$1") if cells.str.ends_with(".0").any() else cells


def numbers_of(cells: pl.Series, notation: Notation, sheet: Sheet) -> tuple[pl.Series, Errors]:
    numbers, errors = notation.numbers(cells, sheet.point) if cells.dtype == pl.String else (cells, {})
    return numbers, {text: error for text, error in errors.items() if text.strip().lower() not in _NO_VALUE}


def comparable(cells: pl.Series) -> pl.Series:
    """As a mapping's values are matched: whatever their case and padding, and with 1.0 as 1."""
    return bare(cells).fill_null("").str.strip_chars().str.to_lowercase().str.replace(r"^(\d+)\.0+$", "$1")


def flags(cells: pl.Series, digits: bool = True) -> pl.Series:
    """True, false, or null where a cell is neither."""
    known = {word: flag == "yes" for word, flag in _YES_NO.items() if digits or not word[0].isdigit()}
    return comparable(cells).replace_strict(known, default=None, return_dtype=pl.Boolean)


@dataclass(frozen=True)
class CellReader:
    name: str
    field: RowField
    notation: Notation
    sheet: Sheet
    factor: float = 1

    def read(self, cells: pl.Series) -> tuple[pl.Series, dict[int, ValueError]]:
        """The values, and the error of each row that has one."""
        dtype = self.field.dtype
        if dtype == TIME and cells.n_unique() > _FEW_TIMES and cells.str.contains(":", literal=True).any():
            times = self.notation.clock_times(cells)
            others, errors = self._each(rest := blanked(cells, times.is_not_null()))
            return times.fill_null(others), by_row(rest, errors)
        if self._is_plain_text(cells):
            return cells, {}
        if not dtype.is_numeric():
            values, errors = self._each(cells)
            return values, by_row(cells, errors)
        numbers, errors = numbers_of(cells, self.notation, self.sheet)
        numbers = numbers if self.factor == 1 else numbers * self.factor
        distinct_numbers = numbers.drop_nulls().unique().to_list()
        _, reasons = self.field.check(distinct_numbers)
        refused = {
            distinct_numbers[at]: ValueError(f"{why}, not {distinct_numbers[at]:g}") for at, why in reasons.items()
        }
        return numbers.cast(dtype, strict=False), by_row(numbers, refused) | by_row(cells, errors)

    def _is_plain_text(self, cells: pl.Series) -> bool:
        """A text's only rule is its length, so the shortest and the longest stand for all."""
        if self.field.dtype != pl.String or self.name == "status" or cells.null_count() == len(cells):
            return False
        if cells.str.starts_with(STRUCTURED).any() or self._parser(cells):
            return False
        lengths = cells.str.len_bytes()
        if (lengths > limits.ID_LENGTH).any():
            lengths = cells.str.len_chars()
        return not self.field.check([cells[lengths.arg_min() or 0], cells[lengths.arg_max() or 0]])[1]

    def _each(self, cells: pl.Series) -> tuple[pl.Series, Errors]:
        distinct = cells.drop_nulls().unique()
        texts: list[str] = distinct.to_list()
        errors: Errors = {}
        parsed: list[Any] = texts
        parse = self._parser(distinct)
        if changes := parse or distinct.str.starts_with(STRUCTURED).any():
            parsed = []
            for text in texts:
                try:
                    parsed.append(self._parsed(text, parse or str))
                except ValueError as error:
                    parsed.append(None)
                    errors[text] = error
        values, reasons = self.field.check(parsed)
        for at, reason in reasons.items():
            if not self._is_unknown(texts[at]):
                errors.setdefault(texts[at], ValueError(f"{reason} (got {texts[at][:60].lstrip(STRUCTURED)!r})"))
        if self.field.dtype == pl.String and not changes:
            return cells, errors
        if not self.field.dtype.is_nested():
            typed = pl.Series(values, dtype=self.field.dtype)
            return cells.replace_strict(distinct, typed, default=None, return_dtype=typed.dtype), errors
        as_json = self.field.rule.dump_json(values, warnings=False).decode()
        typed = pl.Series([as_json]).str.json_decode(pl.List(self.field.dtype))[0]
        positions = cells.replace_strict(distinct, pl.int_range(len(distinct), eager=True), default=None)
        return typed.gather(positions.cast(pl.UInt32)), errors

    def _is_unknown(self, text: str) -> bool:
        return text.strip().lower() in _NO_VALUE and self.field.dtype != pl.String

    def _parsed(self, text: str, parse: Callable[[str], object]) -> object:
        if self._is_unknown(text):
            return None
        value = from_json(text[1:]) if text.startswith(STRUCTURED) else parse(text)
        if not isinstance(value, list):
            return value
        if self.name == "description" and all(isinstance(part, str) for part in value):
            return "; ".join(dict.fromkeys(value))
        missing = self.notation.mapping.missing
        return [part for part in value if str(part) not in missing] if missing else value

    def _parser(self, distinct: pl.Series) -> Callable[[str], object] | None:
        dtype = self.field.dtype
        if dtype == TIME:
            self.notation.study_dates(distinct.filter(~distinct.str.contains(r"^\d{4}-")).to_list())
            return self.notation.time
        if dtype == pl.Boolean:
            return lambda text: _YES_NO.get(text.strip().lower(), text.strip())
        if dtype.is_nested():
            return self._nested
        if self.name == "status":
            return str.lower
        if self.field.is_id and self.sheet.typed_by_hand and distinct.str.contains_any(["E+", *_NO_ID]).any():
            return _intact_id
        return None

    def _nested(self, text: str) -> object:
        if self.field.dtype == pl.List(pl.String) and not text.startswith("["):
            return [part for part in map(str.strip, re.split(r"[;|\n]", text)) if part]
        try:
            return from_json(text)
        except ValueError:
            raise ValueError(f"{text[:60]!r} is not JSON") from None


def _intact_id(text: str) -> str:
    if text in _NO_ID:
        raise ValueError(f"{text} is a spreadsheet's error, not an id")
    if _ROUNDED_ID.fullmatch(text):
        raise ValueError(f"a spreadsheet has rounded the id to {text}. Export the column as text")
    return text


def by_row(cells: pl.Series, errors: Errors) -> dict[int, ValueError]:
    if not errors:
        return {}
    rows = cells.is_in(pl.Series(list(errors), dtype=cells.dtype).implode()).arg_true()
    # NaN is no key of a dict, being unequal to itself.
    fallback = ValueError("Input should be a finite number")
    return {row: errors.get(cell, fallback) for row, cell in zip(rows, cells.gather(rows), strict=True)}
