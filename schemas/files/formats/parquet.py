"""Parquet files. A few bytes can stand for millions of cells, so sizes are checked before anything is unpacked."""

from collections.abc import Iterator
from typing import IO, Any

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet

from purveyor.schemas import limits
from purveyor.schemas.errors import UserError
from purveyor.schemas.files.sheets import SHEET_CHARACTERS, SHEET_ROWS, Grid, JsonRecords, Sheet

_FREE_BYTES = 50_000_000  # what even the smallest file may unpack to
_CELL_BYTES = 16
_SHEET_CELLS = 400_000


def sheets(stream: IO[bytes], size: int) -> Iterator[Sheet]:
    try:
        first = 1
        for batch in _batches(stream, _FREE_BYTES + limits.PARQUET_EXPANSION * size):
            frame, rows = pl.DataFrame(batch), range(first, first + len(batch))
            first += len(batch)
            if any(dtype.is_nested() for dtype in frame.dtypes):
                yield JsonRecords(rows=rows, records=frame.to_dicts())
            else:
                yield Grid(rows=rows, header=frame.columns, cells=frame.get_columns())
    except pa.ArrowException as error:
        raise UserError(f"it cannot be read as Parquet: {error}") from None


def _batches(stream: IO[bytes], allowed: int) -> Iterator[Any]:
    file = parquet.ParquetFile(stream)
    metadata, schema = file.metadata, file.schema_arrow
    if not metadata.num_rows:
        yield schema.empty_table()
        return
    unpacked, by_prefix, longest = 0, set(), 1
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        for at in range(metadata.num_columns):
            chunk = group.column(at)
            unpacked += max(chunk.total_uncompressed_size, chunk.num_values * max(_CELL_BYTES, file.schema[at].length))
            if any(name.startswith("DELTA") for name in chunk.encodings) and chunk.physical_type == "BYTE_ARRAY":
                by_prefix.add(at)
                longest = max(longest, chunk.total_uncompressed_size * chunk.num_values // max(group.num_rows, 1))
    _check(unpacked, allowed)
    # A text is stored once however often it occurs. Read as a dictionary, it can be measured before it is copied.
    texts = [column.path for at, column in enumerate(file.schema) if at not in by_prefix]
    file = parquet.ParquetFile(stream, metadata=metadata, read_dictionary=texts)
    unpacked, most_rows = 0, max(_SHEET_CELLS // metadata.num_columns, SHEET_ROWS)
    for batch in file.iter_batches(min(max(allowed // longest, 1), most_rows)):
        characters = sum(map(_text_bytes, batch.columns))
        _check(unpacked := unpacked + characters, allowed)
        step = max(len(batch) * SHEET_CHARACTERS // max(characters, 1), 1)
        for start in range(0, len(batch), step):
            yield batch.slice(start, step).cast(schema)


def _text_bytes(cells: Any) -> int:
    if isinstance(cells, pa.DictionaryArray):
        return pc.sum(pc.binary_length(cells.dictionary).take(cells.indices)).as_py() or 0
    if isinstance(cells, pa.StructArray):
        return sum(map(_text_bytes, cells.flatten()))
    return _text_bytes(cells.values) if pa.types.is_nested(cells.type) else int(cells.nbytes)


def _check(unpacked: int, allowed: int) -> None:
    if unpacked > allowed:
        raise UserError(f"it unpacks to more than {limits.PARQUET_EXPANSION:,} times its size. Save it as CSV.")
