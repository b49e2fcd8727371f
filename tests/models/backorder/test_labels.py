import numpy as np
import polars as pl
import pytest

from purveyor.models.backorder.labels import item_hashes, labelled
from purveyor.schemas import topics
from purveyor.schemas.settings.backorder import BackorderSettings
from tests.models.backorder.planted import START, day, outcomes, snapshots, tables

SETTINGS = BackorderSettings(horizon_days=14)


def weekly(*stocks, **same):
    return snapshots(*({"national_inv": stock, "as_of": day(7 * week)} | same for week, stock in enumerate(stocks)))


def labels(table, reported=None, settings=SETTINGS):
    rows = labelled(tables(table) | ({} if reported is None else {topics.OUTCOMES.name: reported}), settings)
    return {(row["as_of"] - START).days: row["went_on_backorder"] for row in rows.to_dicts()}


def test_a_snapshot_is_labelled_by_the_horizon_after_it_and_the_newest_wait():
    assert labels(weekly(9, 8, 7, 0, 9, 9, 9)) == {0: False, 7: True, 14: True, 21: False, 28: False}


def test_a_shortage_that_has_already_shown_waits_too():
    assert labels(weekly(9, 0)) == {}


def test_an_empty_shelf_is_a_shortage_only_if_something_is_wanted():
    assert labels(weekly(0, 0, 0, sales_1_month=0)) == {0: False}
    assert labels(weekly(0, 0, 0, sales_1_month=5)) == {0: True}
    assert labels(weekly(5, 5, 5, local_bo_qty=2)) == {0: True}


def test_another_location_or_a_long_silence_labels_nothing():
    table = pl.concat([weekly(9, location="x"), weekly(9, 0, 0, location="y")])
    assert labelled(tables(table), SETTINGS)["location"].to_list() == ["y"]
    assert labels(snapshots({"national_inv": 9, "as_of": day(0)}, {"national_inv": 9, "as_of": day(60)})) == {}


def test_monthly_reports_are_labelled_by_the_next_one_under_the_default_horizon():
    table = snapshots(*({"national_inv": n, "as_of": day(at)} for at, n in ((0, 5), (31, 5), (62, 0), (90, 4))))
    assert labels(table, settings=BackorderSettings()) == {0: False, 31: True, 62: False}


def test_an_outcome_overrides_the_own_label_which_overrides_the_series():
    table = weekly(9, 9, 9, 9, 9).with_columns(went_on_backorder=pl.Series([True, True, None, None, None]))
    reported = outcomes(
        {"as_of": day(8), "went_on_backorder": True},
        {"as_of": day(9), "went_on_backorder": False},
        {"as_of": day(-1), "went_on_backorder": False},
        {"went_on_backorder": True},
    )
    assert labels(table, reported) == {0: True, 7: False, 14: False, 28: True}


def test_repeats_count_once_and_a_correction_wins():
    table = pl.concat([weekly(9, 0, 9), weekly(9, 3, 9)])
    assert labelled(tables(table), SETTINGS)["went_on_backorder"].to_list() == [False]
    undated = snapshots(*({"national_inv": stock, "went_on_backorder": False} for stock in (1, 2, 2)))
    assert labelled(tables(undated), SETTINGS)["national_inv"].to_list() == [1, 2]


def test_a_file_without_dates_published_at_once_gets_no_labels():
    table = snapshots(*({"national_inv": stock, "as_of": day(n / 86400)} for n, stock in enumerate((5, 0, 0))))
    assert labels(table) == {}


def test_a_label_is_known_when_the_snapshot_that_settles_it_arrives():
    rows = labelled(tables(weekly(9, 9, 9).with_columns(received_at=pl.Series([day(50), day(51), day(52)]))), SETTINGS)
    assert rows.select("settled_at", "known_at").rows() == [(day(14), day(52))]


@pytest.mark.parametrize("seed", range(5))
def test_labels_match_a_plain_search_whatever_the_order(seed):
    rng = np.random.default_rng(seed)
    stock = {(sku, int(at)): int(rng.integers(0, 6)) for sku in "abc" for at in rng.integers(0, 90, 20)}
    table = snapshots(*({"sku": sku, "as_of": day(at), "national_inv": n} for (sku, at), n in stock.items()))
    expected, last = {}, max(at for _, at in stock)
    for sku, at in stock:
        later = [then for then in range(at + 1, at + 15) if (sku, then) in stock]
        if later and later[-1] >= at + 7 and at + 0.8 * 14 <= last:
            expected[sku, day(at)] = any(stock[sku, then] == 0 for then in later)
    rows = labelled(tables(table.sample(fraction=1, shuffle=True, seed=seed)), SETTINGS)
    assert {(sku, at): y for sku, at, y in rows.select("sku", "as_of", "went_on_backorder").rows()} == expected


def test_item_hashes_are_stable_and_independent_between_salts():
    table = snapshots(*({"sku": str(number // 2), "national_inv": number} for number in range(20_000)))
    first, second = item_hashes(table, "validation"), item_hashes(table, "parties")
    assert (first[::2] == first[1::2]).all()
    assert (item_hashes(table[:1000], "validation") == first[:1000]).all()
    assert np.mean((first % 10 == 0) & (second % 5 == 0)) == pytest.approx(0.02, abs=0.005)
