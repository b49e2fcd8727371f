"""Kafka records of inventory snapshots, as arrays."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from time import time

import numpy as np
import polars as pl
from pydantic import ValidationError

from purveyor.schemas import limits
from purveyor.schemas.columns import ColumnDecoder
from purveyor.schemas.decoding import Mappings, Rejected
from purveyor.schemas.inputs import InventorySnapshot
from purveyor.schemas.topics import HISTORY_HEADER, SNAPSHOTS
from purveyor.streams.kafka.consumer import Headers

# A producer can write any number as a record's time, so it is held to the years that messages allow.
EARLIEST_MS = int(datetime(limits.YEARS[0], 1, 1, tzinfo=UTC).timestamp() * 1000)
LATEST_MS = int(datetime(limits.YEARS[1], 1, 1, tzinfo=UTC).timestamp() * 1000) - 1

_DECODER = ColumnDecoder(SNAPSHOTS)
NUMBERS = _DECODER.numbers
_OUTCOME = NUMBERS.index(SNAPSHOTS.outcomes[0])
_RETIRED = {"national_inv": 0, "discontinued": True}


class Snapshots:
    """Each array has an entry for each valid record."""

    def __init__(
        self,
        values: Sequence[bytes | None],
        timestamps: Sequence[int],
        offsets: Sequence[int],
        headers: Sequence[Headers | None],
        mappings: Mappings | None = None,
        key_of: Callable[[int], dict[str, str] | Rejected] = lambda position: Rejected("a deletion needs a key"),
    ) -> None:
        self.columns = columns = _DECODER(values, mappings, lambda position: _retirement(key_of(position)))
        sent, now = np.fmax(np.array(timestamps, np.float64), EARLIEST_MS)[columns.positions], time() // 0.001
        # From a producer whose clock is far ahead, an undated snapshot would outrank all later ones.
        self.sent = np.where(sent > now + limits.AHEAD.total_seconds() * 1000, now, sent)
        self.offsets = np.array(offsets, np.int64)[columns.positions]
        self.as_of = np.where(np.isnan(columns.seconds), self.sent / 1000, columns.seconds)  # seconds
        self.history = ~np.isnan(columns.numbers[:, _OUTCOME])
        if any(headers):
            self.history |= np.array([HISTORY_HEADER in dict(own or ()) for own in headers])[columns.positions]

    def table(self) -> pl.DataFrame:
        return _DECODER.table(replace(self.columns, seconds=self.as_of))


def _retirement(key: dict[str, str] | Rejected) -> InventorySnapshot | Rejected:
    """A tombstone is a discontinued snapshot with no time of its own."""
    try:
        return key if isinstance(key, Rejected) else InventorySnapshot.model_validate(key | _RETIRED)
    except ValidationError:
        return Rejected("a deletion's key is longer than any item's")
