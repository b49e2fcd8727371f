"""The archive as tables to learn from, in which a message that was published several times is one row.

Two records are the same message if they have the same content. A time that came from the record is no part of that.
"""

from collections.abc import Iterable
from datetime import timedelta
from typing import Any

import polars as pl
from pydantic import BaseModel

from purveyor.schemas import topics
from purveyor.schemas.settings import Settings
from purveyor.schemas.tables import RECEIVED_AT, TIME, Tables, schema
from purveyor.schemas.topics import Topic
from purveyor.streams.archive.erasures import Erasures
from purveyor.streams.archive.files import ARCHIVED_AT, FIRST_OF_RECORD, Archive, File, kept, latest, parse
from purveyor.streams.archive.sampling import Sample

# With no id and no time, a standing order and an unchanged shelf look like repeats. This far apart, they are not.
_SAME_OCCASION = timedelta(hours=12)
_STOCK = (topics.SNAPSHOTS, topics.OUTCOMES)


def read_archive(
    settings: Settings,
    wanted: Iterable[Topic[Any]],
    *,
    flag_history: bool = False,
    most_rows: int | None = None,
    where: pl.Expr | None = None,
) -> Tables:
    """A table for each topic that has rows, in the order of publishing, with RECEIVED_AT. Blocks, and raises OSError.

    A compacted topic gives its current entries, and the lines of an order are joined. Different messages about one
    event stay apart, since each tells when its suppliers became known. `flag_history` adds the column `history`.

    With `most_rows`, a topic that is not compacted gives about so many at most: see sampling.py. `where`
    keeps only the records that meet it, a file at a time; put it on the topic's key, as in `pl.col("sku") == "A"`.
    """
    archive, wanted = Archive(settings), list(wanted)
    sample = Sample(archive, wanted, most_rows)
    found = {topic.name: _table(archive, topic, sample.files(topic, where), flag_history) for topic in wanted}
    return {name: table for name, table in found.items() if table is not None and len(table)}


def _table(
    archive: Archive, topic: Topic[Any], files: list[tuple[File, bytes]], flag_history: bool
) -> pl.DataFrame | None:
    """The files stay compressed, so that repeats take little memory."""
    if not files:
        return None
    forgotten = Erasures.read(archive.store, topic)
    cutoff = archive.cutoff(topic)

    def rows_of(number: int) -> pl.DataFrame:
        return kept(topic, parse(*files[number]), forgotten, cutoff)

    if topic not in topics.INPUTS:
        answers = pl.concat(map(rows_of, range(len(files))), how="diagonal_relaxed").sort(RECEIVED_AT, "offset")
        return answers.filter(pl.col("id").is_first_distinct()).drop("partition", "offset", ARCHIVED_AT)

    chosen = _chosen(topic, pl.concat(_copies(topic, rows_of(number), number) for number in range(len(files))))
    by_file = chosen.with_row_index("rank").group_by("file")
    taken = [_as_messages(topic, rows_of(number)[own["row"]], own) for (number,), own in by_file]
    if not taken:
        return None
    table = _in_order(taken)
    table = _whole_orders(table) if topic is topics.ORDERS else table
    return table.drop("dated") if flag_history else table.drop("dated", "history")


def _fields(topic: Topic[BaseModel], rows: pl.DataFrame) -> pl.DataFrame:
    """With the fields that a later release added to the message."""
    return rows.with_columns(
        pl.lit(None, kind).alias(name) for name, kind in schema(topic.message).items() if name not in rows
    )


def _copies(topic: Topic[BaseModel], rows: pl.DataFrame, file: int) -> pl.DataFrame:
    """What is needed of each record to choose among them."""
    content = [pl.col(name) for name in schema(topic.message) if name not in (topic.time, "k")]
    if topic.time:
        content.append(pl.when("dated").then(pl.col(topic.time)).alias(topic.time))
    nameless = pl.col("order_id").is_null() if topic is topics.ORDERS else pl.lit(topic in _STOCK)
    return _fields(topic, rows).select(
        "partition",
        "offset",
        RECEIVED_AT,
        ARCHIVED_AT,
        "history",
        "deleted",
        content=pl.struct(*content, "deleted").hash(),
        key=pl.struct(topic.key).hash() if topic.compacted else pl.lit(None),
        may_recur=nameless & ~pl.col("dated") & ~pl.col("history"),
        file=pl.lit(file, pl.UInt32),
        row=pl.int_range(pl.len(), dtype=pl.UInt32),
    )


def _chosen(topic: Topic[Any], copies: pl.DataFrame) -> pl.DataFrame:
    """The last copy of each message, so that A, B, A ends at A, with the time at which it was first received."""
    received, together = pl.col(RECEIVED_AT), (RECEIVED_AT, "partition")
    # A publisher gives one time to a whole batch, and deals it evenly to the partitions.
    progress = (pl.col("offset").rank("ordinal").over(together) - 0.5) / pl.len().over(together)
    copies = copies.sort(ARCHIVED_AT, "offset").filter(FIRST_OF_RECORD).with_columns(progress=progress)
    occasion = (received - received.min().over("content")).dt.total_seconds() // _SAME_OCCASION.total_seconds()
    copies = copies.with_columns(content=pl.struct("content", occasion * pl.col("may_recur")).hash()).with_columns(
        first=received.min().over("content"), history=pl.col("history").all().over("content")
    )
    if topic.compacted:
        copies = latest(copies, ["key"])
    last = pl.col("key" if topic.compacted else "content").is_last_distinct()
    copies = copies.sort(RECEIVED_AT, "progress", "partition").filter(last & ~pl.col("deleted"))
    return copies.select("file", "row", "first", "history")


def _as_messages(topic: Topic[BaseModel], rows: pl.DataFrame, chosen: pl.DataFrame) -> pl.DataFrame:
    rows = _fields(topic, rows).with_columns(chosen["rank"], chosen["first"], chosen["history"])
    if topic.time:
        # When a file of history was uploaded says nothing of its tenders or orders: they stay undated, as in the file.
        unknown = pl.col("history") & (topic not in _STOCK)
        time = pl.when("dated").then(pl.col(topic.time)).when(~unknown).then("first").otherwise(pl.lit(None, TIME))
        rows = rows.with_columns(time.alias(topic.time))
    received = pl.col(RECEIVED_AT if topic.compacted else "first").alias(RECEIVED_AT)
    return rows.select(*schema(topic.message), received, "dated", "history", "rank")


def _in_order(parts: list[pl.DataFrame]) -> pl.DataFrame:
    """Takes the parts, and sorts them a column at a time, so that the table is never in memory twice."""
    table = pl.concat(parts, rechunk=False)
    parts.clear()
    order = table.drop_in_place("rank").arg_sort()
    return pl.DataFrame([table.drop_in_place(name).gather(order) for name in table.columns])


def _whole_orders(orders: pl.DataFrame) -> pl.DataFrame:
    """Join the messages that bring the lines of one order."""
    name = pl.struct("buyer_id", "order_id", pl.when("dated").then("ordered_at")).hash()
    orders = orders.with_row_index("rank").with_columns(name=name)
    is_part = pl.col("order_id").is_not_null() & pl.col("name").is_duplicated()
    joined = (
        orders.filter(is_part)
        .group_by("name")
        .agg(
            pl.exclude("lines", "ordered_at", RECEIVED_AT).first(),
            pl.col("ordered_at", RECEIVED_AT).min(),
            pl.col("lines").explode().unique(maintain_order=True),
        )
    )
    return pl.concat([orders.filter(~is_part), joined.select(orders.columns)]).sort("rank").drop("rank", "name")
