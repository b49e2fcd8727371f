"""Protobuf. ptars reads a batch at once where its type is plain, and Google's library reads the rest one by one.

Confluent's framing puts a list of indexes before each message, to say which of the schema's types it is.
"""

from collections import deque
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import msgspec
import polars as pl
import ptars
from google.protobuf import json_format, message_factory
from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.message import DecodeError

from purveyor.schemas.binary import batches
from purveyor.schemas.binary.proto_files import file_descriptor
from purveyor.schemas.binary.schemas import Schema, Transcode, Unreadable, decimal, shortest

Reader = Callable[[Any], Any]

_TIMESTAMP, _WRAPPERS = "google.protobuf.Timestamp", "google/protobuf/wrappers.proto"
_PLAIN_DEPTH = 3
_NOT_PLAIN = (FieldDescriptor.TYPE_BYTES, FieldDescriptor.TYPE_GROUP)
_MAY_BE_EMPTY = ("name", "description", "profile")  # required texts
_ENCODE = msgspec.json.Encoder().encode


_KNOWN_TYPES: dict[str, Reader] = {
    _TIMESTAMP: lambda time: batches.time(1000, "Z", time.seconds * 10**6 + time.nanos // 1000),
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
        self._batch_reader_at = cache(self._batch_reader)

    def __call__(self, messages: Sequence[bytes]) -> list[bytes]:
        if len(messages) >= batches.FEWEST:
            with suppress(ValueError, IndexError, DecodeError):  # one of them is bad, or of another type
                return self.as_batch(messages)
        return [self.one(message) for message in messages]

    def as_batch(self, messages: Sequence[bytes]) -> list[bytes]:
        indexes, start = _indexes(messages[0])
        prefix, (parse, _) = messages[0][:start], self._decoder_at(indexes)
        contents = [message[start:] for message in messages if message.startswith(prefix)]
        if len(contents) < len(messages) or not (quick := self._batch_reader_at(indexes)):
            raise ValueError("ptars cannot read them together")
        deque(map(parse, contents), maxlen=0)  # ptars lets some damage pass
        return quick(contents)

    def one(self, message: bytes) -> bytes:
        try:
            indexes, start = _indexes(message)
            parse, read = self._decoder_at(indexes)
            return _ENCODE(read(parse(message[start:])))
        except Exception as error:
            return Unreadable.because(f"does not follow its Protobuf schema ({type(error).__name__}: {error})")

    def _descriptor(self, indexes: tuple[int, ...]) -> Descriptor:
        descriptor = list(self._file.message_types_by_name.values())[indexes[0]]
        for index in indexes[1:]:
            descriptor = descriptor.nested_types[index]
        return descriptor

    def _decoder(self, indexes: tuple[int, ...]) -> tuple[Reader, Reader]:
        descriptor = self._descriptor(indexes)
        return message_factory.GetMessageClass(descriptor).FromString, self._reader_of(descriptor)

    def _batch_reader(self, indexes: tuple[int, ...]) -> Transcode | None:
        if not _is_plain(descriptor := self._descriptor(indexes), 0):
            return None
        options = ptars.PtarsConfig(enum_repr="string", timestamp_unit="us")
        handler = ptars.HandlerPool([self._file], options).get_for_message(descriptor)
        conversion = self._conversion(descriptor)
        return lambda contents: batches.as_json(handler.list_to_record_batch(contents), conversion)

    def _conversion(self, descriptor: Descriptor) -> batches.Conversion | None:
        """From ptars' columns to what `_reader` gives, with null for what that leaves out."""
        if descriptor.full_name == _TIMESTAMP:
            return lambda cells: batches.times(1000, "Z", cells.cast(pl.Int64))
        if descriptor.file.name == _WRAPPERS:
            return None

        def of(field: FieldDescriptor) -> batches.Conversion | None:
            inner = self._conversion(field.message_type) if field.message_type else None
            if field.is_repeated:
                each = batches.of_elements(inner) or (lambda cells: cells)
                return lambda cells: pl.when(cells.list.len() > 0).then(each(cells))
            if field.has_presence or self._is_zero_if_unset(field):
                return inner
            zero = field.enum_type.values[0].name if field.enum_type else field.default_value
            return lambda cells: pl.when(cells != pl.lit(zero)).then(cells)

        return batches.of_fields({field.name: of(field) for field in descriptor.fields})

    def _is_zero_if_unset(self, field: FieldDescriptor) -> bool:
        if field.has_presence or field.is_repeated or field.name in self._unknown_if_zero:
            return False
        return field.type != field.TYPE_STRING or field.name in _MAY_BE_EMPTY

    def _reader(self, descriptor: Descriptor) -> Reader:
        if descriptor.full_name in _KNOWN_TYPES:
            return _KNOWN_TYPES[descriptor.full_name]
        if descriptor.file.name == _WRAPPERS:
            return lambda wrapper: wrapper.value
        names = {field: field.name for field in descriptor.fields}
        changes = [(field.name, change) for field in descriptor.fields if (change := self._change(field))]
        zeros = {field.name: field.default_value for field in descriptor.fields if self._is_zero_if_unset(field)}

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
            return lambda number: names.get(number, str(number))
        return shortest if field.type == field.TYPE_FLOAT else None


def _is_plain(descriptor: Descriptor, depth: int) -> bool:
    if descriptor.full_name == _TIMESTAMP:
        return depth > 0
    if depth > _PLAIN_DEPTH or descriptor.full_name in _KNOWN_TYPES or descriptor.GetOptions().map_entry:
        return False
    if not descriptor.fields or (descriptor.file.name.startswith("google/") and descriptor.file.name != _WRAPPERS):
        return False
    return all(
        field.type not in _NOT_PLAIN and (not field.message_type or _is_plain(field.message_type, depth + 1))
        for field in descriptor.fields
    )


def _indexes(message: bytes) -> tuple[tuple[int, ...], int]:
    """A count and that many indexes, each a zigzag varint; and where the message starts after them."""
    if message[0] == 0:  # short for the first type
        return (0,), 1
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
