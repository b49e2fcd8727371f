"""The metrics that are about the whole service, and not about one process."""

from collections import Counter
from datetime import UTC, datetime

from purveyor.ops.status.findings import Json
from purveyor.streams import metrics
from purveyor.streams.alerts.search import OpenAlerts


def update(summary: Json, alerts: OpenAlerts | None) -> None:
    running = Counter(worker=0, trainer=0) if summary["processes"] is not None else Counter()
    running.update(process["role"] for process in summary["processes"] or () if not process["silent"])
    metrics.replace(metrics.PROCESSES, running)
    lags = {(job["name"], topic): lag for job in summary["jobs"] for topic, lag in (job["topics"] or {}).items()}
    metrics.replace(metrics.LAG, {labels: lag["messages"] for labels, lag in lags.items()})
    metrics.replace(metrics.STUCK, {labels: lag["stuck"] for labels, lag in lags.items()})
    metrics.replace(metrics.OPEN_ALERTS, alerts.counts() if alerts is not None else {})
    metrics.replace(metrics.LETTERS_WAITING, summary["dead_letters"]["topics"] if summary["dead_letters"] else {})
    metrics.SERVER_UP.labels("store").set(summary["servers"]["store"] is None)
    _of_models({model["kind"]: model for model in summary["models"] or ()})
    _of_federation((summary["federation"] or [])[:1])


def _of_models(models: dict[str, Json]) -> None:
    each = models.items()
    metrics.replace(metrics.MODEL_AGE, {kind: _age(of["serving"]["trained_at"]) for kind, of in each if of["serving"]})
    for gauge, field in (metrics.QUALITY, "value"), (metrics.CASES, "cases"):
        metrics.replace(gauge, {(kind, one["figure"]): one[field] for kind, of in each for one in of["live"]})
    metrics.replace(metrics.DRIFT, {(kind, name): index for kind, of in each for name, index in of["drift"].items()})
    last = [(kind, of["runs"][0]) for kind, of in each if of["runs"]]
    metrics.replace(metrics.RUN_AGE, {(kind, run["outcome"]): _age(run["ended_at"]) for kind, run in last})
    metrics.replace(metrics.RUN_TOOK, {kind: _age(run["started_at"]) - _age(run["ended_at"]) for kind, run in last})
    metrics.replace(metrics.RUN_FAILURES, {kind: of["failures"] for kind, of in each})
    running = {kind: _age(of["running"]["started_at"]) for kind, of in each if of["running"]}
    metrics.replace(metrics.RUN_SECONDS, running)


def _of_federation(latest: list[Json]) -> None:
    metrics.replace(metrics.FEDERATION_ROUND, {call["stage"]: call["round"] for call in latest})
    metrics.replace(metrics.FEDERATION_AGE, {call["stage"]: _age(call["since"]) for call in latest})
    metrics.replace(metrics.FEDERATION_PARTIES, {of: len(call[of]) for call in latest for of in ("heard", "roster")})


def _age(time: str) -> float:
    return (datetime.now(UTC) - datetime.fromisoformat(time)).total_seconds()
