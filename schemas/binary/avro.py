"""Avro. pyruhvro reads a batch at once where it knows the schema's types, and fastavro reads the rest one by one."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from io import BytesIO
from itertools import count
from typing import Any

import fastavro
import msgspec
import pyruhvro

from purveyor.schemas.binary import batches
from purveyor.schemas.binary.schemas import BadSchema, Schema, Unreadable, decimal, shortest

_PRIMITIVES = ("null", "boolean", "int", "long", "float", "double", "string", "bytes")
_NANOSECONDS = {"date": 86_400 * 10**9, "millis": 10**6, "micros": 10**3, "nanos": 1}
_CONNECT_TIMES = {"Date": "date", "Timestamp": "millis", "MicroTimestamp": "micros", "NanoTimestamp": "nanos"}
_RECURSION = 4  # times that a type may hold itself
_TYPES = 20_000  # in a schema, once its names are written out
_ENCODE = msgspec.json.Encoder().encode


@dataclass(frozen=True)
class _Type:
    schema: Any  # with names written out, and our own logical types
    conversion: batches.Conversion | None = None  # of the column that pyruhvro gives


class AvroReader:
    def __init__(self, schema: Schema) -> None:
        self._named: dict[str, tuple[Any, str]] = {}
        self._numbers = count()
        self._in_batches = True  # until a type is met that pyruhvro does not read
        # Debezium writes a column that has a zone as text, so every time that it counts is a local one.
        self._is_debezium = "io.debezium.connector" in schema.text
        try:
            for text in schema.references.values():
                self._expanded(json.loads(text), "", ())
            self._in_batches = True  # what the references hold counts only where it is used
            self._type = self._expanded(json.loads(schema.text), "", ())
            self._parsed = fastavro.parse_schema(self._type.schema)
        except Exception as error:
            raise BadSchema(f"{type(error).__name__}: {error}") from None
        self._in_batches &= isinstance(self._type.schema, dict) and self._type.schema["type"] == "record"
        self._plain = json.dumps(self._type.schema).replace('"logicalType"', '"unused"')

    def __call__(self, messages: Sequence[bytes]) -> list[bytes]:
        if self._in_batches and len(messages) >= batches.FEWEST:
            with suppress(ValueError):  # one of them is bad
                return self.as_batch(messages)
        return [self.one(message) for message in messages]

    def as_batch(self, messages: Sequence[bytes]) -> list[bytes]:
        return batches.as_json(pyruhvro.deserialize_array(list(messages), self._plain), self._type.conversion)

    def one(self, message: bytes) -> bytes:
        try:
            return _ENCODE(fastavro.schemaless_reader(BytesIO(message), self._parsed, None))
        except Exception as error:
            return Unreadable.because(f"does not follow its Avro schema ({type(error).__name__}: {error})")

    def _expanded(self, schema: Any, namespace: str, inside: tuple[str, ...]) -> _Type:
        if next(self._numbers) > _TYPES:
            raise ValueError(f"it has more than {_TYPES:,} types")
        if isinstance(schema, list):
            choices = [self._expanded(choice, namespace, inside) for choice in schema]
            self._in_batches &= len(schema) == 2 and "null" in [choice.schema for choice in choices]
            conversion = next((choice.conversion for choice in choices if choice.conversion), None)
            return _Type([choice.schema for choice in choices], conversion)
        schema = {"type": schema} if isinstance(schema, str) else schema
        kind = schema["type"]
        if kind in _PRIMITIVES:
            return self._primitive(schema)
        if kind in ("array", "map"):
            part = "items" if kind == "array" else "values"
            inner = self._expanded(schema[part], namespace, inside)
            if kind == "array" and _takes_no_bytes(inner.schema):
                raise ValueError("it has an array of nothing")
            self._in_batches &= kind == "array"
            return _Type({"type": kind, part: inner.schema}, batches.of_elements(inner.conversion))
        if kind in ("record", "error", "enum", "fixed"):
            return self._named_type(schema, namespace, inside)
        if not isinstance(kind, str):
            return self._expanded(kind, namespace, inside)
        return self._expanded(*(self._named.get(f"{namespace}.{kind}") or self._named[kind]), inside)

    def _named_type(self, schema: Any, outer: str, inside: tuple[str, ...]) -> _Type:
        namespace, _, name = schema["name"].rpartition(".")
        namespace = namespace or schema.get("namespace", outer) or ""
        name = f"{namespace}.{name}".lstrip(".")
        self._named[name] = schema, outer
        own = {"name": f"type_{next(self._numbers)}"}
        if schema["type"] == "enum":
            return _Type(own | {"type": "enum", "symbols": schema["symbols"]})
        if schema["type"] == "fixed":
            self._in_batches = False
            return _Type(own | {"type": "fixed", "size": schema["size"]} | _decimal_of(schema))
        if inside.count(name) >= _RECURSION:  # longer than any message, so that reading it fails
            self._in_batches = False
            return _Type(own | {"type": "fixed", "size": 2**30})
        fields = {one["name"]: self._expanded(one["type"], namespace, (*inside, name)) for one in schema["fields"]}
        self._in_batches &= bool(fields) and "null" not in [one.schema for one in fields.values()]
        conversion = batches.of_fields({name: one.conversion for name, one in fields.items()})
        listed = [{"name": name, "type": one.schema} for name, one in fields.items()]
        return _Type(own | {"type": "record", "fields": listed}, conversion)

    def _primitive(self, schema: dict[str, Any]) -> _Type:
        kind, logical, connect = schema["type"], schema.get("logicalType", ""), schema.get("connect.name", "")
        if kind == "bytes":
            self._in_batches = False
            return _Type({"type": kind} | _decimal_of(schema))
        if kind == "float":
            return _Type({"type": kind, "logicalType": "shortest"})
        unit = logical.rpartition("-")[2] if "timestamp-" in logical or logical == "date" else None
        unit = unit or _CONNECT_TIMES.get(connect.rpartition(".")[2])
        if kind not in ("int", "long") or unit not in _NANOSECONDS:
            return _Type(kind)
        is_local = (
            unit == "date" or self._is_debezium or logical.startswith("local") or connect.startswith("io.debezium")
        )
        time = {
            "type": kind,
            "logicalType": "counted",
            "nanoseconds": _NANOSECONDS[unit],
            "zone": "" if is_local else "Z",
        }
        return _Type(time, partial(batches.times, _NANOSECONDS[unit], time["zone"]))


def _takes_no_bytes(schema: Any) -> bool:
    if not isinstance(schema, dict):
        return bool(schema == "null")
    return schema.get("size") == 0 or (
        "fields" in schema and all(_takes_no_bytes(one["type"]) for one in schema["fields"])
    )


def _decimal_of(schema: dict[str, Any]) -> dict[str, Any]:
    return {"logicalType": "scaled", "scale": schema.get("scale", 0)} if schema.get("logicalType") == "decimal" else {}


def _time(counted: int, schema: Any, _: Any) -> str:
    return batches.time(schema["nanoseconds"], schema["zone"], counted)


def _scaled(digits: bytes, schema: Any, _: Any) -> float | int:
    return decimal(int.from_bytes(digits, signed=True), schema["scale"])


fastavro.read.LOGICAL_READERS.update(
    {
        "int-counted": _time,
        "long-counted": _time,
        "bytes-scaled": _scaled,
        "fixed-scaled": _scaled,
        "float-shortest": lambda number, *_: shortest(number),
    }
)
