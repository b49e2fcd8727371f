import socket

import psutil
import pytest
import redis

from purveyor.ops.servers.redis import Redis
from purveyor.ops.servers.server import HOST
from tests.ops.servers.processes import listening_hosts


def test_data_port_and_password_outlive_a_kill(tmp_path):
    with Redis(tmp_path / "a folder é") as first:
        redis.Redis.from_url(first.url).set("kept", "yes")
        first.kill()
    with Redis(tmp_path / "a folder é") as second:
        assert second.url == first.url
        assert redis.Redis.from_url(second.url).get("kept") == b"yes"


def test_a_port_that_was_taken_meanwhile_is_given_up(tmp_path):
    port = Redis(tmp_path).port
    with socket.create_server((HOST, port)), Redis(tmp_path) as server:
        assert server.port != port
        assert redis.Redis.from_url(server.url).ping()


def test_only_its_owner_gets_in(tmp_path):
    with Redis(tmp_path) as server:
        assert listening_hosts(server.child.pid) == {HOST}
        with pytest.raises(redis.AuthenticationError):
            redis.Redis(HOST, server.port, retry=None).ping()
        assert server.password not in " ".join(psutil.Process(server.child.pid).cmdline())
    holders = [file for file in tmp_path.rglob("*") if file.is_file() and server.password.encode() in file.read_bytes()]
    assert {file.name: file.stat().st_mode & 0o777 for file in holders} == {"password": 0o600, "redis.conf": 0o600}
