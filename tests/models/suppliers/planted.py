"""A market with a planted answer: each trade has its own words and its own four suppliers."""

from datetime import UTC, datetime, timedelta
from functools import cache

import numpy as np

from purveyor.models.model_file import ModelFile
from purveyor.models.suppliers import training
from purveyor.schemas.settings import Settings
from purveyor.schemas.tables import to_table
from purveyor.schemas.topics import DECISIONS, EVENTS, PARTICIPATIONS, SUPPLIERS

TRADES = {
    "steel": "steel beams girders rebar welding",
    "food": "frozen fish vegetables canteen meals",
    "paper": "printer paper toner envelopes stationery",
    "roads": "asphalt paving kerbs resurfacing potholes",
}
START = datetime(2024, 1, 1, tzinfo=UTC)


def suppliers_of(trade):
    return {f"{trade}-{number}" for number in range(4)}


def events(count=200, trades=TRADES):
    rng = np.random.default_rng(0)
    return [
        {
            "event_id": f"e{number}",
            "purchaser_id": f"p{rng.integers(3)}",
            "description": " ".join(rng.choice(trades[trade].split(), 3)),
            "created_at": START + timedelta(number),
            "participants": rng.choice(sorted(suppliers_of(trade)), 3, replace=False).tolist(),
        }
        for number, trade in enumerate(rng.choice(list(trades), count).tolist())
    ]


def tables(events=(), participations=(), suppliers=(), decisions=()):
    given = (EVENTS, events), (PARTICIPATIONS, participations), (SUPPLIERS, suppliers), (DECISIONS, decisions)
    return {topic.name: to_table(topic, [topic.message(**row) for row in rows]) for topic, rows in given if rows}


def new(description, **more):
    return {"event_id": "new", "purchaser_id": "p0", "description": description, **more}


def trained(tables, settings=None, **options):
    return ModelFile.from_bytes(training.train(tables, settings or Settings(), **options).to_bytes(), "test")


@cache
def model(recipe="default"):
    return trained(tables(events()), recipe=recipe)


def ids(answer):
    return [entry["supplier_id"] for entry in answer["suppliers"]]
