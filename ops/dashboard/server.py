"""The dashboard's process: the page, its API, the whole service's metrics, and the webhook."""

import asyncio
import socket
from functools import partial
from pathlib import Path

import structlog
from aiohttp import web
from pydantic import BaseModel

from purveyor.ops.dashboard.access import Access, add_headers
from purveyor.ops.dashboard.api import Api, explain_errors
from purveyor.ops.status.survey import Survey
from purveyor.schemas.settings import Settings
from purveyor.streams.alerts.planning import Planner
from purveyor.streams.alerts.webhook import Webhook
from purveyor.streams.kafka.cluster import ensure_topics
from purveyor.streams.monitoring import http
from purveyor.streams.monitoring.heartbeat import SILENT_AFTER
from purveyor.streams.monitoring.reporter import Reporter
from purveyor.streams.retry import retry_forever
from purveyor.streams.shutdown import until_signal
from purveyor.streams.store import Store

_STATIC = Path(__file__).parent / "static"

log = structlog.get_logger()


class _SignIn(BaseModel):
    token: str


def _application(settings: Settings, access: Access, api: Api, reporter: Reporter) -> web.Application:
    async def page(request: web.Request) -> web.Response:
        name, status = ("index.html", 200) if access.admits(request) else ("sign-in.html", 401)
        return web.Response(text=(_STATIC / name).read_text("utf-8"), status=status, content_type="text/html")

    async def sign_in(request: web.Request) -> web.Response:
        return access.sign_in(request, _SignIn.model_validate_json(await request.read()).token)

    async def check(request: web.Request) -> web.Response:
        status, kind, body = http.respond(request.path, request.host, settings.web, reporter.health())
        return web.Response(body=body, status=status, headers={"Content-Type": kind})

    app = web.Application(middlewares=[access.guard, explain_errors])
    app.add_routes([web.get("/", page), web.post("/sign-in", sign_in), web.post("/sign-out", access.sign_out)])
    app.add_routes([web.static("/static", _STATIC), *api.routes])
    app.add_routes(web.get(path, check) for path in http.PATHS)
    app.on_response_prepare.append(add_headers)
    return app


def _has_worker(survey: Survey) -> bool:
    beats = survey.processes.value or ()
    return any(one.role == "worker" and one.age <= SILENT_AFTER and not one.problems for one in beats)


async def serve(settings: Settings, listener: socket.socket) -> None:
    """Until it is cancelled."""
    access = Access(settings.web, Store(settings))
    name, link = f"{socket.gethostname()}-{listener.getsockname()[1]}", http.link(listener)
    async with Survey(settings) as survey, Planner.open(settings, survey.redis) as planner:
        api = Api(survey, planner)
        webhook = Webhook(settings, survey.redis, name, partial(_has_worker, survey)) if settings.webhook.url else None
        feeds = {"webhook": webhook.feed} if webhook else {}
        reporter = Reporter(
            settings, "dashboard", name, feeds=feeds, excuses=lambda: webhook.problems if webhook else ()
        )
        runner = web.AppRunner(_application(settings, access, api, reporter), access_log=None, shutdown_timeout=1)

        async def follow() -> None:
            async with asyncio.TaskGroup() as duties:
                duties.create_task(api.follow())
                duties.create_task(retry_forever("reading sign-outs", partial(asyncio.to_thread, access.read_ended)))
                await retry_forever("connecting to Kafka", partial(ensure_topics, settings))
                if webhook:
                    duties.create_task(webhook.run())

        await runner.setup()
        try:
            await web.SockSite(runner, listener).start()
            log.info("serving the dashboard", at=link)
            async with reporter.shown(link):
                await follow()
        finally:
            await runner.cleanup()


async def run_dashboard(settings: Settings) -> None:
    with http.listen(settings) as listener:
        await until_signal(serve(settings, listener))
