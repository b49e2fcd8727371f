"""Records put into an archive through the archiver's own decoding, with no broker."""

import json
from collections import Counter
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import polars as pl

from purveyor.schemas.settings import Settings
from purveyor.schemas.topics import HISTORY_HEADER
from purveyor.streams.archive import read_archive
from purveyor.streams.archive.archiver import decoded
from purveyor.streams.archive.files import Archive
from purveyor.streams.kafka.batch import Batch

START = datetime.now(UTC).replace(microsecond=0) - timedelta(days=30)


class Log:
    def __init__(self, folder, **settings):
        self.settings = Settings(data=str(folder), **settings)
        self.archive, self.ends = Archive(self.settings), Counter()

    def add(self, topic, messages, *, hours=0, at=None, partition=0, history=False):
        """A string is the key of a tombstone. Gives the rows, for a replay."""
        records, time = [], at or START + timedelta(hours=hours)
        for message in messages:
            key, value = (
                (message.encode(), None)
                if isinstance(message, str)
                else (None, json.dumps(message, default=str).encode())
            )
            headers = [(HISTORY_HEADER, b"1")] if history else []
            offset = self.ends[topic.name, partition]
            self.ends[topic.name, partition] += 1
            stamp = int(time.timestamp() * 1000)
            records.append(SimpleNamespace(offset=offset, timestamp=stamp, key=key, value=value, headers=headers))
        rows = pl.concat(decoded(Batch(topic, records, [partition] * len(records))))
        self.archive.write(topic, rows)
        return rows

    def read(self, topic, column=None):
        table = read_archive(self.settings, [topic]).get(topic.name)
        if table is None:
            return []
        return table[column].to_list() if column else table.to_dicts()
