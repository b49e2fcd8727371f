"""The supplier directory, the blocks and the merges, as a process follows them on their two topics.

Compaction keeps only a supplier's last entry, which may say nothing of a block. So every block or unblock that an entry
states is copied to `supplier-decisions`, where only another decision replaces it.
"""

from collections import deque
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from typing import Any

from purveyor.models.suppliers.shortlist.standing import Ruling
from purveyor.models.suppliers.shortlist.supplier_index import SupplierIndex
from purveyor.schemas.inputs import Supplier, SupplierDecision
from purveyor.schemas.mapping import UNMAPPED_HEADER
from purveyor.schemas.settings import Settings
from purveyor.schemas.topics import DECISIONS, FORGOTTEN_HEADER
from purveyor.streams.kafka.batch import Received, time_of
from purveyor.streams.kafka.cluster import Cluster
from purveyor.streams.kafka.compacted_table import CompactedTable
from purveyor.streams.kafka.producer import Outgoing, Publisher


class SupplierDirectory:
    """Make it before the tables are followed. Use `index`, `catch_up` and `uncopied` on one thread."""

    def __init__(self, entries: CompactedTable[Supplier], decisions: CompactedTable[SupplierDecision]) -> None:
        self._entries, self._decisions = entries, decisions
        self.index = SupplierIndex()
        self.edits = 0  # rises with each record, before `catch_up` takes it in
        self._unread: deque[tuple[Callable[[str, Received[Any]], None], Received[Any]]] = deque()
        self._ruled_on: set[str] = set()
        entries.watchers.append(partial(self._note, self._take_entry))
        decisions.watchers.append(partial(self._note, self._take_decision))

    def _note(self, take: Callable[[str, Received[Any]], None], received: Received[Any]) -> None:
        self._unread.append((take, received))
        self.edits += 1

    async def wait(self) -> None:
        await self._entries.ready.wait()
        await self._decisions.ready.wait()

    def catch_up(self) -> None:
        while self._unread:
            take, received = self._unread.popleft()
            take(supplier_id := received.key["supplier_id"], received)
            if supplier_id in self.index.standing.rulings:
                self._ruled_on.add(supplier_id)

    def _take_entry(self, supplier_id: str, received: Received[Supplier]) -> None:
        standing = self.index.standing
        standing.set_forgotten(supplier_id, _is_forgetting(received))
        if received.message is None:
            self.index.remove(supplier_id)
            return
        self.index.put(received.message)
        if received.message.blocked is not None:
            standing.rule(supplier_id, Ruling(received.message.blocked, time_of(received.record).timestamp()))

    def _take_decision(self, supplier_id: str, received: Received[SupplierDecision]) -> None:
        standing, sent = self.index.standing, time_of(received.record)
        if received.message is not None:
            standing.decide(received.message, min(received.message.at or sent, sent).timestamp())
        elif "same_as" in received.key:
            standing.undo_merge(supplier_id, received.key["same_as"])
        elif _is_forgetting(received):
            standing.rulings.pop(supplier_id, None)

    def uncopied(self) -> list[SupplierDecision]:
        """The latest rulings, where `supplier-decisions` says otherwise. Each is given until that topic agrees."""
        self.catch_up()
        rulings, held = self.index.standing.rulings, self._decisions.entries
        self._ruled_on = {
            supplier_id
            for supplier_id in self._ruled_on & rulings.keys()
            if rulings[supplier_id].blocked != bool(getattr(held.get(supplier_id), "blocked", False))
        }
        return [as_decision(supplier_id, rulings[supplier_id]) for supplier_id in sorted(self._ruled_on)]


def _is_forgetting(received: Received[Any]) -> bool:
    return received.message is None and FORGOTTEN_HEADER in dict(received.record.headers)


def as_decision(supplier_id: str, ruling: Ruling) -> SupplierDecision:
    at = datetime.fromtimestamp(ruling.at, UTC)
    return SupplierDecision(supplier_id=supplier_id, blocked=ruling.blocked, at=at, reason=ruling.reason)


async def publish_decisions(settings: Settings, decisions: list[SupplierDecision], *, undo: bool = False) -> None:
    """With `undo`, tombstones for them."""

    def record(decision: SupplierDecision) -> Outgoing:
        value = None if undo else decision.model_dump_json(exclude_none=True).encode()
        return DECISIONS.key_of(decision.model_dump()).encode(), value, [(UNMAPPED_HEADER, b"1")]

    async with Publisher(Cluster.of(settings), patience=20) as publisher:
        await publisher.send(settings.topic(DECISIONS.name), list(map(record, decisions)))
