"""The orders that the blend is weighed on, and that its signals must not have seen by then."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from purveyor.models.items.data.examples import halved, told_in_depths
from purveyor.models.items.data.order_log import Basket, Case

SHARE, MOST = 0.15, 4_000


@dataclass(frozen=True)
class Holdout:
    until: int  # later orders are held out
    earlier_for: dict[str, int]  # buyers for whom it begins sooner

    @classmethod
    def of(cls, baskets: Sequence[Basket], cases: Sequence[Case]) -> "Holdout":
        """The latest orders, and the last order of buyers who had listed a product for it.

        The latest orders are mostly those of frequent buyers, and would say little of a product's worth to the rest.
        """
        count, end = min(int(len(baskets) * SHARE), MOST), baskets[-1].at
        # Where all orders share one time, none can be held out.
        before_end = max((basket.at for basket in baskets if basket.at < end), default=end)
        until = min(baskets[-1 - count].at, before_end)
        last = {case.buyer: case for case in cases}.values()
        led = sorted((case.at, case.buyer) for case in last if case.fresh and case.history.ordered and case.at <= until)
        return cls(until, {buyer: at - 1 for at, buyer in led[::-1][:count]})

    def holds(self, buyer: str, at: int) -> bool:
        return at > self.earlier_for.get(buyer, self.until)

    def hidden_from(self, cases: Sequence[Case], baskets: Sequence[Basket]) -> list[Case]:
        """The cases, with no earlier one's `adopted` reaching into the held-out orders."""
        earlier = defaultdict[str, set[str]](set)
        for basket in baskets:
            if not self.holds(basket.buyer, basket.at):
                earlier[basket.buyer].update(basket.items)
        return [
            case
            if self.holds(case.buyer, case.at) or earlier[case.buyer].issuperset(case.adopted)
            else replace(case, adopted=sorted(earlier[case.buyer].intersection(case.adopted)))
            for case in cases
        ]

    def cases(self, cases: Sequence[Case]) -> list[Case]:
        """The held-out ones among `cases`, in the ways that buyers might have told them."""
        held, per_buyer = list[Case](), Counter[str]()
        for case in reversed([case for case in cases if self.holds(case.buyer, case.at)] or cases):
            per_buyer[case.buyer] += 1
            if per_buyer[case.buyer] <= 10 and len(held) < 2 * MOST:
                held.append(case)
        told = [telling for each in told_in_depths(held[::-1], {"categories": MOST, "items": 300}) for telling in each]
        one_off = sum(bool(case.history.ordered) for case in held) < len(held) / 20
        return list(map(halved, told)) if one_off else told
