"""Posting alerts to a webhook. It has its own consumer group, so a slow receiver holds up nothing else."""

import asyncio
import hmac
from base64 import b64decode, b64encode
from collections import Counter
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from time import time
from typing import Any

import aiohttp
import msgspec
import structlog
from pydantic import ValidationError
from redis.asyncio import Redis
from tenacity import AsyncRetrying, RetryCallState, retry_if_exception_type, wait_exponential

from purveyor.schemas import topics
from purveyor.schemas.outputs import BackorderAlert
from purveyor.schemas.settings import Settings
from purveyor.streams import metrics
from purveyor.streams.alerts.snoozes import Snoozes
from purveyor.streams.kafka.batch import Batch
from purveyor.streams.kafka.transport import Feed
from purveyor.streams.retry import TRANSIENT, retry_forever
from purveyor.streams.state.alerts import open_alerts_key, state_keys

JOB = "webhook"
_TIMEOUT = 15  # seconds for one request
_REMIND_EVERY = 2  # seconds
_BACKOFF = wait_exponential(multiplier=0.5, max=60)
_LONGEST_RETRY_AFTER = 240  # seconds; a consumer that does not poll for 300 leaves its group

Alert = dict[str, Any]

log = structlog.get_logger()


class _Failed(Exception):
    """Its text is safe to show. aiohttp's errors are not, since they can hold the URL."""

    def __init__(self, reason: str, retry_after: str = "") -> None:
        super().__init__(reason)
        self.pause = min(float(retry_after), _LONGEST_RETRY_AFTER) if retry_after.isdecimal() else 0


def signature(secret: str, delivery: str, timestamp: str, body: bytes) -> str:
    """As Standard Webhooks has it, a secret that begins `whsec_` is the key in Base64."""
    key = b64decode(secret.removeprefix("whsec_") + "==") if secret.startswith("whsec_") else secret.encode()
    digest = hmac.digest(key, f"{delivery}.{timestamp}.".encode() + body, "sha256")
    return "v1," + b64encode(digest).decode()


class Webhook:
    def __init__(self, settings: Settings, redis: Redis, member: str) -> None:
        assert settings.webhook.url is not None
        self._settings, self._redis, self._snoozes = settings, redis, Snoozes(settings)
        self._url, self._most = str(settings.webhook.url.get_secret_value()), settings.webhook.most
        self.feed = Feed(settings, JOB, [topics.ALERTS], member, self._most)  # type: ignore[list-item]
        self.problems: list[str] = []
        self._fetched: asyncio.Queue[Batch] = asyncio.Queue(self._most)
        self._turn = asyncio.Lock()  # a reminder must not overtake its alert's resolution

    async def run(self) -> None:
        try:
            self._session = aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(_TIMEOUT), trust_env=True)  # proxies
            async with self._session, asyncio.TaskGroup() as duties:
                for duty in self._fetch, self._forward, self._remind:
                    duties.create_task(duty())
        finally:
            await self.feed.stop()

    async def _fetch(self) -> None:
        async for batch in self.feed.batches():
            await self._fetched.put(batch)

    async def _forward(self) -> None:
        """Offsets are committed only after the receiver has taken the alerts."""
        while True:
            batches = await self._group()
            snoozed = await retry_forever("reading snoozes", partial(asyncio.to_thread, self._snoozes.active))
            current = [batch for batch in batches if batch.done is self.feed.done]  # the others will be read again
            alerts = _parse([record.value for batch in current for record in batch.records])
            async with self._turn:
                await self._deliver([one for one in alerts if one["status"] != "firing" or _key(one) not in snoozed])
            for batch in batches:
                self.feed.acknowledge(batch)
            await self.feed.commit()

    async def _group(self) -> list[Batch]:
        batches = [await self._fetched.get()]
        with suppress(TimeoutError):
            async with asyncio.timeout(self._settings.webhook.wait):
                while sum(map(len, batches)) < self._most:
                    batches.append(await self._fetched.get())
        return batches

    async def _remind(self) -> None:
        """Send the alerts that are still open when their snooze ends."""
        while True:
            await asyncio.sleep(_REMIND_EVERY)
            await self.feed.commit()  # in case the last one failed
            with suppress(*TRANSIENT):
                async with self._turn:
                    if ended := await asyncio.to_thread(self._snoozes.ended):
                        keys = [snooze.key for snooze in ended]
                        await self._deliver(_parse(await self._redis.hmget(open_alerts_key(self._settings), keys)))
                        for snooze in ended:
                            await asyncio.to_thread(self._snoozes.forget, snooze)

    async def _deliver(self, alerts: list[Alert]) -> None:
        retrying = AsyncRetrying(retry=retry_if_exception_type(_Failed), wait=_pause, before_sleep=self._report)
        while alerts:
            group = alerts[: self._most]
            if await retrying(self._post, group):
                metrics.WEBHOOK_ALERTS.inc(len(group))
                alerts, self.problems = alerts[len(group) :], []
            else:
                self._most = len(group) // 2

    async def _post(self, alerts: list[Alert]) -> bool:
        """False if the receiver wants fewer at once."""
        delivery, now = topics.message_id(*(alert["id"] for alert in alerts)), str(int(time()))
        counts = Counter(alert["status"] for alert in alerts)
        text = f"Backorder alerts: {counts['firing']} firing, {counts['resolved']} resolved."
        body = msgspec.json.encode({"format": 1, "id": delivery, "text": text, "alerts": alerts})
        headers = {"Content-Type": "application/json", "Webhook-Id": delivery, "Webhook-Timestamp": now}
        if secret := self._settings.webhook.secret:
            headers["Webhook-Signature"] = signature(secret.get_secret_value(), delivery, now, body)
        try:
            async with self._session.post(self._url, data=body, headers=headers, allow_redirects=False) as response:
                if response.status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE and len(alerts) > 1:
                    return False
                if response.status >= HTTPStatus.MULTIPLE_CHOICES:
                    raise _Failed(f"HTTP {response.status}", response.headers.get("Retry-After", ""))
        except (aiohttp.ClientError, OSError) as error:
            raise _Failed(type(error).__name__) from None
        return True

    def _report(self, state: RetryCallState) -> None:
        reason = str(state.outcome and state.outcome.exception())
        self.problems = [f"the webhook is failing ({reason}), and alerts wait for it"]
        metrics.WEBHOOK_FAILURES.inc()
        if state.attempt_number.bit_count() == 1:  # ever more rarely
            log.warning("retrying", doing="posting to the webhook", attempt=state.attempt_number, error=reason)


def _pause(state: RetryCallState) -> float:
    failure = state.outcome and state.outcome.exception()
    return max(_BACKOFF(state), failure.pause if isinstance(failure, _Failed) else 0)


def _parse(values: list[Any]) -> list[Alert]:
    """Each alert once, leaving out whatever else was written to the topic."""
    alerts = {}
    for value in values:
        with suppress(ValidationError, msgspec.DecodeError):
            name = BackorderAlert.model_validate_json(value or b"").id
            alerts[name] = msgspec.json.decode(value)
    return list(alerts.values())


def _key(alert: Alert) -> str:
    return state_keys([alert["sku"]], [alert["location"]])[0]
