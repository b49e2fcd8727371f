"""What an item's earlier stock readings say: how fast it falls, how it is refilled, and how often it is empty.

Means are decayed by the reading, not by the day, so that they suit daily and monthly reports alike.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from purveyor.models.backorder.memory.series import LENGTH, Window
from purveyor.models.backorder.snapshots import SPANS, Floats

_HALF_LIVES = (2, 7, 28)  # readings, for each of SPANS
_PLENTY = 12  # readings; a count that went on growing would only tell a model the date
_WEIGHTS = (0.5 ** (np.arange(LENGTH)[:, None] / np.array(_HALF_LIVES))).astype(np.float32)


def ratio(top: NDArray[Any], bottom: NDArray[Any]) -> Floats:
    """NaN where there is nothing to divide by."""
    quotient: Floats = top / np.where(bottom > 0, bottom, np.float32(np.nan))
    return quotient


def summary(stock: Floats, earlier: Window) -> dict[str, Floats]:
    """Columns of MEMORY for items that now have this stock. Those that are left out are unknown."""
    if not earlier.count.any():
        return {}
    valid, rows = earlier.valid, np.arange(len(stock))
    weights = _WEIGHTS[: valid.shape[1]]

    def decayed(values: NDArray[Any]) -> Floats:
        return np.asarray(values.astype(np.float32, copy=False) @ weights)

    # Step i leads from the earlier reading i to the one after it.
    start, end_age = earlier.value, _shifted(0, earlier.age)
    end = _shifted(stock, start)
    fall, days = start - end, (earlier.age - end_age) * valid
    stocked, delivered = (start > 0) & valid, (fall < 0) & valid
    selling = stocked & ~delivered  # a delivery hides what was taken meanwhile, and an empty shelf has nothing to give
    taken = fall * selling

    readings, deliveries, sold, exposure = map(decayed, (valid, delivered, taken, days * selling))
    # A minute around midnight tells little of a day.
    rate = np.where(exposure > 0, sold / np.maximum(exposure, 1), np.nan)
    errors = taken - np.nan_to_num(rate[:, -1:]) * days * selling
    span = np.where(earlier.count > 0, earlier.age[rows, earlier.count - 1], np.nan)

    def days_since(happened: NDArray[np.bool_], age: Floats) -> Floats:
        """At least the span of the readings, if it is not among them."""
        latest = happened.argmax(axis=1)
        return np.where(happened[rows, latest], age[rows, latest], span)

    by_span = {
        "fall": rate,
        "level": ratio(decayed(start * valid), readings),
        "deliveries": ratio(deliveries, decayed(days)),
        "empty": ratio(decayed(valid & ~stocked), readings),
    }
    return {f"{name}_{word}": values[:, at] for name, values in by_span.items() for at, word in enumerate(SPANS)} | {
        "fall_dispersion": ratio(decayed(errors * errors), sold)[:, -1],
        "last_stock": np.where(valid[:, 0], start[:, 0], np.nan),
        "lowest_stock": np.fmin.reduce(np.where(stocked, start, np.float32(np.nan)), axis=1),
        "share_fell_further": ratio(decayed(stocked & (fall >= stock[:, None])), decayed(stocked))[:, -1],
        "share_unchanged": ratio(decayed(valid & (fall == 0)), readings)[:, 0],
        "readings": np.where(earlier.count > 0, np.minimum(earlier.count, _PLENTY), np.nan),
        "refilled_at": ratio(decayed(start * delivered), deliveries)[:, -1],
        "refilled_by": ratio(decayed(-fall * delivered), deliveries)[:, -1],
        "share_refilled_empty": ratio(decayed(delivered & ~stocked), deliveries)[:, -1],
        "days_since_delivery": days_since(delivered, end_age),
        "days_since_fall": days_since(taken > 0, end_age),
        "days_since_empty": days_since(valid & ~stocked, earlier.age),
        "days_seen_empty": days_since(stocked, end_age),
        "days_between": ratio(span, earlier.count.astype(np.float32)),
    }


def _shifted(first: Floats | float, values: Floats) -> Floats:
    moved = np.empty_like(values)
    moved[:, 0], moved[:, 1:] = first, values[:, :-1]
    return moved
