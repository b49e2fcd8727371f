"""One file's rows for the same item, location and time as one snapshot."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache

import polars as pl

from purveyor.schemas.errors import UserError
from purveyor.schemas.files.assembly import Assembly
from purveyor.schemas.files.parts import ROW
from purveyor.schemas.files.sheets import folded
from purveyor.schemas.mapping import Mapping

LOT = "@lot"  # a row's batch, lot and bin together
ITEM = ["sku", "location"]

_KEY = "@key"
# A labelled row is an example to learn from, and stands alone.
_IDENTITY = [pl.col(*ITEM, "as_of"), pl.when(pl.col("went_on_backorder").is_not_null()).then(ROW).alias("@alone")]
_QUANTITY = re.compile(r"national_inv|min_bank|pieces_past_due|\w+_qty|(sales|forecast)_\w+")
_HOLDERS = (
    "batch|lot|bin|serial|pallet|lpn|licen[cs]eplate|sscc|handlingunit|package|shelf|rack|aisle|slot|specialstock|"
    "storageunit|locator|sledbbd|"
    "valuationtype|expiry|expiration|bestbefore|chargen?|lagerplatz|serien|sonderbestand|mhd|lote|lotto|partij"
)
_LOT_NAME = re.compile(
    f"(?:storage|stock|vendor|supplier|item|warehouse|wh|location|n[or]?|num[eé]ro(?:de|di)?)?(?:(?:{_HOLDERS})(?:and|or)?)+"
    "(?:n[or]?|num|number|nummer|id|code|name|ref|reference|loc|location|date|indicator)?"
)
_CHOICES = (
    "If a column has their date or place, name it with --column as_of=COLUMN or --column location=COLUMN. "
    "Otherwise give --repeats add to add them up, --repeats last to take the last, or --repeats separate."
)


@lru_cache(maxsize=4096)
def is_lot_column(name: str) -> bool:
    """`Batch No` and `Lot/Serial Number` are, but `Lot size` is not."""
    return len(name) < 50 and bool(_LOT_NAME.fullmatch(folded(name)))


class StockRows(Assembly):
    """Nothing is given out before the whole file is read, so that no part of an item's stock is taken for all of it."""

    def __init__(
        self, mapping: Mapping, contents: Callable[[set[int]], Iterable[tuple[int, str]]], note: Callable[[str], None]
    ) -> None:
        """`contents` reads the given rows again, each as a JSON object."""
        super().__init__(_IDENTITY)
        self._mapping, self._contents, self._note = mapping, contents, note
        self._refused: list[pl.DataFrame] = []

    def refuse(self, bad_rows: pl.DataFrame) -> None:
        """Without one of its lots, an item's other rows would understate its stock."""
        if len(bad_rows) and self._mapping.repeats in (None, "add"):
            is_part = pl.col(LOT).is_not_null() | (self._mapping.repeats == "add")
            self._refused += [own] if len(own := bad_rows.filter(is_part).select(_IDENTITY[0])) else []

    def snapshots(self) -> Iterator[pl.DataFrame]:
        incomplete = 0
        for rows in self._joined():
            if self._refused:
                refused, before = pl.concat(self._refused), len(rows)
                rows = rows.join(refused, on=refused.columns, how="anti", nulls_equal=True, maintain_order="left")
                incomplete += before - len(rows)
            yield rows
        if incomplete:
            self._note(f"snapshots left out because one of their rows is bad: {incomplete:,}")

    def _joined(self) -> Iterator[pl.DataFrame]:
        if self._mapping.repeats == "separate" or not self.has_groups():
            yield from (rows.drop(LOT) for rows in self._in_order())
            return
        copies = self._copies() if self._mapping.repeats is None else []
        added, joined = self._added(copies), 0
        for rows in self._keyed(copies):
            if self._mapping.repeats == "last":
                snapshots = rows.unique(_KEY, keep="last", maintain_order=True)
            else:
                merged = (_merged(name, dtype, added) for name, dtype in rows.drop(_KEY).schema.items())
                snapshots = rows.group_by(_KEY, maintain_order=True).agg(merged)
            joined += len(rows) - len(snapshots)
            yield snapshots.drop(_KEY, LOT)
        if copies:
            self._note(f"rows that repeat an earlier row in every cell, and were read once: {len(copies):,}")
        if joined and self._mapping.repeats != "last":
            self._note(f"rows added to another of the same item, location and time: {joined:,} ({', '.join(added)})")

    def _keyed(self, without: list[int]) -> Iterator[pl.DataFrame]:
        left_out = pl.Series(without, dtype=pl.Int64).implode()
        for rows in self.pieces():
            rows = rows.filter(~pl.col(ROW).is_in(left_out)).with_columns(pl.struct(_IDENTITY).alias(_KEY))
            # A row that names no lot and holds just what the lots hold is their subtotal.
            in_lots = pl.col("national_inv").filter(pl.col(LOT).is_not_null()).sum().over(_KEY)
            is_subtotal = pl.col(LOT).is_null() & (in_lots != 0) & pl.col("national_inv").is_close(in_lots)
            yield rows.filter(~is_subtotal) if 0 < rows[LOT].null_count() < len(rows) else rows

    def _copies(self) -> list[int]:
        """Rows of one lot must be copies of each other. Anything else has a cause that only the user knows."""
        firsts: dict[int, int] = {}
        for rows in self._keyed([]):
            rows = rows.with_columns(pl.col(ROW).first().over(_KEY, LOT).alias("@first"))
            later = rows.filter(pl.col(ROW) != pl.col("@first"))
            firsts |= dict(later.select(ROW, "@first").iter_rows())
            for row in rows.unique(pl.exclude(ROW), keep="first").join(later, on=ROW, how="semi")[ROW].sort():
                raise self._unclear(firsts[row], row)
        if firsts:
            cells = {row: hash(content) for row, content in self._contents({*firsts, *firsts.values()})}
            for row, first in firsts.items():
                if cells[row] != cells[first]:
                    raise self._unclear(first, row)
        return list(firsts)

    def _unclear(self, first: int, second: int) -> UserError:
        one, other = (json.loads(content) for _, content in self._contents({first, second}))
        differing = ", ".join(repr(name) for name in one | other if one.get(name) != other.get(name))
        return UserError(
            f"rows {first} and {second} are for the same item, location and time, and no batch, lot or bin column "
            f"tells them apart. They differ in {differing[:300]}. {_CHOICES}"
        )

    def _added(self, copies: list[int]) -> list[str]:
        """The quantities that are each row's own. One that an item's rows mostly repeat is the whole item's."""
        names = [name for name in self._schema if _QUANTITY.fullmatch(name)]
        votes = dict.fromkeys(names, 0)
        for rows in self._keyed(copies):
            for name in (name for name in names if rows[name].null_count() < len(rows)):
                groups = rows.drop_nulls(name).group_by(_KEY).agg(pl.len(), low=pl.min(name), high=pl.max(name))
                groups = groups.filter(pl.col("len") > 1, (pl.col("low") != 0) | (pl.col("high") != 0))
                votes[name] += 2 * int((groups["low"] != groups["high"]).sum()) - len(groups)
        return [name for name in names if name in ("national_inv", *self._mapping.sum) or votes[name] > 0]


def _merged(name: str, dtype: pl.DataType, added: list[str]) -> pl.Expr:
    column = pl.col(name)
    if name in added:
        return pl.when(column.count() > 0).then(column.sum())
    if name == "reserved_qty":  # an item's own rows can show that it is each lot's, whatever other items' do
        own = (column.min() != column.max()) | (column == pl.col("national_inv")).all(ignore_nulls=False)
        return pl.when(own).then(column.sum()).otherwise(column.max())
    if name == "discontinued":
        return pl.when(column.count() > 0).then(column.fill_null(False).all())
    return column.max() if dtype == pl.Boolean or _QUANTITY.fullmatch(name) else column.drop_nulls().first()


class Retirements:
    """A dropped row retires its item only if it is the item's last word in the file, so there is one at most."""

    def __init__(self) -> None:
        self._dropped: list[pl.DataFrame] = []
        self._kept: list[pl.DataFrame] = []

    def add(self, kept: pl.DataFrame, dropped: pl.DataFrame) -> None:
        self._kept.append(kept.group_by(ITEM).agg(kept_at=pl.max("as_of"), undated=pl.col("as_of").has_nulls()))
        self._dropped.append(dropped)

    def snapshots(self) -> pl.DataFrame:
        # An undated row is as of now, so it is later than any other.
        last = pl.concat(self._dropped).sort("as_of", nulls_last=True, maintain_order=True)
        last = last.unique(ITEM, keep="last", maintain_order=True)
        overruled = last.join(pl.concat(self._kept), on=ITEM, nulls_equal=True).filter(
            pl.col("undated") | (pl.col("kept_at") >= pl.col("as_of"))
        )
        return last.join(overruled, on=ITEM, how="anti", nulls_equal=True, maintain_order="left")


class Spellings:
    """Ids are case-sensitive, but two that differ in nothing else are more often one id typed twice."""

    def __init__(self) -> None:
        self._seen: dict[str, list[pl.Series]] = {}

    def add(self, rows: pl.DataFrame) -> None:
        for name in {*ITEM, "item_id"}.intersection(rows.columns):
            self._seen.setdefault(name, []).append(rows[name].drop_nulls().unique())

    def notes(self) -> Iterator[str]:
        for name, seen in sorted(self._seen.items()):
            ids = pl.concat(seen)
            if not (ids.str.contains(r"\p{Ll}").any() and ids.str.contains(r"\p{Lu}").any()):
                continue
            ids = ids.unique()
            alike = ids.filter(ids.str.to_lowercase().is_duplicated()).sort().to_frame()
            groups = alike.group_by(pl.col(name).str.to_lowercase().alias(_KEY)).agg(name).sort(_KEY)[name]
            if len(groups):
                shown = "; ".join(" and ".join(map(repr, group)) for group in groups.head(5).to_list())
                advice = f"If they are one, always give --compute '{name}=UPPER({name})' with your column"
                more = f"; and {len(groups) - 5:,} more" if len(groups) > 5 else ""
                yield f"{name}: these differ only in letter case, and are kept apart: {shown}{more}. {advice}"
