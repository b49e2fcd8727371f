"""A real Kafka and Redis for the whole run, and settings that give each test a corner of its own on them."""

import os
import secrets
import shutil
import subprocess
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
import redis
from confluent_kafka.admin import AdminClient

from purveyor.ops.servers.kafka import Kafka
from purveyor.ops.servers.redis import Redis
from purveyor.schemas.settings import Settings

# A developer's own settings must not steer a test, least of all to their servers.
_KEPT = ("PURVEYOR_TEST_", "PURVEYOR_REAL_DATA", "PURVEYOR_MAVEN_URL")
for _name in list(os.environ):
    if _name.upper().startswith("PURVEYOR_") and not _name.startswith(_KEPT):
        del os.environ[_name]


@pytest.fixture(autouse=True)
def _own_environment(tmp_path_factory):
    """Keeps a test from the developer's purveyor.toml and data folder, and undoes the variables that flags set."""
    before = dict(os.environ)
    os.environ["PURVEYOR_DATA"] = str(tmp_path_factory.getbasetemp() / f"data-{secrets.token_hex(4)}")
    if os.path.exists("purveyor.toml"):
        os.environ["PURVEYOR_CONFIG"] = os.devnull
    yield
    for name in [name for name in os.environ if name.startswith("PURVEYOR_") and name not in before]:
        del os.environ[name]


@cache
def docker_answers():
    if not shutil.which("docker"):
        return False
    try:
        return subprocess.run(["docker", "info"], capture_output=True, timeout=10).returncode == 0
    except subprocess.TimeoutExpired:
        return False


def start_kafka(stack, folder):
    if not docker_answers():
        stack.callback((server := Kafka(folder).start()).kill)
        return server.address
    from testcontainers.community.kafka import KafkaContainer

    container = KafkaContainer().with_kraft().with_env("KAFKA_AUTO_CREATE_TOPICS_ENABLE", "false")
    container.with_env("KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR", "1")
    container.with_env("KAFKA_TRANSACTION_STATE_LOG_MIN_ISR", "1")
    return stack.enter_context(container).get_bootstrap_server()


def start_redis(stack, folder):
    if not docker_answers():
        return stack.enter_context(Redis(folder)).url
    from testcontainers.community.redis import RedisContainer

    password = secrets.token_hex(16)
    container = stack.enter_context(RedisContainer("redis:8", password=password))
    return f"redis://:{password}@{container.get_container_host_ip()}:{container.get_exposed_port(6379)}/0"


_STARTERS = {"PURVEYOR_TEST_KAFKA": start_kafka, "PURVEYOR_TEST_REDIS": start_redis}


def address_of(variable, config):
    """The server that the variable names, or else one that is started for the rest of the run."""
    if not os.environ.get(variable):
        config.add_cleanup((stack := ExitStack()).close)
        os.environ[variable] = _STARTERS[variable](stack, Path(stack.enter_context(TemporaryDirectory())))
    return os.environ[variable]


def pytest_xdist_setupnodes(config):
    """The processes of a parallel run share one pair of servers, and leave each other a core."""
    for variable in _STARTERS:
        address_of(variable, config)
    for pool in "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS":
        os.environ.setdefault(pool, "1")


def pytest_collection_modifyitems(items):
    """The longest files start first, so that a parallel run does not end waiting for one."""
    first = "test_short_trial", "test_known_failures", "test_demo", "test_up", "test_service"
    items.sort(key=lambda item: first.index(item.path.stem) if item.path.stem in first else len(first))


@pytest.fixture(scope="session")
def kafka_address(pytestconfig):
    return address_of("PURVEYOR_TEST_KAFKA", pytestconfig)


@pytest.fixture(scope="session")
def redis_url(pytestconfig):
    return address_of("PURVEYOR_TEST_REDIS", pytestconfig)


@pytest.fixture(scope="session")
def kafka_admin(kafka_address):
    return AdminClient({"bootstrap.servers": kafka_address})


@pytest.fixture
def settings(kafka_address, redis_url, kafka_admin, tmp_path, monkeypatch):
    """Also set as variables, so that subprocesses have them. The test's topics and keys are removed after it."""
    prefix = f"test-{secrets.token_hex(4)}."
    given = {
        "kafka": kafka_address,
        "redis": redis_url,
        "prefix": prefix,
        "data": tmp_path / "data",
        "web_port": 0,
        "partitions": 2,
    }
    for name, value in given.items():
        monkeypatch.setenv(f"PURVEYOR_{name.upper()}", str(value))
    yield Settings()
    if topics := [topic for topic in kafka_admin.list_topics(timeout=30).topics if topic.startswith(prefix)]:
        kafka_admin.delete_topics(topics)
    with redis.Redis.from_url(redis_url) as client:
        if keys := list(client.scan_iter(f"{prefix}*", count=10_000)):
            client.unlink(*keys)
