"""Everything that is known about a query: its candidate suppliers, and the evidence for each."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import NDArray

from purveyor.models.suppliers.data.query import Query
from purveyor.models.suppliers.data.sparse_rows import SparseRows
from purveyor.models.suppliers.data.vocabulary import Encoded
from purveyor.models.suppliers.fm.model import Floats
from purveyor.models.suppliers.ranking.features import EVENT, PROFILE, TERMS, VALUE, FmScores, SupplierFeatures
from purveyor.models.suppliers.ranking.recent_events import (
    HALF_LIVES,
    RECENT_NEIGHBOURS,
    SCOPES,
    TALLIED,
    RecentEvents,
    RecentSearch,
)
from purveyor.models.suppliers.ranking.scorer import Limits, best_within
from purveyor.models.suppliers.ranking.similar_events import Neighbours
from purveyor.models.suppliers.ranking.track_records import new_profiles

CANDIDATES, WITH_RECENT = 64, 96
SHARPNESS = 10  # of the first, rough vote, which only chooses candidates
LAST_RESORT = -50  # the promise of a new supplier that no similar event votes for

RECENT_LIKENESS = 2  # further ways in which a neighbour is alike, once there are recent events
RECENT_GROUPS = (
    *(scope for scope in ("activity", "purchaser", "region", "category") for _ in HALF_LIVES),
    *["activity"] * 3,
    *["similar"] * 3,
    *["event"] * 2,
)
"""What each of a candidate's further features then speaks of."""


@dataclass(frozen=True)
class Evidence:
    suppliers: NDArray[np.intp]  # queries by candidates
    allowed: NDArray[np.bool_]  # the same; false where the limits left too few
    features: Floats  # queries by candidates by features
    neighbours: Neighbours  # recent events are numbered after those of training
    likeness: Floats  # queries by neighbours by the ways of being alike
    took_part: Floats  # queries by candidates by neighbours: the weight of its part in that event, or 0
    tallies: NDArray[np.int32]  # queries by candidates by SCOPES by (events, awards)
    last_days: NDArray[np.float64]  # queries by candidates

    @property
    def absent(self) -> NDArray[np.bool_]:
        """Queries by neighbours: true where there were too few events."""
        return np.isinf(self.neighbours.closeness)


@dataclass(frozen=True)
class _Ballots:
    """An entry for each participant of each neighbour."""

    cells: NDArray[np.intp]  # its query times the number of suppliers, plus its supplier
    neighbours: NDArray[np.intp]
    weights: Floats
    votes: Floats  # by cell, from 0 to 1
    say: Floats  # queries by neighbours

    @classmethod
    def of(cls, near: Neighbours, parts: SparseRows, suppliers: int, others: Floats | float = 1e-9) -> "_Ballots":
        """`others` is the say, by query, of events that are not among these neighbours."""
        say = np.exp(SHARPNESS * near.closeness)
        say /= say.sum(axis=1, keepdims=True) + others
        (present,) = say.ravel().nonzero()
        entries, sizes = parts.entries(near.events.ravel()[present])
        voters = present.repeat(sizes)
        queries, neighbours = np.divmod(voters, say.shape[1])
        cells, votes = queries * suppliers + parts.indices[entries], np.zeros(len(say) * suppliers, np.float32)
        np.add.at(votes, cells, say.ravel()[voters])
        return cls(cells, neighbours, parts.data[entries], votes, say)

    def took_part(self, places: NDArray[np.int32], count: int) -> Floats:
        """`places` is queries by suppliers: its place from 1 among the `count` candidates, or 0."""
        found = np.zeros((len(places), 1 + count, self.say.shape[1]), np.float32)
        found[self.cells // places.shape[1], places.ravel()[self.cells], self.neighbours] = self.weights
        return found[:, 1:]


def gather(
    signals: SupplierFeatures,
    encoded: Encoded,
    days: NDArray[np.float64],
    limits: Sequence[Limits] = (),
    count: int = 0,
    recent: "RecentView | None" = None,
) -> Evidence:
    """At least `count` candidates for each query. No candidate's features depend on which the others are."""
    trained = len(signals.suppliers)
    suppliers, rows = len(recent.events.suppliers) if recent else trained, np.arange(len(days))[:, None]
    embedded = signals.fm.embed(encoded.fm_x)
    scores = signals.fm.scores(embedded)
    best = scores.max(axis=1, keepdims=True)
    promise = np.full((len(days), suppliers), LAST_RESORT, np.float32)
    np.subtract(scores, best, out=promise[:, :trained])
    fm = FmScores(embedded, scores, best, np.log(np.exp(promise[:, :trained]).sum(axis=1, keepdims=True)))

    near = signals.past.nearest(encoded)
    ballots = _Ballots.of(near, signals.past.parts, suppliers)
    promise.ravel()[ballots.cells] += np.log1p(100 * ballots.votes[ballots.cells])
    if recent:
        # Recent events have little say where none is as close as the best of training.
        best_say = np.exp(SHARPNESS * near.closeness.max(axis=1, keepdims=True))
        recent_ballots = _Ballots.of(recent.near, recent.events.parts, suppliers, best_say)
        # Votes alone promise little, or one tender with a hundred bidders would crowd out every other candidate.
        cells = recent_ballots.cells
        votes = recent_ballots.votes[cells]
        promise.ravel()[cells] = np.maximum(promise.ravel()[cells] + np.log1p(50 * votes), np.log(5 * votes))
    chosen, allowed = best_within(promise, limits, max(count, WITH_RECENT if recent else CANDIDATES))
    places = np.zeros(promise.shape, np.int32)
    places[rows, chosen] = np.arange(1, chosen.shape[1] + 1)

    is_new, known = chosen >= trained, np.minimum(chosen, trained - 1)
    records = signals.records.find(encoded, known)
    records[is_new] = -1
    features = signals.of(known, encoded, fm, records)
    of_event = [
        fm.log_total[:, 0],
        near.cosines.max(axis=1),
        np.vecdot(ballots.say, np.log(near.sizes)),
        np.log(np.fmax(days - signals.last_day, 0) + 30),
    ]
    features[..., EVENT] = np.transpose(of_event)[:, None]
    tallies = np.zeros((*chosen.shape, SCOPES, 2), np.int32)
    tallies[:, :, 0, 0] = np.where(is_new, 0, signals.records.events[known])
    tallies[:, :, 1:] = signals.records.tallies[records[..., TALLIED]]
    last_days = np.where(is_new | (not signals.dated), -np.inf, signals.records.last_days[known])
    took_part = ballots.took_part(places, chosen.shape[1])
    if recent is None:
        return Evidence(
            chosen, allowed, features, near, near.likeness(encoded, embedded), took_part, tallies, last_days
        )

    lately = [recent.events.records(*each, chosen.shape[1]) for each in zip(recent.searches, places, strict=True)]
    recent_tallies = np.array([records.tallies for records in lately])
    recent_days = np.array([records.last_days for records in lately])
    tallies += recent_tallies
    votes = recent_ballots.votes.reshape(promise.shape)[rows, chosen]
    if is_new.any():  # the FM does not know them, so their votes stand in for its chances
        share = votes[is_new] + 1e-3
        features[is_new, TERMS] = np.transpose([np.log(share / 2), share, share / 2])
        features[is_new, VALUE] = 0, 0.7
        features[is_new, PROFILE] = new_profiles(*tallies[is_new][:, 0].T)
    recent_parts = recent_ballots.took_part(places, chosen.shape[1])
    cosines = np.sign(recent_parts) * recent.near.cosines[:, None]
    further = [
        np.log1p(recent_tallies[:, :, 0, 0]),
        np.log1p(np.clip(recent.today[:, None] - recent_days, 0, 365)),
        is_new,
        np.log1p(100 * votes),
        cosines.max(axis=2),
        np.log1p(100 * (cosines**4 * np.exp2(recent.ages / -7)[:, None]).sum(axis=2)),  # near copies of the last days
        recent.near.cosines.max(axis=1, keepdims=True),
        np.log1p([[search.ages.min(initial=365, where=search.counts)] for search in recent.searches]),
    ]
    shares = np.log1p(300 * np.array([records.shares for records in lately])).reshape(*chosen.shape, -1)
    features = np.concatenate([features, shares, np.stack(np.broadcast_arrays(*further), 2)], 2, dtype=np.float32)

    both = Neighbours(
        *(np.concatenate([getattr(near, one.name), getattr(recent.near, one.name)], 1) for one in fields(near))
    )
    is_recent = np.arange(both.events.shape[1]) >= near.events.shape[1]
    both.events[:, is_recent] += len(signals.past.ids)
    since_training = np.fmax(days - signals.last_day, 0)[:, None]
    ages = np.concatenate([near.ages + since_training, recent.ages], axis=1)
    likeness = np.dstack([both.likeness(encoded, embedded), *np.broadcast_arrays(is_recent, np.log1p(ages))])
    return Evidence(
        chosen,
        allowed & (tallies[:, :, 0, 0] > 0),  # a new supplier may be known only from the query's own event
        features,
        both,
        likeness.astype(np.float32),
        np.concatenate([took_part, recent_parts], axis=2),
        tallies,
        np.fmax(last_days, recent_days),
    )


class RecentView:
    """The recent events as some queries see them. See `RecentEvents.search` for `delays`."""

    def __init__(
        self, events: RecentEvents, queries: Sequence[Query], encoded: Encoded, delays: Sequence[float] | None = None
    ) -> None:
        self.events, directions = events, events.directions_of(encoded)
        self.today = np.array([events.today(query.day) for query in queries])
        self.searches: list[RecentSearch] = [
            events.search(query, encoded, row, directions[row], self.today[row], delays[row] if delays else None)
            for row, query in enumerate(queries)
        ]
        shape = len(queries), RECENT_NEIGHBOURS
        found, closeness = np.zeros(shape, np.intp), np.full(shape, -np.inf, np.float32)
        cosines, self.ages = np.zeros(shape, np.float32), np.zeros(shape, np.float32)
        for row, search in enumerate(self.searches):
            place = row, slice(len(search.nearest))
            found[place], closeness[place], cosines[place] = search.nearest, search.closeness, search.cosines
            self.ages[place] = search.ages[search.nearest]
        self.near = Neighbours(
            found,
            closeness,
            cosines,
            events.directions.values[found] * np.isfinite(closeness)[..., None],
            events.log_values.values[found],
            np.zeros(shape, np.float32),
            events.sizes.values[found],
            events.facets.values[found] == np.array([search.facets for search in self.searches])[:, None],
        )
