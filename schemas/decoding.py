"""From the values of Kafka records to messages, or to the reason why not."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, TypeVar

from pydantic import ValidationError

from purveyor.schemas import envelopes, limits, topics
from purveyor.schemas.binary.schemas import Unreadable
from purveyor.schemas.inputs import Message
from purveyor.schemas.mapping import Mapping
from purveyor.schemas.topics import SNAPSHOTS, Topic

M = TypeVar("M", bound=Message)

DIRECTORIES = (topics.SUPPLIERS, topics.ITEMS)
_UNCHANGED = envelopes.UNCHANGED.encode()


@dataclass(frozen=True)
class Rejected:
    reason: str


@dataclass(frozen=True)
class Deleted:
    """A tombstone, or a change event that deletes."""


@dataclass(frozen=True)
class Dropped:
    """Left out on purpose, by the topic's mapping."""


Mappings = Sequence[Mapping | None]
"""For each value, the topic's one mapping, or None where the value is already in the topic's own form."""


def decode(
    topic: Topic[M], values: Sequence[bytes | None], mappings: Mappings | None = None
) -> list[M | Rejected | Deleted | Dropped]:
    contents = [_content(topic, value) for value in values]
    to_map = [at for at, mapping in enumerate(mappings or ()) if mapping and isinstance(contents[at], dict)]
    if mappings and to_map:
        for at, fields in zip(
            to_map, _mapped(topic, mappings[to_map[0]], [contents[at] for at in to_map]), strict=True
        ):
            contents[at] = fields
    messages: list[Any] = [_validated(topic, content) if isinstance(content, dict) else content for content in contents]
    for at, value in enumerate(values):
        if value and _UNCHANGED in value and isinstance(messages[at], Message):
            messages[at] = _unless_partial(topic, messages[at])
    return messages


def decode_key(
    topic: Topic[M], key: bytes | None, mapping: Mapping | None = None, value: bytes | None = None
) -> dict[str, str] | Rejected:
    """What a deletion deletes: by the columns in its key and Debezium's `before`, or by the topic's usual key."""
    if isinstance(key, Unreadable):
        return Rejected(f"its key: {key.decode()}")
    columns, is_object = envelopes.deleted_columns(key or b"", value)
    if mapping and columns:
        from purveyor.schemas.files.records import map_key

        choices = [map_key(topic, mapping, columns)]
    else:
        choices = [{name.casefold(): cell for name, cell in columns.items()}]
    with suppress(ValueError):
        choices += [] if is_object else [topic.key_fields((key or b"").decode())]
    for fields in choices:
        given = {name: str(fields[name]) for name in topic.key if fields.get(name) not in (None, "")}
        if all(name in given or not topic.message.model_fields[name].is_required() for name in topic.key):
            return given
    return Rejected(f"a deletion needs the key {'/'.join(topic.key)}")


def carried_over(entry: M, earlier: M | None) -> M:
    """A directory's entry, with the earlier one's values where Debezium says that they are unchanged."""
    unchanged = [name for name, value in vars(entry).items() if envelopes.is_unchanged(value)]
    values = {name: getattr(earlier, name, "" if name == "name" else None) for name in unchanged}
    return entry.model_copy(update=values) if values else entry


def _unless_partial(topic: Topic[M], message: M) -> M | Rejected | Dropped:
    """Only the directories keep an earlier message to take an unchanged value from."""
    unchanged = [name for name, value in vars(message).items() if envelopes.is_unchanged(value)]
    if not unchanged or topic in DIRECTORIES:
        return message
    if topic.compacted and len(unchanged) + len(topic.key) == len(vars(message)):
        return Dropped()
    return Rejected(f"{unchanged[0]}: Debezium left it out as unchanged. Give the table REPLICA IDENTITY FULL")


def _content(topic: Topic[M], value: bytes | None) -> Any:
    if value is not None and len(value) > limits.MESSAGE_BYTES:
        return Rejected(f"it has {len(value):,} bytes, and the limit is {limits.MESSAGE_BYTES:,}")
    try:
        content = None if value is None else envelopes.unwrap(value)
    except ValueError as error:
        return Rejected(str(error))
    if content is None:
        takes_it = topic.compacted or topic is SNAPSHOTS
        return Deleted() if takes_it else Rejected("it is a deletion, and this topic takes none")
    return content if isinstance(content, dict) else Rejected("it is not a JSON object")


def _mapped(topic: Topic[M], mapping: Any, contents: list[object]) -> list[Any]:
    from purveyor.schemas.files.records import map_records

    return [
        Dropped() if fields is None else Rejected(str(fields)) if isinstance(fields, ValueError) else fields
        for fields in map_records(topic, mapping, contents)
    ]


def _validated(topic: Topic[M], content: dict[str, Any]) -> M | Rejected:
    try:
        message = topic.message.model_validate(content)
    except ValidationError as error:
        problems = error.errors(include_url=False, include_input=False)[:5]
        return Rejected("; ".join(f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}" for problem in problems))
    time = getattr(message, topic.time) if topic.time else None
    if time and time > datetime.now(UTC) + limits.AHEAD:
        return Rejected(f"{topic.time}: {time:%Y-%m-%d} is more than {limits.AHEAD.days} days in the future")
    return message
