"""A file's format, told from its content, and its sheets."""

import gzip
import io
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import IO, cast
from zipfile import BadZipFile

import polars as pl

from purveyor.schemas import limits
from purveyor.schemas.errors import UserError
from purveyor.schemas.files import documents, grids, ocds
from purveyor.schemas.files.report import FileSummary
from purveyor.schemas.files.sheets import SHEET_ROWS, Grid, Records, Sheet
from purveyor.schemas.mapping import Mapping

_SAMPLE_BYTES = 200_000
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]


def sheets(
    path: Path, wanted: set[str], mapping: Mapping, summary: FileSummary, progress: Callable[[float], None]
) -> Iterator[Sheet]:
    """At least one sheet. `wanted` has the folded names of the columns that would be read."""
    try:
        with path.open("rb") as raw:
            size = path.stat().st_size
            stream = cast(IO[bytes], gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw)
            for sheet in _sheets(stream, wanted, mapping, summary):
                if stream.tell() > limits.UNPACKED_FILE_BYTES:
                    raise UserError(f"it holds more than {limits.UNPACKED_FILE_BYTES:,} bytes. Split it.")
                progress(raw.tell() / size)
                yield sheet
    except UnicodeError as error:
        raise UserError(f"its text is not all in one encoding ({error}). Name it, like --encoding cp1252.") from None
    except (EOFError, zlib.error, gzip.BadGzipFile, BadZipFile) as error:
        raise UserError(f"it is damaged or cut short: {error}.") from None
    except OSError as error:
        raise UserError(f"{error.strerror or error}.") from None


def _sheets(stream: IO[bytes], wanted: set[str], mapping: Mapping, summary: FileSummary) -> Iterator[Sheet]:
    sample = stream.read(_SAMPLE_BYTES)
    stream.seek(0)
    if sample.startswith(b"PAR1"):
        summary.format = "Parquet"
        yield from _parquet(stream)
    elif sample.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        yield from grids.workbook_grids(stream, wanted, mapping.sheet, summary)
    else:
        summary.format = mapping.encoding or _encoding(sample)
        with io.TextIOWrapper(stream, "utf-8-sig" if summary.format == "utf-8" else summary.format, newline="") as text:
            start = _rewound(text).read(1000).lstrip()
            if start.startswith("{") or (start.startswith("[") and start[1:].lstrip()[:1] in "{]"):
                yield from _json(partial(_rewound, text), wanted, mapping, summary)
            else:
                yield from grids.csv_grids(_lines(_rewound(text), limits.MESSAGE_BYTES), wanted, summary)


def _encoding(sample: bytes) -> str:
    import chardet

    found = chardet.detect(sample, include_encodings=_ENCODINGS, no_match_encoding="utf-8")["encoding"]
    if found is None:
        raise UserError("it is not CSV, Excel, Parquet or JSON.")
    return found.lower().removesuffix("-sig")


def _rewound(text: IO[str]) -> IO[str]:
    text.seek(0)
    return text


def _lines(text: IO[str], longest: int) -> Iterator[str]:
    for number, line in enumerate(iter(partial(text.readline, longest), ""), 1):
        if len(line) == longest:
            raise UserError(f"line {number} is longer than the limit of {longest:,} characters.")
        yield line


def _json(
    from_start: Callable[[], IO[str]], wanted: set[str], mapping: Mapping, summary: FileSummary
) -> Iterator[Records]:
    by_line = documents.is_json_lines(from_start().read(2 * limits.MESSAGE_BYTES).split("\n")[:20])
    summary.format = f"{'JSON Lines' if by_line else 'JSON'}, {summary.format}"
    if by_line:
        entries = documents.json_lines(_lines(from_start(), 20 * limits.MESSAGE_BYTES))
    else:
        entries = documents.document(from_start, wanted)
    first = list(islice(entries, 1))
    entries = chain(first, entries)
    if first and ocds.is_ocds(first[0][1]):
        summary.format = f"OCDS in {summary.format}"
        entries = ocds.events(entries, mapping.missing)
    return documents.record_sheets(entries)


def _parquet(stream: IO[bytes]) -> Iterator[Sheet]:
    from pyarrow import ArrowException, parquet

    try:
        file, first = parquet.ParquetFile(stream), 1
        for batch in file.iter_batches(SHEET_ROWS) if file.metadata.num_rows else [file.schema_arrow.empty_table()]:
            frame, rows = pl.DataFrame(batch), range(first, first + len(batch))
            first += len(batch)
            if any(dtype.is_nested() for dtype in frame.dtypes):
                yield Records(rows=rows, records=frame.to_dicts())
            else:
                yield Grid(rows=rows, header=frame.columns, cells=frame.get_columns())
    except ArrowException as error:
        raise UserError(f"it cannot be read as Parquet: {error}") from None
