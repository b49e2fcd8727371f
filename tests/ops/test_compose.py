"""docker-compose.yml as Compose reads it. No container is run."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from purveyor.ops.cli.main import app
from purveyor.ops.servers.downloads import pinned_jars
from purveyor.schemas.settings import Settings

ROOT = Path(__file__).parents[2]
SECRETS = {
    "REDIS_PASSWORD": "hush-redis",
    "PURVEYOR_WEB__TOKEN": "hush-" + "t" * 32,
    "GRAFANA_PASSWORD": "hush-grafana",
}
pytestmark = pytest.mark.skipif(not shutil.which("docker-compose"), reason="docker-compose is not on PATH")


def config(variables):
    command = ["docker-compose", "--env-file", os.devnull, "config", "--format", "json"]
    environment = {"PATH": os.environ["PATH"], "HOME": str(Path.home()), **variables}
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)


@pytest.fixture(scope="module")
def services():
    result = config(SECRETS)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)["services"]


@pytest.mark.parametrize("missing", SECRETS)
def test_no_secret_has_a_default(missing):
    result = config({name: value for name, value in SECRETS.items() if name != missing})
    assert result.returncode and missing in result.stderr


def test_ports_are_on_loopback_and_workers_can_scale(services):
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", [])} == {"127.0.0.1"}
    assert not {"ports", "container_name", "hostname"} & set(services["worker"])


def test_every_file_that_it_names_exists(services):
    mounts = [mount for service in services.values() for mount in service["volumes"] if mount["type"] == "bind"]
    assert mounts and all(Path(mount["source"]).exists() for mount in mounts)
    assert (ROOT / services["worker"]["build"]["dockerfile"]).exists()


@pytest.mark.parametrize("role", ["worker", "trainer", "dashboard"])
def test_purveyor_knows_the_commands_and_settings(services, role, monkeypatch):
    assert services[role]["command"] == [role]
    assert role in {command.name or command.callback.__name__ for command in app.registered_commands}
    for name, value in services[role]["environment"].items():
        monkeypatch.setenv(name, value)
    settings = Settings()
    assert f"://{settings.kafka}," in services["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"]
    assert settings.web.token.get_secret_value() == SECRETS["PURVEYOR_WEB__TOKEN"]


def test_kafka_is_the_version_that_the_tests_run_on(services):
    version = services["kafka"]["image"].partition(":")[2]
    assert f"kafka_2.13-{version}.jar" in {jar.name for jar in pinned_jars()}
