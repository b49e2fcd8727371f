"""The one reader of users' files. A file gives sheets of raw cells, which a mapping turns into a topic's table."""

from purveyor.schemas.files.reading import read_batches, read_tables
from purveyor.schemas.files.report import BadRow, FileSummary, Observer

__all__ = ["BadRow", "FileSummary", "Observer", "read_batches", "read_tables"]
