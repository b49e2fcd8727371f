"""The message inside Schema Registry framing, a CloudEvent or a Debezium change event."""

from base64 import b64decode
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

from pydantic_core import from_json

from purveyor.schemas import limits
from purveyor.schemas.binary.schemas import Unreadable, decimal

UNCHANGED = "__debezium_unavailable_value"  # in place of a long value that an update did not touch

_FRAME = 5  # a zero byte and the schema's id
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECONDS = {"Date": 86_400_000_000, "Timestamp": 1000, "MicroTimestamp": 1, "NanoTimestamp": 0.001}
_MONGO_TYPES = {"$numberLong": int, "$numberInt": int, "$numberDouble": float, "$numberDecimal": float, "$oid": str}
_MALFORMED = (AttributeError, KeyError, OverflowError, TypeError)


class DatabaseRow(dict[str, Any]):
    """From Debezium, which writes a time with a zone as text. So a time that is a count since 1970 has none."""


def unwrap(value: bytes) -> object:
    """The parsed message, or None where Debezium reports that a row is gone. Raises ValueError with the reason."""
    row, is_deleted = _opened(value)
    return None if is_deleted else row


def deleted_columns(key: bytes, value: bytes | None) -> tuple[dict[str, Any], bool]:
    """What a deletion tells of its row, in its key and in Debezium's `before`; and whether the key is an object."""
    before = columns = None
    with suppress(ValueError):
        before = _opened(value)[0] if value else None
    with suppress(ValueError):  # a plain id can begin with a brace too
        columns = unwrap(key) if key[:1] in b"{\0" else None
    known = before if isinstance(before, dict) else {}
    if not isinstance(columns, dict):
        return known, False
    if columns.keys() == {"id"} and str(columns["id"]).startswith(('{"$', '"')):  # MongoDB's _id, as JSON
        with suppress(ValueError):
            columns = dict.fromkeys(("id", "_id"), _parsed(columns["id"].encode()))
    return known | columns, True


def is_unchanged(value: object) -> bool:
    return UNCHANGED in value if isinstance(value, str | list) else False


def _opened(value: bytes) -> tuple[Any, bool]:
    """The message or row, and whether it is that of a deletion."""
    if isinstance(value, Unreadable):
        raise ValueError(value.decode())
    if value[:1] == b"\0":
        value = value[_FRAME:]
        if not value.lstrip().startswith(b"{"):
            raise ValueError("it looks like Avro or Protobuf, which are read only if schema_registry.url is set")
    message = _parsed(value)
    if message is None:
        raise ValueError("it is null, not a JSON object")
    try:
        return _row(_event_data(message))
    except _MALFORMED as error:
        raise ValueError(f"its envelope is malformed ({type(error).__name__}: {error})") from None


def _parsed(text: bytes) -> Any:
    try:
        value = from_json(text.removeprefix(b"\xef\xbb\xbf"))
    except ValueError as error:
        if "recursion limit" not in str(error):
            raise ValueError(f"it is not JSON: {error}") from None
    else:
        if text.count(b"{") + text.count(b"[") <= limits.NESTING or not too_deep(value):
            return _without_mongo_types(value) if b'"$' in text else value
    raise ValueError(f"it is nested deeper than the limit of {limits.NESTING} levels")


def too_deep(value: object) -> bool:
    level = [value]
    for _ in range(limits.NESTING):
        inner = (own.values() if isinstance(own, dict) else own for own in level if isinstance(own, dict | list))
        level = [part for parts in inner for part in parts if isinstance(part, dict | list)]
        if not level:
            return False
    return True


def _without_mongo_types(value: Any) -> Any:
    """MongoDB's extended JSON writes a typed value as an object, like {"$date": 1774022400000}."""
    if isinstance(value, list):
        return list(map(_without_mongo_types, value))
    if not isinstance(value, dict):
        return value
    value = {name: _without_mongo_types(inner) for name, inner in value.items()}
    if len(value) == 1:
        ((name, inner),) = value.items()
        with suppress(ValueError, *_MALFORMED):
            if name == "$date":
                return inner if isinstance(inner, str) else (_EPOCH + timedelta(milliseconds=inner)).isoformat()
            return _MONGO_TYPES[name](inner)
    return value


def _event_data(message: Any) -> Any:
    if not isinstance(message, dict) or "specversion" not in message:
        return message
    if message.get("data_base64"):
        return _parsed(b64decode(message["data_base64"], validate=True))
    data = message.get("data")
    if data is None:
        raise ValueError("it is a CloudEvent without data")
    data = _parsed(data.encode()) if isinstance(data, str) else data
    # Debezium's CloudEvents have the operation outside the data.
    if "iodebeziumop" in message:
        data.get("payload", data).setdefault("op", message["iodebeziumop"])
    return data


def _row(message: Any) -> tuple[Any, bool]:
    schema, is_deleted = None, False
    if isinstance(message, dict) and message.keys() == {"schema", "payload"}:
        schema, message = message["schema"], message["payload"]
    if isinstance(message, dict) and "op" in message and ("after" in message or {"before", "source"} <= message.keys()):
        is_deleted = message["op"] in ("d", "t", "m")  # a delete, a truncation, or a note in the database's log
        part = "before" if is_deleted else "after"
        if message.get(part) is None and not is_deleted:
            raise ValueError("it is a Debezium change event without the row in `after`")
        schema = schema and next((own for own in schema["fields"] if own["field"] == part), None)
        message = _changed_row(message.get(part), message.get("before"))
    if not isinstance(message, dict):
        return message, is_deleted or message is None
    if "__deleted" in message or "__op" in message:  # as Debezium flattens an event
        message = _changed_row(message, None)
        is_deleted = message.get("__deleted") in ("true", True)
    for column in (schema or {}).get("fields", ()):
        if message.get(column["field"]) is not None and column.get("name"):
            message[column["field"]] = _logical(message[column["field"]], column, isinstance(message, DatabaseRow))
    return message, is_deleted


def _changed_row(row: Any, before: Any) -> Any:
    if isinstance(row, str):  # from MongoDB's connector
        return _parsed(row.encode())
    if not isinstance(row, dict):
        return row
    for name, cell in row.items():
        if cell == UNCHANGED or cell == [UNCHANGED]:
            row[name] = (before or {}).get(name) or cell
        elif type(cell) is dict and cell.keys() == {"scale", "value"} and isinstance(cell["value"], str):
            row[name] = _decimal(cell["value"], cell["scale"])
    return DatabaseRow(row)


def _logical(value: Any, column: dict[str, Any], is_debezium: bool) -> Any:
    """Kafka Connect writes decimals in Base64, and times as counts, whose scale only the schema gives."""
    kind = column["name"].rpartition(".")[2]
    if kind in _MICROSECONDS and isinstance(value, int):
        with suppress(OverflowError):  # a database's "infinity" stays a number
            time = _EPOCH + timedelta(microseconds=value * _MICROSECONDS[kind])
            is_local = is_debezium or kind == "Date" or column["name"].startswith("io.debezium")
            return (time.replace(tzinfo=None) if is_local else time).isoformat()
    if kind == "VariableScaleDecimal" and isinstance(value, dict):
        return _decimal(value["value"], value["scale"])
    return _decimal(value, column["parameters"]["scale"]) if kind == "Decimal" and isinstance(value, str) else value


def _decimal(digits: str, scale: str | int) -> float | int:
    return decimal(int.from_bytes(b64decode(digits), signed=True), int(scale))
