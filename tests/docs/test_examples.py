"""The manual's examples, taken from its pages and run against a real worker."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import openpyxl
import pytest

from purveyor.ops import reference
from purveyor.schemas.topics import ALERTS, DEAD_LETTERS, SNAPSHOTS
from tests.running import Subscriber, purveyor, running, send, wait_for

ROOT = Path(__file__).parents[2]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.DOTALL)


@pytest.mark.parametrize("page", ["topics.md", "settings.md", "openapi.json"])
def test_the_reference_is_current(page):
    stale = (ROOT / "docs" / page).read_text("utf-8") != reference.pages()[page]
    assert not stale, "run: python -m purveyor.ops.reference docs"


def test_the_dry_run(monkeypatch):
    monkeypatch.chdir(ROOT)
    done = purveyor(*shlex.split(blocks("files.md", "sh")[0])[1:])
    found = [(message["sku"], message["discontinued"]) for message in map(json.loads, done.stdout.splitlines())]
    assert found == [("00123", False), ("00124", False), ("00124", False), ("A-77", False), ("00871", True)]
    assert blocks("files.md", "toml")[0] == (ROOT / "docs/examples/stock.toml").read_text("utf-8")


@pytest.mark.skipif(not shutil.which("kcat"), reason="kcat is not installed")
def test_publishing_and_subscribing(settings):
    def run(program, code):
        code = code.replace("purveyor.", settings.prefix).replace("planners", settings.prefix + "planners")
        return subprocess.run([program, "-c", code], capture_output=True, text=True, check=True, timeout=90).stdout

    shell, python = blocks("producers.md", "sh"), blocks("producers.md", "python")
    with running(settings):
        run("sh", shell[0])
        run(sys.executable, python[0])
        assert sorted(json.loads(line)["sku"] for line in run("sh", shell[1]).splitlines()) == ["00123", "00124"]
        printed = run(sys.executable, python[1]).splitlines()
        assert sorted(line.split()[:2] for line in printed) == [["00123", "firing"], ["00124", "firing"]]


def test_an_existing_topic_is_read_as_it_is(settings, tmp_path, monkeypatch):
    config, file = tmp_path / "purveyor.toml", tmp_path / "stock.csv"
    config.write_text(blocks("producers.md", "toml")[0].replace("erp.", settings.prefix + "erp."))
    monkeypatch.setenv("PURVEYOR_CONFIG", str(config))
    settings = type(settings)()
    assert settings.topic(SNAPSHOTS.name).endswith("erp.stock")
    file.write_text("sku,national_inv,lead_time,sales_1_month\npublished,0,4,90\n")

    def row(sku, **more):
        return {"part": {"number": sku}, "on_hand": 0, "supply": {"lead_days": 28}, "sold_last_month": 90} | more

    rows = [
        row("dropped", state="archived"),
        row("plain"),
        {"op": "u", "after": row("changed")},
        row("bad", on_hand="x"),
    ]
    with running(settings):
        alerts, letters = Subscriber(settings, ALERTS), Subscriber(settings, DEAD_LETTERS)
        send(settings, SNAPSHOTS, rows, partition=0)
        purveyor("publish", SNAPSHOTS.name, file)
        found = alerts.until(3)
        assert sorted(alert["sku"] for alert in found) == ["changed", "plain", "published"]
        assert len({alert["shortfall"] for alert in found}) == 1  # each lead time was converted exactly once
        assert [letter["reason"] for letter in letters.until(1)] == ["national_inv: 'x' is not a number"]


def test_the_tutorial(settings, monkeypatch, tmp_path):
    shutil.copytree(ROOT / "docs/examples", tmp_path / "docs/examples")
    monkeypatch.chdir(tmp_path)

    def lines():
        purveyor(*plan)
        rows = openpyxl.load_workbook("buy-list.xlsx")["Buy list"].iter_rows(min_row=2, values_only=True)
        return {row[1]: row[-2] for row in rows if row[1]}

    *commands, plan = (shlex.split(line)[1:] for block in blocks("tutorial.md", "sh") for line in block.splitlines())
    with running(settings):
        _, _, tailed, listed, *_ = (purveyor(*command).stdout.splitlines() for command in commands)
        wait_for(lambda: "Expedite PO-118; Move 18 from York" in lines().get("FLOUR-25", ""))
        assert lines().keys() == {"00124", "FLOUR-25", "SUGAR-10", "YEAST-1"}
    for alerts in tailed, listed:
        found = sorted((alert["sku"], alert["location"]) for alert in map(json.loads, alerts))
        assert found == [("00124", "Malmö"), ("00124", "Zürich")]
