"""Mappings that make new cells: sums, expressions, parts of cells, lookups and locations."""

import json

import pytest

from purveyor.schemas.errors import UserError
from purveyor.schemas.files.records import map_records
from purveyor.schemas.mapping import Mapping
from purveyor.schemas.topics import EVENTS, ORDERS, SNAPSHOTS
from tests.schemas.files.samples import CASES, case_mapping, documented, read_path


def test_a_field_is_added_up_over_a_messages_rows(read):
    names = "event_id", "purchaser_id", "created_at", "description", "winners", "value"
    columns = dict(zip(names, ["Order", "Country", "Sent", "Item", "Vendor", "Line value"], strict=True))
    result = read_path(CASES / "line-values-not-summed" / "awards.csv", EVENTS, columns=columns, sum="value")
    assert result.cells("value", "winners") == [(90_050, ["Alpha"])]
    event = {"event_id": "e", "purchaser_id": "p", "description": "d", "rows": [{"net": 1}, {"net": 2}]}
    assert map_records(EVENTS, Mapping(columns={"value": "rows.net"}, sum="value"), [event])[0]["value"] == 3


def test_expressions_read_numbers_as_the_file_writes_them(read):
    computed = {
        "sku": "UPPER(sku) || '/' || Size",
        "free": '"On hand" - COALESCE(Reserved, 0)',
        "national_inv": "CASE WHEN Unit = 'box' THEN free * 12 ELSE free END",
        "negative": "free < 0",
    }
    result = read(
        "sku;Size;On hand;Reserved;Unit\na;01;1.200,5;200;piece\nb;2;3;;box\nc;3;many;1;box\nd;4;1;2;box",
        computed=computed,
        drop={"negative": True},
    )
    assert (result.cells("sku", "national_inv"), result.problems) == ([("A/01", 1000.5), ("B/2", 36)], [(4, "free")])


def test_one_failing_message_does_not_fail_its_batch():
    mapping = Mapping(computed={"national_inv": "CAST(SPLIT_PART(qty, ' ', 1) AS INTEGER) - 1"})
    good, bad, also = map_records(SNAPSHOTS, mapping, [{"sku": "a", "qty": qty} for qty in ("5 kg", "x kg", "7 kg")])
    assert (good["national_inv"], type(bad), also["national_inv"]) == (4, ValueError, 6)


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("a IN (SELECT a FROM read_csv('{file}'))", "cannot hold a query"),
        ("a IN (FROM \"READ_CSV\" /* */ ('{file}'))", "cannot hold a query"),
        ("a - AVG(a) OVER ()", "its own row only"),
        ("SUM(a)", "its own row only"),
        ("a +", "computed.national_inv"),
        ("a + b", "no column 'b'"),
    ],
)
def test_an_expression_reaches_nothing_but_its_row(read, tmp_path, expression, message):
    with pytest.raises(UserError, match=message):
        read("sku,a\nx,1", computed={"national_inv": expression.format(file=tmp_path / "sample")})


def test_parts_of_a_cell(read):
    case = "contracts-finder-suppliers"
    result = read_path(CASES / case / "notices.csv", EVENTS, **case_mapping(case), extract={"winners": r"\[([^|]*)\|"})
    assert result.column("winners") == [["Alpha LLP", "Beta Law"], ["Gamma Ltd"]]
    result = read("sku,national_inv\n[A-1] Desk,12 pcs", extract={"sku": r"\[(.*?)\]", "national_inv": r"\d+"})
    assert result.cells("sku", "national_inv") == [("A-1", 12)]


HEADERS = {"buyer_id": "customerID", "order_id": "orderID", "ordered_at": "orderDate", "item_id": "productID"}


def test_columns_from_a_second_file(read, tmp_path):
    lookup = {"file": "headers.csv", "on": "orderID"}
    (order,) = read_path(CASES / "two-file-orders", ORDERS, columns=HEADERS, lookup=lookup).rows
    assert (order["buyer_id"], order["ordered_at"].day, len(order["lines"])) == ("CAFE", 2, 2)

    lookup = {"file": "terms.json", "on": "sku", "to": "part"}
    terms = [{"part": 1, "lead_time": 1.234}, {"part": 1, "lead_time": 1.234}, {"part": 9, "lead_time": 2}]
    (tmp_path / "terms.json").write_text(json.dumps(terms))
    result = read("sku;national_inv\n1.0;2,5\n2;3", lookup=lookup)
    assert (result.column("lead_time"), result.summaries[0].unmatched) == ([1.234, None], 1)
    (tmp_path / "terms.json").write_text(json.dumps([*terms, {"part": 1, "lead_time": 5}]))
    with pytest.raises(UserError, match=r"rows 1 and 4 of terms\.json are both for '1'"):
        read("sku,national_inv\n1,2", lookup=lookup)


def test_a_column_for_each_location(read):
    result = read_path(CASES / "column-per-location" / "stock.csv", locations=["North", "South"])
    expected = [("A-1", "North", 5), ("A-1", "South", 0), ("A-2", "South", 7)]
    assert (result.cells("sku", "location", "national_inv"), result.bad) == (expected, [])
    columns = {"national_inv": "@location stock", "reserved_qty": "@location held"}
    result = read("sku,N stock,N held,S stock\na,5,1,6", locations=["N", "S"], columns=columns, optional="S held")
    assert result.cells("location", "national_inv", "reserved_qty") == [("N", 5, 1), ("S", 6, None)]


def test_a_topics_mapping_reads_no_files():
    with pytest.raises(UserError, match="for files"):
        map_records(SNAPSHOTS, Mapping(lookup={"file": "a.csv", "on": "sku"}), [])


EXPORTS = [
    ("odoo", "Internal Reference,Name,Quantity On Hand,Incoming,Outgoing\n007,Desk,9.0,2.0,5.0\n,Service,0,0,0", 2),
    ("odoo", "Name,Internal Reference,Quantity On Hand,Forecasted Quantity\nDesk,007,9.0,4.0", 0),
    ("odoo", "Display Name,Quantity On Hand,Free To Use Quantity\n[007] Desk,9.0,4.0\nNo code,1,1", None),
    ("odoo", "Product,Lot/Serial Number,Quantity,Reserved Quantity\n[007] Desk,a,4,4\n[007] Desk,b,5,1", None),
    (
        "erpnext",
        "Item Code,Warehouse,Actual Qty,Ordered Qty,Reserved Qty,Reserved for Production,Reorder Level\n"
        "007,Stores,9,2,3,2,0\nTotal,,9,2,3,2,0",
        2,
    ),
    (
        "shopify",
        "SKU,Location,Bin name,Incoming (not editable),Unavailable (not editable),Committed (not editable),"
        "Available (not editable),On hand (current),On hand (new)\n'007,Shop,,2,1,5,4,10,\n"
        "'007,Dock,,not stocked,not stocked,not stocked,not stocked,not stocked,",
        2,
    ),
    ("shopify", "SKU,Location,Incoming,Unavailable,Committed,Available,On hand\n007,Shop,2,0,5,4,9", 2),
]


@pytest.mark.parametrize(("system", "content", "incoming"), EXPORTS, ids=[system for system, _, _ in EXPORTS])
def test_the_shipped_mappings_count_reservations(read, system, content, incoming):
    result = read(content, **documented(system))
    assert result.cells("sku", "national_inv", "reserved_qty", "in_transit_qty") == [("007", 9, 5, incoming)]
    assert result.bad == []


def test_the_mappings_for_sap_woocommerce_and_shopify_orders(read):
    sap = "Material\tPlnt\tSLoc\tS\tUnrestricted\tTransit/Transf.\n7\tP1\tS1\t\t4\t1\n7\tP1\tS1\tK\t5\t1\n7\t\t\t\t9\t2"
    found = read(sap, **documented("sap-mb52")).cells("location", "national_inv", "in_transit_qty")
    assert found == [("P1/S1", 9, 2)]
    batches = read_path(CASES / "stock-rows-not-summed" / "stock.csv", **documented("sap-mb52"))
    assert batches.column("national_inv") == [1302, 803]
    shop = read(
        "Type,SKU,Stock,Low stock amount\nsimple,a,4,2\nvariable,b,,\nvariation,c,parent,", **documented("woocommerce")
    )
    assert (shop.cells("sku", "national_inv", "min_bank"), shop.bad) == ([("a", 4, 2)], [])
    (order,) = read_path(CASES / "shopify-first-row-only" / "orders.csv", ORDERS, **documented("shopify-orders")).rows
    assert (order["order_id"], len(order["lines"])) == ("#9001", 2)
