"""Protobuf, with Confluent's list of indexes before each message to say which of the schema's types it is."""

from collections.abc import Callable, Collection, Sequence
from datetime import datetime, timedelta
from functools import cache
from typing import Any

import msgspec
from google.protobuf import json_format, message_factory
from google.protobuf.descriptor import Descriptor, FieldDescriptor

from purveyor.schemas.binary.proto_files import file_descriptor
from purveyor.schemas.binary.schemas import Schema, Unreadable, decimal, shortest

Reader = Callable[[Any], Any]

_EPOCH = datetime(1970, 1, 1)  # noqa: DTZ001
_MAY_BE_EMPTY = ("name", "description", "profile")  # required texts
_ENCODE = msgspec.json.Encoder().encode


def _timestamp(time: Any) -> str:
    return f"{(_EPOCH + timedelta(seconds=time.seconds, microseconds=time.nanos // 1000)).isoformat()}Z"


_KNOWN_TYPES: dict[str, Reader] = {
    "google.protobuf.Timestamp": _timestamp,
    "google.protobuf.Struct": json_format.MessageToDict,
    "google.protobuf.Value": json_format.MessageToDict,
    "google.protobuf.ListValue": json_format.MessageToDict,
    "google.type.Date": lambda day: f"{day.year:04}-{day.month:02}-{day.day:02}T00:00:00" if day.year else None,
    "google.type.Decimal": lambda number: float(number.value or 0),
    "google.type.Money": lambda money: money.units + money.nanos / 1e9,
    "confluent.type.Decimal": lambda number: decimal(int.from_bytes(number.value, signed=True), number.scale),
}


class ProtobufReader:
    def __init__(self, schema: Schema, unknown_if_zero: Collection[str]) -> None:
        """A field that is not `optional` is not sent when it is zero. For `unknown_if_zero`, that means not given."""
        self._file = file_descriptor(schema)
        self._unknown_if_zero = unknown_if_zero
        self._reader_of = cache(self._reader)
        self._decoder_at = cache(self._decoder)

    def __call__(self, messages: Sequence[bytes]) -> list[bytes]:
        found = []
        for message in messages:
            try:
                indexes, start = ((0,), 1) if message[0] == 0 else _indexes(message)
                parse, read = self._decoder_at(indexes)
                found.append(_ENCODE(read(parse(message[start:]))))
            except Exception as error:
                found.append(
                    Unreadable.because(f"does not follow its Protobuf schema ({type(error).__name__}: {error})")
                )
        return found

    def _decoder(self, indexes: tuple[int, ...]) -> tuple[Reader, Reader]:
        descriptor = list(self._file.message_types_by_name.values())[indexes[0]]
        for index in indexes[1:]:
            descriptor = descriptor.nested_types[index]
        return message_factory.GetMessageClass(descriptor).FromString, self._reader_of(descriptor)

    def _reader(self, descriptor: Descriptor) -> Reader:
        if descriptor.full_name in _KNOWN_TYPES:
            return _KNOWN_TYPES[descriptor.full_name]
        if descriptor.file.name == "google/protobuf/wrappers.proto":
            return lambda wrapper: wrapper.value
        names = {field: field.name for field in descriptor.fields}
        changes = [(field.name, change) for field in descriptor.fields if (change := self._change(field))]
        zeros = {
            field.name: field.default_value
            for field in descriptor.fields
            if not (field.has_presence or field.is_repeated or field.name in self._unknown_if_zero)
            and (field.type != field.TYPE_STRING or field.name in _MAY_BE_EMPTY)
        }

        def read(message: Any) -> dict[str, Any]:
            row = {names[field]: value for field, value in message.ListFields()}
            if zeros:
                row = zeros | row
            for name, change in changes:
                if name in row:
                    row[name] = change(row[name])
            return row

        return read

    def _change(self, field: FieldDescriptor) -> Reader | None:
        inner = field.message_type
        if inner and inner.GetOptions().map_entry:
            value = self._change(inner.fields_by_name["value"])
            return lambda entries: {str(key): value(own) if value else own for key, own in entries.items()}
        one = self._change_of_one(field)
        if field.is_repeated:
            return (lambda values: list(map(one, values))) if one else list
        return one

    def _change_of_one(self, field: FieldDescriptor) -> Reader | None:
        if inner := field.message_type:
            return lambda message: self._reader_of(inner)(message)  # made when needed, as a type may hold itself
        if field.enum_type:
            names = {value.number: value.name for value in field.enum_type.values}
            return lambda number: names.get(number, number)
        return shortest if field.type == field.TYPE_FLOAT else None


def _indexes(message: bytes) -> tuple[tuple[int, ...], int]:
    """A count and that many indexes, each a zigzag varint; and where the message starts after them."""
    numbers: list[int] = []
    number = shift = 0
    for at, byte in enumerate(message[:100]):
        number, shift = number | (byte & 0x7F) << shift, shift + 7
        if byte < 0x80:
            numbers.append(number >> 1)
            number = shift = 0
            if len(numbers) > numbers[0]:
                return tuple(numbers[1:]), at + 1
    raise ValueError("its message indexes do not end")
