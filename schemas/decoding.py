"""From the values of Kafka records to messages, or to the reason why not."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import ValidationError

from purveyor.schemas import envelopes, limits
from purveyor.schemas.inputs import Message
from purveyor.schemas.mapping import Mapping
from purveyor.schemas.topics import Topic

M = TypeVar("M", bound=Message)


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
    return [_validated(topic, content) if isinstance(content, dict) else content for content in contents]


def decode_key(topic: Topic[M], key: bytes | None, mapping: Mapping | None = None) -> dict[str, str] | Rejected:
    """What a deletion deletes. Its key is the topic's usual one, or an object of columns, as Debezium writes."""
    key = key or b""
    fields: dict[str, Any] = {}
    columns = None
    with suppress(ValueError):  # a plain id can begin with a brace too
        columns = envelopes.unwrap(key) if key[:1] in b"{\0" else None
    with suppress(ValueError):
        if isinstance(columns, dict):
            sources = mapping.columns if mapping else {}
            folded = {name.casefold(): value for name, value in columns.items()}
            fields = {name: folded.get(sources.get(name, [name])[0].casefold()) for name in topic.key}
        else:
            fields = topic.key_fields(key.decode())
    if all(fields.get(name) not in (None, "") for name in topic.key):
        return {name: str(fields[name]) for name in topic.key}
    return Rejected(f"a deletion needs the key {'/'.join(topic.key)}")


def _content(topic: Topic[M], value: bytes | None) -> Any:
    if value is not None and len(value) > limits.MESSAGE_BYTES:
        return Rejected(f"it has {len(value):,} bytes, and the limit is {limits.MESSAGE_BYTES:,}")
    try:
        content = None if value is None else envelopes.unwrap(value)
    except ValueError as error:
        return Rejected(str(error))
    if content is None:
        return Deleted() if topic.compacted else Rejected("it is a deletion, and this topic takes none")
    return content if isinstance(content, dict) else Rejected("it is not a JSON object")


def _mapped(topic: Topic[M], mapping: Any, contents: list[object]) -> list[Any]:
    from purveyor.schemas.files.records import map_records

    return [
        Dropped() if fields is None else Rejected(str(fields)) if isinstance(fields, ValueError) else fields
        for fields in map_records(topic, mapping, contents)
    ]


def _validated(topic: Topic[M], content: dict[str, Any]) -> M | Rejected:
    try:
        return topic.message.model_validate(content)
    except ValidationError as error:
        problems = error.errors(include_url=False, include_input=False)[:5]
        return Rejected("; ".join(f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}" for problem in problems))
