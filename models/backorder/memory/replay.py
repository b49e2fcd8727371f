"""Tables of snapshots and orders, replayed so that each snapshot gets the memory that the stream would have had."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from purveyor.models.backorder.memory.batch import Memory, StockRows
from purveyor.models.backorder.memory.orders import Calendar, volume
from purveyor.models.backorder.memory.series import DAY, Series
from purveyor.models.backorder.snapshots import AT, MEMORY, STATED
from purveyor.schemas import topics
from purveyor.schemas.tables import Tables, table_of, to_messages

LINE = ("buyer_id", "order_id", "location", "item_id", "quantity", "nth")  # an order may have two lines alike

_SLICE = 100_000  # rows
_PLACE = pl.col("location").fill_null("")


class Replay:
    """An undated snapshot is as of `now`, as it would be if it were published."""

    def __init__(self, tables: Tables, now: datetime | None = None) -> None:
        self.snapshots = table_of(topics.SNAPSHOTS, tables)
        time, retired = pl.col("as_of").fill_null(now or datetime.now(UTC)), pl.col("discontinued").fill_null(False)
        rows = (
            self.snapshots.select(
                "sku",
                location=_PLACE,
                at=time.dt.epoch("us") / 1e6,
                retired=retired,
                stock=pl.col("national_inv").cast(pl.Float32)
                - pl.col("reserved_qty").cast(pl.Float32).fill_null(0).clip(0),
            )
            .with_row_index("row")
            .with_columns(place=pl.col("row").min().over("sku", "location"))
        )
        self._at, self._places = rows["at"].to_numpy(), rows["place"].to_numpy()
        self._items = _lives(self._places, self._at, rows["retired"].to_numpy())
        alive = ~rows["retired"].to_numpy()
        readings = Series.of(self._items[alive], self._at[alive], rows["stock"].to_numpy()[alive])

        self.clocks: dict[str, float] = dict(rows.group_by("location").agg(pl.max("at")).iter_rows())  # the newest

        # Whether the SKU had been seen at no other location by then.
        firsts = rows.group_by("sku", "place").agg(pl.col("at").min())
        seconds = firsts.group_by("sku").agg(second=pl.col("at").sort().get(1, null_on_oob=True))
        rows = rows.join(seconds, on="sku", how="left", maintain_order="left")
        self.sole = (rows["at"] < rows["second"]).fill_null(True).to_numpy()

        lines = order_lines(table_of(topics.ORDERS, tables))
        orders, self._ordered = _order_series(lines, rows.with_columns(sole=self.sole))
        volumes = dict(lines.group_by("day").agg(volume(pl.col("quantity")).sum()).iter_rows())
        catalogue = {item.item_id: item for item in to_messages(topics.ITEMS, table_of(topics.ITEMS, tables))}
        self.memory = Memory(readings, orders, Calendar(volumes), catalogue)

    def latest(self) -> NDArray[np.intp]:
        """The row of each item's newest snapshot, in order."""
        order = np.lexsort((self._at, self._places))
        return np.sort(order[np.diff(self._places[order].astype(np.int64), append=-1) != 0])

    def rows(self, chosen: Any) -> StockRows:
        """Those at these positions, or in this slice."""
        table = self.snapshots[chosen]
        skus, locations, suppliers = (
            np.array(table[name].replace("", None).to_list(), object) for name in ("sku", "location", "supplier_id")
        )
        stated = table.select(STATED).cast(pl.Float32).to_numpy().reshape(-1, len(STATED))
        retired = table["discontinued"].fill_null(False).to_numpy()
        rows = StockRows(skus, locations, suppliers, self._at[chosen], stated, retired)
        return self.memory.inputs(rows, self._items[chosen], self._ordered[chosen])

    def slices(self) -> Iterator[slice]:
        return (slice(start, start + _SLICE) for start in range(0, len(self.snapshots), _SLICE))


def with_memory(tables: Tables) -> pl.DataFrame:
    """The snapshots with the columns of MEMORY, and with lead times and suppliers from the catalogue."""
    replay, parts = Replay(tables), []
    for chosen in replay.slices():
        rows = replay.rows(chosen)
        columns = [pl.Series(name, rows.x[:, AT[name]].copy(), nan_to_null=True) for name in ("lead_time", *MEMORY)]
        parts.append(pl.DataFrame([*columns, pl.Series("supplier_id", rows.suppliers.tolist(), pl.String)]))
    if not parts:
        return replay.snapshots.with_columns(pl.lit(None, pl.Float32).alias(name) for name in MEMORY)
    return replay.snapshots.with_columns(pl.concat(parts).cast({"lead_time": pl.Float64}))


def order_lines(orders: pl.DataFrame) -> pl.DataFrame:
    """The dated lines that ask for something, with `day`. Of those that agree in time and LINE, only one."""
    return (
        orders.with_row_index("order")
        .with_columns(location=_PLACE, day=pl.col("ordered_at").dt.epoch("s") // DAY)
        .explode("lines")
        .unnest("lines")
        .filter(pl.col("quantity") > 0, pl.col("day").is_not_null())
        .with_columns(nth=pl.int_range(pl.len()).over("order", "item_id", "quantity"))
        .unique((*LINE, "ordered_at"), keep="first", maintain_order=True)
    )


def _lives(places: NDArray[Any], at: NDArray[np.float64], retired: NDArray[np.bool_]) -> NDArray[np.intp]:
    """A number for each item, and a new one after each time that it was retired."""
    if not retired.any():
        return places.astype(np.intp)
    order, numbers = np.lexsort((at, places)), np.empty(len(at), np.intp)
    numbers[order] = np.cumsum(np.r_[False, (np.diff(places[order]) != 0) | retired[order][:-1]])
    return numbers


def _order_series(lines: pl.DataFrame, rows: pl.DataFrame) -> tuple[Series, NDArray[np.intp]]:
    """A series for each SKU at each location, and one for it everywhere. And the number of each row's series.

    A row takes its location's series if that has begun. If not, it takes the other, if it is the SKU's only location.
    """
    lines = lines.select("location", "day", "quantity", sku="item_id")
    days = (
        pl.concat([lines.filter(pl.col("location") != ""), lines.with_columns(location=pl.lit(""))])
        .group_by("sku", "location", "day")
        .agg(pl.col("quantity").sum())
        .with_row_index("series")
        .with_columns(pl.col("series").min().over("sku", "location"))
    )
    series = Series.of(days["series"].to_numpy(), days["day"].to_numpy() * DAY, days["quantity"].to_numpy())
    numbers = days.group_by("sku", "location", "series").agg(begun=(pl.col("day").min() + 1) * DAY)
    everywhere = numbers.filter(location="").select("sku", everywhere="series")
    rows = rows.join(
        numbers.filter(pl.col("location") != ""), on=["sku", "location"], how="left", maintain_order="left"
    )
    rows = rows.join(everywhere, on="sku", how="left", maintain_order="left")
    chosen = pl.when(pl.col("begun") <= pl.col("at")).then("series").when("sole").then("everywhere")
    return series, rows.select(chosen.fill_null(len(days))).to_series().to_numpy().astype(np.intp)
