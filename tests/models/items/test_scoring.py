import random
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pytest

from purveyor.models.items import scoring
from purveyor.models.items.data.assortment import Assortment
from purveyor.models.items.data.buyer_history import BuyerHistory
from purveyor.models.items.data.order_log import OrderLog
from purveyor.models.items.data.questions import Question
from purveyor.models.items.model import ItemModel
from purveyor.models.items.ranking.fallback import Popularity
from purveyor.models.items.ranking.recommender import EncoderAway, Recommender
from purveyor.models.model_file import ModelFile
from purveyor.schemas.files import read_tables
from purveyor.schemas.outputs import ItemRecommendation
from purveyor.schemas.topics import ITEMS, ORDERS, PRODUCTS, SNAPSHOTS
from tests.models.items import planted
from tests.models.items.planted import ALL_ITEMS, CUISINES, DISHES, LATER, ids, order, product


def answers(model, orders=(), products=()):
    tables = planted.as_tables({ORDERS: orders, PRODUCTS: products})
    return {answer["buyer_id"]: answer for answer in scoring.score(model, tables, planted.settings())}


@pytest.fixture
def served():
    return ItemModel.from_tensors(planted.model().tensors)


@pytest.mark.parametrize("recipe", [None, "default", "paper"])
def test_every_buyer_gets_two_well_formed_lists(recipe):
    model = recipe and ModelFile.from_bytes(planted.model(recipe).to_bytes(), "a test")
    told = planted.messages()
    extra = [order("returner", at=None) | {"lines": [{"item_id": "rice", "quantity": -1}]}, order("wide", "soy", k=100)]
    found = answers(model, [*told[ORDERS], *extra], [*told[PRODUCTS], product("cold", "paella", None)])
    assert set(found) == {each["buyer_id"] for each in told[ORDERS]} | {"returner", "wide", "cold"}
    for buyer, answer in found.items():
        assert ItemRecommendation(**answer).basis == ("model" if model else "popular-and-repeats")
        ordered = {line["item_id"] for each in told[ORDERS] if each["buyer_id"] == buyer for line in each["lines"]}
        assert not ordered & set(ids(answer["new_items"]))
        for entries in answer["new_items"], answer["next_order"]:
            scores = [entry["score"] for entry in entries]
            assert scores == sorted(scores, reverse=True)
            assert len(set(ids(entries))) == len(entries)
            assert len(entries) == 10 or buyer == "wide"
            assert all(entry["reasons"] for entry in entries)
    assert set(ids(found["wide"]["new_items"])) == set(ALL_ITEMS) - {"soy"}


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_a_new_buyers_order_leads_to_the_rest_of_its_cuisine(recipe):
    found = answers(planted.model(recipe), [order(name, *items[:3]) for name, items in CUISINES.items()])
    for name, items in CUISINES.items():
        foreign = {item for other in CUISINES if other != name for item in CUISINES[other]}
        assert set(items[3:]) <= set([item for item in ids(found[name]["new_items"]) if item in {*items, *foreign}][:3])


@pytest.mark.parametrize("blended", [True, False])
def test_a_name_alone_leads_to_what_such_products_needed(served, blended):
    recommender = Recommender(served if blended else replace(served, ranker={}))
    for dish, items in DISHES.items():
        (lists,) = recommender.recommend([Question("new", BuyerHistory.of_product(product("new", f"our {dish}"), 1))])
        assert set(ids(lists.new_items)[:2]) == set(items)
        assert f"new our {dish}" in lists.new_items[0]["reasons"][0]


def test_the_model_remembers_its_buyers():
    buyer = planted.messages()[ORDERS][0]
    answer = answers(planted.model(), [order(buyer["buyer_id"], "box1")])[buyer["buyer_id"]]
    assert not set(ids(buyer["lines"])) & set(ids(answer["new_items"]))


@pytest.mark.parametrize("trained", [True, False])
def test_items_that_came_after_training_are_repeated_and_listed_as_ingredients(trained):
    weekly = [order("b", "yuzu", "rice", at=LATER + timedelta(weeks=week)) for week in range(4)]
    ramen = product("b", "ramen", LATER + timedelta(weeks=5), ingredients=[{"category": "x", "item_id": "noodle"}])
    answer = answers(planted.model() if trained else None, weekly, [ramen])["b"]
    assert answer["new_items"][0]["item_id"] == "noodle"
    assert answer["new_items"][0]["reasons"][0] == "An ingredient of ramen"
    repeated = next(entry for entry in answer["next_order"] if entry["item_id"] == "yuzu")
    assert repeated["reasons"][0].startswith("Ordered 4 times")


def test_an_answer_does_not_depend_on_its_batch(served):
    draw = random.Random(0)
    histories = OrderLog.of(planted.tables()).histories
    histories |= {dish: BuyerHistory.of_product(product(dish, dish), 1) for dish in DISHES} | {"nobody": BuyerHistory()}
    questions = [Question(buyer, history, draw.choice([1, 10, 90])) for buyer, history in histories.items()]
    recommender = Recommender(served)
    for question, together in zip(questions, recommender.recommend(questions), strict=True):
        for batched, alone in zip(together, recommender.recommend([question])[0], strict=True):
            assert batched == [entry | {"score": pytest.approx(entry["score"], abs=2e-4)} for entry in alone]


def test_removed_items_are_not_listed_and_those_that_cannot_be_had_are_not_offered_as_new(served):
    lines = [{"item_id": item, "quantity": 1} for item in ("rice", "yuzu", "soy", "miso")]
    question = Question("b", BuyerHistory.of_order({"ordered_at": LATER, "lines": lines}), 99)
    assortment = Assortment({}, {"rice", "nori", "yuzu"}, {"soy", "tuna"}, {"miso", "ginger"})
    for ranker in Recommender(served), Popularity(dict.fromkeys(ALL_ITEMS, 1)):
        (lists,) = ranker.recommend([question], assortment)
        assert set(ids(lists.next_order)) == set(ALL_ITEMS) - {"rice", "nori", "tuna", "ginger"}
        assert set(ids(lists.new_items)) == set(ids(lists.next_order)) - {"soy", "miso"}


@pytest.mark.parametrize("trained", [True, False])
def test_a_cancelled_line_is_no_purchase_and_a_sold_out_item_is_not_offered(trained):
    case = Path(__file__).parents[2] / "cases" / "returns-and-sold-out"
    tables = {**read_tables([case / "orders.csv"], [ORDERS]), **read_tables([case / "stock.csv"], [SNAPSHOTS])}
    first, second = scoring.score(planted.model() if trained else None, tables, planted.settings())
    assert not {"WRONG-LID", "SOLD-OUT"} & set(ids(first["new_items"] + first["next_order"]))
    assert {entry["item_id"]: entry["quantity"] for entry in first["next_order"]}["MUG"] == 12
    assert {entry["item_id"]: entry["available"] for entry in second["next_order"]}["SOLD-OUT"] == 0
    assert [list(basket.items) for basket in OrderLog.of(tables).baskets] == [["MUG"], ["MUG", "SOLD-OUT"], ["MUG"]]


def test_an_entry_has_its_name_the_usual_quantity_and_the_free_stock():
    def stock(sku, units, location, day, **more):
        return {"sku": sku, "national_inv": units, "location": location, "as_of": LATER + timedelta(day), **more}

    told = {
        ORDERS: [
            order("b", at=LATER + timedelta(day)) | {"lines": [{"item_id": "rice", "quantity": units}]}
            for day, units in enumerate([10, 2.5, 2.5, 900])
        ],
        ITEMS: [{"item_id": "rice", "name": "Sushi rice"}, {"item_id": "miso", "name": "x", "discontinued": True}],
        SNAPSHOTS: [
            stock("rice", 30, "north", 2, reserved_qty=5),
            stock("rice", 99, "north", 1),
            stock("rice", 4, None, 1),
            stock("rice", 70, "south", 1, discontinued=True),
            stock("nori", 3, None, 1, reserved_qty=3),
            stock("soy", 8, None, 1, discontinued=True),
        ],
    }
    told[ORDERS][0]["k"] = 99
    (answer,) = scoring.score(planted.model(), planted.as_tables(told), planted.settings())
    facts = {each["item_id"]: (each["name"], each["quantity"], each["available"]) for each in answer["next_order"]}
    assert (facts["rice"], facts["tuna"]) == (("Sushi rice", 2.5, 29), ("Tuna", 1, None))
    assert set(ALL_ITEMS) - set(facts) == {"miso", "nori", "soy"}


def test_without_the_encoder_a_new_product_still_counts(served):
    def away(walks):
        raise EncoderAway

    question = Question("new", BuyerHistory.of_product(product("new", "spicy goulash"), 1))
    (lists,) = Recommender(served, away).recommend([question])
    assert set(DISHES["goulash"]) <= set(ids(lists.new_items)[:5])
