"""The API's calls for any item, at risk or not: its page, and the buy list."""

import asyncio

from aiohttp import web
from pydantic import BaseModel

from purveyor.ops import buy_list
from purveyor.ops.dashboard.alerts import AlertsApi
from purveyor.ops.dashboard.replies import PATIENCE, json_reply, workbook_reply
from purveyor.ops.status.past_alerts import past_alerts
from purveyor.ops.status.survey import Survey
from purveyor.schemas.fields import Label
from purveyor.streams.alerts.planning import Planner
from purveyor.streams.state.stock import Stock

_PLACES = 200  # of one SKU, that its page links to


class _ItemAsked(BaseModel):
    sku: Label
    location: Label = ""


class ItemsApi:
    def __init__(self, survey: Survey, planner: Planner, alerts: AlertsApi) -> None:
        self._survey, self._planner, self._alerts = survey, planner, alerts
        self._stock = Stock(survey.settings, survey.redis)
        self._planning, self._looking_back = asyncio.Lock(), asyncio.Lock()  # one at a time, to bound the memory
        self.routes = [
            web.get("/api/item", self._item),
            web.get("/api/item/changes", self._changes),
            web.get("/api/buy-list.xlsx", self._buy_list),
        ]

    async def _item(self, request: web.Request) -> web.Response:
        """`advice` is null for an unknown item, and `alert` unless one is open."""
        asked, (alerts, snoozed) = _ItemAsked.model_validate(request.query), await self._alerts.current()
        async with asyncio.timeout(PATIENCE):
            places = (await self._stock.places([asked.sku]))[asked.sku.casefold()]
            item = await self._planner.item(asked.sku, asked.location or None) or {}
        alert = next(iter(alerts.where(sku=asked.sku, location=asked.location).page(snoozed)), None)
        advice = item.get("advice", alert)
        return json_reply(
            {"readings": [], "projection": [], "deliveries": []}
            | item
            | {"advice": advice and self._alerts.named(advice), "alert": alert and self._alerts.named(alert)}
            | {"places": list(dict.fromkeys(places))[:_PLACES]}
        )

    async def _changes(self, request: web.Request) -> web.Response:
        asked = _ItemAsked.model_validate(request.query)
        async with asyncio.timeout(PATIENCE), self._looking_back:
            return json_reply(await past_alerts(self._survey.settings, asked.sku, asked.location or None))

    async def _buy_list(self, _: web.Request) -> web.Response:
        if problem := self._survey.lag.problem:
            raise web.HTTPServiceUnavailable(text=f"Purchase orders are in Kafka, which is not answering ({problem}).")
        async with self._planning:
            rows = await self._planner.everything()
            return await workbook_reply("buy-list.xlsx", lambda path: buy_list.write(rows, path))
