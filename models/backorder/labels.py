"""Which snapshots were followed by a backorder: as given, as reported later, or as the item's series shows."""

from datetime import UTC, datetime, timedelta
from zlib import crc32

import numpy as np
import polars as pl
from numpy.typing import NDArray

from purveyor.models.backorder.memory.replay import with_memory
from purveyor.models.backorder.memory.track_records import COUNTS_FROM, IN_STOCK, with_track_records
from purveyor.models.backorder.snapshots import LABEL, matrix, out_of_stock
from purveyor.schemas import topics
from purveyor.schemas.settings.backorder import BackorderSettings
from purveyor.schemas.tables import RECEIVED_AT, TIME, Tables, is_timely, table_of

SETTLED_AT = "settled_at"  # the time, on the clock of `as_of`, up to which the label looks
KNOWN_AT = "known_at"  # when the label was received; null for rows from files
SHORT_AT = "short_at"  # when the item was first seen short, where its series gave the label

_EMPTY_KEPT = 8  # one in so many
_LABELS = (LABEL, SETTLED_AT, KNOWN_AT, SHORT_AT)
_DONE = "labelled"
_RETIRED = pl.col("discontinued").fill_null(False)
_UNSETTLED = timedelta(days=35)
_ITEM = ["sku", "_place"]
_LONG_AGO, _LATEST = datetime(1900, 1, 1, tzinfo=UTC), datetime(2500, 1, 1, tzinfo=UTC)


def labelled(tables: Tables, settings: BackorderSettings, *, memory: bool = True, apart: bool = False) -> pl.DataFrame:
    """The snapshots whose outcome is known, in their order, with their memory and the outcome in LABEL.

    A `backorder-outcomes` message comes first, then the snapshot's own label, then what its series shows. Rows that
    have been through here before are kept as they are, since the snapshots that they rest on may be gone. Without
    `memory` it is much quicker, and a dormant item counts as short.

    With `apart`, no item has a say in another's rows, as differential privacy needs. Orders are then left out, since
    their season is pooled, and a label waits for the item's own reports to reach the horizon.
    """
    if apart:
        tables = {name: table for name, table in tables.items() if name != topics.ORDERS.name}
    table = table_of(topics.SNAPSHOTS, tables)
    if COUNTS_FROM in table.columns:
        done, rest = table.drop_nulls(_DONE), table.filter(pl.col(_DONE).is_null()).drop(COUNTS_FROM)
        if rest.is_empty():
            return done
        return pl.concat(
            [labelled({**tables, topics.SNAPSHOTS.name: rest}, settings, apart=apart), done], how="diagonal"
        )
    snapshots = _latest_versions(_prepared(table.filter(is_timely("as_of")), _LONG_AGO))
    if memory:
        snapshots = with_memory({**tables, topics.SNAPSHOTS.name: snapshots})
    outcomes, horizon = _prepared(table_of(topics.OUTCOMES, tables), _LATEST), timedelta(days=settings.horizon_days)
    rows = snapshots.with_columns(
        pl.col("as_of").alias(SETTLED_AT), pl.col("_received").alias(KNOWN_AT), pl.lit(None, TIME).alias(SHORT_AT)
    )
    if horizon and rows.select((pl.col(LABEL).is_null() & pl.col("as_of").is_not_null()).any()).item():
        rows = _overlaid(rows, _from_series(snapshots, horizon, apart))
    if len(outcomes):
        rows = _overlaid(rows, _from_outcomes(snapshots, outcomes))
    # A label that came with its snapshot tells of a later time, which nobody knew then.
    counts_from = pl.when(pl.col(SETTLED_AT) > pl.col("as_of")).then(SETTLED_AT).otherwise(pl.col("as_of") + _UNSETTLED)
    rows = rows.filter(pl.col(LABEL).is_not_null(), ~_RETIRED).drop("_row", "_place", "_time", "_received")
    return rows.with_columns(counts_from.alias(COUNTS_FROM), pl.lit(True).alias(_DONE))


def examples(rows: pl.DataFrame) -> pl.DataFrame:
    """What one party learns from, of its labelled rows.

    In a series, an empty shelf mostly stays empty, and learning that would crowd out the items in stock. So only some
    of those rows are kept, whatever their outcome.
    """
    if COUNTS_FROM not in rows.columns:
        rows = labelled({topics.SNAPSHOTS.name: rows}, BackorderSettings())
    drawn = pl.lit(pl.Series(snapshot_hashes(rows, "empty")))
    plain = ~IN_STOCK & (pl.col(SETTLED_AT) > pl.col("as_of")) & (drawn % _EMPTY_KEPT != 0)
    return with_track_records(rows).remove(plain)


def item_hashes(rows: pl.DataFrame, salt: str) -> NDArray[np.uint32]:
    """A number for each row that is the same in every run and release, and shared by the rows of one item.

    Where items are too few to be dealt into groups, each of an item's rows gets its own.
    """
    keys = item_keys(rows)
    return _hashes(keys, salt) if keys.n_unique() >= 200 else snapshot_hashes(rows, salt)


def snapshot_hashes(rows: pl.DataFrame, salt: str) -> NDArray[np.uint32]:
    """A number for each row, from its item and its time. No other item has a say in it."""
    keyed = rows.select("as_of", key=item_keys(rows))
    own = pl.coalesce(pl.col("as_of").dt.epoch(), pl.int_range(pl.len()).over("key"))
    return _hashes(
        keyed.select(pl.concat_str("key", own.replace(0, None), separator="/", ignore_nulls=True))["key"], salt
    )


def item_keys(rows: pl.DataFrame) -> pl.Series:
    return rows.select(pl.concat_str("sku", "location", separator="/", ignore_nulls=True)).to_series()


def _hashes(keys: pl.Series, salt: str) -> NDArray[np.uint32]:
    hashes = np.fromiter((crc32(key) for key in keys.cast(pl.Binary)), np.uint32, len(keys))
    # A CRC is linear, so without this mixing two salts would deal the items out alike.
    hashes ^= np.uint32(crc32(salt.encode()))
    for _ in range(2):
        hashes *= np.uint32(0x9E3779B1)
        hashes ^= hashes >> 15
    return hashes


def _prepared(table: pl.DataFrame, undated: datetime) -> pl.DataFrame:
    return table.with_row_index("_row").with_columns(
        _place=pl.col("location").fill_null(""),
        _time=pl.col("as_of").fill_null(undated),
        _received=pl.col(RECEIVED_AT) if RECEIVED_AT in table.columns else pl.lit(None, TIME),
    )


def _latest_versions(snapshots: pl.DataFrame) -> pl.DataFrame:
    """Drop repeated deliveries, and unlabelled snapshots that were sent again for the same item and time.

    Labelled rows that differ are all kept: a file without dates can give an item's rows the same record time.
    """
    moment = pl.struct(*_ITEM, "_time").hash()
    content = pl.struct(pl.exclude("_row", "_received", RECEIVED_AT)).hash()
    has_label = pl.col(LABEL).is_not_null()
    return snapshots.filter(
        pl.when(has_label)
        .then(content.is_first_distinct())
        .otherwise(moment.is_last_distinct() & ~moment.is_in(moment.filter(has_label).implode()))
    )


def _overlaid(rows: pl.DataFrame, labels: pl.DataFrame) -> pl.DataFrame:
    return rows.update(
        labels.select("_row", pl.selectors.by_name(_LABELS, require_all=False)), on="_row", maintain_order="left"
    )


def _from_outcomes(snapshots: pl.DataFrame, outcomes: pl.DataFrame) -> pl.DataFrame:
    targets = snapshots.select(*_ITEM, "_time", "_row", _arrived="_received").sort("_time", "_row")
    return (
        outcomes.sort("_time", "_row")
        .drop("_row")
        .join_asof(targets, on="_time", by=_ITEM, check_sortedness=False)
        .drop_nulls("_row")
        .unique("_row", keep="last")
        .with_columns(pl.col("as_of").alias(SETTLED_AT), pl.max_horizontal("_received", "_arrived").alias(KNOWN_AT))
    )


def _from_series(snapshots: pl.DataFrame, horizon: timedelta, apart: bool) -> pl.DataFrame:
    """Label each unlabelled snapshot by whether the item was short at a later one within the horizon.

    Both outcomes wait until the horizon has nearly passed and the item has reported in its second half. Labelling
    shortages as soon as they showed would make the newest rows all positive.
    """
    dated = snapshots.filter(pl.col("as_of").is_not_null())
    free = pl.col("national_inv") - pl.col("reserved_qty").fill_null(0).clip(0)
    missed = np.concatenate([out_of_stock(matrix(part)) for part in dated.iter_slices(100_000)])
    series = (
        dated.select(
            *_ITEM,
            "_time",
            "_row",
            "_received",
            LABEL,
            retired=_RETIRED,
            backordered=~_RETIRED & ((free < 0) | (pl.col("local_bo_qty") > 0).fill_null(False)),
            empty=~_RETIRED & (free <= 0),
            wanted=IN_STOCK
            | pl.lit(pl.Series(missed)),  # an empty shelf that nobody wants anything from is no shortage
        )
        .sort("_time", "_row")
        .with_columns(
            pl.col("backordered", "empty", "retired").cum_sum().over(_ITEM),
            end=pl.col("_time") + horizon,
            next_short=pl.when(pl.col("backordered") | pl.col("empty"))
            .then("_time")
            .shift(-1)
            .backward_fill()
            .over(_ITEM),
        )
    )
    later = pl.col("_time", "_received", "backordered", "empty", "retired").name.suffix("_later")
    short = (pl.col("backordered_later") > pl.col("backordered")) | (
        pl.col("wanted") & (pl.col("empty_later") > pl.col("empty"))
    )
    now = pl.col("_time").max().over(_ITEM) if apart else pl.col("_time").max()
    return (
        series.filter(pl.col(LABEL).is_null(), pl.col("_time") + horizon * 0.8 <= now)
        .join_asof(
            series.select(*_ITEM, later), left_on="end", right_on="_time_later", by=_ITEM, check_sortedness=False
        )
        .filter(pl.col("_time_later") >= pl.col("_time") + horizon / 2, pl.col("retired_later") == pl.col("retired"))
        .select(
            "_row",
            short.alias(LABEL),
            pl.col("_time_later").alias(SETTLED_AT),
            pl.max_horizontal("_received", "_received_later").alias(KNOWN_AT),
            pl.when(short).then("next_short").alias(SHORT_AT),
        )
    )
