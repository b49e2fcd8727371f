"""What the stream keeps of each item: its newest snapshot, its daily readings and the status of its alert.

Taking in snapshots gives the same records whatever their order, and however often each comes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from purveyor.models.backorder.alerts.status import Status
from purveyor.models.backorder.memory.batch import StockRows, Texts
from purveyor.models.backorder.memory.series import Series
from purveyor.models.backorder.snapshots import STATED, free_stock

# It orders an item's snapshots: of two with one `as_of`, the later publishing wins. `sent` is in milliseconds.
STAMP = np.dtype([("as_of", "<f8"), ("sent", "<f8"), ("offset", "<f8")])
_TYPES = {int: "<u4", bool: "?", float: "<f8"}
MARK = np.dtype(
    [
        ("stamp", STAMP),
        ("status", [(field.name, _TYPES[field.type]) for field in fields(Status)]),  # type: ignore[index]
        ("retired", STAMP),  # snapshots up to this one are of an earlier life
        ("removed", STAMP),  # and so are those that were published up to this undated retirement
        ("clock", "<f8"),  # how far its location's snapshots have come without it
    ]
)
"""What each alert carries in a header, so that the status can be rebuilt from the topic. It is a stored format."""
HEAD = np.dtype(
    [
        ("mark", MARK),
        ("known", "?"),  # whether `stated` is that of the stamp
        ("repeated", "?"),  # the same `as_of` has come again, so it does not tell when the item reports
        ("balance", "<f4"),
        ("supplier_bytes", "<u2"),
        ("stated", "<f4", len(STATED)),
    ]
)
_NEW = bytes(HEAD.itemsize)  # a record is its head, its supplier's id and its readings

Stamps = NDArray[np.void]


@dataclass(frozen=True)
class Incoming:
    """A batch of snapshots as they were published, with an entry in each array for each."""

    rows: StockRows
    stamps: Stamps
    dated: NDArray[np.bool_]
    history: NDArray[np.bool_]
    items: NDArray[np.intp]  # the place of its item among those of the batch


def later(one: Stamps, other: Stamps) -> NDArray[np.bool_]:
    return np.where(one["as_of"] == other["as_of"], _sent_later(one, other), one["as_of"] > other["as_of"])


def _sent_later(one: Stamps, other: Stamps) -> NDArray[np.bool_]:
    return np.where(one["sent"] == other["sent"], one["offset"] > other["offset"], one["sent"] > other["sent"])


def heads_of(packed: Sequence[bytes | None]) -> NDArray[np.void]:
    size = HEAD.itemsize
    return np.frombuffer(bytearray().join([record[:size] if record else _NEW for record in packed]), HEAD)


class ItemRecords:
    def __init__(self, skus: Texts, locations: Texts, packed: Sequence[bytes | None]) -> None:
        self.skus, self.locations, self.heads = skus, locations, heads_of(packed)
        self.marks = self.heads["mark"]
        ends = (self.heads["supplier_bytes"].astype(np.intp) + HEAD.itemsize).tolist()
        self._suppliers = np.full(len(packed), b"", object)
        for item in np.flatnonzero(self.heads["supplier_bytes"]).tolist():
            self._suppliers[item] = (packed[item] or b"")[HEAD.itemsize : ends[item]]
        self._readings = Series.unpack([(record or b"")[end:] for record, end in zip(packed, ends, strict=True)])
        self._forgotten: NDArray[np.bool_] | None = None

    def __len__(self) -> int:
        return len(self.heads)

    def pack(self) -> list[bytes]:
        heads = self.heads.view((np.void, HEAD.itemsize)).tolist()
        return list(map(b"".join, zip(heads, self._suppliers.tolist(), self.readings.pack(len(self)), strict=True)))

    def newest(self, items: NDArray[np.intp]) -> StockRows:
        """The snapshots of these items, which are `known`."""
        suppliers = np.array([name.decode() or None for name in self._suppliers[items]], object)
        at, stated = self.marks["stamp"]["as_of"][items], self.heads["stated"][items]
        return StockRows(self.skus[items], self.locations[items], suppliers, at, stated, np.zeros(len(items), bool))

    def take(self, new: Incoming) -> tuple[NDArray[np.intp], dict[int, int]]:
        """Returns the rows that were their item's newest when they came, and those that retired one, by item."""
        retirements = {}
        for row in np.flatnonzero(new.rows.retired & ~new.history).tolist():
            if self.retire(int(new.items[row]), "retired" if new.dated[row] else "removed", new.stamps[row : row + 1]):
                retirements[int(new.items[row])] = row
        for row in np.flatnonzero(new.rows.retired & new.history).tolist():
            self._forget(int(new.items[row]), "at", new.rows.at[row])
        alive = np.flatnonzero(~new.rows.retired & self._is_alive(new.items, new.stamps))
        stock, sent = free_stock(new.rows.x)[alive], new.stamps["sent"][alive] // 1000
        self._readings = self.readings.merged(Series.of(new.items[alive], new.rows.at[alive], stock, sent))

        live = alive[~new.history[alive]]
        items, stamps = new.items[live], new.stamps[live]
        held = self.marks["stamp"][items]
        fresh = later(stamps, held)
        wanted = fresh | ~(self.heads["known"][items] | later(held, stamps))
        last = wanted
        if len(new.rows) > len(self):  # some item has several rows
            ranks, order = np.empty(len(live), np.intp), np.argsort(items, kind="stable")
            ranks[np.lexsort((stamps["offset"], stamps["sent"], stamps["as_of"], items))] = np.arange(len(live))
            wanted[order] &= np.maximum.accumulate(ranks[order]) == ranks[order]
            last = wanted & (ranks == items[order].searchsorted(items, "right") - 1)
        self._set_newest(new, live[last])
        return live[fresh & wanted], retirements

    def take_lost(self, new: Incoming) -> None:
        """Take in snapshots that were judged before. An open alert's wait begins at the newest of them."""
        self.take(new)
        status = self.marks["status"]
        status["risky_at"] = np.where(status["level"] > 0, self.marks["stamp"]["as_of"], status["risky_at"])

    def retire(self, item: int, how: str, stamp: Stamps) -> bool:
        """End the item's life up to the stamp. Says whether its newest snapshot was of that life."""
        own = self.marks[item : item + 1]
        if not (later if how == "retired" else _sent_later)(stamp, own[how])[0]:
            return False
        own[how] = stamp
        self._forget(item, *(("at", stamp["as_of"][0]) if how == "retired" else ("sent", stamp["sent"][0] / 1000)))
        if self._is_alive(np.array([item]), own["stamp"])[0]:
            return False
        own["stamp"], own["clock"], self.heads["known"][item], self.heads["balance"][item] = 0, 0, False, 0
        return True

    def restore(self, item: int, mark: NDArray[np.void]) -> bool:
        """Take the status from an alert that was published, and say so, unless a later one is known."""
        own = self.marks[item : item + 1]
        if own["status"]["number"][0] >= max(mark["status"]["number"][0], 1):
            return False
        for how in "retired", "removed":
            self.retire(item, how, mark[how])
        own["status"] = mark["status"]
        if later(mark["stamp"], own["stamp"])[0]:
            own["stamp"], self.heads["known"][item] = mark["stamp"], False
        if own["stamp"]["as_of"][0] == mark["stamp"]["as_of"][0]:
            own["clock"] = mark["clock"]
        return True

    @property
    def readings(self) -> Series:
        if self._forgotten is not None:
            self._readings, self._forgotten = self._readings.where(~self._forgotten), None
        return self._readings

    def _forget(self, item: int, time: str, until: float) -> None:
        """The readings are copied once, when they are next needed, however many items forget some."""
        own = slice(*self._readings.items.searchsorted([item, item + 1]))
        if self._forgotten is None:
            self._forgotten = np.zeros(len(self._readings.items), bool)
        self._forgotten[own] |= self._readings.points[time][own] <= until

    def _is_alive(self, items: NDArray[Any], stamps: Stamps) -> NDArray[np.bool_]:
        retired, removed = self.marks["retired"], self.marks["removed"]
        if not (retired["as_of"].any() or removed["as_of"].any()):
            return np.ones(len(items), bool)
        return later(stamps, retired[items]) & _sent_later(stamps, removed[items])

    def _set_newest(self, new: Incoming, rows: NDArray[np.intp]) -> None:
        items, heads = new.items[rows], self.heads
        again = self.marks["stamp"]["as_of"][items] == new.rows.at[rows]
        self.marks["clock"][items] *= again
        heads["repeated"][items] = again & heads["known"][items]
        self.marks["stamp"][items], heads["stated"][items], heads["known"][items] = (
            new.stamps[rows],
            new.rows.x[rows],
            True,
        )
        names = [name.encode() if name else b"" for name in new.rows.suppliers[rows].tolist()]
        self._suppliers[items], heads["supplier_bytes"][items] = np.array(names, object), list(map(len, names))
