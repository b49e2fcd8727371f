"""Posting alerts to a webhook. It has its own consumer group, so a slow receiver holds up nothing else."""

import asyncio
import hmac
from base64 import b64decode, b64encode
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, date, datetime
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
from purveyor.streams.alerts import digest
from purveyor.streams.alerts.digest import SentDigest
from purveyor.streams.alerts.search import OpenAlerts
from purveyor.streams.alerts.snoozes import Notice, Snoozed, Snoozes
from purveyor.streams.kafka.batch import Batch
from purveyor.streams.kafka.transport import Feed
from purveyor.streams.retry import TRANSIENT, retry_forever
from purveyor.streams.state.alerts import open_alerts_key
from purveyor.streams.store import Store

JOB = "webhook"
_TIMEOUT = 15  # seconds for one request
_LOOK_EVERY = 2  # seconds between looks for a reminder or a digest that is due
_LOOK_EVERY_REMOTE = 30  # for reminders, since an object store charges for each listing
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
    return "v1," + b64encode(hmac.digest(key, f"{delivery}.{timestamp}.".encode() + body, "sha256")).decode()


class Webhook:
    def __init__(self, settings: Settings, redis: Redis, member: str, has_worker: Callable[[], bool]) -> None:
        assert settings.webhook.url is not None
        self._settings, self._redis, self._snoozes = settings, redis, Snoozes(settings)
        self._url, self._most = str(settings.webhook.url.get_secret_value()), settings.webhook.most
        self.feed = Feed(settings, JOB, [topics.ALERTS], member, self._most)  # type: ignore[list-item]
        self._has_worker = has_worker
        self.problems: list[str] = []
        self._fetched: asyncio.Queue[Batch] = asyncio.Queue(self._most)
        self._turn = asyncio.Lock()  # a reminder must not overtake its alert's resolution

    async def run(self) -> None:
        try:
            self._session = aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(_TIMEOUT), trust_env=True)  # proxies
            async with self._session, asyncio.TaskGroup() as duties:
                for duty in self._fetch, self._forward, self._remind:
                    duties.create_task(duty())
                if self._settings.webhook.digest_at is not None:
                    duties.create_task(self._send_digests())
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
                await self._deliver([alert for alert in alerts if _is_news(alert, snoozed)])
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
        """Send the alerts that are still open, and no worse, when their snooze ends."""
        while True:
            await asyncio.sleep(_LOOK_EVERY if Store(self._settings).is_local else _LOOK_EVERY_REMOTE)
            await self.feed.commit()  # in case the last one failed
            with suppress(*TRANSIENT):
                async with self._turn:
                    if ended := await asyncio.to_thread(self._snoozes.ended):
                        notices = {snooze.subject for snooze in ended}
                        shown = await self._redis.hmget(open_alerts_key(self._settings), [key for key, _ in notices])
                        await self._deliver([alert for alert in _parse(shown) if Notice.of(alert) in notices])
                        for snooze in ended:
                            await asyncio.to_thread(self._snoozes.forget, snooze)

    async def _send_digests(self) -> None:
        store = Store(self._settings)
        last = await retry_forever("reading the last digest", partial(asyncio.to_thread, SentDigest.read, store))
        while True:
            if day := digest.due(self._settings.webhook, last, datetime.now(UTC)):
                last = await retry_forever("making the digest", partial(self._send_digest, day, last))
                await retry_forever("recording the digest", partial(asyncio.to_thread, last.write, store))
            await asyncio.sleep(_LOOK_EVERY)

    async def _send_digest(self, day: date, last: SentDigest) -> SentDigest:
        """It waits for a worker, since without one Redis may have lost alerts that are still open."""
        while not self._has_worker():
            await asyncio.sleep(_LOOK_EVERY)
        alerts = await OpenAlerts.read(self._redis, self._settings)
        snoozed = await asyncio.to_thread(self._snoozes.active)
        figures = digest.figures(day, alerts, snoozed, last)
        urgent = alerts.showing("active", snoozed).page(snoozed, size=self._most)
        head = {"id": topics.message_id("digest", day.isoformat()), "text": digest.sentence(figures), "digest": figures}
        while not await self._send(head, urgent):
            urgent = urgent[: self._most]
        return SentDigest(day=day, notices=alerts.notices())

    async def _deliver(self, alerts: list[Alert]) -> None:
        while alerts and self._settings.webhook.digest_at is None:
            group = alerts[: self._most]
            counts = Counter(alert["status"] for alert in group)
            text = f"Backorder alerts: {counts['firing']} firing, {counts['resolved']} resolved."
            if await self._send({"id": topics.message_id(*(alert["id"] for alert in group)), "text": text}, group):
                alerts = alerts[len(group) :]

    async def _send(self, head: dict[str, Any], alerts: list[Alert]) -> bool:
        """Until the receiver takes them. False if it wants fewer at once, which `_most` then says."""
        retrying = AsyncRetrying(retry=retry_if_exception_type(_Failed), wait=_pause, before_sleep=self._report)
        if not await retrying(self._post, head, alerts):
            self._most = len(alerts) // 2
            return False
        metrics.WEBHOOK_ALERTS.inc(len(alerts))
        self.problems = []
        return True

    async def _post(self, head: dict[str, Any], alerts: list[Alert]) -> bool:
        delivery, now = head["id"], str(int(time()))
        body = msgspec.json.encode({"format": 1, **head, "alerts": alerts})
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


def _is_news(alert: Alert, snoozed: Snoozed) -> bool:
    return alert["status"] != "firing" or (alert.get("change") != "eased" and Notice.of(alert) not in snoozed)
