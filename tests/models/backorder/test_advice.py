from datetime import date

import numpy as np
import openpyxl
import polars as pl
import pytest

from purveyor.models.backorder.scoring import latest, score
from purveyor.schemas import topics
from purveyor.schemas.outputs import BackorderAlert
from purveyor.schemas.settings import Settings
from purveyor.schemas.tables import to_table
from tests.models.backorder.planted import START, day, snapshots
from tests.running import purveyor

TEN_A_DAY = {"sales_1_month": 304.375, "lead_time": 2, "as_of": START}  # START is 5 January


def advise(*rows, settings=None, **others):
    tables = {topics.SNAPSHOTS.name: snapshots(*rows)}
    for name, messages in others.items():
        topic = topics.find(name.replace("_", "-"), topics.INPUTS)
        tables[topic.name] = to_table(topic, (topic.message(**message) for message in messages))
    return [BackorderAlert(**answer) for answer in score(None, tables, Settings(backorder=settings or {}))]


def purchase(quantity, due, **more):
    return {"order_id": f"PO-{due}", "sku": "a", "quantity": quantity, "due_at": day(due)} | more


def ordered(quantities, sku="a", end=0, **more):
    return [
        {"buyer_id": "b", "ordered_at": day(end + at), "lines": [{"item_id": sku, "quantity": float(units)}]} | more
        for at, units in enumerate(quantities, -len(quantities))
        if units
    ]


def test_an_alert_says_when_how_much_and_what_it_costs_to_wait():
    terms = {
        "item_id": "a",
        "name": "Bolt",
        "lead_time": 10 / 7,
        "unit_price": 2.5,
        "pack_size": 24,
        "supplier_id": "S",
    }
    (alert,) = advise(TEN_A_DAY | {"national_inv": 45, "lead_time": None}, items=[terms])
    assert (alert.name, alert.supplier_id, alert.daily_demand) == ("Bolt", "S", 10)
    assert (alert.runs_out_on, alert.order_by, alert.too_late) == (date(2026, 1, 9), date(2025, 12, 30), True)
    assert (alert.shortfall, alert.value_at_risk) == (55, 137.5)
    assert alert.order_quantity >= 70 and alert.order_quantity % 24 == 0
    assert "Lead time of 10 days" in alert.reasons and alert.note is None


@pytest.mark.parametrize(
    ("orders", "status", "runs_out", "expedite"),
    [
        ([purchase(300, 3)], "resolved", date(2026, 2, 8), None),
        ([purchase(300, 9)], "firing", date(2026, 1, 9), "PO-9"),
        ([purchase(10, 3), purchase(300, 9)], "firing", date(2026, 1, 10), "PO-9"),
        ([purchase(300, -2)], "firing", date(2026, 1, 9), "PO--2"),
        ([purchase(300, 3, received=True)], "firing", date(2026, 1, 9), None),
        ([purchase(300, 3, location="elsewhere")], "firing", date(2026, 1, 9), None),
    ],
)
def test_a_purchase_order_helps_from_its_due_date(orders, status, runs_out, expedite):
    (alert,) = advise(TEN_A_DAY | {"national_inv": 45, "location": "here"}, purchase_orders=orders)
    assert (alert.status, alert.runs_out_on, alert.expedite) == (status, runs_out, expedite)


@pytest.mark.parametrize("stock", [-30, 0, 45, 150, 230])
def test_what_is_on_order_is_not_asked_for_again(stock):
    row = TEN_A_DAY | {"national_inv": stock}
    (first,) = advise(row)
    assert first.order_quantity > 0
    for transit in None, first.order_quantity:  # the snapshot may show the same units
        (again,) = advise(row | {"in_transit_qty": transit}, purchase_orders=[purchase(first.order_quantity, 14)])
        assert again.order_quantity == 0


def test_what_is_unknown_is_said_and_not_guessed():
    bare, no_lead = advise({"national_inv": 5}, {"sku": "b", "national_inv": 5, "sales_1_month": 100})
    assert (bare.daily_demand, bare.runs_out_on, bare.order_quantity) == (None, None, None)
    assert "Demand is unknown" in bare.note and "Demand" not in no_lead.note and "lead_time" in no_lead.note
    assert no_lead.runs_out_on and (no_lead.order_by, no_lead.order_quantity) == (None, None)
    assert advise({"national_inv": 5, "sales_1_month": 100}, settings={"lead_time_days": 9})[0].order_quantity > 0


@pytest.mark.parametrize(("rate", "level"), [(0.4, 0.95), (12, 0.95), (12, 0.8)])
def test_orders_reach_about_the_service_level(rate, level):
    rng, count = np.random.default_rng(0), 200
    orders = [order for sku in range(count) for order in ordered(rng.poisson(rate, 90), str(sku))]
    stock = round(14 * rate)
    rows = ({"sku": str(sku), "national_inv": stock, "lead_time": 2, "as_of": START} for sku in range(count))
    quantities = np.array(
        [one.order_quantity for one in advise(*rows, orders=orders, settings={"service_level": level})]
    )
    left = np.maximum(stock - rng.poisson(14 * rate, (500, count)), 0)
    assert np.mean(rng.poisson(7 * rate, (500, count)) <= left + quantities) == pytest.approx(level, abs=0.05)


def test_days_out_of_stock_and_later_orders_do_not_count_as_demand():
    stocks = [{"national_inv": max(0, -10 * (at + 30)), "as_of": day(at)} for at in range(-60, 1)]
    others = ordered([5] * 60, "b")
    *_, alert = advise(*stocks, orders=[*ordered([10] * 30 + [0] * 30), *others, *ordered([999], end=5)])
    assert alert.daily_demand == pytest.approx(10, rel=0.15)


def test_last_years_season_is_expected_again():
    year = [10] * 364
    year[14:21] = [40] * 7  # the week that this order will serve
    row = {"national_inv": 140, "lead_time": 2, "as_of": START}
    flat, peaked = (advise(row, orders=ordered([10] * 100 + past))[0].order_quantity for past in ([10] * 364, year))
    assert peaked > 1.6 * flat


def test_spare_stock_is_offered_once():
    rows = [TEN_A_DAY | {"location": place, "national_inv": n} for place, n in {"a": 0, "b": 40, "c": 475}.items()]
    a, b, c = (alert.transfer and alert.transfer.model_dump() for alert in advise(*rows))
    assert (a, b, c) == ({"location": "c", "quantity": 140}, {"location": "c", "quantity": 20}, None)


def test_the_buy_list_is_by_supplier_with_totals_and_has_items_that_are_not_yet_at_risk(tmp_path):
    stock = {"sku": ["=A", "B", "C", "D", "E"], "national_inv": [0, 200, 9000, 10, 0], "sales_1_month": 304}
    pl.DataFrame(stock).write_csv(tmp_path / "inventory-snapshots.csv")
    items = {"item_id": ["=A", "B", "C", "D"], "name": "Part", "supplier_id": ["S1", "S2", "S2", "S1"]}
    pl.DataFrame(items | {"lead_time": 2, "unit_cost": 3, "min_order": 500}).write_csv(tmp_path / "items.csv")
    done = purveyor("plan", tmp_path, "--out", tmp_path / "buy.xlsx")
    assert "No quantity for 1 of the items. Lead time is unknown" in done.stderr
    book = openpyxl.load_workbook(tmp_path / "buy.xlsx")
    assert [(row[0], row[1], row[6]) for row in book["Buy list"].iter_rows(min_row=2, values_only=True)] == [
        ("S1", "=A", 1500),
        ("S1", "D", 1500),
        ("Total for S1", None, 3000),
        ("S2", "B", 1500),
        ("Total for S2", None, 1500),
        ("Total", None, 4500),
    ]
    assert book["Buy list"]["B2"].data_type == "s" and book["Other alerts"]["B2"].value == "E"


@pytest.mark.parametrize("last", [1, 15, 29])
def test_a_monthly_log_gives_the_monthly_rate_and_a_repeat_counts_once(last):
    orders = ordered(([300] + [0] * 29) * 23 + [300], end=1 - last)
    (alert,) = advise({"national_inv": 500, "as_of": START}, orders=orders * 2)
    assert alert.daily_demand == pytest.approx(10, rel=0.07)


def test_a_source_that_plainly_understates_demand_is_passed_over():
    falling = [{"national_inv": 20 - 10 * at, "as_of": day(at)} for at in range(-20, 1)]
    assert advise(*falling, orders=ordered([1] + [0] * 14))[-1].daily_demand == 10
    (alert,) = advise({"national_inv": 10, "sales_1_month": 0, "as_of": START}, orders=ordered([30] * 40))
    assert alert.daily_demand == pytest.approx(30, rel=0.05)


@pytest.mark.parametrize(
    ("order", "said"),
    [
        (purchase(1000, 200), "PO-200"),
        (purchase(1000, -700), "overdue"),
        (purchase(1000, 3, location=None), "no location"),
    ],
)
def test_a_purchase_order_that_cannot_be_counted_on_is_named_and_holds_no_order_back(order, said):
    rows = (TEN_A_DAY | {"national_inv": 100, "location": place} for place in "ab")
    alert, _ = advise(*rows, purchase_orders=[{"location": "a"} | order])
    assert alert.order_quantity > 0 and said in (alert.note or alert.expedite)


def test_a_fraction_that_is_owed_is_ordered():
    assert advise({"national_inv": -0.4, "sales_1_month": 0.1, "lead_time": 2})[0].order_quantity == 1


def test_an_item_that_stopped_reporting_is_neither_ordered_nor_drawn_on():
    gone = [TEN_A_DAY | {"sku": "gone", "location": "a", "national_inv": 0, "as_of": day(at)} for at in (-99, -98, -97)]
    old = TEN_A_DAY | {"location": "b", "national_inv": 9000, "as_of": day(-400)}
    table = snapshots(*gone, old, TEN_A_DAY | {"location": "a", "national_inv": 0})
    first, _, last = latest(None, {topics.SNAPSHOTS.name: table}, Settings())
    assert (first["stale"], first["order_quantity"], last["transfer"]) == (True, None, None)
