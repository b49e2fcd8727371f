import asyncio
import base64
import hashlib
import hmac
import json
from contextlib import asynccontextmanager
from datetime import date, datetime, timedelta
from types import SimpleNamespace

import pytest
from aiohttp import test_utils, web
from structlog.testing import capture_logs

from purveyor.schemas.settings.webhook import WebhookSettings
from purveyor.schemas.topics import ALERTS
from purveyor.streams.alerts.digest import SentDigest, due
from purveyor.streams.alerts.snoozes import Snoozes
from purveyor.streams.alerts.webhook import Webhook, signature
from purveyor.streams.kafka.cluster import ensure_topics
from purveyor.streams.shutdown import cancel
from purveyor.streams.state.redis import connect_redis
from purveyor.streams.store import Store
from tests.running import send
from tests.watching import alert, eventually, set_open, with_section


@pytest.fixture
async def receiver(settings):
    """It answers with the status that `answer` gives for a request's alerts."""
    state = SimpleNamespace(requests=[], taken=[], answer=lambda alerts: 200)

    async def receive(request):
        body = await request.read()
        state.requests.append((request.headers, body))
        alerts = json.loads(body)["alerts"]
        if (status := state.answer(alerts)) == 200:
            state.taken.append([(one["sku"], one["status"]) for one in alerts])
        return web.Response(status=status, headers={"Location": "/elsewhere"})

    await ensure_topics(settings)
    async with test_utils.RawTestServer(receive) as server:
        state.url = str(server.make_url("/hooks/hush-path?key=hush-key"))
        yield state


@asynccontextmanager
async def delivering(settings, receiver, workers=(), **options):
    settings = with_section(settings, "webhook", url=receiver.url, **{"wait": 0.2} | options)
    async with connect_redis(settings) as redis:
        webhook = Webhook(settings, redis, "member", lambda: bool(workers))
        task = asyncio.create_task(webhook.run())
        try:
            yield webhook
        finally:
            await cancel(task)
    assert task.cancelled()


def taken(receiver):
    return [one for request in receiver.taken for one in request]


async def test_alerts_are_grouped_signed_and_split_when_too_large(settings, receiver):
    receiver.answer = lambda alerts: 413 if len(alerts) > 5 else 200
    send(settings, ALERTS, [b"no alert", *(alert(f"s{n}") for n in range(20))], key="one partition")
    async with delivering(settings, receiver, most=10, secret="shared"):
        await eventually(lambda: len(taken(receiver)) == 20)
    assert taken(receiver) == [(f"s{n}", "firing") for n in range(20)]
    assert len(receiver.taken) < 10
    for headers, body in receiver.requests:
        signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + body
        digest = hmac.new(b"shared", signed, hashlib.sha256).digest()
        assert headers["webhook-signature"] == f"v1,{base64.b64encode(digest).decode()}"


async def test_the_proxy_in_the_environment_is_used(settings, receiver, monkeypatch):
    for name in "no_proxy", "NO_PROXY", "HTTP_PROXY":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", receiver.url.partition("/hooks")[0])  # the receiver plays the proxy
    send(settings, ALERTS, [alert("a")])
    async with delivering(settings, SimpleNamespace(url="http://receiver.invalid/hook")):
        await eventually(lambda: taken(receiver))
    assert receiver.requests[0][0]["Host"] == "receiver.invalid"


async def test_nothing_is_lost_to_a_failing_receiver_or_a_restart(settings, receiver):
    statuses = iter([500, 302, 401])
    receiver.answer = lambda alerts: next(statuses, 503)
    send(settings, ALERTS, [alert("a"), alert("a", status="resolved")])
    with capture_logs() as logs:
        async with delivering(settings, receiver) as webhook:
            await eventually(lambda: "HTTP 401" in str(webhook.problems))
    assert len({headers["webhook-id"] for headers, _ in receiver.requests}) == 1
    assert "HTTP 302" in str(logs) and "hush" not in str(logs)

    receiver.answer = lambda alerts: 200
    async with delivering(settings, receiver) as webhook:
        await eventually(lambda: sum(webhook.feed.done.values()) == 2)
    async with delivering(settings, receiver):
        send(settings, ALERTS, [alert("b")])
        await eventually(lambda: len(taken(receiver)) >= 3)
    assert taken(receiver) == [("a", "firing"), ("a", "resolved"), ("b", "firing")]


async def test_a_snoozed_alert_comes_when_its_snooze_ends_if_it_is_still_open_and_no_worse(settings, receiver):
    snoozes, first = Snoozes(settings), [alert(sku, notice=1) for sku in ("open", "over", "worse")]
    for one in first:
        snoozes.set(one, timedelta(hours=1))
    worse = alert("worse", id="2", notice=2, change="worsened")
    set_open(settings, [first[0], worse])
    later = alert("better", change="eased"), alert("over", status="resolved", notice=1), worse
    send(settings, ALERTS, [*first, *later], key="one partition")
    async with delivering(settings, receiver):
        await eventually(lambda: len(taken(receiver)) == 2)
        for one in first:
            snoozes.set(one, timedelta(0))
        await eventually(lambda: not snoozes.ended())
    assert taken(receiver) == [("over", "resolved"), ("worse", "firing"), ("open", "firing")]


async def test_a_digest_comes_once_a_day_in_place_of_the_changes(settings, receiver):
    alerts = [alert(sku, notice=2, value_at_risk=value) for sku, value in {"a": 1, "b": 30, "c": 20, "d": 9}.items()]
    set_open(settings, alerts)
    send(settings, ALERTS, alerts)
    Snoozes(settings).set(alerts[3], timedelta(hours=1))
    SentDigest(day=date(2026, 1, 1), notices={":a": 2, ":b": 1, ":gone": 1}).write(Store(settings))
    receiver.answer = lambda alerts: 413 if len(alerts) > 2 else 200
    async with delivering(settings, receiver, workers := [], digest_at="00:00") as webhook:
        await eventually(lambda: sum(webhook.feed.done.values()) == 4)
        assert not receiver.requests  # no worker vouches for what Redis holds
        workers.append("one")
        await eventually(lambda: SentDigest.read(Store(settings)).day > date(2026, 1, 1))
    assert receiver.taken == [[("b", "firing")]]
    body = json.loads(receiver.requests[-1][1])
    figures = {"open": 3, "high": 3, "value_at_risk": 51, "snoozed": 1, "new_or_worse": 2, "closed": 1}
    assert body["digest"].items() >= figures.items() and "3 open (0 critical), 1 snoozed" in body["text"]


@pytest.mark.parametrize(
    ("now", "day"),
    [("03-01T21:59", None), ("03-01T22:00", 2), ("03-02T14:59", 2), ("03-02T15:00", None), ("03-01T10:00", None)],
)
def test_a_digest_is_due_from_its_time_to_the_end_of_the_day_in_its_zone(now, day):
    wanted, last = WebhookSettings(digest_at="07:00", timezone="Asia/Tokyo"), SentDigest(day=date(2026, 3, 1))
    assert due(wanted, last, datetime.fromisoformat(f"2026-{now}Z")) == (day and date(2026, 3, day))


def test_a_standard_secret_is_a_key_in_base64():
    key = bytes(range(200, 231))
    digest = base64.b64encode(hmac.digest(key, b"id.5.{}", "sha256")).decode()
    for written in base64.b64encode(key).decode(), base64.b64encode(key).decode().rstrip("="):
        assert signature(WebhookSettings(secret="whsec_" + written).secret.get_secret_value(), "id", "5", b"{}") == (
            "v1," + digest
        )
    with pytest.raises(ValueError, match="Base64"):
        WebhookSettings(secret="whsec_not base64")
