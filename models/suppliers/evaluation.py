"""Judges a supplier model on later events than it learned from."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np
import polars as pl
from numpy.typing import NDArray

from purveyor.models import ranking_metrics
from purveyor.models.kinds import NotEnoughData
from purveyor.models.model_file import ModelFile
from purveyor.models.suppliers import storage
from purveyor.models.suppliers.data.history import EventHistory, events_in_order, outcomes
from purveyor.models.suppliers.data.query import Conditions, Query
from purveyor.models.suppliers.ranking.scorer import SupplierScorer
from purveyor.models.suppliers.shortlist.fallback import MostActive
from purveyor.models.suppliers.shortlist.shortlist import Shortlister, Wanted
from purveyor.models.suppliers.shortlist.supplier_index import SupplierIndex
from purveyor.models.suppliers.training import FEWEST_EVENTS
from purveyor.schemas.settings import Settings
from purveyor.schemas.settings.suppliers import SupplierSettings
from purveyor.schemas.tables import RECEIVED_AT, Tables, table_of
from purveyor.schemas.topics import EVENTS, PARTICIPATIONS, SUPPLIERS

RECENT_SHARE = 0.2
FEWEST_RECENT = 5


def dated_at(table: pl.DataFrame) -> pl.Expr:
    """A participation's own time. One that only bears the time of its sending has none, and goes with its event."""
    if RECEIVED_AT not in table.columns:
        return pl.col("at")
    return pl.when(((pl.col("at") - pl.col(RECEIVED_AT)).abs() > timedelta(seconds=1)).fill_null(True)).then("at")


def known_by(participations: pl.DataFrame, time: datetime) -> pl.DataFrame:
    """Without those that are dated later."""
    return participations.remove(dated_at(participations) > time)


def split(tables: Tables, settings: Settings, since: datetime | None = None) -> tuple[Tables, Tables]:
    """The recent cases are the latest fifth of the events that have outcomes."""
    first_heard = outcomes(tables).group_by("event_id").agg(heard=pl.col(RECEIVED_AT).min())
    events = events_in_order(tables).join(first_heard, on="event_id", maintain_order="left")
    fresh = events.filter(pl.col("heard") > since) if since else events
    latest = fresh.tail(max(FEWEST_RECENT, round(RECENT_SHARE * len(events))))
    if len(latest) < FEWEST_RECENT or len(events) - len(latest) < FEWEST_EVENTS:
        raise NotEnoughData(
            f"Judging a supplier model needs {FEWEST_EVENTS} events with known participants to learn from and "
            f"{FEWEST_RECENT} later ones. There are {len(events)}"
            + (f", of which {len(fresh)} are new." if since else ".")
        )
    is_recent = pl.col("event_id").is_in(latest["event_id"].implode())
    every = {topic.name: table_of(topic, tables) for topic in (EVENTS, PARTICIPATIONS)}
    past = {name: table.filter(~is_recent) for name, table in every.items()}
    recent = {name: table.filter(is_recent) for name, table in every.items()}
    if not since and (start := latest["created_at"][0]):
        past[PARTICIPATIONS.name] = known_by(past[PARTICIPATIONS.name], start)
    return {**tables, **past}, {**tables, **recent}


def cases(history: EventHistory) -> tuple[list[Query], list[set[str]]]:
    """Each event, and everyone who took part in it at any stage."""
    rows = np.flatnonzero(~history.is_lot).tolist()
    return [history.queries[row] for row in rows], [set(history.participants(row)) for row in rows]


def directory_of(tables: Tables) -> SupplierIndex:
    """Without its blocks, which are today's and say nothing of who could bid in the past."""
    directory = SupplierIndex()
    directory.read({SUPPLIERS.name: table_of(SUPPLIERS, tables).drop("blocked")}, layer=0)
    return directory


def rankings(
    scorer: SupplierScorer,
    queries: Sequence[Query],
    k: int,
    settings: SupplierSettings,
    directory: SupplierIndex | None = None,
) -> list[list[str]]:
    """The ids on each query's shortlist. `include` is ignored, as it gives part of the answer away."""
    return listed(Shortlister(scorer, directory or SupplierIndex(), settings), queries, k)


def listed(shortlister: Shortlister, queries: Sequence[Query], k: int) -> list[list[str]]:
    def filters(conditions: Conditions) -> Conditions:
        # With no directory to meet them in, regions and capabilities would empty every list.
        return (
            replace(conditions, include=()) if shortlister.directory.slots else Conditions(exclude=conditions.exclude)
        )

    wanted = [Wanted(replace(query, conditions=filters(query.conditions)), k, explained=False) for query in queries]
    return [[entry["supplier_id"] for entry in found.entries] for found in shortlister.lists(wanted)]


def judge(
    model: ModelFile | None, past: Tables, recent: Tables, settings: Settings, *, shuffled: bool = False
) -> NDArray[np.float64]:
    """NDCG@10 for each recent event."""
    queries, wanted = cases(EventHistory.of(recent))
    if shuffled:
        wanted = [wanted[row] for row in np.random.default_rng(0).permutation(len(wanted))]
    scorer = storage.load(model) if model else MostActive.of(past)
    found = ranking_metrics.hits(rankings(scorer, queries, 10, settings.suppliers, directory_of(past)), wanted, 10)
    return ranking_metrics.ndcg(found, list(map(len, wanted)), 10)
