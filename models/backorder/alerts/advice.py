"""How much to order, and what another location can spare."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaincinv, ndtr

from purveyor.models.backorder.alerts.supply import Numbers, Supply
from purveyor.models.backorder.memory.batch import StockRows
from purveyor.models.backorder.memory.orders import Calendar
from purveyor.models.backorder.memory.series import DAY
from purveyor.models.backorder.snapshots import AT, FROM_FALLS, FROM_ORDERS
from purveyor.schemas.settings.backorder import BackorderSettings

_DOUBT = 0.3  # the relative error of a rate, where no past shows how much demand varies
_TEMPER = 0.9  # a power; a few bulk orders make a measured dispersion too high for most periods
_LINGERING = 0.3  # further reviews that a spare unit is held for, for each review of demand in a standard deviation
_NEAR = 2  # a purchase order counts if it is due within this many times the lead time and review
_CAUTION = 1.5  # a location keeps this many times its demand until its next delivery


def order_quantities(rows: StockRows, supply: Supply, calendar: Calendar, settings: BackorderSettings) -> Numbers:
    """Units to order now, before rounding to packs. NaN where the lead time or all need is unknown.

    An order serves the review period that begins when it arrives, together with what will be left by then. Demand
    that finds the shelf empty is lost, unless the item has backorders already. What is used up by the period's end
    is taken to follow a gamma distribution, which is near to the negative binomial of counts.
    """
    x, review = rows.x.astype(np.float64), settings.review_days
    lead, today, seasonal = np.nan_to_num(supply.lead), rows.at // DAY, supply.source == FROM_ORDERS
    rate = np.where(seasonal, x[:, AT["order_rate"]], np.nan_to_num(supply.demand))
    in_lead, in_all = (
        rate * np.where(seasonal, calendar.usual_days(today, days), days) for days in (lead, lead + review)
    )
    in_review = in_all - in_lead
    by_falls = np.isnan(x[:, AT["order_dispersion"]]) | (supply.source == FROM_FALLS)
    dispersion = np.where(by_falls, x[:, AT["fall_dispersion"]], x[:, AT["order_dispersion"]])
    doubt = np.where(np.isnan(dispersion), _DOUBT, 0)
    lead_variance, review_variance = (
        np.fmax(dispersion, 1) ** _TEMPER * mean + (doubt * mean) ** 2 for mean in (in_lead, in_review)
    )

    # The most that can be taken during the lead time. Units in transit may be at the door, so they all count.
    usable = supply.by_window.copy()
    dated = supply.in_time & supply.orders.astype(bool)
    late = supply.rows[dated]
    np.minimum.at(usable, late, supply.before[dated] + in_lead[late] * (1 - supply.days[dated] / supply.window[late]))
    deviation = np.sqrt(lead_variance) + 1e-9
    z = np.where(supply.owed > 0, 8, np.clip((usable - in_lead) / deviation, -8, 8))
    enough, density = ndtr(z), np.exp(-z * z / 2) / np.sqrt(2 * np.pi)
    lost = density - z * (1 - enough)  # in standard deviations
    taken = np.where(z <= -8, usable, np.maximum(in_lead - deviation * lost, 0))
    taken_variance = lead_variance * np.maximum((z * z + 1) * enough + z * density - (z + lost) ** 2, 0)

    mean = np.maximum(taken + in_review, 1e-9)
    variance = np.maximum(taken_variance + review_variance + 2 * doubt**2 * in_lead * in_review * enough, 1e-9)
    holding = (1 - settings.service_level) * (1 + _LINGERING * np.sqrt(review_variance) / np.maximum(in_review, 1e-9))
    level = settings.service_level / (settings.service_level + holding)
    known = ~np.isnan(supply.lead) & (~np.isnan(supply.demand) | (supply.minimum + supply.owed > 0))
    wanted = np.full(len(rows), np.nan)
    wanted[known] = gammaincinv((mean * mean / variance)[known], level[known]) * (variance / mean)[known]
    wanted = np.where(supply.minimum > 0, np.maximum(wanted, mean + supply.minimum), wanted)
    coming = np.bincount(supply.rows, supply.quantities * (supply.days <= _NEAR * (lead + review)[supply.rows]), len(x))
    missing = supply.owed - supply.stock - coming
    return np.asarray(np.maximum(np.round(wanted + missing), np.ceil((supply.minimum + missing).round(3))).clip(min=0))


def in_packs(quantity: float, min_order: float | None, pack_size: float | None) -> float:
    if not quantity:
        return 0.0
    quantity = max(quantity, min_order or 0)
    return (
        round(float(np.ceil(round(quantity / pack_size, 9))) * pack_size, 9)
        if pack_size and pack_size > 1e-9
        else quantity
    )


def balances(supply: Supply, firing: NDArray[np.bool_], settings: BackorderSettings) -> Numbers:
    """The units that each row can spare or, as a negative number, that it lacks. Unknown demand spares none."""
    kept = _CAUTION * supply.demand * (supply.window + settings.review_days) + supply.minimum + supply.owed
    spare = np.floor(np.fmax(supply.stock - kept, 0))
    return np.where(firing, -np.ceil(supply.short(minimum=True).round(3)), spare)


def transfers(locations: Sequence[tuple[str, float]]) -> dict[str, dict[str, object]]:
    """From the balances of one SKU's locations, by the location that receives. No unit is offered twice.

    The greatest need is served first, from whichever location then has the most to spare.
    """
    spare, found = {place: units for place, units in sorted(locations) if units > 0}, {}
    for units, place in sorted((units, place) for place, units in locations if units < 0):
        source = max(spare, key=spare.__getitem__, default=None)
        if source is None or not spare[source]:
            break
        quantity = min(-units, spare[source])
        spare[source] -= quantity
        found[place] = {"location": source, "quantity": quantity}
    return found
