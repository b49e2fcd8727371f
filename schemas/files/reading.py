"""Files and folders as tables."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl

from purveyor.schemas import tables
from purveyor.schemas.errors import UserError
from purveyor.schemas.files import parts, stock
from purveyor.schemas.files.assembly import Assembly
from purveyor.schemas.files.conversion import Conversion, Converted
from purveyor.schemas.files.fields import PARTS
from purveyor.schemas.files.formats import sheets
from purveyor.schemas.files.notation import Ambiguous, Notation, two_ways
from purveyor.schemas.files.report import BadRow, FileSummary, Observer
from purveyor.schemas.files.sheets import Sheet, folded
from purveyor.schemas.inputs import Message
from purveyor.schemas.mapping import Mapping
from purveyor.schemas.topics import INPUTS, SNAPSHOTS, Topic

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
            if (topic := named.get(file, unnamed)) is None:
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
    conversion, spellings = Conversion(topic, mapping, keep), stock.Spellings()
    with Assembly(parts.identity(topic)) as assembly:
        for at, path in enumerate(files):
            named = replace(conversion, file_name=_ENDINGS.sub("", path.name))
            reader = _FileReader(path, named, observer, at, len(files))
            for table, are_parts in reader.tables():
                table = table.with_columns(pl.lit(str(path)).alias(FILE))
                spellings.add(table)
                if are_parts:
                    assembly.add(table)
                else:
                    yield table
        for rows in assembly.pieces():
            yield _within_limits(parts.gathered(rows, parts.identity(topic)), conversion, observer)
    for note in spellings.notes():
        observer.note(note)


def _holds_parts(topic: Topic[Message], converted: Converted) -> bool:
    if topic.name not in PARTS:
        return False
    signs = {*PARTS[topic.name].model_fields, *(topic.outcomes if converted.sheet.typed_by_hand else ())}
    return not signs.isdisjoint(converted.given)


def _within_limits(messages: pl.DataFrame, conversion: Conversion, observer: Observer) -> pl.DataFrame:
    """Good rows can add up to a message with too long a list or text."""
    refused = parts.over_limits(conversion.topic, messages)
    for at, (name, reason) in refused.items():
        observer.bad_row(
            BadRow(messages[FILE][at], messages[ROW][at], name, f"with the rows that join it: {reason}", "")
        )
    return messages.filter(~pl.int_range(pl.len()).is_in(list(refused))) if refused else messages


@dataclass(frozen=True)
class _FileReader:
    path: Path
    conversion: Conversion
    observer: Observer
    position: int
    files: int

    def tables(self) -> Iterator[tuple[pl.DataFrame, bool]]:
        """Each with whether its rows are only parts of messages."""
        summary, topic = FileSummary(str(self.path)), self.conversion.topic
        try:
            if topic is SNAPSHOTS:
                yield from ((table, False) for table in self._snapshots(summary))
            else:
                yield from ((one.table, _holds_parts(topic, one)) for one in self._converted(summary))
        except UserError as error:
            raise error if str(error).startswith(f"{self.path}, row") else UserError(f"{self.path}: {error}") from None
        self.observer.file_read(summary)

    def _snapshots(self, summary: FileSummary) -> Iterator[pl.DataFrame]:
        mapping, retirements = self.conversion.mapping, stock.Retirements()
        with stock.StockRows(mapping, self._contents, summary.notes.append) as rows:
            for converted in self._converted(summary):
                rows.add(converted.table)
                if mapping.drop or mapping.only:
                    retirements.add(converted.table, converted.retired)
            yield from rows.snapshots()
        if (mapping.drop or mapping.only) and len(retired := retirements.snapshots()):
            summary.notes.append(
                f"dropped items that are marked as discontinued, to close their alerts: {len(retired):,}"
            )
            yield retired.with_columns(pl.lit(None, pl.Int64).alias(ROW))

    def _contents(self, rows: set[int]) -> Iterator[tuple[int, str]]:
        for sheet in self._sheets(FileSummary("")):
            yield from ((row, sheet.content(at)) for at, row in enumerate(sheet.rows) if row in rows)
            if len(sheet.rows) and sheet.rows[-1] >= max(rows):
                return

    def _converted(self, summary: FileSummary) -> Iterator[Converted]:
        notation = Notation(self.conversion.mapping)
        for sheet in self._sheets(summary):
            if not summary.sources and sheet.names:
                self.conversion.check_columns(sheet)
            given_out = notation.assumed
            converted = self.conversion.convert(sheet, notation)
            if _ambiguities(converted):
                converted = self._settled(sheet, notation)
            if notation.assumed and notation.marks == {","}:
                if given_out:
                    raise UserError(f"later rows have decimal commas, so {two_ways(given_out)}")
                notation.assumed, converted = None, self._settled(sheet, notation)
            self._account(converted, summary)
            yield converted

    def _sheets(self, summary: FileSummary) -> Iterator[Sheet]:
        def progress(done: float) -> None:
            self.observer.progress(f"Reading {self.path.name}", (self.position + done) / self.files)

        return sheets(self.path, self.conversion.wanted, self.conversion.mapping, summary, progress)

    def _settled(self, sheet: Sheet, notation: Notation) -> Converted:
        """Look through the file for a number or date that can be read only one way."""
        known = None
        for other in self._sheets(FileSummary("")):
            self.conversion.convert(other, notation)
            if known != (known := (len(notation.marks), len(notation.orders))):
                converted = self.conversion.convert(sheet, notation)
                if not _ambiguities(converted):
                    return converted
        at = min(_ambiguities(converted))
        name, error = converted.problems[at]
        raise UserError(str(BadRow(str(self.path), converted.sheet.rows[at], name, str(error), "")))

    def _account(self, converted: Converted, summary: FileSummary) -> None:
        sheet, mapping = converted.sheet, self.conversion.mapping
        summary.rows += len(sheet.rows) + len(sheet.unreadable)
        summary.dropped += converted.dropped
        own = {folded(name): name for name in sheet.names}
        for name in converted.given:
            columns = mapping.columns.get(name, [own.get(folded(name), name)])
            constant = name in mapping.constants
            summary.sources[name] = f"always {mapping.constants[name]}" if constant else " + ".join(columns)
        is_lot = stock.is_lot_column if self.conversion.topic is SNAPSHOTS else lambda name: False
        unused = [name for key, name in own.items() if key not in self.conversion.wanted and not is_lot(name)]
        summary.unused = list(dict.fromkeys(summary.unused + unused))[:100]
        bad = [BadRow(summary.file, row, "", reason, content) for row, reason, content in sheet.unreadable]
        for at, (name, error) in converted.problems.items():
            bad.append(BadRow(summary.file, sheet.rows[at], name, str(error), sheet.content(at)))
        for row in sorted(bad, key=lambda row: row.row):
            self.observer.bad_row(row)


def _ambiguities(converted: Converted) -> list[int]:
    return [at for at, (_, error) in converted.problems.items() if isinstance(error, Ambiguous)]
