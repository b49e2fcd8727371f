"""The rows that a mapping's `drop` and `only` leave out, and which of those say that an item's life has ended."""

import re

import polars as pl

from purveyor.schemas.files.conversion.cells import comparable, flags
from purveyor.schemas.files.conversion.sources import Sources
from purveyor.schemas.files.sheets import folded

_ENDED = (
    "discontinu|descontinu|descatalog|obsolet|archiv|inactiv|inaktiv|deactivat|notactive|disabled|delet|retired|"
    "delist|withdrawn|phased?out|endoflife|^eol$|nolonger|auslauf|ausgelistet|l(?:ö|oe)sch"
)
_ACTIVE = re.compile("^(?:is|item|product)?(?:active|enabled|aktiv|actif|activo|attivo)$")


def filtered(sources: Sources, skip_absent: bool) -> tuple[pl.Series, pl.Series]:
    """Which rows are wanted, and which of the others retire their item."""
    mapping, rows = sources.plan.mapping, len(sources.sheet.rows)
    wanted, retiring = pl.repeat(True, rows, eager=True), pl.repeat(False, rows, eager=True)
    for rules, keeps in (mapping.drop, False), (mapping.only, True):
        for name, values in rules.items():
            found = sources.column(name, raw=True)
            if found is None and skip_absent and sources.plan.is_optional(name):
                continue
            cells = comparable(sources.repeated("") if found is None else found)
            left_out = cells.is_in(comparable(pl.Series(values, dtype=pl.String)).implode()) != keeps
            wanted &= ~left_out
            if mapping.drop_retires is None and left_out.any():
                left_out &= _says_ended(name, cells, values if keeps else [])
            if mapping.drop_retires is not False:
                retiring |= left_out
    return wanted, retiring


def _says_ended(name: str, cells: pl.Series, only: list[str]) -> pl.Series:
    """Rows are also left out for a doubtful count or another run's warehouse, and those items' alerts must stay."""
    flag = flags(cells)
    words = cells.str.replace_all(r"[\W_]", "")
    ended = words.str.contains(_ENDED) & ~words.str.contains(f"^(?:not|non)(?:{_ENDED})")
    if re.search(_ENDED, folded(name)):
        return flag.fill_null(cells != "")
    if _ACTIVE.match(folded(name)):
        return ended | ~flag.fill_null(True)
    return cells != "" if any(_ACTIVE.match(folded(value)) for value in only) else ended
