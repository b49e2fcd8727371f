from functools import cache

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from purveyor.models.backorder.evaluation import f1
from purveyor.models.backorder.labels import labelled
from purveyor.models.backorder.memory.replay import with_memory
from purveyor.models.backorder.memory.track_records import with_track_records
from purveyor.models.backorder.scoring import BackorderScorer, score
from purveyor.models.backorder.training import train
from purveyor.ops.demo import counts
from purveyor.schemas.settings import Settings
from tests.models.backorder.planted import day, snapshots, tables
from tests.models.backorder.stream import Stream

SETTINGS = Settings(backorder={"horizon_days": 14}, federation={"rounds": 40})


@cache
def counted(seed=0, size=30_000):
    return counts.generate(size, seed, day(200))["inventory-snapshots"]


@cache
def model():
    return train(tables(counted()), SETTINGS)


def daily(*stocks):
    return snapshots(*({"national_inv": stock, "as_of": day(number)} for number, stock in enumerate(stocks)))


def test_demand_is_the_fall_on_days_with_stock_and_no_delivery():
    last = with_memory(tables(daily(30, 20, 10, 0, 0, 0, 100, 90, 80))).row(-1, named=True)
    assert [last["fall_short"], last["fall_long"]] == pytest.approx([10, 10])
    assert (last["days_since_delivery"], last["days_since_empty"], last["refilled_by"]) == (2, 3, 100)


def test_a_day_counts_by_its_last_snapshot_and_a_retired_item_starts_afresh():
    table = snapshots(
        {"national_inv": 500, "as_of": day(0)},
        {"national_inv": 50, "as_of": day(0.5)},
        {"national_inv": 40, "as_of": day(1.5)},
        {"national_inv": 0, "as_of": day(2), "discontinued": True},
        {"national_inv": 9, "as_of": day(3)},
    )
    assert with_memory(tables(table))["fall_long"][[0, 1, 2, 4]].to_list() == [None, None, 10, None]


def test_counts_alone_give_warnings_that_beat_the_rule():
    rows = labelled(tables(counted(seed=1)), SETTINGS.backorder).filter(pl.col("national_inv") > 0)
    y = rows["went_on_backorder"].to_numpy()
    ours, rule = (f1(y, BackorderScorer(each, SETTINGS.backorder).labelled(rows).calls > 0) for each in (model(), None))
    assert ours > rule > 2 * y.mean()


def test_a_track_record_holds_only_what_was_known_before_the_row():
    rows = labelled(tables(counted()), SETTINGS.backorder)
    cut = rows["as_of"].sort()[len(rows) // 2]
    flipped = rows.with_columns(pl.col("went_on_backorder") ^ (pl.col("settled_at") > cut))
    one, other = (
        with_track_records(each).select("as_of", pl.selectors.ends_with("_record")) for each in (rows, flipped)
    )
    assert_frame_equal(one.filter(pl.col("as_of") <= cut), other.filter(pl.col("as_of") <= cut))
    assert not one.equals(other)


@pytest.mark.parametrize("seed", range(6))
def test_the_stream_equals_score_under_repeats_late_rows_and_any_batching(seed):
    rng, trained = np.random.default_rng(seed), model() if seed % 2 else None
    table = counts.generate(900, seed, day(290))["inventory-snapshots"].sample(fraction=0.9, seed=seed).sort("as_of")
    table = table.with_columns(
        pl.col("as_of") + pl.duration(hours=pl.lit(pl.Series(rng.integers(0, 40, len(table))))),  # some share a day
        reserved_qty=rng.choice([0.0, 0.0, 5.0], len(table)),
    ).unique(("sku", "as_of")).sort("as_of", "sku")  # fmt: skip
    stream = Stream(trained)
    records, start = stream.published(table), 0
    while start < len(records):
        size = int(rng.integers(1, 60))
        stream.deliver(records[start : start + size])
        start += size
        if rng.random() < 0.3:  # a restart goes back to the last commit
            before = dict(stream.stored)
            assert not stream.deliver(records[max(0, start - 200) : start]) and stream.stored == before

    answers = list(score(trained, tables(table), Settings()))
    expected = {(one["sku"], one["location"], one["as_of"].timestamp()): one["probability"] for one in answers}
    assert stream.scored == pytest.approx(expected, abs=1e-4)
    assert len(stream.changes) > 5

    # Nothing later is used.
    earlier = [one["probability"] for one in score(trained, tables(table[:400]), Settings())]
    assert earlier == pytest.approx([one["probability"] for one in answers[:400]], abs=1e-4)

    # As when lost state is rebuilt, or the history comes after today's snapshots.
    shuffled = Stream(trained)
    for part in records.sample(fraction=1, shuffle=True, seed=seed).iter_slices(100):
        shuffled.deliver(part)
    shuffled.scored.clear()
    shuffled.sweep()
    assert shuffled.scored == pytest.approx({key: expected[key] for key in shuffled.scored}, abs=1e-4)
