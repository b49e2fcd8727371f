import json
from datetime import timedelta

import polars as pl
import pytest
from typer.testing import CliRunner

from purveyor.models.items import evaluation, training
from purveyor.models.kinds import NotEnoughData
from purveyor.ops.cli.main import app
from purveyor.schemas.topics import ORDERS, PRODUCTS
from tests.models.items import planted


def test_a_model_beats_the_plain_rule_and_chance_on_orders_that_it_has_not_seen():
    settings = planted.settings()
    past, recent = evaluation.split(planted.tables(), settings)
    assert past["orders"]["ordered_at"].max() < recent["orders"]["ordered_at"].min()
    assert past["products"]["listed_at"].max() < recent["orders"]["ordered_at"].min()
    model = training.train(past, settings)
    learned, plain = (evaluation.judge(each, past, recent, settings) for each in (model, None))
    assert len(learned) == len(plain) == recent["orders"]["buyer_id"].n_unique()
    assert learned.mean() > max(plain.mean(), evaluation.judge(model, past, recent, settings, shuffled=True).mean())


def test_a_products_ingredients_do_not_give_away_the_order_that_is_judged():
    settings = planted.settings()
    past, recent = evaluation.split(planted.tables(), settings)
    bare = {**recent, "products": recent["products"].with_columns(pl.col("ingredients").list.head(0))}
    assert (evaluation.judge(None, past, recent, settings) == evaluation.judge(None, past, bare, settings)).all()


def test_since_leaves_only_orders_that_were_received_after_it():
    tables = planted.tables()
    tables["orders"] = tables["orders"].with_columns(received_at=pl.col("ordered_at"))
    end = tables["orders"]["received_at"].max()
    _, recent = evaluation.split(tables, planted.settings(), end - timedelta(days=8))
    assert recent["orders"]["received_at"].min() > end - timedelta(days=8)
    with pytest.raises(NotEnoughData):
        evaluation.split(tables, planted.settings(), end)


def test_the_command_reports_baselines_blends_and_ablations(tmp_path, monkeypatch):
    monkeypatch.setattr(training, "EPOCHS", 2)
    for topic, messages in planted.messages().items():
        (tmp_path / f"{topic.name}.jsonl").write_text("\n".join(json.dumps(each, default=str) for each in messages))
    arguments = ["evaluate", "items", str(tmp_path), "--ablations", "--set", f"items.encoder={planted.encoder()}"]
    lines = json.loads(CliRunner().invoke(app, arguments, catch_exceptions=False).stdout)["lines"]
    ndcg = {line["model"]: line["ndcg"] for line in lines if (line["list"], line["group"]) == ("next_order", "all")}
    assert list(ndcg)[:5] == ["Popularity", "EASE", "Blend without GReS", "Blend", "GReS"]
    assert len(ndcg) == 10
    assert list(ndcg["Blend"]) == ["5", "10", "20", "50"]
    assert ndcg["Blend"]["10"] > ndcg["Popularity"]["10"]


def test_a_product_that_a_recent_order_is_the_first_to_follow_is_not_learned_from():
    messages = planted.messages()
    messages[ORDERS].append(planted.order("late", "tuna"))
    messages[PRODUCTS] += [planted.product(buyer, "poke", planted.START) for buyer in ("late", "never")]
    past, recent = evaluation.split(planted.as_tables(messages), planted.settings())
    buyers = [part["products"].filter(name="poke")["buyer_id"].to_list() for part in (past, recent)]
    assert buyers == [["never"], ["late"]]
