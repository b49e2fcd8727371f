import json
import random
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

from purveyor.schemas.errors import UserError
from purveyor.schemas.files import read_batches, read_tables
from purveyor.schemas.files.formats import opening
from purveyor.schemas.files.records import map_records
from purveyor.schemas.mapping import Mapping
from purveyor.schemas.topics import ITEMS, ORDERS, PURCHASE_ORDERS, SNAPSHOTS
from tests.schemas.files.samples import CASES, case_mapping, documented, read_path


def test_batches_are_one_snapshot():
    result = read_path(CASES / "stock-rows-not-summed" / "stock.csv", **case_mapping("stock-rows-not-summed"))
    assert result.cells("sku", "national_inv", "sales_1_month") == [("700100", 1302, 100), ("700200", 803, 100)]


@pytest.mark.parametrize("name", ["Lot/Serial Number", "Batch No.", "Storage Bin", "Charge", "pallet_id"])
def test_a_quantity_is_added_unless_the_rows_repeat_it(read, name):
    result = read(
        f"sku,{name},national_inv,reserved_qty,in_transit_qty,lead_time,rev_stop,discontinued\n"
        "a,1,5,1,40,,No,Yes\nb,1,7,,,,,\na,2,5,2,40,3,Yes,No"
    )
    names = "national_inv", "reserved_qty", "in_transit_qty", "lead_time", "rev_stop", "discontinued"
    assert result.cells(*names) == [(10, 3, 40, 3, True, False), (7, None, None, None, None, None)]


def test_the_order_of_rows_and_the_size_of_pieces_make_no_difference(read, monkeypatch):
    rows = [f"s{n % 7},2026-01-0{1 + n % 2},{n},{n},9\n" for n in range(60)]
    header = "sku,as_of,bin,national_inv,sales_1_month\n"
    expected = sorted(read(header + "".join(rows)).cells("sku", "as_of", "national_inv", "sales_1_month"))
    assert (len(expected), sum(row[2] for row in expected)) == (14, sum(range(60)))
    random.Random(0).shuffle(rows)
    monkeypatch.setattr(opening, "SHEET_CHARACTERS", 800)
    assert sorted(read(header + "".join(rows)).cells("sku", "as_of", "national_inv", "sales_1_month")) == expected


@pytest.mark.parametrize(
    ("content", "column"),
    [
        ("sku,Day,national_inv\na,Mon,1\na,Tue,2", "Day"),
        ("sku,Site,national_inv\na,North,5\na,South,5", "Site"),
        ("sku,Lot size,national_inv\na,10,1\na,20,2", "Lot size"),
        ("sku,Day,Batch,national_inv\na,Mon,x,1\na,Tue,x,2\na,Tue,y,2", "Day"),
    ],
)
def test_an_unclear_cause_stops_before_any_row_is_given_out(tmp_path, content, column):
    (tmp_path / "stock.csv").write_text(content)
    with pytest.raises(UserError, match=f"rows 2 and 3 .* differ in '{column}'.* as_of=COLUMN.*--repeats"):
        next(read_batches([tmp_path / "stock.csv"], SNAPSHOTS, Mapping()))


@pytest.mark.parametrize(("repeats", "expected"), [("add", [3]), ("last", [2]), ("separate", [1, 2])])
def test_the_setting_decides(read, repeats, expected):
    assert read("sku,national_inv\na,1\na,2", repeats=repeats).column("national_inv") == expected


def test_copies_count_once_and_labelled_rows_stand_alone(read):
    assert read("sku,lot,national_inv\na,x,1\na,y,1\na,x,1").column("national_inv") == [2]
    assert read("sku,national_inv,went_on_backorder\na,1,No\na,2,Yes\na,3,").column("national_inv") == [1, 2, 3]


def test_a_time_far_ahead_is_a_bad_row(read):
    result = read_path([CASES / "future-date-mutes-item" / "day1.csv"])
    assert (result.rows, result.problems) == ([], [(2, "as_of")])
    soon, late = (datetime.now(UTC) + timedelta(days=days) for days in (1, 3))
    assert read(f"buyer_id,item_id,ordered_at\nb,x,{soon}\nb,x,{late}", ORDERS).problems == [(3, "ordered_at")]
    assert read(f"order_id,sku,quantity,due_at\n1,x,1,{late}", PURCHASE_ORDERS).column("due_at") == [late]


def published(tmp_path, content, **mapping):
    (tmp_path / "stock.csv").write_text(content)
    table = pl.concat(read_batches([tmp_path / "stock.csv"], SNAPSHOTS, Mapping(**mapping)))
    return table.select("sku", "national_inv", "discontinued").rows()


def test_a_discontinued_row_retires_its_item(tmp_path):
    folder, mapping = CASES / "discontinued-never-clears", case_mapping("discontinued-never-clears")
    content = (folder / "day2.csv").read_text().replace("2027", "2025")
    assert published(tmp_path, content, **mapping) == [("KEEP-1", 900, False), ("OLD-1", 0, True)]
    # To score or train, it matters only after other snapshots of the item.
    assert read_path(tmp_path / "stock.csv", **mapping).column("sku") == ["KEEP-1"]
    assert read_path([folder / "day1.csv", tmp_path / "stock.csv"], **mapping).column("discontinued")[-1] is True


@pytest.mark.parametrize(
    ("cell", "mapping", "retires"),
    [
        ("Obsolete", {"drop": {"Status": "obsolete"}}, True),
        ("Blocked", {"only": {"Status": "Active"}}, True),
        ("0", {"drop": {"Active": "0"}}, True),
        ("X", {"drop": {"Deletion flag": "X"}}, True),
        ("Z9", {"drop": {"Status": "Z9"}, "drop_retires": True}, True),
        ("Obsolete", {"drop": {"Status": "obsolete"}, "drop_retires": False}, False),
        ("Not counted", {"drop": {"Status": "Not counted"}}, False),
        ("South", {"only": {"Region": "North"}}, False),
        ("No", {"only": {"Obsolete": "Yes"}}, False),
    ],
)
def test_rows_dropped_for_other_reasons_retire_nothing(tmp_path, cell, mapping, retires):
    (column,) = mapping.get("drop") or mapping["only"]
    rows = published(tmp_path, f"sku,national_inv,{column}\na,unknown,{cell}\n,1,{cell}", **mapping)
    assert rows == [("a", 0, True)] * retires
    (message,) = map_records(SNAPSHOTS, Mapping(**mapping), [{"sku": "a", column: cell}])
    assert message == ({"sku": "a", "national_inv": 0, "discontinued": True} if retires else None)


def test_only_an_items_last_word_retires_it(tmp_path):
    rows = ["gone,1,1,ok", "gone,2,2,old", "gone,3,3,old", "back,1,4,old", "back,2,5,ok", "lot,1,6,old", "lot,1,7,ok"]
    content = "\n".join(["sku,day,national_inv,State", *rows]).replace("old", "archived")
    found = published(tmp_path, content, columns={"as_of": "2026-01-0{day}"}, drop={"State": "archived"})
    assert found == [("gone", 1, None), ("back", 5, None), ("lot", 7, None), ("gone", 3, True)]


def test_both_spellings_of_an_id_are_named(tmp_path):
    for file in (CASES / "sku-letter-case").iterdir():
        (tmp_path / file.name).write_text(file.read_text().replace("2027", "2025"))
    (note,) = read_path(tmp_path).notes
    assert "'AB-100M' and 'ab-100m'" in note


def test_the_shipped_mapping_counts_reservations():
    result = read_path(CASES / "reserved-stock-ignored" / "stock.csv", **documented("erpnext"))
    assert result.cells("national_inv", "reserved_qty") == [(30, 75)]


def test_received_is_units_or_a_flag(read):
    cells = ["Yes", "no", "1", "2.5", ""]
    content = "order_id,sku,quantity,received\n" + "\n".join(f"{n},a,8,{cell}" for n, cell in enumerate(cells))
    assert read(content, PURCHASE_ORDERS).column("received") == [8, 0, 1, 2.5, None]
    line = {"order_id": "1", "sku": "a", "quantity": 8, "received": True}
    assert read(json.dumps(line), PURCHASE_ORDERS).column("received") == [8]


def test_the_unit_of_lead_times_holds_for_items_too(tmp_path):
    (tmp_path / "inventory-snapshots.csv").write_text("sku,national_inv\na,1")
    (tmp_path / "items.csv").write_text("item_id,name,lead_time\na,A,14")
    assert read_tables([tmp_path], [SNAPSHOTS, ITEMS], Mapping(lead_time_unit="days"))["items"]["lead_time"][0] == 2


def test_reservations_that_are_plainly_each_lots_are_added(read):
    rows = "a,1,50,50\na,2,50,50\nb,1,9,4\nb,2,9,5\nc,1,9,12\nc,2,20,12"
    assert read(f"sku,Batch,national_inv,reserved_qty\n{rows}").cells("reserved_qty") == [(100,), (9,), (12,)]
