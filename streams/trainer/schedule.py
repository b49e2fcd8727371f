"""When a model is due for a run. It follows from the run log and the archive alone, so a missed run is made up."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, Self

from purveyor.models.kinds import ModelKind
from purveyor.schemas.settings.trainer import TrainerSettings
from purveyor.schemas.topics import Topic
from purveyor.streams.archive.erasures import note_paths
from purveyor.streams.archive.files import Archive
from purveyor.streams.registry.files import ModelFiles, Releases
from purveyor.streams.trainer.run_log import ArchiveState, RunLog, TrainingRuns

_LONGEST_PAUSE = timedelta(hours=1)  # after a failure
_BURST = timedelta(minutes=10)  # after a run, data is taken to be the rest of what it was trained on
_BURST_SHARE = 0.01
_FEWEST_ROWS = 20  # that count as growth in a directory
_RESTLESS = 12  # times `settle_seconds`: how long a run waits for quiet


def look_at(archive: Archive, topics: Iterable[Topic[Any]]) -> ArchiveState:
    files = {topic.name: own for topic in topics if (own := archive.files(topic))}
    newest = max((own[-1].newest_ms for own in files.values()), default=None)
    return ArchiveState(
        rows={name: sum(file.rows for file in own) for name, own in files.items()},
        newest=None if newest is None else datetime.fromtimestamp(newest / 1000, UTC),
    )


@dataclass(frozen=True)
class ScheduleState:
    """Of one kind of model."""

    runs: TrainingRuns
    releases: Releases
    seen: ArchiveState
    forgotten: int

    @classmethod
    def read(cls, kind: ModelKind, archive: Archive, run_log: RunLog, model_files: ModelFiles) -> Self:
        forgotten = len(note_paths(archive.store, kind.learns_from[0]))
        return cls(
            run_log.runs(kind.name), model_files.releases(kind.name), look_at(archive, kind.learns_from), forgotten
        )


def due(state: ScheduleState, settings: TrainerSettings, now: datetime, quiet: bool, waited: float) -> str | None:
    """Why a run should start, if one should. `quiet`: nothing is arriving. `waited`: seconds since it last was."""
    runs, seen, serving = state.runs, state.seen, state.releases.serving
    if state.releases.held:
        return None
    if runs.running:
        return "the last run was cut short"
    last = runs.history[-1] if runs.history else None
    since = now - last.ended_at if last else timedelta.max
    if runs.failures:
        pause = timedelta(seconds=max(1, settings.settle_seconds) * 2 ** min(runs.failures, 12))
        return "the last run failed" if since >= min(pause, _LONGEST_PAUSE) else None
    if serving and state.forgotten and runs.forgotten != (state.forgotten, serving):
        return "someone was forgotten"

    if seen == runs.seen or not seen.rows or not (quiet or waited > _RESTLESS * settings.settle_seconds):
        return None
    if last is None or not runs.seen.rows:
        return "the first data has arrived"
    growth = _growth(runs.seen, seen)
    if growth >= settings.new_share:
        return "there is enough new data"
    if since >= timedelta(hours=settings.every_hours):
        return "the schedule"
    if serving is None and since >= max(
        10 * (last.ended_at - last.started_at), timedelta(seconds=settings.settle_seconds)
    ):
        return "there is more data, and no model yet"
    if quiet and growth >= _BURST_SHARE and seen.newest and seen.newest < last.ended_at + _BURST:
        return "more data followed the last run"
    return None


def _growth(then: ArchiveState, now: ArchiveState) -> float:
    """Of the topic that grew the most. A few rows in a topic that is small beside the others are no growth."""
    least = min(_FEWEST_ROWS, sum(then.rows.values()) / 10)
    added = ((rows - then.rows.get(name, 0), then.rows.get(name, 1)) for name, rows in now.rows.items())
    return max((more / before for more, before in added if more >= least), default=0)
