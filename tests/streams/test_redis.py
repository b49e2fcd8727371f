"""Other people's Redis servers: replicas, Sentinel, narrow logins and clusters."""

import asyncio
import os
from contextlib import suppress

import pytest
import redis as blocking
from structlog.testing import capture_logs

from purveyor.ops.servers.downloads import redis_program
from purveyor.ops.servers.process import Child
from purveyor.ops.servers.redis import Redis
from purveyor.ops.servers.server import HOST, accepts, free_port
from purveyor.ops.servers.service import Supervised
from purveyor.schemas.settings import Settings
from purveyor.schemas.topics import ORDERS
from purveyor.streams import app
from purveyor.streams.kafka.batch import Batch
from purveyor.streams.retry import CommandFailed, Refused, retry_forever
from purveyor.streams.state.offsets import StateLost, StateOffsets
from purveyor.streams.state.redis import check_redis, connect_redis, redis_key
from purveyor.streams.trainer.erase import forget
from tests.running import wait_for
from tests.watching import eventually

PLACE = "orders", 0


@pytest.fixture
def pair(tmp_path):
    """A primary and its replica, each with a client."""
    quick = {"repl-diskless-sync-delay": 0, "masterauth": "hush", "appendonly": "no"}
    for name in "ab":
        (tmp_path / name).mkdir()
        (tmp_path / name / "password").write_text("hush")
    with Redis(tmp_path / "a", quick) as first, Redis(tmp_path / "b", quick) as second:
        for server in first, second:
            server.client = blocking.Redis.from_url(server.url)
        second.client.replicaof(HOST, first.port)
        wait_for(lambda: second.client.info("replication")["master_link_status"] == "up")
        yield first, second


async def test_after_a_failover_behind_one_address_writes_reach_the_new_primary(pair):
    first, second = pair
    primary = first

    async def copy(reader, writer):
        while data := await reader.read(65536):
            writer.write(data)
        writer.close()

    async def forward(reader, writer):
        theirs, to_them = await asyncio.open_connection(HOST, primary.port)
        await asyncio.gather(copy(reader, to_them), copy(theirs, writer))

    proxy = await asyncio.start_server(forward, HOST, port := free_port())
    async with proxy, connect_redis(Settings(redis=f"redis://:hush@{HOST}:{port}")) as client:
        write = StateOffsets(client, "offsets", ()).script("return redis.call('SET', KEYS[1], ARGV[1])")
        await write(None, ["key"], ["before"])
        second.client.replicaof("NO", "ONE")
        first.client.replicaof(HOST, free_port())
        primary = second
        await retry_forever("writing", lambda: write(None, ["key"], ["after"]), patience=20)
    assert second.client.get("key") == b"after"


async def test_sentinel_leads_to_the_primary_through_a_failover(pair, tmp_path):
    first, second = pair
    lines = f"bind {HOST}\nport {(port := free_port())}\nrequirepass other\n"
    lines += f"sentinel monitor main {HOST} {first.port} 1\nsentinel auth-pass main hush\n"
    (tmp_path / "sentinel.conf").write_text(lines + "sentinel down-after-milliseconds main 300\n")
    sentinel = Child(
        "Sentinel", [redis_program(), "sentinel.conf", "--sentinel"], log=tmp_path / "log", folder=tmp_path
    )
    try:
        sentinel.wait_until(lambda: accepts(port))
        asking = blocking.Redis(HOST, port, password="other")
        wait_for(lambda: [one for one in asking.sentinel_slaves("main") if one["master-link-status"] == "ok"])
        url = f"redis+sentinel://:hush@{HOST}:{free_port()},{HOST}:{port}/main/1?sentinel_password=other"
        async with connect_redis(Settings(redis=url)) as client:
            await client.set("key", "before")
            first.kill()
            await retry_forever("writing", lambda: client.set("key", "after"), patience=60)
    finally:
        sentinel.kill()
    assert blocking.Redis(HOST, second.port, 1, "hush").get("key") == b"after"


async def greet(url):
    async with connect_redis(settings := Settings(redis=url)) as client:
        await retry_forever("connecting", lambda: check_redis(client, settings), patience=5)


async def test_a_cluster_is_refused(tmp_path):
    with Redis(tmp_path, {"cluster-enabled": "yes", "cluster-port": free_port()}) as server:
        with pytest.raises(Refused, match="Cluster"):
            await greet(server.url)
        blocking.Redis.from_url(server.url).execute_command("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
        for url in server.url, server.url[:-1] + "1":
            with pytest.raises(Refused, match="Cluster"):
                await greet(url)


async def test_missing_rights_and_a_failing_script_are_not_waited_out(tmp_path):
    with Redis(tmp_path) as server:
        admin = blocking.Redis.from_url(server.url)
        admin.execute_command("ACL", "SETUSER", "narrow", "on", ">hush", "~purveyor.*", "+@all", "-@dangerous", "-hset")
        await greet(url := f"redis://narrow:hush@{HOST}:{server.port}")
        async with connect_redis(Settings(redis=url)) as client:
            script = StateOffsets(client, "purveyor.offsets", ()).script
            for error, attempt in (
                (Refused, lambda: client.get("another's")),
                (Refused, lambda: script("redis.call('HSET', KEYS[1], 1, 1)")(None, ["purveyor.key"])),
                (CommandFailed, lambda: script("return nil + 1")(None)),
            ):
                with pytest.raises(error):
                    await retry_forever("trying", attempt, patience=5)


async def test_a_sweep_writes_nothing_to_state_that_is_behind(settings):
    async with connect_redis(settings) as client:
        write = StateOffsets(client, settings.prefix + "offsets", [ORDERS.name]).script("return 1")
        with pytest.raises(StateLost):
            await write(Batch(ORDERS, [], [], done={PLACE: 9}))


async def test_a_restore_does_not_count_if_redis_was_set_back_during_it(settings):
    async with connect_redis(settings) as client:
        offsets = StateOffsets(client, settings.prefix + "offsets", [PLACE[0]])
        write = offsets.script("return 1")
        with pytest.raises(StateLost):
            async with offsets.restoring({PLACE: 9}):
                await write(None)
                earlier = await client.dump(offsets.key)
                await write(None)
                await client.restore(offsets.key, 0, earlier, replace=True)
        with pytest.raises(StateLost):
            await offsets.check({PLACE: 9})
        async with offsets.restoring({PLACE: 9}):
            await write(None)
        await offsets.check({PLACE: 9})


async def test_eviction_that_is_turned_on_later_ends_the_worker_and_its_state_is_rebuilt(
    settings, tmp_path, monkeypatch
):
    monkeypatch.setattr(app, "CHECK_EVERY", 0.2)
    with Redis(tmp_path) as server:
        settings, admin = Settings(redis=server.url), blocking.Redis.from_url(server.url)
        working = asyncio.create_task(app.Worker(settings, "test").run(asyncio.Event()))
        await eventually(lambda: admin.keys("*ledger*"))
        admin.config_set("maxmemory-policy", "allkeys-lru")
        with pytest.raises(Refused, match="allkeys-lru"):
            await asyncio.wait_for(working, 60)
        assert not admin.keys("*ledger*")


async def test_a_forgotten_id_leaves_the_append_only_file(settings, tmp_path):
    with Redis(tmp_path / "redis") as server:
        async with connect_redis(settings := Settings(redis=server.url)) as client:
            await client.hset(redis_key(settings, "buyers"), "the-leaver", b"")

            def is_on_disk():
                with suppress(FileNotFoundError):
                    return any(b"the-leaver" in file.read_bytes() for file in server.folder.glob("append*/*"))
                return True

            await eventually(is_on_disk)
            await forget(settings, client, "buyer", "the-leaver")
            await eventually(lambda: not is_on_disk())


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="it needs a device that is always full")
def test_a_server_that_cannot_be_restarted_on_a_full_disk_is_tried_again(tmp_path):
    with Redis(tmp_path) as server:
        supervised, first = Supervised(server), server.child
        (tmp_path / "redis.conf.new").symlink_to("/dev/full")
        server.kill()
        with capture_logs() as logged:
            wait_for(lambda: supervised.check() or "No space left" in str(logged))
        (tmp_path / "redis.conf.new").unlink()
        wait_for(lambda: supervised.check() or server.child is not first)
        server.wait_ready()
