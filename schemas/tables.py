"""Messages as columns. A topic's table has one row a message, with a schema derived from its pydantic model."""

from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

import polars as pl
from pydantic import BaseModel

from purveyor.schemas import limits
from purveyor.schemas.topics import Topic

M = TypeVar("M", bound=BaseModel)

Tables = Mapping[str, pl.DataFrame]
"""Tables by topic name. Those from the archive also have the column RECEIVED_AT."""

RECEIVED_AT = "received_at"
TIME = pl.Datetime("us", "UTC")
_SCALARS: dict[type, pl.DataType] = {
    str: pl.String(),
    float: pl.Float64(),
    int: pl.Int64(),
    bool: pl.Boolean(),
    datetime: TIME,
}


def _dtype(annotation: Any) -> pl.DataType:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in (Annotated, Union, UnionType):
        return _dtype(next(argument for argument in arguments if argument is not NoneType))
    if origin is Literal:
        return pl.String()
    if origin is list:
        return pl.List(_dtype(arguments[0]))
    if issubclass(annotation, BaseModel):
        return pl.Struct(schema(annotation))
    return _SCALARS[annotation]


def _schema(message: type[BaseModel]) -> pl.Schema:
    return pl.Schema({name: _dtype(field.annotation) for name, field in message.model_fields.items()})


schema: Callable[[type[BaseModel]], pl.Schema] = cache(_schema)


def to_table(topic: Topic[M], messages: Iterable[M]) -> pl.DataFrame:
    return pl.from_dicts([message.model_dump() for message in messages], schema=schema(topic.message))


def to_messages(topic: Topic[M], table: pl.DataFrame) -> list[M]:
    return [topic.message.model_validate(row) for row in table.iter_rows(named=True)]


def table_of(topic: Topic[BaseModel], tables: Tables) -> pl.DataFrame:
    """The topic's table, or an empty one where there is none."""
    return tables[topic.name] if topic.name in tables else schema(topic.message).to_frame()


def is_timely(column: str) -> pl.Expr:
    """False for a time that is refused as being in the future. The first release archived those."""
    return (pl.col(column) <= datetime.now(UTC) + limits.AHEAD).fill_null(True)
