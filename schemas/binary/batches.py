"""A batch that a library has read into Arrow columns, as JSON."""

from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from typing import Any

import polars as pl

Conversion = Callable[[pl.Expr], pl.Expr]

FEWEST = 20  # messages; fewer are quicker one by one
_EPOCH = datetime(1970, 1, 1)  # noqa: DTZ001
_LAST_MICROSECOND = 50_000_000_000 * 10**6  # either side of 1970; a database's "infinity" stays a number


def as_json(columns: Any, conversion: Conversion | None) -> list[bytes]:
    row = conversion(pl.col("row")) if conversion else pl.col("row")
    rows = pl.DataFrame(columns).to_struct("row").to_frame().select(row).to_series().struct.unnest()
    return rows.write_ndjson().encode().split(b"\n")[:-1]


def of_fields(conversions: Mapping[str, Conversion | None]) -> Conversion | None:
    changed = {name: own for name, own in conversions.items() if own}

    def conversion(cells: pl.Expr) -> pl.Expr:
        return cells.struct.with_fields(own(cells.struct.field(name)).alias(name) for name, own in changed.items())

    return conversion if changed else None


def of_elements(each: Conversion | None) -> Conversion | None:
    return (lambda cells: cells.list.eval(each(pl.element()))) if each else None


def times(nanoseconds: int, zone: str, counts: pl.Expr) -> pl.Expr:
    """Counts of so many nanoseconds since 1970, as ISO 8601."""
    micros = counts.cast(pl.Int128) * nanoseconds // 1000
    moments = pl.when(micros.abs() <= _LAST_MICROSECOND).then(micros).cast(pl.Int64).cast(pl.Datetime("us"))
    return pl.coalesce(moments.dt.to_string(f"%Y-%m-%dT%H:%M:%S%.6f{zone}"), counts.cast(pl.String))


def time(nanoseconds: int, zone: str, count: int) -> str:
    """As `times`, for one count."""
    micros = count * nanoseconds // 1000
    if abs(micros) > _LAST_MICROSECOND:
        return str(count)
    return (_EPOCH + timedelta(microseconds=micros)).isoformat(timespec="microseconds") + zone
