"""The manual's pages on topics and settings, made from the pydantic models: `python -m purveyor.ops.reference docs`."""

import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from purveyor.schemas import contract, limits
from purveyor.schemas.contract import Document
from purveyor.schemas.files.sheets import RECORD_CHARACTERS, WORKBOOK_BYTES
from purveyor.schemas.mapping import Lookup, Mapping
from purveyor.schemas.settings import Settings
from purveyor.schemas.topics import INPUTS, OUTPUTS, Topic

_NOTICE = "<!-- Made from the code by `python -m purveyor.ops.reference docs`. -->"
_TYPES = {"string": "text", "integer": "whole number", "boolean": "true or false", "object": "table"}
_FORMATS = {"date-time": "time", "password": "secret", "file-path": "path", "path": "path"}
_BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}
_TOPICS = """\
# Topics

A topic's name in Kafka has the prefix `purveyor.`; the settings `prefix` and `topics` change that.
`purveyor schemas --out FOLDER` writes this page's contents as JSON Schemas and an AsyncAPI 3 document.

- Values are JSON objects. Unknown fields are ignored, and an optional field may be null or absent.
- Ids are text; a number is read as its text. Times are ISO 8601, in UTC where they name no zone.
- Keys are optional, but a broker refuses a record without one on a compacted topic.
- In a key of two parts, a part's own `%` and `/` are percent-encoded.
- On a compacted input, a record with a key and no value deletes the entry.
- A message that breaks a rule or a [limit](#limits) goes to `dead-letters`, with the reason."""
_SETTINGS = """\
# Settings

A flag outranks a variable, which outranks `purveyor.toml` in the working folder (or the file named by `--config` or
`PURVEYOR_CONFIG`). An unknown name in the file is an error.

| Setting | Flag | Variable | In `purveyor.toml` |
| --- | --- | --- | --- |
| General | `--set partitions=12` | `PURVEYOR_PARTITIONS=12` | `partitions = 12` |
| In a section | `--set backorder.threshold=0.2` | `PURVEYOR_BACKORDER__THRESHOLD=0.2` | `threshold = 0.2` under \
`[backorder]` |"""
_LIMITS = {
    "A message": f"{limits.MESSAGE_BYTES:,} bytes",
    "Nesting of JSON": f"{limits.NESTING} levels",
    "An id or a label (category, region, location)": f"{limits.ID_LENGTH:,} characters",
    "A name, description or profile": f"{limits.TEXT_LENGTH:,} characters",
    "A list": f"{limits.LIST_LENGTH:,} entries",
    "An event's lots": f"{limits.LOTS:,}",
    "`k`": f"{limits.K:,}",
    "A quantity or value": f"±{limits.MAGNITUDE:,.0f}",
    "A time": f"the years {limits.YEARS[0]} to {limits.YEARS[1] - 1}",
    "A file, unpacked": f"{limits.UNPACKED_FILE_BYTES:,} bytes",
    "A workbook, unpacked": f"{WORKBOOK_BYTES:,} bytes",
    "A Parquet file, unpacked": f"50 MB and {limits.PARQUET_EXPANSION:,} times its size",
    "A line of CSV": f"{limits.MESSAGE_BYTES:,} characters",
    "A record of a JSON file": f"{RECORD_CHARACTERS:,} characters",
}


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = (header, ["---"] * len(header), *rows)
    return "\n".join("| " + " | ".join(" ".join(c.split()).replace("|", "\\|") for c in line) + " |" for line in lines)


def _type(schema: Document) -> str:
    if "anyOf" in schema:
        return " or ".join(_type(choice) for choice in schema["anyOf"] if choice.get("type") != "null")
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        return f"[{name}](#{name.lower()})"
    if "enum" in schema or "const" in schema:
        return ", ".join(f"`{choice}`" for choice in schema.get("enum") or [schema["const"]])
    if schema.get("type") == "array":
        return f"list of {_type(schema['items'])}" if "items" in schema else "pair"
    kind: str = schema.get("type", "any")
    bounds = [f"{sign} {schema[bound]:,}" for bound, sign in _BOUNDS.items() if abs(schema.get(bound, 1e99)) < 1e15]
    return ", ".join([_FORMATS.get(schema.get("format", ""), _TYPES.get(kind, kind)), *bounds])


def _fields(schema: Document) -> str:
    rows = (
        (f"`{name}`", _type(own), "yes" * (name in schema.get("required", ())), own.get("description", ""))
        for name, own in schema["properties"].items()
    )
    return _table(("Field", "Type", "Required", "Meaning"), rows)


def _topic(topic: Topic[BaseModel], schema: Document) -> Iterator[str]:
    facts = [schema["description"], f"Key: `{'/'.join(topic.key)}`."]
    if topic.compacted:
        facts.append("Compacted.")
    if topic.time:
        facts.append(f"A missing `{topic.time}` is the Kafka record's time.")
    if topic.outcomes:
        outcomes = " or ".join(f"`{name}`" for name in topic.outcomes)
        facts.append(f"A message with {outcomes} is history: it is learned from and gets no answer.")
    yield from (f"### {topic.name}", " ".join(facts), _fields(schema))


def _topics_page() -> Iterator[str]:
    schemas = contract.json_schemas()
    yield _TOPICS
    for title, topics in ("Inputs", INPUTS), ("Outputs", OUTPUTS):
        yield f"## {title}"
        for topic in topics:
            yield from _topic(topic, schemas[topic.name])
    yield "## Parts of messages"
    for name, part in {n: p for schema in schemas.values() for n, p in schema.get("$defs", {}).items()}.items():
        yield from (f"### {name}", part.get("description", ""), _fields(part))
    yield "## Headers"
    for title, headers in ("On an input", contract.INPUT_HEADERS), ("On an answer", contract.OUTPUT_HEADERS):
        yield _table((title, "Meaning"), ((f"`{name}`", text) for name, text in headers.items()))
    yield from ("## Limits", _table(("Of", "Limit"), _LIMITS.items()))


def _section(model: type[BaseModel], title: str) -> Iterator[str]:
    schema = model.model_json_schema()["properties"]
    rows, sections = [], {}
    for name, field in model.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            sections[name if model is Settings else f"{title}.{name}"] = field.annotation
            continue
        default: Any = schema[name].get("default")
        shown = "" if default in (None, {}, []) else f"`{json.dumps(default)}`"
        shown = "depends on the machine" if field.default_factory else shown
        rows.append((f"`{name}`", _type(schema[name]), shown, field.description or ""))
    yield from (f"## {title}", _table(("Setting", "Type", "Default", "Meaning"), rows)) if rows else ()
    for name, section in sections.items():
        yield from _section(section, name)


def _settings_page() -> Iterator[str]:
    yield _SETTINGS
    yield from _section(Settings, "General")
    yield from _section(Mapping, "mappings.TOPIC")
    yield from _section(Lookup, "Lookup")
    yield "A `--mapping` file has the same settings. [Files](files.md) shows them at work."


def pages() -> dict[str, str]:
    parts = {"topics.md": _topics_page(), "settings.md": _settings_page()}
    written = {name: "\n\n".join(filter(None, (*own, _NOTICE))) + "\n" for name, own in parts.items()}
    return written | {"openapi.json": json.dumps(contract.openapi(), indent=1) + "\n"}


if __name__ == "__main__":
    for file, text in pages().items():
        Path(sys.argv[1], file).write_text(text, encoding="utf-8")
