"""Finding suppliers by name, and those that are likely to be one firm."""

from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches

from purveyor.models.suppliers.data.names import firm_key, id_of
from purveyor.models.suppliers.shortlist.shortlist import Shortlister
from purveyor.schemas.errors import UserError


@dataclass(frozen=True)
class FoundSupplier:
    supplier_id: str
    name: str | None
    events: int
    in_directory: bool
    blocked: bool
    reason: str | None  # of the block
    merged_into: str | None
    duplicates: list[str]  # likely ones, not yet merged with it


class SupplierSearch:
    def __init__(self, shortlister: Shortlister) -> None:
        shortlister.eligibility.catch_up()  # which tells the directory of every supplier in the model
        self._directory = shortlister.directory
        self._events = dict(zip(shortlister.scorer.suppliers, shortlister.scorer.event_counts.tolist(), strict=True))
        self._names, self._standing = self._directory.names, self._directory.standing
        for supplier in (*self._standing.rulings, *self._standing.kept.values()):
            self._names.add(supplier)
        self._alike: dict[str, set[str]] = {}
        for group in self._names.groups():
            for supplier in group:
                self._alike.setdefault(supplier, set()).update(group)

    def matching(self, text: str) -> list[FoundSupplier]:
        """Those whose id or name holds every word of the text, or is spelled like it; else the nearest spellings."""
        words = [id_of(word) for word in text.split()]
        letters = {supplier: f"{id_of(supplier)} {id_of(self._names.of(supplier) or '')}" for supplier in self._names}
        found = {supplier for supplier, own in letters.items() if all(word in own for word in words)}
        return self._described(found.union(self._names.spelled_like(text)) or self._nearest(text))

    def duplicates(self) -> list[list[FoundSupplier]]:
        """Groups that are not yet merged, each with its most active member first; the most active groups first."""
        groups = [self._described(group) for group in self._names.groups()]
        unmerged = [[one for one in group if not one.merged_into] for group in groups]
        return sorted(
            (group for group in unmerged if len(group) > 1),
            key=lambda group: (-sum(one.events for one in group), group[0].supplier_id),
        )

    def every_spelling(self, text: str) -> list[str]:
        """The ids of the firm that a text means. Raises UserError if it means none."""
        if found := self._known(text):
            return sorted(found)
        near = ", ".join(self._shown(one.supplier_id) for one in self.matching(text)[:5])
        raise UserError(f"No known supplier matches {text!r}." + (f" The nearest: {near}." if near else ""))

    def one(self, text: str) -> str:
        """The id that a text means, merged or not. Raises UserError unless there is exactly one."""
        found = [text] if text in (spellings := self.every_spelling(text)) else spellings
        found = [supplier for supplier in found if self._names.spelled_as(text, supplier)] or found
        if len(found) > 1:
            raise UserError(f"Several suppliers match {text!r}: {', '.join(map(self._shown, found))}. Give the id.")
        return found[0]

    def _known(self, text: str) -> set[str]:
        return set(self._names.spelled_like(text)) - self._standing.forgotten

    def _nearest(self, text: str) -> list[str]:
        keys = {firm_key(self._names.of(supplier) or supplier): supplier for supplier in self._names}
        return [keys[key] for key in get_close_matches(firm_key(text), keys, 5, 0.75)]

    def _shown(self, supplier: str) -> str:
        return f"{supplier} ({name})" if (name := self._names.of(supplier)) else supplier

    def _described(self, suppliers: Iterable[str]) -> list[FoundSupplier]:
        standing, found = self._standing, []
        for supplier in set(suppliers) - standing.forgotten:
            ruling, firm = (
                standing.rulings.get(standing.blocked.get(supplier, "")),
                standing.kept.get(supplier, supplier),
            )
            others = {standing.kept.get(other, other) for other in self._alike.get(supplier, ())} - {firm}
            found.append(
                FoundSupplier(
                    supplier,
                    self._names.of(supplier),
                    self._events.get(supplier, 0),
                    supplier in self._directory.slots,
                    supplier in standing.blocked,
                    ruling.reason if ruling else None,
                    standing.kept.get(supplier),
                    sorted(others),
                )
            )
        return sorted(found, key=lambda one: (-one.events, one.supplier_id))
