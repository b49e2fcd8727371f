import random
from dataclasses import replace
from datetime import timedelta

import pytest

from purveyor.models.items import scoring
from purveyor.models.items.data.buyer_history import BuyerHistory
from purveyor.models.items.data.order_log import OrderLog
from purveyor.models.items.data.questions import Question
from purveyor.models.items.model import ItemModel
from purveyor.models.items.ranking.recommender import EncoderAway, Recommender
from purveyor.models.model_file import ModelFile
from purveyor.schemas.outputs import ItemRecommendation
from purveyor.schemas.topics import ORDERS, PRODUCTS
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
    histories = OrderLog.of(planted.tables()).histories()
    histories |= {dish: BuyerHistory.of_product(product(dish, dish), 1) for dish in DISHES} | {"nobody": BuyerHistory()}
    questions = [Question(buyer, history, draw.choice([1, 10, 90])) for buyer, history in histories.items()]
    recommender = Recommender(served)
    for question, together in zip(questions, recommender.recommend(questions), strict=True):
        for batched, alone in zip(together, recommender.recommend([question])[0], strict=True):
            assert batched == [entry | {"score": pytest.approx(entry["score"], abs=2e-4)} for entry in alone]


def test_removed_items_are_not_listed(served):
    question = Question(
        "b", BuyerHistory.of_order({"ordered_at": LATER, "lines": [{"item_id": "rice", "quantity": 1}]}), 99
    )
    question = question._replace(history=question.history.merge(BuyerHistory({"yuzu": (1,)})))
    (lists,) = Recommender(served).recommend([question], {"rice", "nori", "yuzu"})
    assert set(ids(lists.next_order)) == set(ids(lists.new_items)) == set(ALL_ITEMS) - {"rice", "nori"}


def test_without_the_encoder_a_new_product_still_counts(served):
    def away(walks):
        raise EncoderAway

    question = Question("new", BuyerHistory.of_product(product("new", "spicy goulash"), 1))
    (lists,) = Recommender(served, away).recommend([question])
    assert set(DISHES["goulash"]) <= set(ids(lists.new_items)[:5])
