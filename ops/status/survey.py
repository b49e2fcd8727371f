"""Everything that is known of the service. Each part is read by itself, so one outage hides nothing else."""

import asyncio
from contextlib import suppress
from dataclasses import asdict
from datetime import UTC, datetime
from functools import partial
from typing import Any, Self

from purveyor.ops.status import learning
from purveyor.ops.status.findings import Json, findings, state_of
from purveyor.ops.status.source import Source
from purveyor.schemas import topics
from purveyor.schemas.settings import Settings
from purveyor.streams.agents import JOBS
from purveyor.streams.alerts.search import OpenAlerts
from purveyor.streams.alerts.snoozes import Snoozes
from purveyor.streams.archive.archiver import ARCHIVED
from purveyor.streams.archive.files import Archive
from purveyor.streams.archive.origin import GENERATION, MISSED, Generation, Missed
from purveyor.streams.dead_letters.read import RecentLetters
from purveyor.streams.federation.status import described, recent_rounds
from purveyor.streams.kafka.lag import Lag, LagMeter
from purveyor.streams.monitoring.heartbeat import SILENT_AFTER, heartbeats
from purveyor.streams.retry import TRANSIENT
from purveyor.streams.state.lease import Lease
from purveyor.streams.state.redis import connect_redis
from purveyor.streams.store import Store

_ROLES = {"archive": "trainer", "webhook": "dashboard"}  # who runs the groups that workers do not


class Survey:
    """Use it with `async with`."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self.redis, self.snoozes = settings, connect_redis(settings), Snoozes(settings)
        self._groups = {job.name: [topic.name for topic in job.topics] for job in JOBS}
        self._archive: str | None = None  # the archiver's job, which is named for its store
        if settings.webhook.url:
            self._groups["webhook"] = [topics.ALERTS.name]
        self._meter, self._letters = LagMeter(settings), RecentLetters(settings)
        self._store = Store(settings)
        pace = 1 if self._store.is_local else 15  # an object store charges for each listing
        self.lag = Source(self._lag, every=1.5, patience=10)
        self.processes = Source(partial(heartbeats, self.redis, settings), every=1, patience=5)
        self.alerts = Source(partial(OpenAlerts.read, self.redis, settings), every=2, patience=120, share=0.05)
        self.snoozed = Source(partial(asyncio.to_thread, self.snoozes.active), every=2 * pace, patience=20, share=0.05)
        self.letters = Source(self._letters.refresh, every=4 * pace, patience=60, share=0.1)
        self.models = Source(self._models, every=3 * pace, patience=30, share=0.05)
        self.history = Source(partial(asyncio.to_thread, self._history), every=3 * pace, patience=30)
        self.federation = Source(self._rounds, every=5, patience=20, share=0.1)
        self._of_kafka: list[Source[Any]] = [self.letters, self.federation]
        self._others: list[Source[Any]] = [self.processes, self.alerts, self.snoozed, self.models, self.history]

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._meter.close()
        with suppress(*TRANSIENT):
            await self.redis.aclose()

    async def refresh(self) -> None:
        async def ask_kafka() -> None:
            await self.lag.refresh()
            if not self.lag.problem:
                await asyncio.gather(*(source.refresh() for source in self._of_kafka))

        await asyncio.gather(ask_kafka(), *(source.refresh() for source in self._others))

    async def follow(self) -> None:
        async with asyncio.TaskGroup() as duties:
            for source in self.lag, *self._of_kafka, *self._others:
                duties.create_task(source.follow())

    def summary(self) -> Json:
        """What `purveyor status --json` writes. A part that cannot be read is null."""
        beats = self.processes.value
        summary: Json = {
            "servers": {
                "kafka": self.lag.problem,
                "redis": self.processes.problem,
                "store": self.models.problem or self.snoozed.problem,
            },
            "processes": beats and [one.model_dump(exclude={"format", "at"}) for one in beats],
            "alerts": self._alerts(),
            "models": self.models.value,
            "federation": self.federation.value,
            "dead_letters": self._dead_letters(),
            "kafka_history": self.history.value,
        }
        for process in summary["processes"] or ():
            process["silent"] = process["age"] > SILENT_AFTER
        summary["jobs"] = [self._job(name) for name in self.lag.last or self._groups]
        parts: dict[str, Source[Any]] = {
            "open alerts": self.alerts,
            "dead letters": self.letters,
            "federation's rounds": self.federation,
        }
        found = findings(summary, self.settings, {name: one.problem for name, one in parts.items() if one.problem})
        head = {"format": 1, "at": datetime.now(UTC).isoformat(), "state": state_of(found)}
        return head | {"findings": [asdict(finding) for finding in found]} | summary

    def _job(self, name: str) -> Json:
        lags, beats, role = (self.lag.value or {}).get(name), self.processes.value, _ROLES.get(name, "worker")
        fresh = [one for one in beats or () if one.role == role and one.age <= SILENT_AFTER]
        rate = sum(one.rates.get(topic, 0) for one in fresh for topic in self._groups.get(name, ()))
        return {
            "name": name,
            "role": role,
            "rate": rate if beats is not None and role == "worker" else None,
            "lag": lags and sum(lag.messages for lag in lags.values()),
            "stuck": lags and max(lag.stuck for lag in lags.values()),
            "topics": lags and {topic: asdict(lag) for topic, lag in lags.items()},
        }

    def _alerts(self) -> Json | None:
        if (alerts := self.alerts.value) is None:
            return None
        active = alerts.showing("active", self.snoozed.last or {})
        return {"open": len(active), "snoozed": len(alerts) - len(active), **active.counts()}

    def _dead_letters(self) -> Json | None:
        if self.letters.value is None:
            return None
        waiting = self._letters.waiting
        return {"waiting": waiting.total(), "topics": waiting, "older": self._letters.older}

    async def _models(self) -> list[Json]:
        """A run whose lease has lapsed is not `running` but `interrupted`."""
        await asyncio.to_thread(self._store.check)
        self._archive = await asyncio.to_thread(Archive(self.settings).job)
        models = await asyncio.to_thread(learning.models, self.settings)
        for model in models:
            with suppress(*TRANSIENT):
                if model["running"] and await Lease(self.redis, self.settings, model["kind"]).is_free():
                    model["running"], model["interrupted"] = None, model["running"]
        return models

    def _history(self) -> Json:
        """When Kafka or the store was last found to have gone back, and the messages that expired unread."""
        generation, missed = self._store.document(Generation, GENERATION), self._store.document(Missed, MISSED)
        return {
            "recovered_at": generation.at and generation.at.isoformat(),
            **missed.model_dump(mode="json", include={"gaps"}),
        }

    async def _lag(self) -> dict[str, dict[str, Lag]]:
        with suppress(TimeoutError):
            await asyncio.wait_for(self.models.tried.wait(), 2)
        archive = {self._archive: [topic.name for topic in ARCHIVED]} if self._archive else {}
        lags = await self._meter.measure(self._groups | archive)
        return {"archive" if job in archive else job: lag for job, lag in lags.items()}

    async def _rounds(self) -> list[Json]:
        """Newest first."""
        return [described(call) for call in reversed(await recent_rounds(self.settings))]
