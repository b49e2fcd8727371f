import random
from datetime import timedelta

import pytest

from purveyor.models.suppliers import scoring, storage
from purveyor.models.suppliers.data.history import AWARDED, BID
from purveyor.models.suppliers.data.query import EventOutcome, Query
from purveyor.models.suppliers.shortlist.shortlist import Shortlister, Wanted
from purveyor.models.suppliers.shortlist.supplier_index import SupplierIndex
from purveyor.schemas.settings import Settings
from purveyor.schemas.settings.suppliers import SupplierSettings
from tests.models.suppliers import planted
from tests.models.suppliers.planted import START, ids, new, suppliers_of, tables

TODAY = START + timedelta(200)


def event(name, days, text="wedding flowers", **more):
    return new(text, event_id=name, created_at=TODAY + timedelta(days), **more)


def award(name, days, supplier="florist"):
    return {"event_id": name, "supplier_id": supplier, "status": "awarded", "at": TODAY + timedelta(days)}


def scored(model, *given):
    return {answer["event_id"]: answer for answer in scoring.score(model, tables(*given), Settings())}


@pytest.mark.parametrize("with_model", [True, False])
def test_an_outcome_counts_from_its_own_time_and_never_for_its_own_event(with_model):
    events = [event("after", 3), event("won", 2), event("at once", 1), event("before", 0.99)]
    answers = scored(planted.model() if with_model else None, events, [award("won", 1)])
    assert [(name, "florist" in ids(answer)) for name, answer in answers.items()] == [
        ("after", True),
        ("won", False),
        ("at once", True),
        ("before", False),
    ]
    assert ids(answers["after"])[0] == "florist" and "guess" not in answers["after"].get("note", "")


def test_an_undated_outcome_is_known_just_after_its_event():
    dated = [event("won", 1, winners=["florist"]), event("same time", 1), event("later", 2), new("flowers")]
    assert ["florist" in ids(one) for one in scored(planted.model(), dated).values()] == [False, False, True, True]
    undated = [new("flowers", event_id="first"), new("flowers", event_id="won", winners=["florist"]), new("flowers")]
    assert ["florist" in ids(one) for one in scored(planted.model(), undated).values()] == [False, False, True]


def test_a_newcomer_overtakes_in_its_own_trade_only_and_its_reasons_are_true():
    won = [event(f"w{n}", n, "steel beams", winners=["upstart"]) for n in range(12)]
    answers = scored(planted.model(), [*won, event("steel", 13, "steel beams"), event("food", 13, "frozen fish")])
    first = answers["steel"]["suppliers"][0]
    assert first["supplier_id"] == "upstart" and set(ids(answers["food"])[:4]) == suppliers_of("food")
    assert "Took part in 12 events of this purchaser and won 12" in first["reasons"]
    assert first["reasons"][-1] == f"Last active on {won[-1]['created_at'].date()}"


def test_what_training_saw_is_not_counted_again_but_a_late_bid_is():
    asked = event("asked", 1, "steel beams", k=20)
    alone = scored(planted.model(), [asked])["asked"]
    assert scored(planted.model(), [*planted.events(), asked])["asked"] == alone
    steel = next(one for one in reversed(planted.events()) if "steel-" in one["participants"][0])
    late = scored(planted.model(), [asked], [award(steel["event_id"], 0, "latecomer")])["asked"]
    assert "latecomer" in ids(late)[:5]


@pytest.mark.parametrize("seed", range(3))
def test_answers_depend_on_what_is_known_and_not_on_how_it_came(seed):
    rng, day = random.Random(seed), TODAY.timestamp() / 86_400
    texts, suppliers = [*planted.TRADES.values(), "wedding flowers"], ["a", "b", "c", "steel-0", "food-1"]

    def outcome(number):
        query = Query(rng.choice(texts), f"p{rng.randrange(5)}", day=day + number)
        return EventOutcome(f"r{number}", query, {one: rng.choice([BID, AWARDED]) for one in rng.sample(suppliers, 2)})

    def lists(batches):
        lister = Shortlister(storage.load(planted.model()), SupplierIndex(), SupplierSettings(recent_events=25))
        for batch in batches:
            lister.learn(batch)
        assert len(lister.scorer.recent) == 25 and len(lister.scorer.recent.ids) < 650
        found = lister.lists([Wanted(Query(text, "p1", day=day + 40), 5) for text in texts])
        return [{entry["supplier_id"]: entry["score"] for entry in one.entries} for one in found]

    final = [outcome(number) for number in range(40)]
    drafts = [[outcome(rng.randrange(40)) for _ in range(30)] for _ in range(35)]  # enough for a clean-up
    for direct, roundabout in zip(
        lists([final[-25:]]), lists([*drafts, *([one] for one in rng.sample(final, 40))]), strict=True
    ):
        assert roundabout == pytest.approx(direct, abs=1e-3)
