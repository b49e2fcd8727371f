import numpy as np
import polars as pl
import pytest
import torch
from threadpoolctl import threadpool_info, threadpool_limits

from purveyor.models.items import scoring, training
from purveyor.models.items.features import ease
from purveyor.models.items.gres import network, node2vec
from purveyor.models.items.model import ItemModel
from purveyor.models.items.variant import Variant
from purveyor.models.kinds import NotEnoughData
from purveyor.schemas.errors import UserError
from purveyor.schemas.settings import Settings
from purveyor.schemas.tables import TIME
from purveyor.schemas.topics import ORDERS
from tests.models.items import planted
from tests.models.items.planted import CUISINES, LATER, ids, order


def test_training_twice_gives_the_same_model_on_one_thread_however_many_there_are():
    shares, threads = [], {}

    def progress(step, done):
        shares.append(done)
        threads[step] = {torch.get_num_threads(), *(pool["num_threads"] for pool in threadpool_info())}

    with threadpool_limits(2):
        again = training.train(planted.tables(), planted.settings(), progress=progress)
    assert all(np.array_equal(tensor, again.tensors[name]) for name, tensor in planted.model().tensors.items())
    assert shares == sorted(shares)
    assert threads["Training GReS"] == threads["Weighing the blend"] == {1} != threads["Reading orders"]


@pytest.mark.parametrize("at", [None, LATER])
def test_one_order_a_buyer_with_no_usable_times_and_no_other_table_is_enough(at):
    orders = planted.tables()["orders"].with_row_index().with_columns(pl.col("index").cast(str).alias("buyer_id"))
    tables = {"orders": orders.drop("index").with_columns(ordered_at=pl.lit(at, TIME))}
    model = training.train(tables, planted.settings())
    asked = planted.as_tables({ORDERS: [order("new", "rice")]})
    (answer,) = scoring.score(model, asked, planted.settings())
    assert set(ids(answer["new_items"])[:3]) <= set(CUISINES["japanese"])


def test_one_buyer_ordering_one_item_trains():
    orders = [order("b", "a", at=LATER.replace(day=day)) for day in range(1, 25)]
    tables = planted.as_tables({ORDERS: orders})
    (answer,) = scoring.score(training.train(tables, planted.settings()), tables, planted.settings())
    assert (ids(answer["new_items"]), ids(answer["next_order"])) == ([], ["a"])


def test_a_catalogue_beyond_every_dense_limit_is_still_learned(monkeypatch):
    monkeypatch.setattr(network, "SOFTMAX_ITEMS", 8)
    monkeypatch.setattr(ease, "ACTIVE", 30)
    monkeypatch.setattr(node2vec, "BLOCK", 20)
    model = training.train(planted.tables(), planted.settings())
    asked = planted.as_tables({ORDERS: [order("new", *CUISINES["japanese"][:3])]})
    (answer,) = scoring.score(model, asked, planted.settings())
    assert set(CUISINES["japanese"][3:]) <= set(ids(answer["new_items"])[:5])


def test_too_few_orders_are_refused():
    with pytest.raises(NotEnoughData, match="need 20 orders, and there are 5"):
        training.train({"orders": planted.tables()["orders"].head(5)}, planted.settings())


def test_an_encoder_that_will_not_load_names_its_setting(tmp_path):
    with pytest.raises(UserError, match=r"items\.encoder"):
        training.train(planted.tables(), Settings(items={"encoder": str(tmp_path)}))


def test_one_mistyped_year_does_not_end_every_trend():
    messages = planted.messages()
    messages[ORDERS].append(order("italian-0", "tomato", at=LATER.replace(year=2062)))
    model = ItemModel.from_tensors(training.train(planted.as_tables(messages), planted.settings()).tensors)
    assert model.trends.until == ItemModel.from_tensors(planted.model().tensors).trends.until


def test_gres_is_taught_nothing_of_the_orders_that_the_blend_is_weighed_on():
    settings = planted.settings()
    run = training.ItemTraining(planted.tables(), settings, Variant(settings.items.encoder))
    ordered = {False: set(), True: set()}
    for basket in run.log.baskets:
        ordered[run.holdout.holds(basket.buyer, basket.at)].update((basket.buyer, item) for item in basket.items)
    examples, held_out = run.examples, ordered[True] - ordered[False]
    taught = {
        (examples.buyers[row], run.catalogue.ids[column])
        for row, column in zip(*examples.wanted.nonzero(), strict=True)
        if not run.holdout.holds(examples.buyers[row], examples.at[row])
    }
    assert len(held_out) > 100
    assert len(taught) > 500
    assert not taught & held_out
