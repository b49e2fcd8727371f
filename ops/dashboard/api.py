"""The page's API: the service's status, and the calls of each view."""

import asyncio
from collections import deque
from time import time

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import BaseModel, ValidationError

from purveyor.ops.dashboard import gauges
from purveyor.ops.dashboard.access import refusal
from purveyor.ops.dashboard.alerts import AlertsApi
from purveyor.ops.dashboard.answers import AnswersApi
from purveyor.ops.dashboard.items import ItemsApi
from purveyor.ops.dashboard.letters import LettersApi
from purveyor.ops.dashboard.replies import json_reply
from purveyor.ops.status.findings import Json
from purveyor.ops.status.survey import Survey
from purveyor.schemas.errors import UserError
from purveyor.streams.alerts.planning import Planner
from purveyor.streams.retry import TRANSIENT

_SAMPLE_EVERY = 2  # seconds
_SAMPLES = 3600 // _SAMPLE_EVERY


class _Since(BaseModel):
    since: float = 0


@web.middleware
async def explain_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except ValidationError as error:
        return refusal(400, "; ".join(f"{'.'.join(map(str, one['loc']))}: {one['msg']}" for one in error.errors()))
    except UserError as error:
        return refusal(409, str(error))
    except web.HTTPServiceUnavailable as error:
        return refusal(503, error.text or "")
    except TRANSIENT as error:
        return refusal(503, f"Kafka or the store is not answering ({type(error).__name__}).")


class Api:
    def __init__(self, survey: Survey, planner: Planner) -> None:
        self._survey, self._settings = survey, survey.settings
        self._answers = AnswersApi(self._settings, survey.redis)
        self._samples: deque[Json] = deque(maxlen=_SAMPLES)
        alerts = AlertsApi(survey, self._answers.directory.entries)
        self.routes = [
            web.get("/api/status", self._status),
            web.get("/api/samples", self._history),
            *alerts.routes,
            *ItemsApi(survey, planner, alerts).routes,
            *self._answers.routes,
            *LettersApi(survey).routes,
        ]

    async def follow(self) -> None:
        async with asyncio.TaskGroup() as duties:
            for duty in self._survey.follow, self._answers.follow, self._sample:
                duties.create_task(duty())

    async def _sample(self) -> None:
        await self._survey.processes.tried.wait()
        while True:
            summary = self._survey.summary()
            gauges.update(summary, self._survey.alerts.value)
            jobs = [job for job in summary["jobs"] if job["role"] == "worker"]
            self._samples.append(
                {"at": time()} | {of: {job["name"]: job[of] for job in jobs} for of in ("rate", "lag")}
            )
            await asyncio.sleep(_SAMPLE_EVERY)

    async def _status(self, request: web.Request) -> web.Response:
        for source in self._survey.lag, self._survey.processes, self._survey.models:
            await source.tried.wait()
        summary = self._survey.summary()
        if "brief" in request.query:  # the models' histories are most of it
            del summary["models"]
            summary["signed_in"] = self._settings.web.token is not None
        return json_reply(summary)

    async def _history(self, request: web.Request) -> web.Response:
        since = _Since.model_validate(request.query).since
        return json_reply([sample for sample in self._samples if sample["at"] > since])
