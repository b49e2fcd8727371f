"""What the trainer has done and measured. It is in the store, so reading it needs no server.

trainer/KIND/runs.json     the Runs
trainer/KIND/checks.json   the Checks
"""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel

from purveyor.schemas.settings import Settings
from purveyor.streams.store import Store

RunOutcome = Literal["released", "refused", "waiting", "unchanged", "withheld", "failed"]
Window = tuple[datetime, datetime]
"""Messages received after the first time, up to the second."""

_KEPT_RUNS, _KEPT_CHECKS = 100, 500


class TrainingRun(BaseModel):
    started_at: datetime
    ended_at: datetime
    trigger: str  # why it started
    outcome: RunOutcome  # `waiting` is for more data; `withheld` is by a rollback or another release during the run
    reason: str
    version: str | None = None


class ArchiveState(BaseModel):
    """How the archive stood, by the names of its files."""

    rows: dict[str, int] = {}  # by topic, repeats included
    newest: datetime | None = None


class Claim(BaseModel):
    """A run in progress. A trainer whose token is no longer here may release nothing."""

    token: str
    started_at: datetime
    trigger: str


class TrainingRuns(BaseModel):
    format: Literal[1] = 1
    history: list[TrainingRun] = []  # oldest first
    running: Claim | None = None
    seen: ArchiveState = ArchiveState()  # by the last run that came to a decision
    digest: str | None = None  # of what that run had to learn from
    forgotten: tuple[int, str | None] = (0, None)  # how many `forget`s were dealt with, and under which version
    suspect: list[Window] = []  # data that the gate turned away

    @property
    def failures(self) -> int:
        """In a row, up to now."""
        return next((n for n, run in enumerate(reversed(self.history)) if run.outcome != "failed"), len(self.history))


class Quality(BaseModel):
    """One version's answers, against what happened afterwards."""

    version: str | None  # None for the plain rule
    figure: str
    value: float
    cases: int


class ChangedAnswer(BaseModel):
    key: str  # the event, buyer or item
    serving: list[str]  # the top of each list, or an alert's status
    shadow: list[str]


class Comparison(BaseModel):
    """Of a shadow model with the serving one."""

    serving: str | None  # None for the plain rule
    shadow: str
    since: datetime
    answers: int = 0
    changed: int = 0
    examples: list[ChangedAnswer] = []
    figure: str
    cases: int = 0  # with outcomes that neither has learned
    figures: dict[Literal["serving", "shadow"], float] = {}
    better: Literal["serving", "shadow"] | None = None  # None unless it is clear


class QualityCheck(BaseModel):
    at: datetime
    serving: str | None = None
    quality: list[Quality] = []
    drift: dict[str, float] = {}  # by input: its population stability index against `serving`'s training data


class QualityChecks(BaseModel):
    format: Literal[1] = 1
    history: list[QualityCheck] = []  # oldest first; the older they are, the further apart
    comparison: Comparison | None = None  # the latest
    seen: ArchiveState = ArchiveState()
    next_at: datetime | None = None


class RunLog:
    """Calls block, and raise OSError."""

    def __init__(self, settings: Settings) -> None:
        self._store = Store(settings)

    def runs(self, kind: str) -> TrainingRuns:
        return self._store.document(TrainingRuns, f"trainer/{kind}/runs.json")

    def checks(self, kind: str) -> QualityChecks:
        return self._store.document(QualityChecks, f"trainer/{kind}/checks.json")

    def write_runs(self, kind: str, runs: TrainingRuns) -> None:
        runs = runs.model_copy(update={"history": runs.history[-_KEPT_RUNS:]})
        self._store.write_document(f"trainer/{kind}/runs.json", runs)

    def write_checks(self, kind: str, checks: QualityChecks) -> None:
        if len(history := checks.history) > _KEPT_CHECKS:
            half = _KEPT_CHECKS // 2
            checks = checks.model_copy(update={"history": history[:half:2] + history[half:]})
        self._store.write_document(f"trainer/{kind}/checks.json", checks)
