"""Why a supplier is listed, from the ranker's own workings.

A group of inputs contributes the slope of the score by each, times how far each is from the mean of the query's
candidates. A group that raised the score gives a reason, the largest first.
"""

from collections.abc import Sequence
from datetime import date, timedelta
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from purveyor.models.suppliers.data.query import Query
from purveyor.models.suppliers.data.terms import STOP_TERMS, STOP_WORDS
from purveyor.models.suppliers.data.vocabulary import Encoded, Vocabulary
from purveyor.models.suppliers.ranking.evidence import RECENT_GROUPS, Evidence
from purveyor.models.suppliers.ranking.features import FEATURE_GROUPS, SupplierFeatures
from purveyor.models.suppliers.ranking.ranker import HEADS, Pass, Ranker
from purveyor.models.suppliers.ranking.recent_events import RecentEvents
from purveyor.models.suppliers.ranking.scorer import Picks, Reasons, events_in_words

GROUPS = ("similar", "terms", "purchaser", "region", "category")
SIMILAR, TERMS, PURCHASER, REGION, CATEGORY = range(len(GROUPS))
NOTABLE = 0.05  # logits
COMMON, COMMON_IF_SHORT = 0.4, 0.05  # of the past events; a word that is in more, like "for", is no reason
ALIKE = 0.1  # the least cosine of two texts for their events to be called similar


@lru_cache(8192)
def _last_active(day: int) -> str:
    return f"Last active on {date(1970, 1, 1) + timedelta(day)}"


@lru_cache(8192)
def _record(events: int, awards: int, where: str) -> str:
    return f"Took part in {events_in_words(events)} {where}" + (f" and won {awards}" if awards else "")


class Explainer:
    def __init__(self, vocabulary: Vocabulary, signals: SupplierFeatures, recent: RecentEvents) -> None:
        self._terms, self._signals, self._recent = vocabulary.terms, signals, recent
        self._groups = np.equal.outer([*["similar"] * HEADS, *FEATURE_GROUPS, *RECENT_GROUPS], GROUPS).astype(
            np.float32
        )
        # Whole words make readable reasons; facets, stems, pairs and numbers do not.
        self._readable = np.zeros(len(vocabulary.terms), bool)
        learned = slice(vocabulary.facet_count, len(signals.fm.term_factors))
        self._readable[learned] = [
            (len(term) > 2 and term.isalpha() and term not in STOP_WORDS)
            or not (term.isascii() or " " in term or "-" in term)
            for term in vocabulary.terms[learned]
        ]
        short = np.array([len(term) == 3 and term.isascii() for term in vocabulary.terms], bool)
        self._readable &= np.exp(-vocabulary.idf) < np.where(short, COMMON_IF_SHORT, COMMON)

        self._telling = np.array([term not in STOP_TERMS and " " not in term for term in vocabulary.terms], bool)
        self._telling[: vocabulary.facet_count] = False

    def guesses(self, encoded: Encoded, evidence: Evidence) -> list[bool]:
        """Whether no known event shares a telling word with the query."""
        x, near = encoded.x, evidence.neighbours
        telling = np.diff(self._telling[x.indices].nonzero()[0].searchsorted(x.indptr)) > 0
        # The cosines of training leave unknown words out, so a lone "supply" would look like a close match.
        counted = telling[:, None] | (near.events >= len(self._signals.past.ids))
        return list((near.cosines * counted).max(axis=1) < ALIKE)

    def explain(
        self, queries: Sequence[Query], encoded: Encoded, evidence: Evidence, ranker: Ranker, run: Pass, picks: Picks
    ) -> Reasons:
        owners = np.arange(len(picks)).repeat(list(map(len, picks)))
        positions = np.array([pick for picked in picks for pick in picked], np.intp)
        places = owners * evidence.suppliers.shape[1] + positions

        _, slopes = ranker.blend.slopes(run.units[places], np.ones((len(places), 1), np.float32))
        usual = run.inputs.reshape(*evidence.suppliers.shape, -1).mean(axis=1)
        contributions = (slopes * (run.inputs[places] - usual[owners])) @ self._groups[: slopes.shape[1]]
        # The record with this purchaser is told whenever there is one.
        contributions[:, PURCHASER] = np.maximum(contributions[:, PURCHASER], NOTABLE)
        rows = zip(
            owners.tolist(),
            (-contributions).argsort(axis=1, kind="stable").tolist(),
            (contributions >= NOTABLE).sum(axis=1).tolist(),
            self._similar_events(evidence, run, owners, places),
            self._matching_terms(encoded, evidence, picks),
            evidence.tallies[owners, positions].tolist(),
            evidence.last_days[owners, positions].tolist(),
            strict=True,
        )
        places_of = [
            ("of this purchaser", f"in region {query.region}", f"in category {query.category}") for query in queries
        ]
        reasons: Reasons = [[] for _ in picks]
        for owner, order, notable, similar, terms, tallies, last_day in rows:
            found = []
            for group in order[:notable]:
                if group >= PURCHASER:
                    events, awards = tallies[1 + group - PURCHASER]
                    if events:
                        found.append(_record(events, awards, places_of[owner][group - PURCHASER]))
                elif reason := similar if group == SIMILAR else terms:
                    found.append(reason)
            if not found:
                found.append(_record(tallies[0][0], 0, "in all"))
            if last_day > 0:
                found.append(_last_active(int(last_day)))
            reasons[owner].append(found)
        return reasons

    def _similar_events(
        self, evidence: Evidence, run: Pass, owners: NDArray[np.intp], places: NDArray[np.intp]
    ) -> list[str]:
        """For each pick, the two similar events that gave it the most votes."""
        near = evidence.neighbours
        say = run.say.sum(axis=2) * (near.cosines >= ALIKE)
        votes = evidence.took_part.reshape(-1, say.shape[1])[places] * say[owners]
        counts, first = (votes > 0).sum(axis=1), votes.argmax(axis=1)
        votes[np.arange(len(votes)), first] = 0
        return [
            f"Took part in {count} similar events, such as {self._cited(one)} and {self._event(two)[0]}"
            if count > 1
            else f"Took part in the similar event {self._cited(one)}" * count
            for count, one, two in zip(
                counts.tolist(),
                near.events[owners, first].tolist(),
                near.events[owners, votes.argmax(axis=1)].tolist(),
                strict=True,
            )
        ]

    def _event(self, number: int) -> tuple[str, str]:
        """A neighbour's id and title."""
        past, recent = self._signals.past, self._recent
        if number < len(past.ids):
            return past.ids[number], past.titles[number]
        return recent.ids[number - len(past.ids)], recent.titles[number - len(past.ids)]

    def _cited(self, number: int) -> str:
        return '{} ("{}")'.format(*self._event(number))

    def _matching_terms(self, encoded: Encoded, evidence: Evidence, picks: Picks) -> list[str]:
        """For each pick, the words that added most to its score in the FM."""
        fm, x, spell, found = self._signals.fm, encoded.fm_x, self._terms.__getitem__, []
        (readable,) = self._readable[x.indices].nonzero()
        terms, weights, starts = x.indices[readable], x.data[readable], readable.searchsorted(x.indptr).tolist()
        for row, picked in enumerate(picks):
            span = slice(starts[row], starts[row + 1])
            suppliers = evidence.suppliers[row][list(picked)]
            factors = (
                fm.supplier_factors.take(suppliers, 0, mode="clip") * (suppliers < len(fm.supplier_factors))[:, None]
            )
            drivers = fm.drivers(terms[span], weights[span], factors)
            found += [f"Matching terms: {', '.join(map(spell, best))}" if best else "" for best in drivers]
        return found
