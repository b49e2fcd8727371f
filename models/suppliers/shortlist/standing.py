"""Which suppliers are blocked, and which are duplicates of others."""

import math
from dataclasses import dataclass, replace

from purveyor.models.suppliers.data.names import SupplierNames, firm_key, kept_ids
from purveyor.schemas.inputs import SupplierDecision


@dataclass(frozen=True, slots=True)
class Ruling:
    """A block, or the lifting of one."""

    blocked: bool
    at: float  # only the order matters
    reason: str | None = None


class Standing:
    def __init__(self, names: SupplierNames) -> None:
        self._names = names
        self.rulings: dict[str, Ruling] = {}  # by supplier, the latest
        self._merges: dict[tuple[str, str], float] = {}
        self.forgotten: set[str] = set()
        self._changes = 0
        self._worked_out: tuple[int, int] | None = None
        self._kept: dict[str, str] = {}
        self._blocked: dict[str, str] = {}

    @property
    def revision(self) -> tuple[int, int]:
        return self._changes, self._names.revision

    def rule(self, supplier_id: str, ruling: Ruling) -> None:
        """Of two rulings on a supplier the later holds, in whichever order they come."""
        if (held := self.rulings.get(supplier_id)) is None or held.at <= ruling.at:
            reason = ruling.reason or (held.reason if held and held.blocked == ruling.blocked else None)
            self.rulings[supplier_id] = replace(ruling, reason=reason)
            self._changes += 1

    def decide(self, decision: SupplierDecision, at: float) -> None:
        if decision.same_as is None:
            self.rule(decision.supplier_id, Ruling(bool(decision.blocked), at, decision.reason))
        else:
            self._merges[decision.supplier_id, decision.same_as] = at
            self._changes += 1

    def undo_merge(self, supplier_id: str, same_as: str) -> None:
        self._merges.pop((supplier_id, same_as), None)
        self._changes += 1

    def set_forgotten(self, supplier_id: str, forgotten: bool) -> None:
        """The serving model still knows a supplier that was forgotten, and must not list it."""
        if forgotten:
            self.rulings.pop(supplier_id, None)
        if forgotten != (supplier_id in self.forgotten):
            self.forgotten ^= {supplier_id}
            self._changes += 1

    @property
    def merges(self) -> list[tuple[str, str]]:
        """Each duplicate with the id to keep, oldest first."""
        return sorted(self._merges, key=lambda pair: (self._merges[pair], pair))

    @property
    def kept(self) -> dict[str, str]:
        """By duplicate, the id that is listed in its place."""
        self._work_out()
        return self._kept

    @property
    def blocked(self) -> dict[str, str]:
        """Everyone who may not be listed, each with the id whose block that is due to."""
        self._work_out()
        return self._blocked

    def _work_out(self) -> None:
        if self._worked_out == self.revision:
            return
        self._worked_out, self._kept = self.revision, kept_ids(self.merges)
        self._blocked = {supplier_id: supplier_id for supplier_id in self.forgotten}
        firms: dict[str, list[str]] = {}
        for duplicate, kept in self._kept.items():
            firms.setdefault(kept, [kept]).append(duplicate)
        never = Ruling(False, -math.inf)
        for supplier_id, ruling in self.rulings.items():
            if ruling.blocked:
                self._blocked[supplier_id] = supplier_id
                for other in self._spellings(supplier_id):
                    # Another spelling escapes the block only by an unblock of its own, made with it or after it.
                    if self.rulings.get(other, never).at < ruling.at:
                        self._blocked.setdefault(other, supplier_id)
        for supplier_id, cause in list(self._blocked.items()):
            for other in firms.get(self._kept.get(supplier_id, supplier_id), ()):
                self._blocked.setdefault(other, cause)

    def _spellings(self, supplier_id: str) -> list[str]:
        """Two entries that have ids of their own are two suppliers, even if they have one name."""
        found = list(self._names.spelled_like(supplier_id))
        if name := self._names.of(supplier_id):
            found += [other for other in self._names.spelled_like(name) if firm_key(other) == firm_key(name)]
        return found
