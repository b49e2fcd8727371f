"""A round of judging some items' records: which alerts change, and what the open ones now say."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from purveyor.models.backorder.alerts import advice, message
from purveyor.models.backorder.alerts.message import Alert
from purveyor.models.backorder.alerts.scorer import BackorderScorer, Scored
from purveyor.models.backorder.alerts.status import CLOSED, RHYTHMIC, Status, patience
from purveyor.models.backorder.alerts.supply import open_orders
from purveyor.models.backorder.memory.batch import Catalogue, Memory, StockRows
from purveyor.models.backorder.memory.orders import Calendar
from purveyor.models.backorder.memory.records import MARK, Incoming, ItemRecords
from purveyor.models.backorder.memory.series import DAY, POINT, Series
from purveyor.models.backorder.snapshots import AT
from purveyor.schemas.inputs import PurchaseOrder

_values = attrgetter(*Status.__slots__)


@dataclass(frozen=True)
class Surroundings:
    """What is known of the items besides their records. Sequences have an entry for each item, or are empty."""

    catalogue: Catalogue
    calendar: Calendar
    purchases: Mapping[str, Mapping[str, PurchaseOrder]]  # by SKU and order
    sole: Sequence[bool] = ()  # whether the SKU is stocked at no other location
    ordered_here: Sequence[bytes] = ()  # the stored series of orders for its location
    ordered_anywhere: Sequence[bytes] = ()  # and for its SKU, if that is `sole`


@dataclass(frozen=True)
class Changed:
    item: int
    number: int
    mark: bytes
    alert: Alert
    cause: int | None  # the incoming row


@dataclass
class Judgement:
    changes: list[Changed] = field(default_factory=list)  # in order
    current: dict[int, Alert] = field(default_factory=dict)  # for the items that are open or were, and any asked for


class _Event(NamedTuple):
    item: int
    row: int | None  # of those that were scored
    status: Status
    cause: int | None
    stamp: Any


class Tracking:
    """Its methods bring the statuses in the records up to date."""

    def __init__(self, scorer: BackorderScorer, records: ItemRecords, around: Surroundings) -> None:
        self._scorer, self.records, self._around = scorer, records, around
        self._orders = Series.unpack([*around.ordered_here, *around.ordered_anywhere])
        self._statuses: dict[int, Status] = {}
        self._events: list[_Event] = []

    def observe(self, new: Incoming) -> Judgement:
        """Take in snapshots."""
        fresh, retirements = self.records.take(new)
        for item, row in retirements.items():
            if self._status(item).close(new.rows.at[row].item()):
                self._note(item, None, row)
        items = new.items[fresh]
        scored = self._score(new.rows[fresh], items)
        watched = self.records.marks["status"]["level"] > CLOSED
        watched[items[scored.calls > CLOSED]] = True
        rows, newest = np.flatnonzero(watched[items]), {}
        times, gaps = scored.rows.at, scored.rows.x[:, AT["days_between"]]
        # The last snapshot of an item that fell silent may be published again.
        ended = scored.rows.retired | (self.records.marks["clock"][items] - times > patience(gaps)[1])
        facts = (values[rows].tolist() for values in (items, scored.calls, times, gaps, ended, fresh))
        for row, item, call, at, gap, is_ended, cause in zip(rows.tolist(), *facts, strict=True):
            status, newest[item] = self._status(item), row
            if status.close(at) if is_ended else status.observe(call, at, gap):
                self._note(item, row, cause, new.stamps[cause])
        return self._judgement(scored, newest, message.DISCONTINUED if new.dated.all() else "Retired")

    def review(self, now: float, clocks: Mapping[str | None, float], *, everything: bool = False) -> Judgement:
        """Judge the newest snapshots again, as of `now`. `clocks` has the newest `as_of` at each location."""
        records, marks = self.records, self.records.marks
        items, unheard = np.flatnonzero(records.heads["known"]), now - marks["stamp"]["sent"] / 1000
        lost = ~records.heads["known"] & (marks["status"]["level"] > CLOSED) & (unheard > patience(np.array(np.nan))[1])
        for item in np.flatnonzero(lost).tolist():
            self._status(item).close(now)
            self._note(item, None, None)

        scored = self._score(records.newest(items), items)
        at, (stale_after, closed_after) = scored.rows.at, patience(scored.rows.x[:, AT["days_between"]])
        clock = np.array([clocks.get(place, 0) for place in scored.rows.locations], np.float64)
        rhythmic = np.bincount(records.readings.items, minlength=len(records))[items] >= RHYTHMIC
        behind = rhythmic & ~records.heads["repeated"][items] & (clock - at > stale_after)
        behind &= marks["clock"][items] - at <= closed_after
        marks["clock"][items[behind]] = np.maximum(clock, marks["clock"][items])[behind]
        silence = np.maximum(unheard[items], marks["clock"][items] - at)
        ended, newest = (silence > closed_after) | scored.rows.retired, {}
        watched = everything | (marks["status"]["level"][items] > CLOSED) | ((scored.calls > CLOSED) & ~ended)
        for row in np.flatnonzero(watched).tolist():
            item, time = int(items[row]), at[row].item()
            status, newest[item] = self._status(item), row
            if status.close(time) if ended[row] else status.settle(int(scored.calls[row]), time, max(unheard[item], 0)):
                self._note(item, row, None)
        records.heads["balance"][items[silence > stale_after]] = 0  # nobody knows what it has now

        judgement = self._judgement(scored, newest, "It has no recent snapshot")
        for item, row in newest.items():
            if silence[row] > stale_after[row]:
                message.mark_stale(judgement.current[item], silence[row], ended=ended[row])
        return judgement

    def _score(self, rows: StockRows, items: NDArray[np.intp]) -> Scored:
        around, ordered = self._around, items
        if around.ordered_here:
            first = [np.frombuffer(own, POINT, 1)["at"][0] if own else np.inf for own in around.ordered_here]
            ordered = np.where(np.array(first)[items] + DAY <= rows.at, items, items + len(self.records))
        self._memory = Memory(self.records.readings, self._orders, around.calendar, around.catalogue)
        on_order = {
            row: open_orders(orders.values(), rows.locations[row], around.sole[items[row]], rows.at[row])
            for row, sku in enumerate(rows.skus.tolist() if around.purchases else ())
            if (orders := around.purchases.get(sku))
        }
        self.scored = scored = self._scorer(self._memory.inputs(rows, items, ordered), on_order)
        balances = advice.balances(scored.supply, scored.calls > CLOSED, self._scorer.settings) * ~scored.rows.retired
        self.records.heads["balance"][items] = balances
        return scored

    def _status(self, item: int) -> Status:
        if item not in self._statuses:
            self._statuses[item] = Status(*self.records.marks["status"][item].item())
        return self._statuses[item]

    def _note(self, item: int, row: int | None, cause: int | None, stamp: Any = None) -> None:
        if stamp is None:
            stamp = 0 if row is None else self.records.marks["stamp"][item]
        self._events.append(_Event(item, row, replace(self._statuses[item]), cause, stamp))

    def _judgement(self, scored: Scored, newest: dict[int, int], why_gone: str) -> Judgement:
        records, judgement = self.records, Judgement()
        if not self._statuses:
            return judgement
        records.marks["status"][list(self._statuses)] = [_values(status) for status in self._statuses.values()]
        wanted = {row: self._statuses[item] for item, row in newest.items()}
        wanted |= {row: status for _, row, status, _, _ in self._events if row is not None}
        written: dict[int, Alert] = {}
        if wanted:
            part = scored.part(list(wanted), self._scorer.settings)
            written = dict(
                zip(wanted, message.alerts(self._scorer, part, self._memory, [*wanted.values()]), strict=True)
            )
        marks = records.marks[[event.item for event in self._events]].astype(MARK)
        for place, (item, row, status, cause, stamp) in enumerate(self._events):
            marks["stamp"][place], marks["status"][place] = stamp, _values(status)
            if row is None:
                alert = message.closing(self._scorer, records.skus[item], records.locations[item], status, why_gone)
            else:
                alert = written[row]
            judgement.changes.append(Changed(item, status.number, marks[place].tobytes(), alert, cause))
            judgement.current[item] = alert
        judgement.current |= {item: written[row] for item, row in newest.items()}
        return judgement
