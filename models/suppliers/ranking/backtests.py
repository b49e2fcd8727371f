"""Rehearses the future inside the history: signals fitted up to a past day meet the events that followed it."""

from collections.abc import Iterator

import numpy as np

from purveyor.models.suppliers.data.history import EventHistory
from purveyor.models.suppliers.data.vocabulary import Encoded, Vocabulary
from purveyor.models.suppliers.fm.fit import fit_softmax
from purveyor.models.suppliers.ranking.features import SupplierFeatures
from purveyor.models.suppliers.ranking.fit import RankerExamples
from purveyor.models.suppliers.ranking.similar_events import PastEvents
from purveyor.models.suppliers.ranking.track_records import TrackRecords
from purveyor.schemas.settings.suppliers import SupplierSettings

CUTS = (0.6, 0.75, 0.88)  # shares of the history
HORIZON = 0.25  # the share that follows each cut
MOST_QUERIES = 3000  # after each cut
LESSON = 32  # queries
_PERFECT_DCG = (1 / np.log2(np.arange(10) + 2)).cumsum().astype(np.float32)


def fit_signals(
    history: EventHistory, encoded: Encoded, vocabulary: Vocabulary, settings: SupplierSettings
) -> SupplierFeatures:
    parts = history.weights(settings)
    fm = fit_softmax(encoded.fm_x.to_scipy(), parts.to_scipy(), history.ages, vocabulary.facet_count)
    past = PastEvents.of(history, encoded, vocabulary.facet_count, parts, fm.embed(encoded.fm_x))
    dated = not np.isnan(history.queries[-1].day)
    return SupplierFeatures(
        history.suppliers, history.last_day, dated, fm, past, TrackRecords.of(history, encoded, parts.data)
    )


def _boundary(history: EventHistory, share: float) -> int:
    """A row near that share which parts no day's events, or failing that, no event from its lots."""
    row = int(share * len(history))
    same_day = int(np.searchsorted(history.days, history.days[row]))
    if same_day > 0.9 * row:
        return same_day
    events = np.flatnonzero(~history.is_lot)[1:]
    return int(events[np.abs(events - row).argmin()])


def backtest(
    history: EventHistory, encoded: Encoded, vocabulary: Vocabulary, settings: SupplierSettings, cut: float
) -> Iterator[RankerExamples]:
    start = _boundary(history, cut)
    earlier = np.arange(start)
    signals = fit_signals(history.take(earlier), encoded.take(earlier), vocabulary, settings)
    gains = history.weights(settings).to_scipy()
    sizes = np.diff(gains.indptr)
    gains = gains[:, np.unique(history.stages[earlier].indices)]
    later = np.arange(start, min(start + int(HORIZON * len(history)), len(history)))
    later = np.random.default_rng(0).permutation(later)[:MOST_QUERIES]
    for rows in np.array_split(later, 1 + len(later) // LESSON):
        evidence = signals.gather(encoded.take(rows), history.days[rows])
        yield RankerExamples(
            evidence.neighbours.likeness,
            evidence.features,
            evidence.took_part,
            np.take_along_axis(gains[rows].toarray(), evidence.suppliers, axis=1),
            1 / _PERFECT_DCG[np.minimum(sizes[rows], 10) - 1],
        )
