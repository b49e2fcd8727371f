"""Backtests inside the history: signals fitted up to a past day meet the events that followed it."""

from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np

from purveyor.models.suppliers.data.history import EventHistory
from purveyor.models.suppliers.data.query import EventOutcome
from purveyor.models.suppliers.data.vocabulary import Encoded, Vocabulary
from purveyor.models.suppliers.fm.fit import fit_softmax
from purveyor.models.suppliers.ranking.evidence import RecentView, gather
from purveyor.models.suppliers.ranking.features import SupplierFeatures
from purveyor.models.suppliers.ranking.fit import RankerExamples
from purveyor.models.suppliers.ranking.recent_events import RecentEvents
from purveyor.models.suppliers.ranking.similar_events import PastEvents
from purveyor.models.suppliers.ranking.track_records import TrackRecords
from purveyor.schemas.settings.suppliers import SupplierSettings

CUTS = (0.6, 0.75, 0.88)  # shares of the history
HORIZON = 0.25  # the share that follows each cut
MOST_QUERIES = 3000  # after each cut
SCENARIOS = ((0, None, 900), (0.5, None, 500), (0.5, 30, 300))
"""For the examples with recent events: the share of suppliers that hand their work to newcomers, how many outcomes are
known (None for all), and the number of queries.

A history in which the suppliers never changed would otherwise teach nothing about a market in which they do. And just
after a training, the few outcomes that are known are mostly of other trades than the query's.
"""
_SUCCESSOR = "\0successor"
DELAYS = np.append(np.full(25, 0.25), np.geomspace(0.25, 90, 25))  # days until an outcome is known; a query draws one
BATCH = 32  # queries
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
) -> tuple[list[RankerExamples], list[RankerExamples]]:
    """Examples that know nothing after the cut, and examples that also know the outcomes up to a little before them."""
    start, rng = _boundary(history, cut), np.random.default_rng(0)
    earlier, later = np.arange(start), np.arange(start, min(start + int(HORIZON * len(history)), len(history)))
    signals = fit_signals(history.take(earlier), encoded.take(earlier), vocabulary, settings)
    columns = {supplier: column for column, supplier in enumerate(history.suppliers)}
    weights = history.weights(settings).to_scipy()
    sizes = np.diff(weights.indptr)

    def batches(most: int, recent: RecentEvents | None, replaced: Collection[str] = ()) -> Iterator[RankerExamples]:
        suppliers = recent.suppliers if recent else signals.suppliers
        gains = weights[:, [columns[supplier.removesuffix(_SUCCESSOR)] for supplier in suppliers]]
        active = np.array([supplier not in replaced for supplier in suppliers])
        some = rng.permutation(later)[:most]
        for rows in np.array_split(some, 1 + len(some) // BATCH):
            own, days, view = encoded.take(rows), history.days[rows], None
            if recent:
                queries = [replace(history.queries[row], day=day) for row, day in zip(rows, days.tolist(), strict=True)]
                view = RecentView(recent, queries, own, rng.choice(DELAYS, len(rows)).tolist())
            evidence = gather(signals, own, days, recent=view)
            counted = evidence.allowed & active[evidence.suppliers]
            yield RankerExamples(
                evidence.likeness,
                evidence.features,
                evidence.took_part,
                evidence.absent,
                np.take_along_axis(gains[rows].toarray(), evidence.suppliers, axis=1) * counted,
                1 / _PERFECT_DCG[np.minimum(sizes[rows], 10) - 1],
            )

    frozen = list(batches(MOST_QUERIES, None))
    with_recent: list[RankerExamples] = []
    outcomes = [history.outcome(row) for row in later[~history.is_lot[later]]]
    for share, known, most in SCENARIOS:
        replaced = {supplier for supplier in signals.suppliers if rng.random() < share}
        recent = RecentEvents(vocabulary, signals)
        told = np.sort(rng.permutation(len(outcomes))[:known]).tolist()
        recent.learn((_with_successors(outcomes[number], replaced) for number in told), settings)
        successors = {supplier.removesuffix(_SUCCESSOR) for supplier in recent.suppliers[len(signals.suppliers) :]}
        with_recent += batches(most, recent, replaced if known is None else replaced & successors)
    return frozen, with_recent


def _with_successors(outcome: EventOutcome, replaced: Collection[str]) -> EventOutcome:
    stages = {supplier + _SUCCESSOR * (supplier in replaced): stage for supplier, stage in outcome.stages.items()}
    return replace(outcome, stages=stages)
