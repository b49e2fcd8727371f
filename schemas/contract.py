"""The topics as JSON Schemas and as an AsyncAPI 3 document, both made from the pydantic models."""

from importlib.metadata import version
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from purveyor.schemas.mapping import UNMAPPED_HEADER
from purveyor.schemas.settings import Settings
from purveyor.schemas.topics import HISTORY_HEADER, INPUTS, OUTPUTS, Topic

Document = dict[str, Any]

TOPICS: tuple[Topic[BaseModel], ...] = (*INPUTS, *OUTPUTS)
INPUT_HEADERS = {
    HISTORY_HEADER: "With any value: the message is learned from and gets no answer.",
    UNMAPPED_HEADER: "With any value: the message has the topic's own fields, so the topic's mapping is skipped.",
    "traceparent": "W3C trace context. It is copied to the answer, with `tracestate`.",
    "correlation_id": "Any header whose name ends like this or `request_id`, in any case, is copied to the answer.",
}
OUTPUT_HEADERS = {
    "ce_specversion": "`1.0`. The `ce_` headers make each record a CloudEvent in binary mode.",
    "ce_id": "The message's `id`.",
    "ce_source": "`purveyor`.",
    "ce_type": "`purveyor.` and the topic's usual name.",
    "content-type": "`application/json`.",
    "traceparent": "That of the record which was answered, if it had one.",
    "correlation_id": "Likewise, under the name that it had.",
}


def json_schemas() -> dict[str, Document]:
    """By topic name."""
    dialect = {"$schema": GenerateJsonSchema.schema_dialect}
    return {topic.name: dialect | topic.message.model_json_schema() for topic in TOPICS}


def asyncapi(settings: Settings) -> Document:
    """From Purveyor's side, with the topics' names as they are set: it receives the inputs and sends the outputs."""
    _, definitions = models_json_schema(
        [(topic.message, "validation") for topic in TOPICS], ref_template="#/components/schemas/{model}"
    )
    protocol = "kafka" if settings.kafka_security.effective_protocol == "PLAINTEXT" else "kafka-secure"
    hosts = settings.kafka.split(",") if settings.kafka else []
    return {
        "asyncapi": "3.0.0",
        "info": {
            "title": "Purveyor",
            "version": version("purveyor"),
            "description": "Supplier shortlists, item recommendations and backorder alerts.",
        },
        "defaultContentType": "application/json",
        "servers": {f"kafka-{at}": {"host": host.strip(), "protocol": protocol} for at, host in enumerate(hosts, 1)},
        "channels": {topic.name: _channel(topic, settings) for topic in TOPICS},
        "operations": {
            f"{action}-{topic.name}": {"action": action, "channel": {"$ref": f"#/channels/{topic.name}"}}
            for action, topics in (("receive", INPUTS), ("send", OUTPUTS))
            for topic in topics
        },
        "components": {"schemas": definitions["$defs"]},
    }


def _channel(topic: Topic[BaseModel], settings: Settings) -> Document:
    name = topic.message.__name__
    headers = INPUT_HEADERS if topic in INPUTS else OUTPUT_HEADERS
    message = {
        "summary": topic.message.__doc__,
        "payload": {"$ref": f"#/components/schemas/{name}"},
        "headers": {
            "type": "object",
            "properties": {header: {"type": "string", "description": text} for header, text in headers.items()},
        },
        "bindings": {"kafka": {"key": {"type": "string", "description": "/".join(topic.key)}}},
    }
    return {
        "address": settings.topic(topic.name),
        "messages": {name: message},
        "bindings": {"kafka": {"topicConfiguration": {"cleanup.policy": ["compact" if topic.compacted else "delete"]}}},
    }
