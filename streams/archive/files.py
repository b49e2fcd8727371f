"""The archive's files: `archive/TOPIC/*.parquet`, with a row for each record, in the form of `Batch.table`.

A file never changes, and is removed only after its rows are in another. So any number of processes may write, merge
and read at once, or crash: the worst that can happen is that a record is there twice, which readers allow for.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from io import BytesIO
from secrets import token_hex
from typing import Any

import polars as pl

from purveyor.schemas.errors import UserError
from purveyor.schemas.settings import Settings
from purveyor.schemas.tables import RECEIVED_AT
from purveyor.schemas.topics import INPUTS, Topic
from purveyor.streams.archive.erasures import Erasures
from purveyor.streams.kafka.compacted_table import Stamp, supersedes
from purveyor.streams.store import Store

FORMAT = 1
ARCHIVED_AT = "archived_at"
ANSWER_DAYS = 90  # answers are kept only to be compared with their outcomes

_NAME = re.compile(r"(\d+)-(\d+)-(\d+)-(\d+)-[0-9a-f]+\.parquet")


class Damaged(UserError):
    """A file of the archive cannot be read."""


@dataclass(frozen=True, order=True)
class File:
    """Its name says all that is needed to plan merges and runs."""

    newest_ms: int  # when its last row was archived
    oldest_ms: int  # when its first row was received
    rows: int
    forgotten: int  # how many `forget`s have been applied to it
    path: str


class Archive:
    """Calls block, and raise OSError."""

    folder = "archive"

    def __init__(self, settings: Settings) -> None:
        self.store, self._keep_days = Store(settings), settings.trainer.keep_days

    def job(self, *, create: bool = False) -> str | None:
        """The name of its consumer group. Each store has its own, so a new one is filled from the start of Kafka."""
        if create and self.job() is None:
            self.store.write(f"archive/group/{token_hex(4)}", b"")
        return next((f"archive-{name}" for name in self.store.names("archive/group")), None)

    def files(self, topic: Topic[Any]) -> list[File]:
        """Oldest first."""
        folder = f"{self.folder}/{topic.name}"
        found = filter(None, map(_NAME.fullmatch, self.store.names(folder)))
        return sorted(File(int(n[1]), int(n[2]), int(n[3]), int(n[4]), f"{folder}/{n[0]}") for n in found)

    def contents(self, topic: Topic[Any], after_ms: int = -1) -> Iterator[tuple[File, bytes]]:
        """Every row that was archived after that time, at least once, even if files are merged meanwhile."""
        known: set[File] = set()
        whole_passes = 0
        while whole_passes < 2:  # one listing can miss both a merged file and its parts
            whole_passes += 1
            for file in sorted({file for file in self.files(topic) if file.newest_ms > after_ms} - known):
                known.add(file)
                try:
                    yield file, self.store.read(file.path)
                except FileNotFoundError:
                    whole_passes = 0

    def cutoff(self, topic: Topic[Any]) -> datetime | None:
        """Rows received before this have expired."""
        days = self._keep_days if topic in INPUTS else min(self._keep_days or ANSWER_DAYS, ANSWER_DAYS)
        is_directory = topic.compacted and topic in INPUTS
        return None if days is None or is_directory else datetime.now(UTC) - timedelta(days=days)

    def write(self, topic: Topic[Any], rows: pl.DataFrame) -> None:
        forgotten = Erasures.read(self.store, topic)
        if ARCHIVED_AT not in rows.columns:
            rows = rows.with_columns(pl.lit(datetime.now(UTC)).alias(ARCHIVED_AT))
        if (rows := kept(topic, rows, forgotten, self.cutoff(topic))).is_empty():
            return
        newest, oldest = rows.select(
            pl.col(ARCHIVED_AT).max().dt.epoch("ms"), pl.col(RECEIVED_AT).min().dt.epoch("ms")
        ).row(0)
        rows.write_parquet(content := BytesIO(), metadata={"purveyor_format": str(FORMAT)})
        name = f"{newest}-{oldest}-{len(rows)}-{len(forgotten)}-{token_hex(6)}.parquet"
        self.store.write(f"{self.folder}/{topic.name}/{name}", content.getvalue())

    def replace(self, topic: Topic[Any], files: list[File]) -> None:
        """Put the rows of these files into one, each record once. It is left to whoever else is doing the same."""
        with suppress(FileNotFoundError):
            rows = pl.concat([parse(file, self.store.read(file.path)) for file in files], how="diagonal_relaxed")
            self.write(topic, rows.sort(ARCHIVED_AT, maintain_order=True).filter(FIRST_OF_RECORD))
            for file in files:
                self.store.remove(file.path)


# Offsets start again in a topic that is created anew, so the record's time is part of its name.
FIRST_OF_RECORD = pl.struct("partition", "offset", RECEIVED_AT).is_first_distinct()


def parse(file: File, content: bytes) -> pl.DataFrame:
    try:
        if (version := int(pl.read_parquet_metadata(BytesIO(content))["purveyor_format"])) > FORMAT:
            raise Damaged(f"{file.path} has archive format {version}, and this Purveyor reads {FORMAT}. Upgrade it.")
        return pl.read_parquet(content)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError, KeyError, ValueError) as error:
        raise Damaged(f"{file.path} in the store is damaged ({error}). Restore it, or remove it.") from error


def latest(rows: pl.DataFrame, key: Sequence[str]) -> pl.DataFrame:
    """For each key of a compacted topic, the record that stands, which may be a deletion."""
    rows = rows.sort(ARCHIVED_AT, "offset", maintain_order=True)
    shared = rows.with_row_index("position").filter(pl.struct(key).is_duplicated())
    number = pl.col("position").first().over(key)  # stands for the key
    stamps = shared.select("position", number.alias("key"), "partition", "offset", pl.col(RECEIVED_AT).dt.epoch("ms"))
    best: dict[int, tuple[int, Stamp]] = {}
    for position, own, partition, offset, sent in stamps.iter_rows():
        if own not in best or supersedes((partition, offset, sent), best[own][1]):
            best[own] = position, (partition, offset, sent)
    standing = pl.Series([position for position, _ in best.values()], dtype=pl.UInt32).implode()
    return rows.filter(pl.struct(key).is_unique() | pl.int_range(pl.len(), dtype=pl.UInt32).is_in(standing))


def kept(topic: Topic[Any], rows: pl.DataFrame, forgotten: Erasures, cutoff: datetime | None) -> pl.DataFrame:
    """Without what has expired or been forgotten."""
    return forgotten.scrub(topic, rows.filter(pl.col(RECEIVED_AT) >= cutoff) if cutoff else rows)
