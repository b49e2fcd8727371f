"""What a person should be told about the service, the gravest first."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal, get_args

from purveyor.schemas.settings import Settings

Level = Literal["down", "degraded", "notice"]
Json = dict[str, Any]


@dataclass(frozen=True)
class Finding:
    level: Level
    text: str


def state_of(found: Sequence[Finding]) -> str:
    return found[0].level if found and found[0].level != "notice" else "ok"


def findings(summary: Json, settings: Settings, unread: Mapping[str, str]) -> list[Finding]:
    found = list(_of_servers(summary["servers"], settings))
    if not found:
        found += [Finding("degraded", f"The {part} cannot be read ({problem}).") for part, problem in unread.items()]
    if summary["processes"] is not None:
        found += _of_processes(summary["processes"], outage=summary["servers"]["kafka"] is not None)
    found += _of_work(summary, settings.web.stalled_after)
    found += _of_learning(summary)
    found += _of_kafka_history(summary["kafka_history"]) if summary["kafka_history"] else ()
    return sorted(found, key=lambda finding: get_args(Level).index(finding.level))


def _of_servers(problems: Json, settings: Settings) -> Iterator[Finding]:
    if problem := problems["kafka"]:
        yield Finding("down", f"Kafka at {settings.kafka} is not answering ({problem}). Work resumes when it is back.")
    if problem := problems["redis"]:
        yield Finding("down", f"Redis is not answering ({problem}). Messages wait in Kafka until it is back.")
    if problem := problems["store"]:
        yield Finding("degraded", f"The store cannot be read ({problem}). Workers keep the models that they have.")


def _of_processes(processes: list[Json], *, outage: bool) -> Iterator[Finding]:
    for process in processes:
        who, problems = f"The {process['role']} {process['name']}", "; ".join(process["problems"])
        if process["silent"]:
            yield Finding("degraded", f"{who} was last heard from {process['age']:.0f} s ago.")
        elif not process["live"]:
            yield Finding("degraded", f"{who} has stalled: {problems}. Restart it.")
        elif problems and not outage:
            yield Finding("degraded", f"{who} is not ready: {problems}.")
        if not process["silent"]:
            yield from (Finding("degraded", f"{who} {warning}.") for warning in process["warnings"])
    running = {process["role"] for process in processes if process["live"] and not process["silent"]}
    if "worker" not in running:
        yield Finding("down", "No worker is running. Messages wait in Kafka; start one with `purveyor worker`.")
    if "trainer" not in running:
        yield Finding("notice", "No trainer is running, so nothing is archived or retrained.")


def _of_work(summary: Json, stalled_after: float) -> Iterator[Finding]:
    running = {process["role"] for process in summary["processes"] or () if not process["silent"]}
    for job in summary["jobs"]:
        if job["role"] in running and (job["stuck"] or 0) > stalled_after:
            text = f"The {job['name']} consumer has not moved for {job['stuck']:.0f} s, with {job['lag']:,} waiting."
            yield Finding("down" if job["role"] == "worker" else "degraded", text)
    if (letters := summary["dead_letters"]) and (count := letters["waiting"]):
        yield Finding("notice", f"{count:,} {'message' if count == 1 else 'messages'} could not be answered.")


def _of_kafka_history(history: Json) -> Iterator[Finding]:
    """What is past mending degrades the service for a day, and is a notice for a month."""

    def told(at: str, text: str) -> Iterator[Finding]:
        if (days := (datetime.now(UTC) - datetime.fromisoformat(at)).days) < 30:
            yield Finding("notice" if days else "degraded", f"On {at[:10]}, {text}.")

    by_day: dict[tuple[str, str, str], list[Json]] = {}
    for gap in history["gaps"]:
        job = "archive" if gap["job"].startswith("archive-") else gap["job"]
        by_day.setdefault((gap["at"][:10], job, gap["topic"]), []).append(gap)
    for (_, job, topic), gaps in by_day.items():
        count = sum(gap["stop"] - gap["start"] for gap in gaps)
        yield from told(gaps[-1]["at"], f"up to {count:,} of {topic} expired before the {job} consumer read them")
    if at := history["recovered_at"]:
        yield from told(at, "Kafka or the store was found to have lost data. All that was archived is back in use")


def _of_learning(summary: Json) -> Iterator[Finding]:
    for model in summary["models"] or ():
        kind = model["kind"]
        if model["failures"]:
            yield Finding("degraded", f"Training the {kind} model failed: {model['runs'][0]['reason'].rstrip('.')}.")
        if model["serving"] and model["serving"]["status"] == "held":
            yield Finding(
                "notice", f"The {kind} model is held by a rollback. `purveyor models resume {kind}` ends that."
            )
        released = model["serving"] and model["serving"]["version"]
        if any(one["models"].get(kind, released) != released for one in summary["processes"] or ()) and released:
            yield Finding("notice", f"Not every worker has loaded the released {kind} model, {released}.")
        if drifted := model["drifted"]:
            yield Finding("notice", f"Inputs of the {kind} model have drifted: {', '.join(drifted[:3])}.")
    for call in (summary["federation"] or [])[:1]:
        if call["trouble"]:
            yield Finding("degraded", call["trouble"])
        if call["outcome"] and call["outcome"]["failure"]:
            yield Finding("notice", f"The last federated run failed: {call['outcome']['failure']}.")
