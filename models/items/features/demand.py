"""All buyers' orders as one matrix, and what a model keeps of them about each item."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, vstack

from purveyor.models.items.data.buyer_history import DAY
from purveyor.models.items.data.catalogue import Catalogue, Floats, incidence, scale_rows, unit_rows
from purveyor.models.items.data.order_lines import LINE_SIZE, as_array
from purveyor.models.items.data.order_log import Basket
from purveyor.models.items.features import ease
from purveyor.models.items.features.names import ADOPTIONS, ORDERS, TRAITS
from purveyor.models.items.features.trends import Trends

PEERS, PEER_HALF_LIFE = 2048, 10  # days
NAMESAKES = 24
NEIGHBOURS = 96  # EASE's weights kept for each item
FACTORS = 128
LONG_AGO = 120  # days; an item that is older, or has not sold for longer, is no more so


class Demand:
    """Baskets, oldest first, as a matrix."""

    def __init__(self, baskets: Sequence[Basket], catalogue: Catalogue, buyers: Sequence[str]) -> None:
        self._baskets, self._category = baskets, catalogue.category_of
        self.at = np.array([basket.at for basket in baskets])
        self.buyer_row = {buyer: row for row, buyer in enumerate(buyers)}
        self.buyer = np.array([self.buyer_row[basket.buyer] for basket in baskets])
        self.matrix = incidence([basket.items for basket in baskets], catalogue.row, catalogue.width)
        self.sizes = np.diff(self.matrix.indptr)
        pairs = np.repeat(self.buyer, self.sizes) * catalogue.width + self.matrix.indices
        self.adoptions = self.matrix.copy()
        self.adoptions.data[:] = 0
        self.adoptions.data[np.unique(pairs, return_index=True)[1]] = 1

    def usual_quantities(self) -> NDArray[np.float64]:
        """(width,): the median of each item's order lines, or 0."""
        lines = [lines for basket in self._baskets for lines in basket.items.values()]
        item = np.repeat(self.matrix.indices, [len(each) // LINE_SIZE for each in lines])
        quantities = as_array(lines)["quantity"]
        counts = np.bincount(item, minlength=self.matrix.shape[1])
        medians = np.cumsum(counts) - counts + (counts - 1) // 2
        return np.where(counts > 0, quantities[np.lexsort((quantities, item))][medians], 0.0)

    def trends(self, now: int) -> Trends:
        adoptions = self.by_buyer(self._decayed(now, PEER_HALF_LIFE), self.adoptions)
        adoptions.data[adoptions.data < 0.05] = 0
        adoptions.eliminate_zeros()
        peers = ease.most_used(adoptions.T)[:PEERS]
        tastes = unit_rows(self.by_buyer(self._decayed(now, 200))[peers].sqrt())
        return Trends(now, self.item_trends(now), self._traits(now), tastes.T.tocsr(), adoptions[peers].T.tocsr())

    def _decayed(self, now: int, half_life: float) -> Floats:
        """Each basket's weight, as of `now`. A very large order says less about each of its items."""
        days = (now - self.at) / DAY
        return np.asarray((days >= 0) * 0.5 ** (np.abs(days) / half_life) / np.sqrt(1 + self.sizes / 20), np.float32)

    def item_trends(self, now: int) -> Floats:
        counted = (self.matrix, ORDERS), (self.adoptions, ADOPTIONS)
        counts = [self._decayed(now, life) @ rows for rows, lives in counted for life in lives.values()]
        return np.stack([_over_mean(0.3 + each) for each in counts], 1, dtype=np.float32)

    def _traits(self, now: int) -> Floats:
        """(width, TRAITS), from the baskets up to `now`."""
        past = self.at <= now
        orders, buyers = past @ self.matrix, past @ self.adoptions
        chances = (self._later_baskets(past) * past) @ self.adoptions  # to order it again
        usual_rate = (orders - buyers).sum() / max(chances.sum(), 1)

        items = self.matrix.indices[: self.sizes[past].sum()]
        days = np.minimum(np.repeat(now - self.at[past], self.sizes[past]) / DAY, LONG_AGO)
        since_first, since_last = np.zeros(len(orders)), np.full(len(orders), days.max(initial=0))
        np.maximum.at(since_first, items, days)
        np.minimum.at(since_last, items, days)

        lately = 0.3 + self._decayed(now, ORDERS["orders_weeks"]) @ self.matrix
        category_lately, category_ever = (
            np.bincount(self._category, each)[self._category] for each in (lately, 0.3 + orders)
        )
        # Few take up an item that nearly all have already, however likely the rest are to.
        adopting = self._decayed(now, ADOPTIONS["adoptions_weeks"]) * self.adoptions.sum(1)
        adopting = np.bincount(self.buyer, adopting / max(adopting.sum(), 1e-9))[self.buyer] * past
        size = np.log1p(self.sizes)
        traits = {
            "orders_today": _over_mean(0.1 + self._decayed(now, 1) @ self.matrix),
            "buyers": _over_mean(1 + buyers),
            "unreached": 4 * np.log(np.maximum(1 - adopting @ self.adoptions, 0.02)),
            "reorder_rate": np.log((orders - buyers + 3) / (chances * usual_rate + 3)),
            "orders_per_buyer": np.log((orders + 3) / (buyers + 3)),
            "days_on_sale": np.log1p(since_first),
            "days_unsold": np.log1p(since_last),
            "share_of_category": np.log(lately / category_lately),
            "category_trend": np.log(category_lately / lately.sum() / (category_ever / (0.3 + orders).sum())),
            "size_of_its_orders": ((size * past) @ self.matrix + 3 * size.mean()) / (orders + 3),
        }
        return np.stack([traits[name] for name in TRAITS], 1, dtype=np.float32)

    def _later_baskets(self, counted: NDArray[np.bool_]) -> NDArray[np.int64]:
        """For each basket, how many counted ones its buyer ordered after it."""
        by_buyer = np.argsort(self.buyer, stable=True)
        so_far = np.empty(len(by_buyer), np.int64)
        so_far[by_buyer] = np.cumsum(counted[by_buyer])
        ends = np.cumsum(np.bincount(self.buyer[counted], minlength=len(self.buyer_row)))
        return np.asarray(ends[self.buyer] - so_far)

    def by_buyer(self, weights: NDArray[np.floating], baskets: csr_array | None = None) -> csr_array:
        """(buyers, width): the sum of each buyer's baskets, weighted."""
        places = self.buyer, np.arange(len(self.at))
        summing = csr_array((weights, places), (len(self.buyer_row), len(self.at)))
        return summing @ (self.matrix if baskets is None else baskets)

    def neighbours(self) -> csr_array:
        """(width, width): EASE on buyers and on single baskets, the recent ones counting more."""
        recency = 0.5 ** (np.linspace(3, 0, len(self.at)))
        rows = vstack([self.by_buyer(recency).sqrt(), scale_rows(self.matrix, np.sqrt(recency))], "csr")
        return ease.ease(_damped(rows), penalty=10, keep=NEIGHBOURS)

    def factors(self, now: int) -> Floats:
        """(width, up to FACTORS)"""
        rows = self.by_buyer(0.5 ** (np.minimum(np.abs(now - self.at) / DAY / LONG_AGO, 8))).sqrt()
        return ease.low_rank(_damped(rows), penalty=10, rank=FACTORS)

    def namesakes(self, catalogue: Catalogue) -> csr_array:
        """(width, width): for each item, the active ones with the most alike names, such as its other sizes."""
        names, active = unit_rows(catalogue.name_words), ease.most_used(self.matrix)
        parts, others = [], names[active].T.tocsr()
        for start in range(0, catalogue.width, ease.ACTIVE):
            likeness = np.square((names[start : start + ease.ACTIVE] @ others).toarray())
            # Partitioning is slow on ties.
            likeness += np.linspace(1e-6, 0, len(active), dtype=np.float32)
            shape = len(likeness), catalogue.width
            parts.append(ease.strongest(likeness, NAMESAKES, np.arange(len(likeness)), active, shape))
        return vstack(parts, "csr")


def _damped(rows: csr_array) -> csr_array:
    """A long row says less about each of its items."""
    return scale_rows(rows, (np.diff(rows.indptr) / 20 + 1) ** -0.25)


def _over_mean(counts: NDArray[np.floating]) -> NDArray[np.floating]:
    return np.asarray(np.log(counts / counts.mean()))
