"""When open and quiet items are judged again, since a model, a supplier, an order or time itself has moved on."""

from collections.abc import Awaitable, Callable
from time import monotonic

import numpy as np

from purveyor.models.backorder.memory.records import ItemRecords
from purveyor.streams.state.stock import Stock

IDLE = 0.5  # seconds between looks for a reason to sweep

_AT_LEAST_EVERY = 600  # seconds
_QUIET = 5  # seconds without a write, after which no item can be waiting its turn in a file that is being published
_STEP, _BUSY_STEP = 2000, 200  # items
_BUSY_PAUSE, _URGENT_PAUSE = 100, 10  # times as long as a step took, while snapshots keep coming


class Sweep:
    """Goes through all items a step at a time."""

    def __init__(self, stock: Stock, caught_up: Callable[[], Awaitable[bool]]) -> None:
        self._stock, self._caught_up = stock, caught_up
        self._cursor: int | None = None
        self._inputs: object = None
        self._written: object = None
        self._changed_at = self._swept_at = self._began = self.busy_at = float("-inf")
        self._urgent = self._settled = False
        self._newest: dict[str | None, float] = {}
        self.clocks: dict[str | None, float] = {}  # each location's newest `as_of`, while nothing is being published

    async def step(self, inputs: object) -> list[str]:
        """The keys to judge now. `inputs` differs from the last whenever the model or a directory does."""
        now = self._began = monotonic()
        written = await self._stock.version()
        if self._cursor is None:
            if (inputs, written) != (self._inputs, self._written):
                self._urgent = self._inputs not in (None, inputs)  # after a start, the backlog comes first
                self._settled, self._changed_at, self.clocks = False, now, {}
            elif now > (self._swept_at + _AT_LEAST_EVERY if self._settled else self._changed_at + _QUIET):
                # An item whose partition is behind would look silent.
                self._urgent, self._settled, self._changed_at = False, await self._caught_up(), now
                self.clocks = self._newest if self._settled else {}
            else:
                return []
            self._inputs, self._written, self._newest, self._cursor = inputs, written, {}, 0
        self._urgent |= inputs != self._inputs
        if self._is_busy():
            self.clocks = {}
        cursor, keys = await self._stock.scan(self._cursor, _BUSY_STEP if self._is_busy() else _STEP)
        self._cursor, self._swept_at = cursor or None, now
        return keys

    def saw(self, records: ItemRecords) -> None:
        times = np.where(records.heads["known"], records.marks["stamp"]["as_of"], 0).tolist()
        for location, at in zip(records.locations.tolist(), times, strict=True):
            self._newest[location] = max(at, self._newest.get(location, 0))

    def pause(self) -> float:
        """Until the next step."""
        factor = (_URGENT_PAUSE if self._urgent else _BUSY_PAUSE) if self._is_busy() else 1
        return max(min(factor * (monotonic() - self._began), 5), IDLE if self._cursor is None else 0)

    def _is_busy(self) -> bool:
        return monotonic() < self.busy_at + 1
