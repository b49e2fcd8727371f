"""Rows and cells that mean something only beside their neighbours."""

import pytest

from purveyor.schemas.files.formats import opening
from purveyor.schemas.topics import EVENTS, ITEMS, ORDERS, PURCHASE_ORDERS
from tests.schemas.files.samples import CASES, case_mapping, read_path
from tests.schemas.files.test_formats import workbook


def items_of(result):
    return [(order["buyer_id"], [line["item_id"] for line in order["lines"]]) for order in result.rows]


def test_a_status_on_the_first_row_is_the_whole_orders():
    case = "shopify-first-row-only"
    result = read_path(CASES / case / "orders.csv", ORDERS, **case_mapping(case))
    assert (items_of(result), result.bad) == ([("one@example.com", ["TEE-S", "CAP-1"])], [])


@pytest.mark.parametrize("size", [4_000_000, 200])
@pytest.mark.parametrize("repeats_id", [True, False])
def test_later_rows_take_the_first_rows_cells(read, monkeypatch, size, repeats_id):
    monkeypatch.setattr(opening, "SHEET_CHARACTERS", size)
    content = "order_id,buyer_id,State,item_id\n"
    for n in range(12):
        content += f"{n},b{n},{'paid' if n % 3 else 'void'},x\n" + f"{n if repeats_id else ''},,,y\n" * 2
    result = read(content, ORDERS, only={"State": "paid"})
    assert (items_of(result), result.bad) == ([(f"b{n}", ["x", "y", "y"]) for n in range(12) if n % 3], [])


def test_a_lines_own_cells_and_other_orders_are_not_filled(read):
    content = "order_id,buyer_id,Note,item_id\n1,a,void,x\n1,a,,y\n2,a,,x\n2,a,void,y\n3,,,x"
    result = read(content, ORDERS, drop={"Note": "void"})
    assert (items_of(result), result.problems) == ([("a", ["y"]), ("a", ["x"])], [(6, "buyer_id")])


def test_tenders_and_purchase_orders_go_on_too(read):
    bids = read("event_id,purchaser_id,description,supplier_id\n1,p,Salt,a\n,,,b\n2,q,Sand,c\n2,,,d", EVENTS)
    assert bids.cells("purchaser_id", "participants") == [("p", ["a", "b"]), ("q", ["c", "d"])]
    lines = read("order_id,supplier_id,location,sku,quantity\nP1,acme,Depot,x,1\n,,,y,2", PURCHASE_ORDERS)
    assert lines.cells("order_id", "supplier_id", "location") == [("P1", "acme", "Depot")] * 2


STOCK = {"columns": {"sku": "Material", "location": "Plant", "national_inv": "Unrestricted"}}
HELD = [("700100", "P100", 40), ("700100", "P200", 2), ("700200", "P100", 7)]
PRINTED = """\
04.01.2026      Dynamic List Display      1
-----------------------------------------
| |Material|Plant|Unrestricted|BUn|
|---------------------------------------|
| |700100  |P100 |         40 |EA |
| |700100  |P200 |          2 |EA |
|*|700100  |     |         42 |EA |
-----------------------------------------
04.01.2026      Dynamic List Display      2
| |Material|Plant|Unrestricted|BUn|
| |700200  |P100 |          7 |EA |
|**|       |     |         49 |EA |
-----------------------------------------
"""


def report(subtotal):
    rows = [["Material", "Plant", "Unrestricted", "Unit"], *([*row, "EA"] for row in HELD)]
    return [*rows[:3], subtotal, rows[3], ["Grand Total", "", 49, ""]]


SUBTOTALS = [
    ["700100 Total", "", 42, "EA"],
    ["Total for 700100", "", 42, ""],
    ["Subtotal", "", 42, "EA"],
    ["700100", "Total", 42, ""],
    ["", "Summe", 42, ""],
    ["700100 Ergebnis", "", 42, ""],
]


@pytest.mark.parametrize(
    "content",
    [
        (CASES / "subtotal-rows" / "stock.csv").read_text(),
        PRINTED,
        "Material,Plant,Unrestricted\n--------,-----,-----\n700100,P100,40\n700100,P200,2\n700200,P100,7",
        workbook(report(SUBTOTALS[0])),
        *("\n".join(",".join(map(str, row)) for row in report(subtotal)) for subtotal in SUBTOTALS),
    ],
    ids=lambda content: "",
)
def test_subtotals_and_borders_are_not_items(read, content):
    result = read(content, **STOCK)
    assert (result.cells("sku", "location", "national_inv"), result.bad) == (HELD, [])


def test_names_like_a_total_are_rows(read):
    skus = ["Colgate", "Colgate Total", "Total Care", "SUM"]
    assert read("sku,location,national_inv\n" + "".join(f"{sku},Shop,1\n" for sku in skus)).column("sku") == skus
    assert read("item_id,name,unit_cost\n1,Oil,2\n2,Total,3", ITEMS).column("name") == ["Oil", "Total"]
    bids = read("event_id,supplier_id,value,purchaser_id,description\n1,Shell,5,p,d\n1,Total,6,,", EVENTS)
    assert bids.column("participants") == [["Shell", "Total"]]


def test_an_unmarked_subtotal_of_lots_is_not_added_to_them(read):
    content = "sku,batch,national_inv\na,1,5\na,2,6\na,,11\nb,1,5\nb,,2"
    assert read(content).column("national_inv") == [11, 7]


def test_an_item_with_a_bad_lot_is_left_out_whole(read):
    result = read("sku,batch,national_inv\na,1,9OO\na,2,2\nb,1,5")
    assert (result.column("sku"), result.problems) == (["b"], [(2, "national_inv")])


def test_an_id_that_became_a_fraction(read):
    assert read_path(CASES / "ids-with-point-zero" / "orders.csv", ORDERS).column("buyer_id") == ["20001"] * 2
    result = read("sku,Plant,national_inv\n7.0,1000.0,1\n7.10,1.5,1\n007.0,2,1", columns={"location": "{Plant}/"})
    assert result.cells("sku", "location") == [("7", "1000/"), ("7.10", "1.5/"), ("007.0", "2/")]


def test_an_empty_cell_does_not_blank_a_pattern(read):
    case = "pattern-with-empty-cell"
    result = read_path(CASES / case / "stock.csv", **case_mapping(case))
    assert result.column("location") == ["P100/S001", "P100/", "P200/"]
    result = read("a,y,m,national_inv\n,2026,1,1\nx,2026,,1", columns={"sku": "{@file}/{a}", "as_of": "{y}-{m}"})
    assert result.problems == [(2, "sku"), (3, "as_of")]


@pytest.mark.parametrize("name", ["merged.xlsx", "stale-dimension.xlsx"])
def test_cell_formats_change_nothing_else_in_a_workbook(name):
    result = read_path(CASES / "workbook-with-padded-ids" / name)
    assert (result.cells("location", "sku"), result.bad) == ([("Lyon", f"0010{n}") for n in (1, 2, 3)], [])


def test_a_padded_workbook_that_begins_further_in_and_formats_a_far_cell(read):
    def prepare(sheet):
        sheet["C4"].number_format = sheet["XFD9000"].number_format = "0000"

    rows = [[], [], [None, "national_inv", "sku"], [None, 1, 7], [None, 2, 8]]
    assert read(workbook(rows, prepare=prepare)).column("sku") == ["0007", "8"]


def test_rows_may_end_early():
    result = read_path(CASES / "short-rows-refused" / "products.csv", columns={"national_inv": "Stock"})
    assert (result.cells("sku", "national_inv"), result.bad) == ([("MUG-1", 40), ("MUG-2", 0), ("TEE-S", 7)], [])


def test_a_purchase_orders_lines_for_one_sku_are_one_entry(read, tmp_path):
    header = "order_id,sku,location,quantity,received,due_at\n"
    result = read(header + "1,a,N,2,Yes,2026-01-01\n1,a,N,3,No,2026-01-09\n1,a,S,4,,\n1,#REF!,N,1,,", PURCHASE_ORDERS)
    assert (result.cells("quantity", "received"), result.rows[0]["due_at"].day) == ([(5, 2)], 9)
    assert sorted(result.problems) == [(4, "location"), (5, "sku")]
    (tmp_path / "later").write_text(header + "1,a,N,5,Yes,")
    both = read_path([tmp_path / "sample", tmp_path / "later"], PURCHASE_ORDERS)
    assert both.cells("quantity", "received") == [(5, 5)]
