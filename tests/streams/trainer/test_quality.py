from datetime import timedelta
from math import log2

import pytest

from purveyor.models.drift import with_profile
from purveyor.models.model_file import Card, ModelFile
from purveyor.ops.demo import stock
from purveyor.schemas import topics
from purveyor.schemas.outputs import ModelRelease
from purveyor.streams.registry.files import ModelFiles, RegistryEntry, Releases
from purveyor.streams.trainer.quality import measure
from tests.streams.archive.records import START, Log


@pytest.fixture
def log(tmp_path):
    return Log(tmp_path)


def figures(log, kind):
    return {(one.version, one.figure): (one.value, one.cases) for one in measure(log.settings, kind).quality}


def test_rankings_are_judged_by_who_bid_for_each_version(log):
    log.add(topics.EVENTS, [{"event_id": n, "purchaser_id": "p", "description": "x"} for n in range(4)])
    listed = [{"supplier_id": "a"}, {"supplier_id": "b"}]
    answers = [
        {"id": str(n), "model_version": v, "event_id": str(n), "suppliers": listed}
        for n, v in enumerate([None, "v", "v", "v"])
    ]
    log.add(topics.RANKINGS, [*answers, answers[1], {"not": "an answer"}], hours=1)
    assert figures(log, "suppliers") == {}
    parts = (0, "b", "bid"), (1, "a", "awarded"), (2, "c", "bid"), (3, "a", "invited")
    log.add(
        topics.PARTICIPATIONS,
        [dict(zip(("event_id", "supplier_id", "status"), part, strict=True)) for part in parts],
        hours=2,
    )
    assert figures(log, "suppliers") == {(None, "ndcg10"): (pytest.approx(1 / log2(3)), 1), ("v", "ndcg10"): (0.5, 2)}


def test_a_recommendation_is_judged_by_the_order_after_it(log):
    log.add(topics.ORDERS, [{"buyer_id": "b", "lines": [{"item_id": "milk"}]}])
    lists = {"new_items": [{"item_id": "jam"}], "next_order": [{"item_id": "milk"}, {"item_id": "tea"}]}
    log.add(topics.RECOMMENDATIONS, [{"id": "1", "model_version": "v", "buyer_id": "b", **lists}], hours=1)
    assert figures(log, "items") == {}
    log.add(topics.ORDERS, [{"buyer_id": "b", "lines": [{"item_id": "tea"}, {"item_id": "milk"}]}], hours=2)
    assert figures(log, "items") == {("v", "ndcg10_next_order"): (1, 1), ("v", "ndcg10_new_items"): (0, 1)}


def test_alerts_have_precision_and_recall_and_the_serving_model_has_drift(log):
    rows, model_files = stock.generate(1000)[topics.SNAPSHOTS.name], ModelFiles(log.settings)
    model = with_profile(ModelFile(Card(kind="backorder", version="v", rows=1), {}), {topics.SNAPSHOTS.name: rows})
    model_files.put(
        RegistryEntry(card=model.card, decision="released", reason="", received_until=START), model.to_bytes()
    )
    release = ModelRelease(id="1", kind="backorder", version="v", at=START, reason="")
    model_files.write_releases("backorder", Releases(history=[release]))

    at = START + timedelta(days=29)
    log.add(topics.SNAPSHOTS, [{"sku": n, "national_inv": 10**9} for n in range(200)], at=at)
    alert = {"model_version": "v", "location": None, "status": "firing", "as_of": at.isoformat()}
    log.add(topics.ALERTS, [alert | {"id": str(n), "sku": str(n)} for n in range(5)], at=at)
    assert figures(log, "backorder") == {}
    happened = {0: True, 1: False, 2: False, 3: False, 100: True, 101: False}
    log.add(
        topics.OUTCOMES, [{"sku": n, "went_on_backorder": y} for n, y in happened.items()], at=at + timedelta(hours=1)
    )
    assert figures(log, "backorder") == {("v", "precision"): (0.25, 4), ("v", "recall"): (0.5, 2)}
    assert measure(log.settings, "backorder").drift["national_inv"] > 1
