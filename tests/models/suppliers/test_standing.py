from functools import cache

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from purveyor.models.suppliers import scoring, storage
from purveyor.models.suppliers.data.names import firm_key, id_of, kept_ids
from purveyor.models.suppliers.shortlist.verdict import verdict
from purveyor.schemas.files.parts import firm_id
from purveyor.schemas.inputs import ProcurementEvent
from purveyor.schemas.settings import Settings
from tests.models.suppliers import planted
from tests.models.suppliers.planted import ids, new, tables, trained

NAMES = {"steel-0": "M/s Purbanchal Steel", "steel-1": "Brahma Iron Pvt. Ltd.", "steel-2": "M/S BRAHMA IRON"}
PURBANCHAL, BRAHMA, BRAHMA_TOO = map(id_of, NAMES.values())


def named_events():
    def renamed(event):
        names = [NAMES[one] for one in event["participants"] if one in NAMES]
        participants = [id_of(NAMES[one]) if one in NAMES else one for one in event["participants"]]
        named = [{"supplier_id": id_of(name), "name": name} for name in names]
        return event | {"participants": participants, "supplier_names": named}

    return list(map(renamed, planted.events(80)))


@cache
def model():
    return trained(tables(named_events(), suppliers=[{"supplier_id": "steel-3", "blocked": True}]))


def ask(suppliers=(), decisions=(), **requirements):
    given = tables([new("steel beams", requirements=requirements)], suppliers=suppliers, decisions=decisions)
    (answer,) = scoring.score(model(), given, Settings())
    return answer


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(st.text(st.characters(max_codepoint=0x17F) | st.sampled_from("অসমি株式Ａ①"))))
def test_a_typed_name_gets_the_id_that_a_file_gives_it(names):
    in_files = pl.DataFrame({"name": names}, {"name": pl.String}).select(firm_id(pl.col("name")).fill_null(""))
    assert list(map(id_of, names)) == in_files.to_series().to_list()


def test_keys_join_spellings_and_keep_other_firms_apart():
    assert len({firm_key(name) for name in ("M/s. A.B.C. Works", "ABC Works Private Limited", "MSABCWORKSLTD")}) == 1
    assert len({firm_key(name) for name in ("MSC", "C", "Zinc", "Z", "MS-1001", "1001", "?", "!")}) == 8
    assert kept_ids([("a", "b"), ("b", "c"), ("c", "a")]) == {"a": "c", "b": "c"}


def test_answers_have_the_names_of_the_history_or_the_directory():
    names = {one["supplier_id"]: one["name"] for one in ask([{"supplier_id": BRAHMA, "name": "Brahma"}])["suppliers"]}
    assert (names[PURBANCHAL], names[BRAHMA]) == ("M/s Purbanchal Steel", "Brahma")


def test_only_an_explicit_unblock_lifts_a_block():
    assert "steel-3" not in ids(ask()) + ids(ask([{"supplier_id": "steel-3", "name": "Third"}]))
    assert "steel-3" in ids(ask([{"supplier_id": "steel-3", "blocked": False}]))
    assert "steel-3" in ids(ask(decisions=[{"supplier_id": "steel-3", "blocked": False}]))
    assert BRAHMA not in ids(ask([{"supplier_id": BRAHMA, "blocked": True}, {"supplier_id": BRAHMA}]))
    assert "is blocked" in ask(include=["steel-3"])["note"]


def test_a_block_covers_other_spellings_but_not_another_entry_of_the_same_name():
    assert PURBANCHAL not in ids(ask([{"supplier_id": id_of("Purbanchal Steel"), "blocked": True}]))
    entries = [{"supplier_id": code, "name": "Purbanchal Steel", "description": "steel beams"} for code in ("S1", "S2")]
    assert {"S1", "S2", PURBANCHAL} & set(ids(ask([entries[0] | {"blocked": True}, entries[1]]))) == {"S2"}
    apart = [{"supplier_id": BRAHMA, "blocked": True}, {"supplier_id": BRAHMA_TOO, "blocked": False}]
    assert {BRAHMA, BRAHMA_TOO} & set(ids(ask(apart))) == {BRAHMA_TOO}


def test_names_in_requirements_resolve_or_are_reported():
    answer = ask(exclude=["purbanchal steel", "Brahma Iron", "Nobody"], include=["FOOD 1", "Invented Ltd"])
    assert not {PURBANCHAL, BRAHMA, BRAHMA_TOO, "Invented Ltd"} & set(ids(answer)) and "food-1" in ids(answer)
    assert '"Nobody" in `exclude`' in answer["note"] and '"Invented Ltd" in `include`' in answer["note"]
    assert 'Several suppliers match "Brahma Iron"' in ask(include=["Brahma Iron"])["note"]
    assert "note" not in ask(include=["brahma iron pvt ltd"])


def test_a_duplicate_is_listed_as_the_firm_that_is_kept_and_counts_for_it_in_training():
    merge = {"supplier_id": BRAHMA_TOO, "same_as": BRAHMA}
    assert len(listed := ids(ask(decisions=[merge]))) == 10 and BRAHMA in listed and BRAHMA_TOO not in listed
    merge = {"supplier_id": PURBANCHAL, "same_as": "S9"}
    entry = {"supplier_id": "S9", "regions": ["North"]}
    (only,) = ask([entry], [merge], regions=["North"])["suppliers"]
    assert only["supplier_id"] == "S9" and only["score"] > 0.3
    assert "S9" not in ids(ask([entry], [merge], exclude=["Purbanchal Steel"]))
    assert "S9" not in ids(ask([entry], [merge, {"supplier_id": PURBANCHAL, "blocked": True}]))
    suppliers = storage.load(trained(tables(named_events()[:20], decisions=[merge]))).suppliers
    assert "S9" in suppliers and PURBANCHAL not in suppliers


@pytest.mark.parametrize(
    ("supplier", "requirements", "cause"),
    [
        (PURBANCHAL, {}, "on the list"),
        ("food-0", {}, "the lowest on the list is"),
        ("steel-3", {}, "It is blocked."),
        (BRAHMA, {"exclude": ["Brahma Iron"]}, "excludes it"),
        (BRAHMA, {"regions": ["North"]}, "no directory entry"),
        ("S9", {"regions": ["South"]}, 'the region "South"'),
        ("S9", {"capabilities": ["cranes", "welding"]}, 'does not have "cranes".'),
    ],
)
def test_why_gives_the_rank_or_the_cause(supplier, requirements, cause):
    entry = {"supplier_id": "S9", "regions": ["North"], "capabilities": ["Welding"]}
    lister = scoring.shortlister_for(model(), tables(suppliers=[entry]), Settings())
    found = verdict(lister, ProcurementEvent(**new("steel beams", k=3, requirements=requirements)), supplier)
    assert cause in found.cause and found.listed == (supplier == PURBANCHAL)
    assert (found.rank is not None) == (supplier in (PURBANCHAL, "food-0"))
    assert found.listed == (0 < (found.rank or 0) <= 3)
