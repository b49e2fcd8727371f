"""Shortlists and recommendations over HTTP: the calls of the OpenAPI document, and those of the page."""

import asyncio
from collections import OrderedDict
from datetime import UTC, datetime
from functools import partial
from secrets import token_hex
from typing import Any

import msgspec
from aiohttp import web
from pydantic import BaseModel
from redis.asyncio import Redis

from purveyor.models.suppliers.shortlist.message_size import Ranking
from purveyor.models.suppliers.shortlist.shortlist import as_things_stand
from purveyor.ops import spreadsheet, supplier_service
from purveyor.ops.dashboard.access import refusal
from purveyor.ops.dashboard.answer_index import AnswerIndex
from purveyor.ops.dashboard.replies import Paged, json_reply, workbook_reply
from purveyor.schemas import contract
from purveyor.schemas.decoding import Rejected, decode
from purveyor.schemas.fields import Label
from purveyor.schemas.inputs import ProcurementEvent
from purveyor.schemas.settings import Settings
from purveyor.schemas.topics import EVENTS, RANKINGS, RECOMMENDATIONS, Topic
from purveyor.streams.retry import retry_forever

_PATIENCE = 8  # seconds that a request waits for a server
_TRIALS = 20  # of the latest shortlists that were asked for here are kept, so that the page can export one


class _Browsed(Paged):
    id: Label = ""  # of the event or buyer to give in full; the first of the page if empty


class _Exported(BaseModel):
    id: Label  # of an event, or of an answer that was asked for here


class AnswersApi:
    def __init__(self, settings: Settings, redis: Redis) -> None:
        self._job, self._index = supplier_service.supplier_job(settings, redis), AnswerIndex(settings)
        self.directory = self._job.context.suppliers
        self._trials: OrderedDict[str, Ranking] = OrderedDict()
        self.routes = [
            web.get("/api/openapi.json", self._document),
            web.post("/api/shortlists", self._ask),
            web.get("/api/shortlist.xlsx", self._export),
        ]
        for path, topic in ("/api/shortlists", RANKINGS), ("/api/recommendations", RECOMMENDATIONS):
            self.routes += [
                web.get(path, partial(self._browse, topic)),
                web.get(path + "/{id:.+}", partial(self._latest, topic)),
            ]

    async def follow(self) -> None:
        await asyncio.gather(supplier_service.follow(self._job), self._index.follow(), self._keep_up())

    async def _keep_up(self) -> None:
        """So that no request has to wait while a new model or a flood of outcomes is taken in."""
        while True:
            await retry_forever(
                "following outcomes", partial(self._job.use, lambda shortlister: shortlister.eligibility)
            )
            await asyncio.sleep(1)

    async def _document(self, _: web.Request) -> web.Response:
        return json_reply(contract.openapi())

    async def _ask(self, request: web.Request) -> web.Response:
        (event,) = decode(EVENTS, [await request.read()])
        if not isinstance(event, ProcurementEvent):
            return refusal(400, event.reason if isinstance(event, Rejected) else "Send one event as a JSON object.")
        event.created_at = event.created_at or datetime.now(UTC)
        async with asyncio.timeout(_PATIENCE):
            await self._job.start()
        ranking = await self._job.use(lambda shortlister: next(shortlister.answers([event], [token_hex(12)])))
        self._trials[ranking["id"]] = ranking
        if len(self._trials) > _TRIALS:
            self._trials.popitem(last=False)
        return json_reply(ranking)

    async def _latest(self, topic: Topic[Any], request: web.Request) -> web.Response:
        async with asyncio.timeout(_PATIENCE):
            await self._index.caught_up[topic].wait()
        found = await self._find(topic, key := request.match_info["id"])
        return json_reply(found["answer"]) if found else _no_answer(topic, key)

    async def _browse(self, topic: Topic[Any], request: web.Request) -> web.Response:
        asked = _Browsed.model_validate(request.query)
        async with asyncio.timeout(_PATIENCE):
            await self._index.opened[topic].wait()
        total, rows = await self._index.search(topic, asked.search, asked.start, asked.size)
        key = asked.id or (rows[0]["key"] if rows else "")
        return json_reply({"total": total, "rows": rows, "chosen": await self._find(topic, key) if key else None})

    async def _export(self, request: web.Request) -> web.Response:
        key = _Exported.model_validate(request.query).id
        ranking = self._trials.get(key) or (await self._find(RANKINGS, key) or {}).get("answer")
        if ranking is None:
            return _no_answer(RANKINGS, key)
        return await workbook_reply("shortlist.xlsx", partial(spreadsheet.write, [ranking], "suppliers"))

    async def _find(self, topic: Topic[Any], key: str) -> dict[str, Any] | None:
        """A summary, with the `answer`. Suppliers that were blocked since it was published are left out."""
        if (found := await self._index.latest(topic, key)) is None:
            return None
        answer = msgspec.json.decode(found[1])
        if topic is RANKINGS:
            async with asyncio.timeout(_PATIENCE):
                answer = await self._job.use_directory(partial(as_things_stand, answer))
        return found[0] | {"answer": answer}


def _no_answer(topic: Topic[Any], key: str) -> web.Response:
    return refusal(404, f"{topic.name} has no answer for {key[:200]!r}. None was published, or it has expired.")
