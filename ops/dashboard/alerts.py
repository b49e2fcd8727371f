"""The API's calls for open alerts: list, export and snooze them."""

import asyncio
from datetime import timedelta
from typing import Any, Literal

from aiohttp import web
from pydantic import AwareDatetime, BaseModel, ConfigDict, Field

from purveyor.ops import spreadsheet
from purveyor.ops.dashboard.replies import Paged, json_reply, workbook_reply
from purveyor.ops.status.survey import Survey
from purveyor.schemas.errors import UserError
from purveyor.schemas.fields import Id, Label
from purveyor.schemas.outputs import Severity
from purveyor.streams.alerts.search import OpenAlerts, Shown, SortOrder, Suppliers
from purveyor.streams.alerts.snoozes import LONGEST, Notice, Snoozed

_CHOICES = 1000  # locations, and suppliers, that are offered as filters


class _AlertsAsked(Paged):
    location: Label = ""
    supplier: Label = ""
    severity: Literal[Severity, ""] = ""
    shown: Shown = "active"
    order: SortOrder = "urgency"


class _SnoozeAsked(BaseModel):
    model_config = ConfigDict(extra="forbid")
    sku: Id
    location: Label | None = None
    notice: int | None = None  # of the alert that the user was looking at
    seconds: float = Field(0, ge=0, le=LONGEST.total_seconds())
    until: AwareDatetime | None = None


class AlertsApi:
    def __init__(self, survey: Survey, suppliers: Suppliers) -> None:
        self._survey, self._suppliers = survey, suppliers
        self._exporting = asyncio.Lock()  # one at a time, to bound the memory
        self.routes = [
            web.get("/api/alerts", self._list),
            web.get("/api/alerts.xlsx", self._export),
            web.post("/api/alerts/snooze", self._snooze),
        ]

    async def current(self) -> tuple[OpenAlerts, Snoozed]:
        source = self._survey.alerts
        await source.tried.wait()
        await self._survey.snoozed.tried.wait()
        if source.last is None:
            raise web.HTTPServiceUnavailable(
                text=f"Open alerts are in Redis, which is not answering ({source.problem})."
            )
        return source.last, self._survey.snoozed.last or {}

    def named(self, alert: dict[str, Any]) -> dict[str, Any]:
        """With its suppliers' names as they are now."""
        suggested = [one | {"name": self._name(one["supplier_id"])} for one in alert.get("suppliers") or ()]
        return alert | {"supplier_name": self._name(alert.get("supplier_id")), "suppliers": suggested}

    def _name(self, supplier: str | None) -> str | None:
        return getattr(self._suppliers.get(supplier or ""), "name", None)

    def _matching(self, alerts: OpenAlerts, asked: _AlertsAsked) -> OpenAlerts:
        placed = alerts.where(location=asked.location or None, supplier_id=asked.supplier or None)
        return placed.search(asked.search, self._suppliers)

    async def _list(self, request: web.Request) -> web.Response:
        asked, (alerts, snoozed) = _AlertsAsked.model_validate(request.query), await self.current()
        severities, matching = [asked.severity] if asked.severity else [], self._matching(alerts, asked)
        shown = matching.showing(asked.shown, snoozed)
        chosen = shown.of_severity(severities)
        return json_reply(
            {
                "rows": list(map(self.named, chosen.page(snoozed, asked.order, asked.start, asked.size))),
                "total": len(chosen),
                "value_at_risk": chosen.value_at_risk(),
                "counts": shown.counts(),
                "snoozed": len(matching.of_severity(severities).showing("snoozed", snoozed)),
                "locations": alerts.commonest("location", _CHOICES),
                "suppliers": [(one, self._name(one)) for one in alerts.commonest("supplier_id", _CHOICES)],
                "stale": bool(self._survey.alerts.problem),
            }
        )

    async def _export(self, request: web.Request) -> web.Response:
        asked, (alerts, snoozed) = _AlertsAsked.model_validate(request.query), await self.current()
        shown = self._matching(alerts, asked).showing(asked.shown, snoozed)
        chosen = shown.of_severity([asked.severity] if asked.severity else [])
        async with self._exporting:
            rows = map(self.named, await asyncio.to_thread(chosen.page, snoozed, asked.order))
            return await workbook_reply("alerts.xlsx", lambda path: spreadsheet.write(rows, "alerts", path))

    async def _snooze(self, request: web.Request) -> web.Response:
        asked, (alerts, _) = _SnoozeAsked.model_validate_json(await request.read()), await self.current()
        if not (found := alerts.where(sku=asked.sku, location=asked.location or "").page({})):
            raise UserError("This alert has closed.")
        if asked.notice not in (None, Notice.of(found[0]).number):
            raise UserError("This alert has just worsened. Look at it again.")
        end = asked.until or timedelta(seconds=asked.seconds)
        snooze = await asyncio.to_thread(self._survey.snoozes.set, found[0], end)
        await self._survey.snoozed.refresh()
        return json_reply(snooze.model_dump(exclude={"format"}))
