"""The message inside Schema Registry framing, a CloudEvent or a Debezium change event."""

from base64 import b64decode
from datetime import UTC, datetime, timedelta
from typing import Any

from pydantic_core import from_json

from purveyor.schemas import limits

_FRAME = 5  # a zero byte and the schema's id
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECONDS = {"Date": 86_400_000_000, "Timestamp": 1000, "MicroTimestamp": 1, "NanoTimestamp": 0.001}


def unwrap(value: bytes) -> object:
    """The parsed message, or None where Debezium reports that a row is gone. Raises ValueError with the reason."""
    if value[:1] == b"\0":
        value = value[_FRAME:]
        if not value.lstrip().startswith(b"{"):
            raise ValueError("it has Schema Registry framing, but not of a JSON object; Avro and Protobuf are not read")
    message = _parsed(value)
    if message is None:
        raise ValueError("it is null, not a JSON object")
    try:
        return _row(_event_data(message))
    except (AttributeError, KeyError, OverflowError, TypeError) as error:
        raise ValueError(f"its envelope is malformed ({type(error).__name__}: {error})") from None


def _parsed(text: bytes) -> Any:
    try:
        value = from_json(text.removeprefix(b"\xef\xbb\xbf"))
    except ValueError as error:
        if "recursion limit" not in str(error):
            raise ValueError(f"it is not JSON: {error}") from None
    else:
        if text.count(b"{") + text.count(b"[") <= limits.NESTING or not too_deep(value):
            return value
    raise ValueError(f"it is nested deeper than the limit of {limits.NESTING} levels")


def too_deep(value: object) -> bool:
    level = [value]
    for _ in range(limits.NESTING):
        inner = (own.values() if isinstance(own, dict) else own for own in level if isinstance(own, dict | list))
        level = [part for parts in inner for part in parts if isinstance(part, dict | list)]
        if not level:
            return False
    return True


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


def _row(message: Any) -> Any:
    schema = None
    if isinstance(message, dict) and message.keys() == {"schema", "payload"}:
        schema, message = message["schema"], message["payload"]
    if isinstance(message, dict) and "op" in message and ("after" in message or {"before", "source"} <= message.keys()):
        if message["op"] in ("d", "t", "m"):  # a delete, a truncation, or a note in the database's log
            return None
        if message.get("after") is None:
            raise ValueError("it is a Debezium change event without the row in `after`")
        schema = schema and next((own for own in schema["fields"] if own["field"] == "after"), None)
        # MongoDB's connector sends the row as a string.
        message = _parsed(message["after"].encode()) if isinstance(message["after"], str) else message["after"]
    if not isinstance(message, dict):
        return message
    for column in (schema or {}).get("fields", ()):
        if message.get(column["field"]) is not None and column.get("name"):
            message[column["field"]] = _logical(message[column["field"]], column)
    return None if message.get("__deleted") in ("true", True) else message


def _logical(value: Any, column: dict[str, Any]) -> Any:
    """Kafka Connect writes decimals in Base64, and times as counts, whose scale only the schema gives."""
    kind = column["name"].rpartition(".")[2]
    if kind in _MICROSECONDS and isinstance(value, int):
        return (_EPOCH + timedelta(microseconds=value * _MICROSECONDS[kind])).isoformat()
    if kind == "VariableScaleDecimal":
        value, scale = value["value"], int(value["scale"])
    elif kind == "Decimal" and isinstance(value, str):
        scale = int(column["parameters"]["scale"])
    else:
        return value
    digits = int.from_bytes(b64decode(value), signed=True)
    return float(f"{digits}e{-scale}") if scale else digits
