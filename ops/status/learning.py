"""Each model's versions, training runs, live quality and drift, from the store."""

from collections import Counter
from typing import Any

from purveyor.models.kinds import KINDS
from purveyor.schemas.settings import Settings
from purveyor.streams.registry.files import ModelFiles
from purveyor.streams.trainer.run_log import RunLog

_DRIFTED = 0.25  # the usual line between a moderate and a large population stability index


def models(settings: Settings) -> list[dict[str, Any]]:
    """Versions and runs are newest first, and `quality` oldest first. `live` and `drift` are of what serves now.

    `decided` is the last run that had something new to learn from, and so says why there is this model, or none.
    """
    model_files, run_log, found = ModelFiles(settings), RunLog(settings), []
    for kind in KINDS.values():
        versions = model_files.versions(kind.name)[::-1]
        serving = next((one for one in versions if one["status"] in ("serving", "held")), None)
        version = serving and serving["version"]
        runs, measured = run_log.runs(kind.name), run_log.checks(kind.name)
        checks, compared = measured.history, measured.comparison
        shadow = next((one["version"] for one in versions if one["status"] == "shadow"), None)
        last = checks[-1] if checks else None
        drift = dict(Counter(last.drift).most_common()) if last and last.serving == version else {}
        found.append(
            {
                "kind": kind.name,
                "serving": serving,
                "versions": versions,
                "live": [one.model_dump() for one in last.quality if one.version == version] if last else [],
                "quality": [{"at": at.at.isoformat(), **one.model_dump()} for at in checks for one in at.quality],
                "drift": drift,
                "drifted": [name for name, index in drift.items() if index > _DRIFTED],
                "runs": [run.model_dump(mode="json") for run in reversed(runs.history)],
                "running": runs.running and runs.running.model_dump(mode="json", exclude={"token"}),
                "shadow": shadow,
                "comparison": compared.model_dump(mode="json")
                if compared and (compared.serving, compared.shadow) == (version, shadow)
                else None,
                "interrupted": None,
                "decided": next(
                    (run.model_dump(mode="json") for run in reversed(runs.history) if run.outcome != "unchanged"), None
                ),
                "failures": runs.failures,
            }
        )
    return found
