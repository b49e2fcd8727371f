"""Files and folders as tables."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import polars as pl

from purveyor.schemas import tables
from purveyor.schemas.errors import UserError
from purveyor.schemas.files import parts, stock
from purveyor.schemas.files.assembly import Assembly
from purveyor.schemas.files.conversion.convert import Conversion
from purveyor.schemas.files.conversion.lookups import LookupTable
from purveyor.schemas.files.formats.opening import Files
from purveyor.schemas.files.one_file import OneFile
from purveyor.schemas.files.report import BadRow, FileSummary, Observer
from purveyor.schemas.files.sheets import folded
from purveyor.schemas.inputs import Message
from purveyor.schemas.mapping import Lookup, Mapping
from purveyor.schemas.topics import INPUTS, PURCHASE_ORDERS, SNAPSHOTS, Topic

FILE = "@file"
ROW = parts.ROW
_ENDINGS = re.compile(r"(\.(csv|tsv|txt|xls[xmb]?|ods|parquet|json|jsonl|ndjson|gz))+$", re.IGNORECASE)
_UNOBSERVED = Observer()


def read_tables(
    paths: Sequence[Path],
    topics: Sequence[Topic[Message]],
    mapping: Mapping | dict[str, Mapping] | None = None,
    *,
    keep: Sequence[str] = (),
    observer: Observer = _UNOBSERVED,
) -> tables.Tables:
    """A table for each topic that has files.

    A single mapping is the first topic's; the others take its notation. `keep` names columns of the first topic's
    files to carry along as text.
    """
    by_topic = mapping if isinstance(mapping, dict) else {topics[0].name: mapping or Mapping()}
    notation = by_topic.get(topics[0].name, Mapping()).notation()
    result = {}
    for topic, files in files_by_topic(paths, topics, observer).items():
        extra = keep if topic is topics[0] else ()
        batches = read_batches(files, topic, by_topic.get(topic.name, notation), keep=extra, observer=observer)
        table = pl.concat([batch.drop(FILE) for batch in batches], rechunk=True)
        result[topic.name] = _without_idle_retirements(table).drop(ROW)
    return result


def _without_idle_retirements(table: pl.DataFrame) -> pl.DataFrame:
    """With all the files at hand, a dropped item that has no other snapshot has nothing to retire."""
    has_row = pl.col(ROW).is_not_null()
    return table.filter(has_row.any().over(stock.ITEM)) if table[ROW].has_nulls() else table


def files_by_topic(
    paths: Sequence[Path], topics: Sequence[Topic[Message]], observer: Observer
) -> dict[Topic[Message], list[Path]]:
    """A folder holds files named after topics, or else the first topic's alone.

    A file is the first topic's, unless it is one of several and is named after another of them.
    """
    found: dict[Topic[Message], list[Path]] = {}
    for path in paths:
        if not path.is_dir():
            topic = _topic_named(path) if len(paths) > 1 else None
            found.setdefault(topic if topic and topic in topics else topics[0], []).append(path)
            continue
        files = sorted(file for file in path.iterdir() if _ENDINGS.search(file.name) and file.name[0] not in ".~")
        if not files:
            raise UserError(f"{path}: the folder has no CSV, Excel, Parquet or JSON file.")
        named = {file: topic for file in files if (topic := _topic_named(file))}
        unnamed = None if topics[0] in named.values() else topics[0]
        for file in files:
            is_stock = SNAPSHOTS in topics[1:] and folded(re.split(r"[.\d]", file.name)[0]) in ("stock", "inventory")
            if (topic := named.get(file) or unnamed or (SNAPSHOTS if is_stock else None)) is None:
                observer.note(f"{file}: not read, as it is not named after a topic. To read it, name it in the command")
            elif topic in topics:
                found.setdefault(topic, []).append(file)
    return {topic: found[topic] for topic in topics if topic in found}


def _topic_named(file: Path) -> Topic[Message] | None:
    """Of orders.csv, Orders-2026.xlsx or events.jsonl.gz."""
    name = folded(re.split(r"[.\d]", file.name)[0])
    return next((topic for topic in INPUTS if name in (folded(topic.name), topic.name.split("-")[-1])), None)


def read_batches(
    files: Sequence[Path],
    topic: Topic[Message],
    mapping: Mapping,
    *,
    keep: Sequence[str] = (),
    observer: Observer = _UNOBSERVED,
) -> Iterator[pl.DataFrame]:
    """The topic's table a piece at a time, at least one, with the columns FILE and ROW to say where each row began.

    Rows that are parts of messages wait on disk until the end, since a message's rows may stand anywhere. A snapshot
    that only retires a dropped item has no ROW.
    """
    conversion, spellings = Conversion(topic, mapping, keep, file_name=""), stock.Spellings()
    second_files = {(path.parent / lookup.file).resolve() for path in files for lookup in mapping.lookup}
    given = Files([path for path in files if path.resolve() not in second_files] or files, conversion.wanted, mapping)

    @cache
    def lookups(folder: Path) -> list[LookupTable]:
        return [_lookup_table(folder / lookup.file, lookup, conversion) for lookup in mapping.lookup]

    with Assembly(parts.identity(topic)) as assembly:
        for at, path in enumerate(given.paths):
            named = replace(conversion, file_name=_ENDINGS.sub("", path.name))
            for table, are_parts in OneFile(given, at, named, lookups(path.parent), observer).tables():
                table = table.with_columns(pl.lit(str(path)).alias(FILE))
                spellings.add(table)
                if are_parts:
                    assembly.add(table)
                else:
                    yield table.drop(parts.BID, strict=False)
        for rows in assembly.pieces():
            summed = mapping.sum
            if topic is PURCHASE_ORDERS:
                rows, summed = _to_one_location(rows, observer), ["quantity", "received"]
            yield _within_limits(parts.gathered(rows, parts.identity(topic), summed), conversion, observer)
    for note in spellings.notes():
        observer.note(note)


def _lookup_table(path: Path, lookup: Lookup, conversion: Conversion) -> LookupTable:
    file = Files([path], conversion.wanted, conversion.mapping.model_copy(update={"sheet": lookup.sheet}))
    try:
        return LookupTable(lookup, file.sheets(path, FileSummary("")), conversion.wanted)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None


def _to_one_location(lines: pl.DataFrame, observer: Observer) -> pl.DataFrame:
    """The topic has one entry for an order's SKU. In a later file, that entry is updated."""
    key = PURCHASE_ORDERS.key
    lines = lines.filter(pl.col(FILE) == pl.col(FILE).last().over(key))
    is_elsewhere = pl.col("location").ne_missing(pl.col("location").first().over(key))
    reason = "an earlier line sends this order's SKU elsewhere. Put the location in order_id, like {Order}/{Location}"
    for file, row in lines.filter(is_elsewhere).select(FILE, ROW).iter_rows():
        observer.bad_row(BadRow(file, row, "location", reason, ""))
    return lines.filter(~is_elsewhere)


def _within_limits(messages: pl.DataFrame, conversion: Conversion, observer: Observer) -> pl.DataFrame:
    """Good rows can add up to a message with too long a list or text."""
    refused = parts.over_limits(conversion.topic, messages)
    for at, (name, reason) in refused.items():
        observer.bad_row(
            BadRow(messages[FILE][at], messages[ROW][at], name, f"with the rows that join it: {reason}", "")
        )
    return messages.filter(~pl.int_range(pl.len()).is_in(list(refused))) if refused else messages
