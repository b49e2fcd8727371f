"""Shortlists for a table of events, replayed in time order with the outcomes that were known by then."""

import math
from collections.abc import Iterator
from itertools import groupby, islice

import polars as pl

from purveyor.models.model_file import ModelFile
from purveyor.models.suppliers import storage
from purveyor.models.suppliers.data.history import KnownOutcomes, outcomes, queries_of
from purveyor.models.suppliers.data.names import names_in
from purveyor.models.suppliers.shortlist.fallback import MostActive
from purveyor.models.suppliers.shortlist.message_size import Ranking
from purveyor.models.suppliers.shortlist.shortlist import Shortlister
from purveyor.models.suppliers.shortlist.supplier_index import SupplierIndex
from purveyor.schemas.settings import Settings
from purveyor.schemas.tables import Tables, table_of, to_messages
from purveyor.schemas.topics import EVENTS

BATCH = 256  # events
_DATED, _ASKED, _UNDATED = range(3)  # the order of what happens at one time


def shortlister_for(model: ModelFile | None, tables: Tables, settings: Settings) -> Shortlister:
    """The tables' entries and decisions come after those that the model was trained with."""
    directory = SupplierIndex()
    directory.names.update(names_in(tables))
    if model:
        directory.names.update(storage.stored_names(model))
        directory.read(storage.stored_directory(model), layer=0)
    directory.read(tables, layer=1)
    scorer = storage.load(model) if model else MostActive(dict.fromkeys(outcomes(tables)["supplier_id"].unique(), 0))
    return Shortlister(scorer, directory, settings.suppliers, model.card.version if model else None)


def score(model: ModelFile | None, tables: Tables, settings: Settings) -> Iterator[Ranking]:
    """Answer every event, in the order of the rows.

    An event is ranked with the outcomes whose `at` is not after its `created_at`, and never with its own.
    """
    shortlister, events = shortlister_for(model, tables, settings), table_of(EVENTS, tables)
    waiting: dict[int, Ranking] = {}
    due = 0
    for rows in _replay(shortlister, tables):
        waiting.update(zip(rows, shortlister.answers(to_messages(EVENTS, events[rows])), strict=True))
        while due in waiting:
            yield waiting.pop(due)
            due += 1


def _timeline(tables: Tables) -> pl.DataFrame:
    """A row for each event that is asked about, and for each mention of a supplier, in the order of their times.

    An undated event comes after all that is dated. An undated outcome is known just after its event.
    """
    events = table_of(EVENTS, tables).with_row_index("row")
    time = pl.col("created_at").dt.epoch().cast(pl.Float64).fill_null(math.inf).alias("time")
    asked = events.select("event_id", "row", time, step=pl.lit(_ASKED), turn=pl.when(time.is_infinite()).then("row"))
    latest = asked.sort("time", "row").unique("event_id", keep="last").select("event_id", "time", "turn")
    at = pl.col("at").dt.epoch().cast(pl.Float64)
    mentions = outcomes(tables).join(latest, on="event_id", how="left", maintain_order="left")
    mentions = mentions.select(
        "event_id",
        "supplier_id",
        "stage",
        time=pl.coalesce(at, "time", -math.inf),
        turn=pl.when(at.is_null()).then("turn"),
        step=pl.when(at.is_null()).then(_UNDATED).otherwise(_DATED),
    )
    return pl.concat([asked, mentions], how="diagonal_relaxed").sort("time", "turn", "step", maintain_order=True)


def _replay(shortlister: Shortlister, tables: Tables) -> Iterator[list[int]]:
    """The rows of events, some at a time. Before each batch, the shortlister has learned what was known by then."""
    timeline = _timeline(tables)
    known = KnownOutcomes(queries_of(tables, timeline.drop_nulls("supplier_id")))
    steps = timeline.select("row", "event_id", "supplier_id", "stage").iter_rows()
    for is_outcome, group in groupby(steps, key=lambda step: step[0] is None):
        if is_outcome:
            shortlister.learn(known.add(step[1:] for step in group))
        else:
            while rows := [row for row, *_ in islice(group, BATCH)]:
                yield rows
