"""A mapping's computed columns: expressions in polars' SQL, each over the cells of one row."""

import re
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations

import polars as pl
from polars.exceptions import PolarsError

from purveyor.schemas.errors import UserError

# Polars opens a file as soon as it parses a query that names one, so the text is checked first, quoted parts included.
_QUERY = re.compile(r"\bselect\b|\bread_(?:csv|ipc|json|parquet|\w+\W*\()", re.IGNORECASE)
_COLUMNS = 10


@dataclass(frozen=True)
class Expression:
    expr: pl.Expr
    columns: list[str]
    numbers: frozenset[str]  # the columns that it takes as numbers

    def evaluate(self, cells: pl.DataFrame) -> tuple[pl.Series, dict[int, ValueError]]:
        """The values, and the error of each row that has none."""
        try:
            return cells.with_columns(self.expr.alias("@result"))["@result"], {}
        except PolarsError as error:
            if len(cells) <= 1:
                return self.evaluate(cells.clear())[0].clear(1), {0: ValueError(_reason(error))}
        half = len(cells) // 2
        (first, errors), (second, later) = self.evaluate(cells[:half]), self.evaluate(cells[half:])
        return pl.concat([first, second]), errors | {half + at: error for at, error in later.items()}


@lru_cache(maxsize=256)
def parsed(name: str, text: str, gives_text: bool) -> Expression:
    """Cells have no types, so a column is a number wherever it can be. For a text field, only where it must be."""
    if _QUERY.search(text):
        raise UserError(f"computed.{name}: an expression cannot hold a query or read a file.")
    try:
        expr = pl.sql_expr(text)
    except PolarsError as error:
        raise UserError(f"computed.{name}: {_reason(error)}") from None
    columns = list(dict.fromkeys(expr.meta.root_names()))
    if not 0 < len(columns) <= _COLUMNS or expr.meta.has_multiple_outputs():
        raise UserError(f'computed.{name}: it should name 1 to {_COLUMNS} columns, like "On hand" - "Reserved".')
    # Some text functions would take a number too, and cast it.
    open_ended = [own for own in columns if not re.search(rf'col\("{re.escape(own)}"\)\.\w*cast\(String', str(expr))]
    choices = [frozenset(own) for size in range(len(open_ended) + 1) for own in combinations(open_ended, size)]
    chosen, reason = None, ""
    for numbers in choices if gives_text else reversed(choices):
        row = pl.DataFrame({column: [None] for column in columns}).cast(
            {column: pl.Float64 if column in numbers else pl.String for column in columns}
        )
        try:
            dtype = row.select(expr).dtypes[0]
        except PolarsError as error:
            reason = _reason(error)
            continue
        if not (expr.meta.is_row_separable(schema=row.schema) and expr.meta.is_length_preserving(schema=row.schema)):
            raise UserError(f"computed.{name}: an expression can use its own row only. To add up rows, set `sum`.")
        chosen = Expression(expr, columns, numbers)
        if gives_text or dtype != pl.String:
            break
    if chosen is None:
        raise UserError(f"computed.{name}: {reason}")
    return chosen


def _reason(error: PolarsError) -> str:
    return str(error).strip().partition("\n")[0][:200]
