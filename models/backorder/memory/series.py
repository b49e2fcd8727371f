"""Daily series of many items at once. An item's memory is the end of its series, whatever order it came in."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

DAY = 86_400  # seconds
LENGTH = 64  # the earlier days that a snapshot is judged with

POINT = np.dtype([("at", "<u4"), ("value", "<f4"), ("sent", "<u4")])
"""A day's entry as it is stored. Times are seconds since 1970, and `sent` is when it was published."""


def _keys(items: NDArray[Any], at: NDArray[Any]) -> NDArray[np.int64]:
    """One number that sorts by item and then by time, so that numpy can search for both at once."""
    return np.asarray((items.astype(np.int64) << 32) + at.astype(np.int64))


def seconds(at: NDArray[Any]) -> NDArray[np.uint32]:
    return np.asarray(np.minimum(np.maximum(at, 1), 2**32 - 1), np.uint32)


@dataclass(frozen=True)
class Window:
    """For each of some moments, an item's entries of earlier days: [moments, up to LENGTH], the newest first."""

    age: NDArray[np.float32]  # in days
    value: NDArray[np.float32]
    count: NDArray[np.intp]  # [moments]; entries past it are padding, with any age and value

    @property
    def valid(self) -> NDArray[np.bool_]:
        return np.arange(self.age.shape[1]) < self.count[:, None]

    def __getitem__(self, rows: NDArray[Any]) -> Self:
        return type(self)(self.age[rows], self.value[rows], self.count[rows])


class Series:
    """At most one point for each item and day, in order of item and time. Items are numbered from 0."""

    def __init__(self, items: NDArray[np.intp], points: NDArray[np.void]) -> None:
        self.items, self.points = items, points
        self._keys = _keys(items, points["at"])

    @classmethod
    def of(cls, items: NDArray[Any], at: NDArray[Any], values: NDArray[Any], sent: NDArray[Any] | int = 0) -> Self:
        """A day keeps its latest point. Of two with one time it keeps the one sent later, or else given later."""
        points = np.empty(len(items), POINT)
        points["at"], points["value"], points["sent"] = seconds(at), values, sent
        order = np.lexsort((points["sent"], _keys(items, points["at"])))
        return cls._last_of_each_day(items[order].astype(np.intp), points.take(order))

    @classmethod
    def unpack(cls, packed: Sequence[bytes]) -> Self:
        """From each item's stored points."""
        counts = np.fromiter(map(len, packed), np.intp, len(packed)) // POINT.itemsize
        return cls(np.repeat(np.arange(len(packed)), counts), np.frombuffer(b"".join(packed), POINT))

    def pack(self, items: int) -> list[bytes]:
        """Each item's latest day and the LENGTH before it."""
        edges = self.items.searchsorted(np.arange(items + 1)) * POINT.itemsize
        starts, content = np.maximum(edges[:-1], edges[1:] - (LENGTH + 1) * POINT.itemsize), self.points.tobytes()
        return [content[start:end] for start, end in zip(starts.tolist(), edges[1:].tolist(), strict=True)]

    def merged(self, newer: "Series") -> Self:
        """The same rule as in `of`, without sorting again."""
        places = self._keys.searchsorted(newer._keys)
        if len(self._keys):
            rival = np.minimum(places, len(self._keys) - 1)
            places += (self._keys[rival] == newer._keys) & (self.points["sent"][rival] <= newer.points["sent"])
        whole = np.dtype((np.void, POINT.itemsize))  # numpy copies plain bytes much faster than fields
        points = np.insert(self.points.view(whole), places, newer.points.view(whole)).view(POINT)
        return self._last_of_each_day(np.insert(self.items, places, newer.items), points)

    def where(self, kept: NDArray[np.bool_]) -> Self:
        return type(self)(self.items[kept], self.points.compress(kept))

    def before(self, items: NDArray[Any], at: NDArray[Any]) -> Window:
        """What each of these items had on the days before that of its `at`."""
        now = seconds(at).astype(np.int64)
        ends = self._keys.searchsorted(_keys(items, now - now % DAY))
        starts = self._keys.searchsorted(_keys(items, np.zeros_like(now)))
        count = np.minimum(ends - starts, LENGTH)
        width = int(count.max(initial=0))
        if not width:
            nothing = np.zeros((len(now), 0), np.float32)
            return Window(nothing, nothing, count)
        first = max(0, int(ends.min()) - width)
        points, ends = self.points[first : ends.max()], ends - first

        def gathered(name: str) -> NDArray[Any]:
            newest_first = np.concatenate([points[name][::-1], np.zeros(width, points[name].dtype)])
            windows = np.ndarray(
                (len(points) + 1, width), newest_first.dtype, newest_first, 0, newest_first.strides * 2
            )
            return np.asarray(windows[len(points) - ends])

        age = (now.astype(np.uint32)[:, None] - gathered("at")).astype(np.float32)
        return Window(age / np.float32(DAY), gathered("value"), count)

    @classmethod
    def _last_of_each_day(cls, items: NDArray[np.intp], points: NDArray[np.void]) -> Self:
        days, last = points["at"] // DAY, np.ones(len(items), bool)
        last[:-1] = (items[1:] != items[:-1]) | (days[1:] != days[:-1])
        return cls(items, points) if last.all() else cls(items[last], points.compress(last))
