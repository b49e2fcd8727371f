"""What the page asks for and changes."""

import asyncio
from collections import deque
from time import time
from typing import Literal

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from purveyor.ops.dashboard import gauges
from purveyor.ops.dashboard.access import refusal
from purveyor.ops.dashboard.alerts import AlertsApi
from purveyor.ops.dashboard.answers import AnswersApi
from purveyor.ops.dashboard.replies import Paged, json_reply
from purveyor.ops.status.findings import Json
from purveyor.ops.status.survey import Survey
from purveyor.schemas import limits
from purveyor.schemas.errors import UserError
from purveyor.schemas.fields import Id
from purveyor.streams.dead_letters.replay import replay
from purveyor.streams.retry import TRANSIENT

_SAMPLE_EVERY = 2  # seconds
_SAMPLES = 3600 // _SAMPLE_EVERY


class _LettersAsked(Paged):
    shown: Literal["waiting", "all"] = "waiting"


class _Since(BaseModel):
    since: float = 0


class _ReplayRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")
    ids: list[Id] | Literal["all"] = Field(max_length=limits.LIST_LENGTH)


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
    def __init__(self, survey: Survey) -> None:
        self._survey, self._settings = survey, survey.settings
        self._answers = AnswersApi(self._settings, survey.redis)
        self._samples: deque[Json] = deque(maxlen=_SAMPLES)
        self.routes = [
            web.get("/api/status", self._status),
            web.get("/api/samples", self._history),
            *AlertsApi(survey, self._answers.directory.entries).routes,
            *self._answers.routes,
            web.get("/api/dead-letters", self._letters),
            web.post("/api/dead-letters/replay", self._replay),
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

    async def _letters(self, request: web.Request) -> web.Response:
        asked, source = _LettersAsked.model_validate(request.query), self._survey.letters
        await source.tried.wait()
        if source.last is None:
            return refusal(503, f"Dead letters are kept in Kafka, which is not answering ({source.problem}).")
        letters = [one for one in source.last if asked.shown == "all" or not one["replayed_at"]]
        for word in set(asked.search.lower().split()):
            letters = [one for one in letters if word in f"{one['topic']} {one['reason']} {one['preview']}".lower()]
        rows = letters[asked.start : asked.start + asked.size]
        return json_reply({"total": len(letters), "stale": bool(source.problem), "rows": rows})

    async def _replay(self, request: web.Request) -> web.Response:
        asked = _ReplayRequest.model_validate_json(await request.read())
        outcome = await replay(self._settings, None if asked.ids == "all" else asked.ids)
        await self._survey.letters.refresh()
        return json_reply(outcome)
