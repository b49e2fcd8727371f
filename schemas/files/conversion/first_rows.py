"""Many exports write an order's own cells on its first row only. They belong to all its rows."""

from dataclasses import replace
from functools import partial

import polars as pl

from purveyor.schemas import topics
from purveyor.schemas.files.conversion.cells import tidied
from purveyor.schemas.files.conversion.sources import Plan
from purveyor.schemas.files.sheets import Grid, Sheet, folded

# The fields that all rows of a message share, beginning with its id.
_SHARED = {
    topics.EVENTS.name: ("event_id", "purchaser_id", "created_at"),
    topics.ORDERS.name: ("order_id", "buyer_id", "ordered_at"),
    topics.PRODUCTS.name: ("product_id", "buyer_id", "name"),
    topics.PURCHASE_ORDERS.name: ("order_id", "supplier_id"),
}
# Of a line, though an order's first row often speaks for all.
_PERHAPS_SHARED = {topics.PURCHASE_ORDERS.name: ("location", "due_at")}
_OF_A_ROW = ("item_id", "sku", "supplier_name", "supplier_id", "awarded", "ingredient_category", "description")
_ID = "@id"


class FirstRows:
    """Fills one file's sheets, which it must be given in order."""

    def __init__(self, topic: str, plan: Plan) -> None:
        def columns(*names: str) -> list[str]:
            return plan.inputs([column for name in names if name in plan.fields for column in plan.named_for(name)])

        shared = _SHARED.get(topic, ())
        self._ids, self._shared = columns(*shared[:1]), list(dict.fromkeys(columns(*shared)))
        numbers = (name for name, own in plan.fields.items() if own.dtype.is_numeric())
        taken = set(map(folded, [*self._shared, *columns(*_OF_A_ROW, *numbers)]))
        others = [*plan.inputs([*plan.mapping.drop, *plan.mapping.only]), *columns(*_PERHAPS_SHARED.get(topic, ()))]
        self._perhaps = [column for column in dict.fromkeys(others) if folded(column) not in taken] if shared else []
        self._of_lines: set[str] = set()
        self._earlier: list[pl.DataFrame] = []  # first rows
        self._last: pl.DataFrame | None = None

    def filled(self, sheet: Sheet) -> Sheet:
        if not isinstance(sheet, Grid) or not len(sheet.rows):
            return sheet
        found = {name: sheet.column(name) for name in (*self._shared, *self._perhaps)}
        given = pl.DataFrame({name: tidied(cells, sheet) for name, cells in found.items() if cells is not None})
        shared, ids = ([name for name in names if name in given] for names in (self._shared, self._ids))
        if not ids and len(shared) < 2:
            return sheet
        rows = self._continued(given, shared)
        if ids or len(given.columns) > len(shared):
            rows = self._by_id(rows, ids or shared, shared)
        changed = [name for name in given.columns if rows[name].null_count() < given[name].null_count()]
        return replace(sheet, added=sheet.added | {folded(name): partial(_same, rows[name]) for name in changed})

    def _continued(self, rows: pl.DataFrame, shared: list[str]) -> pl.DataFrame:
        """A row with none of the shared cells, not even the id, goes on from the row above."""
        if all(rows[name].has_nulls() for name in shared):
            whole = rows if self._last is None else pl.concat([self._last, rows])
            begun = pl.when(pl.any_horizontal(pl.col(shared).is_not_null())).then(pl.int_range(pl.len()))
            rows = whole.with_columns(pl.col(shared).gather(begun.forward_fill())).tail(len(rows))
        self._last = rows.tail(1)
        return rows

    def _by_id(self, rows: pl.DataFrame, ids: list[str], shared: list[str]) -> pl.DataFrame:
        perhaps = [name for name in rows.columns if name not in shared]
        blanks = [name for name in rows.columns if name not in ids and rows[name].has_nulls()]
        has_id = pl.any_horizontal(pl.col(ids).is_not_null())
        filled = rows = rows.with_columns(pl.when(has_id).then(pl.struct(ids).hash()).alias(_ID))
        if blanks:
            known = [own.filter(pl.col(_ID).is_in(rows[_ID].implode())) for own in self._earlier]
            whole = pl.concat([*known, rows])
            whole = whole.with_columns(
                pl.when(has_id).then(pl.col(name).forward_fill().over(_ID)).otherwise(name).alias(name)
                for name in blanks
                if name in shared
            )
            # A column is a line's own if any later row differs from its first. Two buyers may use one order number.
            first = {name: pl.col(name).first().over(_ID, *shared[:2]) for name in perhaps}
            for name in perhaps:
                differs = has_id & pl.col(name).is_not_null() & pl.col(name).ne_missing(first[name])
                if name in self._of_lines or whole.select(differs.any()).item():
                    self._of_lines.add(name)
                else:
                    whole = whole.with_columns(pl.when(has_id).then(first[name]).otherwise(name).alias(name))
            filled = whole.tail(len(rows))
        # A row far from its first is refused if it lacks a shared cell, but would slip through a filter unseen.
        if self._of_lines.issuperset(perhaps):
            self._earlier.clear()
        self._earlier.append(filled.filter(pl.struct(_ID, *shared[:2]).is_first_distinct()))
        return filled


def _same(cells: pl.Series, as_number: bool) -> pl.Series:
    return cells
