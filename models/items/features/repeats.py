"""How often and how lately each buyer of a batch has ordered each of its items."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from purveyor.models.items.data.buyer_history import DAY, TIMES
from purveyor.models.items.data.catalogue import Floats, Rows
from purveyor.models.items.data.order_lines import LINE_SIZE, Lines, as_array

_ALL_TIME = 2**43  # milliseconds, to the year 2248


@dataclass(frozen=True)
class Repeats:
    """One entry for each (buyer, item): by buyer, then strongest first."""

    buyer: Rows
    item: Rows
    rank: Rows  # within the buyer
    strength: Floats  # orders, each counting less the more orders and days have passed since
    times: NDArray[np.int64]
    orders_ago: NDArray[np.int64]
    quantity: Floats  # the mean of log(1 + quantity); 0 if unknown
    signals: dict[str, Floats]  # (entries,)
    buyer_signals: dict[str, Floats]  # (buyers,)

    @classmethod
    def of(cls, items: Sequence[list[int]], lines: Sequence[Collection[Lines]], now: int) -> "Repeats":
        """For each buyer, the items' columns and the lines of each. `now` is the time of the answers."""
        buyers = len(items)
        variety = np.fromiter(map(len, items), np.int64, buyers)
        buyer = np.repeat(np.arange(buyers), variety)
        item = np.fromiter(chain.from_iterable(items), np.intp, len(buyer))
        entries = list(chain.from_iterable(lines))
        entry = np.repeat(np.arange(len(entries)), np.fromiter(map(len, entries), np.intp, len(entries)) // LINE_SIZE)
        fields = as_array(entries)
        at = fields["at"].astype(np.int64)
        distinct = (np.diff(entry, prepend=-1) > 0) | (np.diff(at, prepend=0) != 0)  # orders with one time are one
        entry, at, quantities = entry[distinct], at[distinct], np.log1p(fields["quantity"][distinct].astype(np.float32))
        count = np.bincount(entry, minlength=len(entries))
        newest = np.cumsum(count) - count
        oldest = newest + count - 1

        orders, order, sizes = np.unique(buyer[entry] * _ALL_TIME + at, return_inverse=True, return_counts=True)
        order_count = np.bincount(orders // _ALL_TIME, minlength=buyers)
        ends = np.cumsum(order_count)
        last = np.append(0, orders % _ALL_TIME)[ends]
        ago = ends[buyer[entry]] - 1 - order
        days = (last[buyer[entry]] - at) / DAY
        strength = np.bincount(entry, (1 + ago) ** -0.3 * (1 + days / 30) ** -0.3, len(count)).astype(np.float32)
        idle = np.where(variety > 0, np.maximum(now - last, 0) / DAY, 0)

        waited = np.log1p(days[newest] + idle[buyer])
        interval = np.log1p((days[oldest] - days[newest]) / np.maximum(count - 1, 1))
        quantity = np.bincount(entry, quantities, len(count)) / np.maximum(
            np.bincount(entry, quantities > 0, len(count)), 1
        )
        signals = {
            "ordered": np.ones(len(count)),
            "times": np.log(count),
            "strength": np.log1p(strength),
            "in_last": ago[newest] == 0,
            "orders_ago": np.log1p(ago[newest]),
            "days_ago": waited,
            "loyalty": count / (ago[oldest] + 2),
            "interval": interval,
            "due": (waited - interval) * (count > 1),
            "lately": np.log1p(np.bincount(entry, 0.75**ago, len(count))),
            "in_small_orders": np.log1p(5 * np.bincount(entry, sizes[order] ** -0.5, len(count))),
            # Of an item that has more orders than are kept, only the time since the oldest of those counts.
            "order_rate": np.log(count / (np.where(count >= TIMES, ago[oldest] + 1, order_count[buyer]) + 1)),
            "last_quantity": (quantities[newest] - quantity) * (quantities[newest] > 0),
        }
        span = np.zeros(buyers)
        np.maximum.at(span, buyer, days[oldest])
        about = {
            "has_orders": variety > 0,
            "orders": np.log1p(order_count),
            "variety": np.log1p(variety),
            "idle_days": np.log1p(idle),
            "reorders": np.bincount(buyer, count > 1, buyers) / np.maximum(variety, 1),
            "order_size": np.log1p(np.bincount(buyer, count, buyers) / np.maximum(order_count, 1)),
            "order_gap": np.log1p((span + idle) / np.maximum(order_count, 1)),
        }

        weakness = ((TIMES - strength) * 2**14).astype(np.int64)
        # One key sorts several times as fast as np.lexsort does three.
        by = np.argsort(np.ravel_multi_index((buyer, weakness, item), (buyers + 1, TIMES * 2**14, 2**24)))
        rank = np.arange(len(by)) - (np.cumsum(variety) - variety)[buyer]
        return cls(
            buyer,
            item[by],
            rank,
            strength[by],
            count[by],
            ago[newest][by],
            quantity.astype(np.float32)[by],
            {name: signal.astype(np.float32)[by] for name, signal in signals.items()},
            {name: signal.astype(np.float32) for name, signal in about.items()},
        )

    @property
    def buyers(self) -> int:
        return len(self.buyer_signals["orders"])
