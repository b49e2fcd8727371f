import asyncio
import socket
from contextlib import asynccontextmanager

import pytest
import redis
from pydantic import SecretStr

from purveyor.ops.dashboard.access import Access
from purveyor.ops.dashboard.server import serve
from purveyor.schemas.errors import UserError
from purveyor.schemas.settings.web import WebSettings
from purveyor.schemas.topics import SUPPLIERS
from purveyor.streams.kafka.cluster import ensure_topics
from purveyor.streams.monitoring import http as endpoints
from purveyor.streams.shutdown import cancel
from purveyor.streams.store import Store
from tests.running import send
from tests.watching import alert, ask, eventually, fetch, set_open, with_section

TOKEN = "a-token-that-is-long-enough"
SNOOZE = {"sku": "bolt", "location": "Lyon", "seconds": 3600}


@asynccontextmanager
async def dashboard(settings):
    with endpoints.listen(settings) as listener:
        task = asyncio.create_task(serve(settings, listener))
        try:
            yield endpoints.link(listener)
        finally:
            await cancel(task)
    assert task.cancelled()


async def skus(link, query=""):
    return [row["sku"] for row in (await ask(f"{link}api/alerts?{query}"))[2]["rows"]]


async def test_alerts_are_searched_filtered_ordered_and_paged(settings):
    alerts = [alert(f"nut-{n:04}", probability=n / 2000, severity="medium") for n in range(1200)]
    bolt = alert("bolt", location="Lyon", severity="critical", probability=0.1, days_of_cover=9, supplier_id="s1")
    set_open(settings, [*alerts, bolt, alert("Écrou (m8)", reasons=["Late delivery"], days_of_cover=2)])
    async with dashboard(settings) as link:
        assert await skus(link, "size=3") == ["Écrou (m8)", "bolt", "nut-1199"]
        assert await skus(link, "location=Lyon") == await skus(link, "supplier=s1") == ["bolt"]
        assert await skus(link, "start=1200") == ["nut-0001", "nut-0000"]
        assert await skus(link, "order=risk&size=1") == ["nut-1199"]
        assert await skus(link, "order=cover&size=2") == ["Écrou (m8)", "bolt"]
        assert await skus(link, "severity=critical") == await skus(link, "search=LYON+stock") == ["bolt"]
        assert await skus(link, "search=%C3%A9crou+(") == await skus(link, "search=late") == ["Écrou (m8)"]
        assert await skus(link, "search=.*") == []
        await ensure_topics(settings)
        send(settings, SUPPLIERS, [{"supplier_id": "s1", "name": "Hex and Sons"}])
        await eventually(lambda: fetch(link + "api/alerts?search=hex+lyon")[2]["total"] == 1)
        counts = (await ask(link + "api/alerts?search=nut-00&severity=high"))[2]["counts"]
        assert counts == {"critical": 0, "high": 0, "medium": 100, "low": 0}
        for query in "size=0", "start=-1", "order=x", "severity=x":
            assert (await ask(f"{link}api/alerts?{query}"))[0] == 400


async def test_a_snooze_outlives_redis_and_ends(settings):
    alerts = [alert("bolt", location="Lyon"), alert("bolt", location="Gent")]
    set_open(settings, alerts)
    async with dashboard(settings) as link:
        assert (await ask(link + "api/alerts/snooze", SNOOZE))[0] == 200
        assert (await ask(link + "api/alerts/snooze", SNOOZE | {"seconds": 1e12}))[0] == 400
        for wrong in {"notice": 7}, {"sku": "closed"}, {"until": "2020-01-01T00:00Z"}:
            assert (await ask(link + "api/alerts/snooze", SNOOZE | wrong))[0] == 409
    with redis.Redis.from_url(settings.redis.get_secret_value()) as client:
        client.delete(*client.keys(f"{settings.prefix}*"))
    set_open(settings, alerts)
    async with dashboard(settings) as link:
        assert [row["location"] for row in (await ask(link + "api/alerts?shown=snoozed"))[2]["rows"]] == ["Lyon"]
        assert await skus(link) == ["bolt"]
        await ask(link + "api/alerts/snooze", SNOOZE | {"seconds": 0.5})
        await eventually(lambda: fetch(link + "api/alerts")[2]["total"] == 2)


async def test_other_sites_can_neither_read_nor_write(settings):
    set_open(settings, [alert("bolt", location="Lyon")])
    async with dashboard(with_section(settings, "web", names="plan.example")) as link:
        for path in "", "api/status", "metrics", "static/app.js":
            for host in "other.example", "localhost.other.example:80", "127.0.0.1.other.example", "[":
                assert (await ask(link + path, Host=host))[0] == 403
        for host in "localhost:1", "[::1]:1", "PLAN.example":
            status, headers, _ = await ask(link, Host=host)
            assert status == 200 and "default-src 'none'" in headers["Content-Security-Policy"]
        snooze = link + "api/alerts/snooze"
        for origin in "https://other.example", "http://127.0.0.1:1", "null":
            assert (await ask(snooze, SNOOZE, Origin=origin))[0] == 403
        assert (await ask(snooze, SNOOZE, Sec_Fetch_Site="same-site"))[0] == 403
        assert (await ask(snooze, SNOOZE, Content_Type="text/plain"))[0] == 415
        assert await skus(link) == ["bolt"]
        assert (await ask(snooze, SNOOZE, Origin=link.rstrip("/")))[0] == 200


async def test_a_token_guards_everything_but_metrics_and_checks(settings):
    with pytest.raises(UserError, match="needs a token"):
        Access(WebSettings(host="0.0.0.0"), Store(settings))
    async with dashboard(with_section(settings, "web", token=TOKEN)) as link:
        for path, body in ("", None), ("api/status", None), ("api/alerts/snooze", SNOOZE):
            for headers in {}, {"Authorization": "Bearer é"}, {"Cookie": "purveyor_session=9999999999.00"}:
                assert (await ask(link + path, body, **headers))[0] == 401
        assert (await ask(link + "healthz"))[0] == (await ask(link + "metrics"))[0] == 200
        assert (await ask(link + "api/samples", Authorization=f"Bearer {TOKEN}"))[0] == 200
        assert (await ask(link + "sign-in", {"token": "wrong"}))[0] == 401
        cookie = (await ask(link + "sign-in", {"token": TOKEN}))[1]["Set-Cookie"]
        assert "HttpOnly" in cookie and TOKEN not in cookie
        other = (await ask(link + "sign-in", {"token": TOKEN}))[1]["Set-Cookie"].partition(";")[0]
        cookie = cookie.partition(";")[0]
        assert (await ask(link, Cookie=cookie))[0] == 200
        assert "Max-Age=0" in (await ask(link + "sign-out", {}, Cookie=cookie))[1]["Set-Cookie"]
        assert (await ask(link, Cookie=cookie))[0] == 401
    async with dashboard(with_section(settings, "web", token=TOKEN)) as link:
        await eventually(lambda: fetch(link, Cookie=cookie)[0] == 401)
        assert (await ask(link, Cookie=other))[0] == 200


@pytest.mark.parametrize("server", ["kafka", "redis"])
async def test_it_says_which_server_is_away_and_shows_the_rest(settings, server):
    set_open(settings, [alert("bolt")])
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        away = {"kafka": address, "redis": SecretStr(f"redis://:hush@{address}")}
        async with dashboard(settings.model_copy(update={server: away[server]})) as link:
            status = (await ask(link + "api/status"))[2]
            assert status["state"] == "down" and status["findings"][0]["text"].startswith(server.title())
            assert "hush" not in str(status) and len(status["models"]) == 3
            assert (status["jobs"][0]["lag"] is None) == (server == "kafka")
            assert (await ask(link + "api/alerts"))[0] == (200 if server == "kafka" else 503)
            assert (await ask(link + "api/shortlists"))[0] == (503 if server == "kafka" else 200)
            assert (await ask(link + "healthz"))[0] == 200
