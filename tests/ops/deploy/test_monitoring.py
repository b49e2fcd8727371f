import asyncio
import json
import re
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlencode, urlsplit

import pytest
import redis
import yaml

from purveyor.ops.servers.process import Child
from purveyor.ops.servers.server import accepts, free_port
from purveyor.schemas.topics import ALERTS, SNAPSHOTS
from purveyor.streams import metrics
from purveyor.streams.federation.coordinator import coordinate
from purveyor.streams.state.alerts import open_alerts_key
from tests.ops.status.planted import plant_model
from tests.running import Subscriber, running, send, wait_for
from tests.streams.federation.members import Members
from tests.watching import fetch, link_of

HERE = Path(__file__).parent
ROOT = HERE.parents[2]
DEPLOY = ROOT / "ops/deploy"
RULES = [rule for of in yaml.safe_load((DEPLOY / "prometheus/rules.yml").read_text())["groups"] for rule in of["rules"]]
PANELS = json.loads((DEPLOY / "grafana/dashboards/purveyor.json").read_text())["panels"]

needs_prometheus = pytest.mark.skipif(
    not (shutil.which("promtool") and shutil.which("prometheus")), reason="needs prometheus and promtool on the PATH"
)


def test_the_manual_has_every_metric_and_rule():
    assert metrics.table() in (ROOT / "docs/operations.md").read_text()
    names = [rule["alert"] for rule in RULES]
    assert re.findall(r"^## (\w+)$", (ROOT / "docs/runbook.md").read_text(), re.MULTILINE) == names
    assert set(re.findall(r"- alertname: (\w+)", (HERE / "rules_test.yml").read_text())) == set(names)


@needs_prometheus
def test_rules_fire_when_they_should():
    for command in (
        ("check", "config", DEPLOY / "prometheus/prometheus.yml"),
        ("test", "rules", HERE / "rules_test.yml"),
    ):
        done = subprocess.run(["promtool", *command], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr


def begin_a_federated_run(settings, folder):
    def leave(call):
        raise StopAsyncIteration

    members = Members(folder, settings)
    with suppress(StopAsyncIteration):
        asyncio.run(coordinate(members.settings("coordinator"), watch=leave))
    return members.roster


@needs_prometheus
def test_every_query_finds_its_series_in_a_prometheus_that_scrapes_the_service(settings, tmp_path):
    plant_model(settings)
    roster = begin_a_federated_run(settings, tmp_path / "keys")
    with running(settings) as worker, running(settings, "dashboard", "--set", f"federation.roster={roster}") as page:
        send(settings, SNAPSHOTS, [{"sku": "a", "national_inv": 0, "sales_1_month": 90, "lead_time": 4}, b"{"])
        Subscriber(settings, ALERTS).until(1)
        with redis.Redis.from_url(settings.redis.get_secret_value()) as client:
            wait_for(lambda: client.exists(open_alerts_key(settings)))
            client.delete(*client.keys(f"{settings.prefix}*"))

        config = yaml.safe_load((DEPLOY / "prometheus/prometheus.yml").read_text())
        config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
        config["rule_files"] = [str(DEPLOY / "prometheus" / name) for name in config["rule_files"]]
        (job,) = config["scrape_configs"]
        del job["dns_sd_configs"]
        job["static_configs"] = [{"targets": [urlsplit(link_of(process)).netloc for process in (worker, page)]}]
        (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(config))
        port = free_port()
        flags = f"--config.file={tmp_path}/prometheus.yml", f"--storage.tsdb.path={tmp_path}/series"
        server = Child(
            "Prometheus", ["prometheus", *flags, f"--web.listen-address=127.0.0.1:{port}"], log=tmp_path / "log"
        )
        try:
            api = f"http://127.0.0.1:{port}/api/v1/"
            wait_for(lambda: accepts(port) and fetch(api + "rules")[0] == 200)

            def query(expression):
                status, _, body = fetch(f"{api}query?{urlencode({'query': expression})}")
                assert status == 200, (expression, body)
                return [series["metric"] for series in body["data"]["result"]]

            def found(expression):
                return wait_for(lambda: query(expression), 40, lambda: expression)[0]

            for target in (target for panel in PANELS for target in panel["targets"]):
                expression = target["expr"].replace("$__rate_interval", "1m").removesuffix(" or vector(0)")
                assert set(re.findall(r"{{(\w+)}}", target["legendFormat"])) <= set(found(expression)), expression
            for rule in RULES:
                query(rule["expr"])
                grouped = set(re.findall(r"\w+", " ".join(re.findall(r"by \((.*?)\)", rule["expr"]))))
                for name in re.findall(r"purveyor_\w+", rule["expr"]):
                    assert grouped <= set(found(name)), rule

            wait_for(lambda: query('ALERTS{alertname="PurveyorDeadLetters", alertstate="firing"}'))
            wait_for(lambda: not query('ALERTS{alertname=~"PurveyorNoWorker|PurveyorStalled|PurveyorProcessDown"}'))
            assert {rule["health"] for of in fetch(api + "rules")[2]["data"]["groups"] for rule in of["rules"]} == {
                "ok"
            }
        finally:
            server.kill()
