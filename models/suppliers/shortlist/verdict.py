"""Where any one supplier stands for an event, and why."""

from dataclasses import dataclass, field

from purveyor.models.suppliers.data.query import event_query
from purveyor.models.suppliers.shortlist.shortlist import DEFAULT_K, Shortlister, Wanted
from purveyor.schemas.inputs import ProcurementEvent


@dataclass(frozen=True)
class Verdict:
    event_id: str
    supplier_id: str
    name: str | None
    listed: bool
    cause: str
    rank: int | None = None
    score: float | None = None
    reasons: list[str] = field(default_factory=list)


def verdict(shortlister: Shortlister, event: ProcurementEvent, supplier: str) -> Verdict:
    """`supplier` is an id that `Eligibility.resolve` gave."""
    query, directory = event_query(event), shortlister.directory
    who = event.event_id, supplier, directory.names.of(supplier)
    if cause := directory.standing.blocked.get(supplier):
        ruling = directory.standing.rulings.get(cause)
        through = "" if cause == supplier else f" as {cause}, which is taken to be the same firm"
        return Verdict(
            *who, False, f"It is blocked{through}{f': {ruling.reason}' if ruling and ruling.reason else ''}."
        )

    everyone = len(shortlister.scorer.suppliers) + len(directory.slots)
    (listed,) = shortlister.lists([Wanted(query, event.k or DEFAULT_K)])
    for rank, entry in enumerate(listed.entries, 1):
        if entry["supplier_id"] == supplier:
            cause = " ".join([f"It is number {rank} on the list.", *listed.notes[: listed.is_guess]])
            return Verdict(*who, True, cause, rank, entry["score"], entry["reasons"])
    if unmet := shortlister.eligibility.unmet(supplier, query.conditions):
        return Verdict(*who, False, unmet)

    above = {entry["supplier_id"] for entry in listed.entries}
    (whole,) = shortlister.lists([Wanted(query, everyone, everyone)])
    rest = [entry for entry in whole.entries if entry["supplier_id"] not in above]
    for rank, entry in enumerate(rest, len(above) + 1):
        if entry["supplier_id"] == supplier:
            last = min(one["score"] for one in listed.entries)
            cause = f"It is number {rank:,} of {len(whole.entries):,}, and the list has {len(above)} places. "
            if entry["score"] <= last:
                cause += f"Its score is {entry['score']:.3g}, and the lowest on the list is {last:.3g}."
            else:
                cause += "It was passed over for variety, for a kept place, or in the first choice of candidates."
            return Verdict(*who, False, cause, rank, entry["score"], entry["reasons"])
    return Verdict(*who, False, "It has taken part in no other event, and has no directory entry.")
