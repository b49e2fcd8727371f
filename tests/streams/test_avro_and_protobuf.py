"""Messages from confluent-kafka's own serializers.

The registry is a stand-in, with TLS and a login. PURVEYOR_TEST_SCHEMA_REGISTRY names a real one to use in its place.
"""

import json
import os
import subprocess
import sys
from datetime import UTC, date, datetime
from decimal import Decimal
from io import BytesIO
from types import SimpleNamespace
from uuid import uuid4

import fastavro
import pytest
import trustme
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient, header_schema_id_serializer
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from hypothesis import given
from hypothesis import settings as examples
from hypothesis import strategies as st

from purveyor.schemas.binary import schemas
from purveyor.schemas.binary.avro import AvroReader
from purveyor.schemas.binary.protobuf import ProtobufReader
from purveyor.schemas.mapping import Mapping
from purveyor.schemas.settings import Settings
from purveyor.schemas.topics import ALERTS, DEAD_LETTERS, ITEMS, ORDERS, SNAPSHOTS
from purveyor.streams.kafka.batch import Batch
from purveyor.streams.retry import Refused
from tests.running import Subscriber, running, send, wait_for
from tests.streams.schema_registry import LOGIN, StandInRegistry

REAL = os.environ.get("PURVEYOR_TEST_SCHEMA_REGISTRY")
needs_the_stand_in = pytest.mark.skipif(bool(REAL), reason="it needs the stand-in registry")
NOON = datetime(2026, 3, 20, 12, tzinfo=UTC)


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    if REAL:
        yield SimpleNamespace(options={"url": REAL}, client=SchemaRegistryClient({"url": REAL}))
        return
    authority, ca_file = trustme.CA(), str(tmp_path_factory.mktemp("registry") / "ca.pem")
    authority.cert_pem.write_to_path(ca_file)
    with StandInRegistry(authority) as server:
        server.options = {"url": server.url, "username": LOGIN[0], "password": LOGIN[1], "ca_file": ca_file}
        server.client = SchemaRegistryClient(
            {"url": server.url, "basic.auth.user.info": ":".join(LOGIN), "ssl.ca.location": ca_file}
        )
        yield server
        server.shutdown()


def record(name, **fields):
    return {"type": "record", "name": name, "fields": [{"name": own, "type": kind} for own, kind in fields.items()]}


def logical(kind, name, **more):
    return {"type": kind, "logicalType": name, **more}


def context(headers=None):
    return SerializationContext(uuid4().hex, MessageField.VALUE, headers)


def avro(registry, schema, *rows, references=()):
    serializer, where = AvroSerializer(registry.client, Schema(json.dumps(schema), "AVRO", list(references))), context()
    return [serializer(row, where) for row in rows]


async def read(registry, topic, values, keys=None, mapping=None, headers=(), **options):
    records = [
        SimpleNamespace(key=key, value=value, offset=at, timestamp=0, headers=headers)
        for at, (key, value) in enumerate(zip(keys or [None] * len(values), values, strict=True))
    ]
    batch = Batch(topic, records, [0] * len(records), mapping and Mapping(**mapping))
    batch = await batch.readable(Settings(schema_registry=registry.options | options))
    return [one.message or one.key for one in batch.messages()], batch.rejected


STOCK = record("Stock", sku="string", national_inv="int", sales_1_month=["null", "double"])


async def test_versions_of_a_schema_and_json_share_a_topic(registry):
    later = record(
        "Stock",
        sku="long",
        as_of=logical("long", "timestamp-micros"),
        national_inv=logical("bytes", "decimal", precision=9, scale=2),
        lead_time="float",
        tags={"type": "map", "values": ["int", "string"]},
    )
    row = {"sku": 8, "as_of": NOON, "national_inv": Decimal("-12.50"), "lead_time": 0.1, "tags": {"a": 1}}
    first = avro(registry, STOCK, *[{"sku": "007", "national_inv": n, "sales_1_month": None} for n in range(30)])
    values = [
        *first,
        *avro(registry, later, row),
        b'{"sku": "j", "national_inv": 1}',
        first[0][:-2],
        b"\0\0\1\0\0x",
        b"\0",
    ]
    messages, rejected = await read(registry, SNAPSHOTS, values)
    assert [one.national_inv for one in messages] == [*range(30), -12.5, 1]
    assert (messages[30].sku, messages[30].as_of, messages[30].lead_time) == ("8", NOON, 0.1)
    assert sorted(rejected) == [32, 33, 34]
    assert "does not follow its Avro schema" in rejected[32] and "the registry has no schemas/ids/65536" in rejected[33]


async def test_avro_references_under_a_mapping(registry):
    line, subject = record("shop.Line", part="string", units="int"), uuid4().hex
    registry.client.register_schema(subject, Schema(json.dumps(line), "AVRO"))
    order = record("shop.Order", customer="string", day=logical("int", "date"), rows={"type": "array", "items": "Line"})
    row = {"customer": "c", "day": date(2026, 3, 20), "rows": [{"part": "a", "units": 2}, {"part": "b", "units": 1}]}
    values = avro(registry, order, row, references=[SchemaReference("shop.Line", subject, 1)])
    columns = {"buyer_id": "customer", "ordered_at": "day", "item_id": "rows.part", "quantity": "rows.units"}
    messages, rejected = await read(registry, ORDERS, values, mapping={"columns": columns, "timezone": "Europe/Rome"})
    assert rejected == {}
    (message,) = messages
    assert [(line.item_id, line.quantity) for line in message.lines] == [("a", 2), ("b", 1)]
    assert message.ordered_at == datetime(2026, 3, 19, 23, tzinfo=UTC)


async def test_debezium_in_avro(registry):
    def envelope(row):
        source = record("io.debezium.connector.postgresql.Source", table="string")
        return record("db.Envelope", before=["null", row], after=["null", "Value"], source=source, op="string")

    def change(op, **parts):
        return {"before": None, "after": None, "source": {"table": "t"}, "op": op} | parts

    counted = {"type": "long", "connect.name": "io.debezium.time.MicroTimestamp"}
    stock = record("Value", sku="string", as_of=counted, national_inv=record("Variable", scale="int", value="bytes"))
    after = {"sku": "a", "as_of": int(NOON.timestamp() * 1e6), "national_inv": {"scale": 1, "value": b"\x19"}}
    values = avro(registry, envelope(stock), change("c", after=after))
    (message,), _ = await read(registry, SNAPSHOTS, values, mapping={"timezone": "Europe/Rome"})
    assert (message.national_inv, message.as_of.hour) == (2.5, 11)

    item = record("Value", id="int", item_id="string")
    values = [*avro(registry, envelope(item), change("d", before={"id": 17, "item_id": "A"})), None, None]
    keys = [*avro(registry, record("Key", id="int"), {"id": 17}) * 2, *avro(registry, {"type": "string"}, "B")]
    assert await read(registry, ITEMS, values, keys) == ([{"item_id": "A"}, {"item_id": "A"}, {"item_id": "B"}], {})


async def test_a_delete_in_avro_retires_a_snapshots_item(registry):
    (key,) = avro(registry, record("Key", sku="string", location="string"), {"sku": "a", "location": "Depot"})
    tombstone = SimpleNamespace(key=key, value=None, offset=0, timestamp=0, headers=())
    batch = await Batch(SNAPSHOTS, [tombstone], [0]).readable(Settings(schema_registry=registry.options))
    assert batch.table().select("sku", "location", "discontinued").rows() == [("a", "Depot", True)]


TYPES = {
    "a": ("string", st.text(max_size=3)),
    "b": (["double", "null"], st.none() | st.floats()),
    "c": ("float", st.sampled_from([0.1, 2.5, -1e9])),
    "d": (["null", logical("long", "timestamp-millis")], st.none() | st.integers(-(2**63), 2**63 - 1)),
    "e": (logical("int", "date"), st.integers(-30_000, 30_000)),
    "f": (
        ["null", {"type": "array", "items": ["null", record("In", at=logical("long", "local-timestamp-nanos"))]}],
        st.none() | st.lists(st.none() | st.fixed_dictionaries({"at": st.integers(0, 2**62)}), max_size=2),
    ),
    "g": ({"type": "enum", "name": "E", "symbols": ["x", "y"]}, st.sampled_from("xy")),
}
ANY = record("Any", **{name: kind for name, (kind, _) in TYPES.items()})
READER = AvroReader(schemas.Schema("AVRO", json.dumps(ANY), {}))


@examples(max_examples=60, deadline=None, derandomize=True)
@given(
    st.lists(st.fixed_dictionaries({name: values for name, (_, values) in TYPES.items()}), min_size=1, max_size=3),
    st.integers(0, 30),
    st.sampled_from([b"", b"\x01", b"\x80", b"\xfe\xff\xff\xff\xff\xff\xff\x0f", b"\xfd\xff\xff\xff\x07"]),
)
def test_avro_reads_the_same_by_the_batch_as_one_by_one(rows, at, damage):
    def written(row):
        fastavro.schemaless_writer(stream := BytesIO(), ANY, row)
        return stream.getvalue()

    messages = list(map(written, rows))
    assert list(map(json.loads, READER.as_batch(messages))) == [json.loads(READER.one(one)) for one in messages]
    *good, _ = READER([*messages * 21, messages[0][:at] + damage + messages[0][at + 1 :]])
    assert list(map(json.loads, good)) == [json.loads(READER.one(one)) for one in messages] * 21


PROTO = {
    "place.proto": 'syntax = "proto3"; package erp; message Place { string code = 1; }',
    "stock.proto": """
        syntax = "proto3"; package erp;
        import "place.proto"; import "google/protobuf/timestamp.proto"; import "google/protobuf/wrappers.proto";
        message Other { string note = 1; }
        message Counts {
          message Stock {
            enum State { ACTIVE = 0; ARCHIVED = 1; }
            string sku = 1; int32 national_inv = 2; optional float lead_time = 3; Place place = 4;
            google.protobuf.Timestamp as_of = 5; google.protobuf.DoubleValue min_bank = 6; State state = 7;
            bool went_on_backorder = 8; string supplier_id = 9; repeated Stock parts = 10; map<int32, Place> bins = 11;
          }
        }""",
}


@pytest.fixture(scope="module")
def stock_class(tmp_path_factory):
    folder, pool = tmp_path_factory.mktemp("proto"), descriptor_pool.DescriptorPool()
    for name, text in PROTO.items():
        (folder / name).write_text(text)
    protoc = [sys.executable, "-m", "grpc_tools.protoc", "-I.", "--include_imports", "-oout", "stock.proto"]
    subprocess.run(protoc, cwd=folder, check=True)
    for file in descriptor_pb2.FileDescriptorSet.FromString((folder / "out").read_bytes()).file:
        pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("erp.Counts.Stock"))


@pytest.mark.parametrize("form", ["compiled", "text"])
async def test_protobuf_with_references_and_nested_types(registry, stock_class, form):
    full = {"lead_time": 0.1, "place": {"code": "Depot"}, "as_of": NOON, "min_bank": {"value": 0}, "state": "ARCHIVED"}
    rows = [stock_class(sku="a"), stock_class(sku="b", parts=[{"sku": "c"}], bins={1: {"code": "x"}}, **full)]
    serializer, where = ProtobufSerializer(stock_class, registry.client), context()
    if form == "text":
        subject, indexes = uuid4().hex, b"\x04\x02\x00"
        registry.client.register_schema(subject, Schema(PROTO["place.proto"], "PROTOBUF"))
        text = PROTO["stock.proto"].replace("package erp;", 'package erp; import "confluent/meta.proto";')
        text = text.replace("state = 7", 'state = 7 [(confluent.field_meta).doc = "Its life"]')
        text = PROTO["stock.proto"] if REAL else text + 'import "google/type/date.proto";'
        schema = Schema(text, "PROTOBUF", [SchemaReference("place.proto", subject, 1)])
        frame = b"\0" + registry.client.register_schema(uuid4().hex, schema).to_bytes(4) + indexes
        values = [frame + row.SerializeToString() for row in rows]
    else:
        values = [serializer(row, where) for row in rows]
    mapping = {"columns": {"location": "place.code"}, "drop": {"state": "archived"}}
    (empty, retired), rejected = await read(registry, SNAPSHOTS, [*values, values[1][:-1]], mapping=mapping)
    # A count of zero is not sent, and is still a count. An outcome that is not sent would make the row history.
    assert empty.model_dump(exclude_none=True, exclude={"as_of"}) == {"sku": "a", "national_inv": 0}
    assert (retired.location, retired.as_of, retired.discontinued, list(rejected)) == ("Depot", NOON, True, [2])
    (plain,), _ = await read(registry, SNAPSHOTS, values[1:])
    assert (plain.lead_time, plain.min_bank) == (0.1, 0)


def without_nulls(value):
    if isinstance(value, dict):
        return {name: without_nulls(inner) for name, inner in value.items() if inner is not None}
    return list(map(without_nulls, value)) if isinstance(value, list) else value


def test_protobuf_reads_the_same_by_the_batch_as_one_by_one(stock_class):
    text = PROTO["stock.proto"].replace("repeated Stock", "repeated Place").replace("map<int32, Place> bins = 11;", "")
    reader = ProtobufReader(
        schemas.Schema("PROTOBUF", text, {"place.proto": PROTO["place.proto"]}), ["went_on_backorder"]
    )
    parts = {
        "sku": st.text(max_size=2),
        "national_inv": st.integers(-5, 5),
        "lead_time": st.sampled_from([0, 0.1]),
        "place": st.fixed_dictionaries({"code": st.text("a", max_size=1)}),
        "as_of": st.fixed_dictionaries({"seconds": st.integers(-(10**11), 10**11), "nanos": st.integers(0, 10**9 - 1)}),
        "min_bank": st.fixed_dictionaries({"value": st.floats()}),
        "state": st.integers(0, 2),
        "went_on_backorder": st.booleans(),
        "parts": st.lists(st.fixed_dictionaries({"sku": st.text("a", max_size=1)}), max_size=2),
    }

    @examples(max_examples=60, deadline=None, derandomize=True)
    @given(st.lists(st.fixed_dictionaries({}, optional=parts), min_size=1, max_size=3))
    def check(rows):
        messages = [b"\x04\x02\x00" + stock_class(**row).SerializeToString() for row in rows]
        each = [without_nulls(json.loads(reader.one(one))) for one in messages]
        assert [without_nulls(json.loads(one)) for one in reader.as_batch(messages)] == each
        *good, bad = reader([*messages * 20, messages[0] + b"\0\0"])
        assert (without_nulls(list(map(json.loads, good))), type(bad)) == (each * 20, schemas.Unreadable)

    check()


@needs_the_stand_in
async def test_a_schemas_guid_in_a_header(registry):
    options, headers = {"schema.id.serializer": header_schema_id_serializer}, []
    serializer = AvroSerializer(registry.client, json.dumps(STOCK), conf=options)
    value = serializer({"sku": "a", "national_inv": 0, "sales_1_month": None}, context(headers))
    (message,), _ = await read(registry, SNAPSHOTS, [value], headers=headers)
    assert message.sku == "a"


@needs_the_stand_in
@pytest.mark.parametrize(
    ("change", "error"), [({"password": "wrong"}, Refused), ({"ca_file": None}, OSError), ({"url": "/api"}, OSError)]
)
async def test_wrong_settings_are_not_the_messages_fault(registry, change, error):
    values = avro(registry, STOCK, {"sku": "a", "national_inv": 0, "sales_1_month": None})
    with pytest.raises(error):
        await read(registry, SNAPSHOTS, values, **{"url": registry.url + change["url"]} if "url" in change else change)


@needs_the_stand_in
def test_a_worker_waits_for_a_registry_that_is_away(settings, registry, monkeypatch, stock_class):
    monkeypatch.setenv("PURVEYOR_SCHEMA_REGISTRY", json.dumps(registry.options))
    values = avro(registry, STOCK, *[{"sku": f"a{n}", "national_inv": 0, "sales_1_month": 90} for n in range(50)])
    values.append(
        ProtobufSerializer(stock_class, registry.client)(stock_class(sku="p", min_bank={"value": 5}), context())
    )
    values.append(values[0][:-3])
    registry.away = True
    with running(settings):
        alerts, letters = Subscriber(settings, ALERTS), Subscriber(settings, DEAD_LETTERS)
        send(settings, SNAPSHOTS, values)
        wait_for(lambda: registry.refusals > 3)
        registry.away = False
        assert len({alert["sku"] for alert in alerts.until(51)}) == 51
        (letter,) = letters.until(1)
    assert "Avro schema" in letter["reason"]
