"""Trains a supplier model from events, participations and the directory."""

import math
from datetime import UTC, datetime

from threadpoolctl import threadpool_limits

from purveyor.models.kinds import NotEnoughData, Progress, silent
from purveyor.models.model_file import Card, ModelFile, Recipe
from purveyor.models.suppliers import storage
from purveyor.models.suppliers.data.history import EventHistory
from purveyor.models.suppliers.data.query import DAY, Query
from purveyor.models.suppliers.data.vocabulary import Vocabulary
from purveyor.models.suppliers.fm.fit import BprSettings
from purveyor.models.suppliers.fm.paper import PaperModel
from purveyor.models.suppliers.ranking.backtests import CUTS, backtest, fit_signals
from purveyor.models.suppliers.ranking.blend import Blend
from purveyor.models.suppliers.ranking.fit import RankerExamples, fit_ranker, untrained, widened
from purveyor.models.suppliers.ranking.scorer import SupplierScorer
from purveyor.schemas.settings import Settings
from purveyor.schemas.settings.suppliers import SupplierSettings
from purveyor.schemas.tables import Tables

FEWEST_EVENTS = 10


def train(tables: Tables, settings: Settings, *, recipe: Recipe = "default", progress: Progress = silent) -> ModelFile:
    progress("Joining events with their outcomes", 0)
    history = EventHistory.of(tables)
    events = int((~history.is_lot).sum())
    if events < FEWEST_EVENTS:
        raise NotEnoughData(
            f"A supplier model needs at least {FEWEST_EVENTS} events with known participants, and there are {events}. "
            "Give events `participants` or `winners`, or add participations with their `event_id`."
        )
    scorer: SupplierScorer
    if recipe == "paper":
        progress("Fitting the FM by BPR", 0.1)
        scorer = PaperModel.fit(history, settings.suppliers.paper_language, BprSettings())
    else:
        scorer = fit_blend(history, settings.suppliers, progress)
    card = Card(
        kind="suppliers",
        recipe=recipe,
        rows=events,
        data_from=_time(history.queries[0]),
        data_until=_time(history.queries[-1]),
        settings=settings.suppliers.model_dump(),
    )
    return ModelFile(card, storage.to_tensors(scorer, tables))


def fit_blend(
    history: EventHistory, settings: SupplierSettings, progress: Progress = silent, earlier: Blend | None = None
) -> Blend:
    """With an `earlier` blend, its rankers are kept and only the signals are fitted."""
    # The products are small: more threads are no faster, and would change the rounding from machine to machine.
    with threadpool_limits(1, "blas"):
        progress("Reading descriptions", 0.05)
        vocabulary, encoded = Vocabulary.learn(history.queries)
        if earlier is None:
            frozen: list[RankerExamples] = []
            with_recent: list[RankerExamples] = []
            for number, cut in enumerate(CUTS):
                progress("Backtesting on earlier events", 0.1 + 0.6 * number / len(CUTS))
                examples = backtest(history, encoded, vocabulary, settings, cut)
                frozen, with_recent = frozen + examples[0], with_recent + examples[1]
            progress("Fitting the rankers", 0.7)
            ranker = fit_ranker(untrained(frozen), frozen)
            recent_ranker = fit_ranker(widened(ranker, with_recent), with_recent)
        else:
            ranker, recent_ranker = earlier.ranker, earlier.recent_ranker
        progress("Fitting the FM on all events", 0.8)
        return Blend(vocabulary, fit_signals(history, encoded, vocabulary, settings), ranker, recent_ranker)


def _time(query: Query) -> datetime | None:
    return None if math.isnan(query.day) else datetime.fromtimestamp(round(query.day * DAY), UTC)
