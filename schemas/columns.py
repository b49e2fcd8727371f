"""A quick way from flat messages to arrays, for topics where one pydantic object a message would be too slow.

A msgspec struct is derived from the pydantic model. It reads the forms that producers commonly write: unknown fields,
numeric ids, numbers as text, flags as digits or words, and the plain cases of Debezium's and CloudEvents' envelopes.
A topic's mapping is applied to whole columns. All else goes to `decoding.decode`, which has the last word.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import chain
from time import time
from typing import Annotated, Any, Literal, get_args, get_origin

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray
from pydantic import TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from purveyor.schemas import envelopes, limits, tables
from purveyor.schemas.decoding import Deleted, Mappings, Rejected, decode
from purveyor.schemas.inputs import Message
from purveyor.schemas.topics import Topic

# A time within a day of the limits is left to the full decoder, whose rule looks at the local year.
_FIRST = datetime(limits.YEARS[0], 1, 2, tzinfo=UTC).timestamp()
_AHEAD = limits.AHEAD.total_seconds() - 86_400
_LONGEST = 4000  # bytes; a longer message could hide a number with more digits than the full decoder takes
_CHUNK = 250  # messages at a time, so that their objects stay in the processor's cache
_NOT_PLAIN = (ValueError, TypeError, RecursionError, msgspec.DecodeError)
_UNCHANGED = envelopes.UNCHANGED.encode()

_TIMES = TypeAdapter(list[datetime | None])
_WORDS = {
    spelling: meaning
    for meaning, words in enumerate(("0 n no f false", "1 y yes t true"))
    for word in words.split()
    for spelling in (word, word.upper(), word.title())
}
_NEVER = Annotated[int, msgspec.Meta(ge=1, le=0)]  # a message that has such a field is not plain
_OF_ENVELOPES = {
    "op": _NEVER,
    "after": _NEVER,
    "specversion": _NEVER,
    "data": _NEVER,
    "data_base64": _NEVER,
    "iodebeziumop": _NEVER,
    "__deleted": Literal["false"],
}
_WRAPPED = ("op", "specversion", "payload", "__deleted", "__op")  # a message that has none of these is in no envelope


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
        kinds = {name: _forms(fields[name]) for name in self._order} | _OF_ENVELOPES
        row = _struct(kinds)
        wrapped = {"op": Literal["c", "r", "u"], "after": row, "specversion": Literal["1.0"], "data": row}
        self._plain, self._blank, self._width = msgspec.json.Decoder(_struct(kinds | wrapped)).decode, row(), len(kinds)

    def __call__(
        self,
        values: Sequence[bytes | None],
        mappings: Mappings | None = None,
        deletion: Callable[[int], Message | Rejected | Deleted] = lambda position: Deleted(),
    ) -> Columns:
        """`deletion` gives what a deletion at a position stands for."""
        is_mapped = mappings and any(mappings)
        (texts, numbers, seconds), dropped = (
            self._map(values, mappings or ()) if is_mapped else (self._read(values), [])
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

    def _read(self, values: Sequence[bytes | None]) -> Cells:
        """What is not plain is left blank."""
        if len(values) > _CHUNK:
            parts = [self._read(values[start : start + _CHUNK]) for start in range(0, len(values), _CHUNK)]
            texts, numbers, times = map(np.concatenate, zip(*parts, strict=True))
            return texts, numbers, times
        messages: list[Any] = []
        blank, plain = self._blank, _screened(values)
        pending = map(self._plain, plain)
        while len(messages) < len(plain):
            try:
                messages.extend(pending)  # keeps what came before an error, and goes on after it
            except _NOT_PLAIN:
                messages.append(blank)
        rows = [(one.data if one.specversion else one.after if one.op else one) or blank for one in messages]
        cells = np.fromiter(chain.from_iterable(map(msgspec.structs.astuple, rows)), object, len(rows) * self._width)
        return self._split(cells.reshape(len(rows), self._width))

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
            numbers = np.array(list(map(_WORDS.get, flat, flat)), object).astype(np.float64).reshape(figures.shape)
        return texts, numbers, _seconds(cells[:, at].tolist())

    def _map(self, values: Sequence[bytes | None], mappings: Mappings) -> tuple[Cells, list[int]]:
        """Also gives the positions of the messages that the mapping drops. Those that it refuses are left blank."""
        from purveyor.schemas.files import parts
        from purveyor.schemas.files.conversion.convert import Conversion
        from purveyor.schemas.files.conversion.notation import Notation
        from purveyor.schemas.files.sheets import JsonRecords

        texts = np.full((len(values), len(self.texts)), None, object)
        numbers, seconds = np.full((len(values), len(self.numbers)), np.nan), np.full(len(values), np.nan)
        own_form = [position for position, mapping in enumerate(mappings) if not mapping]
        texts[own_form], numbers[own_form], seconds[own_form] = self._read([values[at] for at in own_form])
        mapping, dropped = next(filter(None, mappings)), list[int]()
        for kind, records in _objects([own and value for value, own in zip(values, mappings, strict=True)]).items():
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


def _objects(values: Sequence[Any]) -> dict[type, dict[int, Any]]:
    """The JSON objects inside the values, by their kind and position. Any in doubt are left out."""
    found: dict[type, dict[int, Any]] = defaultdict(dict)
    for position, (value, plain) in enumerate(zip(values, _screened(values), strict=True)):
        try:
            content = msgspec.json.decode(plain or b"0")
            if type(content) is not dict or not content.keys().isdisjoint(_WRAPPED) or b"$" in plain:
                is_whole = value and len(value) <= limits.MESSAGE_BYTES and _UNCHANGED not in value
                content = envelopes.unwrap(value) if is_whole else None
        except _NOT_PLAIN:
            continue
        if isinstance(content, dict):
            found[type(content)][position] = content
    return found


def _screened(values: Sequence[bytes | None]) -> list[bytes]:
    """Without Schema Registry framing, and empty where a field that the struct skips could make the message invalid."""
    plain = [value if value and len(value) <= _LONGEST else b"" for value in values]
    whole = b"\n".join(plain)
    if b"\0" in whole:
        plain = [value[5:] if value[:1] == b"\0" else value for value in plain]
        whole = b"\n".join(plain)
    # With bit 5 set, "[" is "{".
    brackets = np.flatnonzero(np.frombuffer(whole, np.uint8) | 0x20 == ord("{"))
    ends = (np.fromiter(map(len, plain), np.intp, len(plain)) + 1).cumsum()
    for position in np.flatnonzero(np.bincount(ends.searchsorted(brackets)) > limits.NESTING).tolist():
        plain[position] = b""
    if _UNCHANGED in whole or not _is_text(whole):
        return [value if _UNCHANGED not in value and _is_text(value) else b"" for value in plain]
    return plain


def _is_text(content: bytes) -> bool:
    try:
        return content.isascii() or bool(content.decode())
    except UnicodeDecodeError:
        return False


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


def _struct(kinds: dict[str, Any]) -> Any:
    fields = [(name.lstrip("_"), kind, msgspec.field(default=None, name=name)) for name, kind in kinds.items()]
    return msgspec.defstruct("Plain", fields, gc=False)


def _forms(field: FieldInfo) -> Any:
    """The JSON that a struct takes for a pydantic field, within its bounds."""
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
    whole = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]
    if kind is datetime:
        return str | whole | None
    if kind is bool:
        return bool | Literal[(0, 1, *_WORDS)] | None
    if kind is str:
        return Annotated[str, msgspec.Meta(**bounds)] | whole | None
    assert bounds in ({"ge": least, "le": limits.MAGNITUDE} for least in (0, -limits.MAGNITUDE))
    decimal = msgspec.Meta(pattern=rf"\A{'-?' * (bounds['ge'] < 0)}[0-9]{{1,14}}(\.[0-9]+)?\Z")
    return Annotated[float, msgspec.Meta(**bounds)] | Annotated[str, decimal] | None
