"""Every valid input, and the answers to them, as Parquet files in the store."""

from purveyor.streams.archive.read import read_archive

__all__ = ["read_archive"]
