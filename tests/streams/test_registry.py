import asyncio
import json
from dataclasses import replace
from pathlib import Path

import pytest
import redis

from purveyor.models.backorder.training import train
from purveyor.ops.demo import stock
from purveyor.schemas.errors import UserError
from purveyor.schemas.settings import Settings
from purveyor.schemas.topics import ALERTS, EVENTS, ITEMS, RANKINGS, SNAPSHOTS
from purveyor.streams.registry.releases import open_registry
from purveyor.streams.state.redis import redis_key
from tests.running import Subscriber, purveyor, release, running, send, wait_for

EMPTY_SHELF = {"national_inv": -50, "lead_time": 8, "sales_1_month": 400, "forecast_3_month": 1500, "local_bo_qty": 50}


@pytest.fixture(scope="module")
def versions():
    model = train(stock.generate(6000), Settings())
    return {name: replace(model, card=model.card.model_copy(update={"version": name})) for name in "abc"}


class Probe:
    """Raises new alerts, to see which version answers, and checks that each was answered."""

    def __init__(self, settings):
        self.settings, self.alerts, self.sent = settings, Subscriber(settings, ALERTS), 0

    def version(self):
        self.sent += 1
        send(self.settings, SNAPSHOTS, [{"sku": str(self.sent), **EMPTY_SHELF}])
        return self.alerts.until(self.sent)[-1]["model_version"]

    def until(self, version):
        wait_for(lambda: self.version() == version, 30)


def test_releases_reach_a_running_worker_and_a_damaged_one_is_refused(settings, versions, monkeypatch):
    monkeypatch.setenv("PURVEYOR_BACKORDER__THRESHOLD", "0.01")
    client = redis.Redis.from_url(settings.redis.get_secret_value())
    with running(settings) as worker:
        probe = Probe(settings)
        assert probe.version() is None
        for name in "ab":
            release(settings, versions[name])
            probe.until(name)

        purveyor("models", "rollback", "backorder")
        probe.until("a")
        listed = map(json.loads, purveyor("models", "list").stdout.splitlines())
        assert {entry["version"]: entry["status"] for entry in listed} == {"a": "held", "b": "released"}

        client.delete(redis_key(settings, "model", "backorder"))
        wait_for(lambda: client.hkeys(redis_key(settings, "model", "backorder")) == [b"a"])

        release(settings, replace(versions["c"], tensors={}))
        wait_for(lambda: "refused a model" in Path(worker.log).read_text())
        assert probe.version() == "a"

    Path(settings.data, "store/models/backorder/c.safetensors").write_bytes(b"damaged")
    client.delete(redis_key(settings, "model", "backorder"))
    with running(settings) as worker:
        assert probe.version() == "a"
        assert "c.safetensors is damaged" in Path(worker.log).read_text()


def test_each_rollback_goes_one_version_further_back(settings, versions):
    async def rollback():
        async with open_registry(settings) as registry:
            return await registry.rollback("backorder")

    for model in versions.values():
        release(settings, model)
    assert [asyncio.run(rollback()), asyncio.run(rollback())] == ["b", "a"]
    release(settings, versions["c"])
    assert asyncio.run(rollback()) == "a"  # not b, which was rolled back
    with pytest.raises(UserError, match="no earlier"):
        asyncio.run(rollback())


def test_an_alert_for_a_catalogue_item_names_suppliers(settings):
    with running(settings):
        alerts, rankings = Subscriber(settings, ALERTS), Subscriber(settings, RANKINGS)
        send(settings, ITEMS, [{"item_id": "V-1", "name": "Brass valve", "category": "Valves"}])
        event = {"purchaser_id": "p", "description": "valves"}
        send(
            settings,
            EVENTS,
            [event | {"event_id": "1", "participants": ["acme"]}, event | {"event_id": "2"}],
            partition=0,
        )
        rankings.until(1)
        send(settings, SNAPSHOTS, [{"sku": sku, **EMPTY_SHELF} for sku in ("V-1", "unlisted")])
        named = {
            alert["sku"]: [entry["supplier_id"] for entry in alert.get("suppliers", [])] for alert in alerts.until(2)
        }
    assert named == {"V-1": ["acme"], "unlisted": []}
