"""Helpers for tests of what can be seen of the service."""

import asyncio
import json
import time
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

import redis

from purveyor.streams.state.alerts import open_alerts_key, state_keys
from tests.running import wait_for


def alert(sku, **fields):
    return {
        "id": f"{sku}-{fields.get('location')}-{fields.get('status', 'firing')}",
        "sku": sku,
        "location": None,
        "status": "firing",
        "probability": 0.5,
        "severity": "high",
        "as_of": "2026-03-01T00:00:00Z",
        "reasons": ["Out of stock"],
        "model_version": "v1",
        "basis": "model",
        **fields,
    }


def set_open(settings, alerts):
    """As a worker would."""
    keys = state_keys([one["sku"] for one in alerts], [one["location"] for one in alerts])
    with redis.Redis.from_url(settings.redis.get_secret_value()) as client:
        client.hset(open_alerts_key(settings), mapping=dict(zip(keys, map(json.dumps, alerts), strict=True)))


def with_section(settings, name, **fields):
    return settings.model_copy(update={name: type(getattr(settings, name))(**fields)})


def fetch(url, body=None, **headers):
    """The status, the headers and the body, parsed if it is JSON. A body makes it a POST."""
    headers = {"Content-Type": "application/json"} | {name.replace("_", "-"): text for name, text in headers.items()}
    request = Request(url, None if body is None else json.dumps(body).encode(), headers)
    try:
        response = build_opener(ProxyHandler({})).open(request, timeout=60)
    except HTTPError as refusal:
        response = refusal
    with response:
        is_json = response.headers.get_content_type() == "application/json"
        return response.status, response.headers, json.load(response) if is_json else response.read().decode()


async def ask(url, body=None, **headers):
    return await asyncio.to_thread(fetch, url, body, **headers)


async def eventually(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not (result := await asyncio.to_thread(condition)):
        assert time.monotonic() < deadline, "timed out"
        await asyncio.sleep(0.05)
    return result


def link_of(process):
    """From its log."""

    def logged():
        with open(process.log) as log:
            return next((json.loads(line)["at"] for line in log if '"at": "http' in line), None)

    return wait_for(logged)
