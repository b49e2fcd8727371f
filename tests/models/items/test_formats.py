"""The files in format_1/ were written by release 0.1.0, from twelve planted buyers, with narrow layers."""

import json
from pathlib import Path

import pytest

from purveyor.models.items.data.buyer_history import BuyerHistory
from purveyor.models.items.data.questions import Question
from purveyor.models.items.model import ItemModel
from purveyor.models.items.ranking.recommender import Recommender
from purveyor.models.model_file import ModelFile

STORED = Path(__file__).with_name("format_1")


def test_a_model_and_a_buyer_of_the_first_release_give_the_answer_that_they_gave_then():
    model = ItemModel.from_tensors(ModelFile.read(STORED / "items.safetensors", "items").tensors)
    then = json.loads((STORED / "answer.json").read_text())
    history = model.history(then["buyer_id"]).merge(BuyerHistory.from_bytes((STORED / "buyer.msgpack").read_bytes()))
    (lists,) = Recommender(model).recommend([Question(then["buyer_id"], history)])
    for name, entries in lists._asdict().items():
        assert [(each["item_id"], each["score"], list(each["reasons"]), each["quantity"]) for each in entries] == [
            (each["item_id"], pytest.approx(each["score"], abs=2e-4), each["reasons"], None) for each in then[name]
        ]
