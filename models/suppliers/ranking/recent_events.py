"""Outcomes that came after training. They count at once: as similar events, as track records and as new suppliers.

The index only grows. An event that changes takes a new row, and its old row is left dead until the next clean-up.
"""

import math
from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any
from zlib import crc32

import numpy as np
from numpy.typing import DTypeLike, NDArray

from purveyor.models.suppliers.data.history import AWARDED, stage_weights
from purveyor.models.suppliers.data.query import EventOutcome, Query
from purveyor.models.suppliers.data.sparse_rows import SparseRows
from purveyor.models.suppliers.data.terms import FACETS, facets
from purveyor.models.suppliers.data.vocabulary import Encoded, Vocabulary
from purveyor.models.suppliers.fm.model import Floats, unit
from purveyor.models.suppliers.ranking.features import SupplierFeatures
from purveyor.models.suppliers.ranking.scorer import largest
from purveyor.models.suppliers.ranking.similar_events import BONUSES, title
from purveyor.schemas.settings.suppliers import SupplierSettings

RECENT_NEIGHBOURS = 32
SEARCH_BUDGET = 30_000  # postings visited for one query; the rarest terms are looked up first
FM_BONUS = 0.3  # times the cosine in the FM, which finds events of the same trade in other words
FRESHNESS, FRESH_DAYS = 0.2, 14  # the bonus of an event of today, and the days in which it halves
HALF_LIVES = np.array([[3], [45]], np.float32)  # days
TALLIED = [FACETS.index(facet) for facet in ("purchaser", "region", "category")]
SCOPES = 1 + len(TALLIED)  # all events, and those that share each of these facets with the query


class _Column:
    """An array that grows at its end."""

    def __init__(self, dtype: DTypeLike, *shape: int) -> None:
        self._room = np.zeros((1, *shape), dtype)
        self.values: NDArray[Any] = self._room[:0]

    def extend(self, rows: Any) -> None:
        start, end = len(self.values), len(self.values) + len(rows)
        if end > len(self._room):
            self._room = np.concatenate([self.values, np.zeros((end, *self._room.shape[1:]), self._room.dtype)])
        self._room[start:end] = rows
        self.values = self._room[:end]


@dataclass(frozen=True)
class RecentSearch:
    """The recent events as one query sees them."""

    counts: NDArray[np.bool_]  # by event: false for dead rows and for the query's own event
    ages: Floats  # by event, in days
    facets: NDArray[np.int32]  # the query's
    nearest: NDArray[np.intp]
    cosines: Floats  # of the nearest, like the next
    closeness: Floats


@dataclass(frozen=True)
class RecentRecords:
    """For one query's candidates."""

    shares: Floats  # candidates by SCOPES by HALF_LIVES: its share of those events, decayed
    tallies: NDArray[np.int32]  # candidates by SCOPES by (events, awards)
    last_days: NDArray[np.float64]  # -inf with no recent event


class RecentEvents:
    def __init__(self, vocabulary: Vocabulary, signals: SupplierFeatures) -> None:
        self._vocabulary, self._fm, self._past = vocabulary, signals.fm, signals.past
        self._trained_until = signals.last_day
        self.suppliers = list(signals.suppliers)
        """Those of training, then each new one in the order of its coming."""
        self._numbers = {supplier: number for number, supplier in enumerate(self.suppliers)}
        self._clear()

    def _clear(self) -> None:
        self._held: dict[str, tuple[int, EventOutcome]] = {}  # by event id, with its row
        self._postings: defaultdict[int | str, array[int]] = defaultdict(partial(array, "i"))
        self._facet_numbers: dict[str, int] = {}
        self.ids: list[str] = []
        self.titles: list[str] = []
        self.alive, self.days = _Column(bool), _Column(np.float64)
        self.log_values, self.sizes, self._lengths = _Column(np.float32), _Column(np.float32), _Column(np.float32)
        self._masses = _Column(np.float32)
        self._tie_breaks = _Column(np.float64)  # from the ids, so that the order of arrival decides nothing
        self.facets = _Column(np.int32, len(FACETS))
        self.directions = _Column(np.float32, self._fm.term_factors.shape[1])
        # A part is one supplier's in one event, less what training already knew of it.
        self._starts, self._events, self._takers = _Column(np.int32), _Column(np.int32), _Column(np.int32)
        self._weights, self._firsts, self._wins = _Column(np.float32), _Column(bool), _Column(bool)
        self._starts.extend([0])

    def __len__(self) -> int:
        return len(self._held)

    @property
    def parts(self) -> SparseRows:
        """Events by suppliers."""
        return SparseRows(self._weights.values, self._takers.values, self._starts.values, len(self.suppliers))

    def event_counts(self) -> NDArray[np.intp]:
        """By supplier."""
        counted = self._firsts.values & self.alive.values[self._events.values]
        return np.bincount(self._takers.values[counted], minlength=len(self.suppliers))

    def learn(self, outcomes: Iterable[EventOutcome], settings: SupplierSettings) -> None:
        news = {outcome.event_id: outcome for outcome in outcomes}
        for event_id in news.keys() & self._held.keys():
            self.alive.values[self._held.pop(event_id)[0]] = False
        if len(self.ids) > 2 * len(self._held) + 500:
            news = {event_id: outcome for event_id, (_, outcome) in self._held.items()} | news
            self._clear()
        queries, worth = [], stage_weights(settings)
        for outcome in news.values():
            trained = self._trained_rows.get(outcome.event_id)
            query = outcome.query or (None if trained is None else self._as_trained(trained))
            if query is not None and self._add_parts(outcome, trained, worth):
                queries.append(query)
        if queries:
            self._add_events(queries)
        if (excess := len(self._held) - settings.recent_events) > 0:
            (rows,) = self.alive.values.nonzero()
            for row in rows[self.days.values[rows].argsort(kind="stable")[:excess]].tolist():
                self.alive.values[self._held.pop(self.ids[row])[0]] = False

    @cached_property
    def _trained_rows(self) -> dict[str, int]:
        """An event's own row comes before those of its lots."""
        return dict(zip(reversed(self._past.ids), range(len(self._past.ids) - 1, -1, -1), strict=True))

    def _as_trained(self, row: int) -> Query:
        """What the model keeps of an event, for an outcome that comes without it."""
        past, terms = self._past, self._vocabulary.terms
        purchaser, region, category = (
            terms[term].partition("=")[2] if term >= 0 else None for term in past.facets[TALLIED, row]
        )
        return Query(past.titles[row], purchaser, category, region, day=self._trained_until - float(past.ages[row]))

    def _add_parts(self, outcome: EventOutcome, trained: int | None, worth: Sequence[float]) -> bool:
        """False if training knew it all."""
        known: dict[int, float] = {}
        if trained is not None:
            span = slice(*self._past.parts.indptr[trained : trained + 2])
            known = dict(
                zip(self._past.parts.indices[span].tolist(), self._past.parts.data[span].tolist(), strict=True)
            )
        parts = []
        for supplier, stage in sorted(outcome.stages.items()):
            number = self._numbers.setdefault(supplier, len(self.suppliers))
            if number == len(self.suppliers):
                self.suppliers.append(supplier)
            before = known.get(number, 0)
            if worth[stage] - before > 1e-3:
                won = stage >= AWARDED and before < worth[AWARDED] - 1e-3
                parts.append((len(self.ids), number, worth[stage] - before, not before, won))
        if not parts:
            return False
        columns = self._events, self._takers, self._weights, self._firsts, self._wins
        for column, values in zip(columns, zip(*parts, strict=True), strict=True):
            column.extend(values)
        size = max(len(outcome.stages), len(known))
        self._starts.extend([len(self._takers.values)])
        self.sizes.extend([size])
        self._masses.extend([sum(part[2] for part in parts) / math.sqrt(size)])
        self._held[outcome.event_id] = len(self.ids), outcome
        self._tie_breaks.extend([crc32(outcome.event_id.encode()) * 1e-18])
        self.ids.append(outcome.event_id)
        return True

    def _add_events(self, queries: Sequence[Query]) -> None:
        encoded, numbers = self._vocabulary.encode(queries), self._facet_numbers
        for query, span in zip(queries, encoded.x.spans(), strict=True):
            terms, weights = self._terms(query, encoded.x.indices[span])
            for term in terms:
                self._postings[term].append(len(self.titles))
            self._lengths.extend([math.sqrt(weights.sum()) + 1e-6])
            own = facets(query)[: len(FACETS)]
            self.facets.extend([[numbers.setdefault(facet, len(numbers)) if facet else -2 for facet in own]])
            self.titles.append(title(query.text))
        self.alive.extend([True] * len(queries))
        self.days.extend([query.day for query in queries])
        self.log_values.extend(encoded.log_values)
        self.directions.extend(self.directions_of(encoded))

    def directions_of(self, encoded: Encoded) -> Floats:
        return unit(self._fm.embed(encoded.fm_x))

    def _terms(self, query: Query, columns: NDArray[np.int32]) -> tuple[list[int | str], Floats]:
        """The terms of a text, and their weights. A word that training never saw is its own key.

        A shared term adds its IDF to a cosine, not the square as in training, so that one rare word decides less.
        """
        vocabulary = self._vocabulary
        columns, unknown = columns[columns >= vocabulary.facet_count], vocabulary.unknown_words(query.text)
        weights = np.append(vocabulary.idf[columns], np.full(len(unknown), vocabulary.idf[-1], np.float32))
        return [*columns.tolist(), *unknown], weights

    def search(
        self, query: Query, encoded: Encoded, row: int, direction: Floats, today: float, delay: float | None
    ) -> RecentSearch:
        """`row` is the query's in `encoded`, and `direction` its place in the FM.

        A backtest gives a `delay`, to hide the events that are younger.
        """
        days, counts = self.days.values, self.alive.values.copy()
        if query.event_id in self._held:
            counts[self._held[query.event_id][0]] = False
        if delay is not None:
            counts &= days <= today - delay
        ages = np.fmax(np.abs(today - days), 0).astype(np.float32)  # an undated event is of today

        terms, weights = self._terms(query, encoded.x.indices[slice(*encoded.x.indptr[row : row + 2])])
        postings = [self._postings.get(term, b"") for term in terms]
        sizes = np.fromiter(map(len, postings), np.intp, len(postings))
        visited = sizes.argsort(kind="stable")
        visited = visited[: 1 + sizes[visited].cumsum().searchsorted(SEARCH_BUDGET)]
        holders = np.frombuffer(b"".join([postings[term] for term in visited.tolist()]), np.intc)
        cosines = np.zeros(len(days), np.float32)
        np.add.at(cosines, holders, weights[visited].repeat(sizes[visited]))
        cosines /= self._lengths.values * np.float32(math.sqrt(weights.sum()) + 1e-6)

        own = np.array([self._facet_numbers.get(facet, -1) for facet in facets(query)[: len(FACETS)]], np.int32)
        closeness = cosines + FM_BONUS * (self.directions.values @ direction) + FRESHNESS * np.exp2(ages / -FRESH_DAYS)
        for facet, bonus in BONUSES.items():
            closeness += (self.facets.values[:, facet] == own[facet]) * np.float32(bonus)
        untied = np.where(counts, closeness + self._tie_breaks.values, -np.inf)
        nearest = largest(untied, RECENT_NEIGHBOURS)
        nearest = nearest[np.argsort(-untied[nearest])]
        nearest = nearest[counts[nearest]]
        return RecentSearch(counts, ages, own, nearest, cosines[nearest], closeness[nearest])

    def records(self, search: RecentSearch, places: NDArray[np.int32], count: int) -> RecentRecords:
        """`places` has, by supplier, its place from 1 among the query's `count` candidates, or 0."""
        (parts,) = places.take(self._takers.values).nonzero()
        parts = parts[search.counts[self._events.values[parts]]]
        events, owners = self._events.values[parts], places[self._takers.values[parts]] - 1
        decay = np.exp2(search.ages / -HALF_LIVES) * search.counts
        amounts = decay[:, events] * (self._weights.values[parts] / np.sqrt(self.sizes.values[events]))
        amounts = np.concatenate([amounts, [self._firsts.values[parts], self._wins.values[parts]]])
        masses = decay * self._masses.values
        sums, totals = np.empty((count, SCOPES, len(amounts))), np.empty((SCOPES, len(HALF_LIVES)))
        scopes = [search.counts, *(self.facets.values[:, facet] == search.facets[facet] for facet in TALLIED)]
        for scope, inside in enumerate(scopes):
            (some,) = inside[events].nonzero()
            totals[scope] = masses @ inside
            sums[:, scope] = np.transpose([np.bincount(owners[some], row, count) for row in amounts[:, some]])
        last_days = np.full(count, -np.inf)
        np.fmax.at(last_days, owners, self.days.values[events])
        shares, tallies = np.split(sums, [len(HALF_LIVES)], axis=2)
        return RecentRecords((shares / (totals + 1)).astype(np.float32), tallies.astype(np.int32), last_days)

    def today(self, day: float) -> float:
        """An undated query is as late as the latest event."""
        return float(np.fmax.reduce(self.days.values, initial=self._trained_until)) if math.isnan(day) else day
