"""A quick way from flat messages to arrays, for topics where one pydantic object a message would be too slow.

A strict msgspec struct is derived from the pydantic model and reads the plain cases: known fields, exact JSON types,
full times. Whatever it refuses goes to `decoding.decode`, which has the last word.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import chain
from time import time
from typing import Annotated, Any, get_args, get_origin

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray
from pydantic.fields import FieldInfo

from purveyor.schemas import limits, tables
from purveyor.schemas.decoding import Deleted, Mappings, Rejected, decode
from purveyor.schemas.inputs import Message
from purveyor.schemas.topics import Topic

# A time within a day of the limits is left to the full decoder, whose rule looks at the local year.
_FIRST = datetime(limits.YEARS[0], 1, 2, tzinfo=UTC).timestamp()
_AHEAD = limits.AHEAD.total_seconds() - 86_400
_NOT_PLAIN = (ValueError, TypeError, RecursionError, msgspec.DecodeError)


@dataclass(frozen=True)
class Columns:
    positions: NDArray[np.intp]  # of the valid messages among the values
    texts: dict[str, NDArray[np.object_]]
    numbers: NDArray[np.object_]  # [messages, numeric and flag fields in the model's order]; astype() makes None NaN
    seconds: NDArray[np.float64]  # the topic's time field since 1970, NaN where missing
    rejected: dict[int, str]  # reasons by position


class ColumnDecoder:
    """For a topic whose fields are texts, numbers, flags and its one time."""

    def __init__(self, topic: Topic[Message]) -> None:
        assert topic.time is not None
        self._topic, self._time = topic, topic.time
        self._schema = tables.schema(topic.message)
        self.texts = [name for name, dtype in self._schema.items() if dtype == pl.String]
        self.numbers = [name for name, dtype in self._schema.items() if dtype in (pl.Float64, pl.Boolean)]
        self._order = [*self.texts, topic.time, *self.numbers]
        assert len(self._order) == len(self._schema)
        fields = [_strict(name, topic.message.model_fields[name]) for name in self._order]
        struct = msgspec.defstruct("Plain", fields, kw_only=True, gc=False, forbid_unknown_fields=True)
        self._plain = msgspec.json.Decoder(struct).decode

    def __call__(
        self,
        values: Sequence[bytes | None],
        mappings: Mappings | None = None,
        deletion: Callable[[int], Message | Rejected | Deleted] = lambda position: Deleted(),
    ) -> Columns:
        """`deletion` gives what a deletion at a position stands for."""
        rows, doubtful = self._plain_rows(values, mappings)
        cells = np.fromiter(chain.from_iterable(rows), object, len(values) * len(self._order))
        cells = cells.reshape(len(values), len(self._order))
        at = len(self.texts)
        seconds = _seconds(cells[:, at].tolist())
        doubtful += np.flatnonzero((seconds < _FIRST) | (seconds > time() + _AHEAD)).tolist()

        positions, rejected = np.arange(len(values)), {}
        if doubtful:
            valid = np.ones(len(values), bool)
            own = mappings and [mappings[position] for position in doubtful]
            decoded = decode(self._topic, [values[position] for position in doubtful], own)
            for position, message in zip(doubtful, decoded, strict=True):
                message = deletion(position) if isinstance(message, Deleted) else message
                if isinstance(message, Message):
                    cells[position] = [getattr(message, name) for name in self._order]
                else:
                    valid[position] = False
                    if isinstance(message, Rejected):
                        rejected[position] = message.reason
            seconds[doubtful] = _seconds(cells[doubtful, at].tolist())
            positions, cells, seconds = positions[valid], cells[valid], seconds[valid]
        texts = {name: cells[:, index] for index, name in enumerate(self.texts)}
        return Columns(positions, texts, cells[:, at + 1 :], seconds, rejected)

    def table(self, columns: Columns) -> pl.DataFrame:
        numbers = columns.numbers.astype(np.float64)
        series = [
            *(pl.Series(name, columns.texts[name].tolist(), pl.String) for name in self.texts),
            *(pl.Series(name, numbers[:, index], nan_to_null=True) for index, name in enumerate(self.numbers)),
            pl.Series(self._time, np.round(columns.seconds * 1e6), nan_to_null=True).cast(pl.Int64),
        ]
        return pl.DataFrame(series).select(self._schema.names()).cast(self._schema)

    def _plain_rows(self, values: Sequence[Any], mappings: Mappings | None) -> tuple[list[tuple[Any, ...]], list[int]]:
        """A row for each value, and the positions of those that are left blank for the full decoder."""
        blank = (None,) * len(self._order)
        if any(mappings or ()) or max(map(len, filter(None, values)), default=0) > limits.MESSAGE_BYTES:
            return [blank] * len(values), list(range(len(values)))
        rows: list[tuple[Any, ...]] = []
        doubtful = []
        pending = map(msgspec.structs.astuple, map(self._plain, values))
        while len(rows) < len(values):
            try:
                rows.extend(pending)  # keeps what came before an error, and goes on after it
            except _NOT_PLAIN:
                doubtful.append(len(rows))
                rows.append(blank)
        return rows, doubtful


def _seconds(times: list[Any]) -> NDArray[np.float64]:
    return np.array(
        [np.nan if time is None else (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp() for time in times]
    )


def _strict(name: str, field: FieldInfo) -> tuple[Any, ...]:
    """A struct field with the bounds of a pydantic one."""
    kind: Any = field.annotation
    rules = list(field.metadata)
    if not field.is_required():
        assert field.default is None
        kind = get_args(kind)[0]
    if get_origin(kind) is Annotated:
        kind, *extras = get_args(kind)
        rules += chain.from_iterable(getattr(extra, "metadata", ()) for extra in extras)
    names = ("ge", "gt", "le", "lt", "min_length", "max_length", "pattern")
    bounds = {bound: getattr(rule, bound) for rule in rules for bound in names if hasattr(rule, bound)}
    kind = Annotated[kind, msgspec.Meta(**bounds)]
    return (name, kind) if field.is_required() else (name, kind | None, None)
