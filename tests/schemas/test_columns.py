"""The quick decoder must accept, refuse and read exactly what the pydantic model does."""

import json

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from purveyor.schemas import columns, limits
from purveyor.schemas.columns import ColumnDecoder
from purveyor.schemas.decoding import Rejected, decode
from purveyor.schemas.envelopes import UNCHANGED
from purveyor.schemas.inputs import InventorySnapshot
from purveyor.schemas.mapping import Mapping
from purveyor.schemas.tables import to_table
from purveyor.schemas.topics import SNAPSHOTS

DECODER = ColumnDecoder(SNAPSHOTS)
FRAME = b"\0\0\0\0{"
OTHER = b'{"sku": "a", "national_inv": 1, "other": %s}'

odd = st.sampled_from(
    [None, True, 0, 1, 2, -1, 1e15, 1e16, 10**30, float("nan"), float("inf"), "", " 1", "7", "Yes", "\ud800", [], {}]
) | st.sampled_from(["x" * limits.ID_LENGTH, "é" * limits.ID_LENGTH, "x" * (limits.ID_LENGTH + 1)])
odd |= st.sampled_from(["-1", "1.50", "1e3", "1_0", "1\n", "nan", "null", "TRUE", "n", "on", -0.0, 1.0, UNCHANGED])
odd |= st.sampled_from([20260301, 1774022400, 1774022400123, "1774022400", {"$numberLong": "7"}, [[[]] * 40]])
times = st.builds(
    "{}{}{}".format,
    st.sampled_from(["2026-03-01", "2024-02-29", "2026-02-29", "1980-01-01", "1979-12-31", "2199-12-31", "0001-01-01"]),
    st.sampled_from(["", "T00:00", "T00:00:00", " 23:59:59.25", "t12:00:00.123456", "T23:59:60", "T24:00:00"]),
    st.sampled_from(["", "Z", "z", "+05:30", "-2359", "+24:00", " UTC"]),
)
numbers = st.integers(-1000, 1000) | st.floats(-1e6, 1e6)
usual = {
    name: st.booleans() if "bool" in str(field.annotation) else numbers
    for name, field in InventorySnapshot.model_fields.items()
}
usual |= {"sku": st.text(min_size=1, max_size=5), "location": st.text(max_size=5), "as_of": times}
required = {name: usual.pop(name) for name in ("sku", "national_inv")}
plain = st.fixed_dictionaries(required, optional=usual)
spoiled = st.builds(
    lambda fields, name, value: fields | {name: value}, plain, st.sampled_from([*required, *usual, "other"]), odd
)
marks = st.dictionaries(
    st.sampled_from(["op", "after", "before", "specversion", "data", "data_base64", "iodebeziumop", "__deleted"]),
    st.sampled_from([None, "c", "u", "d", "1.0", "true", "false", {}]) | plain,
    max_size=2,
)
flat = plain | spoiled | st.builds(dict.__or__, plain, marks)
wrapped = st.one_of(
    flat.map(lambda row: {"before": None, "after": row, "source": {"db": "erp"}, "op": "u"}),
    flat.map(lambda row: {"specversion": "1.0", "id": "1", "data": row}),
)
messages = flat | wrapped | st.builds(dict.__or__, wrapped, marks)
encoded = st.builds(lambda frame, fields: frame + json.dumps(fields).encode(), st.sampled_from([b"", FRAME]), messages)
values = (
    encoded
    | st.builds(bytes.__add__, encoded, st.sampled_from([b"\n", b"{}", b","]))
    | st.binary(max_size=4)
    | st.none()
)
MAPPINGS = [
    Mapping(columns={"national_inv": "Min bank", "min_bank": "national_inv"}),
    Mapping(),
    Mapping(columns={"national_inv": "min_bank"}),
    Mapping(multiply={"national_inv": 12}, lead_time_unit="days", timezone="Europe/Rome", missing=["0"]),
    Mapping(computed={"free": "national_inv - 1"}, columns={"national_inv": "free"}, drop={"deck_risk": "true"}),
]


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(values, max_size=6))
@example([b'{"sku": "a", "national_inv": 1, "national_inv": 2}', b'{"sku": "\xff", "national_inv": 1}'])
@example([OTHER % (b"[" * depth + b"]" * depth) for depth in (31, 32, 40)] + [b"[" * 100_000])
@example([OTHER % own for own in (b'"\xff"', b'"\\ud800"', b'"\\udc00"', b'"\\x"', b'"\t"', b"01", b"9" * 5000)])
@example([b'{"sku": %s, "national_inv": 1}' % sku for sku in (b"0", b"-0", b"1.0", b"true", b"9" * 30)])
@example([b'{"sku": "a", "national_inv": 1}' + b" " * limits.MESSAGE_BYTES, b'{"sku": "b", "national_inv": 1}'])
def test_columns_agree_with_the_model(values):
    assert_agreement(values)


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.lists(st.tuples(values, st.booleans()), max_size=12), st.sampled_from(MAPPINGS))
def test_columns_agree_with_the_model_under_a_mapping(records, mapping):
    assert_agreement([value for value, _ in records], [None if own_form else mapping for _, own_form in records])


def assert_agreement(values, mappings=None):
    slow, quick = decode(SNAPSHOTS, values, mappings), DECODER(values, mappings)
    assert quick.rejected == {at: result.reason for at, result in enumerate(slow) if isinstance(result, Rejected)}
    assert quick.positions.tolist() == [at for at, result in enumerate(slow) if isinstance(result, SNAPSHOTS.message)]
    assert DECODER.table(quick).equals(to_table(SNAPSHOTS, [slow[at] for at in quick.positions]))


ROW = {"sku": "7", "national_inv": 2.5, "as_of": "2026-03-01T00:00:00Z", "deck_risk": True}


@pytest.mark.parametrize(
    ("message", "mapping"),
    [
        (ROW | {"sku": 7, "planner": {"team": ["é"]}}, None),
        (ROW | {"as_of": "2026-03-01", "deck_risk": 1}, None),
        (ROW | {"as_of": 1772323200000, "deck_risk": "Yes", "national_inv": "2.50", "__deleted": "false"}, None),
        ({"before": ROW, "after": ROW, "source": {"db": "erp"}, "op": "u"}, None),
        ({"specversion": "1.0", "data": ROW}, None),
        (ROW | {"national_inv": 0, "On hand": 2.5}, Mapping(columns={"national_inv": "on_hand"})),
        (ROW | {"national_inv": 5}, Mapping(multiply={"national_inv": 0.5})),
    ],
)
def test_common_forms_need_no_full_decoding(message, mapping, monkeypatch):
    monkeypatch.delattr(columns, "decode")
    value = json.dumps(message).encode()
    table = DECODER.table(DECODER([value, FRAME + value], [mapping] * 2))
    assert table.equals(to_table(SNAPSHOTS, [InventorySnapshot(**ROW)] * 2))


def test_a_missing_column_is_unknown_and_not_zero():
    columns = DECODER([b'{"sku": 7, "national_inv": 0, "lead_time": null, "deck_risk": "No"}'])
    row = dict(zip(DECODER.numbers, columns.numbers.astype(np.float32)[0], strict=True))
    assert {name: value for name, value in row.items() if not np.isnan(value)} == {"national_inv": 0, "deck_risk": 0}
    assert columns.texts["sku"].tolist() == ["7"]
