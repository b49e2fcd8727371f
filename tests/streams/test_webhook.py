import asyncio
import base64
import hashlib
import hmac
import json
from contextlib import asynccontextmanager
from datetime import timedelta
from types import SimpleNamespace

import pytest
from aiohttp import test_utils, web
from structlog.testing import capture_logs

from purveyor.schemas.settings.webhook import WebhookSettings
from purveyor.schemas.topics import ALERTS
from purveyor.streams.alerts.snoozes import Snoozes
from purveyor.streams.alerts.webhook import Webhook, signature
from purveyor.streams.kafka.cluster import ensure_topics
from purveyor.streams.shutdown import cancel
from purveyor.streams.state.redis import connect_redis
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
async def delivering(settings, receiver, **options):
    settings = with_section(settings, "webhook", url=receiver.url, **{"wait": 0.2} | options)
    async with connect_redis(settings) as redis:
        webhook = Webhook(settings, redis, "member")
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


async def test_a_snoozed_alert_comes_when_its_snooze_ends_if_it_is_still_open(settings, receiver):
    snoozes = Snoozes(settings)
    for sku in "open", "over":
        snoozes.set(sku, None, timedelta(hours=1))
    set_open(settings, [alert("open")])
    send(settings, ALERTS, [alert("open"), alert("over"), alert("over", status="resolved")], key="one partition")
    async with delivering(settings, receiver):
        await eventually(lambda: receiver.taken)
        assert taken(receiver) == [("over", "resolved")]
        for sku in "open", "over":
            snoozes.set(sku, None, timedelta(0))
        await eventually(lambda: not snoozes.ended())
    assert taken(receiver) == [("over", "resolved"), ("open", "firing")]


def test_a_standard_secret_is_a_key_in_base64():
    key = bytes(range(200, 231))
    digest = base64.b64encode(hmac.digest(key, b"id.5.{}", "sha256")).decode()
    for written in base64.b64encode(key).decode(), base64.b64encode(key).decode().rstrip("="):
        assert signature(WebhookSettings(secret="whsec_" + written).secret.get_secret_value(), "id", "5", b"{}") == (
            "v1," + digest
        )
    with pytest.raises(ValueError, match="Base64"):
        WebhookSettings(secret="whsec_not base64")
