"""A file's format, told from its content, and its sheets."""

import gzip
import io
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, islice
from pathlib import Path
from typing import IO, cast
from zipfile import BadZipFile

from purveyor.schemas import limits
from purveyor.schemas.errors import UserError
from purveyor.schemas.files.formats import delimited, documents, ocds
from purveyor.schemas.files.report import FileError, FileSummary
from purveyor.schemas.files.sheets import RECORD_CHARACTERS, SHEET_CHARACTERS, Sheet
from purveyor.schemas.mapping import Mapping

_SAMPLE_BYTES = 200_000
_SAMPLES = 2_000  # blocks looked through for one that is not all ASCII
# Among the Latin code pages a short file gives no clue, so only the commonest is a candidate.
_ENCODINGS = "ascii utf-8 utf-8-sig utf-16 utf-16-le utf-16-be utf-32 cp1252 cp1251 cp932 cp949 gb18030"
_PARQUET, _WORKBOOKS = b"PAR1", (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_JSON_START = re.compile(r'(?:(?:```|//|#).*\s)?\s*(?:\{\s*["}]|\[\s*[]{])')


@dataclass(frozen=True)
class Files:
    """Files that are read together. `wanted` has the folded names of the columns that would be read."""

    paths: Sequence[Path]
    wanted: set[str]
    mapping: Mapping

    def sheets(
        self, path: Path, summary: FileSummary, progress: Callable[[float], None] = lambda done: None
    ) -> Iterator[Sheet]:
        """At least one sheet."""
        with _opened(path) as (raw, stream):
            size = path.stat().st_size
            for sheet in self._sheets(path, stream, summary):
                progress(raw.tell() / size)
                yield sheet

    def _sheets(self, path: Path, stream: IO[bytes], summary: FileSummary) -> Iterator[Sheet]:
        start = _start(stream)
        if start.startswith(_PARQUET):
            from purveyor.schemas.files.formats import parquet

            summary.format = "Parquet"
            yield from parquet.sheets(stream, path.stat().st_size)
        elif start.startswith(_WORKBOOKS):
            from purveyor.schemas.files.formats import workbooks

            yield from workbooks.grids(stream, self.wanted, self.mapping.sheet, summary)
        else:
            with self._text(stream, summary) as text:
                if (found := self._json(text, summary)) is None:
                    yield from delimited.grids(_blocks(_rewound(text), limits.MESSAGE_BYTES), self.wanted, summary)
                else:
                    entries, is_ocds = found
                    yield from documents.record_sheets(self._processes.events(path) if is_ocds else entries)

    def _text(self, stream: IO[bytes], summary: FileSummary) -> IO[str]:
        summary.format = self.mapping.encoding or _encoding(stream)
        return io.TextIOWrapper(stream, "utf-8-sig" if summary.format == "utf-8" else summary.format, newline="")

    def _json(self, text: IO[str], summary: FileSummary) -> tuple[Iterator[documents.JsonEntry], bool] | None:
        """The records of a JSON file, and whether they are OCDS."""
        if not _JSON_START.match(_rewound(text).read(1000)):
            return None
        by_line = documents.is_json_lines(_rewound(text).read(2 * limits.MESSAGE_BYTES).split("\n")[:20])
        if by_line:
            entries = documents.json_lines(chain.from_iterable(_blocks(_rewound(text), RECORD_CHARACTERS)))
        else:
            entries = documents.document(partial(_rewound, text), self.wanted)
        first = list(islice(entries, 3))
        is_ocds = any(ocds.is_ocds(value) for _, value, _ in first)
        summary.format = f"{'OCDS in ' * is_ocds}{'JSON Lines' if by_line else 'JSON'}, {summary.format}"
        return chain(first, entries), is_ocds

    @cached_property
    def _processes(self) -> ocds.Processes:
        """The releases of one process may be in any of the files."""
        processes = ocds.Processes(self.mapping.missing)
        for path in dict.fromkeys(self.paths):
            try:
                with _opened(path) as (_, stream):
                    if _start(stream).startswith((_PARQUET, *_WORKBOOKS)):
                        continue
                    with self._text(stream, FileSummary("")) as text:
                        if (found := self._json(text, FileSummary(""))) and found[1]:
                            processes.add(path, found[0])
            except UserError as error:
                raise FileError(f"{path}: {error}") from None
        return processes


@contextmanager
def _opened(path: Path) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
    """The file as it is, and without its gzip."""
    try:
        with path.open("rb") as raw:
            _within_limit(path.stat().st_size)
            yield raw, cast(IO[bytes], gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw)
    except UnicodeError as error:
        raise UserError(f"its text is not all in one encoding ({error}). Name it, like --encoding cp1252.") from None
    except (EOFError, zlib.error, gzip.BadGzipFile, BadZipFile) as error:
        raise UserError(f"it is damaged or cut short: {error}.") from None
    except OSError as error:
        raise UserError(f"{error.strerror or error}.") from None


def _start(stream: IO[bytes]) -> bytes:
    start = stream.read(4)
    stream.seek(0)
    return start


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
        # splitlines is the quicker, but it also ends a line at these.
        is_plain = not any(mark in block for mark in "\v\f\x1c\x1d\x1e\x85\u2028\u2029")
        own = block.splitlines(keepends=True) if is_plain else io.StringIO(block, newline="").readlines()
        if max(map(len, own)) > longest:
            number = lines + next(at for at, line in enumerate(own, 1) if len(line) > longest)
            raise UserError(f"line {number} is longer than the limit of {longest:,} characters.")
        lines, characters = lines + len(own), characters + len(block)
        _within_limit(characters)
        yield own
