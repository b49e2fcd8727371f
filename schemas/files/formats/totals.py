"""Totals and subtotals among a report's rows. Total is also a firm and a toothpaste, so a label alone is no proof."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from math import isclose
from typing import Any

import polars as pl

from purveyor.schemas.files.sheets import text_of

_SURE = "grand totals?|sub[- ]?totals?|overall result|sous-total|total général|zwischensumme|gesamt(?:summe|ergebnis)"
_USUAL = f"{_SURE}|total[se]?|summe|gesamt"
_ANY = f"{_USUAL}|sum|result|ergebnis"
_STEMS = ["total", "sum", "gesamt", "result", "ergebnis", "*"]  # quicker to look for
_CANDIDATE = rf"(?i)^\s*(?:\*+\s*$|\**\s*(?:{_ANY})\b)|\s(?:{_ANY}):?\s*$"
_LABEL = re.compile(
    rf"\**\s*(?:(?P<first>{_ANY})(?: \(\d+\))?:?(?:\s+(?:for |of |- )?(?P<after>.+?))?|(?P<before>.+?)\s(?:{_ANY}))?:?",
    re.IGNORECASE,
)
_LABEL_COLUMNS = 6
_LABEL_LENGTH = 100


def total_rows(columns: Sequence[Any], earlier: list[str]) -> dict[int, str]:
    """The text of each total, by position. `earlier` is the last real row before these."""
    leading = [_texts(column) for column in columns[:_LABEL_COLUMNS]]
    labelled: dict[int, int] = {}
    for place, cells in enumerate(leading):
        if cells.str.contains_any(_STEMS, ascii_case_insensitive=True).any():
            short = cells.str.len_bytes() <= _LABEL_LENGTH
            labelled = dict.fromkeys((cells.str.contains(_CANDIDATE) & short).arg_true(), place) | labelled

    @cache
    def groups() -> set[str]:
        return set(pl.concat(leading).drop_nulls().unique().str.strip_chars())

    totals: dict[int, str] = {}
    above = earlier
    for at, place in sorted(labelled.items()):
        if at and at - 1 not in totals:
            above = cells_of(columns, at - 1)
        row, below = cells_of(columns, at), cells_of(columns, min(at + 1, len(columns[0]) - 1))
        if _is_total(row, place, above or below, below, groups) and (
            _is_sure(row, place) or _adds_up(columns, at, place)
        ):
            totals[at] = " ".join(filter(None, row))
    return totals


def cells_of(columns: Sequence[Any], at: int) -> list[str]:
    return [(text_of(column[at]) or "").strip() for column in columns]


def _texts(column: Any) -> pl.Series:
    if isinstance(column, pl.Series):
        return column
    return pl.Series([cell if isinstance(cell, str) else None for cell in column], dtype=pl.String)


def _is_total(row: list[str], place: int, above: list[str], below: list[str], groups: Callable[[], set[str]]) -> bool:
    if not (label := _LABEL.fullmatch(row[place])):
        return False
    right = list(zip(row, above, strict=True))[place + 1 :]
    # A row of sums leaves out what its rows differ in. It may repeat what they share, such as a unit or a date.
    gaps = any(theirs and not own for own, theirs in right)
    words = [(own, theirs) for own, theirs in right if re.search(r"[^\W\d]|\d-\d|\d[./]\d+[./]\d{4}", own)]
    if len(words) == sum(bool(own) for own, _ in right) or any(own != theirs for own, theirs in words):
        return False
    if not gaps and any(re.search(r"[^\W\d]{2}", own) for own, _ in words):
        return False
    first, subject = label["first"] or "", label["after"] or label["before"]
    if re.fullmatch(_SURE, first, re.IGNORECASE):
        return True
    if subject:
        return (
            subject in above or subject in below or (gaps and not {subject, subject.split()[-1]}.isdisjoint(groups()))
        )
    return gaps or bool(re.fullmatch(_USUAL, first, re.IGNORECASE))


def _is_sure(row: list[str], place: int) -> bool:
    """A bare Total after other cells may be the firm, as a bidder after its tender's id."""
    return not any(row[:place]) or not re.fullmatch(r"(?i)total[se]?|summe|gesamt|sum|result|ergebnis|\*+", row[place])


def _adds_up(columns: Sequence[Any], at: int, place: int) -> bool:
    """Whether a figure in the row is the sum of those above it that begin with the same cells."""
    row, group = cells_of(columns, at), []
    while at and (above := cells_of(columns, at := at - 1))[:place] == row[:place] and above[place] != row[place]:
        group.append(above)
    for column in range(place + 1, len(row)):
        for grouping, point in ",.", ".,":
            with suppress(ValueError):
                total, *parts = (
                    float(own[column].replace(grouping, "").replace(point, ".") or 0) for own in (row, *group)
                )
                if group and row[column] and isclose(total, sum(parts)):
                    return True
    return False
