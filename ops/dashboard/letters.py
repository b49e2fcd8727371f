"""The API's calls for dead letters: list, read, replay and dismiss them."""

import asyncio
from base64 import b64decode
from typing import Any, Literal

from aiohttp import web
from pydantic import BaseModel, ConfigDict, Field

from purveyor.ops.dashboard.replies import PATIENCE, Paged, json_reply
from purveyor.ops.status.findings import Json
from purveyor.ops.status.survey import Survey
from purveyor.schemas import limits
from purveyor.schemas.errors import UserError
from purveyor.schemas.fields import Id, Label
from purveyor.streams.dead_letters.read import Selection, all_letters, dismiss, search
from purveyor.streams.dead_letters.replay import replay

_FOUND = 500  # matches of a search that can be paged through


class _LettersAsked(Paged):
    shown: Literal["waiting", "replayed"] = "waiting"


class _Chosen(BaseModel):
    model_config = ConfigDict(extra="forbid")
    ids: list[Id] | Literal["all"] = Field(max_length=limits.LIST_LENGTH)
    search: Label = ""

    @property
    def selection(self) -> Selection:
        return Selection(None if self.ids == "all" else set(self.ids), text=self.search.strip())


class LettersApi:
    def __init__(self, survey: Survey) -> None:
        self._survey, self._settings = survey, survey.settings
        self._searches: dict[object, asyncio.Task[tuple[int, list[Json]]]] = {}  # the latest, by what it was of
        self.routes = [
            web.get("/api/dead-letters", self._list),
            web.get("/api/dead-letters/{id}", self._whole),
            web.post("/api/dead-letters/replay", self._replay),
            web.post("/api/dead-letters/dismiss", self._dismiss),
        ]

    async def _list(self, request: web.Request) -> web.Response:
        """`total` letters match, of which the newest `listed` can be paged through."""
        asked, source = _LettersAsked.model_validate(request.query), self._survey.letters
        await source.tried.wait()
        if source.last is None:
            problem = f"Dead letters are kept in Kafka, which is not answering ({source.problem})."
            raise web.HTTPServiceUnavailable(text=problem)
        text, recent = asked.search.strip(), [one for one in source.last if not one["replayed_at"]]
        waiting = (self._survey.summary()["dead_letters"] or {}).get("waiting", len(recent))
        if asked.shown == "replayed":
            letters = [one for one in source.last if one["replayed_at"] and _mentions(one, text)]
            total = len(letters)
        elif text:
            total, letters = await self._search(text, (waiting, *(one["id"] for one in recent[:1])))
        else:
            total, letters = waiting, recent
        rows = letters[asked.start : asked.start + asked.size]
        return json_reply({"total": total, "listed": len(letters), "stale": bool(source.problem), "rows": rows})

    async def _search(self, text: str, version: object) -> tuple[int, list[Json]]:
        """It reads the whole topic. So it outlasts a request, and is repeated only when the letters have changed."""

        async def find() -> tuple[int, list[Json]]:
            total, found = await search(self._settings, Selection(text=text), _FOUND)
            return total, [{name: value for name, value in one.items() if name != "text"} for one in found]

        if (text, version) not in self._searches:
            self._searches = {(text, version): asyncio.create_task(find())}
        task = self._searches[text, version]
        if not (await asyncio.wait([task], timeout=PATIENCE))[0]:
            raise web.HTTPServiceUnavailable(text="The letters are still being searched.")
        if task.exception():
            self._searches = {}
        return task.result()

    async def _whole(self, request: web.Request) -> web.Response:
        async for letters in all_letters(self._settings):
            for letter in letters:
                if letter.id == request.match_info["id"]:
                    return json_reply({"text": b64decode(letter.value or "").decode(errors="replace")})
        raise UserError("There is no such letter. It may have expired.")

    async def _replay(self, request: web.Request) -> web.Response:
        chosen = _Chosen.model_validate_json(await request.read()).selection
        return await self._done(await replay(self._settings, chosen.ids, text=chosen.text))

    async def _dismiss(self, request: web.Request) -> web.Response:
        chosen = _Chosen.model_validate_json(await request.read()).selection
        return await self._done({"dismissed": await dismiss(self._settings, chosen)})

    async def _done(self, outcome: Any) -> web.Response:
        await self._survey.letters.refresh()
        return json_reply(outcome)


def _mentions(brief: Json, text: str) -> bool:
    return any(
        text.casefold() in (brief[part] or "").casefold() for part in ("id", "topic", "reason", "key", "preview")
    )
