"""A quick way from flat messages to arrays, for topics where one pydantic object a message would be too slow.

`plain_json` reads the common forms, also under a mapping that only renames fields. Any other mapping is applied to
whole columns. All else goes to `decoding.decode`, which has the last word.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from time import time
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray
from pydantic import TypeAdapter, ValidationError

from purveyor.schemas import envelopes, limits, plain_json, tables
from purveyor.schemas.decoding import Deleted, Mappings, Rejected, decode
from purveyor.schemas.inputs import Message
from purveyor.schemas.topics import Topic

# A time within a day of the limits is left to the full decoder, whose rule looks at the local year.
_FIRST = datetime(limits.YEARS[0], 1, 2, tzinfo=UTC).timestamp()
_AHEAD = limits.AHEAD.total_seconds() - 86_400
_CHUNK = 250  # messages at a time, so that their objects stay in the processor's cache

_TIMES = TypeAdapter(list[datetime | None])


@dataclass(frozen=True)
class Columns:
    positions: NDArray[np.intp]  # of the valid messages among the values
    texts: dict[str, NDArray[np.object_]]
    numbers: NDArray[np.float64]  # [messages, numeric and flag fields in the model's order], NaN where missing
    seconds: NDArray[np.float64]  # the topic's time field since 1970, NaN where missing
    rejected: dict[int, str]  # reasons by position


Cells = tuple[NDArray[np.object_], NDArray[np.float64], NDArray[np.float64]]  # texts, numbers and seconds, by message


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
        fields = topic.message.model_fields
        self._required = [
            [at for at, name in enumerate(names) if fields[name].is_required()] for names in (self.texts, self.numbers)
        ]
        self._plain = plain_json.Reader(
            {name: plain_json.forms(fields[name]) for name in self._order}, {}, closed=False
        )

    def __call__(
        self,
        values: Sequence[bytes | None],
        mappings: Mappings | None = None,
        deletion: Callable[[int], Message | Rejected | Deleted] = lambda position: Deleted(),
    ) -> Columns:
        """`deletion` gives what a deletion at a position stands for."""
        is_mapped = mappings and any(mappings)
        (texts, numbers, seconds), dropped = (
            self._map(values, mappings or ()) if is_mapped else (self._read(values, self._plain), [])
        )
        lacking: Any = ~texts[:, self._required[0]].astype(bool).all(axis=1) | np.isnan(
            numbers[:, self._required[1]]
        ).any(1)
        lacking[dropped] = False
        doubtful = np.flatnonzero(lacking | (seconds < _FIRST) | (seconds > time() + _AHEAD)).tolist()

        positions, rejected = np.arange(len(values)), {}
        if doubtful or dropped:
            valid, rows = np.ones(len(values), bool), {}
            valid[dropped] = False
            own = mappings and [mappings[position] for position in doubtful]
            decoded = decode(self._topic, [values[position] for position in doubtful], own)
            for position, message in zip(doubtful, decoded, strict=True):
                message = deletion(position) if isinstance(message, Deleted) else message
                if isinstance(message, Message):
                    rows[position] = [getattr(message, name) for name in self._order]
                else:
                    valid[position] = False
                    if isinstance(message, Rejected):
                        rejected[position] = message.reason
            cells, places = np.array(list(rows.values()), object).reshape(-1, len(self._order)), list(rows)
            texts[places], numbers[places], seconds[places] = self._split(cells)
            positions, texts, numbers, seconds = positions[valid], texts[valid], numbers[valid], seconds[valid]
        return Columns(positions, dict(zip(self.texts, texts.T, strict=True)), numbers, seconds, rejected)

    def table(self, columns: Columns) -> pl.DataFrame:
        numbers = np.ascontiguousarray(columns.numbers.T)
        series = [
            *(pl.Series(name, columns.texts[name].tolist(), pl.String) for name in self.texts),
            *(pl.Series(name, own, nan_to_null=True) for name, own in zip(self.numbers, numbers, strict=True)),
            pl.Series(self._time, np.round(columns.seconds * 1e6), nan_to_null=True).cast(pl.Int64),
        ]
        return pl.DataFrame(series).select(self._schema.names()).cast(self._schema)

    def _read(self, values: Sequence[bytes | None], reader: plain_json.Reader) -> Cells:
        if len(values) <= _CHUNK:
            return self._split(reader(values))
        parts = [self._split(reader(values[start : start + _CHUNK])) for start in range(0, len(values), _CHUNK)]
        texts, numbers, seconds = map(np.concatenate, zip(*parts, strict=True))
        return texts, numbers, seconds

    def _split(self, cells: NDArray[np.object_]) -> Cells:
        at = len(self.texts)
        texts, figures = cells[:, :at].copy(), cells[:, at + 1 : len(self._order)]
        for column in texts.T:
            if int in set(map(type, own := column.tolist())):
                column[:] = [str(text) if type(text) is int else text for text in own]
        try:
            numbers = figures.astype(np.float64)
        except ValueError:
            flat = figures.ravel().tolist()
            numbers = (
                np.array(list(map(plain_json.WORDS.get, flat, flat)), object).astype(np.float64).reshape(figures.shape)
            )
        return texts, numbers, _seconds(cells[:, at].tolist())

    def _map(self, values: Sequence[bytes | None], mappings: Mappings) -> tuple[Cells, list[int]]:
        """Also gives the positions of the messages that the mapping drops. Those that it refuses are left blank."""
        from purveyor.schemas.files import parts
        from purveyor.schemas.files.conversion.convert import Conversion
        from purveyor.schemas.files.conversion.notation import Notation
        from purveyor.schemas.files.sheets import JsonRecords

        mapping, dropped = next(filter(None, mappings)), list[int]()
        theirs = [value if own else None for value, own in zip(values, mappings, strict=True)]
        keys = plain_json.keys_of(next(filter(None, theirs), b""))
        if reader := plain_json.renaming(self._topic.message, tuple(self._order), mapping.model_dump_json(), keys):
            texts, numbers, seconds = self._read(theirs, reader)
            theirs = [
                None if text else value for value, text in zip(theirs, texts[:, self._required[0][0]], strict=True)
            ]
        else:
            texts = np.full((len(values), len(self.texts)), None, object)
            numbers, seconds = np.full((len(values), len(self.numbers)), np.nan), np.full(len(values), np.nan)
        if own_form := [position for position, own in enumerate(mappings) if not own]:
            texts[own_form], numbers[own_form], seconds[own_form] = self._read(
                [values[at] for at in own_form], self._plain
            )
        for kind, records in plain_json.objects(theirs).items() if any(theirs) else ():
            notation = Notation(mapping, learn=False, counts_are_local=kind is envelopes.DatabaseRow)
            sheet = JsonRecords(rows=list(records), records=list(records.values()))
            converted = Conversion(self._topic, mapping).convert(sheet, notation)
            table, places = converted.table, converted.table[parts.ROW].to_numpy()
            texts[places] = np.array([table[name].to_list() for name in self.texts], object).T
            numbers[places] = table.select(self.numbers).cast(pl.Float64).to_numpy()
            seconds[places] = table[self._time].dt.epoch("us").to_numpy() / 1e6
            if converted.dropped:
                dropped += records.keys() - {*places, *converted.refused[parts.ROW], *converted.retired[parts.ROW]}
        return (texts, numbers, seconds), dropped


def _seconds(written: list[Any]) -> NDArray[np.float64]:
    """By pydantic's own rules, once for each distinct time. One that it refuses is 0, which is before the limits."""
    seconds = dict.fromkeys(written, 0.0)
    distinct = list(seconds)
    try:
        times = _TIMES.validate_python(distinct)
    except ValidationError as error:
        refused = {problem["loc"][0] for problem in error.errors(include_url=False, include_context=False)}
        distinct = [text for at, text in enumerate(distinct) if at not in refused]
        times = _TIMES.validate_python(distinct)
    counts = [np.nan if own is None else (own if own.tzinfo else own.replace(tzinfo=UTC)).timestamp() for own in times]
    seconds.update(zip(distinct, counts, strict=True))
    return np.fromiter(map(seconds.__getitem__, written), np.float64, len(written))
