"""CSV and its kin. Polars splits the stretches in which every line is a plain row, and the csv module the rest."""

import csv
import re
from collections.abc import Iterator
from itertools import chain

import polars as pl

from purveyor.schemas import limits
from purveyor.schemas.files.formats.grids import REMARK, RULE, TOP, Body, HeaderFit, Row
from purveyor.schemas.files.report import FileSummary
from purveyor.schemas.files.sheets import Grid

_DELIMITERS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars"}
_PLAIN_WIDTH = 200  # columns; beyond this the pattern of a plain row is too large to compile


def grids(blocks: Iterator[list[str]], wanted: set[str], summary: FileSummary) -> Iterator[Grid]:
    csv.field_size_limit(limits.MESSAGE_BYTES)
    first = next(blocks, [])

    def top_with(delimiter: str) -> list[Row]:
        return list(_rows(first[:TOP], iter(()), 1, delimiter, []))

    fits = {mark: HeaderFit.best((row for _, row in top_with(mark)), wanted) for mark in _DELIMITERS}
    delimiter = max(fits, key=lambda mark: fits[mark])
    summary.format = f"text separated by {_DELIMITERS[delimiter]}, {summary.format}"
    top = top_with(delimiter)[: 1 - fits[delimiter].height]
    body = Body(top, summary, point=delimiter == ",")
    line = top[-1][0] + 1 + sum(len(re.findall("\r\n?|\n", name)) for name in body.names)
    for block in chain([first[line - 1 :]], blocks):
        if columns := _plain_columns(block, body, delimiter):
            yield body.grid(range(line, line + len(block)), columns)
        else:
            broken: list[tuple[int, str, str]] = []
            grid = body.sifted(_rows(block, blocks, line, delimiter, broken))
            grid.unreadable += broken
            yield grid
        line += len(block)


def _plain_columns(block: list[str], body: Body, delimiter: str) -> list[pl.Series] | None:
    width, mark = len(body.header), f"\\x{ord(delimiter):02x}"
    if not block or width > _PLAIN_WIDTH:
        return None
    lines = pl.Series(block)
    cell = f'(?:"(?:[^"\r\n]|"")*"|[^"\r\n{mark}]*)'
    is_row = lines.str.contains(f"^{cell}(?:{mark}{cell}){{{width - 1}}}(?:\r?\n)?$")
    # A row that begins with nothing, a border or a remark needs a closer look.
    is_odd = lines.str.contains(f'^\\s*(?:$|{mark}|\ufeff|"\\s*"|"?\\s*(?i:{RULE}|{REMARK}))')
    if not is_row.all() or is_odd.any():
        return None
    schema = dict.fromkeys(map(str, range(width)), pl.String)
    columns = pl.read_csv("".join(block).encode(), has_header=False, separator=delimiter, schema=schema).get_columns()
    return None if body.header[0] in columns[0].str.strip_chars() else columns


def _rows(
    block: list[str], more: Iterator[list[str]], start: int, delimiter: str, broken: list[tuple[int, str, str]]
) -> Iterator[Row]:
    """The block's rows, with their lines. A block that ends inside quotation marks is lengthened by the next."""

    def lines() -> Iterator[str]:
        yield from block
        for following in more:
            block.extend(following)
            yield from following

    reader = csv.reader(lines(), delimiter=delimiter, skipinitialspace=True, strict=True)
    while (done := reader.line_num) < len(block):
        try:
            yield start + done, next(reader)
        except csv.Error as error:
            reason = f"a quotation mark is out of place, up to line {start + reader.line_num - 1}: {error}"
            broken.append((start + done, reason, "".join(block[done : reader.line_num])))
