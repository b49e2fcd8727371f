"""The model beside the paper's baselines: split by time, by nested cross-validation, or in a replay."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from itertools import groupby

import numpy as np
import polars as pl

from purveyor.models import ranking_metrics
from purveyor.models.kinds import NotEnoughData, Progress, silent
from purveyor.models.model_file import Recipe
from purveyor.models.suppliers import evaluation
from purveyor.models.suppliers.data.history import EventHistory, KnownOutcomes, events_in_order, outcomes, queries_of
from purveyor.models.suppliers.data.names import merges_in
from purveyor.models.suppliers.data.query import DAY, Query
from purveyor.models.suppliers.fm.fit import BprSettings
from purveyor.models.suppliers.fm.paper import PaperModel
from purveyor.models.suppliers.ranking.blend import Blend
from purveyor.models.suppliers.ranking.scorer import SupplierScorer
from purveyor.models.suppliers.shortlist.fallback import MostActive
from purveyor.models.suppliers.shortlist.shortlist import Shortlister
from purveyor.models.suppliers.shortlist.supplier_index import SupplierIndex
from purveyor.models.suppliers.training import FEWEST_EVENTS, fit_blend
from purveyor.schemas.settings import Settings
from purveyor.schemas.settings.suppliers import SupplierSettings
from purveyor.schemas.tables import Tables, table_of
from purveyor.schemas.topics import EVENTS, PARTICIPATIONS

OUTER_FOLDS, INNER_FOLDS = 8, 5
BPR_CHOICES = (
    BprSettings(),
    BprSettings(factors=8, epochs=10, negatives=1),
    BprSettings(factors=16, rate=0.03, regularisation=0.1),
    BprSettings(factors=64, rate=0.2, regularisation=1.0, negatives=4),
)

Contenders = Mapping[str, Callable[[EventHistory], SupplierScorer]]
"""Ways to fit a scorer, by name."""
Fold = tuple[EventHistory, EventHistory]
"""The cases to learn from, and those to be judged on."""


@dataclass(frozen=True)
class SupplierComparisonLine:
    model: str
    k: int
    precision: float
    recall: float
    ndcg: float
    ndcg_error: float  # the standard error of the mean


@dataclass(frozen=True)
class Comparison:
    events: int
    rounds: int
    lines: list[SupplierComparisonLine]


def contenders(settings: SupplierSettings, recipe: Recipe, *, tuned: bool, replayed: bool) -> Contenders:
    """With `tuned`, each BPR fit is chosen by inner folds. With `replayed`, the blend keeps its first rankers."""

    def bpr(history: EventHistory, language: str | None) -> SupplierScorer:
        return PaperModel.fit(history, language, _tune(history, language, settings) if tuned else BprSettings())

    latest: Blend | None = None

    def blend(history: EventHistory) -> SupplierScorer:
        nonlocal latest
        latest = fit_blend(history, settings, earlier=latest if replayed else None)
        return latest

    paper = partial(bpr, language=settings.paper_language)
    return {
        **({"Paper's FM": paper} if recipe == "paper" else {"Purveyor": blend}),
        "Purchaser-only FM": partial(bpr, language=None),
        "Popularity": MostActive.in_history,
    }


def by_time(tables: Tables, settings: Settings) -> list[Fold]:
    past, recent = evaluation.split(tables, settings)
    return [(_enough(EventHistory.of(past)), EventHistory.of(recent))]


def folds(history: EventHistory, count: int) -> list[Fold]:
    """Random folds of whole events, each with its lots."""
    event_of = np.cumsum(~history.is_lot) - 1
    fold_of = (np.random.default_rng(0).permutation(len(history) - history.is_lot.sum()) % count)[event_of]
    return [
        (history.take(np.flatnonzero(fold_of != fold)), history.take(np.flatnonzero(fold_of == fold)))
        for fold in range(count)
    ]


def cross_validation(tables: Tables) -> list[Fold]:
    return folds(_enough(EventHistory.of(tables), 2 * FEWEST_EVENTS), OUTER_FOLDS)


class Replay:
    """The latest fifth of the events, met in order by a model that is retrained `every` so often.

    Each model knows the events that are at least `delay` old, and no participation that is dated after its training.
    Until the next, it is told each outcome once the event is `delay` old and the participation's own time has come.
    """

    def __init__(self, tables: Tables, settings: Settings, every: timedelta, delay: timedelta) -> None:
        self._tables, self._delay = tables, delay
        self._events = events_in_order(tables)
        self._recent = evaluation.split(tables, settings)[1]
        judged = self._events.join(self._recent[EVENTS.name], on="event_id", how="semi", maintain_order="left")
        if (start := judged["created_at"][0]) is None:
            raise NotEnoughData("A replay needs events with times. Give them `created_at`.")
        periods = judged.group_by(period=(pl.col("created_at") - start).dt.total_seconds() // every.total_seconds())
        self._periods = [(start + number * every, ids) for number, ids in periods.agg("event_id").sort("period").rows()]
        mentions = outcomes(tables).join(self._events.select("event_id", "created_at"), on="event_id")
        known = pl.max_horizontal(pl.col("created_at") + delay, evaluation.dated_at(mentions)).dt.epoch("s") / DAY
        self._mentions = mentions.select(
            "event_id", pl.col("supplier_id").replace(merges_in(tables)), "stage", day=known
        ).sort("day", maintain_order=True)
        self._queries = queries_of(tables, mentions)

    def rankings(self, shortlister: Shortlister, queries: Sequence[Query], k: int) -> list[list[str]]:
        """For one round's queries, oldest first."""
        known, told, lists = KnownOutcomes(self._queries), 0, []
        days = self._mentions["day"].to_numpy()
        for due, group in groupby(queries, key=lambda query: int(days.searchsorted(query.day, "right"))):
            shortlister.learn(known.add(self._mentions[told:due].drop("day").iter_rows()))
            lists += evaluation.listed(shortlister, list(group), k)
            told = due
        return lists

    def __len__(self) -> int:
        return len(self._periods)

    def __iter__(self) -> Iterator[Fold]:
        for now, ids in self._periods:
            known = self._events.filter(pl.col("created_at") < now - self._delay)["event_id"]
            past = {
                EVENTS.name: self._tables[EVENTS.name].filter(pl.col("event_id").is_in(known.implode())),
                PARTICIPATIONS.name: evaluation.known_by(table_of(PARTICIPATIONS, self._tables), now),
            }
            coming = {**self._recent, EVENTS.name: self._recent[EVENTS.name].filter(pl.col("event_id").is_in(ids))}
            yield _enough(EventHistory.of(past)), EventHistory.of(coming)


def compare(
    rounds: Sequence[Fold] | Replay,
    fits: Contenders,
    ks: Sequence[int],
    settings: SupplierSettings,
    directory: SupplierIndex | None = None,
    progress: Progress = silent,
) -> Comparison:
    """Mean figures over the judged events of all rounds. Each k reads the start of one list, of the largest."""
    ranked: dict[str, list[list[str]]] = {name: [] for name in fits}
    wanted: list[set[str]] = []
    for number, (past, coming) in enumerate(rounds):
        queries, participants = evaluation.cases(coming)
        wanted += participants
        for turn, (name, fit) in enumerate(fits.items()):
            progress(f"{name}, round {number + 1} of {len(rounds)}", (number + turn / len(fits)) / len(rounds))
            # The baselines are the paper's, with no directory, no selection and no learning between trainings.
            if turn > 0:
                ranked[name] += evaluation.rankings(fit(past), queries, max(ks), SupplierSettings())
            else:
                rank = rounds.rankings if isinstance(rounds, Replay) else evaluation.listed
                ranked[name] += rank(Shortlister(fit(past), directory or SupplierIndex(), settings), queries, max(ks))
    counts, lines = list(map(len, wanted)), []
    for name, lists in ranked.items():
        found = ranking_metrics.hits(lists, wanted, max(ks))
        for k in ks:
            ndcg = ranking_metrics.ndcg(found, counts, k)
            figures = ranking_metrics.precision(found, k), ranking_metrics.recall(found, counts, k), ndcg
            precision, recall, mean = (float(figure.mean()) for figure in figures)
            lines.append(SupplierComparisonLine(name, k, precision, recall, mean, float(ndcg.std() / len(ndcg) ** 0.5)))
    return Comparison(len(wanted), len(rounds), lines)


def _tune(history: EventHistory, language: str | None, settings: SupplierSettings) -> BprSettings:
    inner = folds(history, INNER_FOLDS)

    def ndcg(choice: BprSettings) -> float:
        fit = partial(PaperModel.fit, language=language, settings=choice)
        return compare(inner, {"": fit}, [10], settings).lines[0].ndcg

    return max(BPR_CHOICES, key=ndcg)


def _enough(history: EventHistory, fewest: int = FEWEST_EVENTS) -> EventHistory:
    if (events := int((~history.is_lot).sum())) < fewest:
        raise NotEnoughData(f"This needs {fewest} events whose participants are known in time, and there are {events}.")
    return history
