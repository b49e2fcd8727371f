import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from purveyor.models.kinds import NotEnoughData
from purveyor.models.model_file import ModelFile
from purveyor.models.suppliers import scoring, storage
from purveyor.models.suppliers.ranking import fit
from purveyor.models.suppliers.ranking.fit import RankerExamples
from purveyor.schemas.errors import UserError
from purveyor.schemas.outputs import SupplierRanking
from purveyor.schemas.settings import Settings
from tests.models.suppliers import planted
from tests.models.suppliers.planted import START, TRADES, ids, new, suppliers_of, tables, trained


def answer(model, description, **more):
    (found,) = scoring.score(model, tables([new(description, **more)]), Settings())
    SupplierRanking(**found)
    return found


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_each_trade_gets_its_own_suppliers(recipe):
    for trade, text in TRADES.items():
        assert set(ids(answer(planted.model(recipe), text, purchaser_id="never seen", k=4))) == suppliers_of(trade)


def test_the_papers_recipe_lemmatises():
    assert set(ids(answer(planted.model("paper"), "A pothole", k=4))) == suppliers_of("roads")


def test_text_without_spaces():
    trades = {"steel": "钢梁采购 钢筋焊接", "food": "冷冻鱼类 食堂蔬菜", "roads": "沥青路面 道路维修"}
    assert set(ids(answer(trained(tables(planted.events(60, trades))), "维修沥青", k=4))) == suppliers_of("roads")


@pytest.mark.parametrize("recipe", ["default", "paper"])
@pytest.mark.parametrize(
    "change",
    [
        {"description": "", "purchaser_id": "only"},
        {"created_at": None},
        {"created_at": START, "value": -1e15},
        {"participants": ["only"]},
        {"participants": None, "lots": [{"winners": ["a"]}, {"participants": ["b"]}] * 3},
    ],
    ids=["nothing to tell apart", "no times", "one time", "one supplier", "only lots"],
)
def test_degenerate_histories_still_answer(change, recipe):
    model = trained(tables([event | change for event in planted.events(10)]), recipe=recipe)
    for text in "", "steel", "?" * 100_000:
        entries = answer(model, text, value=1e15)["suppliers"]
        assert entries and all(0 <= entry["score"] <= 1 and entry["reasons"] for entry in entries)


def test_too_little_history_says_what_is_needed():
    for given in {}, tables([new("no outcome")]), tables(planted.events(9)):
        with pytest.raises(NotEnoughData, match="at least 10 events"):
            trained(given)


def test_training_is_repeatable_and_participations_equal_inline_outcomes():
    events = planted.events()
    parts = [
        {"event_id": event["event_id"], "supplier_id": supplier, "status": "bid"}
        for event in reversed(events)
        for supplier in event["participants"]
    ]
    apart = trained(tables([event | {"participants": None} for event in events], parts))
    np.testing.assert_equal(apart.tensors, planted.model().tensors)


def test_each_stage_counts_for_more_than_the_one_before():
    stages = {"invited": ["a"], "participants": ["b"], "winners": ["c"], "fulfilled": ["d"]}
    events = [event | stages if "steel-" in event["participants"][0] else event for event in planted.events(400)]
    assert ids(answer(trained(tables(events)), "steel beams", k=4)) == ["d", "c", "b", "a"]


def test_recent_suppliers_replace_those_that_stopped():
    events = planted.events(600)
    for event in events[400:]:
        event["participants"] = [supplier.replace("steel", "successor") for supplier in event["participants"]]
    assert set(ids(answer(trained(tables(events)), "steel beams", k=4))) == suppliers_of("successor")


def test_the_rankers_gradients_are_those_of_its_loss():
    rng = np.random.default_rng(0)
    gains = (rng.random((3, 6)) < 0.4) * 1.25
    lesson = RankerExamples(
        rng.normal(size=(3, 5, 4)),
        rng.normal(size=(3, 6, 7)),
        rng.random((3, 6, 5)),
        rng.random((3, 5)) < 0.2,
        gains,
        rng.random(3),
    )
    ranker = fit.untrained([lesson])
    weights = fit.weights_of(ranker)
    for array in weights:
        array += rng.normal(0, 0.3, array.shape)

    def loss():
        logits = ranker.run(lesson.likeness, lesson.features, lesson.took_part, lesson.absent).logits
        listwise = gains * (np.log(np.exp(logits).sum(axis=1, keepdims=True)) - logits)
        return lesson.worth @ (listwise + np.logaddexp(0, logits) - np.minimum(gains, 1) * logits).sum(axis=1)

    for array, gradient in zip(weights, fit.gradients(ranker, lesson), strict=True):
        before, start = array.copy(), loss()
        array += rng.normal(0, 1e-6, array.shape)
        assert loss() - start == pytest.approx((gradient * (array - before)).sum(), rel=1e-2, abs=1e-10)


def test_a_model_of_layout_1_answers_as_it_did_and_learns_at_once():
    model = ModelFile.read(Path(__file__).with_name("layout-1.model"))
    as_it_did = json.loads(Path(__file__).with_name("layout-1.json").read_text())
    entries = answer(model, "steel beams")["suppliers"]
    assert {entry["supplier_id"]: entry["score"] for entry in entries} == pytest.approx(as_it_did, abs=2e-5)
    assert "steel-0" not in as_it_did  # it was blocked in the directory of training
    won = [new("wedding flowers", event_id=f"w{n}", winners=["florist"]) for n in range(3)]
    *_, last = scoring.score(model, tables([*won, new("flowers")]), Settings())
    assert ids(last)[0] == "florist"


def test_a_newer_layout_is_refused():
    model = planted.model()
    with pytest.raises(UserError, match="Upgrade"):
        storage.load(replace(model, tensors=model.tensors | {"layout": np.array([storage.LAYOUT + 1])}))


def test_serving_imports_nothing_heavy():
    code = "import sys, purveyor.models.suppliers.scoring; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"torch", "sklearn", "pandas", "scipy", "simplemma"}.intersection(modules)
