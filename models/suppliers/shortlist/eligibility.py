"""The paper's first step: who may be listed, by the directory, the blocks and an event's requirements."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from purveyor.models.suppliers.data.query import Conditions
from purveyor.models.suppliers.ranking.scorer import Limits, SupplierScorer
from purveyor.models.suppliers.shortlist import notes
from purveyor.models.suppliers.shortlist.supplier_index import Slots, SupplierIndex

T = TypeVar("T")
_REMEMBERED = 8  # lists of requirements


@dataclass(frozen=True, slots=True)
class Mask:
    """Who may be listed."""

    known: NDArray[np.bool_]  # by the scorer's suppliers
    slots: Slots

    def __and__(self, other: "Mask") -> "Mask":
        return Mask(self.known & other.known, self.slots & other.slots)


@dataclass(frozen=True, slots=True)
class Named:
    """The suppliers that an `include` or `exclude` stands for."""

    ids: dict[str, None]
    note: str  # on the names that did not resolve
    others: Mask | None = None  # for an `exclude`


@dataclass(frozen=True, slots=True)
class Eligible:
    """For one query."""

    limits: Limits
    slots: Slots
    included: list[str]
    notes: list[str]


class Eligibility:
    """Joins a scorer's suppliers to the directory's slots, and keeps up as either changes."""

    def __init__(self, scorer: SupplierScorer, directory: SupplierIndex, newcomer_events: int) -> None:
        self._scorer, self._directory, self._newcomer_events = scorer, directory, newcomer_events
        self.indices: dict[str, int] = {}
        self._ids: list[str] = []
        self._revision: object = None
        self._slot_indices = np.zeros(0, np.intp)
        self._remembered: dict[tuple[str, int], tuple[Sequence[str], Any]] = {}
        self.counts_changed = True

    def catch_up(self) -> None:
        """Call it before each use."""
        directory, standing = self._directory, self._directory.standing
        if self._ids is not directory.ids:
            self._ids, self._slot_indices = directory.ids, self._slot_indices[:0]
        for index in range(len(self.indices), len(self._scorer.suppliers)):
            supplier = self._scorer.suppliers[index]
            self.indices[supplier] = index
            directory.names.add(supplier)
            if (slot := directory.slots.get(supplier, len(self._slot_indices))) < len(self._slot_indices):
                self._slot_indices[slot] = index
        revision = directory.revision, standing.revision, len(self.indices)
        if revision != self._revision:
            added = [self.indices.get(supplier, -1) for supplier in directory.ids[len(self._slot_indices) :]]
            self._slot_indices = np.append(self._slot_indices, np.array(added, np.intp))
            self._duplicates = [(self.indices[one], kept) for one, kept in standing.kept.items() if one in self.indices]
            self._unblocked = self._all_but(standing.blocked)
            self._unblocked.slots[self._slots_of(standing.kept)] = False
            self._remembered.clear()
        if revision != self._revision or self.counts_changed:
            # The extra last entry is for index -1, a supplier that the scorer does not know.
            self.is_newcomer = np.append(self._scorer.event_counts <= self._newcomer_events, True)
            self._newcomers = np.flatnonzero(self.is_newcomer[:-1])
            self.slot_is_newcomer: Slots = self.is_newcomer[self._slot_indices]
        self._revision, self.counts_changed = revision, False

    def of(self, conditions: Conditions, k: int, newcomer_slots: int) -> Eligible:
        mask, blocked = self._unblocked, self._directory.standing.blocked
        if conditions.regions:
            mask &= self._once("regions", conditions.regions, self._serving)
        if conditions.capabilities:
            mask &= self._once("capabilities", conditions.capabilities, self._having)
        excluded = [self._once("exclude", names, self._excluded) for names in conditions.exclude]
        for named in excluded:
            mask &= named.others or mask
        included: list[str] = []
        told = [named.note for named in excluded]
        if conditions.include:
            named = self._once("include", conditions.include, self._included)
            told.append(named.note)
            barred = []
            for supplier in named.ids:
                if len(included) == k:
                    break
                if supplier in blocked:
                    barred.append(supplier)
                elif not any(supplier in one.ids for one in excluded):
                    included.append(supplier)
            told.append(notes.blocked_in_include(len(barred)))
        forced = [self.indices[supplier] for supplier in included if supplier in self.indices]
        everyone = mask is self._unblocked and not blocked
        limits = Limits(None if everyone else mask.known, forced, self._newcomers, 3 * newcomer_slots)
        return Eligible(limits, mask.slots, included, [note for note in told if note])

    def resolve(self, text: str) -> list[str]:
        """The supplier that an id or a name means. None if it matches nobody, and several if it is ambiguous."""
        names, kept = self._directory.names, self._directory.standing.kept
        found = [text] if self._is_known(text) else list(filter(self._is_known, names.spelled_like(text)))
        if len(found) > 1:
            found = [supplier for supplier in found if names.spelled_as(text, supplier)] or found
        return sorted({kept.get(supplier, supplier) for supplier in found})

    def unmet(self, supplier: str, conditions: Conditions) -> str | None:
        """The requirement that keeps a supplier off a query's list."""
        if any(supplier in self._excluded(names).ids for names in conditions.exclude):
            return "The event excludes it."
        if not conditions.regions and not conditions.capabilities:
            return None
        if (slot := self._directory.slots.get(supplier)) is None:
            return f"A supplier must {notes.requirements(conditions)}, and it has no directory entry to show that."
        if conditions.regions and not self._directory.serving(conditions.regions)[slot]:
            return f"Its directory entry does not have the region {notes.some(conditions.regions, 'or')}."
        lacking = [one for one in conditions.capabilities if not self._directory.having([one])[slot]]
        return f"Its directory entry does not have {notes.some(lacking, 'or')}." if lacking else None

    def _once(self, field: str, given: Sequence[str], work_out: Callable[[Sequence[str]], T]) -> T:
        """An event's lots share its lists, so the last few are remembered, by identity."""
        key = field, id(given)
        self._remembered[key] = held = self._remembered.pop(key, None) or (given, work_out(given))
        if len(self._remembered) > _REMEMBERED:
            del self._remembered[next(iter(self._remembered))]
        found: T = held[1]
        return found

    def _is_known(self, supplier: str) -> bool:
        directory = self._directory
        return supplier in self.indices or supplier in directory.slots or supplier in directory.standing.kept

    def _slots_of(self, suppliers: Iterable[str]) -> list[int]:
        return [self._directory.slots[supplier] for supplier in suppliers if supplier in self._directory.slots]

    def _all_but(self, suppliers: Collection[str]) -> Mask:
        mask = Mask(np.ones(len(self.indices), bool), self._directory.alive())
        mask.known[[self.indices[supplier] for supplier in suppliers if supplier in self.indices]] = False
        mask.known[[index for index, kept in self._duplicates if kept in suppliers]] = False
        mask.slots[self._slots_of(suppliers)] = False
        return mask

    def _only(self, slots: Slots) -> Mask:
        """A supplier that is not in the directory cannot be shown to meet a requirement."""
        slots &= self._directory.alive()
        known, entries = np.zeros(len(self.indices) + 1, bool), self._directory.slots
        known[self._slot_indices[slots]] = True
        for index, kept in self._duplicates:
            known[index] = kept in entries and slots[entries[kept]]
        return Mask(known[:-1], slots)

    def _serving(self, regions: Sequence[str]) -> Mask:
        return self._only(self._directory.serving(regions))

    def _having(self, capabilities: Sequence[str]) -> Mask:
        return self._only(self._directory.having(capabilities))

    def _excluded(self, given: Sequence[str]) -> Named:
        """An exclusion covers every spelling, as a block does."""
        names, kept = self._directory.names, self._directory.standing.kept
        found = {text: list(filter(self._is_known, names.spelled_like(text))) for text in given}
        ids = dict.fromkeys(kept.get(supplier, supplier) for matches in found.values() for supplier in matches)
        unknown = [text for text, matches in found.items() if not matches]
        return Named(ids, notes.unresolved("exclude", unknown, []), self._all_but(ids))

    def _included(self, given: Sequence[str]) -> Named:
        found = {text: self.resolve(text) for text in given}
        unknown, ambiguous = (
            [text for text, matches in found.items() if not matches],
            [text for text, matches in found.items() if len(matches) > 1],
        )
        ids = dict.fromkeys(matches[0] for matches in found.values() if len(matches) == 1)
        return Named(ids, notes.unresolved("include", unknown, ambiguous))
