"""The HTTP calls, the `suppliers` commands and the Python API, on one service."""

import io
import json
import re
from pathlib import Path
from urllib.parse import quote
from urllib.request import ProxyHandler, Request, build_opener

import jsonschema
import openpyxl
import pandas as pd
import pytest
from typer.testing import CliRunner

from purveyor.ops import frames
from purveyor.ops.cli.main import app
from purveyor.ops.demo import catering, stock
from purveyor.schemas import contract, topics
from purveyor.schemas.errors import UserError
from tests.models.suppliers import planted
from tests.models.suppliers.planted import ids, new
from tests.running import Subscriber, running, send, wait_for
from tests.watching import fetch, link_of

TOKEN = "a-token-that-is-long-enough"
NAMES = {"steel-0": "M/s Purbanchal Steel", "steel-1": "Brahma Iron Pvt. Ltd.", "steel-2": "M/S BRAHMA IRON"}
PURBANCHAL, BRAHMA, BRAHMA_TOO = "MSPURBANCHALSTEEL", "BRAHMAIRONPVTLTD", "MSBRAHMAIRON"


def bids():
    """A row for each bid, with names and no ids."""
    rows = pd.DataFrame(planted.events(80)).explode("participants")
    return rows.assign(Bidder=rows.pop("participants").replace(NAMES))


def command(*arguments):
    done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return list(map(json.loads, done.stdout.splitlines()))


def holds_to_the_document(path, method, status, content):
    document = contract.openapi()
    schema = document["paths"][path][method]["responses"][str(status)]["content"]["application/json"]["schema"]
    jsonschema.validate(content, schema | {"components": document["components"]})


def test_asking_blocking_and_merging(settings, tmp_path):
    model = frames.train("suppliers", bids(), mapping={"columns": {"supplier_name": "Bidder"}})
    frames.save(model, model_file := tmp_path / "model.safetensors")
    frames.release(model)
    with running(settings), running(settings, "dashboard", "--set", f"web.token={TOKEN}") as dashboard:
        link, rankings = link_of(dashboard), Subscriber(settings, topics.RANKINGS)

        def call(path, body=None):
            status, _, content = fetch(f"{link}api/{path}", body, Authorization=f"Bearer {TOKEN}")
            return status, content

        def listed():
            return ids(call("shortlists", new("steel beams"))[1])

        assert fetch(f"{link}api/shortlists", new("steel"))[0] == fetch(f"{link}api/shortlists/x")[0] == 401
        status, asked = call("shortlists", new("steel beams", k=4))
        holds_to_the_document("/api/shortlists", "post", status, asked)
        assert {entry["name"] for entry in asked["suppliers"]} == {*NAMES.values(), "steel-3"}
        for bad in {"event_id": "x"}, [], new("steel", k=0):
            status, refusal = call("shortlists", bad)
            holds_to_the_document("/api/shortlists", "post", 400, refusal)
            assert status == 400

        odd = "2026/7 %?#é"
        tenders = [new("steel beams", event_id=odd), *(new("frozen fish", event_id=f"fish-{n}") for n in range(40))]
        assert frames.publish("procurement-events", pd.DataFrame(tenders)) == 41
        send(settings, topics.ORDERS, [{"buyer_id": "café", "lines": [{"item_id": "tea"}]}])
        published = next(one for one in rankings.until(41) if one["event_id"] == odd)
        assert len(rankings.messages) == 41, "what was asked over HTTP is not published"
        wait_for(lambda: call("shortlists?search=FROZEN+p0")[1]["total"] == 40)
        wait_for(lambda: call(f"shortlists/{quote(odd, safe='')}") == (200, published))
        wait_for(lambda: call("recommendations/caf%C3%A9")[0] == 200)
        holds_to_the_document("/api/recommendations/{buyer_id}", "get", *call("recommendations/caf%C3%A9"))
        assert call("shortlists/new")[0] == call("recommendations/nobody")[0] == 404
        assert call("shortlists?search=fish-1&size=2")[1]["chosen"]["key"] == "fish-1"

        assert {one["supplier_id"] for one in command("suppliers", "find")} == {BRAHMA, BRAHMA_TOO}
        with pytest.raises(UserError, match=f"The nearest: {PURBANCHAL}"):
            command("suppliers", "block", "Purbanchel Steel")
        command("suppliers", "block", "purbanchal steel", "--reason", "debarred")
        command("suppliers", "merge", "Brahma Iron Pvt Ltd", BRAHMA_TOO)
        wait_for(lambda: {PURBANCHAL, BRAHMA, BRAHMA_TOO} & set(listed()) == {BRAHMA})
        (why,) = command("suppliers", "why", odd, "Purbanchal Steel")
        assert (why["listed"], why["cause"]) == (False, "It is blocked: debarred.")
        latest = call(f"shortlists/{quote(odd)}")[1]
        assert PURBANCHAL not in ids(latest) and "blocked since" in latest["note"]
        export = Request(f"{link}api/shortlist.xlsx?id={quote(odd)}", headers={"Authorization": f"Bearer {TOKEN}"})
        with build_opener(ProxyHandler({})).open(export) as response:
            header, *rows = openpyxl.load_workbook(io.BytesIO(response.read())).active.values
        assert [row[header.index("name")] for row in rows] == [entry["name"] for entry in latest["suppliers"]]

        (file := tmp_path / "new.jsonl").write_text(json.dumps(new("steel beams")))
        (scored,) = command("score", "suppliers", file, "--model", model_file)
        assert {PURBANCHAL, BRAHMA, BRAHMA_TOO} & set(ids(scored)) == {BRAHMA}
        given = {
            "procurement-events": pd.DataFrame([new("steel")]),
            "suppliers": pd.DataFrame({"name": ["M/s Purbanchal Steel"]}),
        }
        assert PURBANCHAL not in set(frames.score("suppliers", given)["supplier_id"])

        command("suppliers", "unblock", "Purbanchal Steel")
        command("suppliers", "merge", BRAHMA, BRAHMA_TOO, "--undo")
        wait_for(lambda: {PURBANCHAL, BRAHMA, BRAHMA_TOO} < set(listed()))


def test_the_notebook_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bids().to_csv("bids.csv", index=False)
    page = (Path(__file__).parents[2] / "docs/asking.md").read_text("utf-8")
    exec(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[0], found := {})
    assert len(found["ranked"]) == 10 and found["ranked"]["name"][0] in {*NAMES.values(), "steel-3"}
    assert frames.load("suppliers.safetensors").card == found["model"].card


async def test_frames_as_pandas_users_have_them_inside_a_running_loop():
    events = pd.DataFrame(planted.events(30)).assign(event_id=[*range(29), "last"]).set_index("event_id")
    model = frames.train("suppliers", events)
    ranked = frames.score(
        "suppliers", pd.DataFrame([new("fish", event_id=7.0, lots=[{"description": "toner"}], k=2)]), model
    )
    assert ranked[["event_id", "rank"]].values.tolist() == [["7", 1], ["7", 2]] * 2
    assert [supplier.split("-")[0] for supplier in ranked["supplier_id"][2:]] == ["paper", "paper"]
    with pytest.raises(UserError, match="row 2: national_inv"):
        frames.score("backorder", pd.DataFrame({"sku": ["a", "b"], "national_inv": [1, "many"]}))
    with pytest.raises(UserError, match="not for items"):
        frames.score("items", pd.DataFrame({"buyer_id": ["a"], "item_id": ["b"]}), model)


def test_frames_of_the_other_two_kinds():
    snapshots = stock.generate(4000)[topics.SNAPSHOTS.name].to_pandas()
    risks = frames.score("backorder", snapshots.tail(50), frames.train("backorder", snapshots))
    assert len(risks) == 50 and set(risks["basis"]) == {"model"} and risks["probability"].between(0, 1).all()
    kitchens = {name: table.to_pandas() for name, table in catering.generate(60).items()}
    lists = frames.score("items", kitchens)
    assert {"new items", "next order"} == set(lists["list"]) and lists["name"].notna().all()
