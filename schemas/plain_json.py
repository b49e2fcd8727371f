"""The JSON that msgspec can read with the same result as the full decoder.

Its structs are derived from a pydantic model. They take the forms that producers commonly write: unknown fields,
numeric ids, numbers as text, flags as digits or words, and the plain cases of Debezium's and CloudEvents' envelopes.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from functools import lru_cache
from itertools import chain
from typing import Annotated, Any, Literal, get_args, get_origin

import msgspec
import numpy as np
from numpy.typing import NDArray
from pydantic.fields import FieldInfo

from purveyor.schemas import envelopes, limits
from purveyor.schemas.inputs import Message
from purveyor.schemas.mapping import Mapping

_LONGEST = 4000  # bytes; a longer message could hide a number with more digits than the full decoder takes
_NOT_PLAIN = (ValueError, TypeError, RecursionError, msgspec.DecodeError)
_UNCHANGED = envelopes.UNCHANGED.encode()

WORDS = {
    spelling: meaning
    for meaning, words in enumerate(("0 n no f false", "1 y yes t true"))
    for word in words.split()
    for spelling in (word, word.upper(), word.title())
}
_ISO = r"\A[0-9]{4}-[0-9-]{5}([T ][0-9:]{8}(\.[0-9]{1,6})?(Z|[-+](0[0-9]|1[0-3]):[0-9]{2})?)?\Z"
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


class Reader:
    """For some fields, whose `keys` in JSON are their names unless given. A `closed` one takes no others."""

    def __init__(self, kinds: dict[str, Any], keys: dict[str, str], *, closed: bool) -> None:
        def struct(envelope: dict[str, Any]) -> Any:
            fields = [
                (name.lstrip("_"), kind, msgspec.field(default=None, name=keys.get(name, name)))
                for name, kind in (kinds | _OF_ENVELOPES | envelope).items()
            ]
            return msgspec.defstruct("Plain", fields, gc=False, forbid_unknown_fields=closed)

        row = struct({})
        outer = struct({"op": Literal["c", "r", "u"], "after": row, "specversion": Literal["1.0"], "data": row})
        self._decode, self._blank = msgspec.json.Decoder(outer).decode, row()

    def __call__(self, values: Sequence[bytes | None]) -> NDArray[np.object_]:
        """[values, fields]. What is not plain is left blank."""
        messages: list[Any] = []
        blank, plain, width = self._blank, _screened(values), len(self._blank.__struct_fields__)
        pending = map(self._decode, plain)
        while len(messages) < len(plain):
            try:
                messages.extend(pending)  # keeps what came before an error, and goes on after it
            except _NOT_PLAIN:
                messages.append(blank)
        rows = [(one.data if one.specversion else one.after if one.op else one) or blank for one in messages]
        cells = np.fromiter(chain.from_iterable(map(msgspec.structs.astuple, rows)), object, len(rows) * width)
        return cells.reshape(len(rows), width)


@lru_cache(8)
def renaming(model: type[Message], order: tuple[str, ...], mapping_json: str, keys: tuple[str, ...]) -> Reader | None:
    """For messages that have these keys or some of them, if the mapping only renames fields."""
    from purveyor.schemas.files.sheets import folded

    mapping = Mapping.model_validate_json(mapping_json)
    sources = [mapping.columns.get(name, [name]) for name in order]
    if mapping != Mapping(columns=mapping.columns) or not mapping.columns.keys() <= set(order):
        return None
    if any(len(own) != 1 or not re.fullmatch(r"[\w -]+", own[0]) for own in sources):
        return None
    spellings, wanted = {folded(key): key for key in keys}, [folded(own[0]) for own in sources]
    if len({*wanted, *map(folded, (*_OF_ENVELOPES, *_WRAPPED))}) < len(wanted) + len(_OF_ENVELOPES) + 1:
        return None  # two fields have one source, or it is named like a part of an envelope
    named = {name: spellings.get(folded(own[0]), own[0]) for name, own in zip(order, sources, strict=True)}
    unused = (key for key in keys if folded(key) not in wanted and key not in _OF_ENVELOPES)
    others = {f"other_{at}": key for at, key in enumerate(unused) if re.fullmatch(r"[\w -]+", key)}
    kinds = {name: forms(model.model_fields[name], mapped=True) for name in order}
    return Reader(kinds | dict.fromkeys(others, msgspec.Raw), named | others, closed=True)


def forms(field: FieldInfo, *, mapped: bool = False) -> Any:
    """The JSON that a struct takes for a pydantic field, within its bounds. A mapping has its own ways with texts."""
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
        return (Annotated[str, msgspec.Meta(pattern=_ISO)] if mapped else str | whole) | None
    if kind is bool:
        return bool | Literal[(0, 1, *WORDS)] | None
    if kind is str:
        bounds |= {"pattern": r"\A[^\x1e]"} if mapped else {}
        return Annotated[str, msgspec.Meta(**bounds)] | whole | None
    assert bounds in ({"ge": least, "le": limits.MAGNITUDE} for least in (0, -limits.MAGNITUDE))
    if mapped:
        return Annotated[float, msgspec.Meta(**bounds)] | None
    decimal = msgspec.Meta(pattern=rf"\A{'-?' * (bounds['ge'] < 0)}[0-9]{{1,14}}(\.[0-9]+)?\Z")
    return Annotated[float, msgspec.Meta(**bounds)] | Annotated[str, decimal] | None


def keys_of(value: bytes) -> tuple[str, ...]:
    """Those of a message and of its envelope."""
    try:
        (plain,) = _screened([value])
        outer, inner = msgspec.json.decode(plain, type=dict), envelopes.unwrap(plain)
    except _NOT_PLAIN:
        return ()
    return tuple(outer | inner if isinstance(inner, dict) else outer)


def objects(values: Sequence[Any]) -> dict[type, dict[int, Any]]:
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
