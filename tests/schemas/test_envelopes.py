import json
from base64 import b64encode

import pytest

from purveyor.schemas import limits
from purveyor.schemas.decoding import decode_key
from purveyor.schemas.envelopes import unwrap
from purveyor.schemas.topics import SUPPLIERS

ROW = {"sku": "007", "national_inv": 4}
EVENT = {"specversion": "1.0", "id": "1", "source": "erp", "type": "stock"}
CHANGE = {"before": None, "after": ROW, "op": "c", "source": {"table": "stock"}}
FRAME = b"\0\0\0\0\x2a"


def encoded(value):
    return value if isinstance(value, bytes) else json.dumps(value).encode()


@pytest.mark.parametrize(
    "value",
    [
        ROW,
        FRAME + encoded(ROW),
        EVENT | {"data": ROW},
        EVENT | {"data": json.dumps(ROW)},
        EVENT | {"data_base64": b64encode(encoded(ROW)).decode()},
        EVENT | {"iodebeziumop": "u", "data": {"schema": None, "payload": {"before": None, "after": ROW}}},
        CHANGE,
        CHANGE | {"after": json.dumps(ROW)},
        FRAME + encoded({"schema": None, "payload": CHANGE}),
        {"schema": {"type": "struct", "fields": []}, "payload": ROW},
    ],
)
def test_the_message_inside(value):
    assert unwrap(encoded(value)) == ROW


@pytest.mark.parametrize(
    "value", [CHANGE | {"op": "d", "after": None}, {"schema": None, "payload": None}, ROW | {"__deleted": "true"}]
)
def test_deletions(value):
    assert unwrap(encoded(value)) is None


def test_connects_decimals_and_times():
    columns = [
        {"field": "qty", "name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}},
        {"field": "day", "name": "io.debezium.time.Date"},
        {"field": "at", "name": "io.debezium.time.MicroTimestamp"},
    ]
    row = {"qty": b64encode((-1250).to_bytes(2, signed=True)).decode(), "day": 20532, "at": 1774022400000001}
    value = {"schema": {"fields": [{"field": "after", "fields": columns}]}, "payload": CHANGE | {"after": row}}
    assert unwrap(encoded(value)) == {
        "qty": -12.5,
        "day": "2026-03-20T00:00:00+00:00",
        "at": "2026-03-20T16:00:00.000001+00:00",
    }


def nested(levels):
    return b'{"a":' * levels + b"1" + b"}" * levels


@pytest.mark.parametrize(
    ("reason", "value"),
    [
        ("not JSON", b"{"),
        ("null", b"null"),
        ("Avro", FRAME + b"\x06007"),
        ("without data", EVENT),
        ("without the row", CHANGE | {"after": None}),
        ("malformed", {"schema": 5, "payload": CHANGE}),
        ("nested deeper", nested(limits.NESTING + 1)),
        ("nested deeper", nested(100_000)),
    ],
    ids=range(8),
)
def test_refusals(reason, value):
    with pytest.raises(ValueError, match=reason):
        unwrap(encoded(value))


def test_nesting_up_to_the_limit():
    assert unwrap(b'{"b": [], "a":' + nested(limits.NESTING - 1) + b"}")["b"] == []


def test_an_id_in_braces_can_be_deleted():
    assert decode_key(SUPPLIERS, b"{3F2504E0-4F89}") == {"supplier_id": "{3F2504E0-4F89}"}
