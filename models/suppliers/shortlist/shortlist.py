"""From events to shortlists with reasons. The stream, `score` and `evaluate` all come through here."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np

from purveyor.models.suppliers.data.query import TEXT_READ, Query, event_query, lot_ids, lot_query
from purveyor.models.suppliers.ranking.scorer import SupplierScorer
from purveyor.models.suppliers.shortlist.eligibility import Eligibility
from purveyor.models.suppliers.shortlist.fallback import MostActive
from purveyor.models.suppliers.shortlist.selection import Candidate, select
from purveyor.models.suppliers.shortlist.supplier_index import SupplierIndex
from purveyor.schemas import limits
from purveyor.schemas.inputs import ProcurementEvent
from purveyor.schemas.settings.suppliers import SupplierSettings
from purveyor.schemas.topics import EVENTS, message_id

DEFAULT_K = 10
CHUNK = 32  # queries scored at once: enough to share numpy's overheads, few enough to stay in the cache
LOT_ENTRIES = 10_000  # over all of an event's lots; more would not fit in one Kafka message
EXPLAINED_LOT_ENTRIES = 1_000  # the same, with reasons
POOL = 40  # candidates beyond k that diversity chooses among

SupplierEntry = dict[str, Any]
"""In the form of a RankedSupplier."""


def _length(query: Query, k: int, most: int) -> int:
    """A list grows past k to hold the suppliers that are asked for."""
    included = query.requirements.include if query.requirements else None
    return min(max(k, len(set(included or ()))), most, limits.K)


def _within_a_message(lots: list[dict[str, Any]], k: int) -> list[dict[str, Any]]:
    unexplained = sum(len(lot["suppliers"]) for lot in lots) > EXPLAINED_LOT_ENTRIES
    for lot in lots:
        if unexplained:
            lot["suppliers"] = [entry | {"reasons": []} for entry in lot["suppliers"]]
        if k * len(lots) > LOT_ENTRIES:
            lot.setdefault("note", f"An event's lots share {LOT_ENTRIES:,} places.")
    return lots


class Shortlister:
    def __init__(
        self, scorer: SupplierScorer, directory: SupplierIndex, settings: SupplierSettings, version: str | None = None
    ) -> None:
        """The directory may change between calls."""
        self._scorer, self._directory, self._settings, self._version = scorer, directory, settings, version
        self._eligibility = Eligibility(scorer, directory, settings.newcomer_events)
        self.basis = "most-active" if isinstance(scorer, MostActive) else "model"

    def answer(self, events: Sequence[ProcurementEvent], ids: Sequence[str] = ()) -> list[dict[str, Any]]:
        """For each event, a dict in the form of a SupplierRanking. Without `ids`, each comes from its event."""
        asked = []
        for event in events:
            whole, k = event_query(event), event.k or DEFAULT_K
            asked.append((whole, _length(whole, k, limits.K)))
            for lot in event.lots or ():
                query = lot_query(event, whole, lot)
                asked.append((query, _length(query, k, LOT_ENTRIES // len(event.lots or ()))))
        lists, answers = self.lists(asked), []
        ids = ids or [message_id(EVENTS.name, event.model_dump_json()) for event in events]
        for event, answer_id in zip(events, ids, strict=True):
            answer = {"id": answer_id, "model_version": self._version, "basis": self.basis, "event_id": event.event_id}
            answers.append(answer | next(lists))
            if event.lots:
                lots = [{"lot_id": lot_id, **next(lists)} for lot_id, _ in lot_ids(event)]
                answers[-1]["lots"] = _within_a_message(lots, event.k or DEFAULT_K)
        return answers

    def for_texts(self, texts: Sequence[tuple[str, str | None]], k: int = DEFAULT_K) -> list[list[SupplierEntry]]:
        """The suppliers best placed to supply things that are known only by a text and a category."""
        queries = [Query(f"{text} {category or ''}"[:TEXT_READ], category=category) for text, category in texts]
        return [found["suppliers"] for found in self.lists([(query, k) for query in queries])]

    def lists(self, asked: Sequence[tuple[Query, int]]) -> Iterator[dict[str, Any]]:
        """For each query and its k: `suppliers`, and a `note` if they are fewer."""
        self._eligibility.catch_up()
        found: dict[int, dict[str, Any]] = {}
        # Only queries that need as many candidates share a chunk, so that no answer depends on its batch.
        by_count: dict[int, list[int]] = {}
        for number, (query, k) in enumerate(asked):
            by_count.setdefault(self._candidates_needed(query, k), []).append(number)
        for count, numbers in by_count.items():
            for start in range(0, len(numbers), CHUNK):
                chunk = numbers[start : start + CHUNK]
                found.update(zip(chunk, self._chunk([asked[number] for number in chunk], count), strict=True))
        return (found[number] for number in range(len(asked)))

    def _slots(self, k: int) -> int:
        return min(self._settings.newcomer_slots, k // 2)

    def _candidates_needed(self, query: Query, k: int) -> int:
        included = len(query.requirements.include or ()) if query.requirements else 0
        return k + included + 3 * self._slots(k) + (POOL if self._settings.diversity else 0)

    def _chunk(self, asked: Sequence[tuple[Query, int]], count: int) -> Iterator[dict[str, Any]]:
        scorer, eligibility = self._scorer, self._eligibility
        bounds = [eligibility.limits(query.requirements, self._slots(k)) for query, k in asked]
        scored = scorer.score([query for query, _ in asked], bounds, count)
        order = np.argsort(-scored.scores, axis=1, kind="stable")
        # Those that have to be listed may come anywhere in the order.
        widths = [order.shape[1] if bound.forced or bound.newcomer_count else count for bound in bounds]
        order = order[:, : max(widths)]
        rows = np.arange(len(asked))[:, None]
        indices, ids = scored.suppliers[rows, order], scorer.suppliers
        columns = scored.scores[rows, order], order, indices, eligibility.is_newcomer[indices]

        chosen = []
        for (query, k), width, *row in zip(asked, widths, *(column.tolist() for column in columns), strict=True):
            pool = {
                ids[index]: Candidate(ids[index], score, [], position, index, newcomer)
                for score, position, index, newcomer in islice(zip(*row, strict=True), width)
                if score >= 0
            }
            if self._directory.slots:
                self._add_from_directory(pool, query, k)
            for supplier in eligibility.included(query.requirements):
                candidate = pool.setdefault(supplier, Candidate(supplier, 0.0, []))
                candidate.included = True
                candidate.reasons.insert(0, "Asked for in the event's requirements")
            chosen.append(select(list(pool.values()), k, self._slots(k), self._settings.diversity, scorer.factors))

        explained = scored.explain([[entry.position for entry in entries if entry.position >= 0] for entries in chosen])
        for (query, k), entries, reasons in zip(asked, chosen, map(iter, explained), strict=True):
            found: dict[str, Any] = {
                "suppliers": [
                    {
                        "supplier_id": entry.supplier_id,
                        "score": round(entry.score, 5),
                        "reasons": entry.reasons + next(reasons) if entry.position >= 0 else entry.reasons,
                    }
                    for entry in entries
                ]
            }
            if len(entries) < k:
                found["note"] = eligibility.why_short(query.requirements, len(entries), k)
            yield found

    def _add_from_directory(self, pool: dict[str, Candidate], query: Query, k: int) -> None:
        """Add newcomers by what their entries say, then fill any places left with entries that merely qualify."""
        directory, eligibility = self._directory, self._eligibility
        qualified = directory.meeting(query.requirements)
        text = f"{query.text} {query.category or ''}"
        matches = directory.search(text, qualified & eligibility.slot_is_newcomer, k, self._scorer.commonness)
        # History cannot say what a description is worth. A close match rivals the best known supplier, and beats it
        # on words that history has never seen. Each further match counts for less, so that a large directory does
        # not crowd out those with a record.
        best = max(0.2, max((candidate.score for candidate in pool.values()), default=0))
        for rank, match in enumerate(matches):
            score = min(best * min(1.5 * match.cosine, 1) * (0.9 + 0.6 * match.novelty), 1) / (1 + rank)
            index = eligibility.indices.get(match.supplier_id, -1)
            candidate = pool.setdefault(match.supplier_id, Candidate(match.supplier_id, 0, [], -1, index, True))
            if score > candidate.score:
                candidate.score = score
                candidate.reasons.append(f"Its directory entry matches: {', '.join(match.words[:4])}")
                if index < 0:
                    candidate.reasons.append("Has no record yet")

        lacking = k - len(pool)
        if slots := self._slots(k):
            lacking = max(lacking, slots - sum(candidate.newcomer for candidate in pool.values()))
        if lacking > 0:
            unknown = (directory.ids[slot] for slot in np.flatnonzero(qualified & (eligibility.slot_indices < 0)))
            for supplier in islice((supplier for supplier in unknown if supplier not in pool), lacking):
                pool[supplier] = Candidate(supplier, 0.0, ["Is in the directory, with no record yet"], newcomer=True)
