import json
import random
import tracemalloc

import msgspec
import numpy as np
import pytest

from purveyor.models.suppliers import storage
from purveyor.models.suppliers.shortlist.fallback import MostActive
from purveyor.models.suppliers.shortlist.selection import Candidate, select
from purveyor.models.suppliers.shortlist.shortlist import Shortlister
from purveyor.models.suppliers.shortlist.standing import Ruling
from purveyor.models.suppliers.shortlist.supplier_index import SupplierIndex
from purveyor.schemas import limits
from purveyor.schemas.inputs import ProcurementEvent, Supplier
from purveyor.schemas.outputs import SupplierRanking
from purveyor.schemas.settings.suppliers import SupplierSettings
from tests.models.suppliers import planted
from tests.models.suppliers.planted import ids, new, suppliers_of, tables, trained


def shortlister(entries=(), model=None, **settings):
    directory = SupplierIndex()
    directory.read(tables(suppliers=list(entries)), layer=0)
    return Shortlister(storage.load(model or planted.model()), directory, SupplierSettings(**settings))


def ask(lister, description, **more):
    (answer,) = lister.answers([ProcurementEvent(**new(description, **more))])
    SupplierRanking(**answer)
    return answer


@pytest.mark.parametrize("seed", range(6))
def test_lists_hold_exactly_those_that_qualify_while_the_directory_changes(seed):
    rng = random.Random(seed)
    known = storage.load(planted.model()).suppliers
    scorers = storage.load(planted.model()), storage.load(planted.model("paper")), MostActive(dict.fromkeys(known, 2))
    everyone, directory, entries = [*known, *(f"new-{n}" for n in range(8))], SupplierIndex(), {}
    settings = SupplierSettings(diversity=seed % 2 / 2, newcomer_slots=seed // 2)
    lister = Shortlister(scorers[seed % 3], directory, settings)

    def some(choices, most=2):
        return rng.sample(list(choices), rng.randint(0, most))

    blocked = set()
    for turn in range(40):
        for name in rng.choices(everyone, k=60):  # enough, in all, for slots to be renumbered
            entries.pop(name, None)
            if rng.random() < 0.2:
                directory.remove(name)
            else:
                entries[name] = Supplier(supplier_id=name, regions=some("NSE"), capabilities=some(["steel", "b"]))
                directory.put(entries[name])
        for name in some(everyone):
            blocked ^= {name}
            directory.standing.rule(name, Ruling(name in blocked, turn))
        regions, needs, include, exclude = some("nse"), some(["steel", "b"], 1), some(everyone), some(everyone)
        barred, unknown = {*exclude, *blocked}, {*include, *exclude} - {*known, *entries}
        meeting = {
            name
            for name, entry in entries.items()
            if (not regions or set(regions) & set(map(str.lower, entry.regions)))
            and set(needs) <= set(entry.capabilities)
        }
        qualified = (meeting | set(include) | set(() if regions or needs else known)) - barred - unknown
        k = rng.choice([2, 10, 30])
        requirements = {"regions": regions, "capabilities": needs, "include": include, "exclude": exclude}
        answer = ask(lister, "steel beams", k=k, requirements=requirements)
        assert set(include) - barred - unknown <= set(ids(answer)) <= qualified
        assert len(set(ids(answer))) == len(ids(answer)) == min(k, len(qualified))
        assert ("Publish" in answer.get("note", "")) == (len(qualified) < k)
        assert all(f'"{name}"' in answer["note"] for name in unknown)
        assert all(entry["reasons"] for entry in answer["suppliers"])
    assert len(directory.ids) < 1200


def test_a_short_list_says_why():
    lister = shortlister([{"supplier_id": "food-0", "regions": ["North"]}])
    answer = ask(lister, "steel", requirements={"regions": ["north"]})
    assert ids(answer) == ["food-0"]
    assert "1 of 10" in answer["note"] and 'must serve "north"' in answer["note"]


def test_a_supplier_with_no_history_is_found_by_its_entry():
    entries = [
        {"supplier_id": "welder", "description": "Steel beams and welding"},
        {"supplier_id": "florist", "capabilities": ["wedding flowers"]},
    ]
    lister = shortlister(entries)
    steel = ids(ask(lister, "welded steel beams"))
    assert "welder" in steel[:5] and "florist" not in steel
    first = ask(lister, "Flowers for weddings")["suppliers"][0]
    assert first["supplier_id"] == "florist" and "flowers" in first["reasons"][0]


def test_a_large_directory_does_not_crowd_out_suppliers_with_a_record():
    lister = shortlister({"supplier_id": f"new-{n}", "description": "steel beams"} for n in range(3000))
    assert suppliers_of("steel") < set(ids(ask(lister, "steel beams"))[:6])


def test_lots_get_their_own_lists_and_inherit_exclusions():
    lots = [
        {"description": "frozen fish", "requirements": {"exclude": ["food-1"]}},
        {"lot_id": "B", "description": "rebar"},
    ]
    answer = ask(shortlister(), "Supplies", lots=lots, k=4, requirements={"exclude": ["food-0"]})
    assert [lot["lot_id"] for lot in answer["lots"]] == ["1", "B"]
    assert set(ids(answer["lots"][0])[:2]) == {"food-2", "food-3"}
    assert set(ids(answer["lots"][1])) == suppliers_of("steel")
    assert set(ids(answer)) <= (suppliers_of("steel") | suppliers_of("food")) - {"food-0"}


def test_the_most_lots_still_fit_in_a_message():
    answer = ask(shortlister(), "steel beams", lots=[{}] * limits.LOTS, k=limits.K)
    assert len(json.dumps(answer)) < limits.MESSAGE_BYTES
    assert len(answer["lots"][-1]["suppliers"]) == 10 and answer["lots"][-1]["note"]


def test_reasons_are_true():
    events = {event["event_id"]: event for event in planted.events()}
    for entry in ask(shortlister(), "steel girders", k=4)["suppliers"]:
        own = [event for event in events.values() if entry["supplier_id"] in event["participants"]]
        reasons = entry["reasons"]
        assert f"Took part in {sum(event['purchaser_id'] == 'p0' for event in own)} events of this purchaser" in reasons
        assert reasons[-1] == f"Last active on {own[-1]['created_at'].date()}"
        assert {"Matching terms: steel, girders", "Matching terms: girders, steel"} & set(reasons)
        (similar,) = [reason for reason in reasons if "similar" in reason]
        named = [events[word] for word in similar.split() if word in events]
        assert len(named) == 2
        assert all(event in own and {"steel", "girders"} & set(event["description"].split()) for event in named)


def test_diversity_passes_over_a_near_copy_of_a_better_supplier():
    factors = np.array([[1, 0], [2, 0.1], [0, 1]], np.float32)
    pool = [
        Candidate(name, score, [], index=n) for n, (name, score) in enumerate({"a": 0.9, "b": 0.8, "c": 0.5}.items())
    ]
    for diversity, expected in (0, "ab"), (0.2, "ab"), (0.5, "ac"):
        assert "".join(entry.supplier_id for entry in select(pool, 2, 0, diversity, factors)) == expected


def test_a_slot_goes_to_the_most_fitting_newcomer():
    events = planted.events()
    for trade in "steel", "food":
        next(e for e in events[150:] if trade in e["participants"][0])["participants"].append(f"rare-{trade}")
    model = trained(tables(events))
    assert set(ids(ask(shortlister(model=model), "steel beams", k=4))) == suppliers_of("steel")
    last = ask(shortlister(model=model, newcomer_slots=1), "steel beams", k=4)["suppliers"][-1]
    assert last["supplier_id"] == "rare-steel" and "place kept" in last["reasons"][0]


def test_an_answer_does_not_depend_on_its_batch():
    lister = shortlister()
    events = [ProcurementEvent(**event, k=1 + n % 12) for n, event in enumerate(planted.events(70))]
    for event, together in zip(events, lister.answers(events), strict=True):
        (alone,) = lister.answers([event])
        assert (alone["id"], ids(alone)) == (together["id"], ids(together))


def test_ranking_for_a_plain_text():
    (entries,) = shortlister().for_texts([("Toner cartridge", "stationery")], 3)
    assert len(entries) == 3 and {entry["supplier_id"] for entry in entries} < suppliers_of("paper")


def test_a_guess_says_so_and_reasons_cite_no_empty_words():
    trades = planted.TRADES | {"steel": "steel beams supply over"}
    lister = shortlister(
        [{"supplier_id": "florist", "description": "Supply of flowers"}], trained(tables(planted.events(80, trades)))
    )
    for text in "qwerty zzz", "Supply of qwerty", "":
        assert "is a guess" in ask(lister, text)["note"]
    assert "note" not in ask(lister, "flowers")
    answer = ask(lister, "Supply of steel over the river")
    terms = [reason for entry in answer["suppliers"] for reason in entry["reasons"] if "match" in reason.lower()]
    assert "note" not in answer and set(terms) == {"Matching terms: steel"}
    assert [
        entries[0]["reasons"][0].startswith("A guess") for entries in lister.for_texts([("zzz", None), ("steel", None)])
    ] == [True, False]


@pytest.mark.parametrize(
    ("lots", "k"), [(None, 1000), ([{}] * 300, 10), ([{"lot_id": f"{n:é>450}"} for n in range(limits.LOTS)], 1)]
)
def test_an_answer_fits_its_topic_however_long_the_ids(lots, k):
    suppliers = MostActive({f"{number:ü>1000}": 1 for number in range(1000)})
    answer = ask(Shortlister(suppliers, SupplierIndex(), SupplierSettings()), "steel", lots=lots, k=k)
    assert limits.MESSAGE_BYTES / 2 < len(msgspec.json.encode(answer)) <= limits.MESSAGE_BYTES
    assert "fits in one message" in answer["note"] and answer["suppliers"]


def test_lots_share_their_events_long_lists_and_answers_are_made_one_at_a_time():
    names = [f"somebody {number}" for number in range(limits.LIST_LENGTH)]
    requirements = {"exclude": [*names[1:], "steel-0"], "include": names}
    lots = [{"requirements": {"exclude": ["steel-1"]}}] * limits.LOTS
    event = ProcurementEvent(**new("steel beams", lots=lots, requirements=requirements))
    answers = shortlister().answers([event] * 40)
    tracemalloc.start()
    try:
        first = next(answers)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 30e6  # one copy of the exclusions for each lot would be 80 MB
    assert set(ids(first["lots"][-1])[:2]) == {"steel-2", "steel-3"}
