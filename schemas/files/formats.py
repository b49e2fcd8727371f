"""A file's format, told from its content, and its sheets."""

import gzip
import io
import re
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
from purveyor.schemas.files import delimited, documents, ocds
from purveyor.schemas.files.report import FileSummary
from purveyor.schemas.files.sheets import RECORD_CHARACTERS, SHEET_CHARACTERS, SHEET_ROWS, Grid, JsonRecords, Sheet
from purveyor.schemas.mapping import Mapping

_SAMPLE_BYTES = 200_000
_SAMPLES = 2_000  # blocks looked through for one that is not all ASCII
# Among the Latin code pages a short file gives no clue, so only the commonest is a candidate.
_ENCODINGS = "ascii utf-8 utf-8-sig utf-16 utf-16-le utf-16-be utf-32 cp1252 cp1251 cp932 cp949 gb18030"
_JSON_START = re.compile(r'(?:(?:```|//|#).*\s)?\s*(?:\{\s*["}]|\[\s*[]{])')


def sheets(
    path: Path, wanted: set[str], mapping: Mapping, summary: FileSummary, progress: Callable[[float], None]
) -> Iterator[Sheet]:
    """At least one sheet. `wanted` has the folded names of the columns that would be read."""
    try:
        with path.open("rb") as raw:
            size = path.stat().st_size
            stream = cast(IO[bytes], gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw)
            _within_limit(size)
            for sheet in _sheets(stream, wanted, mapping, summary):
                progress(raw.tell() / size)
                yield sheet
    except UnicodeError as error:
        raise UserError(f"its text is not all in one encoding ({error}). Name it, like --encoding cp1252.") from None
    except (EOFError, zlib.error, gzip.BadGzipFile, BadZipFile) as error:
        raise UserError(f"it is damaged or cut short: {error}.") from None
    except OSError as error:
        raise UserError(f"{error.strerror or error}.") from None


def _sheets(stream: IO[bytes], wanted: set[str], mapping: Mapping, summary: FileSummary) -> Iterator[Sheet]:
    sample = stream.read(4)
    stream.seek(0)
    if sample.startswith(b"PAR1"):
        summary.format = "Parquet"
        yield from _parquet(stream)
    elif sample.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        from purveyor.schemas.files import workbooks

        yield from workbooks.grids(stream, wanted, mapping.sheet, summary)
    else:
        summary.format = mapping.encoding or _encoding(stream)
        with io.TextIOWrapper(stream, "utf-8-sig" if summary.format == "utf-8" else summary.format, newline="") as text:
            if _JSON_START.match(_rewound(text).read(1000)):
                yield from _json(partial(_rewound, text), wanted, mapping, summary)
            else:
                yield from delimited.grids(_blocks(_rewound(text), limits.MESSAGE_BYTES), wanted, summary)


def _within_limit(size: int) -> None:
    if size > limits.UNPACKED_FILE_BYTES:
        raise UserError(f"it holds more than the limit of {limits.UNPACKED_FILE_BYTES:,} bytes. Split it.")


def _encoding(stream: IO[bytes]) -> str:
    blocks = islice(iter(partial(stream.read, _SAMPLE_BYTES), b""), _SAMPLES)
    sample = next((block for block in blocks if not block.isascii() or b"\0" in block), None)
    if sample is None:
        return "utf-8"
    import chardet

    found = chardet.detect(sample, include_encodings=_ENCODINGS.split(), no_match_encoding="utf-8")["encoding"]
    if found is None:
        raise UserError("it is not CSV, Excel, Parquet or JSON.")
    return found.lower().removesuffix("-sig").replace("ascii", "utf-8")


def _rewound(text: IO[str]) -> IO[str]:
    text.seek(0)
    return text


def _blocks(text: IO[str], longest: int) -> Iterator[list[str]]:
    """The lines, a sheet's worth at a time."""
    lines = characters = 0
    while block := text.read(SHEET_CHARACTERS // 4):
        block += text.readline(longest + 1)
        own = io.StringIO(block, newline="").readlines()
        if max(map(len, own)) > longest:
            number = lines + next(at for at, line in enumerate(own, 1) if len(line) > longest)
            raise UserError(f"line {number} is longer than the limit of {longest:,} characters.")
        lines, characters = lines + len(own), characters + len(block)
        _within_limit(characters)
        yield own


def _json(
    from_start: Callable[[], IO[str]], wanted: set[str], mapping: Mapping, summary: FileSummary
) -> Iterator[JsonRecords]:
    by_line = documents.is_json_lines(from_start().read(2 * limits.MESSAGE_BYTES).split("\n")[:20])
    summary.format = f"{'JSON Lines' if by_line else 'JSON'}, {summary.format}"
    if by_line:
        entries = documents.json_lines(chain.from_iterable(_blocks(from_start(), RECORD_CHARACTERS)))
    else:
        entries = documents.document(from_start, wanted)
    first = list(islice(entries, 3))
    entries = chain(first, entries)
    if any(ocds.is_ocds(value) for _, value, _ in first):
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
                yield JsonRecords(rows=rows, records=frame.to_dicts())
            else:
                yield Grid(rows=rows, header=frame.columns, cells=frame.get_columns())
    except ArrowException as error:
        raise UserError(f"it cannot be read as Parquet: {error}") from None
