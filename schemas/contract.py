"""The topics as JSON Schemas and an AsyncAPI 3 document, and the HTTP calls in OpenAPI, all made from the messages."""

from importlib.metadata import version
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from purveyor.schemas.mapping import UNMAPPED_HEADER
from purveyor.schemas.settings import Settings
from purveyor.schemas.topics import EVENTS, HISTORY_HEADER, INPUTS, OUTPUTS, RANKINGS, RECOMMENDATIONS, Topic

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


def openapi() -> Document:
    """The calls on the dashboard's port that applications may rely on."""
    used: tuple[Topic[BaseModel], ...] = EVENTS, RANKINGS, RECOMMENDATIONS
    _, definitions = models_json_schema(
        [(topic.message, "validation") for topic in used], ref_template="#/components/schemas/{model}"
    )
    error = {"type": "object", "properties": {"error": {"type": "string"}}, "required": ["error"]}

    def content(schema: str) -> Document:
        return {"content": {"application/json": {"schema": {"$ref": f"#/components/schemas/{schema}"}}}}

    def call(name: str, summary: str, answer: Topic[BaseModel], refusals: dict[str, str]) -> Document:
        refusals |= {"401": "The token is missing or wrong.", "503": "Kafka or Redis is not answering. Try again."}
        responses = {status: {"description": text, **content("Error")} for status, text in sorted(refusals.items())}
        found = {"description": answer.message.__doc__, **content(answer.message.__name__)}
        return {"operationId": name, "summary": summary, "responses": {"200": found, **responses}}

    def latest(name: str, summary: str, answer: Topic[BaseModel]) -> Document:
        key = {"name": answer.key[0], "in": "path", "required": True, "schema": {"type": "string"}}
        missing = {"404": f"`{answer.name}` has no answer for it: none was published, or it has expired."}
        return {"get": {**call(name, summary, answer, missing), "parameters": [key]}}

    refusals = {
        "400": "The event is not valid; the error names the field.",
        "413": "The event is larger than a megabyte.",
        "415": "The content type is not application/json.",
    }
    ask = call("rankSuppliers", "Rank suppliers for an event. Nothing is published or archived.", RANKINGS, refusals)
    return {
        "openapi": "3.1.0",
        "info": {"title": "Purveyor", "version": version("purveyor")},
        "security": [{"token": []}],
        "paths": {
            "/api/shortlists": {"post": {**ask, "requestBody": {"required": True, **content(EVENTS.message.__name__)}}},
            "/api/shortlists/{event_id}": latest(
                "getShortlist", "An event's latest shortlist, without suppliers that were blocked since.", RANKINGS
            ),
            "/api/recommendations/{buyer_id}": latest(
                "getRecommendations", "A buyer's latest recommendations.", RECOMMENDATIONS
            ),
        },
        "components": {
            "schemas": definitions["$defs"] | {"Error": error},
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer", "description": "The setting web.token."}},
        },
    }
