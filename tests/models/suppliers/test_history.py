from datetime import timedelta

import numpy as np
import pytest

from purveyor.models.suppliers.data.history import (
    AWARDED,
    BID,
    FULFILLED,
    INVITED,
    EventHistory,
    stages_in,
)
from purveyor.models.suppliers.data.terms import text_terms
from purveyor.models.text import words
from purveyor.schemas.inputs import ProcurementEvent
from tests.models.suppliers.planted import START, events, new, tables


def stages(history):
    return [
        {supplier: stage for supplier, stage in zip(history.suppliers, row, strict=True) if stage}
        for row in history.stages.toarray().tolist()
    ]


def test_repeats_are_merged_and_the_furthest_stage_counts():
    sent = [
        new("first wording", event_id="a", invited=["x", "y"], participants=["x"], created_at=START),
        new("no outcome", event_id="b", created_at=START),
        new("earlier", event_id="c", created_at=START - timedelta(1)),
        new("last wording", event_id="a", winners=["z"], created_at=START + timedelta(50)),
    ]
    parts = [("a", "x", "fulfilled"), ("a", "x", "invited"), ("c", "y", "bid"), ("unknown", "w", "bid")]
    history = EventHistory.of(
        tables(sent, [dict(zip(("event_id", "supplier_id", "status"), p, strict=True)) for p in parts])
    )
    assert [query.text for query in history.queries] == ["earlier", "last wording"]
    assert stages(history) == [{"y": BID}, {"x": FULFILLED, "y": INVITED, "z": AWARDED}]
    assert np.diff(history.days) == 1


def test_a_lot_with_an_outcome_is_a_case_of_its_own():
    lots = [{"description": "open"}, {"description": "fish", "participants": ["x"], "winners": ["y"]}]
    event = new("canteen", lots=lots, invited=["z"])
    history = EventHistory.of(tables([event]))
    assert history.is_lot.tolist() == [False, True]
    assert stages(history) == [{"x": BID, "y": AWARDED, "z": INVITED}, {"x": BID, "y": AWARDED}]
    assert stages_in(ProcurementEvent(**event)) == stages(history)[0]


def test_undated_events_keep_their_order():
    history = EventHistory.of(tables([new("", event_id=name, winners=["x"]) for name in "cab"]))
    assert history.event_ids == list("cab")
    assert (np.diff(history.days) > 0).all()


def test_a_mistyped_year_does_not_age_the_rest():
    past = events(50)
    past[7]["created_at"] = START.replace(year=2124)
    assert EventHistory.of(tables(past)).ages.max() == 49


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Steel_beams, 12mm!", ["steel", "beams", "12mm"]),
        ("STRAßE «Città» l\u2019eau", ["strasse", "citta", "l", "eau"]),
        ("सड़क निर्माण।", ["सड़क", "निर्माण"]),
        ("冷藏运输\uff0cTIR", ["冷藏", "藏运", "运输", "tir"]),
        ("도로 공사", ["도로", "공사"]),
    ],
)
def test_words_in_any_script(text, expected):
    assert words(text) == expected


def test_forms_of_a_word_share_a_term():
    assert text_terms("перевозка") & text_terms("Перевозки")


def test_a_lot_is_known_by_its_id_when_its_event_is_sent_again():
    bids = [{"lot_id": "A", "participants": ["x"]}, {"lot_id": "B", "participants": ["y"]}]
    sent = [new("roads", event_id="a", lots=bids), new("roads", event_id="a", lots=[{"lot_id": "B", "winners": ["z"]}])]
    whole, lot = stages(EventHistory.of(tables(sent)))
    assert (whole, lot) == ({"x": BID, "y": BID, "z": AWARDED}, {"y": BID, "z": AWARDED})
