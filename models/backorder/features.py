"""What the network sees of a snapshot: signed logs of its columns and memory, and of ratios and shortfalls among them.

Arrays here are [features, rows], so that every operation runs along contiguous memory.
"""

import numpy as np
from numpy.typing import NDArray

from purveyor.models.backorder.snapshots import (
    AT,
    COLUMNS,
    FORECASTS,
    MEMORY,
    POOLED,
    SALES,
    SPANS,
    Floats,
    monthly,
)

STOCK, TRANSIT, MINIMUM = "national_inv", "in_transit_qty", "min_bank"
F3, F6, F9 = (f"forecast_{months}_month" for months in (3, 6, 9))
S1, S3, S6, S9 = (f"sales_{months}_month" for months in (1, 3, 6, 9))

# Each list may use the names of those before it.
SUMS = [(STOCK, TRANSIT)]
PRODUCTS = [(F3, "lead_time"), (S3, "lead_time")]  # in quarters of 13 weeks: the demand within the lead time
POSITION, FORECAST_NEED, SALES_NEED = f"{STOCK}+{TRANSIT}", f"{F3}*lead_time", f"{S3}*lead_time"
DIFFERENCES = [
    *((need, STOCK) for need in (F3, S1, S3, MINIMUM)),
    *((need, POSITION) for need in (F3, FORECAST_NEED)),
    (F6, F3),
    (F9, F6),
]
RATIOS = [
    *((STOCK, need) for need in (F3, F6, F9, S1, S3, S9, MINIMUM)),
    *((POSITION, need) for need in (F3, S3, FORECAST_NEED, SALES_NEED)),
    (F3, S3),
    (F9, S9),
    (F3, F9),
    (S1, S3),
    (S3, S9),
    (TRANSIT, F3),
    (MINIMUM, S3),
]

REMEMBERED = (*MEMORY, *POOLED)
REMEMBERED_RATIOS = [
    *((STOCK, f"{name}_{span}") for name in ("fall", "level") for span in SPANS),
    *((STOCK, name) for name in ("last_stock", "refilled_at", "refilled_by", "order_demand", "fall_dispersion")),
    (STOCK, "lowest_stock"),
    (STOCK, "sku_level"),
    ("refilled_at", "fall_long"),
    ("refilled_by", "fall_long"),
    ("level_long", "fall_long"),
    ("fall_short", "fall_long"),
    (S1, "fall_long"),
]
# The logs are of one more than a value, so they need values that are mostly over one: rates by the month, and so on.
_SCALES = {"dispersion": 1, "since": 1, "share": 20, "empty": 50, "record": 200, "deliveries": 365}
_SCALES |= dict.fromkeys(("fall", "order"), 30)  # the first word that a name has decides
_SCALE = np.array(
    [next((scale for word, scale in _SCALES.items() if word in name.split("_")), 1) for name in REMEMBERED], np.float32
)

NAMES = list(COLUMNS)  # model files refer to features by their place here, so new ones go at the end


def _step(pairs: list[tuple[str, str]], sign: str) -> tuple[NDArray[np.intp], NDArray[np.intp], slice]:
    left, right = np.array([[NAMES.index(name) for name in pair] for pair in pairs]).T
    NAMES.extend(sign.join(pair) for pair in pairs)
    return left, right, slice(len(NAMES) - len(pairs), len(NAMES))


_SUMS, _PRODUCTS, _DIFFERENCES, _RATIOS = map(_step, (SUMS, PRODUCTS, DIFFERENCES, RATIOS), "+*-/")
_REMEMBERED = slice(len(NAMES), len(NAMES) + len(REMEMBERED))
NAMES.extend(REMEMBERED)
_REMEMBERED_RATIOS = _step(REMEMBERED_RATIOS, "/")
OWN = np.r_[: len(COLUMNS), _REMEMBERED]  # the features that are an input as it is
_PERFORMANCE = slice(AT["perf_6_month_avg"], AT["perf_12_month_avg"] + 1)
_ESTIMATED = slice(AT[TRANSIT], AT[S9] + 1)

GRID = np.arange(-256, 256, dtype=np.float32) / 16  # the lower edges of the bins that parties count features in


def features(x: Floats, ignored: NDArray[np.bool_] | None = None) -> Floats:
    """[rows, INPUTS] to [NAMES, rows], NaN where unknown. The `ignored` ones of COLUMNS are read as unknown."""
    out = np.empty((len(NAMES), len(x)), np.float32)
    out[: len(COLUMNS)] = x.T[: len(COLUMNS)]
    if ignored is not None:
        out[: len(COLUMNS)][ignored] = np.nan
    performance = out[_PERFORMANCE]
    performance[performance < 0] = np.nan
    np.expm1(np.minimum(performance, 1) * 4, out=performance)  # after the log below, 0 to 1 spans 64 bins
    unknown = np.isnan(out[_ESTIMATED])
    if gaps := unknown.any():
        _estimate(out)
    for operation, (left, right, rows) in ((np.add, _SUMS), (np.multiply, _PRODUCTS)):
        operation(out[left], out[right], out=out[rows])
    out[_PRODUCTS[2]] /= 13
    left, right, rows = _DIFFERENCES
    np.subtract(out[left], out[right], out=out[rows])
    np.multiply(x.T[AT[REMEMBERED[0]] :], _SCALE[:, None], out=out[_REMEMBERED])
    for amounts in out[: rows.stop], out[_REMEMBERED]:
        logs = np.abs(amounts)
        logs += 1
        np.log(logs, out=logs)
        np.copysign(logs, amounts, out=amounts)
    for left, right, rows in _RATIOS, _REMEMBERED_RATIOS:
        np.subtract(out[left], out[right], out=out[rows])
    if gaps:
        out[_ESTIMATED][unknown] = np.nan  # only the derived features keep the estimates
    return out


def _estimate(columns: Floats) -> None:
    """Stand-ins for unknown columns, or one gap would blank most ratios: demand at the rate of another period."""
    forecast, sales = monthly(columns.T, FORECASTS), monthly(columns.T, SALES)
    for periods, own, other in (FORECASTS, forecast, sales), (SALES, sales, forecast):
        rate = np.where(np.isnan(own), other, own)
        for name, months in periods.items():
            np.copyto(columns[AT[name]], rate * months, where=np.isnan(columns[AT[name]]))
    np.copyto(columns[AT[TRANSIT]], 0, where=np.isnan(columns[AT[TRANSIT]]))


def histograms(x: Floats) -> Floats:
    """[NAMES, GRID]: how many rows have each feature in each bin. Unknown values are not counted."""
    counts = np.zeros((len(NAMES), len(GRID)), np.float32)
    for start in range(0, len(x), 50_000):
        for count, values in zip(counts, features(x[start : start + 50_000]), strict=True):
            bins = np.clip((values[~np.isnan(values)] - GRID[0]) * 16, 0, len(GRID) - 1)
            count += np.bincount(bins.astype(np.intp), minlength=len(GRID))
    return counts
