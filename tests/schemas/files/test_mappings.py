import pytest

from purveyor.schemas import limits
from purveyor.schemas.errors import UserError
from purveyor.schemas.files import read_tables
from purveyor.schemas.files.formats import opening
from purveyor.schemas.topics import EVENTS, ITEMS, ORDERS, PARTICIPATIONS, PRODUCTS, SNAPSHOTS, SUPPLIERS
from tests.real_data import REAL_DATA, needs_real_data
from tests.schemas.files.samples import documented, read_path


def test_a_mapping_renames_converts_and_drops(read):
    result = read(
        "Part,Qty,Days,Use,y,m,State,Risk,Extra\n01,5,14,10,2026,3,Active,H,x\n02,?!,7,1,2026,3,gone,L,x\n"
        "03,6,-99,1,2026,4,active,,x",
        name="Depot.csv",
        columns={
            "sku": "part",
            "national_inv": "QTY",
            "lead_time": "Days",
            "forecast_3_month": "Use",
            "as_of": "{y}-{m}",
            "location": "@file",
            "deck_risk": "Risk",
        },
        constants={"rev_stop": False},
        values={"deck_risk": {"h": True, "*": False}},
        multiply={"forecast_3_month": 3},
        only={"State": "active"},
        missing=[-99],
        lead_time_unit="days",
    )
    assert [row.pop("as_of").month for row in result.rows] == [3, 4]
    common = {"location": "Depot", "rev_stop": False}
    assert result.rows == [
        {"sku": "01", "national_inv": 5, "lead_time": 2, "forecast_3_month": 30, "deck_risk": True} | common,
        {"sku": "03", "national_inv": 6, "forecast_3_month": 3} | common,
    ]
    assert (result.bad, result.summaries[0].dropped, result.summaries[0].unused) == ([], 1, ["Extra"])


@pytest.mark.parametrize(
    ("mapping", "message"),
    [
        ({}, "no column is national_inv. The nearest is 'Nat. Inventory'.*Its columns: sku, Nat. Inventory, Notes"),
        ({"columns": {"national_inv": "Note"}}, "no column 'Note'. The nearest is 'Notes'"),
        ({"columns": {"national_inventory": "Notes"}}, "no field 'national_inventory'. The nearest is 'national_inv'"),
        ({"drop": {"State": "x"}}, "no column 'State'"),
    ],
)
def test_a_mapping_that_does_not_fit(read, mapping, message):
    with pytest.raises(UserError, match=message):
        read("sku,Nat. Inventory,Notes\n1,2,3", **mapping)


def test_bad_rows_name_their_row_and_field(read, tmp_path):
    result = read("sku,national_inv,lead_time,rev_stop\n,1,1,No\na,1,-1,No\nb,1,1,maybe\n1.23E+15,1,1,No\nc,1,,Yes")
    assert result.problems == [(2, "sku"), (3, "lead_time"), (4, "rev_stop"), (5, "sku")]
    assert result.rows == [{"sku": "c", "national_inv": 1, "rev_stop": True}]
    with pytest.raises(UserError, match="row 2: sku: is missing"):
        read_tables([tmp_path / "sample"], [SNAPSHOTS])


def test_bids_become_events_and_spellings_one_supplier(read):
    result = read(
        "event_id,purchaser_id,Title,Item,supplier_name,awarded\n"
        '1,p,Road,Salt,"C. A. Hull Co., Inc.",0\n2,p,Pier,,,\n1,p,Road,Sand,CA HULL CO INC,1\n1,p,Road,Salt,Öst AB,0',
        EVENTS,
        columns={"description": ["Title", "Item"]},
    )
    assert result.column("description") == ["Road | Salt; Road | Sand", "Pier"]
    assert result.column("participants") == [["CAHULLCOINC", "ÖSTAB"], None]
    assert result.column("winners") == [["CAHULLCOINC"], None]
    assert read("name\nÖst ab.\nBig Firm", SUPPLIERS).column("supplier_id") == ["ÖSTAB", "BIGFIRM"]
    assert read("event_id,supplier_name,status\n1,öst-ab,Bid", PARTICIPATIONS).column("supplier_id") == ["ÖSTAB"]


def test_lists_in_cells(read):
    (event,) = read("event_id,purchaser_id,description,participants,requirements.regions\n1,p,d,a; b,N|S", EVENTS).rows
    assert (event["participants"], event["requirements"]["regions"]) == (["a", "b"], ["N", "S"])


def test_lines_become_orders_and_ingredients_products(read):
    result = read(
        "buyer_id,order_id,ordered_at,item_id,quantity\nb,,2026-01-01,x,2\nb,,2026-01-02,x,\nb,,2026-01-01,y,3\n"
        "b,7,2026-01-01 10:00,x,1\nb,7,2026-01-01 10:01,y,1\nb,8,2026-01-01,,1",
        ORDERS,
    )
    lines = [[tuple(line.values()) for line in order] for order in result.column("lines")]
    assert lines == [[("x", 2), ("y", 3)], [("x", 1)], [("x", 1), ("y", 1)]]
    assert result.problems == [(7, "item_id")]
    (product,) = read("buyer_id,product_id,name,ingredient_category\nb,1,Pie,egg\nb,1,Pie,flour", PRODUCTS).rows
    assert [part["category"] for part in product["ingredients"]] == ["egg", "flour"]


def test_a_messages_rows_may_be_far_apart(read, monkeypatch):
    content = "buyer_id,item_id\n" + "".join(f"b{n * n % 11},i{n}\n" for n in range(40))
    at_once = read(content, ORDERS).rows
    monkeypatch.setattr(opening, "SHEET_CHARACTERS", 120)
    assert read(content, ORDERS).rows == at_once
    assert (len(at_once), sum(len(order["lines"]) for order in at_once)) == (6, 40)


def test_rows_that_add_up_to_too_long_a_list(read):
    result = read("buyer_id,item_id\nsmall,x\n" + "big,x\n" * (limits.LIST_LENGTH + 1), ORDERS)
    assert (result.column("buyer_id"), result.problems) == (["small"], [(3, "lines")])


def test_a_folder_of_topics_and_kept_columns(tmp_path):
    for name in "orders-2025.csv", "Orders 2026.csv":
        (tmp_path / name).write_text("buyer_id,item_id,Region\nb,x,North")
    (tmp_path / "items.jsonl").write_text('{"item_id": "x", "name": "X"}')
    (tmp_path / "notes.txt").write_text("not data")
    found = read_tables([tmp_path], [ORDERS, PRODUCTS, ITEMS], keep=["region"])
    assert list(found) == ["orders", "items"]
    assert (found["orders"]["lines"].list.len().to_list(), found["orders"]["region"].to_list()) == ([2], ["North"])


@needs_real_data
@pytest.mark.parametrize(
    ("path", "topic", "count"),
    [
        ("michigan", EVENTS, 4),
        ("assam", EVENTS, 20_162),
        ("ocds", EVENTS, 1_803),
        ("clinics/stock_reports.csv.gz", SNAPSHOTS, 38_842),
    ],
)
def test_real_exports_load_whole(path, topic, count):
    result = read_path(REAL_DATA / "exports" / path, topic, **documented(path.split("/")[0]))
    assert (len(result.rows), result.bad) == (count, [])
    assert all(topic.time in row for row in result.rows)
    assert not {"ENGEST", "IT-CF-NAN"} & {bidder for row in result.rows for bidder in row.get("participants", ())}
