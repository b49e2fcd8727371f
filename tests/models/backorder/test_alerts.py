from datetime import timedelta
from pathlib import Path

import polars as pl
import pytest

from purveyor.models.backorder.scoring import score
from purveyor.schemas.outputs import BackorderAlert
from purveyor.schemas.settings import Settings
from purveyor.schemas.tables import TIME
from tests.models.backorder.planted import day, snapshots, tables, trained
from tests.models.backorder.stream import SENT, Stream

OPENED, CLOSED = ("opened", "critical"), ("closed", "low")


def case(name):
    table = pl.read_csv(Path(__file__).parents[2] / "cases" / name, try_parse_dates=True)
    table = table.with_columns(pl.selectors.temporal().cast(TIME))
    return pl.concat([snapshots(), table], how="diagonal_relaxed").cast(snapshots().schema)


def counts(*stocks, step=1, start=0, **same):
    same = {"lead_time": 4, "sales_1_month": 100} | same
    return snapshots(*({"national_inv": n, "as_of": day(start + step * at)} | same for at, n in enumerate(stocks)))


def test_an_open_alert_follows_its_item():
    stream = Stream()
    assert stream.send(case("open-alert-goes-stale/day1.csv")) == [("opened", "medium")]
    assert stream.send(case("open-alert-goes-stale/day2.csv")) == [("worsened", "critical")]
    assert stream.open["GASKET-9"]["reasons"][0] == "Oversold by 20 units"
    first, second = (BackorderAlert(**alert) for alert in stream.changes)
    assert first.id != second.id and first.notice < second.notice and second.out_of_stock


def test_a_snapshot_that_changes_no_severity_is_shown_and_not_published():
    stream = Stream()
    assert stream.send(counts(0, 80, 70, step=7)) == [OPENED, ("eased", "medium")]
    assert (stream.open["a"]["stock"], stream.open["a"]["id"]) == (70, stream.changes[-1]["id"])
    assert stream.changes[0]["notice"] == stream.changes[1]["notice"]


def test_a_swinging_item_is_one_alert_that_closes_once_it_has_settled():
    stream = Stream()
    assert stream.send(case("flapping/stock.csv")) == [("opened", "medium")]
    assert not stream.sweep(SENT + timedelta(hours=1))
    assert stream.sweep(SENT + timedelta(hours=13)) == [CLOSED]


@pytest.mark.parametrize("step", [1 / 24, 1])
def test_wide_swings_are_held_from_the_second_one_on(step):
    stream = Stream()
    assert stream.send(counts(*[0, 5000] * 10, step=step)) == [OPENED, CLOSED, OPENED]
    assert stream.send(counts(*[5000] * 4, step=step, start=20 * step)) == [CLOSED]


def test_a_correction_counts_at_once_and_a_repeat_not_at_all():
    stream = Stream()
    assert [stream.send(counts(stock)) for stock in (0, 0, 200, 200, 0)] == [[OPENED], [], [CLOSED], [], [OPENED]]
    assert len({alert["id"] for alert in stream.changes}) == 3
    series = counts(5000, 0, 5000, 80, step=10, start=20)
    assert len(stream.send(series)) == 4 and not stream.send(series)


def test_the_rule_counts_backorders_and_the_minimum():
    answers = score(None, tables(case("rule-ignores-backorders-and-minimum/stock.csv")), Settings())
    assert [answer["status"] for answer in answers] == ["firing"] * 4


@pytest.mark.parametrize("model", [lambda: None, trained])
def test_an_empty_shelf_is_a_fact_until_it_is_dormant(model):
    stream = Stream(model())
    assert stream.send(counts(0, in_transit_qty=9000)) == [OPENED]
    assert stream.open["a"]["out_of_stock"]
    stocks = counts(900, 800, *[0] * 11, step=7, sku="b", sales_1_month=None)
    assert stream.send(stocks)[-1] == CLOSED
    assert stream.changes[-1]["as_of"] == day(77) and "Empty for 60 days" in stream.changes[-1]["reasons"][0]


def test_a_retired_item_closes_and_forgets_its_past():
    stream = Stream()
    stream.send(counts(30, 20, 0, sales_1_month=None))
    assert stream.send(counts(0, start=3, discontinued=True)) == [CLOSED]
    assert not stream.send(counts(0, start=2)) and not stream.sweep()
    assert not stream.send(counts(5, start=4, sales_1_month=None))  # no fall is known any more

    assert stream.send(counts(0, start=5)) == [OPENED]
    assert stream.send(snapshots({"national_inv": 0, "discontinued": True})) == [CLOSED]  # a tombstone
    assert stream.send(counts(0, start=5)) == [OPENED]  # dated before the tombstone, but published after it
    assert len({alert["id"] for alert in stream.changes}) == len(stream.changes)


def test_an_item_that_stops_reporting_is_stale_and_then_closed_by_its_own_rhythm():
    stream = Stream()
    stream.send(pl.concat([counts(0, 0, 0, sku="daily"), counts(0, 0, 0, step=30, sku="monthly")]))
    assert not stream.sweep(SENT + timedelta(days=6))
    assert [stream.open[sku]["stale"] for sku in ("daily", "monthly")] == [True, False]
    assert stream.sweep(SENT + timedelta(days=22)) == [CLOSED] and list(stream.open) == ["monthly"]
    assert not stream.sweep(SENT + timedelta(days=23))
    assert stream.send(counts(0, sku="daily", start=30), at=SENT + timedelta(days=24)) == [OPENED]


def test_silence_is_also_measured_against_the_rest_of_the_location():
    stream = Stream()
    stream.send(pl.concat([counts(0, 0, 0), counts(0, sku="counted once")]))
    assert stream.sweep(clocks={None: day(40).timestamp()}) == [CLOSED]
    assert not stream.sweep() and list(stream.open) == ["counted once"]


def test_history_that_comes_later_raises_the_alert_that_it_calls_for():
    stream = Stream()
    assert not stream.send(counts(20, start=3, sales_1_month=None))
    assert not stream.send(counts(50, 40, 30, sales_1_month=None), history=True)
    assert stream.sweep() == [OPENED]
    assert "Stock has been falling by 10 units a day" in stream.open["a"]["reasons"]


def test_an_item_is_not_dormant_because_its_snapshots_are_far_apart():
    stream = Stream()
    assert stream.send(counts(200, 100, 0, step=91, sales_1_month=None))[-1][1] == "critical"


def test_a_weekly_swing_is_held_too():
    assert len(Stream().send(counts(*[80, 200] * 10, step=7))) == 3


def test_a_silent_items_last_snapshot_does_not_reopen_its_alert():
    stream = Stream()
    stream.send(counts(0, 0, 0))
    assert stream.sweep(clocks={None: day(40).timestamp()}) == [CLOSED]
    assert not stream.send(counts(0, 0, 0))


@pytest.mark.parametrize(("step", "changes"), [(1, 1), (30, 2)])
def test_a_risk_just_under_the_threshold_keeps_an_alert_open_for_two_weeks(step, changes):
    assert len(Stream().send(counts(80, 100, 100, step=step))) == changes
