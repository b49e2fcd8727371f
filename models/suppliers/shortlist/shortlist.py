"""From events to shortlists with reasons. The stream, HTTP, `score` and `evaluate` all come through here."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from purveyor.models.suppliers.data.query import TEXT_READ, EventOutcome, Query, event_query, lot_ids, lot_query
from purveyor.models.suppliers.ranking.scorer import SupplierScorer
from purveyor.models.suppliers.shortlist import notes
from purveyor.models.suppliers.shortlist.eligibility import Eligibility, Eligible
from purveyor.models.suppliers.shortlist.fallback import MostActive
from purveyor.models.suppliers.shortlist.message_size import (
    EXPLAINED_LOT_ENTRIES,
    LOT_ENTRIES,
    Ranking,
    add_note,
    fitted,
)
from purveyor.models.suppliers.shortlist.selection import Candidate, select
from purveyor.models.suppliers.shortlist.supplier_index import SupplierIndex
from purveyor.schemas import limits
from purveyor.schemas.inputs import ProcurementEvent
from purveyor.schemas.settings.suppliers import SupplierSettings
from purveyor.schemas.topics import EVENTS, message_id

DEFAULT_K = 10
CHUNK = 32  # queries scored at once: enough to share numpy's overheads, few enough to stay in the cache
HELD_ENTRIES = 2_000  # lists are worked out together until they have so many, which bounds the memory
POOL = 40  # candidates beyond k that diversity chooses among
GUESS = "A guess: no past event resembles this"

SupplierEntry = dict[str, Any]
"""In the form of a RankedSupplier."""


@dataclass(frozen=True, slots=True)
class Wanted:
    """A list that is asked for."""

    query: Query
    k: int
    most: int = limits.K  # it grows past k, up to here, to hold the suppliers in `include`
    explained: bool = True

    @property
    def longest(self) -> int:
        return min(max(self.k, len(self.query.conditions.include)), self.most)


@dataclass(frozen=True, slots=True)
class Listed:
    entries: list[SupplierEntry]
    notes: list[str]
    is_guess: bool

    def as_message(self) -> Ranking:
        return {"suppliers": self.entries, "note": " ".join(self.notes)} if self.notes else {"suppliers": self.entries}


def _wanted(event: ProcurementEvent) -> list[Wanted]:
    """The event's list, then those of its lots."""
    whole, k, lots = event_query(event), event.k or DEFAULT_K, event.lots or ()
    own = [Wanted(lot_query(event, whole, lot), k, min(LOT_ENTRIES // len(lots), limits.K)) for lot in lots]
    if sum(one.longest for one in own) > EXPLAINED_LOT_ENTRIES:
        own = [replace(one, explained=False) for one in own]
    return [Wanted(whole, k), *own]


def as_things_stand(ranking: Ranking, directory: SupplierIndex) -> Ranking:
    """An earlier answer, changed in place: with today's names, and without those that were blocked since."""
    for shortlist in ranking, *(ranking.get("lots") or ()):
        entries = [entry for entry in shortlist["suppliers"] if entry["supplier_id"] not in directory.standing.blocked]
        if gone := len(shortlist["suppliers"]) - len(entries):
            add_note(shortlist, notes.blocked_since(gone))
        shortlist["suppliers"] = [
            entry | {"name": directory.names.of(entry["supplier_id"]) or entry.get("name")} for entry in entries
        ]
    return ranking


class Shortlister:
    def __init__(
        self, scorer: SupplierScorer, directory: SupplierIndex, settings: SupplierSettings, version: str | None = None
    ) -> None:
        """The directory may change between calls."""
        self.scorer, self.directory, self._settings, self._version = scorer, directory, settings, version
        self._eligibility = Eligibility(scorer, directory, settings.newcomer_events)
        self.basis = "most-active" if isinstance(scorer, MostActive) else "model"

    @property
    def eligibility(self) -> Eligibility:
        self._eligibility.catch_up()
        return self._eligibility

    def learn(self, outcomes: Iterable[EventOutcome]) -> None:
        """Count outcomes from now on. Those that training saw are not counted twice."""
        kept = self.directory.standing.kept

        def merged(outcome: EventOutcome) -> EventOutcome:
            furthest_last = sorted(outcome.stages.items(), key=lambda part: part[1])
            return replace(outcome, stages={kept.get(one, one): stage for one, stage in furthest_last})

        self.scorer.learn(list(map(merged, outcomes) if kept else outcomes), self._settings)
        self._eligibility.counts_changed = True

    def answers(self, events: Sequence[ProcurementEvent], ids: Sequence[str] = ()) -> Iterator[Ranking]:
        """For each event, a dict in the form of a SupplierRanking. Without `ids`, each comes from its event."""
        ids = ids or [message_id(EVENTS.name, event.model_dump_json()) for event in events]
        wanted: list[Wanted] = []
        first = entries = 0
        for last, event in enumerate(events, 1):
            wanted += (own := _wanted(event))
            entries += sum(one.longest for one in own)
            if entries >= HELD_ENTRIES or last == len(events):
                lists = iter(self.lists(wanted))
                for number in range(first, last):
                    yield self._ranking(events[number], ids[number], lists)
                wanted, first, entries = [], last, 0

    def _ranking(self, event: ProcurementEvent, answer_id: str, lists: Iterator[Listed]) -> Ranking:
        ranking = {"id": answer_id, "model_version": self._version, "basis": self.basis, "event_id": event.event_id}
        ranking |= next(lists).as_message()
        if not event.lots:
            return fitted(ranking)
        lots = [{"lot_id": lot_id, **next(lists).as_message()} for lot_id, _ in lot_ids(event)]
        if (event.k or DEFAULT_K) * len(lots) > LOT_ENTRIES:
            for lot in lots:
                add_note(lot, f"An event's lots share {LOT_ENTRIES:,} places.")
        return fitted(ranking | {"lots": lots})

    def for_texts(self, texts: Sequence[tuple[str, str | None]], k: int = DEFAULT_K) -> list[list[SupplierEntry]]:
        """The suppliers best placed to supply things that are known only by a text and a category."""
        queries = [Query(f"{text} {category or ''}"[:TEXT_READ], category=category) for text, category in texts]
        return [
            [entry | {"reasons": [GUESS] * listed.is_guess + entry["reasons"]} for entry in listed.entries]
            for listed in self.lists([Wanted(query, k) for query in queries])
        ]

    def lists(self, wanted: Sequence[Wanted]) -> list[Listed]:
        self._eligibility.catch_up()
        found: dict[int, Listed] = {}
        # Only queries that need as many candidates share a chunk, so that no answer depends on its batch.
        by_count: dict[int, list[int]] = {}
        for number, one in enumerate(wanted):
            by_count.setdefault(self._candidates_needed(one), []).append(number)
        for count, numbers in by_count.items():
            for start in range(0, len(numbers), CHUNK):
                chunk = numbers[start : start + CHUNK]
                found.update(zip(chunk, self._chunk([wanted[number] for number in chunk], count), strict=True))
        return [found[number] for number in range(len(wanted))]

    def _slots(self, k: int) -> int:
        return min(self._settings.newcomer_slots, k // 2)

    def _candidates_needed(self, wanted: Wanted) -> int:
        k, settings = wanted.longest, self._settings
        included, duplicates = min(len(wanted.query.conditions.include), k), len(self.directory.standing.kept)
        return k + included + min(duplicates, 3 * k) + 3 * self._slots(k) + (POOL if settings.diversity else 0)

    def _chunk(self, wanted: Sequence[Wanted], count: int) -> Iterator[Listed]:
        scorer, eligibility, directory = self.scorer, self._eligibility, self.directory
        eligible = [eligibility.of(one.query.conditions, one.longest, self._slots(one.longest)) for one in wanted]
        scored = scorer.score([one.query for one in wanted], [one.limits for one in eligible], count)
        order = np.argsort(-scored.scores, axis=1, kind="stable")
        # Those that have to be listed may come anywhere in the order.
        widths = [order.shape[1] if one.limits.forced or one.limits.newcomer_count else count for one in eligible]
        order = order[:, : max(widths)]
        rows = np.arange(len(wanted))[:, None]
        indices, ids, kept = scored.suppliers[rows, order], scorer.suppliers, directory.standing.kept
        columns = [column.tolist() for column in (scored.scores[rows, order], order, indices)]
        columns.append(eligibility.is_newcomer[indices].tolist())

        chosen, lengths = [], []
        for one, allowed, width, *row in zip(wanted, eligible, widths, *columns, strict=True):
            k, pool = min(max(one.k, len(allowed.included)), one.most), dict[str, Candidate]()
            for score, position, index, newcomer in islice(zip(*row, strict=True), width):
                if score >= 0 and (supplier := kept.get(ids[index], ids[index])) not in pool:
                    pool[supplier] = Candidate(supplier, score, [], position, index, newcomer)
            if directory.slots:
                self._add_from_directory(pool, one.query, allowed, k)
            for supplier in allowed.included:
                candidate = pool.setdefault(supplier, Candidate(supplier, 0.0, []))
                candidate.included = True
                candidate.reasons.insert(0, "Asked for in the event's requirements")
            chosen.append(select(list(pool.values()), k, self._slots(k), self._settings.diversity, scorer.factors))
            lengths.append(k)

        picks = [
            [entry.position for entry in entries if entry.position >= 0 and one.explained]
            for one, entries in zip(wanted, chosen, strict=True)
        ]
        explained = scored.explain(picks) if any(picks) else [[] for _ in picks]
        for row_number, (one, entries, k) in enumerate(zip(wanted, chosen, lengths, strict=True)):
            reasons = iter(explained[row_number])
            for entry in entries:
                if not one.explained:
                    entry.reasons.clear()
                elif entry.position >= 0:
                    entry.reasons += next(reasons)
            is_guess = bool(scored.guesses and scored.guesses[row_number] and entries)
            is_guess = is_guess and not any(entry.matched for entry in entries)
            told = [notes.guess(one.query)] * is_guess + eligible[row_number].notes
            if len(entries) < k:
                state = {"has_directory": bool(directory.slots), "has_blocks": bool(directory.standing.blocked)}
                told.append(notes.short(one.query.conditions, len(entries), k, **state))
            yield Listed(list(map(self._entry, entries)), told, is_guess)

    def _entry(self, candidate: Candidate) -> SupplierEntry:
        return {
            "supplier_id": candidate.supplier_id,
            "name": self.directory.names.of(candidate.supplier_id),
            "score": round(candidate.score, 5),
            "reasons": candidate.reasons,
        }

    def _add_from_directory(self, pool: dict[str, Candidate], query: Query, allowed: Eligible, k: int) -> None:
        """Add newcomers by what their entries say, then fill any places left with entries that merely qualify."""
        directory, eligibility = self.directory, self._eligibility
        newcomers = allowed.slots & eligibility.slot_is_newcomer
        matches = directory.search(f"{query.text} {query.category or ''}", newcomers, k, self.scorer.commonness)
        # History cannot say what a description is worth. A close match rivals the best known supplier, and beats it
        # on words that history has never seen. Each further match counts for less, so that a large directory does
        # not crowd out those with a record.
        best = max(0.2, max((candidate.score for candidate in pool.values()), default=0))
        for rank, match in enumerate(matches):
            score = min(best * min(1.5 * match.cosine, 1) * (0.9 + 0.6 * match.novelty), 1) / (1 + rank)
            index = eligibility.indices.get(match.supplier_id, -1)
            candidate = pool.setdefault(match.supplier_id, Candidate(match.supplier_id, 0, [], -1, index, True))
            if score > candidate.score:
                candidate.score, candidate.matched = score, True
                candidate.reasons.append(f"Its directory entry matches: {', '.join(match.words[:4])}")
                if index < 0:
                    candidate.reasons.append("Has no record yet")

        lacking = k - len(pool)
        if slots := self._slots(k):
            lacking = max(lacking, slots - sum(candidate.newcomer for candidate in pool.values()))
        if lacking > 0:
            others = (directory.ids[slot] for slot in np.flatnonzero(newcomers))
            for supplier in islice((supplier for supplier in others if supplier not in pool), lacking):
                pool[supplier] = Candidate(supplier, 0.0, ["Is in the directory, with no record yet"], newcomer=True)
