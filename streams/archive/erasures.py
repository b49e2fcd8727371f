"""Who has been forgotten, and the removal of them from rows.

Each `forget` leaves a note in the store, `forgotten/ROLE/*.json`. It is applied whenever rows are written or read,
so neither a message that was still on its way nor a replay brings anyone back. Notes name ids by their hashes.
"""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime, timedelta
from hashlib import blake2b
from typing import Any, Literal, Self

import polars as pl
from pydantic import BaseModel

from purveyor.schemas import topics
from purveyor.schemas.tables import RECEIVED_AT
from purveyor.schemas.topics import Topic
from purveyor.streams.archive.origin import GENERATION, Generation
from purveyor.streams.store import Store

ErasedRole = Literal["supplier", "purchaser", "buyer"]

NAMED_IN: dict[ErasedRole, tuple[Topic[Any], ...]] = {
    "supplier": (topics.EVENTS, topics.PARTICIPATIONS, topics.SUPPLIERS, topics.DECISIONS, topics.RANKINGS),
    "purchaser": (topics.EVENTS, topics.PARTICIPATIONS, topics.RANKINGS),
    "buyer": (topics.ORDERS, topics.PRODUCTS, topics.BUYERS, topics.RECOMMENDATIONS),
}
_SUPPLIER_LISTS = {"invited", "participants", "winners", "fulfilled", "include", "exclude", "suppliers"}
_LATE_ANSWERS = timedelta(days=7)  # to messages that were waiting in Kafka


def hashed(identifier: str) -> str:
    return blake2b(identifier.encode(), digest_size=12).hexdigest()


class Erasure(BaseModel):
    format: Literal[1] = 1
    role: ErasedRole
    at: datetime
    ids: set[str]  # hashed: the one who is forgotten, or a purchaser's events
    ends: dict[str, dict[int, int]]  # where each topic's partitions ended at the time

    @property
    def name(self) -> str:
        return f"{self.at:%Y%m%d-%H%M%S-%f}.json"

    def covers(self, topic: Topic[Any]) -> pl.Expr:
        """What was published before the note, whatever the producer's clock said. Later messages are new data."""
        if topic not in topics.INPUTS:
            return pl.col(RECEIVED_AT) <= self.at + _LATE_ANSWERS
        end = pl.col("partition").replace_strict(self.ends.get(topic.name, {}), default=0, return_dtype=pl.Int64)
        return (pl.col(RECEIVED_AT) <= self.at) | (pl.col("offset") < end)


def note_paths(store: Store, topic: Topic[Any]) -> list[str]:
    """Of the notes that bear on a topic. None is ever removed, so their number says which have been applied."""
    folders = [f"forgotten/{role}" for role, named_in in NAMED_IN.items() if topic in named_in]
    return [f"{folder}/{name}" for folder in folders for name in store.names(folder)]


@dataclass(frozen=True)
class Erasures:
    notes: list[Erasure]

    @classmethod
    def read(cls, store: Store, topic: Topic[Any]) -> Self:
        notes = [Erasure.model_validate_json(store.read(path)) for path in note_paths(store, topic)]
        if notes and (since := store.document(Generation, GENERATION).since.get(topic.name)):
            # An earlier Kafka's offsets say nothing of the present one's messages.
            notes = [note.model_copy(update={"ends": {}}) if note.at < since else note for note in notes]
        return cls(notes)

    def __len__(self) -> int:
        return len(self.notes)

    def scrub(self, topic: Topic[Any], rows: pl.DataFrame) -> pl.DataFrame:
        """Drop the rows that are about someone forgotten, and take forgotten suppliers out of the lists of others."""
        for role in {note.role for note in self.notes}:
            column = "event_id" if role == "purchaser" else f"{role}_id"
            present = rows[column].unique() if column in rows.columns else _listed(rows.to_struct())
            by_hash = {hashed(one): one for one in present}
            for note in self.notes:
                if note.role == role and (ids := [by_hash[one] for one in note.ids & by_hash.keys()]):
                    if column in rows.columns:
                        rows = rows.filter(~(note.covers(topic) & pl.col(column).is_in(ids)))
                    else:
                        rows = _unlisted(rows, ids, note.covers(topic))
        return rows


def _listed(values: pl.Series) -> set[str]:
    """The suppliers in all lists, at any depth."""
    if isinstance(values.dtype, pl.Struct):
        return set().union(*map(_listed, values.struct.unnest()))
    if isinstance(values.dtype, pl.List):
        inner = values.explode().drop_nulls()
        return set(inner.unique()) if values.name in _SUPPLIER_LISTS else _listed(inner)
    return set()


def _unlisted(rows: pl.DataFrame, ids: Collection[str], covered: pl.Expr) -> pl.DataFrame:
    def without(value: Any, name: str = "") -> Any:
        if isinstance(value, dict):
            return {field: without(inner, field) for field, inner in value.items()}
        if isinstance(value, list):
            if name == "supplier_names":
                return [named for named in value if named["supplier_id"] not in ids]
            return [without(inner) for inner in value if name not in _SUPPLIER_LISTS or inner not in ids]
        return value

    nested = rows.select(name for name, dtype in rows.schema.items() if dtype.is_nested())
    scrubbed = pl.from_dicts(list(map(without, nested.iter_rows(named=True))), schema=nested.schema)
    return rows.with_columns(pl.when(covered).then(new).otherwise(pl.col(new.name)).alias(new.name) for new in scrubbed)
