"""The current entries of the compacted topics, so that they outlive Kafka's copy: `current/TOPIC/*.parquet`.

For an input, the files there are a checkpoint of the archive, which spares a reader the entries' whole history. For
`backorder-alerts` they are the records themselves, since the archive keeps only a summary of each answer.
"""

from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec
import polars as pl
import structlog

from purveyor.schemas.settings import Settings
from purveyor.schemas.tables import RECEIVED_AT, TIME
from purveyor.schemas.topics import ALERTS, INPUTS, Topic
from purveyor.streams.archive.erasures import Erasures
from purveyor.streams.archive.files import ARCHIVED_AT, Archive, Damaged, File, latest, parse
from purveyor.streams.kafka.batch import Batch, time_of
from purveyor.streams.kafka.compacted_table import CompactedTable, M

_SETTLED = timedelta(hours=1)  # no file that is stamped so long ago is still on its way into the store
_WORTH_A_CHECKPOINT = 50_000  # rows
_MOST_FILES = 8
_RECORD = {"key": pl.Binary(), "value": pl.Binary(), "headers": pl.Binary()}

log = structlog.get_logger()


class Current(Archive):
    """Calls block, and raise OSError."""

    folder = "current"

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._archive = Archive(settings)

    def cutoff(self, topic: Topic[Any]) -> None:
        """Nothing here expires."""

    def entries(self, topic: Topic[Any]) -> pl.DataFrame:
        """For each key, the row that stands. A damaged file is left out, since Kafka may have all that it held."""
        own = list(self.contents(topic))
        rows = self._folded(topic, own, strict=False)
        if topic in INPUTS:
            after = max((file.newest_ms for file, _ in own), default=-1) if len(rows) else -1
            rows = self._folded(topic, self._archive.contents(topic, after), rows, strict=False)
        return Erasures.read(self.store, topic).scrub(topic, rows) if len(rows) else rows

    def checkpoint(self, topic: Topic[Any]) -> None:
        """Fold what has gathered into one file, if there is enough to be worth it. Raises Damaged."""
        own, added = self.files(topic), []
        if topic in INPUTS:
            after, until = own[-1].newest_ms if own else -1, (datetime.now(UTC) - _SETTLED).timestamp() * 1000
            added = [file for file in self._archive.files(topic) if after < file.newest_ms]
            if sum(file.rows for file in added if file.newest_ms < until) < max(
                _WORTH_A_CHECKPOINT, sum(file.rows for file in own)
            ):
                return
        elif len(own) < _MOST_FILES:
            return
        with suppress(FileNotFoundError):  # another process is merging them
            # Rows that are not yet settled are left out, and not their files, which may hold older rows too.
            files = ((file, self.store.read(file.path)) for file in (*own, *added))
            self.write(topic, self._folded(topic, files, before=datetime.now(UTC) - _SETTLED if added else None))
            for file in own:
                self.store.remove(file.path)

    @staticmethod
    def _folded(
        topic: Topic[Any],
        files: Iterable[tuple[File, bytes]],
        rows: pl.DataFrame | None = None,
        *,
        before: datetime | None = None,
        strict: bool = True,
    ) -> pl.DataFrame:
        """It holds little more than twice the result at a time."""
        key, parts = topic.key if topic in INPUTS else ("key",), [] if rows is None or rows.is_empty() else [rows]
        for file in files:
            try:
                part = parse(*file)
            except Damaged as error:
                if strict:
                    raise
                log.error("leaving out a file", reason=str(error))
                continue
            parts.append(part.filter(pl.col(ARCHIVED_AT) < before) if before else part)
            if sum(map(len, parts[1:])) > max(_WORTH_A_CHECKPOINT, len(parts[0])):
                parts = [latest(pl.concat(parts, how="diagonal_relaxed"), key)]
        return latest(pl.concat(parts, how="diagonal_relaxed"), key) if parts else pl.DataFrame()


def durable_table(settings: Settings, topic: Topic[M]) -> CompactedTable[M]:
    """A table of the topic's entries, including those that only the store still has."""
    return CompactedTable(settings, topic, lambda: Current(settings).entries(topic))


def alert_records(batch: Batch) -> pl.DataFrame:
    """Each record whole, but for the suppliers that it suggests, whom a `forget` would have to remove."""
    assert batch.topic.name == ALERTS.name
    decode, rows = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode, []
    for partition, record in zip(batch.partitions, batch.records, strict=True):
        with suppress(msgspec.DecodeError, ValueError, RecursionError):
            value = record.value
            if value and b'"suppliers"' in value:
                value = msgspec.json.encode({name: raw for name, raw in decode(value).items() if name != "suppliers"})
            headers = msgspec.msgpack.encode(record.headers)
            rows.append((record.key, value, headers, partition, record.offset, time_of(record)))
    origin = {"partition": pl.Int32(), "offset": pl.Int64(), RECEIVED_AT: TIME}
    return pl.DataFrame(rows, _RECORD | origin, orient="row").drop_nulls("key")
