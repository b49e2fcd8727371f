"""JSON files: one object a line, or one document with a list of them."""

import json
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import IO, Any

from pydantic_core import from_json

from purveyor.schemas import limits
from purveyor.schemas.envelopes import too_deep
from purveyor.schemas.errors import UserError
from purveyor.schemas.files.sheets import (
    RECORD_CHARACTERS,
    SHEET_CHARACTERS,
    SHEET_ROWS,
    JsonObject,
    JsonRecords,
    folded,
)

JsonEntry = tuple[int, object, int]  # a row number; its value, or a ValueError of reason and content; its size

_TOO_DEEP = f"is nested deeper than the limit of {limits.NESTING} levels"
_OF_A_RELEASE = ("ocid", "compiledRelease", "initiationType")
_FAR_TOO_DEEP = 10_000  # ijson's time grows with the square of the depth


def is_json_lines(top: Iterable[str]) -> bool:
    """Whether one of the first lines is a whole object, among others."""
    lines = [line for line in top if line.strip()]
    whole = (isinstance(value, dict) for _, value, _ in json_lines(line for line in lines if line.startswith("{")))
    return len(lines) > 1 and lines[0].lstrip()[0] != "[" and lines[-1].strip()[0] not in "]}" and any(whole)


def json_lines(lines: Iterable[str]) -> Iterator[JsonEntry]:
    for number, line in enumerate(lines, 1):
        try:
            value = from_json(line)
        except ValueError as error:
            if line.strip():
                yield number, ValueError(f"is not JSON: {error}".replace(" line 1", ""), line.strip()), 0
        else:
            deep = line.count("{") + line.count("[") > limits.NESTING and too_deep(value)
            yield number, ValueError(_TOO_DEEP, line.strip()) if deep else value, len(line)


class _Feed:
    """A document's text for ijson, in UTF-8, stopping at a record that is too large or too deep."""

    def __init__(self, text: IO[str]) -> None:
        self._text = text
        self._total = self._record = self._depth = 0

    def read(self, size: int) -> bytes:
        piece = self._text.read(size)
        self._total += len(piece)
        self._record += len(piece)
        self._depth += piece.count("{") + piece.count("[") - piece.count("}") - piece.count("]")
        if self._depth > _FAR_TOO_DEEP:
            raise UserError(f"it {_TOO_DEEP}.")
        if self._record > RECORD_CHARACTERS or self._total > limits.UNPACKED_FILE_BYTES:
            raise UserError(f"it is over the limit, of {RECORD_CHARACTERS:,} characters a record. Split it.")
        return piece.encode()

    def end_record(self) -> int:
        size, self._record, self._depth = self._record, 0, 0
        return size


def document(reopen: Callable[[], IO[str]], wanted: set[str]) -> Iterator[JsonEntry]:
    """The records of a document of any size: itself, its elements, or those of the list that it wraps."""
    import ijson

    number = 0
    try:
        prefix = _records_prefix(ijson.parse(_Feed(reopen()), multiple_values=True), wanted)
        feed = _Feed(reopen())
        for number, value in enumerate(ijson.items(feed, prefix, multiple_values=True, use_float=True), 1):
            yield number, ValueError(_TOO_DEEP, "") if too_deep(value) else value, feed.end_record()
    except ijson.JSONError as error:
        reason = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else str(error)
        raise UserError(
            f"it is not valid JSON, after {number:,} records: {' '.join(reason.split('(right here)')[0].split())}"
        ) from None


def _records_prefix(events: Iterator[tuple[str, str, Any]], wanted: set[str]) -> str:
    own_fields = wanted - {"value"}  # OData wraps its records in `value`
    found = None
    for prefix, event, value in islice(events, 100_000):
        if event == "start_array" and not prefix:
            return "item"
        if event == "map_key" and not prefix:
            # A lone OCDS release or record has lists of its own, and its keys may come in any order.
            if value in _OF_A_RELEASE or (found is None and folded(value) in own_fields):
                return ""
        elif event == "start_array" and prefix in ("releases", "records"):
            found = found if found in ("releases.item", "records.item") else f"{prefix}.item"
        elif event == "start_map" and prefix.endswith(".item") and not prefix.startswith("packages"):
            found = found or prefix
    return found or ""


def record_sheets(entries: Iterable[JsonEntry]) -> Iterator[JsonRecords]:
    rows: list[int] = []
    records: list[JsonObject] = []
    unreadable: list[tuple[int, str, str]] = []
    characters = 0
    for number, value, size in entries:
        if isinstance(value, dict):
            rows.append(number)
            records.append(value)
        elif isinstance(value, ValueError):
            unreadable.append((number, value.args[0], value.args[1]))
        else:
            unreadable.append((number, "is not a JSON object", json.dumps(value, ensure_ascii=False)))
        characters += size
        if len(rows) + len(unreadable) >= SHEET_ROWS or characters > SHEET_CHARACTERS:
            yield JsonRecords(rows=rows, records=records, unreadable=unreadable)
            rows, records, unreadable, characters = [], [], [], 0
    yield JsonRecords(rows=rows, records=records, unreadable=unreadable)
