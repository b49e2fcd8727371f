"""Past events, joined with who took part in them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from purveyor.models.recency import latest
from purveyor.models.suppliers.data.names import merges_in
from purveyor.models.suppliers.data.query import EventOutcome, Query, event_query, lot_ids, lot_query
from purveyor.models.suppliers.data.sparse_rows import SparseRows
from purveyor.schemas.inputs import Participation, ProcurementEvent
from purveyor.schemas.settings.suppliers import SupplierSettings
from purveyor.schemas.tables import RECEIVED_AT, TIME, Tables, table_of, to_messages
from purveyor.schemas.topics import EVENTS, PARTICIPATIONS

if TYPE_CHECKING:
    from scipy.sparse import csr_array

INVITED, BID, AWARDED, FULFILLED = 1, 2, 3, 4
STATUSES = {"invited": INVITED, "bid": BID, "awarded": AWARDED, "fulfilled": FULFILLED}
INLINE = {"invited": INVITED, "participants": BID, "winners": AWARDED, "fulfilled": FULFILLED}
IN_LOTS = ("participants", "winners")
UNDATED_DAYS = 730  # events with no times are spread over this long, in row order
_WHOLE = ""  # in place of a lot's id


def stage_weights(settings: SupplierSettings) -> list[float]:
    """By stage, how much a part counts."""
    return [0, settings.invited_weight, 1, settings.awarded_weight, settings.fulfilled_weight]


def _received(table: pl.DataFrame) -> pl.Expr:
    return pl.col(RECEIVED_AT) if RECEIVED_AT in table.columns else pl.lit(None, TIME).alias(RECEIVED_AT)


def _listed(table: pl.DataFrame, field: str, lot: pl.Expr) -> pl.DataFrame:
    return table.select(
        "event_id",
        lot.cast(pl.String).alias("lot"),
        pl.col(field).alias("supplier_id"),
        pl.lit(INLINE[field], pl.Int8).alias("stage"),
        pl.lit(None, TIME).alias("at"),
        _received(table),
    ).explode("supplier_id")


def outcomes(tables: Tables) -> pl.DataFrame:
    """A row for each mention of a supplier: event_id, lot (see `lot_ids`), supplier_id, stage, at, received_at."""
    events, participations = table_of(EVENTS, tables), table_of(PARTICIPATIONS, tables)
    lots = (
        events.filter(pl.col("lots").list.len() > 0)
        .select("event_id", "lots", _received(events), lot=pl.int_ranges(1, pl.col("lots").list.len() + 1))
        .explode("lots", "lot")
        .unnest("lots")
    )
    reported = participations.select(
        "event_id",
        pl.lit(None, pl.String).alias("lot"),
        "supplier_id",
        pl.col("status").replace_strict(STATUSES, return_dtype=pl.Int8).alias("stage"),
        "at",
        _received(participations),
    )
    inline = [_listed(events, field, pl.lit(None)) for field in INLINE]
    in_lots = [_listed(lots, field, pl.coalesce("lot_id", pl.col("lot").cast(pl.String))) for field in IN_LOTS]
    return pl.concat([*inline, *in_lots, reported]).drop_nulls("supplier_id")


def stages_in(message: ProcurementEvent | Participation) -> dict[str, int]:
    """By supplier, the furthest stage that `outcomes` would find in one message."""
    if isinstance(message, Participation):
        return {message.supplier_id: STATUSES[message.status]}
    parts = message, *(message.lots or ())
    return {
        supplier: stage
        for field, stage in INLINE.items()
        for part in parts
        for supplier in getattr(part, field, ()) or ()
    }


def events_in_order(tables: Tables) -> pl.DataFrame:
    """The last message about each event, oldest first. An event with no time takes that of the row before it."""
    events = table_of(EVENTS, tables)
    # An event that is sent again with its outcome may bear the time of that later message.
    opened = events.with_columns(pl.col("created_at").min().over("event_id"))
    return (
        opened.unique("event_id", keep="last", maintain_order=True)
        .with_columns(pl.col("created_at").forward_fill().backward_fill())
        .sort("created_at", maintain_order=True)
    )


def queries_of(tables: Tables, mentions: pl.DataFrame) -> dict[str, Query]:
    """By id, the events that have any of these mentions of suppliers."""
    events = events_in_order(tables).join(mentions, on="event_id", how="semi")
    described = to_messages(EVENTS, events.drop(*INLINE, "requirements", "supplier_names"))
    return {event.event_id: event_query(event) for event in described}


class KnownOutcomes:
    """Outcomes as they grow in a replay, a mention at a time."""

    def __init__(self, queries: Mapping[str, Query]) -> None:
        self._queries = queries
        self._stages: defaultdict[str, dict[str, int]] = defaultdict(dict)

    def add(self, mentions: Iterable[tuple[str, str, int]]) -> list[EventOutcome]:
        """Takes event, supplier and stage, and gives the outcomes that changed."""
        changed = {}
        for event_id, supplier, stage in mentions:
            changed[event_id] = stages = self._stages[event_id]
            stages[supplier] = max(stages.get(supplier, 0), stage)
        return [EventOutcome(name, self._queries.get(name), stages.copy()) for name, stages in changed.items()]


@dataclass(frozen=True)
class EventHistory:
    """The cases to learn from, oldest first: each event that has an outcome, followed by each of its lots that has."""

    queries: list[Query]
    event_ids: list[str]
    is_lot: NDArray[np.bool_]
    days: NDArray[np.float64]
    suppliers: list[str]
    stages: "csr_array"
    """Cases by suppliers: the furthest stage reached. The paper's participation matrix P, graded."""

    @classmethod
    def of(cls, tables: Tables) -> Self:
        from scipy.sparse import csr_array  # workers import this module, and need no SciPy

        mentions = outcomes(tables).with_columns(pl.col("supplier_id").replace(merges_in(tables)))
        events = events_in_order(tables).join(mentions, on="event_id", how="semi", maintain_order="left")
        mentions = mentions.join(events.select("event_id"), on="event_id", how="semi")
        lots_known = set(mentions.drop_nulls("lot").select("event_id", "lot").iter_rows())
        queries, event_ids, lots = [], [], []
        for event in to_messages(EVENTS, events.drop(*INLINE, "supplier_names")):
            whole = event_query(event)
            known = [(n, lot) for n, lot in lot_ids(event) if (event.event_id, n) in lots_known]
            queries += [whole, *(lot_query(event, whole, lot) for _, lot in known)]
            event_ids += [event.event_id] * (1 + len(known))
            lots += [_WHOLE, *(n for n, _ in known)]

        cases = pl.DataFrame({"event_id": event_ids, "lot": lots}, {"event_id": pl.String, "lot": pl.String})
        suppliers = mentions.select(pl.col("supplier_id").unique().sort())
        cells = (
            pl.concat([mentions.with_columns(lot=pl.lit(_WHOLE)), mentions.drop_nulls("lot")])
            .join(cases.with_row_index("row"), on=["event_id", "lot"])
            .join(suppliers.with_row_index("column"), on="supplier_id")
            .group_by("row", "column")
            .agg(pl.col("stage").max())
            .sort("row", "column")
        )
        positions = tuple(cells[axis].cast(pl.Int32).to_numpy() for axis in ("row", "column"))
        stages = csr_array((cells["stage"].to_numpy(), positions), shape=(len(cases), len(suppliers)))
        days = np.array([query.day for query in queries])
        if np.isnan(days).any():
            days = np.linspace(0, UNDATED_DAYS, len(days))
        return cls(queries, event_ids, np.array(lots) != _WHOLE, days, suppliers.to_series().to_list(), stages)

    def __len__(self) -> int:
        return len(self.queries)

    @property
    def last_day(self) -> float:
        return float(latest(self.days, 365))

    @property
    def ages(self) -> NDArray[np.float64]:
        return np.maximum(self.last_day - self.days, 0)

    def take(self, rows: NDArray[np.intp]) -> Self:
        """Some of the cases, with only the suppliers that took part in them."""
        stages = self.stages[rows]
        seen = np.unique(stages.indices)
        return replace(
            self,
            queries=[self.queries[row] for row in rows],
            event_ids=[self.event_ids[row] for row in rows],
            is_lot=self.is_lot[rows],
            days=self.days[rows],
            suppliers=[self.suppliers[column] for column in seen],
            stages=stages[:, seen],
        )

    def participants(self, row: int) -> list[str]:
        start, end = self.stages.indptr[row : row + 2]
        return [self.suppliers[column] for column in self.stages.indices[start:end]]

    def outcome(self, row: int) -> EventOutcome:
        stages = self.stages.data[slice(*self.stages.indptr[row : row + 2])].tolist()
        query = replace(self.queries[row], day=self.days[row])
        return EventOutcome(self.event_ids[row], query, dict(zip(self.participants(row), stages, strict=True)))

    def weights(self, settings: SupplierSettings) -> SparseRows:
        """Cases by suppliers: how much each part counts."""
        worth, stages = stage_weights(settings), self.stages
        return SparseRows(np.array(worth, np.float32)[stages.data], stages.indices, stages.indptr, stages.shape[1])
