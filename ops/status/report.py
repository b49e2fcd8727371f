"""The service's status, read once, and set out for a terminal."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress

from rich.console import RenderableType
from rich.text import Text

from purveyor.ops.cli.terminal import plain, table
from purveyor.ops.results import render
from purveyor.ops.status.findings import Json
from purveyor.ops.status.recent import answers
from purveyor.ops.status.survey import Survey
from purveyor.schemas import topics
from purveyor.schemas.settings import Settings
from purveyor.streams.alerts.search import SEVERITIES
from purveyor.streams.retry import TRANSIENT

_STYLES = {"ok": "bold green", "degraded": "bold yellow", "down": "bold red", "notice": "dim"}
_HEADLINES = {"ok": "Purveyor is running.", "degraded": "Purveyor needs attention.", "down": "Purveyor is down."}
_LATEST = {topics.RANKINGS: "Latest shortlists", topics.RECOMMENDATIONS: "Latest recommendations"}


async def read(settings: Settings) -> Json:
    """The summary, with the gravest alerts and the latest answers under `latest`, by topic."""
    async with Survey(settings) as survey:
        await survey.refresh()
        snoozed, latest = survey.snoozed.last or {}, {}
        if (alerts := survey.alerts.value) is not None:
            latest[topics.ALERTS.name] = alerts.showing("active", snoozed).page(snoozed, size=5)
        if not survey.lag.problem:
            with suppress(*TRANSIENT):
                found = await asyncio.gather(*(answers(settings, topic, 2) for topic in _LATEST))
                latest |= {topic.name: own for topic, own in zip(_LATEST, found, strict=True)}
        return survey.summary() | {"latest": latest}


def sections(summary: Json) -> Iterator[RenderableType]:
    headline = Text(_HEADLINES[summary["state"]], _STYLES[summary["state"]])
    found = [
        Text("  " + plain(one["text"]), _STYLES[one["level"]].removeprefix("bold ")) for one in summary["findings"]
    ]
    yield Text("\n").join([headline, *found, Text()])
    if summary["processes"]:
        yield table(("Role", "Name", "State", "Up", "Metrics"), map(_process, summary["processes"]), "Processes")
    jobs = ((job["name"], _number(job["rate"]), _number(job["lag"])) for job in summary["jobs"])
    yield table(("Consumer", "Messages a second", "Waiting"), jobs, "Work")
    if alerts := summary["alerts"]:
        counts = [f"{alerts[name]:,} {name}" for name in (*SEVERITIES, "snoozed") if alerts[name]]
        title = f"Open alerts: {', '.join(counts) or 'none'}"
        gravest = summary["latest"].get(topics.ALERTS.name)
        yield render(topics.ALERTS.name, gravest, title=title) if gravest else Text(title + "\n", "bold")
    for topic, title in _LATEST.items():
        if latest := summary["latest"].get(topic.name):
            yield render(topic.name, latest, title=title, most=2)
    if summary["models"]:
        columns = "Model", "Serving", "Trained", "Live quality", "Drift", "Last run"
        yield table(columns, map(_model, summary["models"]), "Models")
    if summary["federation"]:
        yield table(("Run", "Round", "Stage", "Present"), map(_round, summary["federation"][:3]), "Federation")
    if (letters := summary["dead_letters"]) and letters["waiting"]:
        yield table(("Topic", "Waiting"), letters["topics"].items(), "Dead letters")


def _number(value: float | None) -> str:
    return "" if value is None else f"{value:,.0f}"


def _process(process: Json) -> tuple[str, ...]:
    states = {"silent": process["silent"], "stalled": not process["live"], "not ready": process["problems"]}
    state = next((name for name, holds in states.items() if holds), "ready")
    hours, minutes = divmod(int(process["uptime"] / 60), 60)
    return process["role"], process["name"], state, f"{hours} h {minutes} min", process["link"] + "metrics"


def _model(model: Json) -> tuple[object, ...]:
    serving = model["serving"] or {"version": "the plain rule", "trained_at": ""}
    live = "\n".join(f"{one['figure']} {one['value']:.3f}" for one in model["live"])
    drift = next((f"{name} {index:.2f}" for name, index in model["drift"].items()), "")
    run = (
        "running"
        if model["running"]
        else "interrupted"
        if model["interrupted"]
        else (model["decided"] or {}).get("outcome", "")
    )
    return model["kind"], serving["version"], serving["trained_at"][:16].replace("T", " "), live, drift, run


def _round(call: Json) -> tuple[object, ...]:
    return call["run"], call["round"], call["stage"], f"{len(call['present'])} of {len(call['roster'])}"
