"""The quick decoder must accept, refuse and read exactly what the pydantic model does."""

import json

import numpy as np
from hypothesis import example, given, settings
from hypothesis import strategies as st

from purveyor.schemas import limits
from purveyor.schemas.columns import ColumnDecoder
from purveyor.schemas.decoding import Rejected, decode
from purveyor.schemas.inputs import InventorySnapshot
from purveyor.schemas.tables import to_table
from purveyor.schemas.topics import SNAPSHOTS

DECODER = ColumnDecoder(SNAPSHOTS)

odd = st.sampled_from(
    [None, True, 0, 1, 2, -1, 1e15, 1e16, 10**30, float("nan"), float("inf"), "", " 1", "7", "Yes", "\ud800", [], {}]
) | st.sampled_from(["x" * limits.ID_LENGTH, "é" * limits.ID_LENGTH, "x" * (limits.ID_LENGTH + 1)])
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
encoded = (plain | spoiled).map(lambda fields: json.dumps(fields).encode())
values = (
    encoded
    | st.builds(bytes.__add__, encoded, st.sampled_from([b"\n", b"{}", b","]))
    | st.binary(max_size=4)
    | st.none()
)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(values, max_size=6))
@example([b'{"sku": "a", "national_inv": 1, "national_inv": 2}', b'{"sku": "\xff", "national_inv": 1}'])
@example([b'{"sku": "a", "national_inv": 1, "other": %s}' % (b"[" * 40 + b"]" * 40), b"[" * 100_000])
@example([b'{"sku": "a", "national_inv": 1}' + b" " * limits.MESSAGE_BYTES, b'{"sku": "b", "national_inv": 1}'])
def test_columns_agree_with_the_model(values):
    slow, quick = decode(SNAPSHOTS, values), DECODER(values)
    assert quick.rejected == {at: result.reason for at, result in enumerate(slow) if isinstance(result, Rejected)}
    assert quick.positions.tolist() == [at for at, result in enumerate(slow) if isinstance(result, SNAPSHOTS.message)]
    assert DECODER.table(quick).equals(to_table(SNAPSHOTS, [slow[at] for at in quick.positions]))


def test_a_missing_column_is_unknown_and_not_zero():
    columns = DECODER([b'{"sku": 7, "national_inv": 0, "lead_time": null, "deck_risk": "No"}'])
    row = dict(zip(DECODER.numbers, columns.numbers.astype(np.float32)[0], strict=True))
    assert {name: value for name, value in row.items() if not np.isnan(value)} == {"national_inv": 0, "deck_risk": 0}
    assert columns.texts["sku"].tolist() == ["7"]
