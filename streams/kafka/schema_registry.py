"""Records in a Schema Registry's framing as JSON. A schema never changes, so each is fetched once."""

import json
from collections.abc import Collection, Sequence
from functools import cache, lru_cache
from typing import Any
from urllib.parse import quote
from uuid import UUID

import requests

from purveyor.schemas.binary.schemas import BadSchema, Schema, Transcode, Unreadable
from purveyor.schemas.settings.schema_registry import SchemaRegistrySettings
from purveyor.schemas.topics import Topic
from purveyor.streams.kafka.consumer import Record
from purveyor.streams.retry import Refused

_ID_FRAME = 5
_DELETED = b"__deleted"
_FRAMES = {b"\0": _ID_FRAME, b"\1": 17}  # the length of each kind: a byte, and then a schema's id or its GUID
_TIMEOUT = 10  # seconds
_REFERENCES = 200


class SchemaRegistry:
    """Its methods block. They raise OSError while the registry is away, and Refused if it will not have us."""

    def __init__(self, settings: SchemaRegistrySettings) -> None:
        self._settings = settings
        self._url = str(settings.url).rstrip("/")
        self._transcoder = lru_cache(maxsize=1000)(self._new_transcoder)

    def unframed(self, topic: Topic[Any], records: Sequence[Record]) -> tuple[list[bytes | None], list[bytes | None]]:
        """The keys and values. Only a deletion's key is read, so only those are turned into JSON."""
        given = [_framed(one.value, one, "__value_schema_id") if one.headers else one.value for one in records]
        values, keys = self.as_json(given, ("k", *topic.outcomes)), [record.key for record in records]
        # One message of each schema shows whether there are change events to look through.
        samples = {own[:_ID_FRAME]: value for own, value in zip(given, values, strict=True) if own}.values()
        has_changes = any(one and (b'"op"' in one or _DELETED in one or isinstance(one, Unreadable)) for one in samples)
        gone = [at for at, one in enumerate(values) if not one or (has_changes and (b'"d"' in one or _DELETED in one))]
        framed = [_framed(keys[at], records[at], "__key_schema_id") for at in gone]
        for at, before, key in zip(gone, framed, self.as_json(framed), strict=True):
            is_text = key and key is not before and key.startswith(b'"')  # of a schema that is a plain string
            keys[at] = json.loads(key or b"").encode() if is_text else key
        return keys, values

    def as_json(self, values: Sequence[bytes | None], unknown_if_zero: Collection[str] = ()) -> list[bytes | None]:
        """A value that is not framed stays as it is, and one that cannot be read becomes `Unreadable`."""
        framed: dict[bytes, list[int]] = {}
        for at, value in enumerate(values):
            if value and value[0] < 2:
                framed.setdefault(value[: _FRAMES[value[:1]]], []).append(at)
        found: list[Any] = list(values)
        for frame, positions in framed.items():
            try:
                if len(frame) < _FRAMES[frame[:1]]:
                    raise BadSchema("the message ends within its id")
                transcode = self._transcoder(frame, frozenset(unknown_if_zero))
            except BadSchema as error:
                messages: list[bytes] = [Unreadable.because(f"has a schema that cannot be used: {error}")] * len(
                    positions
                )
            else:
                messages = transcode([found[at][len(frame) :] for at in positions])
            for at, message in zip(positions, messages, strict=True):
                found[at] = message
        return found

    def _new_transcoder(self, frame: bytes, unknown_if_zero: Collection[str]) -> Transcode:
        entry = self._get(
            f"schemas/guids/{UUID(bytes=frame[1:])}" if frame[0] else f"schemas/ids/{int.from_bytes(frame)}"
        )
        # Some registries leave the type out, which by the API means Avro.
        kind = entry.get("schemaType") or ("AVRO" if entry["schema"].lstrip()[:1] in '{["' else "PROTOBUF")
        if kind == "JSON":
            return list
        schema = Schema(kind, entry["schema"], self._references(entry, {}, 0))
        if kind == "PROTOBUF":
            from purveyor.schemas.binary.protobuf import ProtobufReader

            return ProtobufReader(schema, unknown_if_zero)
        from purveyor.schemas.binary.avro import AvroReader

        return AvroReader(schema)

    def _references(self, entry: dict[str, Any], found: dict[str, str], depth: int) -> dict[str, str]:
        for reference in entry.get("references") or ():
            if len(found) + depth > _REFERENCES:
                raise BadSchema(f"it has more than {_REFERENCES} references")
            if reference["name"] not in found:
                subject, version = (quote(str(reference[part]), safe="") for part in ("subject", "version"))
                inner = self._get(f"subjects/{subject}/versions/{version}", deleted="true")
                self._references(inner, found, depth + 1)[reference["name"]] = inner["schema"]
        return found

    def _get(self, path: str, **query: str) -> dict[str, Any]:
        settings = self._settings
        password = settings.password.get_secret_value() if settings.password else ""
        token = settings.token_file.read_text().strip() if settings.token_file else None
        certificate, key = settings.cert_file, settings.key_file or settings.cert_file
        response = requests.get(
            f"{self._url}/{path}",
            params=query,
            auth=(settings.username, password) if settings.username else None,
            headers={"Authorization": f"Bearer {token}"} if token else {},
            verify=str(settings.ca_file) if settings.ca_file else True,
            cert=(str(certificate), str(key)) if certificate else None,
            timeout=_TIMEOUT,
        )
        status = response.status_code
        if status in (401, 403):
            raise Refused(
                f"The Schema Registry at {self._url} refused access ({status}). Check schema_registry's login."
            )
        try:
            entry = dict(response.json())
        except (ValueError, TypeError):
            entry = {}
        if status == 200 and isinstance(entry.get("schema"), str):
            return entry
        # A 404 without one of the registry's own codes is a proxy's, or a wrong URL's, and no fault of the message.
        if status == 404 and entry.get("error_code") in (40401, 40402, 40403):
            raise BadSchema(f"the registry has no {path}")
        raise ConnectionError(f"{self._url}/{path} answered {status}, with no schema")


def _framed(content: bytes | None, record: Record, header: str) -> bytes | None:
    """Newer clients can put the frame in a header."""
    frame = record.headers and content is not None and dict(record.headers).get(header)
    return frame + content if frame and content is not None else content


registry_of = cache(SchemaRegistry)
