"""What the reader tells its caller about a file, beside the rows."""

from collections.abc import Callable
from dataclasses import dataclass, field

from purveyor.schemas.errors import UserError

ASIDES_NAMED = 10  # totals and remarks that get a note each


class FileError(UserError):
    """An error whose text already names its file."""


@dataclass(frozen=True)
class BadRow:
    file: str
    row: int  # the line of a text file, the row of a workbook, or else the record's position from 1
    field: str
    reason: str
    content: str  # the row as the file has it

    def __str__(self) -> str:
        return f"{self.file}, row {self.row}: {self.field + ': ' if self.field else ''}{self.reason}"


@dataclass
class FileSummary:
    file: str
    format: str = ""
    sources: dict[str, str] = field(default_factory=dict)  # where each field came from
    unused: list[str] = field(default_factory=list)  # columns that no field came from
    rows: int = 0
    dropped: int = 0  # by the mapping
    asides: int = 0  # totals and remarks
    unmatched: int = 0  # rows that a lookup found nothing for
    filled: set[str] = field(default_factory=set)  # the fields that have a value in some row
    notes: list[str] = field(default_factory=list)


def _refuse(row: BadRow) -> None:
    raise FileError(str(row))


@dataclass(frozen=True)
class Observer:
    """Unless the caller takes the bad rows, the first one stops the reading, so that none is lost unseen."""

    bad_row: Callable[[BadRow], None] = _refuse
    file_read: Callable[[FileSummary], None] = lambda summary: None
    progress: Callable[[str, float], None] = lambda step, done: None
    note: Callable[[str], None] = lambda text: None
