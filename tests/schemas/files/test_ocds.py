import json

import pytest

from purveyor.schemas.topics import EVENTS
from tests.schemas.files.samples import CASES, read_path

TENDER = {
    "ocid": "o-1",
    "date": "2026-01-05T00:00:00Z",
    "buyer": {"id": "city"},
    "tender": {"title": "Salt", "value": {"amount": 9.5}, "tenderers": [{"id": "a"}, {"id": "?", "name": "B s.r.l."}]},
}
AWARD = {"ocid": "o-1", "date": "2026-02-01T00:00:00Z", "awards": [{"id": 1, "suppliers": [{"id": "a"}]}]}


@pytest.mark.parametrize(
    "content",
    [
        json.dumps({"version": "1.1", "releases": [AWARD, TENDER]}),
        json.dumps({"packages": ["url"], "records": [{"ocid": "o-1", "releases": [TENDER, AWARD]}]}),
        json.dumps({"records": [{"ocid": "o-1", "releases": [{"url": "u"}], "compiledRelease": AWARD | TENDER}]}),
        f"{json.dumps(TENDER)}\n{json.dumps(AWARD)}",
    ],
)
def test_ocds(read, content):
    (event,) = read(content, EVENTS, missing=["?"]).rows
    assert event.pop("created_at").day == 5
    assert event == {
        "event_id": "o-1",
        "purchaser_id": "city",
        "description": "Salt",
        "value": 9.5,
        "participants": ["a", "BSRL"],
        "winners": ["a"],
        "supplier_names": [{"supplier_id": "BSRL", "name": "B s.r.l."}],
    }


def test_firms_are_known_by_their_identifiers():
    result = read_path(CASES / "ocds-local-party-ids" / "package.json", EVENTS)
    assert result.cells("purchaser_id", "participants", "winners") == [
        ("DE-X-B1", ["DE-VAT-DE1", "DE-VAT-L"], ["DE-VAT-DE1"]),
        ("DE-X-B2", ["DE-VAT-DE2", "DE-VAT-L"], ["DE-VAT-DE2"]),
    ]
    lots = [(lot["lot_id"], lot["description"], lot["winners"]) for lot in result.rows[0]["lots"]]
    assert lots == [("1", "asphalt", ["DE-VAT-DE1"]), ("2", "signs", None)]


@pytest.mark.parametrize("name", ["ocid-first.json", "release.json", "one-line.jsonl"])
def test_a_lone_release_whatever_the_order_of_its_keys(name):
    result = read_path(CASES / "ocds-single-release" / name, EVENTS)
    assert result.cells("event_id", "purchaser_id", "winners") == [("ocds-abc123-001", "XX-9", ["XX-1"])]


def test_a_lone_record(read):
    record = {"releases": [{"url": "u"}], "compiledRelease": AWARD | TENDER, "ocid": "o-1"}
    assert read(json.dumps(record), EVENTS).cells("event_id", "winners") == [("o-1", ["a"])]


def party(local, name, number=None):
    return {"id": local, "name": name, "roles": ["tenderer"], "identifier": {"scheme": "GB-COH", "id": number}}


def test_releases_merge_across_files_and_each_may_count_its_parties_anew(tmp_path):
    lots = [{"id": "A", "title": "Rock salt"}, {"id": "B", "title": "Grit"}]
    opened = TENDER | {
        "date": "2026-01-05T23:00:00+05:00",
        "tender": {"title": "Salt", "lots": lots, "value": {"amount": 5}},
        "parties": [party("1", "Acme", "01")],
        "bids": {"details": [{"id": "x", "tenderers": [{"id": "1"}], "relatedLots": ["A"]}]},
    }
    closed = AWARD | {
        "date": "2026-01-05T20:00:00Z",
        "tender": {"value": {"amount": None}},
        "parties": [party("1", "Globex"), party("2", "Initech")],
        "bids": {"details": [{"id": "y", "tenderers": [{"id": "1"}], "relatedLots": ["A"]}]},
        "awards": [{"id": "1", "relatedBid": "y", "relatedLots": ["A"]}],
    }
    other = TENDER | {"ocid": "o-2", "tender": {"title": "Sand"}, "parties": [party("7", "GLOBEX", "02")]}
    for name, releases in ("a", [closed]), ("b", [opened, other]):
        (tmp_path / f"{name}.json").write_text(json.dumps({"releases": releases}))
    first, second = read_path(tmp_path, EVENTS).rows
    assert (first["description"], first.get("value"), first["winners"]) == ("Salt", None, ["GB-COH-02"])
    assert (first["participants"], second["participants"]) == (["GB-COH-01", "GB-COH-02", "INITECH"], ["GB-COH-02"])
    assert [lot["participants"] for lot in first["lots"]] == [["GB-COH-01", "GB-COH-02"], None]
