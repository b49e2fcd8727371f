import json

import numpy as np
import polars as pl
import pytest

from purveyor.models.backorder.evaluation import judge, split
from purveyor.models.backorder.report import hits
from purveyor.models.kinds import NotEnoughData
from purveyor.ops.demo import stock
from purveyor.schemas import topics
from purveyor.schemas.settings import Settings
from tests.models.backorder.planted import day, planted, tables, trained
from tests.running import purveyor

ROWS = planted()[0]


def parts(table, since=None):
    return (part[topics.SNAPSHOTS.name] for part in split(tables(table), Settings(), since))


def uploaded(table, at):
    times = pl.Series([day(at + row / 1e7) for row in range(len(table))])
    return table.with_columns(as_of=times, received_at=times)


def test_a_series_is_split_by_time_and_no_past_label_looks_beyond_the_split():
    series = stock.generate(20_000)[topics.SNAPSHOTS.name].with_columns(went_on_backorder=pl.lit(None, pl.Boolean))
    past, recent = parts(series)
    assert past["as_of"].max() < past["settled_at"].max() <= recent["as_of"].min()
    assert len(past) > 2 * len(recent)


def test_a_file_published_at_once_is_not_split_by_its_order():
    past, recent = parts(uploaded(ROWS.sort("went_on_backorder"), 0))
    assert len(past) + len(recent) == len(ROWS) and not set(past["sku"]) & set(recent["sku"])
    assert recent["went_on_backorder"].mean() == pytest.approx(ROWS["went_on_backorder"].mean(), rel=0.4)


@pytest.mark.parametrize("later", [0.1, 30])
def test_recent_cases_were_all_received_after_since(later):
    table = pl.concat([uploaded(ROWS, 0), uploaded(planted(seed=1)[0], later)])
    past, recent = parts(table, since=day(0.05))
    assert recent["received_at"].min() > day(0.05) and len(past) > 0.8 * len(table)
    with pytest.raises(NotEnoughData):
        parts(table, since=day(40))


def test_judging_tells_a_model_from_the_rule_and_from_chance():
    recent = tables(planted(seed=1)[0])
    model, rule = (judge(each, {}, recent, Settings()) for each in (trained(), None))
    assert model.shape == (10,) and (model > rule).sum() >= 8
    assert judge(trained(), {}, recent, Settings(), shuffled=True).mean() < model.mean() / 3


def test_ties_share_an_alert_budget():
    assert hits(np.array([True, True, False, False]), np.float32([0.9, 0.5, 0.5, 0.1]), 2) == 1.5


def test_the_command_reports_each_partys_gain(tmp_path):
    ROWS.rename({"location": "region"}).write_csv(tmp_path / "stock.csv")
    done = purveyor("evaluate", "backorder", tmp_path / "stock.csv", "--split-by=region", "--set=federation.rounds=30")
    report = json.loads(done.stdout)
    model, rule = report["quality"]
    assert model["pr_auc"] > rule["pr_auc"] and model["brier_skill"] > 0.1
    assert [party["party"] for party in report["parties"]] == ["north", "south", "west"]
    assert sum(band["rows"] for band in report["calibration"]) == report["test_rows"]
