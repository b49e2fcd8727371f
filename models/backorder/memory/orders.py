"""Demand as the order log shows it: each item's rate, and a season that is pooled over all items."""

from collections.abc import Mapping
from itertools import accumulate
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from purveyor.models.backorder.memory.readings import ratio
from purveyor.models.backorder.memory.series import DAY, LENGTH, Window
from purveyor.models.backorder.snapshots import Floats

YEAR = 364  # days, so that weekdays match
YEARS = 3  # that the season is taken from
FORESIGHT = YEAR // 2  # days; the season further ahead would rest on days that are still to come

# A day's weight is the sum of two decays: a slow one for a steady rate, and a quick one that notices a change.
_KEPT, _SHARES = 0.5 ** (1 / np.array([180, 25])), np.array([1, 4])
_DOUBT = 30  # a week whose volume is usually this much is trusted by half
_ONE_YEAR = 0.7  # the trust in a season that has been seen once
_LONGEST_GAP = 62  # days, between the days that a log usually has orders on
_WEEKEND = 3  # days
_LEAD_IN = 28  # days, at most, before an item's first order that count as days without one


def volume(quantity: Any) -> Any:
    """What an order line adds to its day in the Calendar. It is damped, so that bulk lines decide less."""
    return quantity**0.9


class Calendar:
    """The whole log's volume by day since 1970, and the season that follows from it. A usual day's season is 1."""

    def __init__(self, volumes: Mapping[int, float]) -> None:
        self.days = np.array(sorted(volumes), np.int64)
        self._first = int(self.days[0]) - _LONGEST_GAP if volumes else 0
        # For each of those days, the log's usual gap until then. A log may be summed up by the week or the month.
        gaps = pl.Series(self.days).diff().rolling_median(9, min_samples=1).fill_null(7)
        self.gaps: NDArray[np.int64] = gaps.clip(1, _LONGEST_GAP).cast(pl.Int64).to_numpy()
        daily = np.zeros(int(self.days[-1]) - self._first + 1 if volumes else 1)
        daily[self.days - self._first] = [volumes[day] for day in self.days.tolist()]
        self._season = _season(daily) if volumes and np.median(self.gaps) <= 7 else np.ones(len(daily) + YEAR)
        self._total = np.r_[0, self._season.cumsum()]
        days = self._season.tolist()
        self._decayed = np.array([_running(days, kept) for kept in _KEPT.tolist()]).T

    def usual_days(self, today: NDArray[Any], days: NDArray[Any] | float) -> NDArray[np.float64]:
        """How many usual days' demand the coming `days` hold."""
        seen, start = np.minimum(days, FORESIGHT), today - self._first
        end, marks = np.clip(start + seen, 0, len(self._season)), np.arange(len(self._total))
        start = np.clip(start, 0, end)
        known = np.interp(end, marks, self._total) - np.interp(start, marks, self._total)
        return np.asarray(known + days - (end - start))

    def season(self, day: NDArray[Any]) -> NDArray[np.float64]:
        return np.asarray(self._season[self._place(day)])

    def exposure(self, start: NDArray[Any], end: NDArray[Any], today: NDArray[Any]) -> NDArray[np.float64]:
        """The usual days from `start` until before `end`, each decayed by its age."""
        since, until = (self._decayed[self._place(day)] * _KEPT ** (today - day)[:, None] for day in (start, end))
        return np.asarray((until - since) @ _SHARES)

    def _place(self, day: NDArray[Any]) -> NDArray[np.intp]:
        return np.asarray(np.clip(day - self._first, 0, len(self._season) - 1), np.intp)


def _running(days: list[float], kept: float) -> list[float]:
    return list(accumulate(days, lambda so_far, day: so_far * kept + day, initial=0.0))


def _season(daily: NDArray[np.float64]) -> NDArray[np.float64]:
    """For these days and a year more: the same week of earlier years, against the year around it."""

    def mean_around(reach: int) -> NDArray[np.float64]:
        total, day = np.r_[0, daily.cumsum()], np.arange(len(daily))
        start, end = np.maximum(day - reach, _LONGEST_GAP - 3), np.minimum(day + reach + 1, len(daily))
        return np.asarray((total[end] - total[start]) / np.maximum(end - start, 1))

    week, year = mean_around(3), mean_around(FORESIGHT - 1)
    trust = 7 * year / (7 * year + _DOUBT)
    excess = np.where(week > 0, trust * (week / np.maximum(year, 1e-9) - 1), np.nan)  # a gap in the log is no season
    earlier = np.full((YEARS, len(daily) + YEAR), np.nan)
    for back, row in enumerate(earlier, 1):
        row[back * YEAR :] = excess[: len(row[back * YEAR :])]
    weights = 0.5 ** np.arange(YEARS)
    mean = weights @ np.nan_to_num(earlier) / np.maximum(weights @ np.isfinite(earlier), 1e-9)
    return np.asarray(1 + mean * np.where(np.isfinite(earlier).sum(axis=0) > 1, 1, _ONE_YEAR))


def summary(at: NDArray[Any], stock: Floats, orders: Window, readings: Window, calendar: Calendar) -> dict[str, Floats]:
    """Columns of MEMORY from the units that were ordered on earlier days."""
    if not orders.count.any():
        return {}
    valid, rows, today = orders.valid, np.arange(len(at)), (at // DAY).astype(np.int64)
    age = np.where(valid, np.rint(orders.age - (at % DAY / DAY)[:, None]), 0).astype(np.int64)
    oldest = age[rows, orders.count - 1]
    spacing = (oldest - age[:, 0]) / np.maximum(orders.count - 1, 1)
    # The time before the first order in view counts too, or one order yesterday would be one order a day.
    lead_in = np.where(orders.count > 1, np.minimum(spacing / 2, _LEAD_IN), _LEAD_IN)
    lead_in = np.where(orders.count == LENGTH, spacing / 2, lead_in).astype(np.int64)
    latest = np.maximum(calendar.days.searchsorted(today) - 1, 0)
    logged, gap = calendar.days[latest], calendar.gaps[latest]
    # A day of the log stands for the gap around it. What lies outside the log is unknown, not quiet.
    start = np.maximum(today - oldest - lead_in, calendar.days[0] - gap // 2)
    end = np.maximum(logged + (gap + 1) // 2, np.minimum(today, logged + _WEEKEND))

    exposure = calendar.exposure(start, end, today)
    exposure = np.maximum(exposure - _lost(today, start, end, stock, age, readings, calendar), 0.1 * exposure)
    season, weighted = (
        calendar.season(today[:, None] - age),
        orders.value * valid * (_KEPT ** (age[..., None] - 1.0) @ _SHARES),
    )
    rate = np.where(orders.count > 0, ratio(weighted.sum(axis=1), exposure), np.nan)
    # The variance of a sum of daily orders is their mean square less their squared mean, over the usual gap.
    size = ratio((weighted * orders.value / season).sum(axis=1), weighted.sum(axis=1))
    return {
        "order_rate": rate,
        "order_demand": (rate * calendar.usual_days(today, 28) / 28).astype(np.float32),
        "order_dispersion": size - rate * np.minimum(gap, np.maximum(spacing, 1)),
        "days_since_order": np.where(orders.count > 0, age[:, 0], np.nan),
    }


def _lost(
    today: NDArray[np.int64],
    start: NDArray[np.int64],
    end: NDArray[np.int64],
    stock: Floats,
    order_age: NDArray[np.int64],
    readings: Window,
    calendar: Calendar,
) -> NDArray[np.float64]:
    """The exposure between empty readings in which nothing was ordered: no sale could be made then."""
    rows, steps = np.nonzero((readings.value <= 0) & readings.valid)
    first = np.ceil(readings.age[rows, steps] - 0.5).astype(np.int64)
    last = np.where(steps > 0, np.ceil(readings.age[rows, steps - 1] - 0.5), 0).astype(np.int64)
    refilled = np.where(steps > 0, readings.value[rows, steps - 1], stock[rows]) > 0
    ordered = ((order_age[rows] <= first[:, None]) & (order_age[rows] > last[:, None])).any(axis=1)
    since, until = (np.clip(today[rows] - age, start[rows], end[rows]) for age in (first, last))
    lost = calendar.exposure(since, until, today[rows]) * ~ordered * np.where(refilled, 0.5, 1)
    return np.bincount(rows, lost, len(today)).astype(np.float64)
