"""When an item's alert opens, worsens, eases and closes. Bad news counts at once, and doubtful good news waits."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from purveyor.models.backorder.memory.series import DAY
from purveyor.schemas.outputs import Change

CLOSED, MEDIUM, HIGH, CRITICAL = range(4)  # an alert's level, which is its place in SEVERITIES

# How a snapshot that calls for no alert stands to the threshold.
NEAR = -1  # so close that an open alert stays for a long time
DOUBTFUL = -2  # it closes after a short wait
SAFE = -3

_WAITS = {NEAR: 15 * DAY, DOUBTFUL: DAY / 2}  # from the last risky snapshot
_SWING = 4, 15  # days, at least and at most; a risk that is back after one snapshot within so long is a swing
_HELD = 1.5  # swings; a long one is held for half of its time and two days

RHYTHMIC = 3  # readings, from which an item's silence may be measured against its location's snapshots
_UNKNOWN_RHYTHM = 12  # days
_LEAST_SILENCE = 21  # days, before an alert is closed


@dataclass(slots=True)
class Status:
    """Times are in seconds, on the clock of the item's `as_of`."""

    level: int = CLOSED
    previous: int = CLOSED  # the level before the last change
    number: int = 0  # of changes so far
    notice: int = 0  # the number of the last one that was for the worse
    changed_at: float = 0
    peak: int = CLOSED  # the highest level that was called for lately
    dipped: bool = False  # whether a lower one was called for since
    peak_at: float = 0
    risky_at: float = 0
    held_until: float = 0

    @property
    def change(self) -> Change:
        if not self.level:
            return "closed"
        return "opened" if not self.previous else "worsened" if self.level > self.previous else "eased"

    def observe(self, call: int, at: float, days_between: float) -> bool:
        """Take in a new snapshot, and say whether the level changed. `call` is a level, or NEAR, DOUBTFUL or SAFE."""
        since_peak = at - self.peak_at
        lately = since_peak <= DAY * (
            min(2.2 * days_between, _SWING[1]) if 2.2 * days_between > _SWING[0] else _SWING[0]
        )
        corrected = at == self.risky_at and call < self.peak and not self.dipped  # the same count, with other figures
        if call >= self.peak or corrected or not lately:
            if call > CLOSED and self.dipped and lately and since_peak > 0:
                self.held_until = at + min(_HELD * since_peak, since_peak / 2 + 2 * DAY)
            self.peak, self.peak_at, self.dipped = max(call, CLOSED), at, False
        else:
            self.dipped = True
        if corrected:
            self.held_until, self.risky_at = 0, 0
        return self.settle(call, at)

    def settle(self, call: int, at: float, since: float = 0) -> bool:
        """Move towards what the newest snapshot calls for, as far as its time and the seconds `since` allow."""
        if call > CLOSED:
            self.risky_at = at
        if call >= self.level:
            return self._move(call, at)
        if not self.level or at + since < self.held_until:
            return False
        waiting = call in _WAITS and at + since < self.risky_at + _WAITS[call]
        return self._move(max(call, MEDIUM if waiting else CLOSED), at)

    def close(self, at: float) -> bool:
        self.peak, self.dipped, self.held_until = CLOSED, False, 0
        return self._move(CLOSED, at)

    def _move(self, level: int, at: float) -> bool:
        if level == self.level:
            return False
        self.previous, self.level, self.number, self.changed_at = self.level, level, self.number + 1, at
        self.notice = self.number if level > self.previous else self.notice
        return True


def patience(days_between: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """The seconds of silence after which an item is stale, and after which its alert closes. NaN is no known rhythm."""
    rhythm = np.maximum(np.nan_to_num(days_between.astype(np.float64), nan=_UNKNOWN_RHYTHM), 1)
    return (3 * rhythm + 1) * DAY, np.maximum(7 * rhythm, _LEAST_SILENCE) * DAY
