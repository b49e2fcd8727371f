"""One file's way from sheets to rows of a topic's table, with an account of what was read."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from purveyor.schemas.errors import UserError
from purveyor.schemas.files import stock
from purveyor.schemas.files.conversion.convert import Conversion, Converted
from purveyor.schemas.files.conversion.first_rows import FirstRows
from purveyor.schemas.files.conversion.lookups import LookupTable
from purveyor.schemas.files.conversion.notation import Ambiguous, Notation, two_ways
from purveyor.schemas.files.fields import PARTS
from purveyor.schemas.files.formats.opening import Files
from purveyor.schemas.files.parts import ROW, filled_columns
from purveyor.schemas.files.report import BadRow, FileError, FileSummary, Observer
from purveyor.schemas.files.sheets import Grid, Sheet, folded
from purveyor.schemas.mapping import LOCATION
from purveyor.schemas.topics import PURCHASE_ORDERS, SNAPSHOTS


@dataclass(frozen=True)
class OneFile:
    files: Files
    position: int
    conversion: Conversion
    lookups: Sequence[LookupTable]
    observer: Observer

    @property
    def path(self) -> Path:
        return self.files.paths[self.position]

    def tables(self) -> Iterator[tuple[pl.DataFrame, bool]]:
        """Each with whether its rows are only parts of messages."""
        summary, topic = FileSummary(str(self.path)), self.conversion.topic
        try:
            if topic is SNAPSHOTS:
                yield from ((table, False) for table in self._snapshots(summary))
            else:
                yield from ((one.table, self._holds_parts(one)) for one in self._converted(summary))
        except FileError:
            raise
        except UserError as error:
            raise FileError(f"{self.path}: {error}") from None
        self.observer.file_read(summary)

    def _snapshots(self, summary: FileSummary) -> Iterator[pl.DataFrame]:
        mapping, retirements = self.conversion.mapping, stock.Retirements()
        with stock.StockRows(mapping, self._contents, summary.notes.append) as rows:
            for converted in self._converted(summary):
                rows.add(converted.table)
                rows.refuse(converted.refused)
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

    def _holds_parts(self, converted: Converted) -> bool:
        topic, summed = self.conversion.topic, self.conversion.mapping.sum
        if topic.name not in PARTS:
            # A table lists an order's lines, where JSON is more often a log of their updates.
            return bool(summed) or (topic is PURCHASE_ORDERS and isinstance(converted.sheet, Grid))
        signs = {*PARTS[topic.name].model_fields, *summed, *(topic.outcomes if converted.sheet.typed_by_hand else ())}
        return not signs.isdisjoint(converted.given)

    def _sheets(self, summary: FileSummary) -> Iterator[Sheet]:
        def progress(done: float) -> None:
            self.observer.progress(f"Reading {self.path.name}", (self.position + done) / len(self.files.paths))

        first_rows = FirstRows(self.conversion.topic.name, self.conversion.plan)
        for sheet in map(first_rows.filled, self.files.sheets(self.path, summary, progress)):
            for lookup in self.lookups:
                sheet, unmatched = lookup.joined(sheet)
                summary.unmatched += unmatched
            yield sheet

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
        raise FileError(str(BadRow(str(self.path), converted.sheet.rows[at], name, str(error), "")))

    def _account(self, converted: Converted, summary: FileSummary) -> None:
        sheet, mapping = converted.sheet, self.conversion.mapping
        summary.rows += len(sheet.rows) + len(sheet.unreadable)
        summary.dropped += converted.dropped
        own = {folded(name): name for name in sheet.names}
        for name in converted.given:
            columns = mapping.columns.get(name, [name if name in mapping.computed else own.get(folded(name), name)])
            shown = " + ".join(" ".join(mapping.computed.get(column, column).split()) for column in columns)
            summary.sources[name] = f"always {mapping.constants[name]}" if name in mapping.constants else shown
        if mapping.locations:
            summary.sources["location"] = ", ".join(mapping.locations)
            summary.sources["national_inv"] = summary.sources["national_inv"].replace("national_inv", LOCATION)
        summary.filled |= set(filled_columns(converted.table))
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
