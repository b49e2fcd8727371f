"""Kafka records of inventory snapshots, as arrays."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import polars as pl

from purveyor.schemas import limits
from purveyor.schemas.columns import ColumnDecoder
from purveyor.schemas.decoding import Mappings
from purveyor.schemas.topics import HISTORY_HEADER, SNAPSHOTS
from purveyor.streams.kafka.consumer import Headers

# A producer can write any number as a record's time, so it is held to the years that messages allow.
EARLIEST_MS = int(datetime(limits.YEARS[0], 1, 1, tzinfo=UTC).timestamp() * 1000)
LATEST_MS = int(datetime(limits.YEARS[1], 1, 1, tzinfo=UTC).timestamp() * 1000) - 1

_DECODER = ColumnDecoder(SNAPSHOTS)
_OUTCOME = _DECODER.numbers.index(SNAPSHOTS.outcomes[0])


class Snapshots:
    """Each array has an entry for each valid record."""

    def __init__(
        self,
        values: Sequence[bytes | None],
        timestamps: Sequence[int],
        offsets: Sequence[int],
        headers: Sequence[Headers | None],
        mappings: Mappings | None = None,
    ) -> None:
        self.columns = columns = _DECODER(values, mappings)
        self.sent = np.fmin(np.fmax(np.array(timestamps, np.float64), EARLIEST_MS), LATEST_MS)[columns.positions]
        self.offsets = np.array(offsets, np.int64)[columns.positions]
        self.as_of = np.where(np.isnan(columns.seconds), self.sent / 1000, columns.seconds)  # seconds
        self.history = ~np.isnan(columns.numbers[:, _OUTCOME].astype(np.float32))
        if any(headers):
            self.history |= np.array([HISTORY_HEADER in dict(own or ()) for own in headers])[columns.positions]

    def table(self) -> pl.DataFrame:
        return _DECODER.table(replace(self.columns, seconds=self.as_of))
