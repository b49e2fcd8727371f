import csv
from datetime import UTC, datetime

import openpyxl
import pytest

from purveyor.ops import spreadsheet
from purveyor.schemas.errors import UserError

FORMULAS = ["=1+1", "+1", "-1+1", "@SUM(A1)", "\t=1", "{=1}"]


def risks(*skus):
    as_of = datetime(2026, 3, 20, tzinfo=UTC)
    return [
        {"sku": sku, "probability": at / 10, "reasons": ["a", "b"], "as_of": as_of, "shortfall": -1.0}
        for at, sku in enumerate(skus)
    ]


def csv_rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_a_workbook_is_sorted_by_risk_and_text_stays_text(tmp_path):
    spreadsheet.write(risks("007", *FORMULAS), "backorder", path := tmp_path / "out.xlsx")
    skus = openpyxl.load_workbook(path).active["A"][1:]
    assert [cell.value for cell in skus] == [*reversed(FORMULAS), "007"]
    assert {cell.data_type for cell in skus} == {"s"}


def test_csv_guards_formulas_but_not_numbers(tmp_path):
    spreadsheet.write(risks(*FORMULAS[:5], "é"), "backorder", path := tmp_path / "out.csv")
    rows = csv_rows(path)
    assert [row["sku"] for row in rows] == ["é", *("'" + text for text in reversed(FORMULAS[:5]))]
    assert (rows[0]["shortfall"], rows[0]["reasons"], rows[0]["location"]) == ("-1.0", "a; b", "")


def test_rankings_have_a_row_for_each_entry(tmp_path):
    def ranked(key, *ids):
        return [{key: one, "score": 0.5, "reasons": []} for one in ids]

    lots = [{"lot_id": "L", "suppliers": [], "note": "nobody qualifies"}]
    event = {"event_id": "e", "suppliers": ranked("supplier_id", "b", "a"), "lots": lots}
    spreadsheet.write([event], "suppliers", path := tmp_path / "out.csv")
    assert [(row["lot_id"], row["rank"], row["supplier_id"], row["note"]) for row in csv_rows(path)] == [
        ("", "1", "b", ""),
        ("", "2", "a", ""),
        ("L", "", "", "nobody qualifies"),
    ]
    buyer = {"buyer_id": "b", "new_items": ranked("item_id", "x"), "next_order": ranked("item_id", "y")}
    spreadsheet.write([buyer], "items", path)
    assert [(row["list"], row["item_id"]) for row in csv_rows(path)] == [("new items", "x"), ("next order", "y")]


@pytest.mark.parametrize(("skus", "heights"), [("abcde", [3, 3, 2]), ("abcd", [3, 3]), ("", [1])])
def test_rows_past_excels_limit_go_to_another_sheet(tmp_path, monkeypatch, skus, heights):
    monkeypatch.setattr(spreadsheet, "SHEET_ROWS", 2)
    spreadsheet.write(risks(*skus), "backorder", path := tmp_path / "out.xlsx")
    assert [sheet.max_row for sheet in openpyxl.load_workbook(path)] == heights


@pytest.mark.parametrize("name", ["out.pdf", "nowhere/out.csv", "nowhere/out.xlsx"])
def test_a_path_that_will_not_do(tmp_path, name):
    with pytest.raises(UserError, match="out"):
        spreadsheet.write(risks("a"), "backorder", tmp_path / name)


def test_open_alerts_keep_their_order(tmp_path):
    spreadsheet.write(risks("unlikely", "likely"), "alerts", path := tmp_path / "out.xlsx")
    assert [cell.value for cell in openpyxl.load_workbook(path).active["A"]] == ["sku", "unlikely", "likely"]
