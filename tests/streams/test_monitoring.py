import asyncio
import socket
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest
from pydantic import SecretStr

from purveyor.ops.servers.redis import Redis
from purveyor.schemas.errors import UserError
from purveyor.schemas.settings import Settings
from purveyor.schemas.topics import SNAPSHOTS
from purveyor.streams.kafka.cluster import ensure_topics
from purveyor.streams.kafka.lag import Lag, LagMeter
from purveyor.streams.kafka.transport import Feed
from purveyor.streams.monitoring.health import Watch
from purveyor.streams.monitoring.heartbeat import heartbeats
from purveyor.streams.monitoring.http import listen
from purveyor.streams.monitoring.reporter import Reporter
from purveyor.streams.state.redis import connect_redis
from tests.running import producer, send
from tests.watching import ask, eventually, fetch, with_section


@asynccontextmanager
async def consuming(settings):
    """A process with one consumer, which stops work while `working` is clear."""
    await ensure_topics(settings)
    feed, working = Feed(settings, "job", [SNAPSHOTS], "member", 100), asyncio.Event()
    working.set()

    async def work():
        async for batch in feed.batches():
            await working.wait()
            feed.acknowledge(batch)
            await feed.commit()

    task = asyncio.create_task(work())
    async with connect_redis(settings) as redis, Reporter(settings, "worker", feeds={"job": feed}).shown():
        while not (beats := await heartbeats(redis, settings)):
            await asyncio.sleep(0.05)
        try:
            await eventually(lambda: fetch(beats[0].link + "readyz")[0] == 200)
            yield beats[0].link, working, feed
        finally:
            working.set()
            await feed.stop()
            task.cancel()


def send_in_transactions(settings):
    client = producer(settings, **{"transactional.id": settings.prefix})
    client.init_transactions(60)
    for end in client.commit_transaction, client.abort_transaction:
        client.begin_transaction()
        client.produce(settings.topic(SNAPSHOTS.name), b"{}", partition=0)
        client.flush(30)
        end(60)


async def test_a_stall_fails_both_checks_and_transaction_markers_do_not(settings):
    settings = with_section(settings, "web", stalled_after=3)
    meter, jobs = LagMeter(settings), {"job": [SNAPSHOTS.name]}
    async with consuming(settings) as (link, working, feed):
        await asyncio.to_thread(send_in_transactions, settings)
        await eventually(lambda: feed.done[SNAPSHOTS.name, 0] == 1)
        await asyncio.sleep(4)
        assert (await ask(link + "healthz"))[0] == 200
        assert await meter.measure(jobs) == {"job": {SNAPSHOTS.name: Lag(0, 0)}}

        working.clear()
        await asyncio.to_thread(send, settings, SNAPSHOTS, [b"{}"] * 3, partition=0)
        await meter.measure(jobs)
        await eventually(lambda: fetch(link + "healthz")[0] == 503)
        status, _, body = await ask(link + "readyz")
        assert status == 503 and "the job consumer has made no progress" in body["problems"][0]
        assert 'purveyor_live{role="worker"} 0.0' in (await ask(link + "metrics"))[2]
        lag = (await meter.measure(jobs))["job"][SNAPSHOTS.name]
        assert lag.messages == 3 and lag.stuck > 0

        working.set()
        await eventually(lambda: fetch(link + "readyz")[0] == 200)
        assert (await ask(link + "metrics", Host="elsewhere.example"))[0] == 403
    await meter.close()
    async with connect_redis(settings) as redis:
        assert await heartbeats(redis, settings) == []


async def test_an_outage_fails_readiness_only(settings, tmp_path):
    with Redis(tmp_path / "redis") as server:
        settings = with_section(settings, "web", stalled_after=2).model_copy(update={"redis": SecretStr(server.url)})
        async with consuming(settings) as (link, working, _):
            server.kill()
            await eventually(lambda: fetch(link + "readyz")[2]["problems"] == ["Redis is not answering"])
            working.clear()
            await asyncio.to_thread(send, settings, SNAPSHOTS, [b"{}"])
            await asyncio.sleep(3)
            assert (await ask(link + "healthz"))[0] == 200
            working.set()
            await asyncio.to_thread(server.start)
            await eventually(lambda: fetch(link + "readyz")[0] == 200)


@pytest.mark.parametrize(
    ("joined", "waiting", "looking", "live"),
    [(True, 0, True, True), (True, 5, True, False), (False, 0, True, False), (True, 0, False, False)],
    ids=["idle", "polls and gets nothing of what waits", "never joins", "blocked loop"],
)
def test_stalls_that_a_consumer_does_not_notice(joined, waiting, looking, live):
    feed = SimpleNamespace(alive_at=0, joined=joined, done={("topic", 0): 7}, lag=lambda: {"topic": waiting})
    watch = Watch({"job": feed}, 10, lambda: feed.alive_at)
    for second in range(15):
        feed.alive_at = second
        if looking:
            watch.look([])
    assert watch.health().live is live


def test_a_taken_port_is_an_error_only_if_it_was_chosen():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with listen(Settings.model_construct(set(), web_port=port)) as listener:
            assert listener.getsockname()[1] != port
        with pytest.raises(UserError, match=f"port {port}"):
            listen(Settings(web_port=port))
