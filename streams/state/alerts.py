"""Which alerts are open, in Redis, with an entry for each item and location.

seen      the stamp of the newest snapshot, so that an older one is ignored, and the level HIGH if it is firing
turned    the mark of the last change of status
pending   the rows of changes that are claimed and not yet known to be published
closed    the JSON of each resolved alert
overtaken the items whose last alert on the topic may be a slow worker's repeat of an older one
open      the JSON of each firing alert

A change is claimed atomically before it is published and recorded after. So two workers that hold snapshots of one
item cannot both fire, and a claim whose worker died is published by whoever sees that item next.
"""

from collections.abc import Sequence

import msgspec
import numpy as np
from numpy.typing import NDArray

from purveyor.models.backorder.scoring import COLUMNS
from purveyor.schemas.settings import Settings
from purveyor.streams.kafka.batch import Batch
from purveyor.streams.state.offsets import StateOffsets, lua
from purveyor.streams.state.redis import redis_key

LOW, BETWEEN, HIGH = range(3)  # a probability under the clearing level, between the two, or over the threshold

ROW = np.dtype(
    [
        # The stamp, which orders an item's snapshots: the later publishing wins a tie.
        ("as_of", "<f8"),
        ("sent", "<f8"),
        ("offset", "<f8"),
        # With these, the mark. `turn` counts earlier changes with the same as_of, to keep their ids apart.
        ("level", "u1"),
        ("turn", "<u4"),
        # With these, the row: all that is needed to write the alert.
        ("probability", "<f8"),
        ("inputs", "<f4", len(COLUMNS)),
    ]
)
MARK_BYTES = 29
MARK_HEADER = "purveyor-mark-1"  # on each alert, so that the state can be rebuilt from the topic; 1 is its format

AlertRows = NDArray[np.void]


def state_keys(skus: Sequence[str], locations: Sequence[str | None]) -> list[str]:
    return [f"{len(place)}:{place}{sku}" if place else ":" + sku for sku, place in zip(skus, locations, strict=True)]


def open_alerts_key(settings: Settings) -> str:
    return redis_key(settings, "alerts", "open")


class AlertState:
    def __init__(self, settings: Settings, ledger: StateOffsets) -> None:
        names = "seen", "turned", "pending", "closed", "overtaken"
        self._keys = [*(redis_key(settings, "alerts", name) for name in names), open_alerts_key(settings)]
        self._claim = ledger.script(lua("alert_marks") + lua("alert_claim"))
        self._record = ledger.script(lua("alert_marks") + lua("alert_record"))

    async def claim(self, batch: Batch | None, keys: Sequence[str], rows: AlertRows) -> tuple[list[int], AlertRows]:
        """The changes that are due, in order, each with the position of a row of its item."""
        due = await self._claim(batch, self._keys, [ROW.itemsize, msgspec.msgpack.encode(keys), rows.tobytes()])
        return due[::2], np.frombuffer(b"".join(due[1::2]), ROW)

    async def record(
        self, batch: Batch | None, alerts: Sequence[tuple[str, bytes, bytes]]
    ) -> list[tuple[str, bytes, bytes]]:
        """Note alerts, as (key, mark, JSON), that the broker has. Without a batch, they are being restored.

        Compaction keeps an item's last alert. So where a newer one went out first, the reply is to send that again.
        """
        packed = msgspec.msgpack.encode([(key, _raw(mark), _raw(json)) for key, mark, json in alerts])
        found = await self._record(batch, self._keys, [ROW.itemsize, packed, int(batch is None)])
        return [(key.decode(), mark, json) for key, mark, json in found]


def _raw(content: bytes) -> msgspec.Raw:
    """As a msgpack string, since Redis does not know the binary type."""
    return msgspec.Raw(b"\xdb" + len(content).to_bytes(4) + content)
