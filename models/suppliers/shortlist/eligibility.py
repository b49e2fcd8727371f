"""The paper's first step: who may be listed, by the directory and an event's requirements."""

import numpy as np
from numpy.typing import NDArray

from purveyor.models.suppliers.ranking.scorer import Limits, SupplierScorer
from purveyor.models.suppliers.shortlist.supplier_index import Slots, SupplierIndex
from purveyor.schemas import limits
from purveyor.schemas.inputs import Requirements


class Eligibility:
    """Joins a scorer's suppliers to the directory's slots, and keeps up as the directory changes."""

    def __init__(self, scorer: SupplierScorer, directory: SupplierIndex, newcomer_events: int) -> None:
        self.directory = directory
        self.indices = {supplier: index for index, supplier in enumerate(scorer.suppliers)}
        # The extra last entry is for index -1, a supplier that the scorer does not know.
        self.is_newcomer = np.append(scorer.event_counts <= newcomer_events, True)
        self._newcomers = np.flatnonzero(self.is_newcomer[:-1])
        self._ids: list[str] = []
        self._revision = -1
        self.slot_indices = np.zeros(0, np.intp)
        self.slot_is_newcomer: Slots = np.zeros(0, bool)
        self._unblocked: NDArray[np.bool_] | None = None

    def catch_up(self) -> None:
        directory = self.directory
        if self._revision == directory.revision:
            return
        joined = self.slot_indices if self._ids is directory.ids else self.slot_indices[:0]
        added = np.array([self.indices.get(supplier, -1) for supplier in directory.ids[len(joined) :]], np.intp)
        self.slot_indices, self._ids, self._revision = np.append(joined, added), directory.ids, directory.revision
        self.slot_is_newcomer = self.is_newcomer[self.slot_indices]
        self._unblocked = None
        if blocked := [self.indices[supplier] for supplier in directory.blocked if supplier in self.indices]:
            self._unblocked = np.ones(len(self.indices), bool)
            self._unblocked[blocked] = False

    def included(self, requirements: Requirements | None) -> list[str]:
        if not requirements or not requirements.include:
            return []
        excluded = set(requirements.exclude or ())
        asked_for = dict.fromkeys(requirements.include[: limits.K])
        return [
            supplier for supplier in asked_for if supplier not in excluded and supplier not in self.directory.blocked
        ]

    def limits(self, requirements: Requirements | None, newcomer_slots: int) -> Limits:
        allowed = self._unblocked
        if requirements and (requirements.regions or requirements.capabilities):
            # A supplier that is not in the directory cannot be shown to meet them.
            allowed = np.zeros(len(self.indices) + 1, bool)
            allowed[self.slot_indices[np.flatnonzero(self.directory.meeting(requirements))]] = True
            allowed = allowed[:-1]
        elif requirements and requirements.exclude:
            allowed = np.ones(len(self.indices), bool) if allowed is None else allowed.copy()
            allowed[[self.indices[supplier] for supplier in requirements.exclude if supplier in self.indices]] = False
        forced = [self.indices[supplier] for supplier in self.included(requirements) if supplier in self.indices]
        return Limits(allowed, forced, self._newcomers, 3 * newcomer_slots)

    def why_short(self, requirements: Requirements | None, found: int, k: int) -> str:
        causes = []
        if requirements and requirements.regions:
            causes.append(f"serve {_some(requirements.regions, 'or')}")
        if requirements and requirements.capabilities:
            causes.append(f"have {_some(requirements.capabilities, 'and')}")
        if causes:
            causes[0] = f"are in the directory, {causes[0]}"
        if requirements and requirements.exclude:
            causes.append("are not excluded")
        if self.directory.blocked:
            causes.append("are not blocked")
        return f"Only {found} of {k} places are filled: no other suppliers {' and '.join(causes) or 'are known'}."


def _some(labels: list[str], joint: str) -> str:
    return f" {joint} ".join([*labels[:5], *[f"{len(labels) - 5} more"] * (len(labels) > 5)])
