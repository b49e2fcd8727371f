import json
from base64 import b64encode

import pytest

from purveyor.schemas import limits
from purveyor.schemas.decoding import Dropped, Rejected, carried_over, decode, decode_key
from purveyor.schemas.envelopes import UNCHANGED, unwrap
from purveyor.schemas.mapping import Mapping
from purveyor.schemas.topics import BUYERS, EVENTS, ITEMS, SNAPSHOTS, SUPPLIERS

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
        "day": "2026-03-20T00:00:00",
        "at": "2026-03-20T16:00:00.000001",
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


def test_a_delete_whose_key_lacks_our_id_uses_the_row_before():
    mapping = Mapping(columns={"item_id": "{plant}/{code}"})
    delete = encoded(CHANGE | {"op": "d", "after": None, "before": {"id": 17, "plant": "P1", "code": "A"}})
    for key in b'{"id": 17}', b"17", None:
        assert decode_key(ITEMS, key, mapping, delete) == {"item_id": "P1/A"}
    # Without a full replica identity, `before` has only stand-ins beside the key.
    hollow = encoded(CHANGE | {"op": "d", "after": None, "before": {"id": 17, "item_id": ""}})
    assert decode_key(ITEMS, b'{"ITEM_ID": "A"}', None, hollow) == {"item_id": "A"}
    assert isinstance(decode_key(ITEMS, b'{"id": 17}', None, hollow), Rejected)


def test_a_value_that_debezium_left_out_is_unchanged():
    def update(topic, after, before=None):
        return decode(topic, [encoded(CHANGE | {"op": "u", "after": after, "before": before})])[0]

    row = {"supplier_id": "s", "description": UNCHANGED, "regions": [UNCHANGED], "blocked": True}
    earlier = SUPPLIERS.message(supplier_id="s", description="Salt", regions=["N"])
    expected = earlier.model_copy(update={"blocked": True}).model_dump()
    assert carried_over(update(SUPPLIERS, row), earlier).model_dump() == expected
    assert update(SUPPLIERS, row, earlier.model_dump()).model_dump() == expected
    assert update(BUYERS, {"buyer_id": "b", "profile": UNCHANGED}) == Dropped()
    assert "REPLICA IDENTITY" in update(EVENTS, {"event_id": "e", "purchaser_id": "p", "description": UNCHANGED}).reason
    assert update(SNAPSHOTS, ROW | {"notes": UNCHANGED}).sku == "007"


def test_a_databases_time_without_a_zone_is_in_the_mappings():
    noon = 1774008000000
    column = {"field": "as_of", "name": "io.debezium.time.Timestamp"}
    change = CHANGE | {"after": ROW | {"as_of": noon}}
    values = [
        change,
        {"schema": {"fields": [{"field": "after", "fields": [column]}]}, "payload": change},
        ROW | {"as_of": noon},
        CHANGE | {"after": ROW | {"as_of": "2026-03-20T12:00:00Z"}},
        CHANGE | {"after": json.dumps(ROW | {"as_of": {"$date": noon}})},
    ]
    messages = decode(SNAPSHOTS, list(map(encoded, values)), [Mapping(timezone="Europe/Rome")] * len(values))
    assert [message.as_of.hour for message in messages] == [11, 11, 12, 12, 12]


def test_mongodbs_typed_values():
    after = {"_id": {"$oid": "65a"}, "n": [{"$numberLong": "12"}], "at": {"$date": {"$numberLong": "0"}}, "$x": 1}
    row = {"_id": "65a", "n": [12], "at": "1970-01-01T00:00:00+00:00", "$x": 1}
    assert unwrap(encoded(CHANGE | {"after": json.dumps(after)})) == row
    key = encoded({"id": json.dumps(after["_id"])})
    assert decode_key(ITEMS, key, Mapping(columns={"item_id": "_id"})) == {"item_id": "65a"}
