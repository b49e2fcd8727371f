"""Alerts as they are stored: their keys, and the header from which their status is rebuilt."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from time import time
from typing import Any, Self, TypedDict

import msgspec
import numpy as np
from numpy.typing import NDArray

from purveyor.models.backorder.alerts.status import MEDIUM
from purveyor.models.backorder.memory.records import MARK, STAMP
from purveyor.schemas import limits
from purveyor.schemas.outputs import SEVERITIES
from purveyor.schemas.settings import Settings
from purveyor.streams.kafka.consumer import Record
from purveyor.streams.state.redis import redis_key

MARK_HEADER = "purveyor-mark-2"  # 2 is its format
DIGITS = 10  # of a change's number


class _Names(TypedDict):
    id: str
    sku: str
    location: str | None


_NAMES = msgspec.json.Decoder(_Names)


def state_keys(skus: Sequence[str], locations: Sequence[str | None]) -> list[str]:
    return [f"{len(place)}:{place}{sku}" if place else ":" + sku for sku, place in zip(skus, locations, strict=True)]


def item_of(key: str) -> tuple[str, str | None]:
    """The SKU and location of one of `state_keys`."""
    length, _, rest = key.partition(":")
    return (rest[int(length) :], rest[: int(length)]) if length else (rest, None)


def open_alerts_key(settings: Settings) -> str:
    return redis_key(settings, "alerts", "open")


@dataclass(frozen=True)
class StoredAlert:
    """One change, ready for the topic."""

    key: str
    number: int
    mark: bytes
    json: bytes

    @property
    def field(self) -> str:
        """In the outbox."""
        return f"{self.number:0{DIGITS}}{self.key}"

    @property
    def marks(self) -> NDArray[np.void]:
        return np.frombuffer(self.mark, MARK)

    def names(self) -> dict[str, Any]:
        """Its id, SKU and location."""
        return dict(_NAMES.decode(self.json))

    def pack(self) -> bytes:
        return b"%0*d%b%b" % (DIGITS, self.number, self.mark, self.json)

    @classmethod
    def unpack(cls, key: str, packed: bytes) -> Self:
        end = DIGITS + MARK.itemsize
        return cls(key, int(packed[:DIGITS]), packed[DIGITS:end], packed[end:])


def published(records: Sequence[Record]) -> Iterator[StoredAlert]:
    """Our own alerts among records of the topic."""
    for record in records:
        headers = dict(record.headers)
        if record.value and (header := headers.get(MARK_HEADER) or headers.get("purveyor-mark-1")):
            alert, mark = msgspec.json.decode(record.value), bytes.fromhex(header.decode())
            marks = np.frombuffer(mark, MARK) if MARK_HEADER in headers else _from_format_1(mark, alert)
            (key,) = state_keys([alert["sku"]], [alert["location"]])
            yield StoredAlert(key, int(marks["status"]["number"][0]), marks.tobytes(), record.value)


def _from_format_1(mark: bytes, alert: dict[str, Any]) -> NDArray[np.void]:
    """It began with the stamp. One from the future is dropped, so that it holds the item no longer."""
    marks, stamp = np.zeros(1, MARK), np.frombuffer(mark, STAMP, 1)
    if stamp["as_of"][0] <= time() + limits.AHEAD.total_seconds():
        marks["stamp"] = stamp
    if alert["status"] == "firing":
        marks["status"]["level"] = max(SEVERITIES.index(alert["severity"]), MEDIUM)
    marks["status"]["changed_at"] = stamp["as_of"]
    return marks
